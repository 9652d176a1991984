"""Reads what is installed from its metadata alone, and imports none of it."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.tags import Tag
from packaging.utils import canonicalize_name

from client_plugin.environment.local_build import LocalBuild
from client_plugin.environment.record import files_intact, recorded_files
from tierwheel.ranking import Merit, merit_of
from tierwheel.tiers import Tier
from tierwheel.wheels.marker import MARKER_FILENAME, MAX_MARKER_BYTES, InvalidMarker, Marker
from tierwheel.wheels.name import MULTI, Claim
from tierwheel.wheels.tags import tags_in_wheel_file

BACKUP_SUFFIX, BACKUP_JOURNAL = ".tierwheel-swap", "journal.json"
# What starts with ~ is a folder that pip has set aside.
_FOLDER_NAME = re.compile(
    rf"([^~].*?)(?:-(\d[^-]*))?(?:-py[\d.]+.*)?(\.dist-info|\.egg-info|{BACKUP_SUFFIX})"
)


@dataclass(frozen=True)
class Installed:
    project: str
    version: str
    dist_info: Path
    tags: frozenset[Tag] = frozenset()
    claim: Claim = Claim()  # noqa: RUF009 - it cannot change.
    marker: Marker | None = None
    # Why a marker that is there cannot be read. It continues a sentence that starts with the name.
    damage: str | None = None
    # Of a swap that has not ended. The other fields then describe the package before it.
    backup: Path | None = None
    build: LocalBuild | None = None

    def __str__(self) -> str:
        return f"{self.project} {self.version}"

    @property
    def tier(self) -> Tier | None:
        """None for a stock wheel. The build tag speaks where no marker can be read."""
        if self.build:
            return self.build.tier
        return self.marker.tier if self.marker else self.claim.tier

    @property
    def merit(self) -> Merit:
        """As that of the file which it came from."""
        return merit_of(None if self.build else self.tier, self.claim)

    @property
    def contains(self) -> tuple[Tier, ...]:
        """The tiers of a multi wheel, less those whose folder `pip --target` has dropped."""
        lost = {path.parent.name for path in recorded_files(self.dist_info) if not path.exists()}
        held = self.marker.contains if self.marker else ()
        return tuple(tier for tier in held if tier.march not in lost)

    @property
    def installed_at(self) -> float:
        record = self.dist_info / "RECORD"
        return record.stat().st_mtime if record.is_file() else 0

    def runs_on(self, host: Tier) -> bool:
        return self.tier is None or host.runs(self.tier)

    @property
    def label(self) -> str:
        if self.build:
            cpu = f"a CPU of tier {self.tier}" if self.tier else "an unknown CPU"
            return f"compiled for {cpu if self.build.escape else self.tier}"
        if self.tier:
            return MULTI if self.claim.is_multi else self.tier.name
        return "an unknown tier" if self.damage else "stock"

    @property
    def is_compiled(self) -> bool:
        return bool(self.tier) or any(tag.platform != "any" for tag in self.tags)

    @property
    def has_local_tag(self) -> bool:
        """Builds on Linux get such a tag, and public indexes refuse it."""
        return any(tag.platform.startswith("linux_") for tag in self.tags)

    @property
    def escape(self) -> str | None:
        """Why a package that was compiled from source was not held to a tier."""
        if self.build:
            return self.build.escape
        is_local = (
            not (self.tier or self.damage) and self.has_local_tag and not self._is_the_systems
        )
        return "Tierwheel did not see its build" if is_local else None

    @property
    def _is_the_systems(self) -> bool:
        installer = (_read(self.dist_info / "INSTALLER") or b"").strip().lower()
        return installer in (b"conda", b"debian", b"rpm")

    @property
    def is_audited(self) -> bool:
        return bool(self.marker and self.marker.audit and self.marker.audit.passed)

    @property
    def direct_url(self) -> dict[str, Any]:
        """Where it came from, if that was a path or URL and not an index."""
        try:
            return dict(json.loads(_read(self.dist_info / "direct_url.json") or b"{}"))
        except (ValueError, TypeError, RecursionError):
            return {}

    @property
    def is_checkout(self) -> bool:
        return not self.direct_url.keys().isdisjoint({"dir_info", "vcs_info"})

    @property
    def is_replaceable(self) -> bool:
        """False for the user's own checkout, and for what conda or the system has installed."""
        has_record = (self.dist_info / "RECORD").is_file()
        return has_record and not self._is_the_systems and not self.is_checkout


def read_installed(folders: Iterable[Path]) -> dict[str, Installed]:
    """By project. As in an import, an earlier folder hides a later one."""
    found: dict[str, Installed] = {}
    for folder in folders:
        copies = defaultdict(list)
        for entry in sorted(os.listdir(folder)) if folder.is_dir() else ():  # noqa: PTH208
            if not (parts := _FOLDER_NAME.fullmatch(entry)):
                continue
            project, path, version = (
                str(canonicalize_name(parts[1])),
                folder / entry,
                parts[2] or "",
            )
            if parts[3] != BACKUP_SUFFIX:
                copies[project].append((path, version))
            elif (path / BACKUP_JOURNAL).is_file():
                before = _read_one(project, path / "metadata", version)
                found.setdefault(project, replace(before, backup=path))
        for project in copies.keys() - found.keys():
            found[project] = _read_one(project, *_live_copy(copies[project]))
    return dict(sorted(found.items()))


def _live_copy(copies: list[tuple[Path, str]]) -> tuple[Path, str]:
    """`pip install --target` leaves the metadata of every version that it has seen."""
    return max(copies, key=lambda copy: files_intact(copy[0])) if copies[1:] else copies[0]


def _read_one(project: str, dist_info: Path, version: str) -> Installed:
    wheel = (_read(dist_info / "WHEEL") or b"").decode(errors="replace")
    tags = tags_in_wheel_file(wheel)
    build = re.search(r"(?im)^Build:[ \t]*(\S+)", wheel)
    marker = damage = None
    try:
        with (dist_info / MARKER_FILENAME).open("rb") as file:
            marker = Marker.from_bytes(file.read(MAX_MARKER_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        pass
    except InvalidMarker as error:
        damage = str(error)
    except OSError as error:
        damage = f"has a {MARKER_FILENAME} that cannot be read ({error.strerror})"
    claim = Claim.parse(build[1] if build else "")
    is_settled = marker or all(tag.platform == "any" for tag in tags)
    local = None if is_settled else LocalBuild.read(dist_info)
    return Installed(project, version, dist_info, tags, claim, marker, damage, build=local)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None
