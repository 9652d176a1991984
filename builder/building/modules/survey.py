"""Runs a project's build once, to learn the commands that make some of its modules.

The wrappers put an empty object in the place of each real one, so that this takes seconds. The
folder stays in the cache with all that the build generated, and each tier compiles from it.
"""

import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.building.backends import (
    build_variables,
    build_with_backend,
    clear_workspace,
    copy_source,
)
from builder.building.modules.dated import DatedEnvironment
from builder.building.planning.inputs import Inputs
from builder.building.workspaces import locked
from builder.environment import Environment
from builder.inputs.recipes.model import Settings
from builder.inputs.stock.fit import tool_pins
from builder.inputs.stock.libraries import NeverLinked
from builder.toolchain.flags import TierFlags
from builder.toolchain.interception import Interception, ProfileFlags
from builder.toolchain.journal import Call, objects_in, read_calls
from builder.toolchain.processes import CommandFailed, OutOfSpace, Runner
from tierwheel.files import atomic_write
from tierwheel.processes import ask
from tierwheel.tiers import BASELINE

_ACTIVITY = "learning how its modules are built"
# No project has this target, so meson-python stops once it has configured the build.
_CONFIGURE_ONLY = {"compile-args": "tierwheel-chooses-the-targets"}


class Step(msgspec.Struct):
    """A call of a compiler, as the build made it."""

    program: str
    folder: str
    arguments: list[str]


class Linking(Step):
    # By the path of each object or archive that it takes: its members' names, and for each the
    # number of the step that compiles it, or else the file that holds it.
    inputs: dict[str, list[tuple[str, int | str]]]


class Plan(msgspec.Struct):
    compilations: list[Step]
    # By the module's path in the wheel.
    links: dict[str, Linking]


def plan_for(inputs: Inputs, interception: Interception, runner: Runner) -> Plan:
    """`inputs` are laid out in the survey's own folder."""
    folder, cache = inputs.layout.workspace, inputs.cache
    plain = replace(interception, workspace=folder, tier=BASELINE, flags=TierFlags(()))
    plain = replace(plain, settings=Settings(), profile=ProfileFlags())
    with locked(cache.root / "locks" / folder.name, runner.stopping):
        if not (kept := folder / "plan.json").exists() or not cache.may_read(folder.name):
            try:
                plan = _survey(inputs, replace(plain, defers=True), runner)
            except OutOfSpace:
                raise
            except CommandFailed:
                if not any(plain.journal.glob("*.json")):
                    raise
                plan = _survey(inputs, plain, runner)  # Some builds run what they compile.
            with atomic_write(kept) as draft:
                draft.write_bytes(msgspec.json.encode(plan))
            cache.stored.add(folder.name)
        return msgspec.json.decode(kept.read_bytes(), type=Plan)


def _survey(inputs: Inputs, interception: Interception, runner: Runner) -> Plan:
    layout, stock = inputs.layout, inputs.stock
    assert stock
    clear_workspace(inputs)
    copy_source(inputs)
    Environment.create(inputs.interpreter, layout.environment, runner)
    # A recipe's own requirements go before what stock says.
    own = {canonicalize_name(Requirement(line).name) for line in layout.job.settings.requires}
    pins = [pin for pin in tool_pins(stock) if Requirement(pin).name not in own]
    pins += (line for line in layout.job.settings.requires if "[" not in line)
    environment = DatedEnvironment(layout.environment, runner, stock.listing.uploaded_at, pins)
    for pin in (pin for pin in pins if pin.startswith("cython==")):
        if _remove_other_cythons_work(layout.project, pin.removeprefix("cython=="), stock.chosen):
            environment.install([pin], "installing build requirements")
    env = build_variables(inputs, environment, interception.flags)
    env |= interception.install(env)

    failure = None
    try:
        build_with_backend(layout, environment, env, _ACTIVITY, for_meson=_CONFIGURE_ONLY)
    except CommandFailed as error:
        failure = error  # It may have come as far as is needed.
    if (layout.build / "meson-info").is_dir() and (layout.build / "build.ninja").is_file():
        _build_targets(stock.chosen, layout.build, env, runner)
        failure = None
    calls = read_calls(interception.journal)
    linked = {path: call for call in calls if call.links for path in call.outputs}
    links = {module: _likest(module, linked) for module in stock.chosen}
    for module in (module for module, path in links.items() if not path):
        raise failure or NeverLinked(
            f"no C or C++ compiler was seen to link {module}. Build the whole package instead"
        )
    return _plan({module: linked[path] for module, path in links.items()}, calls, layout.workspace)


def _remove_other_cythons_work(project: Path, version: str, chosen: Iterable[str]) -> bool:
    """An sdist may ship C that an older Cython wrote, which stock's build then wrote anew.

    Another module's missing .pyx would stop that, so it gets an empty one.
    """
    stale, names = [], {PurePosixPath(module).name.partition(".")[0] for module in chosen}
    for generated in filter(Path.is_file, (*project.rglob("*.c"), *project.rglob("*.cpp"))):
        with generated.open("rb") as file:
            header = re.match(rb"/\* Generated by Cython (\S+)", file.readline())
        if header and header[1].decode() != version:
            stale.append(generated)
    if any(path.stem in names and not path.with_suffix(".pyx").exists() for path in stale):
        return False
    for path in stale:
        path.unlink()
        path.with_suffix(".pyx").touch()
    return bool(stale)


def _build_targets(
    modules: Iterable[str], folder: Path, env: Mapping[str, str], runner: Runner
) -> None:
    ninja = env.get("NINJA") or shutil.which("ninja", path=env["PATH"]) or "ninja"
    listing = ask([ninja, "-t", "targets", "all"], None, env, folder).stdout.decode()
    targets = [line.rpartition(":")[0] for line in listing.splitlines()]
    if chosen := [target for module in modules if (target := _likest(module, targets))]:
        runner.run(_ACTIVITY, [ninja, *chosen], env, folder)


def _likest(module: str, paths: Iterable[str]) -> str:
    """Of the paths with its file name, the one whose folders end most like its own. Or empty."""
    ours = PurePosixPath(module).parts[::-1]

    def likeness(path: str) -> list[bool]:
        theirs = (*PurePosixPath(path).parts[::-1], *[""] * len(ours))
        return [a == b for a, b in zip(ours, theirs, strict=False)]

    return max((path for path in paths if likeness(path)[0]), key=likeness, default="")


def _plan(links: Mapping[str, Call], calls: list[Call], folder: Path) -> Plan:
    plan, numbers = Plan([], {}), dict[int, int]()
    made_by = {key: call for call in calls if not call.links for key in call.keys}
    for module, link in links.items():
        linking = plan.links[module] = Linking(link.program, link.folder, link.given, {})
        for path, kept in link.inputs.items():
            members = linking.inputs[path] = []
            for member in objects_in(Path(path), Path(kept).read_bytes()):
                if call := made_by.get(member.key):
                    if id(call) not in numbers:
                        numbers[id(call)] = len(plan.compilations)
                        plan.compilations.append(_step_for(call, member.name))
                    members.append((member.name, numbers[id(call)]))
                elif member.content:
                    (file := folder / f"{member.key}.o").write_bytes(member.content)
                    members.append((member.name, str(file)))
                else:
                    members.append((member.name, member.key))
    return plan


def _step_for(call: Call, name: str) -> Step:
    """Of a call that compiled several files, the part that made this object."""
    arguments = list(call.given)
    for other in (Path(path).stem for path in call.outputs if len(call.outputs) > 1):
        with suppress(StopIteration):
            if other != Path(name).stem:
                arguments.remove(next(word for word in arguments if Path(word).stem == other))
    return Step(call.program, call.folder, arguments)
