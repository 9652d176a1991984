"""All that the index serves, hosted or from upstream, as the routes ask for it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from packaging.utils import NormalizedName
from packaging.version import Version

from index_server.access.callers import Caller
from index_server.catalog.distributions import identity
from index_server.catalog.hosted import HostedProjects
from index_server.catalog.manifest import Block, Manifest
from index_server.errors import Forbidden, NotFound
from index_server.freshness import FreshCache
from index_server.names import NO_DIGEST
from index_server.options import Options
from index_server.storage.documents import Snapshot
from index_server.storage.interface import Store
from index_server.storage.repository import METADATA_SUFFIX, Blob
from index_server.upstream.download import Download
from index_server.upstream.listing import Listing
from index_server.upstream.mirror import Mirror
from index_server.upstream.remote import Remote
from tierwheel.errors import InvalidDistribution
from tierwheel.ranking import ListedFile
from tierwheel.wheels.name import FileName

T = TypeVar("T")

_NO_LISTING = Snapshot(Listing())


@dataclass(slots=True)
class Project:
    name: NormalizedName
    hosted: Snapshot[Manifest]
    upstream: Snapshot[Listing]

    @property
    def revision(self) -> tuple[str | None, str | None]:
        """Changes whenever a page of the project could."""
        return self.hosted.version, self.upstream.version

    @property
    def blocks(self) -> list[Block]:
        """With upstream's quarantine, which covers every version."""
        blocks = list(self.hosted.value.blocks)
        if quarantine := self.upstream.value.quarantine:
            reason = ": ".join(filter(None, ["quarantined by upstream", quarantine.reason]))
            blocks.append(Block("", reason, quarantine.at, "upstream"))
        return blocks

    def block_of(self, version: Version) -> Block | None:
        return next((block for block in self.blocks if block.covers(version)), None)

    def refuse_if_blocked(self, version: Version) -> None:
        if block := self.block_of(version):
            raise Forbidden(
                f"{self.name}{block.versions} is blocked on this index ({block.reason}). "
                f"Use another {'version' if block.versions else 'project'}, or ask its admin"
            )

    def files(self) -> list[ListedFile]:
        """Those that the pages list."""
        block_of = cache(self.block_of)
        return [file for file in self._all_files() if not block_of(file.name.version)]

    def _all_files(self) -> list[ListedFile]:
        manifest, listing = self.hosted.value, self.upstream.value
        files = [file.listed for file in manifest.live_files]
        # A name that was ours never comes back with upstream's bytes.
        ours = {identity(file.filename) for file in manifest.files} if listing.files else set()
        return files + [
            listing.listed(file)
            for file in listing.files
            if not ours or identity(file.filename) not in ours
        ]


def no_such_project(name: str) -> NotFound:
    return NotFound(f"there is no project {name} here, or this token does not cover it")


class Projects:
    def __init__(self, store: Store, options: Options) -> None:
        self.store = store
        self.hosted = HostedProjects(
            store, reserved=options.reserved, require_audit=options.require_audit
        )
        repository = self.hosted.repository
        self._manifests = FreshCache[NormalizedName, Manifest](
            lambda name, known: asyncio.to_thread(repository.read, name, known)
        )
        self._names = FreshCache[None, list[NormalizedName]](
            lambda *_: asyncio.to_thread(lambda: Snapshot(repository.names()))
        )
        # Writes can take minutes, and must not take the threads that reads need.
        self._write_threads = ThreadPoolExecutor(16, "write")
        # Told of each write, for caches that lie in front of this one.
        self.on_write: Callable[[], None] = lambda: None
        self._mirror = None
        if options.upstream:
            self._mirror = Mirror(
                store,
                Remote(options.upstream),
                ttl=options.upstream_ttl,
                max_file_size=options.max_file_size,
            )

    async def names(self, caller: Caller) -> list[NormalizedName]:
        """Hosted projects alone: upstream's list is too large to be of use."""
        return list(filter(caller.sees, (await self._names.get(None)).value))

    async def manifest(self, name: NormalizedName, caller: Caller) -> Manifest:
        """A hosted project's, without a look at upstream."""
        if caller.sees(name) and (hosted := await self._manifests.get(name)).version:
            return hosted.value
        raise no_such_project(name)

    async def stored(self, name: NormalizedName, caller: Caller) -> Project:
        """As the store has it, without a look at upstream. It may hold nothing."""
        if not caller.sees(name):
            raise no_such_project(name)
        hosted, upstream = await self._manifests.get(name), _NO_LISTING
        if self._mirror and self.hosted.admits_upstream(name, hosted.value):
            upstream = Snapshot(await self._mirror.stored_listing(name))
        return Project(name, hosted, upstream)

    async def find(self, name: NormalizedName, caller: Caller) -> Project:
        if not caller.sees(name):
            raise no_such_project(name)
        hosted, upstream = await self._manifests.get(name), _NO_LISTING
        if self._mirror and self.hosted.admits_upstream(name, hosted.value):
            upstream = await self._mirror.listing(name)
        project = Project(name, hosted, upstream)
        if not (hosted.value.files or upstream.value.files or project.blocks):
            raise no_such_project(name)
        return project

    async def locate(
        self, name: NormalizedName, digest: str, requested: str, caller: Caller
    ) -> Blob | Download:
        """The bytes behind a file's URL, or the download that is fetching them."""
        if caller.sees(name):
            found = await self._locate(name, await self._manifests.get(name), digest, requested)
            # The link may come from a replica that has seen a newer manifest.
            found = found or await self._locate(
                name, await self._manifests.recheck(name), digest, requested
            )
            if found:
                return found
        raise NotFound("there is no such file here, or this token does not cover it")

    async def refetch(self, name: NormalizedName, requested: str, lost: Blob) -> Download | None:
        """A new download of a blob that `locate` gave. None unless upstream still offers it."""
        if not self._mirror or not lost.key.startswith("upstream/"):
            return None
        filename = requested.removesuffix(METADATA_SUFFIX)
        for file in (await self._mirror.listing(name)).value.files:
            if file.filename == filename:
                return self._mirror.download(name, file, metadata=filename != requested, lost=lost)
        return None

    async def write(self, name: NormalizedName, work: Callable[[], T]) -> T:
        """Run a blocking change of a project, and show it at once in this process."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._write_threads, work)
        finally:
            self._manifests.forget(name)
            self._names.forget(None)
            self.on_write()

    async def _locate(
        self, name: NormalizedName, hosted: Snapshot[Manifest], digest: str, requested: str
    ) -> Blob | Download | None:
        filename = requested.removesuffix(METADATA_SUFFIX)
        wants_metadata = filename != requested
        for file in hosted.value.files:
            if file.filename == filename:
                if file.deleted or file.content.sha256 != digest:
                    return None
                Project(name, hosted, _NO_LISTING).refuse_if_blocked(Version(file.version))
                return file.metadata if wants_metadata else file.content
        if not self._mirror or not self.hosted.admits_upstream(name, hosted.value):
            return None

        with suppress(InvalidDistribution):
            Project(name, hosted, _NO_LISTING).refuse_if_blocked(FileName.parse(filename).version)
        listing = await self._mirror.stored_listing(name)
        content = listing.cached.get(filename)
        if content and digest in (content.sha256, NO_DIGEST) and requested in listing.cached:
            return listing.cached[requested]
        # A lock file skips the page, and upstream's links may expire.
        listing = (await self._mirror.listing(name)).value
        for offered in listing.files:
            if offered.filename == filename:
                if digest not in (listing.listed(offered).sha256, NO_DIGEST):
                    return None
                if wants_metadata and offered.metadata_digests is None:
                    return None
                return listing.cached.get(requested) or self._mirror.download(
                    name, offered, metadata=wants_metadata
                )
        self._mirror.check_current(name)
        return None
