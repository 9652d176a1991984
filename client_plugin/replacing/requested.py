"""Which installed packages an install is about, and which files the user allows for each."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from client_plugin.environment.installed import Installed
from client_plugin.installers.arguments import Arguments
from client_plugin.installers.requirements import InstallRequest
from tierwheel.ranking import ListedFile
from tierwheel.requirements import Line
from tierwheel.wheels.specifiers import parse_requires_dist

_ARCHIVE = re.compile(r"\.(whl|zip|tar\.\w+|tgz)(\[.*\])?$")


class Requested:
    def __init__(
        self,
        request: InstallRequest,
        installed: Mapping[str, Installed],
        markers: Mapping[str, str],
    ) -> None:
        self.request = request
        self.installed = installed
        self.markers = markers
        self.requires_hashes = request.requires_hashes
        self.source_only = {canonicalize_name(name) for name in request.source_only}
        self.roots: list[Requirement] = []
        # The projects whose very file or folder the user has named.
        self.named_directly: set[str] = set()
        self.hash_lists: dict[str, list[frozenset[str]]] = defaultdict(list)
        for wanted in request.wanted:
            self._add(wanted)

    @property
    def names(self) -> set[str]:
        """The projects that are asked for by name."""
        return {canonicalize_name(root.name) for root in self.roots if not root.url}

    def packages(self, arguments: Arguments) -> list[Installed]:
        """The requested packages that are installed, and those that they depend on."""
        if self.request.is_open_ended:
            left_out = self.names | self.named_directly if arguments.is_on("only-deps") else ()
            return [package for name, package in self.installed.items() if name not in left_out]
        seen: set[tuple[str, str]] = set()
        waiting = list(self.roots)
        while waiting:
            requirement = waiting.pop()
            project = canonicalize_name(requirement.name)
            extras = {extra for extra in {"", *requirement.extras} if (project, extra) not in seen}
            if extras and self._is_met(requirement):
                seen.update((project, extra) for extra in extras)
                if not arguments.is_on("no-deps"):
                    waiting += self._dependencies(self.installed[project], extras)
        return [package for project, package in self.installed.items() if (project, "") in seen]

    def leaves_open(self, package: Installed) -> bool:
        """False where the user has chosen the file, or has asked for a build from source."""
        from_source = not self.source_only.isdisjoint({":all:", package.project})
        return not from_source and package.project not in self.named_directly

    def hashes_allow(self, offer: ListedFile) -> bool:
        lists = self.hash_lists.get(offer.name.project)
        if not lists:
            return not self.requires_hashes
        return all(f"sha256:{offer.sha256}" in hashes for hashes in lists)

    def _add(self, wanted: Line) -> None:
        requirement = _parse(wanted.text) or self._installed_from(wanted.text)
        if requirement is None or not self._applies(requirement, [""]):
            return
        project = canonicalize_name(requirement.name)
        if requirement.url:
            self.named_directly.add(project)
        if wanted.hashes and self._is_met(requirement):
            self.hash_lists[project].append(wanted.hashes)
        if not wanted.is_constraint:
            self.roots.append(requirement)

    def _installed_from(self, text: str) -> Requirement | None:
        """A path or URL gives no name, but the installer has recorded what came from it."""
        location, _, extras = text.partition(";")[0].strip().removesuffix("]").partition("[")
        url = location if "://" in location else Path(location).resolve().as_uri()
        for package in self.installed.values():
            if _same_source(url, str(package.direct_url.get("url", ""))):
                return _parse(f"{package.project}[{extras}] @ {url}")
        return None

    def _is_met(self, requirement: Requirement) -> bool:
        package = self.installed.get(canonicalize_name(requirement.name))
        with suppress(ValueError):  # An old package's version may not parse.
            return bool(package and requirement.specifier.contains(package.version, True))
        return True

    def _dependencies(self, package: Installed, extras: set[str]) -> list[Requirement]:
        lines: list[str] = []
        with suppress(OSError, ValueError):
            lines = PathDistribution(package.dist_info).requires or []
        found = [item for item in map(_parse, lines) if item and self._applies(item, extras)]
        self.named_directly.update(canonicalize_name(item.name) for item in found if item.url)
        return found

    def _applies(self, requirement: Requirement, extras: Iterable[str]) -> bool:
        marker = requirement.marker
        with suppress(UndefinedComparison, UndefinedEnvironmentName):
            return not marker or any(marker.evaluate({**self.markers, "extra": e}) for e in extras)
        return True


def _parse(text: str) -> Requirement | None:
    try:
        requirement = parse_requires_dist(text)
    except InvalidRequirement:
        return None
    # `demo-1.0-py3-none-any.whl` is a valid project name, but installers take it for a file.
    return None if _ARCHIVE.search(requirement.name) else requirement


def _same_source(typed: str, recorded: str) -> bool:
    """The record has no credentials, revision or fragment."""
    ours, theirs = urlsplit(typed), urlsplit(recorded)
    paths = [Path(unquote(url.path.partition("@")[0])) for url in (ours, theirs)]
    if theirs.scheme == "file":
        return paths[0].resolve() == paths[1].resolve()
    return bool(recorded) and ours.hostname == theirs.hostname and paths[0] == paths[1]
