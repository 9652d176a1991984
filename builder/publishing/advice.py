"""Warnings about a release that is valid, but will not reach hosts as its publisher expects."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from tierwheel.tiers import BASELINE, Tier
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.tags import Platform, covers, overlap


def warnings_about(wheels: Sequence[WheelName]) -> list[str]:
    """`wheels` are one release's, as the index will offer them."""
    return [*_missing_baselines(wheels), *_outranked_tiers(wheels)]


def _tier(wheel: WheelName) -> Tier:
    return wheel.claimed_tier or BASELINE


def _missing_baselines(wheels: Sequence[WheelName]) -> Iterator[str]:
    baselines = [wheel for wheel in wheels if _tier(wheel) == BASELINE]
    alone = {
        wheel.filename.removesuffix(".whl").split("-", 3)[-1]
        for wheel in wheels
        if not any(overlap(wheel.tags, baseline.tags) for baseline in baselines)
    }
    if alone:
        yield (
            f"{wheels[0].project} {wheels[0].version} has no baseline wheel for "
            f"{', '.join(sorted(alone))}, so older CPUs and plain /simple/ get none. "
            "Build one with: tierwheel build --tier baseline"
        )


def _outranked_tiers(wheels: Sequence[WheelName]) -> Iterator[str]:
    for lower, higher in permutations(wheels, 2):
        if _tier(lower) < _tier(higher) and (cause := _could_outrank(lower, higher)):
            yield (
                f"an installer could prefer {lower} to {higher}, because of its {cause}. "
                "Give all tiers the same tags, or install with `tierwheel install`"
            )


def _could_outrank(lower: WheelName, higher: WheelName) -> str | None:
    """Installers rank by platform tag first, and by build tag only among equals."""
    if not overlap(lower.tags, higher.tags):
        return None
    if covers(lower.tags, higher.tags):
        if covers(higher.tags, lower.tags) and lower.build > higher.build:
            return "build tag"
        # A more general tag ranks lower, but installers disagree on where plain `linux` stands.
        if not _is_plain_linux(lower) or _is_plain_linux(higher):
            return None
    return "platform or Python tag"


def _is_plain_linux(wheel: WheelName) -> bool:
    return any(Platform.parse(tag.platform).system == "linux" for tag in wheel.tags)
