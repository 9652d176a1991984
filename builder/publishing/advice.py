"""Warnings about a release that is valid, but will not reach hosts as its publisher expects."""

from collections.abc import Iterator, Sequence

from packaging.tags import Tag

from builder.publishing.plan import Plan
from tierwheel.ranking import Host, ListedFile, best_choice, installer_choice
from tierwheel.status.objections import objection_to
from tierwheel.status.published import PublishedProject
from tierwheel.tiers import BASELINE, in_order
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.tags import Platform, overlap, tags_taken_by


def warnings_for(plan: Plan, after: PublishedProject) -> Iterator[str]:
    """Judges each release as a whole, since a tier may be added to one that is already out."""
    ours = [file.name for file in plan.files if file.sha256 not in plan.left_out]
    offered = [file.listed for file in after.offered]
    for version in sorted({name.version for name in ours}):
        if block := after.block_of(version):
            yield f"{after.name} {version} is blocked ({block.reason}), so no host can get it"
        yield from warnings_about(
            [f for f in offered if f.name.is_wheel and f.name.version == version]
        )
    for name in sorted(set(map(str, ours)) - {file.filename for file in offered}):
        yield f"{name} is yanked. To offer it, run `tierwheel unyank`"
    yield from _doubts(plan)


def warnings_about(wheels: Sequence[ListedFile]) -> list[str]:
    """`wheels` are one release's, as the index will offer them."""
    # `check_beside_stock` has spoken of the stock wheels.
    outranked = outranked_tiers([wheel for wheel in wheels if not wheel.is_stock])
    return [*_missing_baselines(wheels), *outranked.values()]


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


def outranked_tiers(wheels: Sequence[ListedFile]) -> dict[tuple[ListedFile, ListedFile], str]:
    """A warning for each wheel that some installer takes, and the one that its host should have."""
    found = {}
    for host in _hosts_of(wheels):
        taken, best = installer_choice(wheels, host), best_choice(wheels, host)
        if taken and best and taken.label != best.label:
            cause, way_out = _why_outranked(taken, best, host)
            found[taken, best] = (
                f"an installer could prefer {taken.name} to {best.name}, because of its {cause}. "
                f"{way_out}, or install with `tierwheel install`"
            )
    return found


def _why_outranked(taken: ListedFile, best: ListedFile, host: Host) -> tuple[str, str]:
    theirs, ours = (next(t for t in host.tags if t in file.name.tags) for file in (taken, best))
    same_python = (theirs.interpreter, theirs.abi) == (ours.interpreter, ours.abi)
    cause = "build tag" if theirs == ours else "platform tag" if same_python else "Python tag"
    if not taken.is_stock:
        return cause, "Give all tiers the same tags"
    if cause == "platform tag" and Platform.parse(ours.platform).oldest:
        return cause, "Give the tier stock's tags with `tierwheel adopt`"
    hide = f"hide upstream's files with `tierwheel overlay {best.name.project} --off`"
    return cause, f"Build the tier as {theirs}, {hide}" if theirs != ours else hide.capitalize()


def _hosts_of(wheels: Sequence[ListedFile]) -> Iterator[Host]:
    """Every pairing of a tier, a Python and a platform that one of the wheels names."""
    tags = {tag for wheel in wheels for tag in wheel.name.tags}
    has_plain = any(tag.platform.startswith("linux_") for tag in tags)
    for python, abi in sorted({(tag.interpreter, tag.abi) for tag in tags}):
        for platform in sorted({tag.platform for tag in tags}):
            usual = tags_taken_by(Tag(python, abi, platform))
            for host in (Host(tier, usual) for tier in in_order(each.tier for each in wheels)):
                yield from [host, host.with_plain_linux_first] if has_plain else [host]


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
            is_baseline = wheel.claim.tier == BASELINE and not wheel.claim.is_multi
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
