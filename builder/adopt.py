"""Gives a wheel that was built elsewhere its tier, and if asked another name or dependencies."""

import filecmp
import hashlib
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import NormalizedName, canonicalize_name

from builder.audit.findings import FileAudit, WheelAudit
from builder.audit.guard import names, refuse_violation, waivers_by_file
from builder.audit.wheel import audit_files
from builder.repack import repack
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.tiers import BASELINE, TIERS, X86_64, Tier
from tierwheel.wheels.archive import open_archive, read_member
from tierwheel.wheels.marker import Marker, Waiver
from tierwheel.wheels.metadata import MAX_METADATA_BYTES, CoreMetadata
from tierwheel.wheels.name import WheelName, tier_build_tag
from tierwheel.wheels.reader import find_dist_info, read_marker
from tierwheel.wheels.tags import architectures_of

# What the tiers of one release must agree on.
_RESOLVING_HEADER = re.compile(rb"(requires-dist|provides-extra|requires-python):", re.IGNORECASE)
_NAMING_HEADER = re.compile(rb"(name|requires-dist):\s*([\w.-]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Original:
    """A wheel as its maker left it. Its build tag need not agree with a marker yet."""

    path: Path
    name: WheelName
    metadata: CoreMetadata
    marker: Marker | None

    @classmethod
    def read(cls, path: Path) -> "Original":
        if not path.is_file():
            raise TierwheelError(f"there is no wheel at {path}. Check the path")
        name = WheelName.parse(path.name)
        with open_archive(path) as archive:
            dist_info = find_dist_info(archive, name)
            content = read_member(archive, f"{dist_info}/METADATA", MAX_METADATA_BYTES)
            metadata = CoreMetadata.parse(content, name.project, name.version)
            return cls(path, name, metadata, read_marker(archive, dist_info))


def adopt(
    wheel: Original,
    folder: Path,
    *,
    tier: Tier | None = None,
    project: NormalizedName | None = None,
    requires_from: Original | None = None,
    waivers: Sequence[Waiver] = (),
    rebuild: int | None = None,
) -> tuple[Path, WheelAudit]:
    """Returns the new wheel in `folder`, and the audit that its marker records."""
    project = None if project == wheel.name.project else project
    _check_request(wheel, tier or BASELINE, rebuild or 0)
    audit = _audit(wheel, tier, waivers)
    marker = wheel.marker or Marker(audit.tier, wheel.name.filename, _sha256_of(wheel.path))
    marker = replace(
        marker,
        tier=audit.tier,
        audit=audit.record(),
        original_name=marker.original_name or (wheel.name.project if project else None),
        requires_from=requires_from.name.filename if requires_from else marker.requires_from,
    )
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tierwheel-", dir=folder) as scratch:
        draft = repack(
            wheel.path,
            Path(scratch),
            marker,
            _rebuild_of(wheel.name, audit.tier) if rebuild is None else rebuild,
            project=project.replace("-", "_") if project else None,
            metadata=_new_metadata(wheel, project, requires_from),
        )
        target = folder / draft.name
        # Two vendors' builds of one tier get one file name, and neither may be lost.
        if target.exists() and not filecmp.cmp(draft, target, shallow=False):
            raise TierwheelError(
                f"{target} exists, and differs. Remove it, or pass -o DIR or --rebuild N"
            )
        return draft.replace(target), audit


def _check_request(wheel: Original, tier: Tier, rebuild: int) -> None:
    """What would be refused after a long audit is refused before it."""
    tier_build_tag(tier, rebuild)
    if tier.architecture not in (None, *architectures_of(wheel.name.tags)):
        raise UsageError(
            f"{tier} is a tier of {tier.architecture}, and the platform tag of {wheel.name} is "
            "not. Leave out --tier"
        )


def _audit(wheel: Original, tier: Tier | None, waivers: Sequence[Waiver]) -> WheelAudit:
    files = audit_files(wheel.path)
    for waiver in waivers:
        if not any(names(waiver, file) for file in files):
            raise UsageError(
                f"{wheel.name} has no binary {waiver.file!r} to waive. "
                "`tierwheel audit --json` lists its binaries"
            )
    if wheel.marker and tier in (None, wheel.marker.tier):
        tier = wheel.marker.tier
        waivers = [*(wheel.marker.audit.waivers if wheel.marker.audit else ()), *waivers]
    by_file = waivers_by_file(waivers, files)
    audit = WheelAudit(
        wheel.name.filename, tier or _audited_tier(wheel.name, files, by_file), files, by_file
    )
    refuse_violation(audit)
    return audit


def _audited_tier(
    name: WheelName, files: tuple[FileAudit, ...], waivers: tuple[Waiver, ...]
) -> Tier:
    if X86_64 not in architectures_of(name.tags):
        return BASELINE
    audit = WheelAudit(name.filename, TIERS[-1], files, waivers)
    refuse_violation(audit)
    if audit.needs is None:
        raise TierwheelError(
            f"the tier of {name} is unknown, because {audit.notes[0]}. "
            "Pass --tier with the tier that its maker states"
        )
    # An audit can miss code, so a maker's higher claim is believed.
    return max(audit.needs, name.claimed_tier or BASELINE)


def _rebuild_of(name: WheelName, tier: Tier) -> int:
    return int(name.build_tag.partition("_r")[2] or 0) if name.has_build_tag_of(tier) else 0


def _sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _new_metadata(
    wheel: Original, project: NormalizedName | None, requires_from: Original | None
) -> bytes | None:
    """Edited as bytes, so that every other header and the description stay exactly as they were."""
    if not project and not requires_from:
        return None
    headers, body = _split(wheel.metadata.content)
    new_name = project or wheel.name.project
    headers = [_with_name(header, wheel.name.project, new_name) for header in headers]
    if requires_from:
        donor = requires_from.name.project
        theirs = filter(_RESOLVING_HEADER.match, _split(requires_from.metadata.content)[0])
        headers = [header for header in headers if not _RESOLVING_HEADER.match(header)]
        headers += [_with_name(header, donor, new_name) for header in theirs]
    return b"\n".join(headers) + b"\n" + (b"\n" + body if body else b"")


def _split(metadata: bytes) -> tuple[list[bytes], bytes]:
    """The headers, each with its continuation lines, and the body."""
    head, *body = re.split(rb"\r?\n\r?\n", metadata, maxsplit=1)
    return re.split(rb"\r?\n(?![ \t])", head.rstrip(b"\r\n")), b"".join(body)


def _with_name(header: bytes, old: NormalizedName, new: NormalizedName) -> bytes:
    """An extra may require the project itself, as in `Requires-Dist: demo[fast]`."""
    found = _NAMING_HEADER.match(header)
    if not found or old == new or canonicalize_name(found[2].decode()) != old:
        return header
    return header[: found.start(2)] + new.encode() + header[found.end(2) :]
