"""What a publish sends of one project, given what the index has. Pure rules."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace
from packaging.version import Version

from builder.dist import LocalFile
from builder.saved_results import SavedResults
from tierwheel.errors import TierwheelError
from tierwheel.index.published import PublishedProject
from tierwheel.objections import Entrant, Objection, current, held_back, results_in
from tierwheel.results import STOCK, Results
from tierwheel.wheels.name import MULTI


@dataclass(frozen=True)
class PublishPolicy:
    """The defaults are the safe ones."""

    # None leaves it to the index.
    overlay: bool | None = None
    include_slower: bool = False
    allow_lacking: bool = False
    allow_outranked: bool = False
    # Demand a measured gain.
    strict: bool = False


@dataclass(frozen=True)
class Shipment:
    before: PublishedProject
    files: Sequence[LocalFile]
    saved: Sequence[SavedResults]
    policy: PublishPolicy
    # As it will be afterwards. `publish` asks the index.
    overlay: bool | None = None

    @cached_property
    def missing(self) -> list[LocalFile]:
        present = {(file.filename, file.sha256) for file in self.before.files if not file.deleted}
        return [file for file in self.files if (file.path.name, file.sha256) not in present]

    @cached_property
    def left_out(self) -> dict[str, Objection]:
        """By hash."""
        entrants = [Entrant(file.name, file.sha256, file.parts) for file in self.missing]
        offered = {file.filename: file.sha256 for file in self.before.offered}
        slower = self.policy.include_slower
        return held_back(entrants, self.measurements, offered, include_slower=slower)

    @cached_property
    def to_send(self) -> list[LocalFile]:
        return [file for file in self.missing if file.sha256 not in self.left_out]

    @cached_property
    def measurements(self) -> list[Results]:
        """Those on the index and those at hand."""
        return current([*results_in(self.before), *(each.results for each in self.saved)])

    @cached_property
    def versions(self) -> set[Version]:
        measured = {Version(each.results.version) for each in self.saved}
        return measured | {file.name.version for file in self.files}

    @cached_property
    def hashes(self) -> Mapping[str, str]:
        """Of the files at hand and on the index, by name."""
        at_hand = {file.path.name: file.sha256 for file in self.files}
        return at_hand | {file.filename: file.sha256 for file in self.before.files}

    @property
    def new_to_hosts(self) -> set[Version]:
        """Of its tiers. Those that are up first meet stock when the overlay goes on."""
        arriving = self.files if self.overlay and not self.before.overlay else self.to_send
        return {file.name.version for file in arriving if file.name.claim.tier}

    @property
    def is_found_private(self) -> bool:
        """By the index, which compares hashes with upstream's. Anyone's choice shows nothing."""
        switches = [each for each in self.before.history if each["action"].startswith("overlay")]
        # Where the index switched it, the history names the file that decided.
        is_chosen = self.policy.overlay is not None or (switches and not switches[-1]["files"])
        return self.overlay is False and not is_chosen

    def check_results(self) -> None:
        """Results that are of other wheels must not pass for these wheels' own."""
        for saved in self.saved:
            results = without_other_multi(saved.results, set(self.hashes.values()))
            if changed := results.other_bytes(self.hashes):
                raise TierwheelError(
                    f"{saved.path} holds results for other bytes than {changed[0]}. "
                    "Run `tierwheel bench` on that wheel, or remove the file"
                )
            if not any(build.filename in self.hashes for build in results.tiers):
                raise TierwheelError(
                    f"{saved.path} holds results for wheels that are neither here nor on the "
                    "index. Publish the wheels with it, or remove the file"
                )


def without_other_multi(results: Results, hashes: Set[str]) -> Results:
    """Results lead to a new multi wheel of the same name, and must stay true of the tiers.

    It is measured last, so no other build is compared with it.
    """
    builds = tuple(b for b in results.builds if b.name != MULTI or b.sha256 in hashes)
    has_a_tier = any(build.timings and build.name != STOCK for build in builds)
    return replace(results, builds=builds) if has_a_tier else results
