"""Opens a wheel's zip archive within stated limits, trusting nothing that it says of itself."""

import io
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from tierwheel.errors import InvalidDistribution

MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 16 * 1024**3
MAX_DIRECTORY_BYTES = 16 * 1024**2
CHUNK_BYTES = 1024**2


class Refused(Exception):
    """Raised while an archive is open. Continues a sentence that starts with the file's name."""


class _BoundedReader(io.BufferedReader):
    """zipfile loads the whole list of members in one read, before they can be counted."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > MAX_DIRECTORY_BYTES:
            raise Refused(f"has a list of members above {MAX_DIRECTORY_BYTES >> 20} MiB. Split it")
        return super().read(size)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        if whence == io.SEEK_SET and not 0 <= offset < 2**63:
            raise BadZipFile("a member lies outside the file")
        return super().seek(offset, whence)


@contextmanager
def open_archive(path: Path | io.RawIOBase, filename: str | None = None) -> Iterator[ZipFile]:
    """Damage that is met inside the `with` block is reported too. Read members in chunks."""
    raw, filename = (
        (io.FileIO(path), filename or path.name) if isinstance(path, Path) else (path, filename)
    )
    try:
        with _BoundedReader(raw) as file, ZipFile(file) as archive:
            _check_members(archive.infolist())
            yield archive
    except Refused as error:
        raise InvalidDistribution(f"{filename} {error}") from error
    except (BadZipFile, EOFError, NotImplementedError, UnicodeDecodeError, zlib.error) as error:
        raise InvalidDistribution(
            f"{filename} is damaged ({str(error) or 'cut off'}). Build or copy it again"
        ) from error


def read_member(archive: ZipFile, name: str, limit: int) -> bytes:
    try:
        member = archive.getinfo(name)
    except KeyError:
        raise Refused(f"has no {name}. Build it again") from None
    if member.file_size > limit:
        raise Refused(f"has a {name} above the limit of {limit:,} bytes. Shorten it")
    with archive.open(member) as file:
        return file.read(limit + 1)


def check_checksums(archive: ZipFile) -> None:
    for member in archive.infolist():
        with archive.open(member) as file:
            while file.read(CHUNK_BYTES):
                pass


def _check_members(members: list[ZipInfo]) -> None:
    if len(members) > MAX_MEMBERS:
        raise Refused(f"has {len(members):,} members; the limit is {MAX_MEMBERS:,}. Split it")
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise Refused(f"unpacks beyond the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Split it")
    copies = Counter(member.filename for member in members)
    for member in members:
        # Windows paths take both separators and drives, so this one check serves every system.
        path = PureWindowsPath(member.filename)
        if path.anchor or ".." in path.parts or not path.parts:
            raise Refused(f"has a member that leaves it: {member.filename!r}. Build it again")
        if copies[member.filename] > 1:
            raise Refused(f"holds {member.filename!r} twice. Build it again")
        is_encrypted = member.flag_bits & 1
        if is_encrypted or member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise Refused(f"packs {member.filename!r} in an unusual way. Repack it with deflate")
