"""Builds a package with one tuning, and holds the wheels to what the installed one does."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from builder.building.cache import WheelCache
from builder.building.finishing import Finished
from builder.building.planning.inputs import digest_of
from builder.building.planning.jobs import plan_jobs
from builder.building.run import BuildOptions, Pipeline
from builder.inputs.recipes.model import Layer, Package, Settings
from builder.inputs.recipes.targets import Target
from builder.inputs.sources.fetch import fetch
from builder.inputs.sources.locations import Download, Location
from builder.inputs.stock.comparison import summary
from builder.inputs.stock.libraries import NeverLinked
from builder.inputs.stock.reach import GLIBC_TARGETS, oldest_glibc
from builder.optimizing.findings import Tuning, Unfit
from builder.optimizing.packages import InstalledPackage
from builder.optimizing.timing import Timer
from builder.project.own import sdist_of
from builder.toolchain.processes import CommandFailed, Runner
from tierwheel.console import progress
from tierwheel.errors import TierwheelError
from tierwheel.ranking import Host, ListedFile, installer_choice
from tierwheel.tiers import Tier, tiers_for
from tierwheel.wheels.reader import read_wheel
from tierwheel.wheels.tags import dotted

BUILT_TIERS = [tier for tier in Settings().tiers if tier in tiers_for(Target.host().architecture)]


class Narrower(Unfit):
    """It needs a newer system than the installed wheel does."""


class NotByModule(Unfit):
    """Its modules cannot be built apart from the rest."""


class Builder:
    def __init__(self, timer: Timer, pins: Sequence[str], cache: WheelCache, scratch: Path) -> None:
        self._python, self._training = timer.python, timer.training
        # What is timed must not overflow either.
        timed = timer.training.doing(timer.workload.command, timer.workload.serve)
        self._watched = [timed] if timed == self._training else [timed, self._training]
        self._cache, self._scratch = cache, scratch
        self._training_key = digest_of(*pins)

    def build(
        self,
        package: InstalledPackage,
        tuning: Tuning,
        tiers: Sequence[Tier],
        rebuild: int = 0,
        is_draft: bool = False,
    ) -> list[Finished]:
        """Each wheel is audited and compared with stock, unless it is a draft."""
        changes: dict[str, Any] = {"tiers": tuple(tiers), "python": (self._python.base,)}
        changes |= {"modules": tuning.modules, "flags": tuning.flags, "glibc": tuning.glibc}
        changes |= {"math": tuning.math, "assume_no_overflow": tuning.assumes_no_overflow}
        changes |= {"train": self._training.command if tuning.is_trained else None}
        changes |= {"serve": self._training.serve}
        source = package.own or Download(Requirement(package.pin))
        recipe = Package(
            package.name, source, Path.cwd(), None, package.subdirectory, (Layer(changes),)
        )
        options = BuildOptions(
            Path(tempfile.mkdtemp(dir=self._scratch)),
            self._cache,
            rebuild=rebuild,
            is_draft=is_draft,
            watched=self._watched,
            trainer=self._training,
            trainer_key=self._training_key,
        )
        try:
            outcomes = Pipeline(options).run(plan_jobs([recipe], Target.host()))
        except TierwheelError as error:
            raise Unfit(str(error)) from error
        wheels = []
        for outcome in outcomes:
            if not (finished := outcome.finished):
                kind = NotByModule if isinstance(outcome.error, NeverLinked) else Unfit
                raise kind(_with_cause(outcome.error), outcome.log)
            _check_reach(package, finished.path)
            wheels.append(finished)
            if is_draft:
                continue
            if not finished.audit:
                raise Unfit("its sdist builds no machine code here", outcome.log)
            record = finished.stock.record
            if problem := finished.stock.failure or (record and summary(record)):
                raise Unfit(problem, outcome.log)
            rivals = map(ListedFile, [*finished.stock.names, read_wheel(finished.path).name])
            taken = installer_choice(rivals, Host(outcome.job.tier, self._python.tags))
            if taken and taken.is_stock:
                raise Unfit(f"installers would take {taken.name} in its place", outcome.log)
        return wheels

    def sdist_of(self, own: Location, subdirectory: str) -> Path:
        runner = Runner(self._scratch / "sdist.log", announce=progress)
        return sdist_of(fetch(own, self._cache.root / "sources"), subdirectory, runner)


def _with_cause(error: Exception | None) -> str:
    """A report has no room for the compiler's output, but for its first complaint."""
    complaint = isinstance(error, CommandFailed) and re.search(r"(?i)\berror: .{1,160}", error.tail)
    return f"{error}, with {complaint[0]}" if complaint else str(error)


def glibc_for(package: InstalledPackage) -> str:
    """The newest that `--glibc` offers, and that still reaches the installed wheel's hosts."""
    oldest = oldest_glibc(package.tags) or GLIBC_TARGETS[0]
    return dotted(next((each for each in GLIBC_TARGETS if each <= oldest), GLIBC_TARGETS[-1]))


def _check_reach(package: InstalledPackage, wheel: Path) -> None:
    ours, theirs = oldest_glibc(read_wheel(wheel).name.tags), oldest_glibc(package.tags)
    if theirs and ours > max(theirs, GLIBC_TARGETS[-1]):
        raise Narrower(f"it needs glibc {dotted(ours)}, and the installed wheel {dotted(theirs)}")
