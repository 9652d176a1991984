"""Copies the libraries that a wheel needs into it, and removes the build machine's paths."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from builder.portability.contents import extracted_elf_files, replace_members
from builder.recipes.model import Settings
from builder.recipes.targets import LINUX, MACOS, WINDOWS, Target
from builder.toolchain.processes import Runner
from tierwheel.errors import TierwheelError
from tierwheel.tiers import X86_64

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
    if settings.copies_libraries:
        arguments = repair_command(target, str(wheel), str(folder), settings.repair_exclude)
        runner.run(_ACTIVITY, [sys.executable, *arguments], env)
    else:
        shutil.copy(wheel, folder)
    repaired = next(folder.glob("*.whl"))
    if target.system == LINUX:
        _remove_build_paths(repaired, runner, env)
    return repaired


def _remove_build_paths(wheel: Path, runner: Runner, env: Mapping[str, str]) -> None:
    """auditwheel leaves the RUNPATH of a library that needs nothing copied in."""
    with extracted_elf_files(wheel) as files:
        patched = {}
        for name, path in files.items():
            entries, is_rpath = _search_entries(path)
            kept = [entry for entry in entries if entry.startswith(("$ORIGIN", "${ORIGIN}"))]
            if kept == entries:
                continue
            # Setting overwrites the old text, which removing alone would leave in the file.
            edits = [[*(["--force-rpath"] if is_rpath else []), "--set-rpath", ":".join(kept)]]
            for edit in edits if kept else [*edits, ["--remove-rpath"]]:
                runner.run(_ACTIVITY, ["patchelf", *edit, str(path)], env)
            patched[name] = path
        if patched:
            replace_members(wheel, draft := wheel.with_suffix(".draft"), patched)
            draft.replace(wheel)


def _search_entries(path: Path) -> tuple[list[str], bool]:
    """The library search path, and whether it is an RPATH, which dependencies inherit."""
    # Imported here, so that a cached build does not wait for it.
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile

    tags = []
    # A package's test data may be ELF in name only.
    with path.open("rb") as file, suppress(ELFError):
        section = ELFFile(file).get_section_by_name(".dynamic")
        tags = list(section.iter_tags()) if isinstance(section, DynamicSection) else []
    for attribute in ("runpath", "rpath"):
        for tag in tags:
            if text := getattr(tag, attribute, None):
                return text.split(":"), attribute == "rpath"
    return [], False


def _search_path(env: Mapping[str, str]) -> str:
    return os.pathsep.join([_OWN_PROGRAMS, env.get("PATH", os.defpath)])
