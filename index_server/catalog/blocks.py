"""Shuts versions out, and lets them through the cooldown. Pure functions, safe to apply twice."""

from packaging.utils import NormalizedName
from packaging.version import Version

from index_server.catalog.changes import record
from index_server.catalog.manifest import Action, Manifest
from index_server.errors import Conflict, NotFound
from tierwheel.index.blocks import are_same

MAX_BLOCKS = 1000


def block(manifest: Manifest, versions: str, reason: str, by: str) -> Manifest:
    """Blocking the same versions again changes the reason."""
    same = [each for each in manifest.blocks if are_same(each.versions, versions)]
    if same and same[0].reason == reason:
        return manifest
    if not same and len(manifest.blocks) >= MAX_BLOCKS:
        raise Conflict(
            f"a project has at most {MAX_BLOCKS:,} blocks. Unblock some, and block a range instead"
        )
    return record(manifest, by, Action.BLOCK, reason=reason, versions=versions)


def unblock(
    manifest: Manifest, name: NormalizedName, versions: str, reason: str, by: str
) -> Manifest:
    """Lifts the block of just these versions, or with no versions every block."""
    lifted = [each for each in manifest.blocks if not versions or are_same(each.versions, versions)]
    is_repeat = any(
        change.action is Action.UNBLOCK and (not versions or are_same(change.versions, versions))
        for change in manifest.history
    )
    if not lifted and not is_repeat:
        others = ", ".join(repr(name + each.versions) for each in manifest.blocks[:10])
        way_out = f"Name it as it was blocked: {others}" if others else "Check its spelling"
        raise NotFound(f"no admin has blocked {name + versions!r}. {way_out}")
    for each in lifted:
        manifest = record(manifest, by, Action.UNBLOCK, reason=reason, versions=each.versions)
    return manifest


def allow(manifest: Manifest, version: Version, reason: str, by: str) -> Manifest:
    if any(are_same(each, f"=={version}") for each in manifest.allowed):
        return manifest
    return record(manifest, by, Action.ALLOW, reason=reason, versions=f"=={version}")
