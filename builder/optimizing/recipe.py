"""The recipe that builds the winners again. It is edited, so that all else in it stays."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name

from builder.inputs.recipes.loader import load_recipe
from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.placeholders import TEST_PLACEHOLDERS
from builder.inputs.recipes.targets import Target
from builder.inputs.sources.locations import Folder
from builder.optimizing.findings import Fate, Findings, Prospect, Tuning
from builder.optimizing.packages import InstalledPackage
from builder.optimizing.pins import relative

SIGNATURE = "# Written by `tierwheel optimize`"
_NEW = """\
{signature}, which updates it on its next run.
{remark}
lock = ""

# These three keys are the fleet. Without `glibc`, it has this machine's or a later one.
python = ["{python}"]
# glibc = "2.28"
platforms = ["{platform}"]

"""


def winners_in(recipe: Path) -> dict[str, Tuning]:
    """By project, in the recipe's order."""
    winners: dict[str, Tuning] = {}
    for package in load_recipe(recipe, follows_lock=False) if recipe.exists() else ():
        found = package.settings(Target.host())
        winners[canonicalize_name(package.name)] = Tuning(
            found.modules,
            bool(found.train),
            found.flags,
            found.glibc,
            found.math,
            found.assume_no_overflow,
        )
    return winners


def new(python: str, *, is_a_copy: bool) -> str:
    remark = "# `tierwheel release` builds what it lists, at the versions of the lock."
    if is_a_copy:
        remark = "# This one goes with dist/. Edit the project's own, which lies at its root."
    return _NEW.format(signature=SIGNATURE, remark=remark, python=python, platform=Target.host())


def updated(
    recipe: Path, start: str, findings: Findings, changed: Sequence[Prospect], lock: Path
) -> str | None:
    """Its new text, or None where no package is left in it. A new recipe begins as `start`."""
    way_back = os.path.relpath(Path.cwd(), recipe.parent.resolve())
    text = recipe.read_bytes().decode("utf-8-sig") if recipe.exists() else start
    # Before recipes had a root, their commands went there themselves.
    document = tomlkit.parse(text.replace(f"cd {shlex.quote(way_back)} && ", ""))
    top: dict[str, Any] = document
    if recipe.name == "pyproject.toml":
        top = top["tool"]["tierwheel"]
    entries = dict(zip(winners_in(recipe), top.pop("package", ()), strict=False))
    if "lock" not in top:
        top.pop("test-requires", None)
    top["lock"] = relative(lock).removeprefix("./")
    if way_back != ".":
        top["root"] = way_back

    timer = findings.timer
    shared = {"serve": timer.workload.serve, "bench": timer.workload.command}
    for key, value in ((key, _literal(command)) for key, command in shared.items()):
        for entry in entries.values() if top.get(key, value) != value else ():
            entry.setdefault(key, top[key])  # An earlier winner goes on as it was found.
        _set(top, key, value)
    if timer.answer.tolerance != Settings().tolerance:
        top["tolerance"] = timer.answer.tolerance
    for prospect in changed:
        entry = entries.pop(prospect.package.name, tomlkit.table())
        if prospect.fate is Fate.KEPT:
            train = _literal(timer.training.command)
            for key, setting in (dict.fromkeys(shared) | _settings(prospect, train)).items():
                _set(entry, key, setting)
            entries[prospect.package.name] = entry
    top["package"] = list(entries.values())
    return tomlkit.dumps(document) if entries else None


def _set(table: dict[str, Any], key: str, value: object) -> None:
    if value:
        table[key] = value
    else:
        table.pop(key, None)


def _settings(prospect: Prospect, train: str | None) -> dict[str, object]:
    assert prospect.best
    tuning = prospect.best.tuning
    return _identity(prospect.package) | {
        "multi": prospect.delivered and prospect.delivered.match("*-1multi*.whl"),
        "modules": list(tuning.modules),
        "math": tuning.math.value,
        "assume-no-overflow": tuning.assumes_no_overflow,
        "glibc": tuning.glibc,
        "flags": list(tuning.flags),
        "train": tuning.is_trained and train,
    }


def _identity(package: InstalledPackage) -> dict[str, object]:
    """A requirements file has no name for a folder."""
    if not isinstance(package.own, Folder):
        return {"source": package.name}
    return {"name": package.name, "source": relative(package.own.path / package.subdirectory)}


def _literal(command: str | None) -> str | None:
    """A recipe's commands fill in some names in braces."""
    placeholder = rf"(?<!\$)\{{({'|'.join(TEST_PLACEHOLDERS)})\}}"
    return command and re.sub(placeholder, r"{\g<0>}", command)
