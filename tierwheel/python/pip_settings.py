"""Reads pip's configuration files and PIP_* variables, in pip's order.

`pip config list` would tell the same, and the tests hold this to it. But it takes longer than all
of `check`, and a host that has only uv could not run it.
"""

import configparser
import os
import sys
from pathlib import Path

from tierwheel.errors import UsageError
from tierwheel.settings import user_config_folder

FILENAME = "pip.ini" if sys.platform == "win32" else "pip.conf"


def pypi_url() -> str:
    """pip's default index. Not for the client, which may lack pip."""
    from pip._internal.models.index import PyPI

    return PyPI.simple_url


def read_pip_settings(prefix: Path | None = None, *, downloading: bool = False) -> dict[str, str]:
    """What `pip install` would use in the environment at `prefix`, by option name."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    if downloading:
        sections["download"] = {}
    for path in _files(prefix):
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="locale")
        except (configparser.Error, UnicodeError) as error:
            # The parser's own message quotes the line, which may hold a password.
            raise UsageError(
                f"pip cannot read its settings in {path} ({type(error).__name__}). Fix that file"
            ) from error
        for name in sections.keys() & parser.sections():
            sections[name] |= {_option(key): value for key, value in parser.items(name)}
    variables = {
        _option(name[4:]): value for name, value in os.environ.items() if name.startswith("PIP_")
    }
    layers = (*sections.values(), variables)
    return {option: value for layer in layers for option, value in layer.items() if value}


def user_file() -> Path:
    """The file in which a user's own settings take effect."""
    chosen, usual = os.environ.get("PIP_CONFIG_FILE"), _usual_user_file()
    if not chosen or chosen == os.devnull:
        return usual
    # Making the chosen file would hide the usual one from pip.
    return usual if usual.exists() and not Path(chosen).exists() else Path(chosen)


def _usual_user_file() -> Path:
    if sys.platform == "darwin":
        library = Path.home() / "Library/Application Support/pip"
        return (library if library.is_dir() else Path.home() / ".config/pip") / FILENAME
    return user_config_folder() / "pip" / FILENAME


def system_config_folders() -> list[str]:
    return (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)


def _files(prefix: Path | None) -> list[Path]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    system = {
        "win32": [Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"), "pip")],
        "darwin": [Path("/Library/Application Support/pip")],
    }.get(sys.platform, [*(Path(base, "pip") for base in system_config_folders()), Path("/etc")])
    legacy = Path.home() / ("pip" if sys.platform == "win32" else ".pip") / FILENAME
    files = [folder / FILENAME for folder in system]
    # Only a file that exists takes the place of the user's.
    if not (chosen and Path(chosen).exists()):
        files += [legacy, _usual_user_file()]
    if prefix:
        files.append(prefix / FILENAME)
    return [*files, Path(chosen)] if chosen else files


def _option(key: str) -> str:
    return key.lower().replace("_", "-").removeprefix("--")
