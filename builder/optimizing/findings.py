"""What `optimize` learns of each package, and of the whole."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from builder.dist import LocalFile
from builder.optimizing.budget import OutOfTime
from builder.optimizing.packages import InstalledPackage
from builder.toolchain.processes import CommandFailed
from tierwheel.arithmetic import Math
from tierwheel.results import Compared, Comparison, SpeedVerdict
from tierwheel.tiers import Tier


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
    """One way to build a package. Only `math` lets the compiler change what the code computes."""

    is_trained: bool = False
    flags: tuple[str, ...] = ()
    # Chooses the fetched compiler too.
    glibc: str | None = None
    math: Math = Math.STRICT

    def label(self, tier: Tier) -> str:
        parts = (
            tier.name,
            self.is_trained and "a profile",
            *self.flags,
            self.glibc and "the fetched compiler",
            self.math is not Math.STRICT and f"{self.math} math",
        )
        return " + ".join(part for part in parts if isinstance(part, str))

    def joined(self, other: "Tuning") -> "Tuning":
        return Tuning(
            self.is_trained or other.is_trained,
            tuple(dict.fromkeys((*self.flags, *other.flags))),
            self.glibc or other.glibc,
            max(self.math, other.math, key=looseness),
        )


def looseness(math: Math) -> int:
    return list(Math).index(math)


@dataclass
class Trial:
    tuning: Tuning
    label: str
    wheel: Path | None = None
    build_seconds: float = 0
    comparison: Comparison | None = None
    # Why it is not timed.
    fault: Obstacle | str | None = None
    log: Path | None = None
    # Equal for two builds whose flags changed no instruction, and so need no timing.
    code: object = None
    # Its wheel lies in the output folder.
    is_earlier: bool = False

    @property
    def is_faster(self) -> bool:
        return bool(self.comparison and self.comparison.verdict is SpeedVerdict.FASTER)


@dataclass
class Prospect:
    """A compiled package, and what became of it."""

    package: InstalledPackage
    share: float
    fate: Fate = Fate.CANDIDATE
    reason: str = "it is worth a try"
    # The public wheel that is installed.
    stock: LocalFile | None = None
    # What an earlier run kept of this release, for this Python.
    earlier: list[LocalFile] = field(default_factory=list)
    is_earlier_wrong: bool = False
    trials: list[Trial] = field(default_factory=list)
    best: Trial | None = None
    obstacle: Obstacle | None = None
    # Of the whole workload with this package alone replaced, from rounds that chose nothing.
    gain: Comparison | None = None
    # What it would publish, and the wheel of those that this host gets.
    files: list[Path] = field(default_factory=list)
    delivered: Path | None = None
    remarks: list[str] = field(default_factory=list)

    def settle(self, fate: Fate, reason: str) -> None:
        self.fate, self.reason, self.obstacle = fate, reason, None

    def give_up(self, obstacle: Obstacle) -> None:
        self.fate = Fate.SKIPPED if isinstance(obstacle, OutOfTime) else Fate.FAILED
        self.reason, self.obstacle = str(obstacle), obstacle

    @property
    def log(self) -> Path | None:
        return self.obstacle.log if isinstance(self.obstacle, Unfit) else None

    @property
    def is_ahead(self) -> bool:
        return self.fate is Fate.CANDIDATE and any(trial.is_faster for trial in self.trials)


@dataclass
class Findings:
    command: str
    # None where it is the command itself.
    train: str | None
    seconds: float
    compared: Compared
    prospects: list[Prospect]
    # The shares that are no package's.
    rest: dict[str, float]
    is_dry_run: bool
    # With every kept package replaced. None where nothing is kept.
    speedup: Comparison | None = None
    rounds: int = 0
    # The earlier winners that this run did not keep again, and leaves as they are.
    untouched: list[str] = field(default_factory=list)

    def having(self, fate: Fate) -> list[Prospect]:
        return [each for each in self.prospects if each.fate is fate]

    @property
    def undecided(self) -> list[Prospect]:
        return [each for each in self.prospects if each.obstacle]

    @property
    def ceiling(self) -> float:
        """The speed-up if the candidates' code took no time at all."""
        return 1 / max(1 - sum(each.share for each in self.having(Fate.CANDIDATE)), 0.01)

    def to_json(self) -> dict[str, Any]:
        unchanged = None if self.is_dry_run else 1.0
        keys = ("speedup", "low", "high")
        return {key: getattr(self.speedup, key, unchanged) for key in keys} | {
            "compared": self.compared.value,
            "packages": [
                {
                    "name": each.package.name,
                    "version": each.package.version,
                    "share": round(each.share, 3),
                    "outcome": each.fate.value,
                    "reason": ". ".join([each.reason, *each.remarks]),
                    "log": each.log and str(each.log),
                }
                for each in self.prospects
            ],
        }
