"""The command that closes a gap."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from builder.inputs.recipes.model import Package
from builder.inputs.sources.locations import Download
from builder.inputs.stock.finding import StockFinder, came_from_sdist, rivals_of
from builder.inputs.stock.reach import with_stock_tags
from tierwheel.coverage.gaps import FleetSurvey, Gap, Problem
from tierwheel.coverage.needs import LockedNeeds
from tierwheel.coverage.rule import stranded
from tierwheel.errors import TierwheelError
from tierwheel.wheels.name import WheelName

# Here a wheel of that tier and Python is out already, and its name is taken.
_NOT_AS_PLANNED = (Problem.OUTRANKED, Problem.MISSING_MODULE)
_NEED_A_REBUILD = (*_NOT_AS_PLANNED, Problem.MISSING_SYSTEM)
_OF_THE_MULTI_WHEEL = (Problem.MISSING_MULTI, Problem.OLD_MULTI)
_HAVE_NO_WHEEL = (Problem.NOTHING, Problem.NO_TIERS, Problem.NEWER_VERSION)


def remedy(
    gap: Gap,
    survey: FleetSurvey,
    recipe: tuple[str, Package] | None,
    build_flags: Sequence[str],
    command: Callable[..., str],
) -> str:
    """`recipe` is its path, and the package in it. `command` makes one of its words."""
    name = survey.published.name
    release = [f for f in survey.published.files if f.listed.name.version == gap.version]
    source = _source(gap, survey, recipe)
    is_anothers = isinstance(survey.needs, LockedNeeds) and not recipe
    if gap.problem in (Problem.BLOCKED, Problem.RULED_OUT) or is_anothers:
        # Never `unblock`: a script may run what it is given.
        is_listed = survey.published.files or survey.published.blocks
        return command("list", name) if is_listed else command("list")
    if gap.problem is Problem.HIDES_UPSTREAM:
        return command("overlay", name)
    live = [file for file in release if not file.deleted]
    if gap.problem is Problem.NOTHING and live and all(file.yanked for file in live):
        # A file that joins a yanked release is yanked too.
        return command("unyank", name, str(gap.version))
    is_stuck = gap.problem is Problem.OUTRANKED and _wins_whatever_the_platform(gap, survey)
    is_newer = gap.problem is Problem.NEWER_VERSION and not source
    if survey.published.overlay and (is_stuck or is_newer) and _can_hide_upstream(gap, survey):
        return command("overlay", name, "--off")
    if is_stuck:
        return command("install", f"{name}=={gap.version}")

    if recipe and recipe[1].project:
        again = ["--again", name] if gap.problem in (*_NOT_AS_PLANNED, *_OF_THE_MULTI_WHEEL) else []
        return command("release", recipe[0], *again, *build_flags)
    is_withdrawn = gap.problem in _HAVE_NO_WHEEL and any(f.yanked or f.deleted for f in release)
    flags = ["--skip-published"]
    if gap.problem in (*_NEED_A_REBUILD, *_OF_THE_MULTI_WHEEL) or is_withdrawn:
        last = max((file.listed.name.claim.rebuild for file in release), default=0)
        flags = ["--rebuild", str(last + 1)]
    if survey.model and (not recipe or survey.tiers != list(survey.fleet.tiers)):
        flags += ["--tier", ",".join(map(str, survey.tiers))]
    has_multi = any(file.name.claim.is_multi for file in survey.model)
    if (has_multi or gap.problem is Problem.OLD_MULTI) and not survey.fleet.wants_multi:
        flags += ["--multi"]
    if not recipe:
        flags += [word for python in survey.pythons for word in ("--python", python)]
    folder = f"dist/{name}-{gap.version or 'new'}"
    build = command("build", *(source or ["SOURCE"]), *flags, *build_flags, "-o", folder)
    # Never `--overlay`: the index tells by hash whether a name is a public project's.
    return f"{build} && {command('publish', folder)}"


def _source(gap: Gap, survey: FleetSurvey, recipe: tuple[str, Package] | None) -> list[str] | None:
    """None where only the user knows it. A private name must never be built from a public index."""
    name = survey.published.name
    if recipe:
        path, package = recipe
        can_choose = isinstance(package.source, Download) and not package.source.requirement.url
        if gap.problem is Problem.NEWER_VERSION and not can_choose:
            return None
        version = ["--version", str(gap.version)] if gap.version and can_choose else []
        return [path, "--package", package.name, *version]
    return [f"{name}=={gap.version}"] if _is_built_from_public_sdists(survey) else None


def _is_built_from_public_sdists(survey: FleetSurvey) -> bool:
    for file in survey.model[:1]:
        marker = survey.marker_of(file)
        if survey.published.overlay:  # Its publisher has said that the name is public.
            return not marker or not marker.source or came_from_sdist(marker.source)
        with suppress(TierwheelError):
            StockFinder().public(file.name, marker)
            return True
    return False


def _can_hide_upstream(gap: Gap, survey: FleetSurvey) -> bool:
    """Whether every host that can install the release could do with the hosted files alone."""
    release = [file for file in survey.files if file.name.version == gap.version]
    return not stranded(release, [file.listed for file in survey.published.offered])


def _wins_whatever_the_platform(gap: Gap, survey: FleetSurvey) -> bool:
    """Whether the tiers carry stock's platform tags already, so that a rebuild would not help."""
    release = [file for file in survey.files if file.name.version == gap.version]
    return all(
        with_stock_tags(name, (rival.name for rival in rivals_of(name, release))) == name
        for name in (file.name for file in release if not file.is_stock)
        if isinstance(name, WheelName)
    )
