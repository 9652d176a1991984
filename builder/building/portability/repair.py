"""Copies the libraries that a wheel needs into it, and removes the build machine's paths."""

import os
import platform
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from builder.building.planning.inputs import Inputs
from builder.building.portability.contents import elf_files, replace_members
from builder.elf import ORIGIN, PATCHELF, Elf, patchelf, set_search_path
from builder.inputs.recipes.targets import LINUX, MACOS, WINDOWS, Target
from builder.toolchain.processes import CommandFailed, OutOfSpace, Runner

_ACTIVITY = "making the wheel portable"


def repair_command(target: Target, wheel: str, folder: str, exclude: Sequence[str]) -> list[str]:
    """The arguments of Tierwheel's own Python."""
    tool = {
        # auditwheel takes the ISA note for a mistake. The result is compressed by `repack`.
        LINUX: ["auditwheel", "repair", "--plat=auto", "--disable-isa-ext-check", "-z1"],
        MACOS: ["delocate.cmd.delocate_wheel", "--require-archs", target.apple_architecture],
        WINDOWS: ["delvewheel", "repair"],
    }[target.system]
    excluded = [word for library in exclude for word in ("--exclude", library)]
    return ["-P", "-m", *tool, *excluded, "-w", folder, wheel]


def with_patchelf(env: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Puts it last on PATH, for packaging scripts. The programs beside it stay out of reach."""
    folder.mkdir()
    (folder / PATCHELF.name).symlink_to(PATCHELF)
    return {**env, "PATH": os.pathsep.join([env.get("PATH", os.defpath), str(folder)])}


def repair(inputs: Inputs, wheel: Path, env: Mapping[str, str], runner: Runner) -> Path:
    """The result has the oldest platform tag that it can honestly carry."""
    job, folder = inputs.job, inputs.layout.workspace / "repaired"
    runner.announce(_ACTIVITY)
    folder.mkdir()
    wheel = Path(shutil.copy(wheel, folder))
    if job.settings.copies_libraries:
        if platform.libc_ver()[0] == "glibc":
            _edit_elf_files(wheel, _name_the_c_library)
        excluded = [*job.settings.repair_exclude, *(lib.name for lib in inputs.providers.values())]
        tool = repair_command(job.target, str(wheel), str(folder / "out"), excluded)
        path = os.pathsep.join([str(PATCHELF.parent), env.get("PATH", os.defpath)])
        try:
            runner.run(_ACTIVITY, [sys.executable, *tool], {**env, "PATH": path})
        except OutOfSpace:
            raise
        except CommandFailed as error:
            raise CommandFailed(
                f"{error}. If a library must stay outside, name it in a recipe's 'repair-exclude'",
                runner.tail(1),  # The repair tools end with their reason, after a traceback.
            ) from error
        wheel = next(folder.glob("out/*.whl"))
    if job.target.system == LINUX:
        _edit_elf_files(wheel, _remove_build_paths)
    return wheel


def _name_the_c_library(name: str, elf: Elf) -> bool:
    """auditwheel gives up on an extension that does not need libc: it cannot tell which one."""
    is_named = any(library.startswith("libc.") for library in elf.needed)
    if is_edited := name.endswith(".so") and elf.is_dynamic and not is_named:
        patchelf(elf.path, name, "--add-needed", "libc.so.6")
    return is_edited


def _remove_build_paths(name: str, elf: Elf) -> bool:
    """auditwheel leaves the RUNPATH of a library that needs nothing copied in."""
    kept = tuple(filter(ORIGIN.match, elf.search_path))
    set_search_path(elf.path, name, elf, kept)
    return kept != elf.search_path


def _edit_elf_files(wheel: Path, edit: Callable[[str, Elf], bool]) -> None:
    with elf_files(wheel) as files:
        if edited := {name: elf.path for name, elf in files.items() if edit(name, elf)}:
            replace_members(wheel, edited)
