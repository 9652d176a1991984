"""The recipe that builds the winners again. It is edited, so that all else in it stays."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from builder.inputs.recipes.loader import load_recipe
from builder.inputs.recipes.placeholders import TEST_PLACEHOLDERS
from builder.inputs.recipes.targets import Target
from builder.optimizing.findings import Fate, Findings, Prospect, Tuning
from builder.optimizing.packages import InstalledPackage

SIGNATURE = "# Written by `tierwheel optimize`"
_TOOLS = ("pip", "setuptools", "wheel", "tierwheel")


def winners_in(recipe: Path) -> dict[str, Tuning]:
    """By project, in the recipe's order."""
    winners: dict[str, Tuning] = {}
    for package in load_recipe(recipe) if recipe.exists() else ():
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


def updated(
    recipe: Path,
    findings: Findings,
    changed: Sequence[Prospect],
    packages: Sequence[InstalledPackage],
    python: str,
) -> str | None:
    """Its new text, or None where no package is left in it."""
    comments = [f"{SIGNATURE}, which updates it and dist/ on its next run."]
    comments += (
        f"# {each.name} did not come from an index. Add it to test-requires, if it is needed."
        for each in packages
        if each.direct_url
    )
    text = recipe.read_text("utf-8-sig") if recipe.exists() else "\n".join([*comments, ""])
    document: dict[str, Any] = tomlkit.parse(text)
    entries = dict(zip(winners_in(recipe), document.pop("package", ()), strict=False))

    shared = {"python": [python], "bench": _from_here(findings.command, recipe)}
    for key, value in shared.items():
        for entry in entries.values() if document.get(key, value) != value else ():
            entry.setdefault(key, document[key])  # An earlier winner goes on as it was found.
        document[key] = value
    pins = {p.name: p.pin for p in packages if not p.direct_url and p.name not in _TOOLS}
    listed = {canonicalize_name(Requirement(r).name): r for r in document.get("test-requires", ())}
    document["test-requires"] = tomlkit.item([*(listed | pins).values()]).multiline(True)

    for prospect in changed:
        entry = entries.pop(prospect.package.name, tomlkit.table())
        if prospect.fate is Fate.KEPT:
            train = _from_here(findings.train or findings.command, recipe)
            for key, setting in (dict.fromkeys(shared) | _settings(prospect, train)).items():
                entry.pop(key, None)
                if setting:
                    entry[key] = setting
            entries[prospect.package.name] = entry
    document["package"] = list(entries.values())
    return tomlkit.dumps(document) if entries else None


def _settings(prospect: Prospect, train: str) -> dict[str, object]:
    assert prospect.best
    tuning = prospect.best.tuning
    return {
        "source": prospect.package.pin,
        "multi": any(path.match("*-1multi*.whl") for path in prospect.files),
        "modules": list(tuning.modules),
        "math": tuning.math.value,
        "assume-no-overflow": tuning.assumes_no_overflow,
        "glibc": tuning.glibc,
        "flags": list(tuning.flags),
        "train": tuning.is_trained and train,
    }


def _from_here(command: str, recipe: Path) -> str:
    """A recipe's commands run in its own folder, and fill in some names in braces."""
    command = re.sub(rf"(?<!\$)\{{({'|'.join(TEST_PLACEHOLDERS)})\}}", r"{\g<0>}", command)
    way_back = os.path.relpath(Path.cwd(), recipe.parent.resolve())
    return f"cd {shlex.quote(way_back)} && {command}"
