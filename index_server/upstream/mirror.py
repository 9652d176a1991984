"""Keeps upstream's pages and files in the store, and serves from there when upstream is down."""

import io
import logging
from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from time import monotonic
from typing import NamedTuple, TypeVar

from packaging.utils import NormalizedName

from index_server.cache import ENTRY_BYTES, Cache, Flight
from index_server.errors import ServerError, UpstreamFailed
from index_server.freshness import FreshProjects
from index_server.lanes import UPSTREAM_FILE, UPSTREAM_PAGE, Lane
from index_server.options import Options
from index_server.storage.documents import Snapshot
from index_server.storage.interface import Store
from index_server.storage.repository import METADATA_SUFFIX, Blob
from index_server.storage.spool import Spool
from index_server.upstream.download import UpstreamDownload, WantedFile, marked_tier
from index_server.upstream.listing import Listing, UpstreamFile, upstream_repository
from index_server.upstream.remote import Remote
from index_server.upstream.usage import note_origin

T = TypeVar("T")

# From the start of a look. Then callers get the stored page, and the look goes on without them.
PATIENCE_SECONDS = 1.0
# The same if upstream has answered by then: a large page takes a while to read and store.
STORING_SECONDS = 5.0
# For a caller to whom the stored page is of no use. pip gives up after 15.
WAIT_SECONDS = 12.0
RETRY_SECONDS = 30
# How long work may wait for a thread, while upstream keeps all of them busy.
QUEUE_SECONDS = 60.0

logger = logging.getLogger(__name__)


class _Rest(NamedTuple):
    """How a look at upstream ended. There is no new one until the rest is over."""

    until: float
    error: ServerError | None = None


class _Look(Flight[_Rest]):
    def __init__(self, work: Callable[["_Look"], Awaitable[_Rest]]) -> None:
        self._patience = PATIENCE_SECONDS
        super().__init__(work(self))

    def note_arrival(self) -> None:
        self._patience = STORING_SECONDS

    async def wait_briefly(self) -> None:
        while not self.task.done() and (left := self.started + self._patience - monotonic()) > 0:
            await self.ends_within(left)


class Mirror:
    def __init__(
        self, store: Store, remote: Remote, options: Options, vet: Callable[[NormalizedName], None]
    ) -> None:
        """`vet` may refuse a name, before upstream is asked for one that it has not given yet."""
        self._vet = vet
        self._repository = upstream_repository(store)
        self._store, self._remote, self._options = store, remote, options
        self.listings = FreshProjects(self._repository)
        self._looks = Cache[NormalizedName, _Rest](50_000 * ENTRY_BYTES)
        self._downloads = Cache[Hashable, Blob]()
        self._has_noted_origin = False

    async def stored(self, project: NormalizedName) -> Snapshot[Listing]:
        return await self.listings.get(project)

    async def is_at(self, project: NormalizedName, version: str | None) -> bool:
        """Whether `recent` would give this version."""
        return bool(self._rest_of(project)) and await self.listings.is_at(project, version)

    async def recent(self, project: NormalizedName) -> Snapshot[Listing]:
        """Upstream's page, or the last one seen if upstream fails or is slow."""
        if not self._rest_of(project):
            if not (await self.stored(project)).value.can_serve:
                return await self.current(project)
            return await self.glance(project)
        return await self.stored(project)

    async def glance(self, project: NormalizedName) -> Snapshot[Listing]:
        """For bytes that are in the store, which only a quarantine can keep from being served."""
        if (await self.stored(project)).version and not self._rest_of(project):
            await self._look_at(project).wait_briefly()
        return await self.stored(project)

    async def current(self, project: NormalizedName) -> Snapshot[Listing]:
        """Upstream's page, or an error: an old page cannot tell that a file does not exist."""
        if not (rest := self._rest_of(project)):
            look = self._look_at(project)
            if not await look.ends_within(WAIT_SECONDS):
                raise UpstreamFailed(
                    f"upstream did not give the page of {project} within {WAIT_SECONDS:g} "
                    "seconds. Try again"
                )
            rest = look.task.result()
        if rest.error:
            raise rest.error.with_traceback(None)
        return await self.stored(project)

    def download(
        self,
        project: NormalizedName,
        file: UpstreamFile,
        name: str,
        lost: Blob | None = None,
        *,
        knows_marker: bool = False,
    ) -> UpstreamDownload:
        """Start the download of a file or its metadata, or join the one that is running.

        A wheel that proves understated is kept, but only a caller who `knows_marker` gets it.
        """
        wanted = WantedFile.of(file, name, self._options.max_file_size, lost)

        def launch() -> UpstreamDownload:
            if name == file.filename and file.metadata_digests is not None:
                # The page promises metadata, so in an outage the wheel would need it to install.
                self.download(project, file, name + METADATA_SUFFIX)
            return UpstreamDownload(partial(self._download, project, wanted, knows_marker))

        return self._downloads.start((project, name, lost, knows_marker), launch)

    def _rest_of(self, project: NormalizedName) -> _Rest | None:
        rest = self._looks.peek(project)
        return rest if rest and rest.until > monotonic() else None

    def _look_at(self, project: NormalizedName) -> _Look:
        return self._looks.start(project, lambda: _Look(partial(self._refresh, project)))

    async def _refresh(self, project: NormalizedName, look: _Look) -> _Rest:
        ttl = self._options.upstream_ttl
        try:
            work = partial(self._store_page, project, look)
            await _in_turn(UPSTREAM_PAGE, work, f"the page of {project}")
        except ServerError as error:
            if not (await self.stored(project)).value.can_serve:
                raise
            logger.warning("%s: its last page is served, since %s", project, error)
            return _Rest(monotonic() + min(ttl, RETRY_SECONDS), error)
        finally:
            self.listings.forget(project)
        return _Rest(monotonic() + ttl)

    def _store_page(self, project: NormalizedName, look: _Look) -> None:
        if not (known := self._repository.read(project).value).can_serve:
            self._vet(project)
        absent = known.statuses_of_absence(self._options)
        page = self._remote.page_of(project, absent, look.note_arrival)
        self._repository.update(project, lambda old: old.showing(page))
        if page.files and not self._has_noted_origin:
            note_origin(self._store, self._remote.url)
            self._has_noted_origin = True

    async def _download(
        self,
        project: NormalizedName,
        wanted: WantedFile,
        knows_marker: bool,
        download: UpstreamDownload,
    ) -> Blob:
        try:
            work = partial(self._store_file, project, wanted, download)
            listing = await _in_turn(UPSTREAM_FILE, work, wanted.name)
            if not knows_marker:
                listing.refuse_if_understated(wanted.name)
            return listing.cached[wanted.name]
        except Exception as error:
            logger.warning("%s", error)  # Nobody may be waiting for it.
            raise
        finally:
            self.listings.forget(project)

    def _store_file(
        self, project: NormalizedName, wanted: WantedFile, download: UpstreamDownload
    ) -> Listing:
        seen, name, lost = self._repository.read(project), wanted.name, wanted.lost
        if (known := seen.value.cached.get(name)) and not (lost and lost.key == known.key):
            return seen.value  # Another process was quicker.
        with Spool(self._store) as spool:
            download.receive(self._remote, wanted, spool)
            tier = marked_tier(io.FileIO(spool.path)) if name.endswith(".whl") else None
            blob = self._repository.put(project, spool.path, spool.sha256)

        def keep(listing: Listing) -> Listing:
            listing = listing.caching(name, blob, lost)
            is_ours = listing.cached[name].sha256 == blob.sha256
            return listing.marking(project, wanted.file, tier) if tier and is_ours else listing

        return self._repository.commit(project, seen, keep)


async def _in_turn(lane: Lane, work: Callable[[], T], subject: str) -> T:
    refusal = UpstreamFailed(f"upstream is too slow, and {subject} got no turn. Try again")
    return await lane.in_turn(work, QUEUE_SECONDS, refusal)
