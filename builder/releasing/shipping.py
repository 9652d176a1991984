"""The step of `release` that publishes. It runs no package's code."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from builder.dist import LocalFile
from builder.inputs.recipes.model import Project
from builder.publishing.fleet import cannot_install
from builder.publishing.publish import pages_after, publish
from builder.publishing.shipment import PublishPolicy
from builder.releasing.staging import entry_at, files_at
from builder.saved_results import gather
from tierwheel.console import progress
from tierwheel.errors import TierwheelError
from tierwheel.index.client import IndexClient
from tierwheel.index.published import PublishedProject
from tierwheel.ranking import ListedFile


def ship(places: Sequence[Path], project: Project, client: IndexClient) -> None:
    staged = [file for place in places for file in files_at(place)]
    wheels = [file.path for file in staged if file.wheel]
    files, saved = gather(wheels) if wheels else ([], [])
    files += _new_sdists(staged, client)
    require_installable(project, pages_after(client, files))
    for receipt in publish(client, files, saved, PublishPolicy()) if files else ():
        if receipt.is_failure:
            raise TierwheelError(f"{receipt.filename} is not offered: {receipt.reason}")
        progress(f"{receipt.status:<9}  {receipt.filename}")
    for name in sorted({file.name.project for file in files}):
        _require_offered(client.published(name), files)
    for entry in filter(None, map(entry_at, places)):
        if declined := entry.declined:
            body = {key: value for key, value in asdict(declined).items() if key != "version"}
            client.change(entry.package, "releases", declined.version, "decline", body=body)


def require_installable(project: Project, ours: Sequence[ListedFile]) -> None:
    if found := cannot_install(project, ours):
        others = f" ({len(found) - 1} more such gaps)" if found[1:] else ""
        raise TierwheelError(
            f"{found[0]}{others}, so nothing was published. If a public index has that file, serve "
            "it with `tierwheel serve --upstream`. Otherwise lock another version, or take those "
            "hosts out of the recipe"
        )


def _require_offered(published: PublishedProject, files: Sequence[LocalFile]) -> None:
    """A file that joins a yanked release is yanked too."""
    ours = {file.sha256 for file in files}
    if yanked := [file for file in published.files if file.yanked and file.sha256 in ours]:
        start = f"tierwheel unyank {published.name}"
        commands = " && ".join(f"{start} {file.version} --file {file.filename}" for file in yanked)
        raise TierwheelError(
            f"{published.name} {yanked[0].version} is yanked, and so are its new wheels. "
            f"To offer those, and go on, run: {commands} && tierwheel release"
        )


def _new_sdists(staged: Sequence[LocalFile], client: IndexClient) -> list[LocalFile]:
    """Each runner makes its own, with other dates in it, and a version keeps its first."""
    sdists = {file.path.name: file for file in staged if not file.wheel}
    return [
        file
        for name, file in sdists.items()
        if all(each.filename != name for each in client.published(file.name.project).files)
    ]
