"""Unpacks an sdist, which can write nowhere but in its own folder."""

import gzip
import lzma
import os
import shutil
import tarfile
import zlib
from pathlib import Path, PureWindowsPath

from tierwheel.errors import InvalidDistribution
from tierwheel.wheels.archive import MAX_UNPACKED_BYTES, Refused, open_archive

MAX_SDIST_MEMBERS = 500_000


def unpack_sdist(sdist: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    try:
        if sdist.suffix.lower() == ".zip":
            _unpack_zip(sdist, folder)
        else:
            _unpack_tar(sdist, folder)
    except Refused as error:
        raise InvalidDistribution(f"{sdist.name} {error}") from error
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        reason = str(error).splitlines()[0].rstrip(":")
        raise InvalidDistribution(f"{sdist.name} is damaged ({reason}). Fetch it again") from error


def _unpack_zip(sdist: Path, folder: Path) -> None:
    with open_archive(sdist) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member, folder))
            if member.external_attr >> 16 & 0o100:
                path.chmod(0o755)


def _unpack_tar(sdist: Path, folder: Path) -> None:
    # tarfile's own filter is missing before Python 3.11.4, which Debian 12 predates.
    links: list[tarfile.TarInfo] = []
    total_bytes = 0
    with tarfile.open(sdist) as archive:
        for count, member in enumerate(archive, start=1):
            total_bytes += member.size
            if count > MAX_SDIST_MEMBERS or total_bytes > MAX_UNPACKED_BYTES:
                raise Refused(
                    f"unpacks beyond the limit of {MAX_SDIST_MEMBERS:,} members or "
                    f"{MAX_UNPACKED_BYTES >> 30} GiB. Unpack it yourself, and name the folder"
                )
            path = _place_of(member.name, folder)
            if member.isdir():
                path.mkdir(parents=True, exist_ok=True)
            elif member.issym() or member.islnk():
                links.append(member)
            elif member.isfile() and (content := archive.extractfile(member)):
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
                os.utime(path, (member.mtime, member.mtime))
    # Links come last, so that no member is written through one.
    for member in links:
        path = _place_of(member.name, folder)
        if os.path.lexists(path):
            raise Refused(f"holds {member.name!r} twice, once as a link. Do not trust this file")
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.islnk():
            shutil.copy2(_place_of(member.linkname, folder), path)
        else:
            path.symlink_to(member.linkname)
    for member in links:
        _place_of(member.name, folder)


def _place_of(name: str, folder: Path) -> Path:
    spelled, path = PureWindowsPath(name), folder / name
    is_inside = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
    if spelled.anchor or ".." in spelled.parts or not is_inside:
        raise Refused(f"has a member that leaves its folder: {name!r}. Do not trust this file")
    return path
