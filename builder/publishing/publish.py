"""Publishes files: checks them all, then sends each project's as one commit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from builder.audit.guard import AuditFailed, refuse_violation
from builder.audit.wheel import audit_wheel
from builder.dist import LocalFile
from builder.publishing.advice import warnings_for
from builder.publishing.api import IndexApi
from builder.publishing.plan import Plan, plan_for
from builder.publishing.rivals import check_beside_stock
from builder.saved_results import SavedResults
from tierwheel.console import progress, warn
from tierwheel.errors import TierwheelError


@dataclass(frozen=True)
class Outcome:
    filename: str
    status: str
    # Why it is left out.
    reason: str | None = None


def publish(
    api: IndexApi,
    files: Sequence[LocalFile],
    overlay: bool | None,
    saved: Sequence[SavedResults] = (),
    *,
    include_slower: bool = False,
    strict: bool = False,
) -> Iterator[Outcome]:
    _check_allowed(api, files)
    projects = {*(file.name.project for file in files), *(each.results.project for each in saved)}
    plans = [
        plan_for(api.published(name), files, saved, include_slower) for name in sorted(projects)
    ]
    for plan in plans:
        check_beside_stock(api, plan, overlay, strict=strict)
        for file in plan.to_send:
            _audit(file)
    for plan in plans:
        added = _send_files(api, plan, overlay)
        # Read again, since a file that joins a yanked release is yanked too.
        after = api.published(plan.before.name) if added else plan.before
        for warning in warnings_for(plan, after):
            warn(warning)
        for file in plan.files:
            outcome = _outcome_of(file, plan, added)
            if outcome.status == "unchanged" and api.is_damaged(file):
                api.publish([file])
                outcome = Outcome(file.path.name, "repaired")
            yield outcome
        # After the wheels, which the index checks them against. A repeat makes up for a failure.
        yield from (_send_results(api, plan, each) for each in plan.saved)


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


def _send_files(api: IndexApi, plan: Plan, overlay: bool | None) -> list[str]:
    if plan.to_send:
        size = sum(file.path.stat().st_size for file in plan.to_send)
        count = f"{len(plan.to_send)} of {len(plan.files)} files"
        progress(f"{plan.before.name}: sending {count}, {size / 1e6:,.1f} MB")
        return api.publish(plan.to_send, overlay)
    if overlay is not None and overlay != plan.before.overlay:
        api.set_overlay(plan.before.name, overlay)
    return []


def _outcome_of(file: LocalFile, plan: Plan, added: list[str]) -> Outcome:
    if objection := plan.left_out.get(file.sha256):
        usual = "Fix the build" if objection.is_wrong else "--include-slower sends it anyway"
        reason = f"{objection.reason}. {objection.way_out or usual}"
        return Outcome(file.path.name, "left out", reason)
    return Outcome(file.path.name, "published" if file.path.name in added else "unchanged")


def _send_results(api: IndexApi, plan: Plan, saved: SavedResults) -> Outcome:
    on_index = {file.sha256 for file in plan.to_send}
    on_index |= {file.sha256 for file in plan.before.files if not file.deleted}
    if not any(build.sha256 in on_index for build in saved.results.tiers):
        return Outcome(saved.path.name, "left out", "none of its wheels is published")
    new_runs = api.add_results(saved.results).runs - plan.before.runs
    is_new = (saved.results.experiment, saved.results.date) in new_runs
    return Outcome(saved.path.name, "published" if is_new else "unchanged")


def _check_allowed(api: IndexApi, files: Sequence[LocalFile]) -> None:
    """The index checks all this too, but only after the bytes have travelled."""
    identity = api.whoami()
    if identity.name is None:
        raise api.client.token_refused()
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
