"""What a publish will send of one project, given what the index has. Pure rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from builder.artifacts.files import LocalFile
from builder.artifacts.results import SavedResults
from builder.publishing.api import PublishedProject
from builder.publishing.selection import Objection, current, leave_out
from tierwheel.errors import TierwheelError
from tierwheel.results import Results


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
    saved = [each for each in all_saved if each.results.project == before.name]
    present = {file.filename: file.sha256 for file in before.files if not file.deleted}
    hashes = {file.path.name: file.sha256 for file in files}
    for each in saved:
        _check_bound(each, hashes | {file.filename: file.sha256 for file in before.files})
    measurements = current([*before.results, *(each.results for each in saved)])
    missing = [file for file in files if present.get(file.path.name) != file.sha256]
    tiers = {file.sha256: file.wheel.tier for file in missing if file.wheel}
    offered = {file.sha256 for file in before.offered}
    left_out = leave_out(tiers, offered, measurements, include_slower=include_slower)
    to_send = [file for file in missing if file.sha256 not in left_out]
    return Plan(before, files, saved, measurements, left_out, to_send)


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
