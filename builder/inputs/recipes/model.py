"""A package to build, and how its layers of settings add up for one tier and platform."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from builder.inputs.recipes.targets import Target, TargetPattern
from builder.inputs.sources.locations import Download, Location
from tierwheel.arithmetic import Math
from tierwheel.tiers import TIERS, Tier

# A later layer extends these lists and every table. It replaces any other setting.
_EXTENDED = {"patches", "requires", "flags", "libraries", "repair_exclude", "test_requires"}
_EXTENDED |= {"keep_baseline", "allow_move"}


@dataclass(frozen=True)
class Settings:
    tiers: tuple[Tier, ...] = tuple(tier for tier in TIERS if tier.built_by_default)
    # Versions or paths. None stands for the interpreter that runs Tierwheel.
    python: tuple[str | None, ...] = (None,)
    patches: tuple[Path, ...] = ()
    requires: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    config_settings: Mapping[str, str | list[str]] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    math: Math = Math.STRICT
    assume_no_overflow: bool = False
    # Patterns of the stock wheel's files. With none, the whole package is built.
    modules: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    wheel: str = "dist/*.whl"
    glibc: str | None = None
    # The one that manylinux has, and so that packages are tested with.
    gcc: str = "14"
    libraries: tuple[str, ...] = ()
    # A mirror of conda-forge. It belongs to the place where a build runs, so no recipe sets it.
    channel: str | None = None
    platform_tag: str | None = None
    repair_exclude: tuple[str, ...] = ()
    waivers: Mapping[str, str] = field(default_factory=dict)
    may_lack: Mapping[str, str] = field(default_factory=dict)
    test: str | None = None
    test_requires: tuple[str, ...] = ()
    # pytest's arguments.
    package_tests: tuple[str, ...] = ()
    train: str | None = None
    train_timeout: timedelta = timedelta(minutes=10)
    bench: str | None = None
    # Starts a server, for which `bench` and `train` are the load.
    serve: str | None = None
    multi: bool = False
    keep_baseline: tuple[str, ...] = ()
    allow_move: tuple[str, ...] = ()

    @property
    def copies_libraries(self) -> bool:
        """A bare `linux` tag promises nothing, so nothing is copied into such a wheel."""
        return not (self.platform_tag or "").startswith("linux_")

    def changed_by(self, changes: Mapping[str, Any]) -> "Settings":
        merged = dict(changes)
        for name, value in changes.items():
            if name in _EXTENDED:
                merged[name] = getattr(self, name) + value
            elif isinstance(value, Mapping):
                merged[name] = {**getattr(self, name), **value}
        return replace(self, **merged)


@dataclass(frozen=True)
class Layer:
    """Changes to some settings, for the tiers and platforms named, or else for all."""

    changes: Mapping[str, Any]
    tiers: tuple[Tier, ...] = ()
    targets: tuple[TargetPattern, ...] = ()

    def applies_to(self, target: Target, tier: Tier | None) -> bool:
        on_target = not self.targets or any(pattern.matches(target) for pattern in self.targets)
        return on_target and (not self.tiers or tier in self.tiers)


@dataclass(frozen=True)
class Package:
    name: str
    source: Location
    # The recipe's folder, where relative paths start and where `test` and `bench` run.
    folder: Path
    version: str | None = None
    subdirectory: str = "."
    layers: tuple[Layer, ...] = ()

    def settings(self, target: Target, tier: Tier | None = None) -> Settings:
        """With no tier, the settings that all tiers share."""
        settings = Settings()
        for layer in self.layers:
            if layer.applies_to(target, tier):
                settings = settings.changed_by(layer.changes)
        return settings

    def with_changes(self, changes: Mapping[str, Any]) -> "Package":
        return replace(self, layers=(*self.layers, Layer(changes)))


def by_project(packages: Sequence[Package], projects: Set[str]) -> dict[str, Package]:
    """Which of a recipe's packages made the wheels of each project."""
    if len(packages) == len(projects) == 1 and not isinstance(packages[0].source, Download):
        # A folder or a repository need not be named after its project.
        return dict.fromkeys(projects, packages[0])
    return {canonicalize_name(package.name): package for package in packages}
