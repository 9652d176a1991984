"""What a project's page no longer lists, and why. Pure functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from packaging.version import Version

from client_plugin.environment.installed import Installed
from client_plugin.replacing.rules import Finding, Problem, judge, origins_of, version_in
from tierwheel.index.blocks import covers
from tierwheel.ranking import Host, ListedFile
from tierwheel.tiers import tier_named
from tierwheel.wheels.name import FileName


@dataclass(frozen=True)
class Withdrawals:
    # Each with its versions and its reason.
    blocks: tuple[tuple[str, str], ...] = ()
    # As if they were yanked, for the reason of their deletion.
    deleted: tuple[ListedFile, ...] = ()
    # The versions of which a hosted file is neither yanked nor deleted.
    standing: frozenset[Version] = frozenset()

    @classmethod
    def from_details(cls, details: Mapping[str, Any]) -> "Withdrawals":
        files = details["files"]
        reasons = {
            filename: str(change["reason"])
            for change in details["history"]
            if change["action"] == "delete"
            for filename in change["files"]
        }
        return cls(
            tuple((each["versions"], str(each["reason"])) for each in details.get("blocks", ())),
            tuple(
                ListedFile(
                    FileName.parse(name), tier_named(f["tier"]), yanked=reasons.get(name, "")
                )
                for f in files
                if f["deleted"] and (name := f["filename"])
            ),
            frozenset(Version(f["version"]) for f in files if not (f["deleted"] or f["yanked"])),
        )

    def block_of(self, stated: str) -> str | None:
        """The reason, if that version is blocked."""
        version = version_in(stated)
        return next(
            (why for each, why in self.blocks if not each or (version and covers(each, version))),
            None,
        )


def needs_explaining(package: Installed, offers: Sequence[ListedFile]) -> bool:
    """A wheel that the page offers is neither blocked nor deleted."""
    return all(origin.yanked is not None for origin in origins_of(package, offers))


def judge_fully(
    package: Installed,
    offers: Sequence[ListedFile],
    withdrawals: Withdrawals,
    host: Host,
    is_allowed: Callable[[ListedFile], bool] = lambda _: True,
) -> Finding | None:
    """As `judge`, but it tells a bad build from a bad version."""
    known = [*offers, *withdrawals.deleted] if package.is_replaceable else []
    finding = judge(package, known, host, is_allowed)
    if finding and finding.problem in (Problem.ABOVE, Problem.INTERRUPTED):
        return finding
    if not package.is_checkout and (reason := withdrawals.block_of(package.version)) is not None:
        return Finding(package, Problem.BLOCKED, reason=reason, whole_version=True)
    if not finding or finding.problem is not Problem.YANKED:
        return finding
    is_ours_left = version_in(package.version) in withdrawals.standing
    # With no hosted file left, what can take a tier's place is upstream's.
    is_whole = not is_ours_left and (not finding.replacement or finding.replacement.is_stock)
    problem = Problem.YANKED if origins_of(package, offers) else Problem.DELETED
    return replace(finding, problem=problem, whole_version=is_whole)
