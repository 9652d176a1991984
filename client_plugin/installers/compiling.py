"""Holds what an installer compiles to the tier, and keeps it out of pip's cache."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from client_plugin.installers.arguments import Arguments
from tierwheel.arithmetic import Math
from tierwheel.compilers.rewriting import Policy
from tierwheel.compilers.shims import go_level, single_flags, wrap_cargo, wrap_path, write_shim
from tierwheel.cpu.probes import process_architecture
from tierwheel.tiers import BASELINE, X86_64, Tier

# The parts of pip's cache that hold nothing that it has built.
_PIP_DOWNLOADS = ("http", "http-v2", "selfcheck")


def tier_flags(tier: Tier) -> list[str]:
    """In the spelling that every gcc and clang takes, since none is asked beforehand."""
    is_x86 = process_architecture() == X86_64
    return [f"-march={BASELINE.march}", *single_flags(tier)] if is_x86 else []


def wrap_compilers(tier: Tier, workspace: Path) -> dict[str, str]:
    """Returns the variables that lead a build to the wrappers."""
    policy = Policy(str(workspace), tier_flags=tier_flags(tier), single_flags=single_flags(tier))
    variables = wrap_path(policy, os.environ, process_architecture())
    for variable in ("CC", "CXX", "FC"):
        program, _, rest = os.environ.get(variable, "").strip().partition(" ")
        if os.sep in program and shutil.which(program) and "cache" not in Path(program).name:
            script = Path(policy.wrappers, f"for-{variable}", Path(program).name)
            write_shim(script, policy._replace(command=[str(Path(program).absolute())]))
            if os.access(script, os.X_OK):
                variables[variable] = f"{shlex.quote(str(script))} {rest}".strip()
    if tier_flags(tier):
        script = wrap_cargo(policy._replace(tier_flags=[f"-Ctarget-cpu={tier.march}"]), os.environ)
        if os.access(script, os.X_OK):
            variables["RUSTC_WRAPPER"] = str(script)
        variables["GOAMD64"] = f"v{go_level(tier, Math.STRICT)}"
    return variables


def private_pip_cache(arguments: Arguments, scratch: Path) -> Path | None:
    """A cache that shares pip's downloads, and none of its built wheels."""
    if sys.platform == "win32" or arguments.value("no-cache-dir"):
        return None
    usual = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    usual = "~/Library/Caches" if sys.platform == "darwin" else usual
    shared = Path(arguments.value("cache-dir") or f"{usual}/pip").expanduser().absolute()
    private = scratch / "pip-cache"
    private.mkdir()
    with suppress(OSError):
        # Like pip, leave another user's cache alone: sudo may have kept their HOME.
        if next(filter(Path.exists, (shared, *shared.parents))).stat().st_uid == os.geteuid():
            for name in _PIP_DOWNLOADS:
                (shared / name).mkdir(parents=True, exist_ok=True)
                (private / name).symlink_to(shared / name)
    return private
