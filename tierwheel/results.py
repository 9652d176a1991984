"""What `tierwheel bench` measured: one release, one command, one CPU.

It needs msgspec, so the client must not import it. docs/reference/benchmarking.md has the format.
"""

from collections.abc import Hashable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct
from packaging.version import Version

from tierwheel.errors import InvalidDistribution
from tierwheel.wheels.name import WheelName

# The name of the build that is not a tier: the wheel that a team would install without us.
STOCK = "stock"
# Of every interval in format 1.
CONFIDENCE = 0.99
MAX_RESULTS_BYTES = 256 * 1024
MAX_COMMAND_LENGTH = 4000
MAX_TEXT_LENGTH = 300
MAX_SETTINGS = 32

_Name = Annotated[str, Meta(pattern=r"^[a-z0-9_]{1,32}\Z")]
_Text = Annotated[str, Meta(max_length=MAX_TEXT_LENGTH)]
_Positive = Annotated[float, Meta(ge=1e-18, le=1e18)]

TimedBy = Literal["command", "wall clock", "server CPU"]


class _Value(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SpeedVerdict(StrEnum):
    FASTER = "faster"
    UNCLEAR = "no clear difference"
    SLOWER = "slower"


class Compared(StrEnum):
    """What the builds' answers were compared by."""

    RESULT = "result"
    OUTPUT = "output"
    NOTHING = "nothing"


class Comparison(_Value, frozen=True):
    """How many times as fast a build is as another, with a confidence interval."""

    against: _Name
    speedup: _Positive
    low: _Positive
    high: _Positive
    verdict: SpeedVerdict

    def __post_init__(self) -> None:
        if not self.low <= self.speedup <= self.high:
            raise ValueError("a speed-up lies outside its own interval")


class Timing(_Value, frozen=True):
    # One combination of --vary. Empty without it.
    env: dict[_Text, _Text]
    median_seconds: _Positive


class Build(_Value, frozen=True):
    # STOCK, a tier's name, or "multi".
    name: _Name
    filename: str
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")]
    # Fastest first. Empty when the build was not measured.
    timings: Annotated[tuple[Timing, ...], Meta(max_length=MAX_SETTINGS)] = ()
    # With each measured build before this one, both at their fastest setting.
    comparisons: tuple[Comparison, ...] = ()
    # Why it did not run.
    not_measured: _Text | None = None
    # How its answer departs from that of the others.
    differs: _Text | None = None

    def __post_init__(self) -> None:
        if bool(self.timings) == (self.not_measured is not None):
            raise ValueError("a build has either timings or a reason in not_measured")

    @property
    def best(self) -> Timing:
        return self.timings[0]

    def against(self, name: str) -> Comparison | None:
        return next((each for each in self.comparisons if each.against == name), None)


class Results(_Value, frozen=True, kw_only=True, omit_defaults=True):
    format: Literal[1]
    project: _Text
    version: _Text
    command: Annotated[str, Meta(max_length=MAX_COMMAND_LENGTH)]
    date: Annotated[datetime, Meta(tz=True)]
    cpu: _Text
    cpu_tier: _Name
    python: _Text
    timed_by: TimedBy
    rounds: Annotated[int, Meta(ge=1, le=1_000_000)]
    # Stock first, then the tiers from the lowest. The multi wheel is the last that was measured.
    builds: Annotated[tuple[Build, ...], Meta(max_length=16)]
    # None where the results do not say.
    compared: Compared | None = None

    def __post_init__(self) -> None:
        if len({build.name for build in self.builds}) != len(self.builds):
            raise ValueError("a build is listed twice")
        if not self.measured:
            raise ValueError("no build was measured")
        for build in self.builds:
            try:
                wheel = WheelName.parse(build.filename)
            except InvalidDistribution:
                raise ValueError(f"the {build.name} build has no wheel's name") from None
            is_ours = (wheel.project, wheel.version) == (self.project, Version(self.version))
            # A vendor may give the stock wheel another name.
            if not is_ours and build.name != STOCK:
                raise ValueError(f"{wheel} is not of {self.project} {self.version}")
        expected = {
            build.name: [earlier.name for earlier in self.measured[:position]]
            for position, build in enumerate(self.measured)
        }
        for build in self.builds:
            if [each.against for each in build.comparisons] != expected.get(build.name, []):
                raise ValueError(f"{build.name} is not compared with each measured build before it")

    @property
    def measured(self) -> list[Build]:
        return [build for build in self.builds if build.timings]

    @property
    def reference(self) -> Build:
        """Stock if it ran, or else the lowest tier. Each other measured build is set against it."""
        return self.measured[0]

    @property
    def tiers(self) -> list[Build]:
        return [build for build in self.builds if build.name != STOCK]

    @property
    def experiment(self) -> Hashable:
        """Equal for two runs of which the later replaces the earlier."""
        wheels = tuple(build.sha256 for build in self.tiers)
        return self.cpu, self.cpu_tier, self.python, self.command, wheels

    def other_bytes(self, sha256_by_filename: Mapping[str, str]) -> list[str]:
        """The tiers' file names that now stand for other bytes than were measured."""
        return [
            build.filename
            for build in self.tiers
            if sha256_by_filename.get(build.filename, build.sha256) != build.sha256
        ]
