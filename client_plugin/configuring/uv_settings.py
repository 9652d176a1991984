"""uv's settings file. Only its `[pip]` table is ever set: project commands do not read that."""

import json
import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from client_plugin.configuring.edits import Edit, set_line
from client_plugin.installers.arguments import Arguments
from tierwheel.errors import TierwheelError
from tierwheel.python.pip_settings import system_config_folders
from tierwheel.settings import user_config_folder

INDEX_VARIABLES = ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL")


def user_file() -> Path:
    return Path(os.environ.get("UV_CONFIG_FILE") or user_config_folder() / "uv" / "uv.toml")


def system_file() -> Path | None:
    if os.environ.get("UV_NO_SYSTEM_CONFIG", "").lower() in ("1", "true"):
        return None
    candidates = (Path(folder, "uv", "uv.toml") for folder in [*system_config_folders(), "/etc"])
    return next((path for path in candidates if path.is_file()), None)


def pip_settings_in_files(arguments: Arguments) -> dict[str, Any]:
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
        table = _parse(path.read_text("utf-8"))
        return table.get("tool", {}).get("uv") if path.name == "pyproject.toml" else table
    return None


def with_view(text: str, view: str, path: Path | None) -> tuple[str, Edit]:
    edited, edit = set_line(text, "pip", "index-url", f"index-url = {json.dumps(view)}")
    try:
        before = _parse(text)
        if _parse(edited) == before | {"pip": before.get("pip", {}) | {"index-url": view}}:
            return edited, edit
    except (tomllib.TOMLDecodeError, TypeError):
        pass
    raise TierwheelError(
        f"{path} cannot be edited safely. Check that it is TOML, "
        "and that its pip settings stand under a [pip] header"
    )


def rivals(text: str, path: Path) -> list[str]:
    """The settings that uv puts ahead of `[pip] index-url`."""
    top = _parse(text)
    found = [name for name in INDEX_VARIABLES if os.environ.get(name)]
    found += [
        f"`{key}` in {path}" for key in ("index", "extra-index-url", "no-index") if top.get(key)
    ]
    pip = top.get("pip", {})
    return found + [
        f"`pip.{key}` in {path}" for key in ("extra-index-url", "no-index") if pip.get(key)
    ]


def _parse(text: str) -> dict[str, Any]:
    return tomllib.loads(text.removeprefix("\ufeff"))
