"""A setting comes from a flag, then from TIERWHEEL_*, then from the user's config file."""

import os
import sys
from pathlib import Path

from tierwheel.errors import UsageError


def setting(name: str, flag: str | None = None) -> str | None:
    """An empty value counts as unset, as a CI system's missing secret does."""
    return given_setting(name, flag) or read_config().get(name, "").strip() or None


def given_setting(name: str, flag: str | None = None) -> str | None:
    """From a flag or the environment alone."""
    variable = "TIERWHEEL_" + name.upper().replace("-", "_")
    value = os.environ.get(variable, "").strip()
    if variable.endswith("_PORT") and value.startswith(("tcp://", "udp://", "sctp://")):
        value = ""  # Not ours: Kubernetes sets it in every pod beside a Service named tierwheel.
    return (flag or "").strip() or value or None


def switch(name: str, flag: bool = False) -> bool:
    value = "true" if flag else (setting(name) or "false").lower()
    if value not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise UsageError(f"the setting {name!r} is true or false, not {value!r}")
    return value in ("1", "true", "yes", "on")


def config_path() -> Path:
    return Path(
        os.environ.get("TIERWHEEL_CONFIG") or user_config_folder() / "tierwheel/config.toml"
    )


def user_config_folder() -> Path:
    base = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME")
    # Path.home() would raise for a user who has no home.
    return Path(base or os.path.expanduser("~/.config"))  # noqa: PTH111


def read_config() -> dict[str, str]:
    path = config_path()
    if not path.is_file():
        return {}
    import tomllib  # Imported here to keep `detect` quick to start.

    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not TOML in UTF-8 ({error}). Fix or remove it") from error
    return {
        key.lower().replace("_", "-"): (
            ",".join(map(str, value)) if isinstance(value, list) else str(value)
        )
        for key, value in table.items()
    }


def is_on(value: str | None) -> bool:
    """As pip and uv read a switch."""
    return (value or "").lower() in ("1", "true", "yes", "on", "y", "t")
