"""Counts the downloads of hosted projects: what was sent, and to what kind of host."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from prometheus_client import CollectorRegistry, Counter, Metric
from starlette.requests import Request

from index_server.storage.repository import METADATA_SUFFIX
from tierwheel.ranking import ListedFile
from tierwheel.tiers import normalise_architecture
from tierwheel.wheels.name import WheelName

UNKNOWN, OTHER = "unknown", "other"
# A client chooses its User-Agent. Past either limit, a worker counts what is new as OTHER.
MAX_KINDS = 100
MAX_ROWS = 10_000
# For the pages alone. It is a metric because that is how workers pool their counts.
_BY_PROJECT = "tierwheel_project_downloads"


class Download(NamedTuple):
    project: str
    # Whether the project has any build for a tier, or a multi wheel.
    is_tiered: bool
    filename: str
    user_agent: bytes


class Downloader(NamedTuple):
    python: str = UNKNOWN
    # Or the system, where it is macOS or Windows.
    libc: str = UNKNOWN
    arch: str = UNKNOWN


class Row(NamedTuple):
    """The downloads of one kind of file by one Python."""

    downloads: int
    sent: str
    python: str
    # Each as its count, libc and architecture, the most frequent first.
    systems: list[tuple[int, str, str]]


class DownloadCounters:
    def __init__(self, registry: CollectorRegistry) -> None:
        labels = ["sent", *Downloader._fields]
        self._all = Counter(
            "tierwheel_downloads",
            "Downloads of hosted projects",
            ["tiered", *labels],
            registry=registry,
        )
        self._by_project = Counter(_BY_PROJECT, "", ["project", *labels], registry=registry)
        self._kinds: set[Downloader] = set()
        self._rows: set[tuple[str, str, Downloader]] = set()

    def add(self, download: Download, times: int) -> None:
        sent, host = _build_in(download.filename), downloader_of(download.user_agent)
        row = download.project, sent, host
        has_room = len(self._rows) < MAX_ROWS and (
            host in self._kinds or len(self._kinds) < MAX_KINDS
        )
        if has_room or row in self._rows:
            self._kinds.add(host)
            self._rows.add(row)
        else:
            host = Downloader(OTHER, OTHER, OTHER)
        self._all.labels(str(download.is_tiered).lower(), sent, *host).inc(times)
        self._by_project.labels(download.project, sent, *host).inc(times)


class Exported(NamedTuple):
    """A registry without the names of projects, which must not reach a monitoring system."""

    registry: CollectorRegistry

    def collect(self) -> Iterator[Metric]:
        return (metric for metric in self.registry.collect() if metric.name != _BY_PROJECT)


def rows_of(project: str, registry: CollectorRegistry) -> list[Row]:
    """The most frequent first."""
    groups = defaultdict(list)
    for metric in registry.collect():
        for name, labels, value, *_ in metric.samples:
            if name == f"{_BY_PROJECT}_total" and labels["project"] == project and value:
                system = int(value), labels["libc"], labels["arch"]
                groups[labels["sent"], labels["python"]].append(system)
    rows = (
        Row(sum(count for count, *_ in systems), sent, python, sorted(systems, reverse=True))
        for (sent, python), systems in groups.items()
    )
    return sorted(rows, reverse=True)


def is_download(request: Request) -> bool:
    """Not a look at a file or its metadata, nor the builder's fetch of a stock wheel."""
    headers = request["header_map"]
    # A caching proxy may send the file itself. deploy/nginx.conf says which request to count.
    method = headers.get(b"tierwheel-count-as") or request.method.encode()
    return (
        method == b"GET"
        and b"range" not in headers
        and not request["path"].endswith(METADATA_SUFFIX)
        and not headers.get(b"user-agent", b"").startswith(b"tierwheel/")
    )


def downloader_of(user_agent: bytes) -> Downloader:
    """pip and uv follow their name with JSON, which describes the Python that they work for."""
    try:
        stated = msgspec.json.decode(user_agent.partition(b" ")[2])
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return Downloader()

    def text(*keys: str) -> str:
        value = stated
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, str) else ""

    system = {"Darwin": "macOS", "Windows": "Windows"}.get(text("system", "name"))
    libc = f"{text('distro', 'libc', 'lib')} {text('distro', 'libc', 'version')}".strip()
    arch = normalise_architecture(text("cpu").lower())
    return Downloader(
        _label(r"[23]\.[0-9]{1,2}\b", text("python")),
        system or _label(r"(glibc|musl) [0-9]\.[0-9]{1,2}\b", libc),
        _label(r"(x86_64|x86|i686|aarch64|armv7l|ppc64le|s390x|riscv64)\Z", arch),
    )


def _label(start: str, stated: str) -> str:
    found = re.match(start, stated)
    return found[0] if found else OTHER if stated else UNKNOWN


def _build_in(filename: str) -> str:
    """multi, a tier, stock or sdist."""
    if not filename.endswith(".whl"):
        return "sdist"
    wheel = ListedFile(WheelName.parse(filename))
    return wheel.label if wheel.tier.is_known else OTHER
