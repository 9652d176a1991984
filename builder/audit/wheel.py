"""Finds a wheel's binaries, unpacks them, and has them judged."""

import shutil
import tempfile
from collections.abc import Iterator, Set
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

from packaging.tags import Tag

from builder.audit.findings import FileAudit, WheelAudit
from builder.audit.formats.recognise import HEAD_BYTES, format_of
from builder.audit.hwcaps import judge_by_folder
from builder.audit.once import Unpacked
from builder.audit.python_dispatch import PythonImports
from tierwheel.errors import InvalidDistribution
from tierwheel.tiers import BASELINE, Tier
from tierwheel.wheels.archive import CHUNK_BYTES, open_archive
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.reader import find_dist_info, read_marker
from tierwheel.wheels.tags import Platform

# From each version of macOS on, every Mac that runs it has these, and Apple's compiler uses them.
MACOS_FEATURES = {(10, 0): {"cx16", "sse3", "ssse3"}, (10, 12): {"sse4_1"}}


def audit_wheel(wheel: Path, tier: Tier | None = None) -> WheelAudit:
    """Against `tier`, or else the tier that the wheel claims, with the waivers that it records."""
    name = WheelName.parse(wheel.name)
    with open_archive(wheel) as archive:
        marker = read_marker(archive, find_dist_info(archive, name))
    claimed = marker.tier if marker else name.claim.tier or BASELINE
    if not (tier or claimed).is_known:
        raise InvalidDistribution(
            f"{name} has a build tag for {claimed}, which is no tier. Name one with --tier"
        )
    # A waiver was given for one tier, and says nothing of another.
    waivers = marker.audit.waivers if marker and marker.audit and tier in (None, claimed) else ()
    return WheelAudit(wheel.name, tier or claimed, audit_files(wheel), waivers)


def audit_files(wheel: Path) -> tuple[FileAudit, ...]:
    """The findings for each binary, by name. They hold for whichever tier the wheel claims."""
    name = WheelName.parse(wheel.name)
    with open_archive(wheel) as archive, tempfile.TemporaryDirectory(prefix="tierwheel-") as folder:
        binaries = list(_unpack(archive, Path(folder)))
        if binaries and find_spec("iced_x86"):
            judged = judge_by_folder(binaries, _given_features(name.tags))
            found = list(map(PythonImports(archive).excuse, judged))
        else:
            problem = "cannot be decoded here, where iced-x86 is missing. Audit it on x86-64"
            found = [FileAudit(binary.name, problem=problem) for binary in binaries]
    return tuple(sorted(found, key=lambda file: file.file))


def _unpack(archive: ZipFile, folder: Path) -> Iterator[Unpacked]:
    for number, member in enumerate(archive.infolist()):
        with archive.open(member) as content:
            if kind := format_of(member.filename, head := content.read(HEAD_BYTES)):
                # A member's own name never becomes a path.
                with (path := folder / str(number)).open("wb") as file:
                    file.write(head)
                    shutil.copyfileobj(content, file, CHUNK_BYTES)
                yield Unpacked(member.filename, path, kind)


def _given_features(tags: Set[Tag]) -> set[str]:
    platforms = [Platform.parse(tag.platform) for tag in tags]
    if any(platform.system != "macosx" for platform in platforms):
        return set()
    oldest = min(platform.oldest for platform in platforms)
    return {each for since, added in MACOS_FEATURES.items() if since <= oldest for each in added}
