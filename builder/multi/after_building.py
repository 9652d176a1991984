"""The last step of `build --multi`: combines each family of jobs, and tests the result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from builder.building.finishing import Finished
from builder.building.run import JobOutcome, Pipeline
from builder.building.smoke_test import Tested, tiers_to_test
from builder.dist import collect
from builder.multi.combine import Choices, deliver, drafts
from builder.multi.families import parts_among, why_never_multi
from tierwheel.console import progress, warn
from tierwheel.errors import TierwheelError
from tierwheel.tiers import BASELINE
from tierwheel.wheels.reader import read_wheel


def combine_built(build: Pipeline, outcomes: Sequence[JobOutcome]) -> Iterator[JobOutcome]:
    """A family of which a job failed gets no multi wheel."""
    by_family = defaultdict(list)
    for outcome in outcomes:
        if outcome.job.settings.multi:
            by_family[outcome.job.family].append(outcome)
    for family in by_family.values():
        if any(outcome.error for outcome in family):
            continue
        model = next((outcome for outcome in family if outcome.finished), family[0])
        multi = JobOutcome(model.job, model.log, is_multi=True)
        try:
            _combine(build, family, multi)
        except TierwheelError as error:
            multi.error = error
        if multi.finished or multi.error:
            yield multi


def _combine(build: Pipeline, family: Sequence[JobOutcome], multi: JobOutcome) -> None:
    if not (wheels := _wheels_of(family)):
        return
    job, output = multi.job, build.options.output
    choices = Choices(job.settings.keep_baseline, job.settings.allow_move)
    with drafts(wheels, choices) as [draft]:
        for note in draft.notes:
            progress(note)
        if not draft.path:
            if not draft.left_out:
                raise TierwheelError(f"no multi wheel is of use, since {draft.why_none}")
            return
        found = build.test_on_each(multi, draft.path, tiers_to_test(job, draft.contains))
        if not multi.error and (path := deliver(draft, output).path):
            tested = Tested.EMULATED if Tested.EMULATED in found else min(found, default=None)
            marker = read_wheel(path).marker
            multi.finished = Finished(path, marker.audit if marker else None, tested)


def _wheels_of(family: Sequence[JobOutcome]) -> list[Path]:
    """Those just built, and for the other tiers, earlier wheels of the same source beside them."""
    built = collect(outcome.finished.path for outcome in family if outcome.finished)
    if not built or not (wheel := built[0].wheel) or not wheel.marker:
        return []  # All are published, or the package has no compiled code.
    if why := why_never_multi(wheel.name):
        progress(f"no multi wheel is made: {wheel.name} {why}")
        return []
    parts = list(parts_among(built))
    fresh = {part.tier for part in parts}
    parts += [
        part
        for part in parts_among(collect(wheel.path.parent.glob(f"{wheel.name.stem}-*.whl")))
        if part.tier not in fresh
        and (part.name.tags, part.marker.source_sha256)
        == (wheel.name.tags, wheel.marker.source_sha256)
    ]
    at_hand = {part.tier for part in parts}
    wanted = {BASELINE, *(outcome.job.tier for outcome in family)}
    if len(at_hand) == 1 or wanted - at_hand:
        warn(
            f"no multi wheel is made of {wheel.name.project}, since {wheel.path.parent} lacks "
            "some of its tiers. Bring them together, and run `tierwheel combine`"
        )
        return []
    return [part.wheel.path for part in parts]
