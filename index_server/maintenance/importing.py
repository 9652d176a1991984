"""Publishes a folder of wheels and sdists straight into a store, a release at a time."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from index_server.catalog.distributions import Distribution, inspect, parse_filename
from index_server.catalog.hosted import HostedProjects
from index_server.errors import BadRequest, Conflict, Unreadable
from index_server.maintenance.outcome import Outcome
from index_server.storage.interface import CHUNK_BYTES, Store
from index_server.storage.spool import Spool
from tierwheel.console import progress
from tierwheel.errors import InvalidDistribution, TierwheelError
from tierwheel.wheels.name import SUFFIXES


@dataclass
class Imported(Outcome):
    added: list[str] = field(default_factory=list)
    existing: list[str] = field(default_factory=list)
    # Eggs, signatures and other files that the index does not host.
    ignored: list[str] = field(default_factory=list)


def import_folder(store: Store, folder: Path, by: str) -> Imported:
    """A release with a bad file is reported and left out whole. The folder is only read."""
    found = Imported()
    releases = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if path.is_dir() or any(part.startswith(".") for part in path.relative_to(folder).parts):
            continue
        if not path.name.endswith(SUFFIXES):
            found.ignored.append(str(path))
            continue
        try:
            releases[parse_filename(path.name)].append(path)
        except InvalidDistribution as error:
            found.problems.append(str(error))
    if not releases and not found.problems:
        raise TierwheelError(f"{folder} holds no wheel or sdist. Check the path")

    hosted = HostedProjects(store)
    for (project, version), paths in releases.items():
        progress(f"importing {project} {version}")
        try:
            with ExitStack() as spools:
                added = hosted.publish(
                    [read_distribution(store, path, spools) for path in paths], by
                )
        except (InvalidDistribution, BadRequest, Conflict, Unreadable, OSError) as error:
            found.problems.append(f"{project} {version} was left out: {error}")
        else:
            found.added += added
            found.existing += [path.name for path in paths if path.name not in added]
    return found


def read_distribution(store: Store, path: Path, spools: ExitStack) -> Distribution:
    spool = spools.enter_context(Spool(store))
    with path.open("rb") as file:
        spool.fill(iter(partial(file.read, CHUNK_BYTES), b""))
    return inspect(path.name, spool.path, spool.sha256)
