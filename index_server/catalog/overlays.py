"""Whether upstream's files are served beside a project's own: by someone's choice, or by hash.

A marker is only its publisher's word. So the index opens a name by itself only where every file
that it ever hosted comes from upstream: one forged wheel cannot speak for a private project.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache

from packaging.utils import NormalizedName

from index_server.catalog.changes import record
from index_server.catalog.manifest import Action, HostedFile, Manifest
from index_server.errors import Conflict, Forbidden, UpstreamFailed
from index_server.names import CLIENT
from index_server.options import Options
from index_server.storage.interface import Store
from index_server.upstream.listing import UpstreamFile, upstream_repository
from index_server.upstream.remote import Remote

# How `build` names a source that is no file of any index.
_OWN_TREE = re.compile(r"folder$|git[@+]")
_NOT_HOSTED_YET = datetime.max.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Origin:
    """What a file says of where it came from."""

    filename: str
    sha256: str
    # As in its marker.
    source: str | None = None
    source_sha256: str | None = None

    @property
    def may_be_public(self) -> bool:
        return bool(self.source_sha256) and not _OWN_TREE.match(self.source or "")


@dataclass(frozen=True)
class Publisher:
    name: str
    # What it asks of the overlay. None leaves that to the index.
    overlay: bool | None = None
    # A token that was minted for a CI job, which must not open a private name.
    is_minted: bool = False


class Overlays:
    def __init__(self, store: Store, options: Options) -> None:
        self.listings, self._options = upstream_repository(store), options
        # The mirror shares it, so that a pause which upstream asks for holds for both.
        self.remote = Remote(options.upstream) if options.upstream else None

    def settle(
        self, project: NormalizedName, manifest: Manifest, new: Sequence[Origin], by: Publisher
    ) -> Manifest:
        """The manifest with the overlay that it has once the `new` files join it."""
        if by.overlay and self._options.is_reserved(project):
            way_out = "" if project == CLIENT else ", or change the index's --reserve"
            raise Conflict(
                f"{project} is reserved, so nothing of it comes from upstream. "
                f"Leave the overlay off{way_out}"
            )
        if manifest.overlay_is_chosen and by.overlay in (None, manifest.overlay):
            return manifest
        if by.is_minted and manifest.overlay_is_chosen:
            raise needs_a_person(project, by, "someone has chosen otherwise")
        if by.overlay is False or (by.overlay and not by.is_minted):
            return record(manifest, by.name, _switch(by.overlay))
        if self._options.has_upstream(project):
            return self._inferred(project, manifest, new, by)
        if new and manifest.overlay is None and self._is_served(project, manifest):
            raise _must_choose(project, new[0])
        return manifest

    def hidden(self, project: NormalizedName, manifest: Manifest) -> Sequence[UpstreamFile]:
        """Upstream's files, if they are not served though a hosted file was made from one."""
        files = {_origin_of(file): file.uploaded_at for file in manifest.live_files}
        if manifest.overlay or not self._options.has_upstream(project):
            return ()
        page = self._page_of(project) if any(file.may_be_public for file in files) else ()
        is_public = len(self._not_among(page, files)) < len(files)
        return [file for file in page if is_public and file.yanked is None]

    def _is_served(self, project: NormalizedName, manifest: Manifest) -> bool:
        """Whether hosts get this name from upstream."""
        is_open = manifest.admits_upstream and not self._options.is_reserved(project)
        return is_open and self.listings.read(project).version is not None

    def _inferred(
        self, project: NormalizedName, manifest: Manifest, new: Sequence[Origin], by: Publisher
    ) -> Manifest:
        files = dict.fromkeys(new, _NOT_HOSTED_YET)
        if manifest.overlay is None:
            files |= {_origin_of(file): file.uploaded_at for file in manifest.files}
        # Upstream is not told of a name that nothing ties to it.
        asks = manifest.overlay is None and any(file.may_be_public for file in files)
        own = self._not_from_upstream(project, files) if asks or manifest.overlay else [*files]
        if by.overlay and (own or not (asks or manifest.overlay)):
            raise needs_a_person(project, by, "not all its files were made from upstream's")
        is_mixed = manifest.overlay or (len(own) < len(files) and not manifest.files)
        if own and (is_mixed or self._is_served(project, manifest)):
            raise _must_choose(project, own[0])
        if not asks:
            return manifest
        return record(manifest, by.name, _switch(not own), ((own or [*files])[0].filename,))

    def _not_from_upstream(
        self, project: NormalizedName, files: Mapping[Origin, datetime]
    ) -> list[Origin]:
        known = self.listings.read(project).value.files
        try:
            return self._not_among(known, files) and self._not_among(self._page_of(project), files)
        except UpstreamFailed as error:
            raise UpstreamFailed(
                f"the index could not tell whether {project} is a public project: {error}. "
                f"If it is private, run `tierwheel overlay {project} --off`"
            ) from error

    def _page_of(self, project: NormalizedName) -> list[UpstreamFile]:
        """Nothing is stored, so a private name does not come to count as served from upstream."""
        assert self.remote
        absent = self.listings.read(project).value.statuses_of_absence(self._options)
        return list(map(UpstreamFile.of, self.remote.page_of(project, absent).files))

    def _not_among(
        self, page: Sequence[UpstreamFile], files: Mapping[Origin, datetime]
    ) -> list[Origin]:
        assert self.remote
        download = cache(self.remote.sha256_of)

        def gave(theirs: UpstreamFile, ours: Origin) -> bool:
            # Whoever can read a private file could have copied it there afterwards.
            if theirs.uploaded_at and theirs.uploaded_at > files[ours]:
                return False
            hashes = {ours.filename: ours.sha256, ours.source: ours.source_sha256}
            if stated := theirs.digests.get("sha256"):
                return stated in hashes.values()
            name = theirs.filename
            return name in hashes and download(theirs.url, name) == hashes[name]

        return [ours for ours in files if not any(gave(theirs, ours) for theirs in page)]


def _origin_of(file: HostedFile) -> Origin:
    source, sha256 = ((file.marker or {}).get(key) for key in ("source", "source_sha256"))
    return Origin(file.filename, file.content.sha256, source, sha256)


def _switch(enabled: bool | None) -> Action:
    return Action.OVERLAY_ON if enabled else Action.OVERLAY_OFF


def _must_choose(project: NormalizedName, own: Origin) -> Conflict:
    return Conflict(
        f"upstream has {project} too, and nothing shows that {own.filename} was made from it. "
        f"If they are one project, run `tierwheel overlay {project}`; to serve your files alone, "
        f"`tierwheel overlay {project} --off`"
    )


def needs_a_person(project: NormalizedName, by: Publisher, why: str) -> Forbidden:
    state, flag = ("on", "") if by.overlay else ("off", " --off")
    return Forbidden(
        f"a CI job's token cannot turn the overlay of {project} {state}, since {why}. "
        f"Leave out the flag, or run this with a publish token: tierwheel overlay {project}{flag}"
    )
