"""Which files a rollback withdraws, and which its undoing brings back. Pure rules."""

from packaging.version import Version

from tierwheel.index.published import PublishedFile, PublishedProject
from tierwheel.tiers import Tier
from tierwheel.wheels.tags import overlap


def latest_build(
    project: PublishedProject, version: Version, tier: Tier | None, reason: str
) -> list[str]:
    """For every Python. What was recalled for this reason counts, so a repeat goes no further."""
    ours = [
        file
        for file in project.files
        if file.listed.name.claim.tier and Version(file.version) == version and not file.deleted
        if not file.recalled or file.yank_reason == reason
    ]
    # The index lists files as they were published.
    alike = [file for file in ours if file.settings == ours[-1].settings]
    latest = [file for file in alike if not any(_replaces(other, file) for other in alike)]
    # A multi wheel follows the tiers that it holds.
    return [file.filename for file in latest if not tier or file.listed.label == tier.name]


def last_recalled(project: PublishedProject, version: Version) -> list[str]:
    """The files of the latest recall that still holds."""
    recalled = {f.filename for f in project.files if f.recalled and Version(f.version) == version}
    recalls = (set(change["files"]) for change in project.history if change["action"] == "recall")
    return sorted(next((files & recalled for files in [*recalls][::-1] if files & recalled), ()))


def _replaces(file: PublishedFile, other: PublishedFile) -> bool:
    ours, theirs = file.listed.name, other.listed.name
    return ours.claim.rebuild > theirs.claim.rebuild and overlap(ours.tags, theirs.tags)
