"""Imports a wheel's compiled modules, and refuses it if one fails that works without us."""

import platform
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from builder.building.compiling import plain_wheel
from builder.building.planning.inputs import Inputs, digest_of
from builder.building.portability.contents import installed_path, modules_in
from builder.environment import Environment
from builder.inputs.recipes.model import Settings
from builder.inputs.stock.libraries import HEADER_FLAGS
from builder.inputs.stock.modules import StockModules
from builder.toolchain.processes import CommandFailed, OutOfSpace, Runner
from tierwheel.cpu.probes import host_tier
from tierwheel.errors import TierwheelError
from tierwheel.files import sha256_of
from tierwheel.processes import ask
from tierwheel.wheels.archive import open_archive
from tierwheel.wheels.reader import read_unchecked

_PROBE = Path(__file__).with_name("import_probe.py")
_SECONDS = 600
# glibc's loader then links a program and what is preloaded, and runs none of it.
_ONLY_LINK = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}
_UNRESOLVED = re.compile(r"undefined symbol: \S+|\S+ => not found|version \S+ not found")
_NO_DEPENDENCIES = "its dependencies cannot be installed"
_WAY_OUT = "To write the wheel all the same, pass --allow-import-failure"


@dataclass
class ImportAttempt:
    """Why each module that failed did so. Linking needs no dependency, and no capable CPU."""

    modules: Mapping[str, str]
    unlinked: dict[str, str] = field(default_factory=dict)
    unimported: dict[str, str] = field(default_factory=dict)
    # Why none was imported.
    obstacle: str = ""
    # The features of stock's modules that the rebuilt ones lack.
    lost: set[str] = field(default_factory=set)

    def is_worse_than(self, other: "ImportAttempt", module: str) -> bool:
        if module in self.unlinked:
            return module not in other.unlinked
        return module not in other.unimported


def check_imports(inputs: Inputs, wheel: Path, stock: Path | None, runner: Runner) -> str:
    """Returns why some module was not seen to import. Empty if all were."""
    asker = [inputs.interpreter.identity, host_tier().name, inputs.job.settings.may_lack]
    key = digest_of("import", sha256_of(wheel), asker)
    if (remark := inputs.cache.recall(key)) is None:
        remark = _excuse(_attempt(inputs, wheel, runner, {}), inputs, stock, runner)
        if remark != _NO_DEPENDENCIES:  # The index may be back by the next time.
            inputs.cache.remember(key, remark)
    return remark


def _excuse(ours: ImportAttempt, inputs: Inputs, stock: Path | None, runner: Runner) -> str:
    if lost := sorted(ours.lost - HEADER_FLAGS - inputs.job.settings.may_lack.keys()):
        raise TierwheelError(
            f"it lacks stock's {', '.join(lost[:5])}. Give the build stock's options, in a "
            "recipe's 'config-settings', or waive that in 'may-lack'"
        )
    if not (failures := ours.unimported | ours.unlinked):
        return ours.obstacle
    if all(_is_left_outside(why, inputs.job.settings) for why in failures.values()):
        return f"the recipe leaves a library to the host ({min(failures.values())})"
    rival = "the stock wheel"
    theirs = _attempt(inputs, stock, runner, {}) if stock else None
    module, why = min(failures.items())
    if not theirs or not failures.keys() <= theirs.modules.keys():
        rival = "a plain build"
        try:
            with plain_wheel(inputs, runner) as plain:
                theirs = _attempt(inputs, plain.wheel, runner, plain.env)
        except CommandFailed as error:
            message = f"{module} cannot be imported ({why}), and {error}. {_WAY_OUT}"
            raise CommandFailed(message, error.tail) from error
    if worse := [name for name in sorted(failures) if ours.is_worse_than(theirs, name)]:
        raise TierwheelError(
            f"{worse[0]} cannot be imported ({failures[worse[0]]}), and {rival} has no such "
            f"fault. Look at the recipe's flags and toolchain. {_WAY_OUT}"
        )
    return f"{module} cannot be imported here ({why}), nor from {rival}"


def _is_left_outside(why: str, settings: Settings) -> bool:
    library, is_missing, _ = why.partition(" => not found")
    is_excluded = any(fnmatchcase(library, pattern) for pattern in settings.repair_exclude)
    return bool(is_missing) and (is_excluded or not settings.copies_libraries)


def _attempt(inputs: Inputs, wheel: Path, runner: Runner, env: Mapping[str, str]) -> ImportAttempt:
    attempt = ImportAttempt(modules_in(wheel))
    if not attempt.modules:
        return attempt
    with tempfile.TemporaryDirectory(prefix="tierwheel-import-") as scratch:
        environment = Environment.create(inputs.interpreter, Path(scratch), runner)
        _unpack(wheel, environment.site_packages)
        if host_tier().runs(inputs.job.tier):
            attempt.unimported = _import(list(attempt.modules), environment, env)
        else:
            attempt.obstacle = f"this CPU cannot run {inputs.job.tier}"
        if attempt.unimported and (requirements := read_unchecked(wheel).metadata.requires_dist):
            try:
                environment.install(["--prefer-binary", *requirements], "installing dependencies")
                attempt.unimported = _import(list(attempt.unimported), environment, env)
            except OutOfSpace:
                raise
            except CommandFailed:
                attempt.unimported, attempt.obstacle = {}, _NO_DEPENDENCIES
        for module in attempt.modules if attempt.obstacle else attempt.unimported:
            if why := _unresolved(attempt.modules[module], environment, env):
                attempt.unlinked[module] = why
        is_sound = not (attempt.obstacle or attempt.unimported)
        if inputs.stock and is_sound and not inputs.is_stocks_own:
            attempt.lost = _lost_features(inputs.stock, attempt.modules, environment)
    return attempt


def _lost_features(
    stock: StockModules, modules: Mapping[str, str], environment: Environment
) -> set[str]:
    """Each rebuilt module is imported, and then stock's in its place."""
    paths, ours, theirs = list(map(installed_path, stock.chosen)), set[str](), set[str]()
    rebuilt = [name for name, path in modules.items() if path in paths]
    _import(rebuilt, environment, {}, ours)
    _unpack(stock.wheel, environment.site_packages)
    _import(rebuilt, environment, {}, theirs)
    return theirs - ours


def _unpack(wheel: Path, site_packages: Path) -> None:
    """pip would take longer than all the rest."""
    with open_archive(wheel) as archive:
        for member in archive.infolist():
            if place := installed_path(member.filename):
                member.filename = place
                archive.extract(member, site_packages)


def _import(
    modules: list[str],
    environment: Environment,
    env: Mapping[str, str],
    features: set[str] | None = None,
) -> dict[str, str]:
    """Many share a process. One that fails after others gets a fresh process, and another try."""
    failures, report = {}, environment.folder / "imported"
    while modules:
        report.write_bytes(b"")
        command = [str(environment.python), "-I", "-B", str(_PROBE), str(report), *modules]
        variables, runner, why = environment.variables(env), environment.runner, "it exits"
        try:
            runner.run("importing", command, variables, environment.folder, timeout=_SECONDS)
        except OutOfSpace:
            raise
        except CommandFailed as error:
            why = runner.tail(1) if error.returncode == 1 else str(error)
        if not (done := len(report.read_bytes().splitlines())):
            failures[modules[0]] = why.replace(f"{environment.site_packages}/", "")
        if features is not None:
            features.update(report.read_text().split())
        modules = modules[max(done, 1) :]
    return failures


def _unresolved(file: str, environment: Environment, env: Mapping[str, str]) -> str:
    if platform.libc_ver()[0] != "glibc":
        return ""
    variables = environment.variables({**env, **_ONLY_LINK, "LD_PRELOAD": f"./{file}"})
    answer = ask([str(environment.python)], _SECONDS, variables, environment.site_packages)
    found = _UNRESOLVED.search((answer.stdout + answer.stderr).decode(errors="replace"))
    return found[0] if found else ""
