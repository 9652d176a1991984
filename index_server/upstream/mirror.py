"""Keeps upstream's pages and files in the store, and serves from there when upstream is down."""

import asyncio
import io
import logging
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from cachetools import TLRUCache
from packaging.utils import NormalizedName

from index_server.errors import Damaged, ServerError
from index_server.freshness import FreshCache, FreshDocuments
from index_server.options import Options
from index_server.storage.documents import Snapshot
from index_server.storage.interface import LostRace, Store
from index_server.storage.repository import METADATA_SUFFIX, Blob
from index_server.storage.spool import Spool
from index_server.upstream.download import Download, Wanted, in_turn
from index_server.upstream.listing import Listing, UpstreamFile, upstream_repository
from index_server.upstream.markers import StoredFile, marked_tier
from index_server.upstream.notes import Notebook, Notes, is_old_sdist
from index_server.upstream.refresh import Refresh
from index_server.upstream.remote import Remote
from tierwheel.tiers import TIER_BY_NAME, Tier
from tierwheel.wheels.metadata import MAX_METADATA_BYTES

RETRY_SECONDS = 30
PAGE_THREADS = FILE_THREADS = 32

logger = logging.getLogger(__name__)


class Mirrored(NamedTuple):
    listing: Snapshot[Listing] = Snapshot(Listing())
    notes: Snapshot[Notes] = Snapshot(Notes())

    @property
    def files(self) -> tuple[UpstreamFile, ...]:
        return self.listing.value.files + self.notes.value.old_sdists

    @property
    def can_serve(self) -> bool:
        return bool(self.files or self.listing.value.quarantine)

    def file(self, filename: str) -> UpstreamFile | None:
        return next((file for file in self.files if file.filename == filename), None)


class Mirror:
    def __init__(self, store: Store, remote: Remote, options: Options) -> None:
        self._repository, self._notebook = upstream_repository(store), Notebook(store)
        self._store, self._remote, self._options = store, remote, options
        self._listings = FreshDocuments[NormalizedName, Listing](
            lambda project, known: asyncio.to_thread(self._repository.read, project, known)
        )
        self._notes = FreshDocuments[NormalizedName, Notes](
            lambda project, known: asyncio.to_thread(self._notebook.read, project, known)
        )
        self._names = FreshCache[None, list[NormalizedName]](
            lambda *_: asyncio.to_thread(lambda: Snapshot(self._repository.names()))
        )
        # Projects that need no new look at upstream yet: the seconds of rest, and the last failure.
        self._resting: TLRUCache[NormalizedName, tuple[float, ServerError | None]] = TLRUCache(
            50_000, lambda _, rest, now: now + rest[0]
        )
        self._refreshes: dict[NormalizedName, Refresh] = {}
        self._downloads: dict[Hashable, Download] = {}
        # A slow upstream must not take the threads that hosted projects need.
        self._page_threads = ThreadPoolExecutor(PAGE_THREADS, "upstream-page")
        self._file_threads = ThreadPoolExecutor(FILE_THREADS, "upstream-file")

    async def names(self) -> list[NormalizedName]:
        return (await self._names.get(None)).value

    async def stored(self, project: NormalizedName) -> Mirrored:
        return Mirrored(await self._listings.get(project), await self._notes.get(project))

    async def is_at(self, project: NormalizedName, listing: str | None, notes: str | None) -> bool:
        """Whether `recent` would give these versions."""
        return (
            project in self._resting
            and await self._listings.is_at(project, listing)
            and await self._notes.is_at(project, notes)
        )

    async def recent(self, project: NormalizedName) -> Mirrored:
        """Upstream's page, or the last one seen if upstream fails or is slow."""
        if refresh := self._refresh_if_due(project):
            can_serve = (await self.stored(project)).can_serve
            await (refresh.wait_briefly() if can_serve else refresh.wait())
        return await self.stored(project)

    async def glance(self, project: NormalizedName) -> Mirrored:
        """For bytes that are in the store, which only a quarantine can keep from being served."""
        if (await self._listings.get(project)).version and (
            refresh := self._refresh_if_due(project)
        ):
            await refresh.wait_briefly()
        return await self.stored(project)

    async def current(self, project: NormalizedName) -> Mirrored:
        """Upstream's page, or an error: an old page cannot tell that a file does not exist."""
        if refresh := self._refresh_if_due(project):
            await refresh.wait()
        elif error := self._resting.get(project, (0, None))[1]:
            raise error.with_traceback(None)
        return await self.stored(project)

    def download(
        self,
        project: NormalizedName,
        file: UpstreamFile,
        *,
        metadata: bool,
        lost: Blob | None = None,
    ) -> Download:
        """Start a download, or join the one that is running. It must match the hash of `lost`."""
        key = (project, file.filename, metadata, lost)
        if key in self._downloads:
            return self._downloads[key]
        wanted = Wanted(file.filename, file.url, file.digests, self._options.max_file_size)
        if metadata:
            name, url = file.filename + METADATA_SUFFIX, file.url + METADATA_SUFFIX
            wanted = Wanted(name, url, file.metadata_digests or {}, MAX_METADATA_BYTES)
        elif file.metadata_digests is not None:
            # The page promises metadata, so without it the wheel would not install in an outage.
            self.download(project, file, metadata=True)
        if lost:
            wanted = Wanted(
                wanted.name, wanted.url, {"sha256": lost.sha256}, lost.size, is_known=True
            )
        work = partial(self._fetch, project, wanted, lost)
        download = Download(wanted.name, work, self._file_threads)
        self._downloads[key] = download

        def finish(stored: asyncio.Future[Blob]) -> None:
            del self._downloads[key]
            self._listings.forget(project)
            if not stored.cancelled() and stored.exception():
                logger.warning("%s", stored.exception())

        download.stored.add_done_callback(finish)
        return download

    def _refresh_if_due(self, project: NormalizedName) -> Refresh | None:
        if project not in self._resting and project not in self._refreshes:
            self._refreshes[project] = Refresh(project, self._refresh)
        return self._refreshes.get(project)

    async def _refresh(
        self, project: NormalizedName, on_arrival: Callable[[], None]
    ) -> ServerError | None:
        ttl = self._options.upstream_ttl
        try:
            work = partial(self._store_page, project, on_arrival)
            await in_turn(self._page_threads, work, f"the page of {project}")
        except ServerError as error:
            with suppress(ServerError):
                if (await self.stored(project)).can_serve:
                    logger.warning("%s: its last page is served, since %s", project, error)
                    self._resting[project] = min(ttl, RETRY_SECONDS), error
            return error
        else:
            self._resting[project] = ttl, None
            return None
        finally:
            self._listings.forget(project)
            self._notes.forget(project)
            del self._refreshes[project]

    def _store_page(self, project: NormalizedName, on_arrival: Callable[[], None]) -> None:
        before = self._repository.read(project).value
        # For a project that it once had, a 403 is more likely a password that has expired.
        takes_403 = self._options.upstream_403_means_absent and not before.files
        page = self._remote.page_of(project, (403, 404) if takes_403 else (404,), on_arrival)
        files = [UpstreamFile.of(file, file.url) for file in page.files]
        usual = tuple(file for file in files if not is_old_sdist(file, project))
        # The listing goes first, since a quarantine must not wait for anything.
        self._repository.update(
            project, lambda old: old.listing(usual, page).marking(self._marked_tiers(old))
        )
        if files and not usual:
            with suppress(LostRace):  # Even an empty listing says that the name has been served.
                self._store.swap(self._repository.key(project), b"{}", None)
        self._notebook.take(project, page, files, before)

    def _fetch(
        self, project: NormalizedName, wanted: Wanted, lost: Blob | None, download: Download
    ) -> Blob:
        seen = self._repository.read(project).value
        if (known := seen.cached.get(wanted.name)) and not (lost and lost.key == known.key):
            return known  # Another process was quicker.
        with Spool(self._store) as spool:
            download.receive(self._remote, wanted, spool)
            is_wheel = wanted.name.endswith(".whl")
            tiers = {wanted.name: marked_tier(io.FileIO(spool.path))} if is_wheel else {}
            blob = self._repository.put(project, spool.path, spool.sha256)

        def keep(old: Listing) -> Listing:
            return old.caching(wanted.name, blob, lost).marking(tiers)

        return self._repository.commit(project, seen, keep).cached[wanted.name]

    def _marked_tiers(self, listing: Listing) -> dict[str, Tier]:
        """Of the cached wheels. One that an earlier release cached is read now, once."""
        known = {file.filename: TIER_BY_NAME.get(file.tier or "") for file in listing.files}
        tiers = {}
        for name, blob in listing.cached.items():
            with suppress(Damaged):  # Its download says so, and the other files are still served.
                if name.endswith(".whl"):
                    tiers[name] = known.get(name) or marked_tier(StoredFile(self._store, blob))
        return tiers
