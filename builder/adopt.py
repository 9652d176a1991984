"""Gives a wheel that was built elsewhere its tier, and if asked another name or dependencies."""

import filecmp
import re
import string
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import NormalizedName, canonicalize_name

from builder.audit.findings import FileAudit, WheelAudit
from builder.audit.guard import idle_waivers, refuse_violation, waivers_by_file
from builder.audit.wheel import audit_files
from builder.inputs.stock.reach import with_stock_tags
from builder.repack import repack
from tierwheel.errors import TierwheelError, UnknownTier, UsageError
from tierwheel.files import DRAFT_PREFIX, sha256_of
from tierwheel.tiers import BASELINE, X86_64, Tier, highest, parse_tier, tiers_for
from tierwheel.wheels.marker import Marker, Waiver
from tierwheel.wheels.name import FileName, WheelName, tier_build_tag
from tierwheel.wheels.reader import Wheel, read_unchecked
from tierwheel.wheels.tags import architectures_of

# What the tiers of one release must agree on.
_RESOLVING_HEADER = re.compile(rb"(requires-dist|provides-extra|requires-python):", re.IGNORECASE)
_NAMING_HEADER = re.compile(rb"(name|requires-dist):\s*([\w.-]+)", re.IGNORECASE)


def read_original(path: Path) -> Wheel:
    if not path.is_file():
        raise TierwheelError(f"there is no wheel at {path}. Check the path")
    return read_unchecked(path)


def adopt(
    wheel: Wheel,
    folder: Path,
    *,
    tier: Tier | None = None,
    project: NormalizedName | None = None,
    requires_from: Wheel | None = None,
    waivers: Sequence[Waiver] = (),
    rebuild: int | None = None,
    stock_of: Callable[[WheelName], Iterable[FileName]] = lambda _: (),
) -> tuple[Path, WheelAudit]:
    """Returns the new wheel in `folder`, and the audit that its marker records."""
    project = None if project == wheel.name.project else project
    _check_request(wheel, tier or BASELINE, rebuild or 0)
    audit = _audit(wheel, tier, waivers)
    marker = wheel.marker or Marker(audit.tier, wheel.name.filename, sha256_of(wheel.path))
    marker = replace(
        marker,
        tier=audit.tier,
        audit=audit.record(),
        original_name=marker.original_name or (wheel.name.project if project else None),
        requires_from=requires_from.name.filename if requires_from else marker.requires_from,
        # That comparison was of another project or other dependencies, so `publish` makes its own.
        stock=None if project or requires_from else marker.stock,
    )
    if rebuild is None:
        rebuild = wheel.name.claim.rebuild if wheel.name.claim.tier == audit.tier else 0
    name = (wheel.name.with_project(project) if project else wheel.name).with_tier(
        audit.tier, rebuild
    )
    name = with_stock_tags(name, stock_of(name))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=folder) as scratch:
        metadata = _new_metadata(wheel, project, requires_from)
        draft = repack(wheel, Path(scratch), name, marker, metadata)
        target = folder / draft.name
        # Two vendors' builds of one tier get one file name, and neither may be lost.
        if target.exists() and not filecmp.cmp(draft, target, shallow=False):
            raise TierwheelError(
                f"{target} exists, and differs. Remove it, or pass -o DIR or --rebuild N"
            )
        return draft.replace(target), audit


def _check_request(wheel: Wheel, tier: Tier, rebuild: int) -> None:
    """What would be refused after a long audit is refused before it."""
    tier_build_tag(tier, rebuild)
    if wheel.marker and wheel.marker.contains:
        raise UsageError(
            f"{wheel.name} is a multi wheel. Instead, adopt its tiers and combine them"
        )
    if tier.architecture not in (None, *architectures_of(wheel.name.tags)):
        raise UsageError(
            f"{tier} is a tier of {tier.architecture}, and the platform tag of {wheel.name} is "
            "not. Leave out --tier"
        )


def _audit(wheel: Wheel, tier: Tier | None, waivers: Sequence[Waiver]) -> WheelAudit:
    files = audit_files(wheel.path)
    if idle := idle_waivers(waivers, files):
        raise UsageError(
            f"{wheel.name} has no binary {idle[0].file!r} to waive. "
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
    needs: Tier | None = BASELINE
    if X86_64 in architectures_of(name.tags):
        audit = WheelAudit(name.filename, tiers_for(X86_64)[-1], files, waivers)
        refuse_violation(audit)
        needs = audit.needs
    # An audit can miss code, so a maker's higher claim is believed, in the maker's own spelling.
    claimed = name.claim.tier or BASELINE
    if not claimed.is_known:
        with suppress(UnknownTier):
            claimed = parse_tier(name.build_tag.lstrip(string.digits))
    if needs and claimed.is_known:
        return highest([needs, claimed])
    cause = f"its build tag names {claimed}" if needs else audit.notes[0]
    raise TierwheelError(
        f"the tier of {name} is unknown, because {cause}. "
        "Pass --tier with the tier that its maker states"
    )


def _new_metadata(
    wheel: Wheel, project: NormalizedName | None, requires_from: Wheel | None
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
