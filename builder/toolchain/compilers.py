"""Finds the compilers that a build would use, and asks each one what it is."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from builder.inputs.recipes.targets import MACOS, WINDOWS, Target
from tierwheel.compilers.instruction_sets import ask_compiler, run_on_probe
from tierwheel.errors import TierwheelError

_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")
_FALLBACKS = {"CC": ("cc", "gcc", "clang"), "CXX": ("c++", "g++", "clang++"), "FC": ()}
_HOW_TO_INSTALL = {
    MACOS: "Run: xcode-select --install",
    WINDOWS: "Run the build from Visual Studio's x64 Native Tools prompt",
}


class Family(StrEnum):
    GCC = "gcc"
    CLANG = "clang"
    APPLE_CLANG = "Apple clang"
    MSVC = "MSVC"


# In order: clang's banner can mention gcc, and Apple's `gcc` is clang.
_BANNERS = (
    (Family.APPLE_CLANG, r"Apple (?:clang|LLVM) version (\d+[.\d]*)"),
    (Family.CLANG, r"(?:clang version|Intel\(R\) oneAPI \S+ Compiler) (\d+[.\d]*)"),
    (Family.MSVC, r"Microsoft ?\(R\).*C/C\+\+.*? (\d+\.[.\d]+)"),
    (Family.GCC, r"(?s)\) (\d+[.\d]*).*Free Software Foundation.*see the source for copying"),
)


@dataclass(frozen=True)
class Compiler:
    # As CC may spell it: a launcher such as ccache, the program, and its own arguments.
    launcher: tuple[str, ...]
    program: str
    arguments: tuple[str, ...]
    family: Family
    version: str
    banner: str = ""

    def __str__(self) -> str:
        return f"{self.family} {self.version}".strip()

    @property
    def takes_msvc_flags(self) -> bool:
        return self.family is Family.MSVC or Path(self.program).stem.lower() == "clang-cl"


def usual_compiler(target: Target) -> Compiler:
    """Stands in for a compiler that cannot be asked, because it is on another platform."""
    program, family = {MACOS: ("clang", Family.APPLE_CLANG), WINDOWS: ("cl", Family.MSVC)}.get(
        target.system, ("gcc", Family.GCC)
    )
    return Compiler((), program, (), family, "")


def main_compiler(compilers: Mapping[str, Compiler], target: Target) -> Compiler:
    return next(iter(compilers.values()), usual_compiler(target))


def find_compilers(
    env: Mapping[str, str], python_defaults: Mapping[str, str], target: Target
) -> dict[str, Compiler]:
    """By variable: what it names, else what built Python, else the usual names."""
    compilers = {}
    for variable, fallbacks in _FALLBACKS.items():
        if chosen := env.get(variable, "").strip():
            if not (found := _identify(chosen, env)):
                raise TierwheelError(
                    f"the compiler in {variable}, {chosen!r}, is missing. "
                    f"Install it, or unset {variable}"
                )
            compilers[variable] = found
            continue
        usual = ("cl",) if target.system == WINDOWS and fallbacks else fallbacks
        for candidate in filter(None, (python_defaults.get(variable), *usual)):
            if found := _identify(candidate, env):
                compilers[variable] = found
                break
    return compilers


def missing_compiler(language: str, target: Target) -> TierwheelError:
    advice = _HOW_TO_INSTALL.get(target.system, "Install one (on Debian: apt install g++)")
    return TierwheelError(
        f"it has {language} code, and no {language} compiler is on PATH. {advice}"
    )


def read_banner(banner: str) -> tuple[Family, str] | None:
    for family, pattern in _BANNERS:
        if match := re.search(pattern, banner):
            return family, match[1]
    return None


def rust_compiler(env: Mapping[str, str], folder: Path) -> tuple[str, str] | None:
    """Its version and host triple. A rust-toolchain.toml in `folder` may choose it."""
    path = env.get("PATH")
    rustc = shutil.which(env.get("RUSTC", "rustc"), path=path)
    if not rustc or not shutil.which("cargo", path=path):
        return None
    answer = ask_compiler([rustc, "-vV"], env, folder).text
    match = re.search(r"(?ms)^(rustc \S+).*^host: (\S+)", answer)
    return (match[1], match[2]) if match else None


def _identify(command: str, env: Mapping[str, str]) -> Compiler | None:
    try:
        is_one_path = shutil.which(command, path=env.get("PATH"))
        words = [command] if is_one_path else shlex.split(command, posix=os.name != "nt")
    except ValueError:
        return None
    launcher = words[:1] if len(words) > 1 and Path(words[0]).stem in _LAUNCHERS else []
    programs = [shutil.which(word, path=env.get("PATH")) for word in words[: len(launcher) + 1]]
    if not all(programs):
        return None
    *launchers, program = (str(Path(path).absolute()) for path in programs if path)
    arguments = words[len(programs) :]
    # MSVC does not know the option, but prints its banner whatever it is asked.
    banner = ask_compiler([program, *arguments, "--version"], env).text
    if not (identity := read_banner(banner) or _ask_msvc([program, *arguments], env)):
        raise TierwheelError(
            f"{program} does not say that it is gcc, clang or MSVC "
            f"({' '.join(banner.split())[:200]!r}). Name one of those in CC and CXX"
        )
    return Compiler(tuple(launchers), program, tuple(arguments), *identity, banner)


def _ask_msvc(command: list[str], env: Mapping[str, str]) -> tuple[Family, str] | None:
    """Its banner is in the language of its installation, and its macros are in none."""
    answer = run_on_probe([*command, "/EP"], env, source="tierwheel_msvc _MSC_FULL_VER\n").text
    match = re.search(r"tierwheel_msvc\s+(\d\d)(\d\d)(\d+)", answer)
    return (Family.MSVC, ".".join(match.groups())) if match else None
