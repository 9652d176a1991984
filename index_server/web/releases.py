"""A project's files, hosted, deleted and upstream's, as releases. Pure functions."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from index_server.catalog.manifest import Action, HistoryEntry, HostedFile
from index_server.projects import Project
from index_server.storage.repository import METADATA_SUFFIX, Blob
from tierwheel.ranking import ListedFile
from tierwheel.tiers import in_order
from tierwheel.wheels.marker import InvalidMarker, Marker
from tierwheel.wheels.name import WheelName

_STATES = ("available", "yanked", "blocked", "recalled", "deleted")


@dataclass(frozen=True, eq=False)
class ShownFile:
    listed: ListedFile
    # None for a file from upstream.
    hosted: HostedFile | None = None
    # Where the store has it. A page never asks upstream for a file.
    metadata: Blob | None = None
    # The latest yank, recall or deletion. None for a multi wheel that only follows a tier.
    withdrawal: HistoryEntry | None = None
    is_blocked: bool = False

    @property
    def state(self) -> str:
        if self.hosted and self.hosted.deleted:
            return "deleted"
        if self.is_blocked:
            return "blocked"
        if self.hosted and self.hosted.recalled:
            return "recalled"
        return "available" if self.listed.yanked is None else "yanked"

    @property
    def is_listed(self) -> bool:
        """Whether installers can see it, and fetch it."""
        return self.state in ("available", "yanked")

    @property
    def reason(self) -> str:
        if self.state == "deleted":
            return self.withdrawal.reason if self.withdrawal else ""
        return self.listed.yanked or ""

    @property
    def has_marker(self) -> bool:
        return bool(self.hosted and self.hosted.marker)

    @cached_property
    def marker(self) -> Marker | None:
        if not self.hosted or not self.hosted.marker:
            return None
        try:
            return Marker.from_json(self.hosted.marker)
        except InvalidMarker:
            return None

    @property
    def assurance(self) -> str:
        """In a word or two, what is known of the CPUs that it runs on."""
        if not isinstance(name := self.listed.name, WheelName):
            return "source"
        audit = self.marker.audit if self.marker else None
        if audit and audit.passed:
            return "waivers" if audit.waivers else "audited"
        return "pure Python" if name.is_pure else "unaudited"


@dataclass(frozen=True)
class ShownRelease:
    version: Version
    files: Sequence[ShownFile]

    @cached_property
    def state(self) -> str:
        states = {file.state for file in self.files}
        return next(state for state in _STATES if state in states)

    @property
    def is_hosted(self) -> bool:
        return any(file.hosted for file in self.files)

    @property
    def has_tiers(self) -> bool:
        return any(file.has_marker and file.state != "deleted" for file in self.files)

    @property
    def limits_python(self) -> bool:
        """Whether a Requires-Python says more than a lower bound."""
        return any(re.search("<|[=!~]=", file.listed.requires_python) for file in self.files)

    @property
    def withdrawals(self) -> dict[tuple[str, str], list[ListedFile]]:
        """The files that were yanked, recalled or deleted, by that state and its reason."""
        found = defaultdict(list)
        for file in self.files:
            if file.state not in ("available", "blocked"):
                found[file.state, file.reason].append(file.listed)
        return found

    @property
    def published_at(self) -> datetime | None:
        times = (file.listed.uploaded_at for file in self.files)
        # Upstream may leave out the time zone, and such times cannot be compared with ours.
        return min(filter(None, times), key=datetime.timestamp, default=None)

    @property
    def tier_names(self) -> list[str]:
        """Those with a wheel that installers are offered, lowest first."""
        offered = (file.listed for file in self.files if file.state == "available")
        wheels = (file for file in offered if file.name.is_wheel)
        return list(map(str, in_order(t for file in wheels for t in (file.tier, *file.contains))))

    @property
    def metadata_file(self) -> ShownFile:
        """The file whose metadata speaks for the release."""
        return max(
            self.files,
            key=lambda file: (
                file.metadata is not None,
                file.hosted is not None,
                file.state == "available",
                file.listed.metadata_digests is not None,
            ),
        )


def releases_of(project: Project) -> list[ShownRelease]:
    """Newest first."""
    manifest, cached = project.hosted.value, project.mirrored.blobs
    block_of = cache(project.block_of)
    withdrawals = {
        filename: change
        for change in manifest.history
        if change.action in (Action.YANK, Action.RECALL, Action.DELETE)
        for filename in change.files
    }
    files = {
        file.filename: ShownFile(
            file.listed,
            hosted=file,
            metadata=None if file.deleted else file.metadata,
            withdrawal=withdrawals.get(file.filename) if file is stored else None,
            is_blocked=bool(block_of(Version(file.version))),
        )
        for stored, file in zip(manifest.files, manifest.served_files, strict=True)
    }
    for listed in project.files() if project.mirrored.files else ():
        metadata = cached.get(listed.filename + METADATA_SUFFIX)
        files.setdefault(listed.filename, ShownFile(listed, metadata=metadata))
    by_version = defaultdict(list)
    for file in files.values():
        by_version[file.listed.name.version].append(file)
    return [
        ShownRelease(version, by_version[version]) for version in sorted(by_version, reverse=True)
    ]


def held_versions(project: Project) -> list[tuple[Version, datetime]]:
    """Those with files in their cooldown, newest first, and when the last comes out."""
    ends = ((project.held_until(file), file) for file in project.mirrored.files)
    held = sorted((Version(file.version), end) for end, file in ends if end)
    return list(dict(held).items())[::-1]


def featured(releases: Sequence[ShownRelease]) -> ShownRelease:
    """The one that a page opens on. On an overlay, that is what was built here."""
    return max(
        releases,
        key=lambda release: (
            -_STATES.index(release.state),
            release.is_hosted,
            not release.version.is_prerelease,
            release.version,
        ),
    )


def unpinned_choice(releases: Sequence[ShownRelease]) -> ShownRelease | None:
    """The one that installers try first when no version is asked for."""
    offered = {release.version: release for release in releases if release.state == "available"}
    return offered[max(SpecifierSet().filter(offered))] if offered else None


def requirement_for(name: str, release: ShownRelease, releases: Sequence[ShownRelease]) -> str:
    """`==1.0` would also match 1.0+cpu, which installers then prefer."""
    has_local = any(
        other.version.local and Version(other.version.public) == release.version
        for other in releases
    )
    return f"{name}{'===' if has_local else '=='}{release.version}"
