"""Lays out benchmark results as bars. The figures and verdicts are `tierwheel bench`'s own."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from index_server.web.releases import ShownRelease
from tierwheel.ranking import ListedFile, is_replaced
from tierwheel.results import STOCK, Build, Comparison, Results, SpeedVerdict
from tierwheel.wheels.name import FileName

_MAX_STEPS = 6


@dataclass(frozen=True)
class Axis:
    """From zero, so that a bar twice as long is twice as fast."""

    step: float
    steps: int

    @classmethod
    def reaching(cls, largest: float) -> "Axis":
        unit = 10 ** math.floor(math.log10(largest / _MAX_STEPS))
        step = next(n * unit for n in (1, 2, 5, 10, 20) if n * unit * _MAX_STEPS >= largest)
        return cls(step, math.ceil(largest / step))

    @property
    def ticks(self) -> list[float]:
        return [count * self.step for count in range(self.steps + 1)]

    def at(self, speedup: float) -> str:
        return f"{100 * min(speedup / (self.step * self.steps), 1):.2f}%"


@dataclass(frozen=True)
class Bar:
    build: Build
    # With the reference. None for the reference itself, and for a build that was not measured.
    comparison: Comparison | None
    # The lower tiers that beat it, which its bar alone would not tell.
    slower_than: list[str]
    # The state of its file, "replaced" or "absent". None for the stock wheel.
    on_index: str | None
    rebuild: int

    @property
    def is_outdated(self) -> bool:
        """Hosts got this wheel once, and do so no longer."""
        return self.on_index in ("replaced", "yanked", "recalled", "deleted")


@dataclass(frozen=True)
class Chart:
    results: Results
    bars: list[Bar]


@dataclass(frozen=True)
class ChartGroup:
    """One command's charts. They share an axis, so that CPUs can be compared at a glance."""

    command: str
    axis: Axis
    # One for each CPU and Python, and then their other runs.
    charts: list[Chart]
    other_runs: list[Chart]


def chart_groups(measurements: Iterable[Results], release: ShownRelease) -> list[ChartGroup]:
    """`measurements` come newest first."""
    by_command = defaultdict(list)
    for results in measurements:
        by_command[results.command].append(Chart(results, list(_bars(results, release))))
    return [_group(command, charts) for command, charts in by_command.items()]


def _group(command: str, charts: list[Chart]) -> ChartGroup:
    """Of one machine's runs, the newest with the fewest outdated wheels stands for it."""
    by_machine = defaultdict(list)
    for chart in charts:
        by_machine[chart.results.cpu, chart.results.cpu_tier, chart.results.python].append(chart)
    current = [
        min(runs, key=lambda chart: sum(bar.is_outdated for bar in chart.bars))
        for runs in by_machine.values()
    ]
    return ChartGroup(command, _axis(charts), current, [c for c in charts if c not in current])


def _bars(results: Results, release: ShownRelease) -> Iterator[Bar]:
    reference = results.reference.name
    for build in results.builds:
        yield Bar(
            build,
            build.against(reference),
            slower_than=[
                each.against
                for each in build.comparisons
                if each.verdict is SpeedVerdict.SLOWER and each.against != reference
            ],
            on_index=None if build.name == STOCK else _state_of(build, release),
            rebuild=FileName.parse(build.filename).claim.rebuild,
        )


def _state_of(build: Build, release: ShownRelease) -> str:
    file = next((file for file in release.files if file.listed.filename == build.filename), None)
    listed = (other.listed for other in release.files if other.is_listed)
    if is_replaced(file.listed if file else ListedFile(FileName.parse(build.filename)), listed):
        return "replaced"
    return file.state if file else "absent"


def _axis(charts: Sequence[Chart]) -> Axis:
    comparisons = [bar.comparison for chart in charts for bar in chart.bars if bar.comparison]
    # A wild interval runs off the edge, and does not flatten every bar.
    return Axis.reaching(max([1, *(min(each.high, 2 * each.speedup) for each in comparisons)]))
