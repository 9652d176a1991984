"""Publishes files: checks them all, then sends each project's as one commit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from builder.publishing.advice import warnings_about
from builder.publishing.api import Identity, IndexApi, PublishedFile
from builder.publishing.files import LocalFile
from tierwheel.console import progress, warn
from tierwheel.errors import TierwheelError
from tierwheel.wheels.name import WheelName


@dataclass(frozen=True)
class Outcome:
    filename: str
    status: str


def publish(api: IndexApi, files: Sequence[LocalFile], overlay: bool | None) -> Iterator[Outcome]:
    _check_allowed(api, api.whoami(), files)
    by_project = sorted(files, key=lambda file: file.project)
    for project, group in groupby(by_project, lambda file: file.project):
        ours = list(group)
        published = api.published_files(project)
        present = {(file.filename, file.sha256) for file in published if not file.deleted}
        missing = [file for file in ours if (file.path.name, file.sha256) not in present]
        added = []
        if missing:
            size = sum(file.path.stat().st_size for file in missing)
            progress(
                f"{project}: sending {len(missing)} of {len(ours)} files, {size / 1e6:,.1f} MB"
            )
            added = api.publish(missing, overlay)
        elif overlay is not None:
            api.set_overlay(project, overlay)
        _advise(ours, published)
        for file in ours:
            yield Outcome(file.path.name, "published" if file.path.name in added else "unchanged")


def _check_allowed(api: IndexApi, identity: Identity, files: Sequence[LocalFile]) -> None:
    """The index checks all this too, but only after the bytes have travelled."""
    if identity.name is None:
        raise api.access.refusal(401, "", "")
    if identity.scope == "read":
        raise TierwheelError(
            f"the token {identity.name} can only read. "
            "Make one with: tierwheel token create NAME --scope publish"
        )
    for file in files:
        if file.path.stat().st_size > identity.max_file_size:
            raise TierwheelError(
                f"{file.path} is above this index's limit of {identity.max_file_size:,} bytes "
                "for a file. Make it smaller, or raise the index's --max-file-size"
            )


def _advise(ours: Sequence[LocalFile], published: Sequence[PublishedFile]) -> None:
    """Judges each release as a whole, since a tier may be added to one that is already out."""
    withdrawn = {file.filename for file in published if file.yanked or file.deleted}
    offered = {file.filename for file in published} | {file.path.name for file in ours}
    wheels = [
        WheelName.parse(name) for name in sorted(offered - withdrawn) if name.endswith(".whl")
    ]
    for version in sorted({file.version for file in ours}):
        for warning in warnings_about([wheel for wheel in wheels if wheel.version == version]):
            warn(warning)
    for name in sorted(withdrawn & {file.path.name for file in ours}):
        warn(f"{name} is yanked, and stays so. To offer it again, run `tierwheel unyank`")
