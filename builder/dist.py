"""Finds the wheels and sdists to publish, and reads each before anything is sent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from tierwheel.errors import InvalidDistribution, TierwheelError
from tierwheel.files import sha256_of
from tierwheel.ranking import ListedFile
from tierwheel.tiers import BASELINE
from tierwheel.wheels.marker import Marker
from tierwheel.wheels.name import SUFFIXES, FileName
from tierwheel.wheels.reader import Wheel, read_wheel


@dataclass(frozen=True)
class LocalFile:
    path: Path
    name: FileName
    sha256: str
    # None for an sdist.
    wheel: Wheel | None

    @property
    def listed(self) -> ListedFile:
        """As an index would list it."""
        return ListedFile(
            self.name,
            digests={"sha256": self.sha256},
            requires_python=self.wheel.metadata.requires_python if self.wheel else "",
            contains=self._marker.contains,
        )

    @property
    def parts(self) -> Mapping[str, str]:
        """The hashes of the wheels that went into a multi wheel, by name."""
        return self._marker.combined_from

    @property
    def origin(self) -> dict[str, str | None]:
        """What an index needs to tell whether it is a build of a public project."""
        source = {"source": self._marker.source, "source_sha256": self._marker.source_sha256}
        return {"filename": self.path.name, "sha256": self.sha256, **source}

    @property
    def _marker(self) -> Marker:
        return (self.wheel and self.wheel.marker) or Marker(BASELINE)


def collect(paths: Iterable[Path]) -> list[LocalFile]:
    """A folder gives the distributions that lie directly in it."""
    found: dict[str, LocalFile] = {}
    for path in paths:
        for file in map(_read, _distributions_at(path)):
            if found.setdefault(file.path.name, file).sha256 != file.sha256:
                raise InvalidDistribution(
                    f"{file.path} and {found[file.path.name].path} have one name and other "
                    "bytes. Publish one of them"
                )
    return list(found.values())


def _distributions_at(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise TierwheelError(f"{path} does not exist. Name a wheel, an sdist or a folder of them")
    inside = [
        child
        for child in sorted(path.iterdir())
        # macOS leaves a hidden ._ twin of each file on other systems' disks.
        if child.name.endswith(SUFFIXES) and not child.name.startswith(".") and child.is_file()
    ]
    if not inside:
        raise TierwheelError(f"{path} holds no wheel or sdist. Run `tierwheel build` first")
    return inside


def _read(path: Path) -> LocalFile:
    wheel = read_wheel(path, checksums=True) if path.suffix == ".whl" else None
    name = wheel.name if wheel else FileName.parse(path.name)
    return LocalFile(path, name, sha256_of(path), wheel)
