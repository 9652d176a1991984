"""What a publish will send of one project, given what the index has. Pure rules."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from msgspec.structs import replace

from builder.dist import LocalFile
from builder.saved_results import SavedResults
from tierwheel.errors import TierwheelError
from tierwheel.results import STOCK, Results
from tierwheel.status.objections import Objection, current, leave_out, objection_to
from tierwheel.status.published import PublishedProject
from tierwheel.tiers import BASELINE
from tierwheel.wheels.name import MULTI, FileName


@dataclass(frozen=True)
class Plan:
    before: PublishedProject
    files: list[LocalFile]
    saved: list[SavedResults]
    # Those at hand and those on the index.
    measurements: list[Results]
    # By hash.
    left_out: dict[str, Objection]
    to_send: list[LocalFile]


def plan_for(
    before: PublishedProject,
    all_files: Sequence[LocalFile],
    all_saved: Sequence[SavedResults],
    include_slower: bool,
) -> Plan:
    files = [file for file in all_files if file.name.project == before.name]
    present = {file.filename: file.sha256 for file in before.files if not file.deleted}
    hashes = {file.path.name: file.sha256 for file in files}
    hashes |= {file.filename: file.sha256 for file in before.files}
    saved = [
        _without_other_multi(each, set(hashes.values()))
        for each in all_saved
        if each.results.project == before.name
    ]
    for each in saved:
        _check_bound(each, hashes)
    measurements = current([*before.results, *(each.results for each in saved)])
    missing = [file for file in files if present.get(file.path.name) != file.sha256]
    tiers = {file.sha256: file.wheel.tier for file in missing if file.wheel}
    offered = {file.sha256 for file in before.offered}
    left_out = leave_out(tiers, offered, measurements, include_slower=include_slower)
    for file in (file for file in missing if file.name.claim.is_multi):
        found = _objection_to_multi(file, hashes, left_out, measurements, include_slower)
        left_out |= {file.sha256: found} if found else {}
    to_send = [file for file in missing if file.sha256 not in left_out]
    saved = [_without_other_multi(each, {*hashes.values()} - {*left_out}) for each in saved]
    return Plan(before, files, saved, measurements, left_out, to_send)


def _objection_to_multi(
    file: LocalFile,
    hashes: Mapping[str, str],
    left_out: Mapping[str, Objection],
    measurements: Sequence[Results],
    include_slower: bool,
) -> Objection | None:
    """It must not bring in the code of a tier that stays out, or that was since built again."""
    parts = file.wheel.marker.combined_from if file.wheel and file.wheel.marker else {}
    tiers = {sha256: FileName.parse(name).claim.tier or BASELINE for name, sha256 in parts.items()}
    objections = {
        **leave_out(tiers, set(), measurements, include_slower=include_slower),
        **left_out,
    }
    way_out = "Run `tierwheel combine` again"
    for name, sha256 in parts.items():
        if hashes.get(name, sha256) != sha256:
            return Objection(f"it was combined from other bytes than {name}", True, way_out)
        if found := objections.get(sha256):
            return Objection(f"it holds {name}, and {found.reason}", found.is_wrong, way_out)
    found = objection_to(file.sha256, set(tiers), measurements)
    return found if found and (found.is_wrong or not include_slower) else None


def _without_other_multi(saved: SavedResults, hashes: Set[str]) -> SavedResults:
    """Results lead to a new multi wheel of the same name, and must stay true of the tiers.

    It is measured last, so no other build is compared with it.
    """
    builds = tuple(b for b in saved.results.builds if b.name != MULTI or b.sha256 in hashes)
    if not any(build.timings and build.name != STOCK for build in builds):
        return saved
    return SavedResults(saved.path, replace(saved.results, builds=builds))


def _check_bound(saved: SavedResults, sha256_by_filename: Mapping[str, str]) -> None:
    """The hashes are those of the files at hand and on the index."""
    if changed := saved.results.other_bytes(sha256_by_filename):
        raise TierwheelError(
            f"{saved.path} holds results for other bytes than {changed[0]}. "
            "Run `tierwheel bench` on that wheel, or remove the file"
        )
    if not any(build.filename in sha256_by_filename for build in saved.results.tiers):
        raise TierwheelError(
            f"{saved.path} holds results for wheels that are neither here nor on the index. "
            "Publish the wheels with it, or remove the file"
        )
