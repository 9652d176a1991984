"""What a project's page no longer lists, and why. Pure functions."""

from collections.abc import Sequence
from dataclasses import replace

from client_plugin.environment.installed import Installed
from client_plugin.replacing.rules import Finding, WheelProblem, origins_of, version_in
from tierwheel.index.published import PublishedBlock, PublishedProject
from tierwheel.ranking import ListedFile


def deleted_files(project: PublishedProject) -> list[ListedFile]:
    """As if they were yanked, for the reason of their deletion."""
    deletions = (change for change in project.history if change["action"] == "delete")
    reasons = {name: str(change["reason"]) for change in deletions for name in change["files"]}
    deleted = (file for file in project.files if file.deleted)
    return [replace(file.listed, yanked=reasons.get(file.filename, "")) for file in deleted]


def block_of(project: PublishedProject, stated: str) -> PublishedBlock | None:
    """A version that cannot be read falls only under a block of every version."""
    if version := version_in(stated):
        return project.block_of(version)
    return next((block for block in project.blocks if not block.versions), None)


def explain(
    package: Installed,
    finding: Finding | None,
    offers: Sequence[ListedFile],
    project: PublishedProject,
) -> Finding | None:
    """Tells a bad build from a bad version."""
    if finding and finding.problem in (WheelProblem.ABOVE, WheelProblem.INTERRUPTED):
        return finding
    if not package.is_checkout and (block := block_of(project, package.version)):
        return Finding(package, WheelProblem.BLOCKED, reason=block.reason, whole_version=True)
    if not finding or finding.problem is not WheelProblem.YANKED:
        return finding
    standing = {file.listed.name.version for file in project.offered}
    # With no hosted file left, what can take a tier's place is upstream's.
    has_ours = finding.replacement and not finding.replacement.is_stock
    is_whole = not has_ours and version_in(package.version) not in standing
    problem = WheelProblem.YANKED if origins_of(package, offers) else WheelProblem.DELETED
    return replace(finding, problem=problem, whole_version=is_whole)
