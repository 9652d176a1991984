"""How a manifest's files and settings change. Pure functions, each safe to apply twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace
from packaging.version import Version

from index_server.catalog.manifest import Action, HistoryEntry, HostedFile, Manifest, StoredBlock
from index_server.catalog.results import add_declined, latest
from index_server.errors import Conflict, NotFound
from tierwheel.index.blocks import are_same
from tierwheel.tiers import Tier


@dataclass(frozen=True)
class Selection:
    """A release, or the wheels of one tier in it, or some files of it."""

    version: Version
    tier: Tier | None = None
    filenames: frozenset[str] = frozenset()

    def __str__(self) -> str:
        kind = ", ".join(sorted(self.filenames)) or (f"{self.tier} wheel" if self.tier else "file")
        return f"{kind} in version {self.version}"

    def includes(self, file: HostedFile) -> bool:
        return (
            Version(file.version) == self.version
            and (not self.tier or (file.is_wheel and self.tier.name in (file.tier, *file.contains)))
            and (not self.filenames or file.filename in self.filenames)
        )

    def among(self, files: Sequence[HostedFile]) -> list[HostedFile]:
        """With each multi wheel that holds the code of one of them."""
        included = list(filter(self.includes, files))
        return [
            file
            for file in files
            if self.includes(file) or (file.contains and any(map(file.holds, included)))
        ]


def add_files(manifest: Manifest, files: Sequence[HostedFile], by: str) -> Manifest:
    grown = replace(manifest, files=(*manifest.files, *files))
    return record(grown, by, Action.PUBLISH, tuple(file.filename for file in files))


def withdraw(
    manifest: Manifest, action: Action, selection: Selection, by: str, reason: str = ""
) -> Manifest:
    """Yank, recall, unyank or delete."""
    selected = selection.among(manifest.files)
    if action is not Action.DELETE:
        selected = [file for file in selected if not file.deleted]
    present = {file.filename for file in selected}
    if not present or selection.filenames - present:
        absent = Selection(selection.version, selection.tier, selection.filenames - present)
        raise NotFound(f"this project has no {absent}. See `tierwheel list NAME`")
    changed = tuple(
        file.filename
        for file in selected
        if not (file.contains and _stays_as_it_is(file, manifest, action, selection, selected))
        and _after(file, action, reason) != file
    )
    return record(manifest, by, action, changed, reason) if changed else manifest


def _stays_as_it_is(
    multi: HostedFile,
    manifest: Manifest,
    action: Action,
    selection: Selection,
    selected: Sequence[HostedFile],
) -> bool:
    """`served_files` has a multi wheel follow its tiers, so its own state outlasts theirs."""
    is_taken_along = multi.filename not in selection.filenames and any(map(multi.holds, selected))
    if action is not Action.UNYANK:
        return is_taken_along and action is not Action.DELETE
    if not selection.tier and not selection.filenames:
        return False
    parts = list(filter(multi.holds, manifest.files))
    withdrawn = [part.filename for part in parts if part.is_withdrawn]
    if withdrawn and selection.filenames == {multi.filename}:
        raise Conflict(
            f"{multi.filename} holds the code of {withdrawn[0]}, which is withdrawn. "
            "Unyank that wheel, or publish a multi wheel without it"
        )
    # What one change did to it and to a tier ends with that tier's. Older stores have such yanks.
    last = next((c.files for c in reversed(manifest.history) if multi.filename in c.files), ())
    return is_taken_along and not any(part.filename in last for part in parts)


def merge(manifest: Manifest, other: Manifest, new_files: Sequence[HostedFile]) -> Manifest:
    """Take in another store's changes. Replayed in order, the latest one wins."""
    manifest = replace(manifest, files=(*manifest.files, *new_files))
    ours = manifest.hashes
    # Where one name has other bytes here, what was done to the other file says nothing of ours.
    shared = {filename for filename, _ in ours.items() & other.hashes.items()}
    theirs = (change for change in other.history if shared.issuperset(change.files))
    history = sorted({*manifest.history, *theirs}, key=lambda c: (c.at, c.by, c.action, c.files))
    measured = (
        stored
        for stored in other.results
        if not stored.results.other_bytes(ours)
        and any(build.filename in ours for build in stored.results.tiers)
    )
    results = latest([*manifest.results, *measured])
    merged = replace(
        add_declined(manifest, other.declined), history=tuple(history), results=results
    )
    files = {file.filename: file for file in merged.files}
    for change in history:  # Each on its own files alone, or many yanks would take quadratic time.
        named = tuple(files[name] for name in change.files if name in files)
        merged = _apply(replace(merged, files=named), change)
        files |= {file.filename: file for file in merged.files}
    return replace(merged, files=tuple(files.values()))


def record(
    manifest: Manifest,
    by: str,
    action: Action,
    files: tuple[str, ...] = (),
    reason: str = "",
    versions: str = "",
) -> Manifest:
    at = datetime.now(UTC)
    if manifest.history:  # A replica's clock may lag, and `merge` goes by these times.
        at = max(at, manifest.history[-1].at + timedelta(microseconds=1))
    change = HistoryEntry(at, by, action, files, reason, versions)
    return _apply(replace(manifest, history=(*manifest.history, change)), change)


def _apply(manifest: Manifest, change: HistoryEntry) -> Manifest:
    if change.action is Action.PUBLISH:
        return manifest
    if change.action in (Action.OVERLAY_ON, Action.OVERLAY_OFF):
        return replace(manifest, overlay=change.action is Action.OVERLAY_ON)
    if change.action is Action.ALLOW:
        return replace(manifest, allowed=tuple(sorted({*manifest.allowed, change.versions})))
    if change.action in (Action.BLOCK, Action.UNBLOCK):
        blocks = [each for each in manifest.blocks if not are_same(each.versions, change.versions)]
        if change.action is Action.BLOCK:
            blocks.append(StoredBlock(change.versions, change.reason, change.at, change.by))
        return replace(manifest, blocks=tuple(blocks))
    named = set(change.files)
    files = tuple(
        _after(file, change.action, change.reason) if file.filename in named else file
        for file in manifest.files
    )
    return replace(manifest, files=files)


def _after(file: HostedFile, action: Action, reason: str) -> HostedFile:
    if action is Action.DELETE:
        return replace(file, deleted=True)
    if action is Action.UNYANK:
        return replace(file, yanked=None, recalled=False)
    if action is Action.RECALL:
        return replace(file, yanked=reason, recalled=True)
    return file if file.recalled else replace(file, yanked=reason)
