"""Copies the libraries that a wheel needs into it, and removes the build machine's paths."""

import os
import platform
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from builder.building.portability.contents import (
    dynamic_entries,
    extracted_elf_files,
    replace_members,
)
from builder.inputs.recipes.model import Settings
from builder.inputs.recipes.targets import LINUX, MACOS, WINDOWS, Target
from builder.toolchain.processes import Runner
from tierwheel.errors import TierwheelError
from tierwheel.tiers import X86_64

# Each is the arguments of one call of patchelf.
_Edits = list[list[str]]
_ACTIVITY = "making the wheel portable"
# auditwheel calls patchelf, which is installed beside Tierwheel, and so may not be on PATH.
_OWN_PROGRAMS = sysconfig.get_path("scripts")


def apple_architecture(target: Target) -> str:
    return X86_64 if target.architecture == X86_64 else "arm64"


def repair_command(target: Target, wheel: str, folder: str, exclude: Sequence[str]) -> list[str]:
    """The arguments of Tierwheel's own Python."""
    tool = {
        # auditwheel takes the ISA note for a mistake. The result is compressed by `repack`.
        LINUX: ["auditwheel", "repair", "--plat=auto", "--disable-isa-ext-check", "-z1"],
        MACOS: ["delocate.cmd.delocate_wheel", "--require-archs", apple_architecture(target)],
        WINDOWS: ["delvewheel", "repair"],
    }[target.system]
    excluded = [word for library in exclude for word in ("--exclude", library)]
    return ["-P", "-m", *tool, *excluded, "-w", folder, wheel]


def check_repair_tools(target: Target) -> None:
    if target.system not in (LINUX, MACOS, WINDOWS):
        raise TierwheelError(f"wheels cannot be repaired on {target.system}. Build on Linux")
    if target.system == LINUX and not shutil.which("patchelf", path=_search_path(os.environ)):
        raise TierwheelError("patchelf is missing. Run: pip install 'tierwheel[build]'")


def with_patchelf(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Puts it last on PATH, for packaging scripts. The programs beside it stay out of reach."""
    if not (patchelf := shutil.which("patchelf", path=_OWN_PROGRAMS)):
        return dict(env)
    folder.mkdir()
    (folder / "patchelf").symlink_to(patchelf)
    return {**env, "PATH": os.pathsep.join([env.get("PATH", os.defpath), str(folder)])}


def repair(
    wheel: Path,
    folder: Path,
    target: Target,
    settings: Settings,
    runner: Runner,
    env: Mapping[str, str],
) -> Path:
    """The result has the oldest platform tag that it can honestly carry."""
    env = {**env, "PATH": _search_path(env)}
    folder.mkdir()
    wheel = Path(shutil.copy(wheel, folder))
    if settings.copies_libraries:
        if target.system == LINUX and platform.libc_ver()[0] == "glibc":
            _patch_elf_files(wheel, _name_the_c_library, runner, env)
        arguments = repair_command(target, str(wheel), str(folder / "out"), settings.repair_exclude)
        runner.run(_ACTIVITY, [sys.executable, *arguments], env)
        wheel = next(folder.glob("out/*.whl"))
    if target.system == LINUX:
        _patch_elf_files(wheel, _remove_build_paths, runner, env)
    return wheel


def _name_the_c_library(path: Path) -> _Edits:
    """auditwheel gives up on an extension that does not need libc: it cannot tell which one."""
    entries = dynamic_entries(path) if path.suffix == ".so" else None
    is_unnamed = entries is not None and not re.search(r"(^|:)libc\.", entries.get("needed", ""))
    return [["--add-needed", "libc.so.6"]] if is_unnamed else []


def _remove_build_paths(path: Path) -> _Edits:
    """auditwheel leaves the RUNPATH of a library that needs nothing copied in."""
    entries = dynamic_entries(path) or {}
    folders = (entries.get("runpath") or entries.get("rpath") or "$ORIGIN").split(":")
    kept = [folder for folder in folders if folder.startswith(("$ORIGIN", "${ORIGIN}"))]
    if kept == folders:
        return []
    # Dependencies inherit an RPATH, and not a RUNPATH, so it stays of its kind.
    kind = [] if "runpath" in entries else ["--force-rpath"]
    # Setting overwrites the old text, which removing alone would leave in the file.
    setting = [*kind, "--set-rpath", ":".join(kept)]
    return [setting] if kept else [setting, ["--remove-rpath"]]


def _patch_elf_files(
    wheel: Path, edits_for: Callable[[Path], _Edits], runner: Runner, env: Mapping[str, str]
) -> None:
    with extracted_elf_files(wheel) as files:
        patched = {}
        for name, path in files.items():
            for edit in edits_for(path):
                runner.run(_ACTIVITY, ["patchelf", *edit, str(path)], env)
                patched[name] = path
        if patched:
            replace_members(wheel, draft := wheel.with_suffix(".draft"), patched)
            draft.replace(wheel)


def _search_path(env: Mapping[str, str]) -> str:
    return os.pathsep.join([_OWN_PROGRAMS, env.get("PATH", os.defpath)])
