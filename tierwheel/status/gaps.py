"""Judges one package: what each kind of host gets, and where that falls short. Pure functions."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from tierwheel.errors import InvalidDistribution
from tierwheel.ranking import Host, ListedFile, best_choice
from tierwheel.status.hosts import (
    HostKind,
    oldest_platforms,
    plain_install,
    pythons_of,
    releases_for,
    systems_around,
)
from tierwheel.status.objections import current, objection_to
from tierwheel.status.published import PublishedProject
from tierwheel.tiers import BASELINE, Tier, in_order
from tierwheel.wheels.marker import InvalidMarker, Marker
from tierwheel.wheels.name import FileName
from tierwheel.wheels.tags import Platform


class Problem(StrEnum):
    NEWER_VERSION = "newer version"
    NO_TIERS = "no tiers"
    NOTHING = "nothing"
    BLOCKED = "blocked"
    MISSING_PYTHON = "missing Python"
    MISSING_SYSTEM = "missing system"
    MISSING_TIER = "missing tier"
    MISSING_MODULE = "missing module"
    OUTRANKED = "outranked"
    MISSING_MULTI = "missing multi"
    OLD_MULTI = "old multi"


@dataclass(frozen=True)
class Gap:
    problem: Problem
    # None where the index has no version at all.
    version: Version | None
    message: str


@dataclass(frozen=True)
class Row:
    kind: HostKind
    gets: ListedFile | None
    gap: Gap | None = None
    # Why a host that gets less than its tier, or an older version, has no gap.
    note: str = ""


@dataclass(frozen=True)
class Wish:
    """What a recipe, a requirements file and the flags ask for. What is empty, the index tells."""

    usual_python: str
    usual_platform: str
    versions: SpecifierSet = field(default_factory=SpecifierSet)
    tiers: tuple[Tier, ...] = ()
    pythons: tuple[str, ...] = ()
    platform: str | None = None
    multi: bool = False


@dataclass(frozen=True)
class Survey:
    published: PublishedProject
    # Its page, with upstream's files where the index serves those.
    files: list[ListedFile]
    wish: Wish

    @cached_property
    def tiered(self) -> list[ListedFile]:
        return [file for file in self.files if not file.is_stock]

    @cached_property
    def model(self) -> list[ListedFile]:
        """The tiers of the newest release that has some, which the next one should match."""
        versions = {file.name.version for file in self.tiered}
        newest = max(self.wish.versions.filter(versions), default=max(versions, default=None))
        return [file for file in self.tiered if file.name.version == newest]

    @property
    def tiers(self) -> list[Tier]:
        known = (t for file in self.model for t in (file.tier, *file.contains) if t.is_known)
        return in_order([BASELINE, *(self.wish.tiers or known)])

    @property
    def pythons(self) -> list[str]:
        usual = self.wish.usual_python
        return list(self.wish.pythons) or pythons_of(self.model, usual) or [usual]

    @cached_property
    def _releases(self) -> dict[str, list[list[ListedFile]]]:
        return {each: releases_for(self.files, each, self.wish.versions) for each in self.pythons}

    @property
    def _newest_published(self) -> Version | None:
        """Deleted files count, since their names stay taken."""
        files = self.model or [file.listed for file in self.published.files]
        return max((file.name.version for file in files), default=None)

    @cached_property
    def _newest_blocked(self) -> Version | None:
        """Of those that hosts ask for. The page lists none, so these are hosted or named."""
        versions = {Version(file.version) for file in self.published.offered}
        for specifier in self.wish.versions:
            with suppress(InvalidVersion):
                versions.add(Version(specifier.version.removesuffix(".*")))
        return max(
            filter(self.published.block_of, self.wish.versions.filter(versions)), default=None
        )

    @cached_property
    def _block_gap(self) -> Gap | None:
        """Blocks leave no version that hosts ask for, so nothing that is built would help."""
        version, blocks = self._newest_blocked, self.published.blocks
        if not blocks or any(self._releases.values()) or (self.files and not version):
            return None
        block = (version and self.published.block_of(version)) or blocks[0]
        return Gap(
            Problem.BLOCKED, version, f"it is blocked ({block.reason}), so hosts get nothing"
        )

    def marker_of(self, file: ListedFile) -> Marker | None:
        found = (each.marker for each in self.published.files if each.filename == file.filename)
        try:
            return next(map(Marker.from_json, filter(None, found)), None)
        except InvalidMarker:  # A newer Tierwheel's. The file's name still says who gets it.
            return None

    def rows(self) -> Iterator[Row]:
        """A newer system has a row of its own only where it fares differently."""
        asked = [self.wish.platform] if self.wish.platform else oldest_platforms(self.model)
        for platform in asked or [self.wish.usual_platform]:
            systems = list(systems_around(platform, self.files))
            architectures = Platform.parse(platform).architectures
            for python in self.pythons:
                for tier in (t for t in self.tiers if t.architecture in (None, *architectures)):
                    before = None
                    for row in (self._row(HostKind(tier, python, *each)) for each in systems):
                        outcome = row.gets, row.gap and row.gap.problem
                        is_served = row.gets and row.gets.name.is_wheel
                        if outcome != before and (is_served or row.kind.is_wanted):
                            before = outcome
                            yield row

    def _row(self, kind: HostKind) -> Row:
        gets = plain_install(self._releases[kind.python], kind.host)
        if not kind.is_wanted:
            if not gets or gets.is_stock:
                return Row(kind, gets, note="no tier is built for so old a system")
            excuse = "" if _serves(gets, kind) else self._excuse(kind, gets.name.version)
            return Row(kind, gets, note=excuse)
        if self._block_gap:
            return Row(kind, gets, self._block_gap)
        is_passed_over = gets and self._newest_blocked and self._newest_blocked > gets.name.version
        note = f"{self._newest_blocked} is blocked" if is_passed_over else ""
        if gets and gets.is_stock and self._needs_no_tier(kind, gets):
            return Row(kind, gets, note=note)
        version = gets.name.version if gets else self._newest_published
        excuse = self._excuse(kind, version) if gets and not _serves(gets, kind) else ""
        found = self._gap(kind, gets, version, excuse)
        return Row(kind, gets, found and Gap(found[0], version, found[1]), excuse or note)

    def _needs_no_tier(self, kind: HostKind, stock: ListedFile) -> bool:
        """It has no compiled code, or nobody has built or asked for this tier."""
        meant = set(self.wish.tiers or (file.tier for file in self.model))
        is_ours = any(file.filename == stock.filename for file in self.published.files)
        is_plain = is_ours and stock.name.is_wheel and not self.tiered
        return not meant or is_plain or (kind.tier not in meant and stock.name.is_wheel)

    def _gap(
        self, kind: HostKind, gets: ListedFile | None, version: Version | None, excuse: str
    ) -> tuple[Problem, str] | None:
        built = [file for file in self.tiered if file.name.version == version]
        instead = "nothing" if not gets else "stock" if gets.name.is_wheel else "only the sdist"
        if not built and gets and any(f.name.version < gets.name.version for f in self.model):
            return Problem.NEWER_VERSION, f"this newer version has no tiers, so hosts get {instead}"
        if not built:
            problem = Problem.NO_TIERS if gets else Problem.NOTHING
            return problem, f"it has no tiers, so hosts get {instead}"
        best = best_choice(built, kind.host)
        if not best or not gets:
            problem, lacking = _why_none_fits(built, kind)
            return problem, f"it has no wheel for {lacking}, so such hosts get {instead}"
        if gets.merit < best.merit:
            rival = "the stock wheel" if gets.is_stock else gets.name.build_tag
            return Problem.OUTRANKED, f"installers prefer {rival} to its tiers, by the tags"
        marker = self.marker_of(gets)
        if missing := marker.stock.missing_modules if marker and marker.stock else ():
            return Problem.MISSING_MODULE, f"it lacks stock's {', '.join(missing)}"
        if not _serves(gets, kind) and not excuse:
            return Problem.MISSING_TIER, f"it has no {kind.tier} wheel for Python {kind.python}"
        return self._multi_gap(kind, built) if kind.tier == BASELINE else None

    def _multi_gap(self, kind: HostKind, built: list[ListedFile]) -> tuple[Problem, str] | None:
        """A multi wheel that was withdrawn with a tier is due again once that tier is rebuilt."""
        own = [file for file in built if not file.name.claim.is_multi]
        best = filter(None, (best_choice(own, Host(tier, kind.host.tags)) for tier in self.tiers))
        parts = list(dict.fromkeys(best))
        multis = [
            file.listed
            for file in self.published.files
            if file.listed.name.claim.is_multi
            and file.listed.name.version == built[0].name.version
            and kind.host.takes(file.listed)
        ]
        if not multis:
            is_due = self.wish.multi and parts[1:]
            return (Problem.MISSING_MULTI, "it has no multi wheel") if is_due else None
        multi = max(multis, key=lambda file: file.merit)
        marker = self.marker_of(multi)
        rebuilds = {}
        for name in marker.combined_from if marker else ():
            with suppress(InvalidDistribution):
                claim = FileName.parse(name).claim
                rebuilds[claim.tier] = claim.rebuild
        # The index lists files as they were published.
        order = [file.filename for file in self.published.files]
        for part in parts:
            if part.tier in rebuilds:
                is_newer = part.name.claim.rebuild > rebuilds[part.tier]
            else:
                is_newer = part.filename in order[order.index(multi.filename) :]
            if is_newer:
                older = f"its {multi.name.build_tag} wheel is older than {part.name.build_tag}"
                return Problem.OLD_MULTI, older
        return None

    def _excuse(self, kind: HostKind, version: Version | None) -> str:
        """A tier that was kept off the index, or taken off it, on purpose."""
        results = current(r for r in self.published.results if Version(r.version) == version)
        offered = {file.sha256 for file in self.published.offered}
        for build in (build for each in results for build in each.tiers):
            if build.name == kind.tier.name and objection_to(build.sha256, offered, results):
                return f"{kind.tier} was left out by measurement"
        for file in self.published.files:
            is_ours = file.listed.name.version == version and file.listed.tier == kind.tier
            if is_ours and (file.yanked or file.deleted) and kind.host.takes(file.listed):
                return f"{kind.tier} was withdrawn"
        return ""


def _serves(file: ListedFile, kind: HostKind) -> bool:
    return kind.tier in (file.tier, *file.contains)


def _why_none_fits(built: list[ListedFile], kind: HostKind) -> tuple[Problem, str]:
    pythons = {(tag.interpreter, tag.abi) for tag in kind.host.tags}
    offered = [file for file in built if file.yanked is None]
    tags = [t for file in offered for t in file.name.tags if (t.interpreter, t.abi) in pythons]
    if offered and not tags:
        return Problem.MISSING_PYTHON, f"Python {kind.python}"
    if offered and set(tags).isdisjoint(kind.host.tags):
        return Problem.MISSING_SYSTEM, kind.system
    return Problem.NOTHING, f"{kind.tier} on Python {kind.python}"
