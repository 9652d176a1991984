"""Reads every blob of a store back, and compares it with what its document says."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from packaging.utils import NormalizedName

from index_server.access.tokens import Tokens
from index_server.access.trust import Trust
from index_server.catalog.hosted import hosted_repository
from index_server.maintenance.problems import Problems
from index_server.storage.interface import DamagedBlob, Store
from index_server.storage.repository import Blob, Repository
from index_server.upstream.listing import upstream_repository
from tierwheel.console import progress

# No publish takes this long from its last blob to its commit.
_PUBLISH_TIME = timedelta(hours=1)


@dataclass
class Verification(Problems):
    projects: int = 0
    blobs: int = 0
    bytes: int = 0
    # Blobs but no manifest: a first publish that failed or is running, or a manifest that is lost.
    without_manifest: list[NormalizedName] = field(default_factory=list)


def verify(store: Store) -> Verification:
    found = Verification()

    def verify_project(repository: Repository[Any], name: NormalizedName) -> None:
        found.projects += 1
        blobs = repository.read(name).value.blobs
        found.blobs += len(blobs)
        found.bytes += sum(blob.size for blob in blobs.values())
        for filename, error in damaged_blobs(repository, name, blobs).items():
            found.problems.append(f"{filename}: {error}")

    found.without_manifest = survey(store, found, verify_project)
    return found


def survey(
    store: Store, found: Problems, visit: Callable[[Repository[Any], NormalizedName], None]
) -> list[NormalizedName]:
    """Reads the tokens and rules, and visits each project. Returns those that lack a manifest."""
    for table in (Tokens(store), Trust(store)):
        with found.noting_problems():
            table.read()
    hosted = hosted_repository(store)
    for repository in (hosted, upstream_repository(store)):
        for name in repository.names():
            progress(f"verifying {repository.blob_prefix}{name}")
            with found.noting_problems():
                visit(repository, name)
    for name in (lacking := without_manifest(hosted)):
        times = (entry.modified for entry in hosted.stored(name).values())
        if all(datetime.now(UTC) - time > _PUBLISH_TIME for time in times):
            found.problems.append(
                f"{name} has files but no manifest. If it was published, run `tierwheel store "
                "repair` with a backup; if its first publish failed, publish it again"
            )
    return lacking


def without_manifest(hosted: Repository[Any]) -> list[NormalizedName]:
    owners = {hosted.owner_of(entry.key) for entry in hosted.store.entries(hosted.blob_prefix)}
    return sorted(set(filter(None, owners)) - set(hosted.names()))


def damaged_blobs(
    repository: Repository[Any], name: NormalizedName, blobs: dict[str, Blob]
) -> dict[str, DamagedBlob]:
    damaged = {}
    for filename, blob in blobs.items():
        try:
            blob.check(repository.store)
        except DamagedBlob as error:
            damaged[filename] = error
    # A file may have been deleted and collected, or fetched again, since the document was read.
    current = repository.read(name).value.blobs if damaged else {}
    return {each: error for each, error in damaged.items() if current.get(each) == blobs[each]}
