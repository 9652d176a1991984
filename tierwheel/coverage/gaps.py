"""Judges one package: where what its fleet gets falls short."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import groupby, product

from packaging.version import Version

from tierwheel.coverage.hosts import Band, HostKind, joined, patch_levels, systems_for
from tierwheel.coverage.needs import LockedNeeds, Needs
from tierwheel.coverage.rule import Delivery, build_of, coverage, in_words, stranded
from tierwheel.errors import InvalidDistribution
from tierwheel.index.published import PublishedProject
from tierwheel.objections import current, objection_to, results_in
from tierwheel.ranking import ListedFile
from tierwheel.tiers import BASELINE, X86_64, Tier, in_order
from tierwheel.wheels.marker import InvalidMarker, Marker
from tierwheel.wheels.name import FileName
from tierwheel.wheels.tags import Platform, dotted, python_version


class Problem(StrEnum):
    NEWER_VERSION = "newer version"
    NO_TIERS = "no tiers"
    NOTHING = "nothing"
    BLOCKED = "blocked"
    HIDES_UPSTREAM = "hides upstream"
    RULED_OUT = "ruled out"
    OLD_LOCK = "old lock"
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
class Standing:
    delivery: Delivery
    gap: Gap | None = None
    # Why a host that gets less than its tier, or an older version, has no gap.
    note: str = ""


@dataclass(frozen=True)
class Fleet:
    """The hosts that a recipe and the flags declare. What is empty, the index tells."""

    usual_python: str
    usual_platform: str
    tiers: tuple[Tier, ...] = ()
    # Such as 3.12 or 3.13t.
    pythons: tuple[str, ...] = ()
    # The tag of the oldest system, for each architecture.
    platforms: tuple[str, ...] = ()
    wants_multi: bool = False
    # Then tiers are expected only where they exist: on x86-64 Linux.
    names_architectures: bool = False


@dataclass(frozen=True)
class FleetSurvey:
    published: PublishedProject
    # Its page, with upstream's files where the index serves those.
    files: Sequence[ListedFile]
    fleet: Fleet
    needs: Needs = field(default_factory=Needs)

    @cached_property
    def model(self) -> list[ListedFile]:
        """The tiers of the newest release that has some, which the next one should match."""
        versions = {file.name.version for file in self.files if not file.is_stock}
        allowed = self.needs.versions(self.published.name).filter(versions)
        return self._tiers_of(max(allowed, default=max(versions, default=None)))

    @property
    def tiers(self) -> list[Tier]:
        known = (t for file in self.model for t in (file.tier, *file.contains) if t.is_known)
        return in_order([BASELINE, *(self.fleet.tiers or known)])

    @property
    def pythons(self) -> list[str]:
        usual = self.fleet.usual_python
        own = {python for wheel in self.model for python in _pythons_of(wheel, usual)}
        by_age = sorted(own or [usual], key=lambda python: (len(python.removesuffix("t")), python))
        return list(self.fleet.pythons) or by_age

    def marker_of(self, file: ListedFile) -> Marker | None:
        found = (each.marker for each in self.published.files if each.filename == file.filename)
        try:
            return next(map(Marker.from_json, filter(None, found)), None)
        except InvalidMarker:  # A newer Tierwheel's. The file's name still says who gets it.
            return None

    def standings(self) -> Iterator[Standing]:
        """Another system or patch level has one of its own only where it fares differently."""
        conditions = {file.requires_python for file in self.files}
        conditions.update(self.needs.markers(self.published.name))
        for systems, python, tier in product(self._systems(), self.pythons, self.tiers):
            later = None
            for level in reversed(patch_levels(python, conditions)):
                found = list(self._along(systems, tier, level))
                if later is None:
                    yield from found
                elif [each.delivery for each in found] != [each.delivery for each in later]:
                    yield from (Standing(each.delivery, note=f"on {level}") for each in found)
                later = found

    def hiding(self, hidden: Sequence[ListedFile]) -> Gap | None:
        """`hidden` are upstream's files. Of those, our newest version and upstream's count."""
        ours, theirs = _newest_of(self.files), _newest_of(hidden)
        before = [file for file in hidden if file.name.version in (ours, theirs)]
        if not before or not (lost := stranded(before, self.files)):
            return None
        host = max(lost, key=lambda kind: (bool(kind.architecture), kind.python.first))
        example = f"{host.python} on {host.system}"
        message = f"it hides upstream's files, so some hosts cannot install it, such as {example}"
        return Gap(Problem.HIDES_UPSTREAM, ours, message)

    def _systems(self) -> Iterator[dict[Band, bool]]:
        """For each system and architecture, its bands, and whether the fleet has each."""
        built = {tag.platform for file in self.model for tag in file.name.tags} - {"any"}
        asked = self.fleet.platforms or built or [self.fleet.usual_platform]
        oldest = [Platform.parse(bands[0].tag) for bands in systems_for(asked)]
        for bands in systems_for({*asked, *(t.platform for f in self.files for t in f.name.tags)}):
            wanted = {b: any(each.covers(Platform.parse(b.tag)) for each in oldest) for b in bands}
            if any(wanted.values()):
                yield wanted

    def _along(self, systems: dict[Band, bool], tier: Tier, python: Band) -> Iterator[Standing]:
        name, anyway = self.published.name, bool(self.published.files or self.fleet.tiers)
        kinds = (kind for each in systems if (kind := HostKind(tier, python, each)).has_its_tier)
        hosts = filter(None, (self.needs.asking(name, k, is_wanted_anyway=anyway) for k in kinds))
        deliveries, before = coverage(self.files, hosts, self.published.deleted), None
        for (found, is_wanted), alike in groupby(deliveries, lambda d: (d, systems[d.host.system])):
            [system] = joined(each.host.system for each in alike)
            found = replace(found, host=replace(found.host, system=system))
            if is_wanted:
                standing = self._judge(found)
            elif self.fleet.platforms or not found.gets or not found.gets.name.is_wheel:
                continue
            elif found.gets.is_stock:
                standing = Standing(found, note="no tier is built for so old a system")
            else:
                standing = Standing(found, note=self._excuse(found))
            if (outcome := (found.gets, standing.gap and standing.gap.problem)) != before:
                before = outcome
                yield standing

    def _judge(self, found: Delivery) -> Standing:
        gets, blocked = found.gets, self._newest_blocked(found.host)
        if gap := self._block_gap(found.host, blocked) or self._request_gap(found):
            return Standing(found, gap)
        note = f"{blocked} is blocked" if gets and blocked and blocked > gets.name.version else ""
        if gets and gets.is_stock and not found.has_yanked and self._needs_no_tier(found, gets):
            return Standing(found, note=note)
        if gets and gets.is_stock and (choice := self._why_stock(found.host, gets.name.version)):
            return Standing(found, note=choice)
        # Deleted files count, since their names stay taken.
        published = [file.listed for file in self.published.files]
        version = _newest_of([gets] if gets else self.model or published)
        fault = self._fault(found, version)
        return Standing(
            found, fault and Gap(fault[0], version, fault[1]), self._excuse(found) or note
        )

    def _why_stock(self, host: HostKind, version: Version) -> str:
        """Where that is as it should be."""
        has_tiers = host.architecture == X86_64 and "linux" in host.system.tag
        if self.fleet.names_architectures and not has_tiers:
            return "it has no CPU tiers"
        if any(file.recalled and Version(file.version) == version for file in self.published.files):
            return "its tiers were rolled back"
        found = {(Version(each.version), each.python) for each in self.published.declined}
        return "its tiers did not gain" if (version, python_of(host)) in found else ""

    def _newest_blocked(self, host: HostKind) -> Version | None:
        """Of those that it asks for. The page lists none, so these are hosted or named."""
        versions = {Version(file.version) for file in self.published.offered}
        for specifier in host.versions:
            with suppress(ValueError):
                versions.add(Version(specifier.version.removesuffix(".*")))
        return max(filter(self.published.block_of, host.versions.filter(versions)), default=None)

    def _block_gap(self, host: HostKind, blocked: Version | None) -> Gap | None:
        """Blocks leave no version that it asks for, so nothing that is built would help."""
        left = list(host.versions.filter({f.name.version for f in self.files if f.yanked is None}))
        if not self.published.blocks or left or (self.files and not blocked):
            return None
        block = (blocked and self.published.block_of(blocked)) or self.published.blocks[0]
        message = f"it is blocked ({block.reason}), so hosts get nothing"
        return Gap(Problem.BLOCKED, blocked, message)

    def _request_gap(self, found: Delivery) -> Gap | None:
        """The index has something better for the host, which its own requirements keep out."""
        host = found.host
        unpinned = replace(host, hashes=frozenset(), takes_wheels=True)
        if offered := self._better_for(unpinned, found):
            if isinstance(self.needs, LockedNeeds):
                lacks = f"{self.needs.lock.path.name} lacks {offered.filename}"
                return Gap(Problem.OLD_LOCK, offered.name.version, lacks)
            way_out = f"Add --hash=sha256:{offered.sha256}"
            way_out = way_out if host.takes_wheels else "Remove --no-binary"
        elif offered := self._better_for(replace(unpinned, view=None), found):
            way_out = "Publish a multi wheel that holds it, or remove --index-url"
        else:
            return None
        fact = f"the requirements rule out {offered.filename}, so hosts get {in_words(found.taken)}"
        return Gap(Problem.RULED_OUT, offered.name.version, f"{fact}. {way_out}")

    def _better_for(self, freed: HostKind, found: Delivery) -> ListedFile | None:
        """What the host would get with fewer demands, where that is a gain."""
        if freed == found.host:
            return None
        [free] = coverage(self.files, [freed])
        gets, offered = found.gets, free.gets
        holds_the_same = gets and gets.contains and found.is_sure and found.code == free.code
        if not offered or gets == offered or holds_the_same or (gets and offered.is_stock):
            return None
        return offered

    def _needs_no_tier(self, found: Delivery, stock: ListedFile) -> bool:
        """It has no compiled code, or nobody has built or asked for this tier."""
        meant = set(self.fleet.tiers or (file.tier for file in self.model))
        is_ours = any(file.filename == stock.filename for file in self.published.files)
        is_plain = is_ours and stock.name.is_wheel and not self.model
        return not meant or is_plain or (found.host.tier not in meant and stock.name.is_wheel)

    def _fault(self, found: Delivery, version: Version | None) -> tuple[Problem, str] | None:
        host, gets, best, instead = found.host, found.gets, found.best, in_words(found.taken)
        built = self._tiers_of(version)
        if not built and gets and any(f.name.version < gets.name.version for f in self.model):
            return Problem.NEWER_VERSION, f"this newer version has no tiers, so hosts get {instead}"
        if not built:
            problem = Problem.NO_TIERS if gets else Problem.NOTHING
            return problem, f"it has no tiers, so hosts get {instead}"
        if not gets or not best or best.is_stock or found.has_yanked:
            problem, cause = _why_none_fits(built, host)
            return problem, f"{cause}, so such hosts get {instead}"
        if found.rival:
            return Problem.OUTRANKED, f"installers prefer {found.rival.name} to its tiers"
        marker = self.marker_of(gets)
        if missing := marker.stock.missing_modules if marker and marker.stock else ():
            return Problem.MISSING_MODULE, f"it lacks stock's {', '.join(missing)}"
        if found.code != host.tier and not self._excuse(found):
            return Problem.MISSING_TIER, f"it has no {host.tier} wheel for Python {python_of(host)}"
        return self._multi_fault(host, built) if host.tier == BASELINE else None

    def _multi_fault(self, host: HostKind, built: list[ListedFile]) -> tuple[Problem, str] | None:
        """A multi wheel that was withdrawn with a tier is due again once that tier is rebuilt."""
        # The index lists files as they were published.
        order = [file.listed for file in self.published.files]
        multis = [f for f in order if f.name.claim.is_multi]
        multis = [file for file in multis if file.name.version == built[0].name.version]
        own = [file for file in built if not file.name.claim.is_multi and file.yanked is None]
        hosts = [replace(host, tier=tier, hashes=frozenset(), view=None) for tier in self.tiers]
        parts = list(dict.fromkeys(found.best for found in coverage(own, hosts) if found.best))
        if not (multi := next(coverage(multis, hosts)).best):
            is_due = self.fleet.wants_multi and parts[1:]
            return (Problem.MISSING_MULTI, "it has no multi wheel") if is_due else None
        marker, rebuilds = self.marker_of(multi), {}
        for name in marker.combined_from if marker else ():
            with suppress(InvalidDistribution):
                claim = FileName.parse(name).claim
                rebuilds[claim.tier] = claim.rebuild
        since = {file.name for file in order[order.index(multi) :]}
        for part in parts:
            held = rebuilds.get(part.tier)
            if part.name in since if held is None else part.name.claim.rebuild > held:
                older = f"its {build_of(multi)} wheel is older than {build_of(part)}"
                return Problem.OLD_MULTI, older
        return None

    def _excuse(self, found: Delivery) -> str:
        """For a tier that was kept off the index, or taken off it, on purpose."""
        tier, gets = found.host.tier, found.gets
        if not gets or (found.code == tier and not gets.is_stock):
            return ""
        every = results_in(self.published)
        results = current(each for each in every if Version(each.version) == gets.name.version)
        offered = {file.sha256 for file in self.published.offered}
        for build in (build for each in results for build in each.tiers):
            if build.name == tier.name and objection_to(build.sha256, offered, results):
                return f"{tier} was left out by measurement"
        return f"{tier} was withdrawn" if found.missed and found.missed.tier == tier else ""

    def _tiers_of(self, version: Version | None) -> list[ListedFile]:
        return [file for file in self.files if file.name.version == version and not file.is_stock]


def python_of(host: HostKind) -> str:
    """Such as 3.12 or 3.13t."""
    return dotted(host.python.first[:2]) + "t" * host.tag.abi.endswith("t")


def _newest_of(files: Sequence[ListedFile]) -> Version | None:
    return max((file.name.version for file in files), default=None)


def _pythons_of(wheel: ListedFile, usual: str) -> Iterator[str]:
    """A wheel for many Pythons stands for the `usual` one, or the first after it that it suits."""
    for tag in wheel.name.tags:
        if tag.abi.startswith("cp") and python_version(tag) > (3, 0):
            yield dotted(python_version(tag)) + "t" * tag.abi.endswith("t")
            continue
        own = int(usual.removesuffix("t")[2:])
        minors = range(max(own, *python_version(tag)[1:], 0), 100)
        first = next((minor for minor in minors if wheel.suits(f"3.{minor}.99")), own)
        yield usual if first == own else f"3.{first}"


def _why_none_fits(built: list[ListedFile], host: HostKind) -> tuple[Problem, str]:
    """Found by asking again for a host that differs in one way."""
    offered = [file for file in built if file.yanked is None]

    def serves(files: list[ListedFile], systems: list[Band]) -> bool:
        kinds = (HostKind(f.tier, host.python, each) for f in files for each in systems)
        return any(found.gets for found in coverage(files, kinds))

    everywhere = systems_for({tag.platform for file in offered for tag in file.name.tags})
    if offered and not any(file.suits(host.python_version) for file in offered):
        return Problem.RULED_OUT, f"it requires Python {offered[0].requires_python}"
    if offered and not serves(offered, [bands[-1] for bands in everywhere]):
        return Problem.MISSING_PYTHON, f"it has no wheel for Python {python_of(host)}"
    if offered and not serves(offered, [host.system]):
        return Problem.MISSING_SYSTEM, f"it has no wheel for {host.system}"
    place = f"Python {python_of(host)}, {host.system}"
    return Problem.NOTHING, f"it has no wheel for {host.tier} on {place}"
