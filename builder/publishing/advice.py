"""Warnings about a release that is valid, but will not reach hosts as its publisher expects."""

from collections.abc import Iterator, Sequence

from packaging.tags import Tag

from tierwheel.ranking import Host, ListedFile, best_choice, installer_choice
from tierwheel.tiers import BASELINE, in_order
from tierwheel.wheels.tags import overlap, tags_taken_by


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
