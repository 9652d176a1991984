"""The rules by which the wrapper changes a compiler's command line."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from tierwheel.arithmetic import NO_VECTORS, Math
from tierwheel.compilers.command_lines import (
    SOURCE,
    is_a_job,
    is_native,
    last_of,
    links_library,
    only_assembles,
)

# A build system may try the wrapper out, and then compile the package with something else.
TRIAL = re.compile(
    r"CMakeFiles/(CMakeScratch|CMakeTmp|\d)|Modules/CMake|meson-private|conftest\.|/tmp\w{8}\.\w+$"
)
_SEARCH_OPTIONS = ("-I", "-isystem", "-idirafter", "-L", "-Wl,-L", "-Wl,--sysroot=")
_HOST_FOLDER = r"(/usr(/local)?)?/(include|lib|lib64)(/\w+-linux-gnu)?/?|/"
# Each flag that gives up exact arithmetic, and the flags that decide whether it still holds.
_FAST_MATH = {
    "-Ofast": r"-O.*|-fno-fast-math",
    "-ffast-math": r"-f(no-)?fast-math",
    "-funsafe-math-optimizations": r"-f(no-)?unsafe-math-optimizations|-fno-fast-math",
    "-ffp-model=fast": r"-ffp-model=.*|-fno-fast-math",
}
_OVERFLOW = r"-f(no-)?(wrapv|strict-overflow)|-ftrapv"
# A superset of the -fwrapv that Python had until 3.12.
WRAPS_ON_OVERFLOW = "-fno-strict-overflow"


class Policy(NamedTuple):
    """What one wrapper does. `shims.py` writes it into a script."""

    workspace: str
    # The real compiler, after any launcher, and arguments that come before a call's own.
    command: Sequence[str] = ()
    preset: Sequence[str] = ()
    is_rustc: bool = False
    tier_flags: Sequence[str] = ()
    single_flags: Sequence[str] = ()
    math: str = Math.STRICT
    extra_flags: Sequence[str] = ()
    # For a profile-guided build. The hooks are objects that each shared library gets.
    profile_flags: Sequence[str] = ()
    profile_hooks: Sequence[str] = ()
    profiles_by_object: bool = False
    isa_note: str | None = None
    prefix_map_option: str = "-fdebug-prefix-map"
    keeps_files: bool = False
    # For a survey, which wants the build's command lines and none of its code.
    defers: bool = False
    toolchains: str | None = None
    # Python's own CFLAGS, those of them that no call may inherit, and those that none may lose.
    python_flags: Sequence[str] = ()
    python_flags_dropped: Sequence[str] = ()
    python_flags_kept: Sequence[str] = (WRAPS_ON_OVERFLOW, "-O3")

    @property
    def wrappers(self) -> str:
        return f"{self.workspace}/wrappers"

    @property
    def journal(self) -> str:
        return f"{self.workspace}/journal"

    @property
    def start_files(self) -> str:
        """A folder with an empty `crtfastmath.o`. The real one sets flush-to-zero on loading."""
        return f"{self.wrappers}/start-files/"


def rewrite_cc(arguments: list[str], policy: Policy, cwd: str) -> list[str]:
    kept = [word for word in _without_inherited(arguments, policy) if not is_native(word)]
    kept = _without_host_folders(kept) if policy.toolchains else kept
    if not is_a_job(kept):
        return kept
    # Ours go first, so that a file's own -mavx2 or -march=haswell still counts: that is how
    # run-time dispatch is built. Single flags beat any -march, and lift a lower one to the tier.
    has_own_march = any(argument.startswith("-march=") for argument in kept)
    before = policy.single_flags if has_own_march else policy.tier_flags
    given = [*kept, *policy.extra_flags]
    if not only_assembles(kept):  # clang would warn of unused flags.
        given = _with_arithmetic([*_lost_from_python(given, policy), *given], policy)
    # CMake and meson build in a folder with a random name.
    after = [f"{policy.prefix_map_option}={policy.workspace}=/build"]
    if cwd.startswith(policy.workspace):
        after.append(f"{policy.prefix_map_option}={cwd}=.")
    if policy.toolchains:
        after.append(f"{policy.prefix_map_option}={policy.toolchains}=/toolchains")
    if takes_profile(kept, policy, cwd):
        after += policy.profile_flags
        after += policy.profile_hooks if links_library(kept) else ()
    if policy.isa_note and _takes_isa_note(kept):
        after.append(policy.isa_note)
    return [*before, *given, *after]


def without_random_folder(path: str, workspace: str) -> str:
    """gcc finds a profile by the object's path, and pdm-backend draws a new one each time."""
    return re.sub(rf"^({re.escape(workspace)}/tmp/)[^/]+/", r"\1random/", path)


def rewrite_rustc(arguments: list[str], policy: Policy) -> list[str]:
    kept = [without_rust_features(word) for word in arguments]
    if not _is_for_the_wheel(kept) and not any(re.search("target[-_]cpu=", w) for w in kept):
        return kept
    # The last target-cpu wins, so this beats `native` in a project's .cargo/config.toml.
    return [*kept, *policy.tier_flags, f"--remap-path-prefix={policy.workspace}=/build"]


def without_rust_features(text: str) -> str:
    """They reach whole crates, so they are never dispatch. The tier's own come with its CPU."""

    def lowered(match: re.Match[str]) -> str:
        kept = [name for name in match[2].split(",") if name[:1] != "+" or name == "+crt-static"]
        return match[1] + ",".join(kept)

    return re.sub(r"((?:^|\s|-C|--codegen=)target[-_]feature=)(\S*)", lowered, text)


def compiles_package_code(arguments: list[str], policy: Policy, cwd: str) -> bool:
    if policy.is_rustc:
        return _is_for_the_wheel(arguments) and any(word.endswith(".rs") for word in arguments)
    sources = [f"{cwd}/{word}" for word in arguments if SOURCE.match(word)]
    return "-E" not in arguments and not all(map(TRIAL.search, sources))


def takes_profile(arguments: list[str], policy: Policy, cwd: str) -> bool:
    """Not a build system's trial, which could take a warning about the profile for a no."""
    has_source = any(map(SOURCE.match, arguments))
    is_trial = has_source and not compiles_package_code(arguments, policy, cwd)
    return bool(policy.profile_flags) and not is_trial


def _with_arithmetic(arguments: list[str], policy: Policy) -> list[str]:
    """What the build's own flags say about arithmetic stays."""
    math = Math(policy.math)
    is_fast = any(last_of(arguments, rivals) == flag for flag, rivals in _FAST_MATH.items())
    if not is_fast and not last_of(arguments, "-ffp-contract=.*"):
        arguments = [*arguments, math.contraction]
    # That would change the arithmetic of the whole process. gcc 13 leaves it out by itself.
    if links_library(arguments) and not _FAST_MATH.keys().isdisjoint(arguments):
        arguments = [f"-B{policy.start_files}", *arguments]
    return [*math.reordering, *arguments]


def _lost_from_python(arguments: list[str], policy: Policy) -> list[str]:
    """Where CFLAGS or CXXFLAGS is set, setuptools passes that in place of Python's own."""
    is_replaced = "CFLAGS" in os.environ or "CXXFLAGS" in os.environ
    if not is_replaced and not _find(policy.python_flags, arguments):
        return []
    return [
        flag
        for flag in policy.python_flags_kept
        if not last_of(arguments, "-O.*" if flag.startswith("-O") else _OVERFLOW)
    ]


def _without_inherited(arguments: list[str], policy: Policy) -> list[str]:
    """Each of these comes in one run. The same flag elsewhere is a file's own, and stays."""
    for run, dropped in (
        (policy.python_flags, policy.python_flags_dropped),
        # {gcc_flags} holds them for a compiler with no wrapper. See `complex_multiply.py`.
        ((Math.STRICT.contraction, *NO_VECTORS), NO_VECTORS),
    ):
        if dropped and (found := _find(run, arguments)):
            lowered = [flag for flag in run if flag not in dropped]
            before, rest = arguments[: found.start], arguments[found.stop :]
            arguments = [*before, *lowered, *_without_inherited(rest, policy)]
    return arguments


def _find(run: Sequence[str], arguments: list[str]) -> range | None:
    places = (range(start, start + len(run)) for start in range(len(arguments)))
    return next((at for at in places if arguments[at.start : at.stop] == list(run)), None)


def _without_host_folders(arguments: list[str]) -> list[str]:
    """They would put the host's glibc ahead of the older one of a fetched toolchain."""
    searches_host = re.compile(f"({'|'.join(_SEARCH_OPTIONS)})({_HOST_FOLDER})").fullmatch
    kept: list[str] = []
    for word in arguments:
        if kept and kept[-1] in _SEARCH_OPTIONS and searches_host(kept[-1] + word):
            kept.pop()
        elif not searches_host(word):
            kept.append(word)
    return kept


def _is_for_the_wheel(arguments: list[str]) -> bool:
    """Cargo passes --target for the wheel's code, and not for build scripts and macros."""
    is_direct = "CARGO" not in os.environ and any(word.endswith(".rs") for word in arguments)
    return is_direct or any(word.partition("=")[0] == "--target" for word in arguments)


def _takes_isa_note(arguments: list[str]) -> bool:
    """Not on programs or Rust macros: the build runs those, maybe on a CPU below the tier."""
    linkers = [word for word in arguments if word.startswith(("-fuse-ld=", "--ld-path="))]
    return (
        links_library(arguments)
        and linkers[-1:] in ([], ["-fuse-ld=bfd"])
        and not any("libproc_macro-" in word for word in arguments)
    )
