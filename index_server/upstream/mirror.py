"""Keeps upstream's pages and files in the store, and serves from there when upstream is down."""

import asyncio
import io
import logging
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from cachetools import TLRUCache
from msgspec.structs import replace
from packaging.utils import NormalizedName

from index_server.errors import Damaged, DiskFull, Unavailable, UpstreamFailed
from index_server.freshness import FreshCache
from index_server.storage.documents import Snapshot
from index_server.storage.interface import Store
from index_server.storage.repository import METADATA_SUFFIX, Blob
from index_server.storage.spool import Spool
from index_server.upstream.download import Download, Wanted
from index_server.upstream.listing import Listing, UpstreamFile, upstream_repository
from index_server.upstream.markers import StoredFile, marked_tier
from index_server.upstream.remote import Remote
from tierwheel.tiers import TIER_BY_NAME, Tier
from tierwheel.wheels.metadata import MAX_METADATA_BYTES

RETRY_SECONDS = 30

logger = logging.getLogger(__name__)


class Mirror:
    def __init__(self, store: Store, remote: Remote, *, ttl: float, max_file_size: int) -> None:
        self._repository = upstream_repository(store)
        self._store, self._remote = store, remote
        self._ttl = ttl
        self._max_file_size = max_file_size
        self._listings = FreshCache(self._load)
        # Projects that need no new look at upstream yet, each with its seconds of rest.
        self._resting: TLRUCache[NormalizedName, float] = TLRUCache(
            50_000, lambda _, seconds, now: now + seconds
        )
        self._outdated: set[NormalizedName] = set()
        self._refreshes: dict[NormalizedName, asyncio.Task[None]] = {}
        self._downloads: dict[Hashable, Download] = {}
        # A slow upstream must not take the threads that hosted projects need.
        self._page_threads = ThreadPoolExecutor(32, "upstream-page")
        self._file_threads = ThreadPoolExecutor(32, "upstream-file")

    async def listing(self, project: NormalizedName) -> Snapshot[Listing]:
        """Upstream's page, or the last one seen if upstream fails."""
        if project not in self._resting:
            if project not in self._refreshes:
                task = self._refreshes[project] = asyncio.create_task(self._refresh(project))
                task.add_done_callback(lambda _: self._refreshes.pop(project))
            await asyncio.shield(self._refreshes[project])
        return await self._listings.get(project)

    async def stored_listing(self, project: NormalizedName) -> Listing:
        return (await self._listings.get(project)).value

    def check_current(self, project: NormalizedName) -> None:
        """An old page cannot tell that a file does not exist."""
        if project in self._outdated:
            raise UpstreamFailed(
                f"the page of {project} cannot be refreshed from upstream, and the last one does "
                "not list this file. Try again; the index's log has the cause"
            )

    def download(
        self,
        project: NormalizedName,
        file: UpstreamFile,
        *,
        metadata: bool,
        lost: Blob | None = None,
    ) -> Download:
        """Start a download, or join the one that is running. It must match the hash of `lost`."""
        key = (project, file.filename, metadata)
        if key in self._downloads:
            return self._downloads[key]
        wanted = Wanted(file.filename, file.url, file.digests, self._max_file_size)
        if metadata:
            name, url = file.filename + METADATA_SUFFIX, file.url + METADATA_SUFFIX
            wanted = Wanted(name, url, file.metadata_digests or {}, MAX_METADATA_BYTES)
        elif file.metadata_digests is not None:
            # The page promises metadata, so without it the wheel would not install in an outage.
            self.download(project, file, metadata=True)
        if lost:
            wanted = Wanted(wanted.name, wanted.url, {"sha256": lost.sha256}, lost.size)
        download = Download(partial(self._fetch, project, wanted, lost), self._file_threads)
        self._downloads[key] = download

        def finish(stored: asyncio.Future[Blob]) -> None:
            del self._downloads[key]
            self._listings.forget(project)
            if not stored.cancelled() and stored.exception():
                logger.warning("%s", stored.exception())

        download.stored.add_done_callback(finish)
        return download

    async def _load(
        self, project: NormalizedName, known: Snapshot[Listing] | None
    ) -> Snapshot[Listing]:
        return await asyncio.to_thread(self._repository.read, project, known)

    async def _refresh(self, project: NormalizedName) -> None:
        def fetch_page() -> None:
            files = tuple(self._remote.files_of(project))
            self._repository.update(
                project, lambda old: replace(old, files=files).marking(self._marked_tiers(old))
            )

        try:
            await asyncio.get_running_loop().run_in_executor(self._page_threads, fetch_page)
        except (UpstreamFailed, DiskFull, Unavailable) as error:
            if not (await self.stored_listing(project)).files:
                raise
            logger.warning("%s: its last page is served, since %s", project, error)
            self._outdated.add(project)
            self._resting[project] = min(self._ttl, RETRY_SECONDS)
        else:
            self._listings.forget(project)
            self._outdated.discard(project)
            self._resting[project] = self._ttl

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
            kept = old.recaching(wanted.name, lost or blob, blob)
            return kept.marking(tiers)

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
