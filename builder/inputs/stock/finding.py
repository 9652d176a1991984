"""Finds a release's stock wheels on pip's indexes."""

import tempfile
from collections.abc import Callable, Iterable
from itertools import groupby
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from builder.dist import LocalFile, collect
from builder.inputs.sources.download import PipIndexes
from builder.inputs.sources.locations import SDIST_SUFFIXES
from tierwheel.errors import TierwheelError, UsageError
from tierwheel.files import sha256_of
from tierwheel.index.access import IndexAccess
from tierwheel.ranking import ListedFile
from tierwheel.wheels.marker import Marker
from tierwheel.wheels.name import FileName
from tierwheel.wheels.tags import Platform, overlap


class NotPublic(TierwheelError):
    """Nothing shows that the project on pip's indexes is the same project."""


class StockFinder:
    def __init__(self, access: IndexAccess | None = None) -> None:
        """`access` lets it fetch what our own index lists."""
        self._indexes = PipIndexes(access.logins if access else {})

    def by_name(self, release: FileName) -> list[ListedFile]:
        """Whoever owns that name there. Enough for tags, and never for a wheel that will run."""
        return self._wheels_among(self._indexes.matching(_pin(release)), release)

    def public(self, release: FileName, marker: Marker | None) -> list[ListedFile]:
        """Only from indexes that hold the very sdist which the tier was built from.

        Anyone can take a private project's name on a public index.
        """
        if not marker or not came_from_sdist(marker.source):
            raise NotPublic(f"no stock wheel is sought, as {release.project} came from no sdist")
        files = self._indexes.matching(_pin(release))
        sdists = (file for file in files if not file.name.is_wheel)
        if any(self._sha256_of(sdist) == marker.source_sha256 for sdist in sdists):
            return self._wheels_among(files, release)
        self._check_answered(_pin(release))
        raise NotPublic("no stock wheel: pip's indexes did not give the sdist of these wheels")

    def named(
        self, typed: str, choose: Callable[[list[ListedFile]], ListedFile | None], folder: Path
    ) -> LocalFile:
        """`typed` is a wheel's path, or a requirement. `choose` picks among a version's files."""
        if (path := Path(typed)).is_file() and path.suffix == ".whl":
            return collect([path])[0]
        try:
            requirement = Requirement(typed)
        except InvalidRequirement:
            requirement = None
        if requirement is None or (not requirement.url and path.suffix == ".whl"):
            raise UsageError(
                f"--stock {typed} is neither a wheel nor a requirement. Check the path"
            )
        if requirement.url:
            return collect([self._indexes.download(requirement.url, folder)])[0]
        for _, release in groupby(
            self._indexes.matching(requirement), lambda file: file.name.version
        ):
            if found := choose([file for file in release if file.is_stock]):
                return self.fetch(found, folder)
        self._check_answered(requirement)
        raise TierwheelError(f"pip finds no wheel of {requirement} for this host. Correct --stock")

    def fetch(self, file: ListedFile, folder: Path) -> LocalFile:
        return collect([self._indexes.download(file.url, folder, file.digests)])[0]

    def _wheels_among(self, files: Iterable[ListedFile], release: FileName) -> list[ListedFile]:
        if not (wheels := rivals_of(release, files)):
            self._check_answered(_pin(release))
        return wheels

    def _check_answered(self, requirement: Requirement) -> None:
        if self._indexes.failures:
            raise TierwheelError(
                f"cannot download the stock wheel of {requirement} ({self._indexes.failures[0]})"
            )

    def _sha256_of(self, sdist: ListedFile) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            return sdist.sha256 or sha256_of(self._indexes.download(sdist.url, Path(scratch)))


def came_from_sdist(source: str | None) -> bool:
    return (source or "").lower().endswith(SDIST_SUFFIXES)


def rivals_of(wheel: FileName, files: Iterable[ListedFile]) -> list[ListedFile]:
    """The stock wheels that some host could take in its place."""
    return [file for file in files if file.is_stock and overlap(file.name.tags, wheel.tags)]


def closest(files: Iterable[ListedFile], wheel: FileName) -> ListedFile | None:
    """For the same Python if there is one, and then for the newest systems: the fullest."""
    pythons = {(tag.interpreter, tag.abi) for tag in wheel.tags}

    def likeness(file: ListedFile) -> tuple[bool, tuple[int, ...], str]:
        tags = file.name.tags
        newest = max(Platform.parse(tag.platform).oldest for tag in tags)
        return any((tag.interpreter, tag.abi) in pythons for tag in tags), newest, file.filename

    return max(rivals_of(wheel, files), key=likeness, default=None)


def _pin(release: FileName) -> Requirement:
    return Requirement(f"{release.project}=={release.version}")
