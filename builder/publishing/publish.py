"""Publishes files: checks them all, then sends each project's as one commit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from builder.audit.guard import AuditFailed, refuse_violation
from builder.audit.wheel import audit_wheel
from builder.dist import LocalFile
from builder.publishing.gaps import outranked, refusals, unserved
from builder.publishing.rivals import lacks, page_after
from builder.publishing.shipment import PublishPolicy, Shipment, without_other_multi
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
    # published, unchanged, repaired, left out, or wrong.
    status: str
    reason: str | None = None
    # Nothing of its project went up, or hosts get a wrong answer.
    is_failure: bool = False


def publish(
    client: IndexClient,
    files: Sequence[LocalFile],
    saved: Sequence[SavedResults],
    policy: PublishPolicy,
) -> Iterator[Receipt]:
    """A refusal of any project comes before the first byte of any is sent."""
    check_token(client, files)
    checked = []
    for shipment in _shipments(client, files, saved, policy):
        shipment.check_results()
        overlay = _overlay_after(client, shipment)
        if found := list(_judge(client, shipment, overlay)):
            others = f" ({len(found) - 1} more such faults)" if found[1:] else ""
            raise TierwheelError(f"{found[0]}{others}. Nothing was published")
        for file in shipment.to_send:
            _audit(file)
        checked.append((shipment, overlay))

    for shipment, overlay in checked:
        _clear_the_way(client, shipment)
        added = _send_files(client, shipment, overlay)
        # Read again, since a file that joins a yanked release is yanked too.
        after = client.published(shipment.before.name)
        yield from (_receipt(client, shipment, file, added) for file in shipment.files)
        # After the wheels, which the index checks them against. A repeat makes up for a failure.
        yield from (_send_results(client, shipment, each, after) for each in shipment.saved)
        yield from _doubts(shipment, after)


def pages_after(client: IndexClient, files: Sequence[LocalFile]) -> list[ListedFile]:
    """What the index would list of their releases, once they are published."""
    shipments = _shipments(client, files, (), PublishPolicy())
    return [f for each in shipments for f in page_after(client, each, _overlay_after(client, each))]


def _shipments(
    client: IndexClient,
    files: Sequence[LocalFile],
    saved: Sequence[SavedResults],
    policy: PublishPolicy,
) -> Iterator[Shipment]:
    for name in sorted({*(f.name.project for f in files), *(s.results.project for s in saved)}):
        yield Shipment(
            client.published(name),
            [file for file in files if file.name.project == name],
            [each for each in saved if each.results.project == name],
            policy,
        )


def check_token(client: IndexClient, files: Sequence[LocalFile]) -> None:
    """The index checks all this too, but only after the bytes have travelled."""
    token = client.whoami()
    if token["name"] is None:
        raise client.token_refused()
    if token["scope"] == "read":
        raise TierwheelError(
            f"the token {token['name']} can only read. "
            "Make one with: tierwheel token create NAME --scope publish"
        )
    for file in files:
        if file.path.stat().st_size > token["max_file_size"]:
            raise TierwheelError(
                f"{file.path} is above this index's limit of {token['max_file_size']:,} bytes "
                "for a file. Make it smaller, or raise the index's --max-file-size"
            )


def _overlay_after(client: IndexClient, shipment: Shipment) -> bool | None:
    """The index decides, since it alone knows its upstream."""
    body = {"files": [file.origin for file in shipment.to_send], "overlay": shipment.policy.overlay}
    path = api_path("projects", shipment.before.name, "preview")
    overlay: bool | None = client.call("POST", path, "overlay", body)["overlay"]
    return overlay


def _judge(client: IndexClient, shipment: Shipment, overlay: bool | None) -> Iterator[str]:
    """Yields the reasons to refuse it, and warns of what only costs speed."""
    policy = shipment.policy
    # Tiers that are up already meet stock for the first time when the overlay goes on.
    arriving = shipment.files if overlay and not shipment.before.overlay else shipment.to_send
    judged = {file.name.version for file in arriving if file.name.claim.tier}
    try:
        page = page_after(client, shipment, overlay)
    except TierwheelError as error:
        if judged and not (policy.allow_lacking and policy.allow_outranked):
            yield (
                f"could not tell which stock wheels {shipment.before.name} has: {error}. "
                "To publish it unchecked, pass --allow-lacking --allow-outranked"
            )
        return
    if not policy.allow_lacking:
        yield from lacks(client, shipment, page, is_private=overlay is False)
    for version in sorted({file.name.version for file in page}):
        release = [file for file in page if file.name.version == version]
        found = list(refusals(shipment, release)) if version in judged else []
        yield from found
        for sentence in [] if found else [*unserved(release), *outranked(release).values()]:
            warn(sentence)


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


def _send_files(client: IndexClient, shipment: Shipment, overlay: bool | None) -> list[str]:
    name, asked, added = shipment.before.name, shipment.policy.overlay, []
    if files := shipment.to_send:
        size = megabytes(sum(file.path.stat().st_size for file in files))
        progress(f"{name}: sending {len(files)} of {len(shipment.files)} files, {size}")
        fields = {} if asked is None else {"overlay": str(asked).lower()}
        added = client.upload({file.path: file.sha256 for file in files}, **fields)
    elif overlay != shipment.before.overlay:
        client.set_overlay(name, asked)
    if overlay != shipment.before.overlay:
        progress(f"{name}: upstream's files are {'served too' if overlay else 'not served'}")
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


def _doubts(shipment: Shipment, after: PublishedProject) -> Iterator[Receipt]:
    """What keeps hosts from a published file, and what the results hold against one they get."""
    for version in sorted(shipment.versions):
        if block := after.block_of(version):
            warn(f"{after.name} {version} is blocked ({block.reason}), so no host can get it")
    for file in after.files:
        if file.yanked and any(file.sha256 == ours.sha256 for ours in shipment.files):
            warn(f"{file.filename} is yanked. To offer it, run `tierwheel unyank`")
    offered = [file for file in after.offered if file.listed.name.version in shipment.versions]
    entrants = [
        Entrant(f.listed.name, f.sha256, (f.marker or {}).get("combined_from") or {})
        for f in offered
    ]
    held = held_back(entrants, shipment.measurements)
    for file in offered:
        if objection := held.get(file.sha256):
            yank = f"tierwheel yank {after.name} {file.version} --file {file.filename}"
            reason = f"is offered, though {objection.reason}. To withdraw it, run: {yank}"
            if objection.is_wrong:
                yield Receipt(file.filename, "wrong", f"it {reason}", is_failure=True)
            else:
                warn(f"{file.filename} {reason}")
