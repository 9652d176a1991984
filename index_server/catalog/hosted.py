"""Publishing: blobs first, then the one swap of the manifest that makes them all appear."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial

from packaging.utils import NormalizedName
from packaging.version import Version

from index_server.catalog import admission, changes
from index_server.catalog.distributions import Distribution
from index_server.catalog.manifest import Action, HostedFile, Manifest
from index_server.catalog.overlays import Overlays, Publisher
from index_server.errors import BadRequest, Damaged
from index_server.lanes import METADATA
from index_server.options import Options
from index_server.storage.interface import Store
from index_server.storage.repository import Repository
from index_server.storage.spool import chunks_of_file
from tierwheel.wheels.name import MAX_REBUILD

MAX_SUMMARY_LENGTH = 512


def hosted_repository(store: Store) -> Repository[Manifest]:
    return Repository(store, Manifest())


class HostedProjects:
    def __init__(self, store: Store, options: Options) -> None:
        self.repository = hosted_repository(store)
        self.overlays = Overlays(store, options)
        self._options = options

    def publish(self, uploads: Sequence[Distribution], publisher: Publisher) -> list[str]:
        """Commit one project's files, all or none. Returns the names of those that are new."""
        project, by = _only_project(uploads), publisher.name

        def admit(manifest: Manifest) -> tuple[Manifest, list[Distribution]]:
            fresh = admission.new_among(manifest, uploads, self._options)
            origins = [upload.origin for upload in fresh]
            manifest = self.overlays.settle(project, manifest, origins, publisher)
            if manifest.overlay:
                admission.check_not_served(self.overlays.listings.read(project).value.cached, fresh)
            return manifest, fresh

        read = self.repository.take_written(project) or self.repository.read(project)
        admitted = admit(read.value)
        self._heal(read.value, uploads)
        stored = {upload.filename: self._store(upload, by) for upload in admitted[1]}

        def commit(manifest: Manifest) -> Manifest:
            # Another publish may have come first, so the rules run again.
            manifest, fresh = admitted if manifest == read.value else admit(manifest)
            return _join_releases(manifest, [stored[upload.filename] for upload in fresh], by)

        kept = self.repository.commit(project, read, commit).blobs
        return [name for name, file in stored.items() if kept.get(name) == file.content]

    def refuse_lost(self, project: NormalizedName) -> None:
        """With no manifest a name counts as upstream's, where a stranger may own it."""
        if self.repository.stored(project) and not self.repository.read(project).version:
            raise Damaged(
                f"{project} has files in the store but no manifest. If its first publish is "
                "running, wait; if that failed, publish it again. Otherwise the manifest is lost"
            )

    def _heal(self, manifest: Manifest, uploads: Sequence[Distribution]) -> None:
        """A file that is published again replaces the store's copy, if that is damaged."""
        store, again = self.repository.store, {upload.sha256: upload for upload in uploads}
        for file in manifest.files:
            if not file.deleted and (upload := again.pop(file.content.sha256, None)):
                if not file.metadata.is_whole(store):
                    self.repository.restore(file.metadata, [upload.metadata.content])
                if not file.content.is_whole(store):
                    self.repository.restore(file.content, chunks_of_file(upload.path))

    def _store(self, upload: Distribution, by: str) -> HostedFile:
        put_metadata = partial(
            self.repository.put_chunks, upload.project, [upload.metadata.content]
        )
        with METADATA.meanwhile(put_metadata) as metadata:
            content = self.repository.put(upload.project, upload.path, upload.sha256)
        return HostedFile(
            filename=upload.filename,
            version=str(upload.version),
            tier=upload.tier.name,
            metadata=metadata.result(),
            content=content,
            uploaded_at=datetime.now(UTC),
            uploaded_by=by,
            summary=upload.metadata.summary[:MAX_SUMMARY_LENGTH],
            requires_python=upload.metadata.requires_python,
            requires_dist=upload.metadata.requires_dist,
            extras=upload.metadata.extras,
            marker=upload.marker.to_json() if upload.marker else None,
        )


def _join_releases(manifest: Manifest, files: Sequence[HostedFile], by: str) -> Manifest:
    """A late CI job must not bring back a release that was yanked as a whole."""
    earlier = defaultdict(list)
    for file in manifest.live_files:
        if not file.recalled:  # A recall is of builds, and the next one is meant to replace them.
            earlier[Version(file.version)].append(file)
    for version in sorted({Version(file.version) for file in files}):
        release, before = [f for f in files if Version(f.version) == version], earlier[version]
        manifest = changes.add_files(manifest, release, by)
        if before and all(file.yanked is not None for file in before):
            # Upstream's copy is still served, so on an overlay a rebuild may mend the yank too.
            last = max(map(_rebuild_of, before)) if manifest.overlay else MAX_REBUILD
            if late := frozenset(f.filename for f in release if _rebuild_of(f) <= last):
                selection, reason = changes.Selection(version, None, late), before[0].yanked or ""
                manifest = changes.withdraw(manifest, Action.YANK, selection, by, reason)
    return manifest


def _rebuild_of(file: HostedFile) -> int:
    return file.listed.name.claim.rebuild


def _only_project(uploads: Sequence[Distribution]) -> NormalizedName:
    projects = sorted({upload.project for upload in uploads})
    if len(projects) != 1:
        raise BadRequest(
            f"one publish is one project's commit, and this has {', '.join(projects)}. "
            "Send each project by itself"
        )
    return projects[0]
