"""Publishes files: checks them all, then sends each project's as one commit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from builder.artifacts.files import LocalFile
from builder.artifacts.results import SavedResults
from builder.audit.guard import AuditFailed, refuse_violation
from builder.audit.wheel import audit_wheel
from builder.publishing.advice import warnings_about
from builder.publishing.api import Identity, IndexApi, PublishedFile, PublishedProject
from builder.publishing.evidence import check_bound
from builder.publishing.selection import Candidate, Objection, current, leave_out, objection_to
from tierwheel.console import progress, warn
from tierwheel.errors import TierwheelError
from tierwheel.ranking import ListedFile
from tierwheel.results import Results
from tierwheel.tiers import BASELINE
from tierwheel.wheels.name import FileName, WheelName


@dataclass(frozen=True)
class Outcome:
    filename: str
    status: str
    # Why it is left out.
    reason: str | None = None


@dataclass(frozen=True)
class _Plan:
    project: str
    files: list[LocalFile]
    saved: list[SavedResults]
    published: PublishedProject
    # Those at hand and those on the index.
    measurements: list[Results]
    # By hash.
    left_out: dict[str, Objection]
    to_send: list[LocalFile]


def publish(
    api: IndexApi,
    files: Sequence[LocalFile],
    overlay: bool | None,
    saved: Sequence[SavedResults] = (),
    *,
    include_slower: bool = False,
) -> Iterator[Outcome]:
    _check_allowed(api, api.whoami(), files)
    projects = {*(file.name.project for file in files), *(each.results.project for each in saved)}
    plans = [_plan(api, project, files, saved, include_slower) for project in sorted(projects)]
    for plan in plans:
        for file in plan.to_send:
            _audit(file)
    for plan in plans:
        yield from _send_files(api, plan, overlay)
        # After the wheels, which the index checks them against. A repeat makes up for a failure.
        yield from _send_results(api, plan)


def _plan(
    api: IndexApi,
    project: str,
    all_files: Sequence[LocalFile],
    all_saved: Sequence[SavedResults],
    include_slower: bool,
) -> _Plan:
    files = [file for file in all_files if file.name.project == project]
    saved = [each for each in all_saved if each.results.project == project]
    published = api.published(project)
    present = {file.filename: file.sha256 for file in published.files if not file.deleted}
    hashes = {file.path.name: file.sha256 for file in files}
    hashes |= {file.filename: file.sha256 for file in published.files}
    for each in saved:
        check_bound(each, hashes)
    measurements = current([*published.results, *(each.results for each in saved)])
    missing = [file for file in files if present.get(file.path.name) != file.sha256]
    left_out = leave_out(
        (Candidate(file.sha256, file.wheel.tier) for file in missing if file.wheel),
        {file.sha256 for file in _offered(published)},
        measurements,
        include_slower=include_slower,
    )
    to_send = [file for file in missing if file.sha256 not in left_out]
    return _Plan(project, files, saved, published, measurements, left_out, to_send)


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


def _send_files(api: IndexApi, plan: _Plan, overlay: bool | None) -> Iterator[Outcome]:
    added = []
    if plan.to_send:
        size = sum(file.path.stat().st_size for file in plan.to_send)
        progress(
            f"{plan.project}: sending {len(plan.to_send)} of {len(plan.files)} files, "
            f"{size / 1e6:,.1f} MB"
        )
        added = api.publish(plan.to_send, overlay)
    elif overlay is not None:
        api.set_overlay(plan.project, overlay)
    # Read again, since a file that joins a yanked release is yanked too.
    published = api.published_files(plan.project) if added else plan.published.files
    _advise([file for file in plan.files if file.sha256 not in plan.left_out], published)
    for warning in _doubts(plan):
        warn(warning)
    for file in plan.files:
        if objection := plan.left_out.get(file.sha256):
            way_out = "Fix the build" if objection.is_wrong else "--include-slower sends it anyway"
            yield Outcome(file.path.name, "left out", f"{objection.reason}. {way_out}")
        else:
            yield Outcome(file.path.name, "published" if file.path.name in added else "unchanged")


def _send_results(api: IndexApi, plan: _Plan) -> Iterator[Outcome]:
    on_index = {file.sha256 for file in plan.to_send}
    on_index |= {file.sha256 for file in plan.published.files if not file.deleted}
    for each in plan.saved:
        if any(build.sha256 in on_index for build in each.results.tiers):
            before = _runs_in(plan.published)
            is_new = (each.results.experiment, each.results.date) in (
                _runs_in(api.add_results(each.results)) - before
            )
            yield Outcome(each.path.name, "published" if is_new else "unchanged")
        else:
            yield Outcome(each.path.name, "left out", "none of its wheels is published")


def _runs_in(project: PublishedProject) -> set[object]:
    return {(results.experiment, results.date) for results in project.results}


def _offered(project: PublishedProject) -> list[PublishedFile]:
    return [file for file in project.files if not file.yanked and not file.deleted]


def _doubts(plan: _Plan) -> Iterator[str]:
    """What the results hold against wheels that the index offers all the same."""
    versions = {str(file.name.version) for file in plan.files}
    versions |= {each.results.version for each in plan.saved}
    earlier = {f.sha256: f.filename for f in _offered(plan.published) if f.version in versions}
    offered = earlier | {file.sha256: file.path.name for file in plan.to_send}
    for sha256, filename in offered.items():
        if objection := objection_to(sha256, offered.keys(), plan.measurements):
            wheel = WheelName.parse(filename)
            yank = f"tierwheel yank {wheel.project} {wheel.version} --file {filename}"
            is_baseline = wheel.claim.tier == BASELINE
            why = "Baseline always goes up" if is_baseline else f"To withdraw it, run: {yank}"
            yield f"{filename} is offered, though {objection.reason}. {why}"
    judged = {(r.version, build.name): build for r in plan.measurements for build in r.measured}
    hashes = {build.sha256 for results in plan.measurements for build in results.measured}
    for file in plan.to_send:
        sibling = file.wheel and judged.get((str(file.name.version), file.wheel.tier.name))
        if sibling and sibling.sha256 in plan.left_out and file.sha256 not in hashes:
            yield (
                f"{file.path.name} goes up unmeasured, while {sibling.filename} is left out. "
                "Run `tierwheel bench` on it too"
            )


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
    names = map(FileName.parse, sorted(offered - withdrawn))
    wheels = [ListedFile(name) for name in names if name.is_wheel]
    for version in sorted({file.name.version for file in ours}):
        for warning in warnings_about([each for each in wheels if each.name.version == version]):
            warn(warning)
    for name in sorted(withdrawn & {file.path.name for file in ours}):
        warn(f"{name} is yanked. To offer it, run `tierwheel unyank`")
