"""Reads every blob of a store back, and compares it with what its document says."""

from dataclasses import dataclass, field
from typing import Any

from packaging.utils import NormalizedName

from index_server.access.tokens import Tokens
from index_server.access.trust import Trust
from index_server.catalog.hosted import hosted_repository
from index_server.errors import Damaged
from index_server.maintenance.outcome import Outcome
from index_server.storage.interface import Store
from index_server.storage.repository import Repository
from index_server.upstream.listing import upstream_repository
from tierwheel.console import progress


@dataclass
class Verification(Outcome):
    projects: int = 0
    blobs: int = 0
    bytes: int = 0
    # Blobs but no manifest: a first publish that failed or is running, or a manifest that is lost.
    without_manifest: list[str] = field(default_factory=list)


def verify(store: Store) -> Verification:
    found = Verification()
    with found.noting_problems():
        Tokens(store).read()
    with found.noting_problems():
        Trust(store).read()
    hosted = hosted_repository(store)
    for repository in (hosted, upstream_repository(store)):
        for name in repository.names():
            progress(f"verifying {repository.blob_prefix}{name}")
            found.projects += 1
            with found.noting_problems():
                _verify_project(repository, name, found)
    owners = {hosted.owner_of(entry.key) for entry in store.entries(hosted.blob_prefix)}
    found.without_manifest = sorted(set(filter(None, owners)) - set(hosted.names()))
    return found


def _verify_project(repository: Repository[Any], name: NormalizedName, found: Verification) -> None:
    for filename, blob in repository.read(name).value.blobs.items():
        found.blobs += 1
        found.bytes += blob.size
        try:
            for _ in blob.chunks_from(repository.store):
                pass
        except Damaged as error:
            # A file may have been deleted and collected since the document was read.
            if filename in repository.read(name).value.blobs:
                found.problems.append(f"{filename}: {error}")
