"""Reads uv's settings, from its files and its variables."""

import os
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from client_plugin.installers.arguments import Arguments
from tierwheel.python.pip_settings import system_config_folders
from tierwheel.settings import user_config_folder

INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")
_VARIABLES = {
    "constraint": "UV_CONSTRAINT",
    "overrides": "UV_OVERRIDE",
    "require-hashes": "UV_REQUIRE_HASHES",
    "exclude-newer": "UV_EXCLUDE_NEWER",
    "config-file": "UV_CONFIG_FILE",
    "no-config": "UV_NO_CONFIG",
}
_IN_FILES = ("target", "prefix", "require-hashes", "exclude-newer")


def read_uv_settings(words: Sequence[str]) -> dict[str, str]:
    """What applies to `uv pip install` beside these words, by option name."""
    given = {key: value for key, name in _VARIABLES.items() if (value := os.environ.get(name))}
    saved = _saved(Arguments(words, given))
    found = {option: str(saved[option]) for option in _IN_FILES if option in saved}
    for project, when in saved.get("exclude-newer-package", {}).items():
        found[f"exclude-newer-package.{canonicalize_name(project)}"] = str(when)
    return found | given


def user_file() -> Path:
    return Path(os.environ.get("UV_CONFIG_FILE") or user_config_folder() / "uv" / "uv.toml")


def system_file() -> Path | None:
    if os.environ.get("UV_NO_SYSTEM_CONFIG", "").lower() in ("1", "true"):
        return None
    candidates = (Path(folder, "uv", "uv.toml") for folder in [*system_config_folders(), "/etc"])
    return next((path for path in candidates if path.is_file()), None)


def _saved(arguments: Arguments) -> dict[str, Any]:
    """What `uv pip` takes from the system's, the user's and the project's settings."""
    if named := arguments.value("config-file"):
        tables = [_table_in(Path(named))]
    elif arguments.is_on("no-config"):
        tables = []
    else:
        start = Path(arguments.value("project") or "").absolute()
        names = ("uv.toml", "pyproject.toml")
        nearby = (_table_in(folder / name) for folder in (start, *start.parents) for name in names)
        project = next((table for table in nearby if table is not None), None)
        tables = [*map(_table_in, filter(None, [system_file(), user_file()])), project]
    found = list(filter(None, tables))
    layers = [*found, *(table.get("pip", {}) for table in found)]
    return {key: value for layer in layers for key, value in layer.items()}


def _table_in(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):  # uv will have its own word on such a file.
        table = parse(path.read_text("utf-8"))
        return table.get("tool", {}).get("uv") if path.name == "pyproject.toml" else table
    return None


def rivals(text: str, path: Path) -> list[str]:
    """The settings that uv puts ahead of `[pip] index-url`."""
    top = parse(text)
    found = [name for name in INDEX_VARIABLES if os.environ.get(name)]
    found += [
        f"`{key}` in {path}" for key in ("index", "extra-index-url", "no-index") if top.get(key)
    ]
    pip = top.get("pip", {})
    return found + [
        f"`pip.{key}` in {path}" for key in ("extra-index-url", "no-index") if pip.get(key)
    ]


def parse(text: str) -> dict[str, Any]:
    return tomllib.loads(text.removeprefix("\ufeff"))
