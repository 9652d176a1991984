"""Decides which wheel a package should have. Pure functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from packaging.version import InvalidVersion, Version

from client_plugin.environment.installed import Installed
from client_plugin.index.catalogue import Offer
from tierwheel.tiers import Tier
from tierwheel.wheels.tags import covers

# How well a wheel's tags suit an environment, higher being better. None is not at all.
TagFit = Callable[[Installed, Offer], int | None]


class Problem(StrEnum):
    ABOVE = "above"
    DAMAGED = "damaged"
    YANKED = "yanked"
    BETTER = "better"


@dataclass(frozen=True)
class Finding:
    package: Installed
    problem: Problem
    replacement: Offer | None = None
    yank_reason: str | None = None


def fit_by_rank(ranks: Mapping[str, int]) -> TagFit:
    def fit(_: Installed, offer: Offer) -> int | None:
        return max((-ranks[str(tag)] for tag in offer.name.tags if str(tag) in ranks), default=None)

    return fit


def fit_by_installed_tags(package: Installed, offer: Offer) -> int | None:
    """For another platform than the interpreter's: what fits wherever the present wheel does."""
    return 0 if package.tags and covers(offer.name.tags, package.tags) else None


def same_version(package: Installed, offers: Sequence[Offer]) -> list[Offer]:
    try:
        version = Version(package.version)
    except InvalidVersion:
        return []
    return [offer for offer in offers if offer.name.version == version]


def judge(
    package: Installed,
    offers: Sequence[Offer],
    tier: Tier,
    fit: TagFit,
    is_allowed: Callable[[Offer], bool] = lambda _: True,
) -> Finding | None:
    """A replacement has the same version, so that nothing needs to be resolved again."""
    offers = same_version(package, offers)
    suitable = [
        offer
        for offer in offers
        if offer.tier <= tier
        and offer.yanked is None
        and is_allowed(offer)
        and fit(package, offer) is not None
    ]
    # Unlike in an installer, the tier outranks the platform tag.
    best = max(suitable, key=lambda offer: (_rank(offer), fit(package, offer)), default=None)
    if package.level > tier.level:
        return Finding(package, Problem.ABOVE, best)
    if package.damage:
        return Finding(package, Problem.DAMAGED, best)
    origins = [offer for offer in offers if _could_be(package, offer)]
    if origins and all(offer.yanked is not None for offer in origins):
        return Finding(package, Problem.YANKED, best, origins[0].yanked)
    if best and _rank(best) > _installed_rank(package):
        return Finding(package, Problem.BETTER, best)
    return None


def judge_offline(installed: Mapping[str, Installed], tier: Tier) -> list[Finding]:
    """What the markers alone reveal."""
    judged = (judge(package, [], tier, fit_by_rank({})) for package in installed.values())
    return list(filter(None, judged))


def _rank(offer: Offer) -> tuple[int, str]:
    return (0, "") if offer.is_stock else (offer.tier.level, _rebuild(offer.name.build_tag))


def _installed_rank(package: Installed) -> tuple[int, str]:
    return (package.level, _rebuild(package.build_tag)) if package.level else (0, "")


def _rebuild(build_tag: str) -> str:
    return build_tag.partition("_r")[2]


def _could_be(package: Installed, offer: Offer) -> bool:
    return _rank(offer) == _installed_rank(package) and bool(package.tags & offer.name.tags)
