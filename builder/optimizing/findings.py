"""What `optimize` learns of each package, and of the whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from statistics import median
from typing import Any

from builder.bench.rounds import Rounds
from builder.dist import LocalFile
from builder.optimizing.budget import OutOfTime
from builder.optimizing.origin import Skipped
from builder.optimizing.packages import (
    PYTHON_ITSELF,
    HotFile,
    InstalledPackage,
    is_unoptimized,
    rest_of,
)
from builder.optimizing.profiling import Profile
from builder.optimizing.timing import Timer
from builder.toolchain.processes import CommandFailed
from tierwheel.arithmetic import Math
from tierwheel.console import progress
from tierwheel.results import STOCK, Comparison, SpeedVerdict
from tierwheel.tiers import Tier
from tierwheel.wheels.marker import Marker

# A large environment has many binaries that the command barely touches.
SMALLEST_SHOWN = 0.005
_MUCH_PYTHON = 0.2
SERVE_ADVICE = (
    "If it sends load to a server, give the server's command as --serve, with {port} in both"
)
_LOAD = (
    "For one load, the server's CPU time went from {before[cpu]:.2f} to {after[cpu]:.2f} s, "
    "and the wall time from {before[wall]:.2f} to {after[wall]:.2f} s."
)


class Fate(StrEnum):
    CANDIDATE = "candidate"
    KEPT = "kept"
    NO_GAIN = "no gain"
    SKIPPED = "skipped"
    FAILED = "failed"


class Unfit(CommandFailed):
    """A package could not be built, or its wheel will not do."""

    def __init__(self, reason: str, log: Path | None = None) -> None:
        super().__init__(reason)
        self.log = log


# Why it could not be told whether a package gains.
Obstacle = CommandFailed | OutOfTime


@dataclass(frozen=True)
class Tuning:
    """One way to build a package. Only the last two let the compiler change what it computes."""

    # With none, the whole package is built.
    modules: tuple[str, ...] = ()
    is_trained: bool = False
    flags: tuple[str, ...] = ()
    # Chooses the fetched compiler too.
    glibc: str | None = None
    math: Math = Math.STRICT
    assumes_no_overflow: bool = False

    def label(self, tier: Tier) -> str:
        parts = (
            tier.name,
            self.is_trained and "a profile",
            " ".join(self.flags) or None,
            self.glibc and "the fetched compiler",
            *self.liberties,
        )
        return " + ".join(part for part in parts if isinstance(part, str))

    @property
    def liberties(self) -> dict[str, str]:
        """The flags of `optimize` that it needs, and what each risks."""
        found = {}
        if self.math is not Math.STRICT:
            found[f"--math {self.math}"] = "floating-point results can differ in their last digits"
        if self.assumes_no_overflow:
            found["--assume-no-overflow"] = (
                "the compiler may remove a check that relies on signed integers wrapping, so it "
                "is not for code that parses untrusted input"
            )
        return found

    @property
    def takes_liberty(self) -> bool:
        return bool(self.liberties)

    def joined(self, other: "Tuning") -> "Tuning":
        return Tuning(
            self.modules or other.modules,
            self.is_trained or other.is_trained,
            tuple(dict.fromkeys((*self.flags, *other.flags))),
            self.glibc or other.glibc,
            max(self.math, other.math, key=list(Math).index),
            self.assumes_no_overflow or other.assumes_no_overflow,
        )

    def within(self, ceiling: "Tuning") -> "Tuning":
        return replace(
            self,
            math=min(self.math, ceiling.math, key=list(Math).index),
            assumes_no_overflow=self.assumes_no_overflow and ceiling.assumes_no_overflow,
        )

    def allows(self, other: "Tuning") -> bool:
        return other.within(self) == other

    def allows_marker(self, marker: Marker) -> bool:
        """Not one that does not state its arithmetic."""
        return marker.math in list(Math) and self.allows(
            Tuning(math=Math(marker.math), assumes_no_overflow=marker.assume_no_overflow)
        )


@dataclass
class Trial:
    tuning: Tuning
    label: str
    wheel: Path | None = None
    # As in `Finished`.
    wraps: bool = False
    is_fetched: bool = False
    comparison: Comparison | None = None
    # Why it is not timed.
    fault: Obstacle | str | None = None
    # Equal for two builds whose flags changed no instruction, and so need no timing.
    code: object = None
    # Its wheel lies in the output folder.
    is_earlier: bool = False

    @property
    def is_faster(self) -> bool:
        return bool(self.comparison and self.comparison.verdict is SpeedVerdict.FASTER)

    @property
    def speedup(self) -> float:
        return self.comparison.speedup if self.comparison else 1


@dataclass
class Prospect:
    """A compiled package, and what became of it."""

    package: InstalledPackage
    hot: list[HotFile]
    fate: Fate = Fate.CANDIDATE
    reason: str = "it is worth a try"
    # The public wheel that is installed.
    stock: LocalFile | None = None
    # The patterns of those to rebuild. Empty where it must be the whole package.
    modules: tuple[str, ...] = ()
    # Of one trial: an estimate, until one has been timed.
    build_seconds: float = 0
    # What an earlier run kept of this release, for this Python.
    earlier: list[LocalFile] = field(default_factory=list)
    is_earlier_wrong: bool = False
    trials: list[Trial] = field(default_factory=list)
    best: Trial | None = None
    # Those that would gain, with a liberty that was not allowed.
    forgone: list[Trial] = field(default_factory=list)
    obstacle: Obstacle | None = None
    # Of the whole workload with this package alone replaced, from rounds that chose nothing.
    gain: Comparison | None = None
    rounds: Rounds | None = None
    # What it would publish, and the wheel of those that this host gets.
    files: list[Path] = field(default_factory=list)
    delivered: Path | None = None
    remarks: list[str] = field(default_factory=list)

    def settle(self, fate: Fate, reason: str, obstacle: Obstacle | None = None) -> None:
        self.fate, self.reason, self.obstacle = fate, reason, obstacle
        if self.share >= SMALLEST_SHOWN:
            progress(f"{self.package.name}, {self.share:.0%} of the time: {fate}, {reason}")

    def give_up(self, obstacle: Obstacle) -> None:
        fate = Fate.SKIPPED if isinstance(obstacle, OutOfTime) else Fate.FAILED
        self.settle(fate, str(obstacle), obstacle)

    @property
    def share(self) -> float:
        return sum(file.share for file in self.hot)

    @property
    def open_share(self) -> float:
        """The part that a rebuild could change."""
        return sum(file.share for file in self.hot if not file.why_fixed)

    @property
    def shown(self) -> list[HotFile]:
        return [file for file in self.hot if file.share >= SMALLEST_SHOWN]

    @property
    def offers(self) -> list[Trial]:
        """What was forgone, where it would have gained more than what was kept."""
        kept = self.gain.speedup if self.gain and self.fate is Fate.KEPT else 1
        return [trial for trial in self.forgone if trial.speedup > kept]

    @property
    def log(self) -> Path | None:
        return self.obstacle.log if isinstance(self.obstacle, Unfit) else None

    @property
    def is_ahead(self) -> bool:
        return self.fate is Fate.CANDIDATE and bool(self.best and self.best.is_faster)


@contextmanager
def settling(*prospects: Prospect) -> Iterator[None]:
    """One package's failure stops no other."""
    try:
        yield
    except Skipped as reason:
        prospects[0].settle(Fate.SKIPPED, str(reason))
    except (OutOfTime, CommandFailed) as obstacle:
        for prospect in prospects:
            prospect.give_up(obstacle)


@dataclass
class Findings:
    timer: Timer
    profile: Profile
    prospects: list[Prospect]
    is_dry_run: bool
    # Set where a long job needs more than it was given.
    budget_advice: str | None = None
    # Of stock against every kept package replaced. None where nothing is kept.
    rounds: Rounds | None = None
    # The earlier winners that this run did not keep again, and leaves as they are.
    untouched: list[str] = field(default_factory=list)

    def having(self, fate: Fate) -> list[Prospect]:
        return [each for each in self.prospects if each.fate is fate]

    @property
    def speedup(self) -> Comparison | None:
        return self.rounds.compare(self.rounds.names[-1], STOCK) if self.rounds else None

    @property
    def load(self) -> dict[str, dict[str, float]] | None:
        """The server's CPU time for one load, and the load's wall time."""
        if not (rounds := self.rounds) or not self.timer.workload.serve:
            return None
        return {
            when: {"cpu": median(rounds.cpu_seconds[n]), "wall": median(rounds.wall_seconds[n])}
            for when, n in zip(("before", "after"), rounds.names, strict=True)
        }

    @property
    def rest(self) -> dict[str, float]:
        """The shares that are no package's."""
        return rest_of([file for each in self.prospects for file in each.hot], self.profile)

    @property
    def undecided(self) -> list[Prospect]:
        return [each for each in self.prospects if each.obstacle]

    @property
    def ceiling(self) -> float:
        """The speed-up if the candidates' code took no time at all."""
        return 1 / max(1 - sum(each.open_share for each in self.having(Fate.CANDIDATE)), 0.01)

    @property
    def remarks(self) -> Iterator[str]:
        """Where more could be gained than this run was allowed to, and then a service's times."""
        for prospect in self.prospects:
            for trial in prospect.offers:
                for flag, risk in trial.tuning.liberties.items():
                    yield (
                        f"With {flag}, {prospect.package.name} made it {trial.speedup:.2f}x as "
                        f"fast in a trial, with the same answer. The risk: {risk}."
                    )
        if self.profile.is_mostly_waiting:
            yield f"The command mostly waits. {SERVE_ADVICE}."
        if self.budget_advice:
            yield f"{self.budget_advice}."
        if self.rest[PYTHON_ITSELF] >= _MUCH_PYTHON and is_unoptimized(self.timer.python):
            yield (
                "This Python was built without --enable-optimizations. One that has them, such as "
                "conda-forge's, can run Python code about 1.4x as fast."
            )
        if self.load:
            yield _LOAD.format_map(self.load)

    def to_json(self) -> dict[str, Any]:
        unchanged = None if self.is_dry_run else 1.0
        keys = ("speedup", "low", "high")
        return {key: getattr(self.speedup, key, unchanged) for key in keys} | {
            "compared": self.timer.answer.compared.value,
            "rounds": self.rounds.count if self.rounds else 0,
            "mostly_waits": self.profile.is_mostly_waiting,
            "load": self.load,
            "packages": [
                {
                    "name": each.package.name,
                    "version": each.package.version,
                    "share": round(each.share, 3),
                    "outcome": each.fate.value,
                    "reason": ". ".join([each.reason, *each.remarks]),
                    "log": each.log and str(each.log),
                    "modules": [
                        {
                            "path": file.name,
                            "share": round(file.share, 3),
                            "why_not": file.why_fixed,
                        }
                        for file in each.shown
                    ],
                    "would_gain": [
                        {"with": " ".join(trial.tuning.liberties), "speedup": trial.speedup}
                        for trial in each.offers
                    ],
                }
                for each in self.prospects
            ],
        }
