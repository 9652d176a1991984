"""Rewrites a wheel with its tier: a build tag, a marker and a RECORD to match.

Members are streamed, because a vendor's wheel can hold a library of a gigabyte. The result
depends on their names, contents and modes alone, so the same input always gives the same bytes.
"""

import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from packaging.utils import canonicalize_name

from tierwheel.files import atomic_write
from tierwheel.wheels.archive import open_archive, read_member
from tierwheel.wheels.marker import MARKER_FILENAME, Marker
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.reader import Wheel, read_wheel
from tierwheel.wheels.writer import RecordingWriter

MAX_WHEEL_FILE_BYTES = 1024**2
# A signature covers the old RECORD, so it goes too.
_REPLACED = ("WHEEL", MARKER_FILENAME, "RECORD", "RECORD.jws", "RECORD.p7s")


def repack(
    wheel: Wheel,
    folder: Path,
    name: WheelName,
    marker: Marker,
    metadata: bytes | None = None,
    files: Mapping[str, Path] | None = None,
) -> Path:
    """Write `wheel` into `folder` under a new name, with a new METADATA if one is given.

    `files` replace the members of those names, or join them.
    """
    files = files or {}
    with atomic_write(folder / name.filename) as draft:
        with open_archive(wheel.path) as source, ZipFile(draft, "w") as archive:
            dist_info = _renamed(wheel.dist_info, wheel.name, name)
            writer = RecordingWriter(archive)
            for member in _kept_members(source, wheel.dist_info, files):
                path = _renamed(member.filename, wheel.name, name)
                if metadata and path == f"{dist_info}/METADATA":
                    writer.write(path, metadata)
                    continue
                file = files.get(member.filename)
                size = file.stat().st_size if file else member.file_size
                with file.open("rb") if file else source.open(member) as content:
                    writer.copy(path, content, size, _mode_of(member))
            headers = read_member(source, f"{wheel.dist_info}/WHEEL", MAX_WHEEL_FILE_BYTES)
            writer.write(f"{dist_info}/WHEEL", _with_tags(headers, wheel.name, name))
            writer.write(f"{dist_info}/{MARKER_FILENAME}", marker.to_bytes())
            writer.finish(f"{dist_info}/RECORD")
        # What the index would refuse is refused here.
        read_wheel(draft, name.filename)
    return folder / name.filename


def _kept_members(source: ZipFile, dist_info: str, added: Iterable[str]) -> list[ZipInfo]:
    """By name, with the dist-info last, where installers that read by range look first."""
    replaced = {f"{dist_info}/{name}" for name in _REPLACED}
    members = {name: ZipInfo(name) for name in added} | {m.filename: m for m in source.infolist()}
    return sorted(
        (m for m in members.values() if not m.is_dir() and m.filename not in replaced),
        key=lambda member: (member.filename.startswith(f"{dist_info}/"), member.filename),
    )


def _renamed(member: str, old: WheelName, new: WheelName) -> str:
    """The dist-info and data folders carry the project's name, and installers check it."""
    folder = re.match(r"([^/]+)-[^/-]+\.(dist-info|data)(?=/|$)", member)
    if old.project == new.project or not folder or canonicalize_name(folder[1]) != old.project:
        return member
    return f"{new.stem}.{folder[2]}{member[folder.end() :]}"


def _mode_of(member: ZipInfo) -> int:
    """An archive made on Windows states no mode."""
    mode = member.external_attr >> 16
    return (stat.S_IFMT(mode) or stat.S_IFREG) | (mode & 0o777 or 0o644)


def _with_tags(headers: bytes, old: WheelName, new: WheelName) -> bytes:
    tags = [] if old.platforms == new.platforms else sorted(f"Tag: {tag}" for tag in new.tags)
    replaced = (b"build:", b"tag:") if tags else b"build:"
    # After a blank line, the new headers would be read as the body.
    kept = [line for line in headers.splitlines() if line and not line.lower().startswith(replaced)]
    return b"\n".join([*kept, *map(str.encode, tags), f"Build: {new.build_tag}\n".encode()])
