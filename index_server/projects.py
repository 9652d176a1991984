"""All that the index serves, hosted or from upstream, as the routes ask for it."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import TypeVar

from packaging.utils import NormalizedName
from packaging.version import Version

from index_server.access.callers import Caller
from index_server.catalog.distributions import identity, identity_of
from index_server.catalog.hosted import HostedProjects
from index_server.catalog.manifest import HostedFile, Manifest, StoredBlock
from index_server.errors import Forbidden, NotFound
from index_server.freshness import FreshProjects
from index_server.lanes import WRITE
from index_server.names import MARKED, NO_DIGEST
from index_server.options import Options
from index_server.storage.documents import Snapshot
from index_server.storage.interface import Store
from index_server.storage.repository import METADATA_SUFFIX, Blob
from index_server.upstream.download import UpstreamDownload
from index_server.upstream.listing import Listing, UpstreamFile
from index_server.upstream.mirror import Mirror
from tierwheel.errors import InvalidDistribution
from tierwheel.index.blocks import covers
from tierwheel.index.pages import QUARANTINED, listed_name
from tierwheel.ranking import ListedFile

T = TypeVar("T")

_NOTHING = Snapshot(Listing())
# Upstream may state any time, and a cooldown is added to it.
_FAR_FUTURE = datetime(3000, 1, 1, tzinfo=UTC)


@dataclass(slots=True)
class Project:
    name: NormalizedName
    hosted: Snapshot[Manifest]
    upstream: Snapshot[Listing] = _NOTHING
    cooldown: timedelta = timedelta()
    is_mirrored: bool = False

    @property
    def revision(self) -> tuple[str | None, ...]:
        """Changes whenever a page of the project could, but for the end of a cooldown."""
        theirs = (self.upstream.version,) if self.is_mirrored else ()
        return self.hosted.version, *theirs

    @property
    def mirrored(self) -> Listing:
        return self.upstream.value

    @property
    def stated_status(self) -> tuple[str, str]:
        """As PEP 792 has it, with the reason."""
        if block := next((block for block in self.blocks if not block.versions), None):
            return QUARANTINED, block.reason
        return self.mirrored.status, self.mirrored.status_reason

    @property
    def blocks(self) -> list[StoredBlock]:
        """With upstream's quarantine, which covers every version."""
        blocks = list(self.hosted.value.blocks)
        if quarantine := self.mirrored.quarantine:
            reason = ": ".join(filter(None, ["quarantined by upstream", quarantine.reason]))
            blocks.append(StoredBlock("", reason, quarantine.at, "upstream"))
        return blocks

    def block_of(self, version: Version) -> StoredBlock | None:
        return next((block for block in self.blocks if block.covers(version)), None)

    def refuse_if_blocked(self, version: Version) -> None:
        if block := self.block_of(version):
            raise Forbidden(
                f"{self.name}{block.versions} is blocked on this index ({block.reason}). "
                f"Use another {'version' if block.versions else 'project'}, or ask its admin"
            )

    def held_until(self, file: UpstreamFile) -> datetime | None:
        """The end of its cooldown, if that is still to come."""
        if not self.cooldown:
            return None
        arrival = min(self.mirrored.arrival_of(file), _FAR_FUTURE)
        if arrival + self.cooldown <= datetime.now(UTC):
            return None
        is_allowed = any(covers(each, Version(file.version)) for each in self.hosted.value.allowed)
        return None if is_allowed else arrival + self.cooldown

    def refuse_if_held(self, file: UpstreamFile) -> None:
        if until := self.held_until(file):
            raise Forbidden(
                f"{file.filename} is new, and this index holds it back until "
                f"{until.astimezone(UTC):%Y-%m-%d %H:%M} UTC. Use an earlier version, or have an "
                f"admin run: tierwheel allow {self.name}=={file.version}"
            )

    def next_change(self) -> float:
        """When the next file comes out of its cooldown, as `time.time` counts."""
        ends = map(self.held_until, self.mirrored.files if self.cooldown else ())
        return min((end.timestamp() for end in ends if end), default=math.inf)

    def files(self) -> list[ListedFile]:
        """Those that the pages list."""
        block_of = cache(self.block_of)
        files = [file.listed for file in self.hosted.value.live_files if not file.recalled]
        files += self._upstream_files()
        return [file for file in files if not block_of(file.name.version)]

    def _upstream_files(self) -> list[ListedFile]:
        listing = self.mirrored
        files = [listing.listed(self.name, f) for f in listing.files if not self.held_until(f)]
        # A name that was ours never comes back with upstream's bytes.
        ours = {identity(file.filename) for file in self.hosted.value.files} if files else set()
        files = [file for file in files if not ours or identity_of(file.name) not in ours]
        needs = dict(filter(None, (file.audited_original for file in self.hosted.value.files)))
        return [
            replace(file, stated_tier=needs[file.sha256]) if file.sha256 in needs else file
            for file in files
        ]


def _refuse_if_recalled(file: HostedFile) -> None:
    if file.recalled:
        raise Forbidden(f"this file was recalled ({file.yanked}). Refresh it in your lock file")


def no_such_project(name: str) -> NotFound:
    return NotFound(f"there is no project {name} here, or this token does not cover it")


class Projects:
    def __init__(self, store: Store, options: Options) -> None:
        self.store, self.options = store, options
        self.hosted = HostedProjects(store, options)
        self._manifests = FreshProjects(self.hosted.repository)
        # Told of each write, for caches that lie in front of this one.
        self.on_write: Callable[[], None] = lambda: None
        remote = self.hosted.overlays.remote
        self._mirror = Mirror(store, remote, options, self.hosted.refuse_lost) if remote else None

    async def names(self, caller: Caller) -> list[NormalizedName]:
        """Hosted projects alone: upstream's list is too large to be of use."""
        return list(filter(caller.sees, await self._manifests.names()))

    async def mirrored_names(self, caller: Caller) -> list[NormalizedName]:
        """The projects that this index has served from upstream."""
        return list(
            filter(caller.sees, await self._mirror.listings.names() if self._mirror else ())
        )

    async def manifest(self, name: NormalizedName, caller: Caller) -> Manifest:
        """A hosted project's, without a look at upstream."""
        if (hosted := await self._seen(name, caller)).version:
            return hosted.value
        raise no_such_project(name)

    async def stored(self, name: NormalizedName, caller: Caller) -> Project:
        """As the store has it, without a look at upstream. It may hold nothing."""
        return await self._joined(name, await self._seen(name, caller), Mirror.stored)

    async def find(self, name: NormalizedName, caller: Caller) -> Project:
        hosted = await self._seen(name, caller)
        is_shut = any(not block.versions for block in hosted.value.blocks)
        project = await self._joined(name, hosted, Mirror.stored if is_shut else Mirror.recent)
        if not (hosted.value.files or project.mirrored.can_serve or project.blocks):
            raise no_such_project(name)
        return project

    async def is_at(
        self, name: NormalizedName, revision: tuple[str | None, ...], caller: Caller
    ) -> bool:
        """Whether `find` would give this revision. For a large project it costs far less."""
        ours, *theirs = revision
        if not caller.sees(name) or not await self._manifests.is_at(name, ours):
            return False
        return await self._mirror.is_at(name, *theirs) if self._mirror and theirs else True

    async def locate(
        self, name: NormalizedName, digest: str, requested: str, caller: Caller
    ) -> Blob | UpstreamDownload:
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

    async def refetch(
        self, name: NormalizedName, requested: str, lost: Blob
    ) -> UpstreamDownload | None:
        """A new download of a blob that `locate` gave. None unless upstream still offers it."""
        if not self._mirror or not lost.key.startswith("upstream/"):
            return None
        filename = requested.removesuffix(METADATA_SUFFIX)
        listing = (await self._mirror.recent(name)).value
        if not (file := listing.file(filename)):
            return None
        knows_marker = filename in listing.understated  # Or `locate` would have refused.
        return self._mirror.download(name, file, requested, lost, knows_marker=knows_marker)

    async def write(self, name: NormalizedName, work: Callable[[], T]) -> T:
        """Run a blocking change of a project, and show it at once in this process."""
        try:
            return await WRITE.write(work)
        finally:
            self._manifests.forget(name)
            self.on_write()

    async def _seen(self, name: NormalizedName, caller: Caller) -> Snapshot[Manifest]:
        if not caller.sees(name):
            raise no_such_project(name)
        return await self._manifests.get(name)

    async def _joined(
        self,
        name: NormalizedName,
        hosted: Snapshot[Manifest],
        look: Callable[[Mirror, NormalizedName], Awaitable[Snapshot[Listing]]],
    ) -> Project:
        if self._mirror and hosted.value.admits_upstream and not self.options.is_reserved(name):
            listing = await look(self._mirror, name)
            return Project(name, hosted, listing, self.options.cooldown, is_mirrored=True)
        return Project(name, hosted)

    async def _locate(
        self, name: NormalizedName, hosted: Snapshot[Manifest], digest: str, requested: str
    ) -> Blob | UpstreamDownload | None:
        filename = requested.removesuffix(METADATA_SUFFIX)
        try:
            version = listed_name(filename, name).version
        except InvalidDistribution:
            return None
        Project(name, hosted).refuse_if_blocked(version)
        project = await self._joined(name, hosted, Mirror.glance)
        project.refuse_if_blocked(version)
        for file in hosted.value.files:
            if file.filename == filename:
                if file.deleted or file.content.sha256 != digest:
                    return None
                _refuse_if_recalled(file.following(hosted.value.files))
                return file.content if filename == requested else file.metadata
        if not self._mirror or not project.is_mirrored:
            return None

        cached, offered = project.mirrored.cached, project.mirrored.file(filename)
        if not offered and requested not in cached:  # A lock file skips the page.
            project = await self._joined(name, hosted, Mirror.current)
            project.refuse_if_blocked(version)
            cached, offered = project.mirrored.cached, project.mirrored.file(filename)
        knows_marker, digest = digest.endswith(MARKED), digest.removesuffix(MARKED)
        stated = offered and offered.digests.get("sha256")
        if digest not in (cached[filename].sha256 if filename in cached else stated, NO_DIGEST):
            return None
        if offered:
            project.refuse_if_held(offered)
        if not knows_marker:
            project.mirrored.refuse_if_understated(filename)
        if requested in cached:
            return cached[requested]
        if not offered or (filename != requested and offered.metadata_digests is None):
            return None
        return self._mirror.download(name, offered, requested, knows_marker=knows_marker)
