"""Publishes files: checks them all, then sends each project's as one commit."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from builder.audit.guard import AuditFailed, refuse_violation
from builder.audit.wheel import audit_wheel
from builder.dist import LocalFile
from builder.inputs.recipes.model import Project
from builder.publishing.fleet import require_installable
from builder.publishing.gaps import outranked, refusals, unserved
from builder.publishing.rivals import lacks, page_after
from builder.publishing.shipment import Shipment, without_other_multi
from builder.saved_results import SavedResults
from tierwheel.console import progress, warn
from tierwheel.errors import TierwheelError
from tierwheel.index.client import IndexClient, api_path
from tierwheel.index.published import PublishedProject
from tierwheel.objections import Entrant, held_back, results_in
from tierwheel.quantities import megabytes
from tierwheel.ranking import ListedFile


@dataclass(frozen=True)
class Receipt:
    filename: str
    # published, unchanged, repaired, left out, wrong, or for a fleet, withheld.
    status: str
    reason: str | None = None
    # Nothing of its project went up, or hosts get a wrong answer.
    is_failure: bool = False


def publish(
    client: IndexClient, shipments: Sequence[Shipment], project: Project | None = None
) -> Iterator[Receipt]:
    """A refusal of any shipment comes before the first byte of any is sent.

    With a `project`, each host of its fleet must be able to install what is sent.
    """
    check_token(client, [file for shipment in shipments for file in shipment.files])
    shipments = [_with_overlay(client, each) for each in shipments]
    listed = [file for shipment in shipments for file in _check(client, shipment)]
    if project:
        require_installable(project, listed)

    for shipment in shipments:
        _clear_the_way(client, shipment)
        added = _send_files(client, shipment)
        # Read again, since a file that joins a yanked release is yanked too.
        after = client.published(shipment.before.name)
        yield from (_receipt(client, shipment, file, added) for file in shipment.files)
        # After the wheels, which the index checks them against. A repeat makes up for a failure.
        yield from (_send_results(client, shipment, each, after) for each in shipment.saved)
        for hindrance in _hindrances(client, shipment, after):
            if project:
                yield Receipt(after.name, "withheld", hindrance, is_failure=True)
            else:
                warn(hindrance)
        yield from _doubts(client, shipment, after)


def check_token(client: IndexClient, files: Sequence[LocalFile]) -> None:
    """The index checks all this too, but only after the bytes have travelled."""
    token = client.whoami()
    if token["name"] is None:
        raise client.token_refused()
    if token["scope"] == "read":
        raise TierwheelError(
            f"the token {token['name']} can only read. "
            "An admin makes one with: tierwheel token create NAME --scope publish "
            f"--index {shlex.quote(client.access.root)}"
        )
    for file in files:
        if file.path.stat().st_size > token["max_file_size"]:
            raise TierwheelError(
                f"{file.path} is above this index's limit of {token['max_file_size']:,} bytes "
                "for a file. Make it smaller, or raise the index's --max-file-size"
            )


def _with_overlay(client: IndexClient, shipment: Shipment) -> Shipment:
    """The index decides, since it alone knows its upstream."""
    body = {"files": [file.origin for file in shipment.to_send], "overlay": shipment.policy.overlay}
    path = api_path("projects", shipment.before.name, "preview")
    return replace(shipment, overlay=client.call("POST", path, "overlay", body)["overlay"])


def _check(client: IndexClient, shipment: Shipment) -> list[ListedFile]:
    """Raises to refuse it. Returns what the index would list of its versions."""
    policy, page = shipment.policy, []
    shipment.check_results()
    try:
        page = page_after(client, shipment)
    except TierwheelError as error:
        if shipment.new_to_hosts and not (policy.allow_lacking and policy.allow_outranked):
            raise TierwheelError(
                f"could not tell which stock wheels {shipment.before.name} has: {error}. "
                "To publish it unchecked, pass --allow-lacking --allow-outranked"
            ) from error
    faults = [] if policy.allow_lacking else list(lacks(client, shipment, page))
    for version in sorted({file.name.version for file in page}):
        release = [file for file in page if file.name.version == version]
        found = list(refusals(shipment, release)) if version in shipment.new_to_hosts else []
        faults += found
        # These only cost speed.
        for sentence in [] if found else [*unserved(release), *outranked(release).values()]:
            warn(sentence)
    if faults:
        others = f" ({len(faults) - 1} more such faults)" if faults[1:] else ""
        raise TierwheelError(f"{faults[0]}{others}. Nothing was published")
    for file in shipment.to_send:
        _audit(file)
    return page


def _audit(file: LocalFile) -> None:
    """The marker's verdict is only a claim, so the code is read again. Its waivers hold."""
    if file.wheel is None:
        return
    try:
        refuse_violation(audit_wheel(file.path))
    except AuditFailed as failure:
        if file.wheel.marker:
            raise
        raise AuditFailed(
            f"a wheel with no marker goes to every CPU, until `tierwheel adopt` gives it a tier "
            f"or a waiver. {failure}"
        ) from failure


def _clear_the_way(client: IndexClient, shipment: Shipment) -> None:
    """The index refuses what its results hold against a wheel, so later ones must come first."""
    if any(build.differs for results in results_in(shipment.before) for build in results.tiers):
        for saved in shipment.saved:
            _send_results(client, shipment, saved, shipment.before)


def _send_files(client: IndexClient, shipment: Shipment) -> list[str]:
    name, asked, added = shipment.before.name, shipment.policy.overlay, []
    is_switched = shipment.overlay != shipment.before.overlay
    if files := shipment.to_send:
        size = megabytes(sum(file.path.stat().st_size for file in files))
        progress(f"{name}: sending {len(files)} of {len(shipment.files)} files, {size}")
        fields = {} if asked is None else {"overlay": str(asked).lower()}
        added = client.upload({file.path: file.sha256 for file in files}, **fields)
    elif is_switched:
        client.set_overlay(name, asked)
    if is_switched:
        progress(
            f"{name}: upstream's files are {'served too' if shipment.overlay else 'not served'}"
        )
    return added


def _receipt(client: IndexClient, shipment: Shipment, file: LocalFile, added: list[str]) -> Receipt:
    if objection := shipment.left_out.get(file.sha256):
        are_all = all(each.sha256 in shipment.left_out for each in shipment.files if each.wheel)
        reason = f"{objection.reason}. {objection.way_out}"
        return Receipt(file.path.name, "left out", reason, is_failure=are_all)
    if file.path.name in added:
        return Receipt(file.path.name, "published")
    if client.is_damaged(file.listed):
        client.upload({file.path: file.sha256})
        return Receipt(file.path.name, "repaired")
    return Receipt(file.path.name, "unchanged")


def _send_results(
    client: IndexClient, shipment: Shipment, saved: SavedResults, project: PublishedProject
) -> Receipt:
    hashes = {file.sha256 for file in project.files if not file.deleted}
    results = without_other_multi(saved.results, hashes)
    if not any(build.sha256 in hashes for build in results.tiers):
        return Receipt(saved.path.name, "left out", "none of its wheels is published")
    route = ("releases", results.version, "results")
    stored = results_in(client.change(project.name, *route, body=msgspec.to_builtins(results)))
    is_new = results in stored and results not in results_in(shipment.before)
    return Receipt(saved.path.name, "published" if is_new else "unchanged")


def _hindrances(client: IndexClient, shipment: Shipment, after: PublishedProject) -> Iterator[str]:
    """What keeps hosts from a published file."""
    for version in sorted(shipment.versions):
        if block := after.block_of(version):
            yield f"{after.name} {version} is blocked ({block.reason}), so no host can get it"
    ours = {file.sha256 for file in shipment.files}
    if yanked := [file for file in after.files if file.yanked and file.sha256 in ours]:
        commands = (
            client.command("unyank", after.name, file.version, "--file", file.filename)
            # A multi wheel can only follow the tiers that it holds.
            for file in sorted(yanked, key=lambda file: file.listed.name.claim.is_multi)
        )
        others = f", with {len(yanked) - 1} more" if yanked[1:] else ""
        yield f"{yanked[0].filename} is yanked{others}. To undo that, run: {' && '.join(commands)}"


def _doubts(client: IndexClient, shipment: Shipment, after: PublishedProject) -> Iterator[Receipt]:
    """What the results hold against a file that hosts get."""
    offered = [file for file in after.offered if file.listed.name.version in shipment.versions]
    entrants = [
        Entrant(f.listed.name, f.sha256, (f.marker or {}).get("combined_from") or {})
        for f in offered
    ]
    held = held_back(entrants, shipment.measurements)
    for file in offered:
        if objection := held.get(file.sha256):
            yank = client.command("yank", after.name, file.version, "--file", file.filename)
            reason = f"is offered, though {objection.reason}. To withdraw it, run: {yank}"
            if objection.is_wrong:
                yield Receipt(file.filename, "wrong", f"it {reason}", is_failure=True)
            else:
                warn(f"{file.filename} {reason}")
