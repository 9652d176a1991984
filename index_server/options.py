"""How a server is set up. Each worker process gets a copy."""

from dataclasses import dataclass, field

DEFAULT_MAX_FILE_SIZE = 4 * 1024**3
DEFAULT_CACHE_SIZE = 2 * 1024**3
DEFAULT_UPSTREAM_TTL = 300


@dataclass(frozen=True)
class Options:
    anonymous_read: bool = False
    require_audit: bool = False
    redirect_downloads: bool = False
    max_file_size: int = DEFAULT_MAX_FILE_SIZE
    cache_size: int = DEFAULT_CACHE_SIZE
    # May hold credentials.
    upstream: str | None = field(default=None, repr=False)
    upstream_ttl: float = DEFAULT_UPSTREAM_TTL
    reserved: tuple[str, ...] = ()
    # Empty, or a path that starts with a slash and does not end with one.
    prefix: str = ""
    access_log: bool = True
    # Where several workers pool their metrics.
    metrics_folder: str | None = None
