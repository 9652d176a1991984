"""What GitHub Actions and GitLab call the claims that a trust rule asks about."""

from collections.abc import Mapping
from dataclasses import dataclass

from tierwheel.errors import UsageError


@dataclass(frozen=True)
class Preset:
    issuer: str
    # Both are numbers, which outlive a rename and never pass to whoever takes the old name.
    repository_id: str
    owner_id: str
    # In full, as in refs/heads/main.
    ref: str
    # What set a job off, and the values that take the right to push or to run pipelines.
    event: str
    safe_events: tuple[str, ...]
    # How its `sub` claims begin. They hold the repository's name.
    subject_prefix: str
    where_the_id_is: str


GITHUB = Preset(
    issuer="https://token.actions.githubusercontent.com",
    repository_id="repository_id",
    owner_id="repository_owner_id",
    ref="ref",
    event="event_name",
    safe_events=("push", "release", "schedule", "workflow_dispatch"),
    subject_prefix="repo:",
    where_the_id_is="Find it with: gh api repos/OWNER/NAME --jq '.id, .owner.id'",
)
GITLAB = Preset(
    issuer="https://gitlab.com",
    repository_id="project_id",
    owner_id="namespace_id",
    ref="ref_path",
    event="pipeline_source",
    safe_events=("push", "schedule", "web", "api"),
    subject_prefix="project_path:",
    where_the_id_is="A job has them as CI_PROJECT_ID and CI_PROJECT_NAMESPACE_ID",
)
PRESETS = (GITHUB, GITLAB)


def check_branches(claims: Mapping[str, str]) -> None:
    """An environment is no limit: the service makes a missing one on demand, unprotected."""
    if claims.keys().isdisjoint(p.ref for p in PRESETS) and claims.get("ref_protected") != "true":
        raise UsageError(
            "this rule limits no branch, so whoever can push any branch could publish. "
            "Add --ref refs/heads/main, or --any-branch (the claim ref=*) if that is meant"
        )
