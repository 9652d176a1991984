"""Reads a wheel, and refuses one whose name, metadata and marker disagree."""

from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from packaging.utils import canonicalize_name

from tierwheel.errors import InvalidDistribution
from tierwheel.tiers import BASELINE, TIER_BY_NAME, Tier
from tierwheel.wheels.archive import Refused, check_checksums, open_archive, read_member
from tierwheel.wheels.marker import MARKER_FILENAME, MAX_MARKER_BYTES, InvalidMarker, Marker
from tierwheel.wheels.metadata import MAX_METADATA_BYTES, CoreMetadata
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.tags import architectures_of


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: WheelName
    dist_info: str
    metadata: CoreMetadata
    marker: Marker | None

    @property
    def tier(self) -> Tier:
        return self.marker.tier if self.marker else BASELINE


def read_wheel(path: Path, filename: str | None = None, *, checksums: bool = False) -> Wheel:
    """`filename` stands in for the name of a temporary file. `checksums` reads every member."""
    wheel = read_unchecked(path, filename, checksums=checksums)
    if problem := _disagreement(wheel.name, wheel.marker):
        raise InvalidDistribution(f"{wheel.name} {problem}")
    return wheel


def read_unchecked(path: Path, filename: str | None = None, *, checksums: bool = False) -> Wheel:
    """A wheel as its maker left it. Its build tag need not agree with a marker yet."""
    name = WheelName.parse(path.name if filename is None else filename)
    with open_archive(path, name.filename) as archive:
        dist_info = find_dist_info(archive, name)
        content = read_member(archive, f"{dist_info}/METADATA", MAX_METADATA_BYTES)
        metadata = CoreMetadata.parse(content, name.project, name.version)
        marker = read_marker(archive, dist_info)
        if checksums:
            check_checksums(archive)
    return Wheel(path, name, dist_info, metadata, marker)


def find_dist_info(archive: ZipFile, name: WheelName) -> str:
    members = set(archive.namelist())
    top_level = {member.partition("/")[0] for member in members}
    found = [folder for folder in top_level if folder.endswith(".dist-info")]
    if len(found) != 1:
        raise Refused(f"has {len(found)} .dist-info folders, and a wheel has one. Build it again")
    dist_info = found[0]
    if not canonicalize_name(dist_info).startswith(f"{name.project}-"):
        raise Refused(f"holds {dist_info!r}, another project. Keep the name that its build gave it")
    for required in ("WHEEL", "RECORD"):
        if f"{dist_info}/{required}" not in members:
            raise Refused(f"has no {dist_info}/{required}. Build it again")
    return dist_info


def read_marker(archive: ZipFile, dist_info: str) -> Marker | None:
    member = f"{dist_info}/{MARKER_FILENAME}"
    if member not in archive.namelist():
        return None
    try:
        marker = Marker.from_bytes(read_member(archive, member, MAX_MARKER_BYTES))
    except InvalidMarker as error:
        raise Refused(str(error)) from error
    if unknown := [tier for tier in (marker.tier, *marker.contains) if not tier.is_known]:
        raise Refused(
            f"has a marker for the unknown tier {unknown[0].name!r}. Upgrade Tierwheel, "
            f"or rebuild the wheel for one of: {', '.join(TIER_BY_NAME)}"
        )
    return marker


def _disagreement(name: WheelName, marker: Marker | None) -> str | None:
    if name.claim.is_multi != bool(marker and marker.contains):
        return (
            "is a multi wheel by its name or by its marker, but not by both. "
            "Make it with `tierwheel combine`, and keep its name"
        )
    if marker is None and name.claim.tier:
        return (
            f"has a build tag for {name.claim.tier}, but no marker confirms it. "
            "Renaming gives a wheel no tier: make it with `tierwheel build`, "
            "or give it one with `tierwheel adopt`"
        )
    if marker and name.claim.tier != marker.tier:
        return (
            f"has a marker for {marker.tier}, which its name does not match. "
            f"Its name should be {name.with_tier(marker.tier)}"
        )
    if marker and marker.tier.architecture not in (None, *architectures_of(name.tags)):
        return (
            f"has a marker for {marker.tier}, a tier of {marker.tier.architecture} alone, "
            "which its platform tag does not match. Build it for baseline"
        )
    return None
