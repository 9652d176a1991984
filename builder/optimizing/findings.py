"""What `optimize` learns of each package, and of the whole."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from builder.dist import LocalFile
from builder.optimizing.packages import InstalledPackage
from tierwheel.results import Comparison, SpeedVerdict
from tierwheel.tiers import Tier

OUT_OF_TIME = "the budget ran out. Run it again to go on from what is cached, or raise --budget"


class Outcome(StrEnum):
    CANDIDATE = "candidate"
    KEPT = "kept"
    NO_GAIN = "no gain"
    SKIPPED = "skipped"
    FAILED = "failed"


@dataclass(frozen=True)
class Tuning:
    """One way to build a package. No setting lets the compiler change what the code computes."""

    is_trained: bool = False
    flags: tuple[str, ...] = ()
    # Chooses the fetched compiler too.
    glibc: str | None = None

    def label(self, tier: Tier) -> str:
        compiler = ["the fetched compiler"] if self.glibc else []
        return " + ".join([tier.name, *["a profile"] * self.is_trained, *self.flags, *compiler])

    def joined(self, other: "Tuning") -> "Tuning":
        flags = tuple(dict.fromkeys((*self.flags, *other.flags)))
        return replace(self, flags=flags, glibc=self.glibc or other.glibc)


@dataclass
class Trial:
    tuning: Tuning
    label: str
    wheel: Path | None = None
    build_seconds: float = 0
    comparison: Comparison | None = None
    # Why it was not built, or not timed.
    fault: str | None = None
    log: Path | None = None

    @property
    def is_faster(self) -> bool:
        return bool(self.comparison and self.comparison.verdict is SpeedVerdict.FASTER)


@dataclass
class Finding:
    package: InstalledPackage
    share: float
    outcome: Outcome
    reason: str
    # The public wheel that is installed.
    stock: LocalFile | None = None
    trials: list[Trial] = field(default_factory=list)
    best: Trial | None = None
    # Of the whole workload with this package alone replaced, from rounds that chose nothing.
    gain: Comparison | None = None
    log: Path | None = None

    def settle(self, outcome: Outcome, reason: str) -> None:
        self.outcome, self.reason = outcome, reason


@dataclass
class Report:
    command: str
    # None where it is the command itself.
    train: str | None
    seconds: float
    has_result: bool
    findings: list[Finding]
    # The shares that are no package's.
    rest: dict[str, float]
    is_dry_run: bool
    # With every kept package replaced. None where nothing is kept.
    speedup: Comparison | None = None
    rounds: int = 0

    def having(self, outcome: Outcome) -> list[Finding]:
        return [finding for finding in self.findings if finding.outcome is outcome]

    @property
    def is_conclusive(self) -> bool:
        """Whether every candidate was built and timed."""
        return not any(
            f.outcome is Outcome.FAILED or f.reason == OUT_OF_TIME for f in self.findings
        )

    @property
    def ceiling(self) -> float:
        """The speed-up if the candidates' code took no time at all."""
        return 1 / max(1 - sum(each.share for each in self.having(Outcome.CANDIDATE)), 0.01)

    def to_json(self) -> dict[str, Any]:
        unchanged = None if self.is_dry_run else 1.0
        keys = ("speedup", "low", "high")
        return {key: getattr(self.speedup, key, unchanged) for key in keys} | {
            "packages": [
                {
                    "name": finding.package.name,
                    "version": finding.package.version,
                    "share": round(finding.share, 3),
                    "outcome": finding.outcome.value,
                    "reason": finding.reason,
                    "log": finding.log and str(finding.log),
                }
                for finding in self.findings
            ]
        }
