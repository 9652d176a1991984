"""What the index learns from an uploaded wheel or sdist. It believes the file, not the form."""

import gzip
import tarfile
import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import NormalizedName
from packaging.version import Version

from index_server.catalog.overlays import Origin
from index_server.errors import NotFound
from index_server.names import parse_project
from tierwheel.errors import InvalidDistribution
from tierwheel.tiers import BASELINE, Tier
from tierwheel.wheels import archive
from tierwheel.wheels.archive import Refused
from tierwheel.wheels.marker import Marker
from tierwheel.wheels.metadata import MAX_METADATA_BYTES, CoreMetadata
from tierwheel.wheels.name import FileName
from tierwheel.wheels.reader import read_wheel

_TAR_DAMAGE = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, RecursionError, ValueError)


@dataclass(frozen=True)
class Distribution:
    filename: str
    project: NormalizedName
    version: Version
    path: Path
    sha256: str
    metadata: CoreMetadata
    marker: Marker | None

    @property
    def tier(self) -> Tier:
        return self.marker.tier if self.marker else BASELINE

    @property
    def origin(self) -> Origin:
        marker = self.marker or Marker(BASELINE)
        return Origin(self.filename, self.sha256, marker.source, marker.source_sha256)


def parse_filename(filename: str) -> tuple[NormalizedName, Version]:
    name = FileName.parse(filename)
    try:
        return parse_project(name.project), name.version
    except NotFound as error:
        raise InvalidDistribution(f"{filename} cannot be hosted: {error}") from None


def identity(filename: str) -> Hashable:
    """Equal for two spellings that installers take for the same file of one project."""
    return identity_of(FileName.parse(filename))


def identity_of(name: FileName) -> Hashable:
    return name.version, name.build, name.tags, name.filename.rpartition(".")[2]


def inspect(filename: str, path: Path, sha256: str) -> Distribution:
    project, version = parse_filename(filename)
    if filename.endswith(".whl"):
        wheel = read_wheel(path, filename, checksums=True)
        return Distribution(filename, project, version, path, sha256, wheel.metadata, wheel.marker)
    try:
        content = (_zip_metadata if filename.endswith(".zip") else _tar_metadata)(path, filename)
        if content is None:
            raise Refused("has no PKG-INFO. Build it with `python -m build --sdist`")
        metadata = CoreMetadata.parse(content, project, version)
    except Refused as error:
        raise InvalidDistribution(f"{filename} {error}") from error
    return Distribution(filename, project, version, path, sha256, metadata, None)


def _is_metadata(member: str) -> bool:
    return Path(member).parts[1:] == ("PKG-INFO",)


def _zip_metadata(path: Path, filename: str) -> bytes | None:
    with archive.open_archive(path, filename) as opened:
        archive.check_checksums(opened)
        name = next(filter(_is_metadata, opened.namelist()), None)
        return archive.read_member(opened, name, MAX_METADATA_BYTES) if name else None


class _BoundedGzip(gzip.GzipFile):
    """tarfile loads a header of any stated size in one read."""

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= MAX_METADATA_BYTES:
            raise Refused(f"has metadata above {MAX_METADATA_BYTES >> 20} MiB. Shorten it")
        if self.tell() > archive.MAX_UNPACKED_BYTES:
            raise _too_large()
        return super().read(size)


def _tar_metadata(path: Path, filename: str) -> bytes | None:
    content = None
    try:
        with _BoundedGzip(path) as stream, tarfile.TarFile(fileobj=stream) as opened:
            for count, member in enumerate(iter(opened.next, None), start=1):
                if count > archive.MAX_MEMBERS:
                    raise Refused(f"has more than {archive.MAX_MEMBERS:,} members. Split it")
                if not 0 <= member.size <= archive.MAX_UNPACKED_BYTES - member.offset_data:
                    raise _too_large()
                if content is None and member.isfile() and _is_metadata(member.name):
                    content = stream.read(member.size)
                vars(opened)["members"].clear()  # tarfile would keep every header.
            while stream.read(archive.CHUNK_BYTES):  # The checksum is at the very end.
                pass
    except _TAR_DAMAGE as error:
        raise Refused(f"is damaged ({error}). Build or copy it again") from error
    return content


def _too_large() -> Refused:
    return Refused(f"unpacks beyond the limit of {archive.MAX_UNPACKED_BYTES >> 30} GiB. Split it")
