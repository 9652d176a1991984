"""How a server is set up. Each worker process gets a copy."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from packaging.utils import NormalizedName

from index_server.names import CLIENT, matches


@dataclass(frozen=True)
class Options:
    anonymous_read: bool = False
    # A wheel that claims a tier needs a passing audit. These two ask for less, and for more.
    allow_unaudited: bool = False
    require_audit: bool = False
    redirect_downloads: bool = False
    # Where hosts reach S3, if the server knows it by another name.
    s3_public_url: str | None = None
    max_file_size: int = 4 * 1024**3
    cache_size: int = 2 * 1024**3
    # May hold credentials.
    upstream: str | None = field(default=None, repr=False)
    upstream_ttl: float = 300
    upstream_403_means_absent: bool = False
    cooldown: timedelta = timedelta()
    reserved: tuple[str, ...] = ()
    # Empty, or a path that starts with a slash and does not end with one.
    prefix: str = ""
    access_log: bool = True
    # Where several workers pool their metrics.
    metrics_folder: str | None = None
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def audience(self) -> str:
        """For Cache-Control. A shared cache may keep an answer only when anyone may read it."""
        return "public" if self.anonymous_read else "private"

    def is_reserved(self, project: NormalizedName) -> bool:
        return project == CLIENT or matches(project, self.reserved)

    def has_upstream(self, project: NormalizedName) -> bool:
        return bool(self.upstream) and not self.is_reserved(project)
