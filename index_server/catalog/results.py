"""Which benchmark results a manifest takes, and which it shows. Pure rules."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import replace
from packaging.version import Version

from index_server.catalog.manifest import Manifest, StoredDecline, StoredResults
from index_server.errors import Conflict, NotFound
from tierwheel.results import Results

MAX_RESULTS_PER_RELEASE = 50
MAX_DECLINED = 200


def add_results(manifest: Manifest, results: Results, by: str) -> Manifest:
    """Safe to repeat. A later run of one command, on one CPU and the same wheels, replaces it."""
    if not any(Version(file.version) == Version(results.version) for file in manifest.files):
        raise NotFound(f"{results.project} has no version {results.version}. Publish it first")
    if changed := results.other_bytes(manifest.hashes):
        raise Conflict(
            f"these results are for other bytes than the index's {changed[0]}. "
            "Download the published wheels, and run `tierwheel bench` on those"
        )
    if not _names_a_live_file(manifest, results):
        raise Conflict(
            f"no wheel of these results is published in {results.project} {results.version}. "
            "Publish the wheels with them"
        )
    added = StoredResults(results, datetime.now(UTC), by)
    grown = replace(manifest, results=latest([*manifest.results, added]))
    count = sum(Version(old.results.version) == Version(results.version) for old in grown.results)
    if len(grown.results) > len(manifest.results) and count > MAX_RESULTS_PER_RELEASE:
        raise Conflict(
            f"{results.project} {results.version} already has {MAX_RESULTS_PER_RELEASE} sets of "
            "results, which is the limit. Repeat the CPU and command of one to replace it"
        )
    return grown


def add_declined(manifest: Manifest, more: Iterable[StoredDecline]) -> Manifest:
    """The oldest go beyond the limit. All that this can cost is one more build."""
    declined = tuple(dict.fromkeys([*manifest.declined, *more]))
    return replace(manifest, declined=declined[-MAX_DECLINED:])


def results_of(manifest: Manifest, *versions: Version) -> list[StoredResults]:
    """Newest first. Results lapse when a wheel that they left out is published with other bytes."""
    hashes = manifest.hashes
    return [
        stored
        for stored in reversed(manifest.results)
        if Version(stored.results.version) in versions
        and not stored.results.other_bytes(hashes)
        and _names_a_live_file(manifest, stored.results)
    ]


def latest(candidates: Iterable[StoredResults]) -> tuple[StoredResults, ...]:
    """The last measurement of each experiment, as it was first added. Oldest first."""
    first_added_last = sorted(candidates, key=lambda each: each.added_at, reverse=True)
    by_date = sorted(first_added_last, key=lambda each: each.results.date)
    kept = {each.results.experiment: each for each in by_date}
    return tuple(sorted(kept.values(), key=lambda each: (each.results.date, each.added_at)))


def _names_a_live_file(manifest: Manifest, results: Results) -> bool:
    filenames = {build.filename for build in results.tiers}
    return any(file.filename in filenames for file in manifest.live_files)
