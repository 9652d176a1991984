"""The step of `release` that publishes. It runs no package's code."""

from collections.abc import Sequence
from dataclasses import asdict

from builder.inputs.recipes.model import Project
from builder.publishing.identity import as_this_job
from builder.publishing.publish import publish
from builder.publishing.shipment import PublishPolicy, Shipment
from builder.releasing.staging import Staged
from builder.saved_results import SUFFIX, load
from tierwheel.console import progress
from tierwheel.errors import TierwheelError
from tierwheel.index.client import IndexClient
from tierwheel.index.published import PublishedProject


def ship(staged: Sequence[Staged], project: Project, usual: IndexClient) -> None:
    names, failures = sorted({each.note.row.package for each in staged if each.files}), []
    with as_this_job(usual) as client:
        shipments = [_shipment(client.published(name), staged) for name in names]
        for receipt in publish(client, shipments, project):
            progress(f"{receipt.status:<9}  {receipt.filename}")
            if receipt.is_failure:
                failures.append(f"{receipt.filename}: {receipt.reason}")
        for note in (each.note for each in staged):
            if note.declined:
                body = asdict(note.declined)
                route = ("releases", body.pop("version"), "decline")
                client.change(note.row.package, *route, body=body)
    if failures:
        raise TierwheelError(f"mend this, and then release again. {failures[0]}")


def _shipment(before: PublishedProject, staged: Sequence[Staged]) -> Shipment:
    own = [each for each in staged if each.note.row.package == before.name]
    # Each runner makes its own sdist, with other dates in it, and a version keeps its first.
    taken = {file.filename for file in before.files}
    files = {f.path.name: f for e in own for f in e.files if f.wheel or f.path.name not in taken}
    saved = [load(path) for each in own for path in each.folder.glob(f"[!.]*{SUFFIX}")]
    return Shipment(before, list(files.values()), saved, PublishPolicy())
