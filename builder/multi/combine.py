"""Writes the multi wheel of each release, Python and platform among some wheels."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from builder.audit.guard import is_named, require_passing_audit
from builder.building.portability.licences import ADDED_RECORDS
from builder.dist import LocalFile
from builder.elf import patchelf, set_search_path
from builder.inputs.recipes.model import Package, Settings, by_project
from builder.inputs.recipes.targets import LINUX, Target
from builder.multi.contents import Contents
from builder.multi.differences import differences
from builder.multi.families import (
    Part,
    beside_a_baseline,
    check_agree,
    families,
    multi_name,
    parts_among,
    why_never_multi,
)
from builder.multi.layout import MultiLayout, Placed
from builder.repack import repack
from builder.saved_results import gather
from tierwheel.arithmetic import Math
from tierwheel.console import progress, warn
from tierwheel.errors import TierwheelError
from tierwheel.files import atomic_write
from tierwheel.objections import Entrant, current, held_back
from tierwheel.results import Results
from tierwheel.tiers import BASELINE, X86_64, Tier
from tierwheel.wheels.archive import open_archive
from tierwheel.wheels.marker import Waiver
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.reader import read_wheel


@dataclass(frozen=True)
class Choices:
    # Both are names or patterns of a wheel's files.
    keep_baseline: Sequence[str] = ()
    allow_move: Sequence[str] = ()
    include_slower: bool = False
    # By default, the highest among the tiers.
    rebuild: int | None = None
    # A recipe's packages, each of which adds its own patterns.
    recipe: Sequence[Package] = ()
    # Passes over the packages for which the recipe asks for no multi wheel.
    if_multi: bool = False

    def with_patterns_of(self, settings: Settings) -> "Choices":
        return replace(
            self,
            keep_baseline=(*self.keep_baseline, *settings.keep_baseline),
            allow_move=(*self.allow_move, *settings.allow_move),
        )


@dataclass
class Combined:
    """It ends with a `path`, or with the reason why no multi wheel is of use."""

    baseline: Path
    path: Path | None = None
    why_none: str | None = None
    contains: tuple[Tier, ...] = ()
    # The reasons: by a tier's wheel, and by a file that keeps baseline's content.
    left_out: dict[str, str] = field(default_factory=dict)
    kept: dict[str, str] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        return [
            *(f"{wheel} is left out: {why}" for wheel, why in self.left_out.items()),
            *(f"{file} stays at baseline: {why}" for file, why in self.kept.items()),
        ]


def combine(
    paths: Sequence[Path], output: Path | None = None, choices: Choices | None = None
) -> list[Combined]:
    """`paths` are wheels and folders, and the results beside them count. A refusal writes nothing.

    Each multi wheel goes into `output`, or else beside its baseline.
    """
    with drafts(paths, choices or Choices()) as combined:
        return [deliver(each, output) for each in combined]


@contextmanager
def drafts(paths: Sequence[Path], choices: Choices) -> Iterator[list[Combined]]:
    """The multi wheels in a temporary folder, where they can be tested."""
    files, saved = gather(paths)
    measurements = current(each.results for each in saved)
    parts = list(parts_among(files)) if choices.if_multi else _parts(files, paths)
    projects = {part.name.project for part in parts}
    settings = dict.fromkeys(projects, Settings()) | {
        project: package.settings(Target(LINUX, X86_64))
        for project, package in by_project(choices.recipe, projects).items()
    }
    if choices.if_multi:
        parts = beside_a_baseline([part for part in parts if settings[part.name.project].multi])
    own = {project: choices.with_patterns_of(settings[project]) for project in projects}
    with tempfile.TemporaryDirectory(prefix="tierwheel-") as scratch:
        yield [
            _combine_family(family, measurements, own[family[0].name.project], Path(scratch))
            for family in families(parts)
        ]


def deliver(draft: Combined, output: Path | None) -> Combined:
    if not draft.path:
        return draft
    with atomic_write(target := (output or draft.baseline.parent) / draft.path.name) as copy:
        shutil.copyfile(draft.path, copy)
    return replace(draft, path=target)


def _parts(files: Sequence[LocalFile], named: Sequence[Path]) -> list[Part]:
    """A folder may hold other platforms' wheels too. One that is named is meant."""
    parts = list(parts_among(files))
    for wheel in (file.wheel for file in files if file.wheel):
        if (why := why_never_multi(wheel.name)) and not (parts and wheel.name.is_pure):
            if not parts or wheel.path in named:
                raise TierwheelError(f"{wheel.name} {why}. Publish it without a multi wheel")
            warn(f"{wheel.name} {why}, so it is passed over")
    if not parts:
        raise TierwheelError(
            f"{', '.join(map(str, named))}: there is no wheel of a tier to combine. "
            "Make some with `tierwheel build` or `tierwheel adopt`"
        )
    return parts


def _combine_family(
    family: Sequence[Part], measurements: Sequence[Results], choices: Choices, folder: Path
) -> Combined:
    entrants = [Entrant(part.name, part.sha256) for part in family]
    objections = held_back(entrants, measurements, include_slower=choices.include_slower)
    left_out = {str(p.name): objections[p.sha256].reason for p in family if p.sha256 in objections}
    parts = [part for part in family if part.sha256 not in objections]
    combined = Combined(family[0].wheel.path, left_out=left_out)
    if family[0] not in parts:
        return replace(combined, why_none="its baseline is left out")
    if len(parts) == 1:
        return replace(combined, why_none="it has no higher tier to go with it")
    check_agree(parts)
    name = multi_name(parts, choices.rebuild)
    progress(f"combining {', '.join(part.tier.name for part in parts)} into {name}")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        tiers = {p.tier: Contents.unpack(p.wheel, Path(scratch, p.tier.name)) for p in parts}
        members = [member.name for contents in tiers.values() for member in contents.values()]
        for pattern in (*choices.keep_baseline, *choices.allow_move):
            if not any(is_named(member, [pattern]) for member in members):
                warn(f"no tier of {name} has a file {pattern!r}")
        try:
            found = differences(tiers, choices.keep_baseline, choices.allow_move)
            salt = " ".join(part.sha256 for part in parts)
            layout = MultiLayout(name.project, tiers, found.moved, salt)
            layout.check_links()
        except TierwheelError as error:
            raise TierwheelError(f"{name} cannot be made: {error}") from error
        baseline = tiers[BASELINE]
        combined.kept = {baseline[k].name: why for k, why in found.kept.items() if k in baseline}
        if not any(key in baseline for key in found.moved):
            why = "; ".join(combined.notes) or "its tiers have the same code"
            return replace(combined, why_none=f"the loader would have nothing to pick: {why}")
        path = _write(parts, name, layout, Path(scratch), folder)
    return replace(combined, path=path, contains=tuple(tiers))


def _write(
    parts: Sequence[Part], name: WheelName, layout: MultiLayout, scratch: Path, folder: Path
) -> Path:
    files: dict[str, Path] = {}
    placements = list(layout.placements())
    for number, placed in enumerate(placements):
        files[placed.name] = _edited_copy(placed, scratch / f"{number}.elf")
    for number, (member, content) in enumerate(layout.stubs()):
        files[member] = scratch / f"{number}.stub"
        files[member].write_bytes(content)
    for part in parts[1:]:  # A higher tier may carry a library that baseline does not.
        with open_archive(part.wheel.path) as archive:
            for member in filter(ADDED_RECORDS.match, archive.namelist()):
                files[member] = Path(archive.extract(member, scratch / "records"))
    maths = [part.marker.math for part in parts]
    marker = replace(
        parts[0].marker,
        flags=(),
        # Some host runs each part, so the loosest one speaks for the wheel.
        math=next((m.value for m in reversed(Math) if m in maths), parts[0].marker.math),
        assume_no_overflow=any(part.marker.assume_no_overflow for part in parts),
        rebuilt=tuple(sorted({path for part in parts for path in part.marker.rebuilt})),
        contains=tuple(part.tier for part in parts),
        combined_from={part.name.filename: part.sha256 for part in parts},
    )
    unaudited = repack(parts[0].wheel, scratch, name, marker, files=files)
    audit = require_passing_audit(unaudited, BASELINE, list(_waivers(parts, placements)))
    return repack(read_wheel(unaudited), folder, name, replace(marker, audit=audit))


def _edited_copy(placed: Placed, path: Path) -> Path:
    elf, name = placed.original.elf, placed.original.name
    assert elf
    shutil.copyfile(placed.original.path, path)
    try:
        patchelf(path, name, "--set-soname", placed.soname)
        for old, new in placed.needed.items():
            patchelf(path, name, "--replace-needed", old, new)
        set_search_path(path, name, elf, placed.search_path)
    except TierwheelError as error:
        raise TierwheelError(
            f"{error}. Name it, and the libraries that it needs, with --keep-baseline"
        ) from error
    return path


def _waivers(parts: Sequence[Part], placements: Sequence[Placed]) -> Iterator[Waiver]:
    """Each tier's, under the new names."""
    new_names = {(placed.tier, placed.original.name): placed.name for placed in placements}
    for part in parts:
        for waiver in part.marker.audit.waivers if part.marker.audit else ():
            unmoved = waiver.file if part.tier == BASELINE else None
            if name := new_names.get((part.tier, waiver.file), unmoved):
                yield Waiver(name, waiver.reason)
