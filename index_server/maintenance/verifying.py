"""Reads every blob of a store back, and compares it with what its document says."""

from dataclasses import dataclass, field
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


@dataclass
class Verification(Problems):
    projects: int = 0
    blobs: int = 0
    bytes: int = 0
    # Blobs but no manifest: a first publish that failed or is running, or a manifest that is lost.
    without_manifest: list[NormalizedName] = field(default_factory=list)


def verify(store: Store) -> Verification:
    found = Verification()
    check_access(store, found)
    hosted = hosted_repository(store)
    for repository in (hosted, upstream_repository(store)):
        for name in repository.names():
            progress(f"verifying {repository.blob_prefix}{name}")
            found.projects += 1
            with found.noting_problems():
                _verify_project(repository, name, found)
    found.without_manifest = without_manifest(hosted)
    return found


def check_access(store: Store, outcome: Problems) -> None:
    for table in (Tokens(store), Trust(store)):
        with outcome.noting_problems():
            table.read()


def without_manifest(hosted: Repository[Any]) -> list[NormalizedName]:
    owners = {hosted.owner_of(entry.key) for entry in hosted.store.entries(hosted.blob_prefix)}
    return sorted(set(filter(None, owners)) - set(hosted.names()))


def damaged_blobs(
    repository: Repository[Any], name: NormalizedName, blobs: dict[str, Blob]
) -> list[tuple[str, Blob, DamagedBlob]]:
    damaged = []
    for filename, blob in blobs.items():
        try:
            blob.check(repository.store)
        except DamagedBlob as error:
            damaged.append((filename, blob, error))
    # A file may have been deleted and collected, or fetched again, since the document was read.
    current = repository.read(name).value.blobs if damaged else {}
    return [each for each in damaged if current.get(each[0]) == each[1]]


def _verify_project(repository: Repository[Any], name: NormalizedName, found: Verification) -> None:
    blobs = repository.read(name).value.blobs
    found.blobs += len(blobs)
    found.bytes += sum(blob.size for blob in blobs.values())
    for filename, _, error in damaged_blobs(repository, name, blobs):
        found.problems.append(f"{filename}: {error}")
