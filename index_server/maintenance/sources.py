"""Where a repair may find a blob's bytes. Each only offers candidates: the hash decides."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

from packaging.utils import NormalizedName

from index_server.catalog.distributions import inspect
from index_server.catalog.hosted import hosted_repository
from index_server.storage.interface import Chunks, Store
from index_server.storage.repository import METADATA_SUFFIX, Blob
from index_server.storage.spool import Spool, chunks_of_file
from index_server.upstream.listing import upstream_repository
from index_server.upstream.remote import Remote


class Lost(NamedTuple):
    project: NormalizedName
    # With METADATA_SUFFIX for metadata.
    name: str
    blob: Blob
    # The file that it is part of.
    whole: Blob | None


class BlobSource(Protocol):
    def candidates(self, lost: Lost) -> Iterator[Iterable[bytes]]: ...


class Backup(BlobSource):
    def __init__(self, store: Store) -> None:
        self.store = store
        self._blobs = lru_cache(maxsize=1)(self._blobs_of)

    def __str__(self) -> str:
        return str(self.store)

    def candidates(self, lost: Lost) -> Iterator[Chunks]:
        for blob in self._blobs(lost.project)[lost.blob.sha256]:
            yield self.store.chunks(blob.key)

    def _blobs_of(self, project: NormalizedName) -> dict[str, list[Blob]]:
        by_hash = defaultdict(list)
        for repository in (hosted_repository(self.store), upstream_repository(self.store)):
            for blob in repository.read(project).value.blobs.values():
                by_hash[blob.sha256].append(blob)
        return by_hash


class WheelFolder(BlobSource):
    """Its files may have any names."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_size = defaultdict(list)
        for path in filter(Path.is_file, root.rglob("*")):
            self._by_size[path.stat().st_size].append(path)

    def __str__(self) -> str:
        return str(self._root)

    def candidates(self, lost: Lost) -> Iterator[Chunks]:
        paths = sorted(self._by_size[lost.blob.size], key=lambda path: path.name != lost.name)
        return map(chunks_of_file, paths)


class Upstream(BlobSource):
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._page_of = lru_cache(maxsize=1)(remote.page_of)

    def __str__(self) -> str:
        return "upstream"

    def candidates(self, lost: Lost) -> Iterator[Chunks]:
        # The name of a private project must not be told to upstream.
        if lost.blob.key.startswith("upstream/"):
            filename = lost.name.removesuffix(METADATA_SUFFIX)
            for file in self._page_of(lost.project).files:
                if file.filename == filename:
                    yield self._download(file.url + lost.name.removeprefix(filename), lost.name)

    def _download(self, url: str, name: str) -> Chunks:
        with self._remote.download(url, name) as (_, chunks):
            yield from chunks


class OwnFiles(BlobSource):
    """Metadata is part of the file that it describes."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __str__(self) -> str:
        return "its own file"

    def candidates(self, lost: Lost) -> Iterator[list[bytes]]:
        filename = lost.name.removesuffix(METADATA_SUFFIX)
        if lost.whole and filename != lost.name:
            with Spool(self._store) as spool:
                spool.fill(lost.whole.chunks_from(self._store))
                yield [inspect(filename, spool.path, spool.sha256).metadata.content]
