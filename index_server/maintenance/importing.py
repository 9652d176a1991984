"""Publishes a folder of wheels and sdists straight into a store, some releases at a time."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from packaging.version import Version

from index_server.catalog.distributions import Distribution, inspect, parse_filename
from index_server.catalog.hosted import HostedProjects
from index_server.catalog.overlays import Publisher
from index_server.errors import DiskFull, Unavailable
from index_server.maintenance.batches import batches
from index_server.maintenance.problems import Problems
from index_server.options import Options
from index_server.storage.interface import Store
from index_server.storage.spool import Spool, chunks_of_file
from tierwheel.console import progress
from tierwheel.errors import InvalidDistribution, TierwheelError
from tierwheel.wheels.name import SUFFIXES


@dataclass
class Imported(Problems):
    added: list[str] = field(default_factory=list)
    existing: list[str] = field(default_factory=list)
    # Eggs, signatures and other files that the index does not host.
    ignored: list[str] = field(default_factory=list)


def import_folder(store: Store, folder: Path, by: str, options: Options | None = None) -> Imported:
    """A release with a bad file is reported and left out whole. The folder is only read."""
    found = Imported()
    projects: dict[str, dict[Version, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.rglob("*")):
        if path.is_dir() or any(part.startswith(".") for part in path.relative_to(folder).parts):
            continue
        if not path.name.endswith(SUFFIXES):
            found.ignored.append(str(path))
            continue
        try:
            project, version = parse_filename(path.name)
            projects[project][version].append(path)
        except InvalidDistribution as error:
            found.problems.append(str(error))
    if not projects and not found.problems:
        raise TierwheelError(f"{folder} holds no wheel or sdist. Check the path")

    hosted = HostedProjects(store, options or Options())

    def publish(releases: list[list[Path]]) -> None:
        paths = list(chain(*releases))
        try:
            with ExitStack() as spools:
                uploads = [read_distribution(store, path, spools) for path in paths]
                added = hosted.publish(uploads, Publisher(by))
        except (Unavailable, DiskFull):
            raise
        except (TierwheelError, OSError) as error:
            if half := len(releases) // 2:  # Narrows it down to the releases that are at fault.
                publish(releases[:half])
                publish(releases[half:])
            else:
                project, version = parse_filename(paths[0].name)
                found.problems.append(f"{project} {version} was left out: {error}")
        else:
            found.added += added
            found.existing += [path.name for path in paths if path.name not in added]

    for name, releases in projects.items():
        for batch in batches(releases.values(), _size_of):
            progress(f"importing {name}: {sum(map(len, batch))} files")
            publish(batch)
    return found


def _size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0  # Reading it will report a broken link.


def read_distribution(store: Store, path: Path, spools: ExitStack) -> Distribution:
    spool = spools.enter_context(Spool(store))
    spool.fill(chunks_of_file(path))
    return inspect(path.name, spool.path, spool.sha256)
