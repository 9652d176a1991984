"""A build environment with the tools that a release was made with."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from importlib.metadata import distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from builder.environment import Environment
from builder.inputs.sources.download import PipIndexes

# Each pass may bring older tools, with other dependencies.
_MAX_PASSES = 3


@dataclass(frozen=True)
class DatedEnvironment(Environment):
    """It installs nothing that is newer than `date`, as far as pip's indexes state dates."""

    date: datetime | None = None
    # Constraints that hold as well. One with an exact version holds whatever its date.
    pins: Sequence[str] = ()
    _newest: dict[str, Version | None] = field(default_factory=dict)

    def install(self, arguments: Sequence[str], activity: str) -> None:
        file = self.folder / "constraints.txt"
        for requirement in map(Requirement, arguments):
            self._limit(requirement.name)
        for _ in range(_MAX_PASSES if arguments else 0):
            limits = (f"{name}<={newest}" for name, newest in self._newest.items() if newest)
            file.write_text("\n".join([*self.pins, *limits]))
            super().install([f"--constraint={file}", *arguments], activity)
            # What they bring with them is known only now.
            installed = distributions(path=[str(self.site_packages)])
            limited = [(Version(each.version), self._limit(each.name)) for each in installed]
            if not any(newest and version > newest for version, newest in limited):
                return

    @cached_property
    def _indexes(self) -> PipIndexes:
        return PipIndexes()

    def _limit(self, name: str) -> Version | None:
        if (project := canonicalize_name(name)) not in self._newest:
            exact = (Requirement(pin).name for pin in self.pins if re.search(r"==[^*]+$", pin))
            is_free = not self.date or project in map(canonicalize_name, exact)
            files = [] if is_free else self._indexes.matching(Requirement(project))
            dated = ((file.uploaded_at, file.name.version) for file in files)
            then = (version for at, version in dated if at and self.date and at <= self.date)
            self._newest[project] = max(then, default=None)
        return self._newest[project]
