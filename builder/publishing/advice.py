"""Warnings about a release that is valid, but will not reach hosts as its publisher expects."""

from collections.abc import Iterator, Sequence

from packaging.tags import Tag

from builder.publishing.api import PublishedProject
from builder.publishing.plan import Plan
from builder.publishing.selection import objection_to
from tierwheel.ranking import Host, ListedFile, best_choice, installer_choice
from tierwheel.tiers import BASELINE, in_order
from tierwheel.wheels.name import FileName, WheelName
from tierwheel.wheels.tags import overlap, tags_taken_by


def warnings_for(plan: Plan, after: PublishedProject) -> Iterator[str]:
    """Judges each release as a whole, since a tier may be added to one that is already out."""
    ours = [file.name for file in plan.files if file.sha256 not in plan.left_out]
    offered = [ListedFile(FileName.parse(file.filename)) for file in after.offered]
    for version in sorted({name.version for name in ours}):
        yield from warnings_about(
            [f for f in offered if f.name.is_wheel and f.name.version == version]
        )
    for name in sorted(set(map(str, ours)) - {file.filename for file in offered}):
        yield f"{name} is yanked. To offer it, run `tierwheel unyank`"
    yield from _doubts(plan)


def warnings_about(wheels: Sequence[ListedFile]) -> list[str]:
    """`wheels` are one release's, as the index will offer them."""
    return [*_missing_baselines(wheels), *dict.fromkeys(_outranked_tiers(wheels))]


def _missing_baselines(wheels: Sequence[ListedFile]) -> Iterator[str]:
    baselines = [wheel.name for wheel in wheels if wheel.tier == BASELINE]
    alone = {
        min(map(str, wheel.name.tags))
        for wheel in wheels
        if not any(overlap(wheel.name.tags, baseline.tags) for baseline in baselines)
    }
    if alone:
        yield (
            f"{wheels[0].name.project} {wheels[0].name.version} has no baseline wheel for "
            f"{', '.join(sorted(alone))}, so older CPUs and plain /simple/ get none. "
            "Build one with: tierwheel build --tier baseline"
        )


def _outranked_tiers(wheels: Sequence[ListedFile]) -> Iterator[str]:
    for host in _hosts_of(wheels):
        taken, best = installer_choice(wheels, host), best_choice(wheels, host)
        if taken and best and taken.tier != best.tier:
            is_by_build = host.preference(taken)[0] == host.preference(best)[0]
            yield (
                f"an installer could prefer {taken.name} to {best.name}, because of its "
                f"{'build tag' if is_by_build else 'platform or Python tag'}. "
                "Give all tiers the same tags, or install with `tierwheel install`"
            )


def _hosts_of(wheels: Sequence[ListedFile]) -> Iterator[Host]:
    """Every pairing of a tier, a Python and a platform that one of the wheels names."""
    tags = {tag for wheel in wheels for tag in wheel.name.tags}
    for python, abi in sorted({(tag.interpreter, tag.abi) for tag in tags}):
        for platform in sorted({tag.platform for tag in tags}):
            usual = tags_taken_by(Tag(python, abi, platform))
            # Installers disagree on whether plain `linux` stands first or last.
            plain_first = sorted(usual, key=lambda tag: not tag.platform.startswith("linux_"))
            for tier in in_order(wheel.tier for wheel in wheels):
                yield from (Host(tier, usual), Host(tier, plain_first))


def _doubts(plan: Plan) -> Iterator[str]:
    """What the results hold against wheels that the index offers all the same."""
    versions = {str(file.name.version) for file in plan.files}
    versions |= {each.results.version for each in plan.saved}
    earlier = {f.sha256: f.filename for f in plan.before.offered if f.version in versions}
    offered = earlier | {file.sha256: file.path.name for file in plan.to_send}
    for sha256, filename in offered.items():
        if objection := objection_to(sha256, offered.keys(), plan.measurements):
            wheel = WheelName.parse(filename)
            yank = f"tierwheel yank {wheel.project} {wheel.version} --file {filename}"
            is_baseline = wheel.claim.tier == BASELINE
            why = "Baseline always goes up" if is_baseline else f"To withdraw it, run: {yank}"
            yield f"{filename} is offered, though {objection.reason}. {why}"
    judged = {(r.version, build.name): build for r in plan.measurements for build in r.measured}
    hashes = {build.sha256 for results in plan.measurements for build in results.measured}
    for file in plan.to_send:
        sibling = file.wheel and judged.get((str(file.name.version), file.wheel.tier.name))
        if sibling and sibling.sha256 in plan.left_out and file.sha256 not in hashes:
            yield (
                f"{file.path.name} goes up unmeasured, while {sibling.filename} is left out. "
                "Run `tierwheel bench` on it too"
            )
