"""Decides which wheel a package should have. Pure functions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING

from packaging.tags import Tag

from client_plugin.environment.installed import Installed
from tierwheel.ranking import Host, ListedFile, best_choice
from tierwheel.tiers import BASELINE, Tier, highest, lowest
from tierwheel.wheels.specifiers import version_in
from tierwheel.wheels.tags import covers

if TYPE_CHECKING:
    from tierwheel.index.published import PublishedProject


class WheelProblem(StrEnum):
    ABOVE = "above"
    INTERRUPTED = "interrupted"
    DAMAGED = "damaged"
    BLOCKED = "blocked"
    DELETED = "deleted"
    YANKED = "yanked"
    # Of a lock file, which holds a better wheel than pip would take from it.
    MISORDERED = "misordered"
    UNLISTED = "unlisted"
    BETTER = "better"

    @property
    def is_withdrawal(self) -> bool:
        return self in (WheelProblem.BLOCKED, WheelProblem.DELETED, WheelProblem.YANKED)

    @property
    def is_failure(self) -> bool:
        return self not in (WheelProblem.UNLISTED, WheelProblem.BETTER)


@dataclass(frozen=True)
class Finding:
    package: Installed
    problem: WheelProblem
    replacement: ListedFile | None = None
    # The publisher's or the admin's.
    reason: str | None = None
    # Whether the version is withdrawn, and not just this build of it.
    whole_version: bool = False


def tags_like(package: Installed, offers: Sequence[ListedFile]) -> list[Tag]:
    """For another platform than the interpreter's: what fits wherever the present wheel does."""
    fitting = (offer.name.tags for offer in offers if covers(offer.name.tags, package.tags))
    return sorted(frozenset().union(*fitting), key=str) if package.tags else []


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
    loader: Tier | None = None,
) -> Finding | None:
    """A replacement has the same version, so that nothing needs to be resolved again.

    `loader` is the highest tier that the host takes from a multi wheel, if that is not its own.
    """
    offers, origins = same_version(package, offers), origins_of(package, offers)
    is_yanked = bool(origins) and all(offer.yanked is not None for offer in origins)
    allowed = list(filter(is_allowed, offers))
    if package.claim.is_multi and allowed:
        # What the latest multi wheel, or else this one, gives the host is no reason to leave it.
        latest = best_choice(allowed, Host(BASELINE, host.tags))
        held = latest.contains if latest and latest.merit != package.merit else ()
        if not is_yanked:
            held += package.contains
        loaded = highest(filter(lowest([host.tier, loader or host.tier]).runs, held))
        allowed = [each for each in allowed if each.tier == BASELINE or not loaded.runs(each.tier)]
    best = best_choice(allowed, host)
    if package.backup:
        return Finding(package, WheelProblem.INTERRUPTED)
    if not package.runs_on(host.tier):
        return Finding(package, WheelProblem.ABOVE, best)
    if package.damage:
        return Finding(package, WheelProblem.DAMAGED, best)
    if is_yanked:
        return Finding(package, WheelProblem.YANKED, best, origins[0].yanked)
    if best and best.merit > package.merit:
        return Finding(package, WheelProblem.BETTER, best)
    return None


def explain_withdrawal(
    package: Installed,
    finding: Finding | None,
    offers: Sequence[ListedFile],
    project: "PublishedProject",
) -> Finding | None:
    """Tells a bad build from a bad version."""
    if finding and finding.problem in (WheelProblem.ABOVE, WheelProblem.INTERRUPTED):
        return finding
    if not package.is_checkout and (block := project.block_of(version_in(package.version))):
        return Finding(package, WheelProblem.BLOCKED, reason=block.reason, whole_version=True)
    if not finding or finding.problem is not WheelProblem.YANKED:
        return finding
    standing = {file.listed.name.version for file in project.offered}
    # With no hosted file left, what can take a tier's place is upstream's.
    has_ours = finding.replacement and not finding.replacement.is_stock
    is_whole = not has_ours and version_in(package.version) not in standing
    problem = WheelProblem.YANKED if origins_of(package, offers) else WheelProblem.DELETED
    return replace(finding, problem=problem, whole_version=is_whole)


def judge_offline(packages: Iterable[Installed], tier: Tier) -> list[Finding]:
    """What the markers alone reveal."""
    return list(filter(None, (judge(package, [], Host(tier, [])) for package in packages)))
