"""What GitHub Actions and GitLab call the claims that a trust rule asks about."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    issuer: str
    # Both are numbers, which outlive a rename and never pass to whoever takes the old name.
    repository_id: str
    owner_id: str
    # In full, as in refs/heads/main.
    ref: str
    # How its `sub` claims begin. They hold the repository's name.
    subject_prefix: str
    where_the_id_is: str


GITHUB = Preset(
    issuer="https://token.actions.githubusercontent.com",
    repository_id="repository_id",
    owner_id="repository_owner_id",
    ref="ref",
    subject_prefix="repo:",
    where_the_id_is="Find it with: gh api repos/OWNER/NAME --jq '.id, .owner.id'",
)
GITLAB = Preset(
    issuer="https://gitlab.com",
    repository_id="project_id",
    owner_id="namespace_id",
    ref="ref_path",
    subject_prefix="project_path:",
    where_the_id_is="A job has them as CI_PROJECT_ID and CI_PROJECT_NAMESPACE_ID",
)
PRESETS = (GITHUB, GITLAB)
