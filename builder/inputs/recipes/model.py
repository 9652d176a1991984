"""A package to build, and how its layers of settings add up for one tier and platform."""

import hashlib
import json
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from builder.inputs.recipes.targets import Target, TargetPattern
from builder.inputs.sources.git import read_patch
from builder.inputs.sources.locations import Download, Location
from tierwheel.arithmetic import Math
from tierwheel.locks.model import Lock
from tierwheel.tiers import TIERS, Tier, tiers_for

# A later layer extends these lists and every table. It replaces any other setting.
_EXTENDED = {"patches", "requires", "flags", "libraries", "repair_exclude", "test_requires"}
_EXTENDED |= {"keep_baseline", "allow_move"}
# These make one build of a release another.
_SHAPING = {"requires", "env", "config_settings", "flags", "math", "assume_no_overflow", "modules"}
_SHAPING |= {"steps", "gcc", "libraries", "keep_baseline", "allow_move"}


@dataclass(frozen=True)
class Settings:
    tiers: tuple[Tier, ...] = tuple(tier for tier in TIERS if tier.built_by_default)
    # Versions or paths. None stands for the interpreter that runs Tierwheel.
    python: tuple[str | None, ...] = (None,)
    # Those of the fleet. With none, it has this machine's alone.
    platforms: tuple[TargetPattern, ...] = ()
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
    # By which the numbers in its answer may differ from stock's, as a fraction.
    tolerance: float = 1e-5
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


@dataclass(frozen=True, eq=False)
class Project:
    """What a recipe with a `lock` speeds up. Its commands run in the lock's environment."""

    root: Path
    lock: Lock
    # The names of the recipe's packages.
    rebuilt: frozenset[str] = frozenset()
    # Those above its packages, which say what the fleet is.
    settings: Settings = field(default_factory=Settings)


@dataclass(frozen=True)
class Package:
    name: str
    source: Location
    # The project's root, where relative paths start and where `test` and `bench` run.
    folder: Path
    version: str | None = None
    subdirectory: str = "."
    layers: tuple[Layer, ...] = ()
    project: Project | None = None
    # The source is then a bare name, until `as_locked` has looked it up for some host.
    follows_lock: bool = False

    def settings(self, target: Target, tier: Tier | None = None) -> Settings:
        """With no tier, the settings that all tiers share."""
        settings = Settings()
        for layer in self.layers:
            if layer.applies_to(target, tier):
                settings = settings.changed_by(layer.changes)
        return settings

    def fingerprint(self, target: Target) -> str:
        """Of how it is built, and after a dot, of the systems that it is for.

        Defaults stay out, so that a later release's new keys change none.
        """
        chosen: list[object] = []
        for tier in tiers_for(target.architecture):
            settings, usual = self.settings(target, tier), vars(Settings())
            own = {k: v for k, v in vars(settings).items() if k in _SHAPING and v != usual[k]}
            patches = [hashlib.sha256(read_patch(patch)).hexdigest() for patch in settings.patches]
            facts = [own, patches, bool(settings.train)]
            if facts not in chosen:
                chosen.append(facts)
        reach = [str(target), settings.glibc, settings.platform_tag]
        texts = (json.dumps(part, sort_keys=True).encode() for part in (chosen, reach))
        return ".".join(hashlib.sha256(text).hexdigest()[:12] for text in texts)

    def with_changes(self, changes: Mapping[str, Any]) -> "Package":
        return replace(self, layers=(*self.layers, Layer(changes)))


def by_project(packages: Sequence[Package], projects: Set[str]) -> dict[str, Package]:
    """Which of a recipe's packages made the wheels of each project."""
    if len(packages) == len(projects) == 1 and not isinstance(packages[0].source, Download):
        # A folder or a repository need not be named after its project.
        return dict.fromkeys(projects, packages[0])
    return {canonicalize_name(package.name): package for package in packages}
