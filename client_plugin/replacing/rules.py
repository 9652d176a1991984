"""Decides which wheel a package should have. Pure functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from packaging.tags import Tag
from packaging.version import InvalidVersion, Version

from client_plugin.environment.installed import Installed
from tierwheel.ranking import Host, ListedFile, best_choice
from tierwheel.tiers import BASELINE, Tier, highest
from tierwheel.wheels.tags import covers


class Problem(StrEnum):
    ABOVE = "above"
    INTERRUPTED = "interrupted"
    DAMAGED = "damaged"
    BLOCKED = "blocked"
    DELETED = "deleted"
    YANKED = "yanked"
    UNLISTED = "unlisted"
    BETTER = "better"


@dataclass(frozen=True)
class Finding:
    package: Installed
    problem: Problem
    replacement: ListedFile | None = None
    # The publisher's or the admin's.
    reason: str | None = None
    # Whether the version is withdrawn, and not just this build of it.
    whole_version: bool = False


def tags_like(package: Installed, offers: Sequence[ListedFile]) -> list[Tag]:
    """For another platform than the interpreter's: what fits wherever the present wheel does."""
    fitting = (offer.name.tags for offer in offers if covers(offer.name.tags, package.tags))
    return sorted(frozenset().union(*fitting), key=str) if package.tags else []


def version_in(stated: str) -> Version | None:
    try:
        return Version(stated)
    except InvalidVersion:
        return None


def same_version(package: Installed, offers: Sequence[ListedFile]) -> list[ListedFile]:
    version = version_in(package.version)
    return [offer for offer in offers if offer.name.version == version]


def origins_of(package: Installed, offers: Sequence[ListedFile]) -> list[ListedFile]:
    """The files that it may have been installed from."""
    alike = (each for each in same_version(package, offers) if each.merit == package.merit)
    return [each for each in alike if each.name.tags & package.tags]


def judge(
    package: Installed,
    offers: Sequence[ListedFile],
    host: Host,
    is_allowed: Callable[[ListedFile], bool] = lambda _: True,
) -> Finding | None:
    """A replacement has the same version, so that nothing needs to be resolved again."""
    offers, origins = same_version(package, offers), origins_of(package, offers)
    is_yanked = bool(origins) and all(offer.yanked is not None for offer in origins)
    allowed = list(filter(is_allowed, offers))
    if package.claim.is_multi:
        allowed = _beyond_multi(() if is_yanked else package.contains, allowed, host)
    best = best_choice(allowed, host)
    if package.backup:
        return Finding(package, Problem.INTERRUPTED)
    if not package.runs_on(host.tier):
        return Finding(package, Problem.ABOVE, best)
    if package.damage:
        return Finding(package, Problem.DAMAGED, best)
    if is_yanked:
        return Finding(package, Problem.YANKED, best, origins[0].yanked)
    if best and best.merit > package.merit:
        return Finding(package, Problem.BETTER, best)
    return None


def _beyond_multi(
    held: Sequence[Tier], offers: Sequence[ListedFile], host: Host
) -> list[ListedFile]:
    """Without the tiers that the installed multi wheel, or the latest one, gives this host."""
    latest = best_choice(offers, Host(BASELINE, host.tags))
    loaded = highest(filter(host.tier.runs, [*held, *(latest.contains if latest else ())]))
    return [offer for offer in offers if offer.tier == BASELINE or not loaded.runs(offer.tier)]


def judge_offline(installed: Mapping[str, Installed], tier: Tier) -> list[Finding]:
    """What the markers alone reveal."""
    return list(filter(None, (judge(each, [], Host(tier, [])) for each in installed.values())))
