"""The environment in which `run` starts its command.

uv has no variable that `uv pip` reads and `uv run` does not, and with a tier's URL `uv run`
would rewrite uv.lock. So `uv` on PATH becomes a wrapper that sets the index for `uv pip` alone,
and a uv that is started by its path finds the view in a `[pip]` table of system settings.
"""

import os
import shlex
import shutil
from pathlib import Path

from client_plugin.configuring.edits import read_text, set_uv_index, write_text
from client_plugin.installers import uv_settings
from client_plugin.installers.arguments import split_options
from client_plugin.installers.options import NAMES, WITH_VALUE
from client_plugin.installers.programs import pip_variables
from tierwheel.http.network import Network
from tierwheel.python.pip_settings import system_config_folders

_WRAPPER = """#!/bin/sh
is_value=
for word do
    if [ "$is_value" ]; then is_value=; continue; fi
    case $word in
        {options_with_value}) is_value=1 ;;
        -*) ;;
        pip) export {assignments}; break ;;
        *) break ;;
    esac
done
exec {uv} "$@"
"""


def pointed_at(words: list[str], view: str, network: Network, scratch: Path) -> dict[str, str]:
    variables = pip_variables(view) | network.pip_variables
    for_uv_pip = {"UV_INDEX": view, "UV_DEFAULT_INDEX": view, "UV_INDEX_STRATEGY": "first-index"}
    for_uv_pip |= network.uv_variables
    if Path(words[0]).stem == "uv" and _uv_command(words[1:]) == "pip":
        variables |= for_uv_pip
    if os.name == "posix":
        variables |= _system_settings(view, scratch) | _wrapper(for_uv_pip, scratch)
    return variables


def _uv_command(words: list[str]) -> str | None:
    """uv's global options may come before it."""
    return next((word for option, word in split_options(words) if option is None), None)


def _system_settings(view: str, scratch: Path) -> dict[str, str]:
    # uv reads only the first system file, so ours has to repeat the one that it hides.
    hidden = uv_settings.system_file()
    text, _ = set_uv_index(read_text(hidden) if hidden else "", view, hidden)
    write_text(scratch / "uv" / "uv.toml", text, private=True)
    folders = os.pathsep.join([str(scratch), *system_config_folders()])
    return {"XDG_CONFIG_DIRS": folders, "UV_NO_SYSTEM_CONFIG": "0"}


def _wrapper(for_uv_pip: dict[str, str], scratch: Path) -> dict[str, str]:
    # Inside another `run`, its wrapper would have the last word.
    folders = [entry for entry in os.get_exec_path() if not _is_wrapper_folder(entry)]
    uv = shutil.which("uv", path=os.pathsep.join(folders))
    if uv is None:
        return {}
    wrapper = scratch / "tierwheel-bin" / "uv"
    assignments = shlex.join(f"{name}={value}" for name, value in for_uv_pip.items())
    script = _WRAPPER.format(
        options_with_value="|".join(each for each, name in NAMES.items() if name in WITH_VALUE),
        assignments=assignments,
        uv=shlex.quote(str(Path(uv).absolute())),
    )
    write_text(wrapper, script, private=True)
    wrapper.chmod(0o700)
    return {"PATH": os.pathsep.join([str(wrapper.parent), *folders])}


def _is_wrapper_folder(entry: str) -> bool:
    return Path(entry).name == "tierwheel-bin"
