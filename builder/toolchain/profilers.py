"""How gcc, clang and rustc are told to count what a program does, and to read those counts."""

import os
import re
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from builder.toolchain.compilers import Compiler, Family
from builder.toolchain.flags import complaint_about
from builder.toolchain.interception import ProfileFlags
from builder.toolchain.processes import Runner
from tierwheel.compilers.instruction_sets import ask_compiler
from tierwheel.errors import TierwheelError

_MERGED = "merged.profdata"
_ANSWER_SECONDS = 60
# Code that the training never reached is optimised as usual, and not for size. A thread that
# still runs at the exit leaves counts that do not add up.
_GCC_READING = ("-fprofile-partial-training", "-fprofile-correction")
# These warnings tell whether a profile fits, and no -Werror may make them fatal.
_GCC_WARNINGS = ("missing-profile", "coverage-mismatch")
_CLANG_WARNINGS = ("backend-plugin",)
_QUIET_CLANG = "-Wno-unused-command-line-argument"
_GCC_RUNTIME = ("-DWRITE=__gcov_dump", "-DRESET=__gcov_reset")
_LLVM_RUNTIME = ("-DWRITE=__llvm_profile_dump", "-DRESET=__llvm_profile_reset_counters")


@dataclass(frozen=True)
class Profiler:
    compiler: Compiler
    workspace: Path
    has_rust: bool = False
    # llvm-profdata, which clang and rustc need.
    merger: str | None = None

    @property
    def counts(self) -> Path:
        """Where instrumented code writes. Each instrumented binary holds this path."""
        return self.workspace / "profile-counts"

    @property
    def profile(self) -> Path:
        """Where a guided build reads."""
        return self.workspace / "profile"

    @property
    def notes(self) -> Path:
        """See profile_saver.c."""
        return self.workspace / "profile-notes"

    @property
    def is_gcc(self) -> bool:
        return self.compiler.family is Family.GCC

    @property
    def has_saver(self) -> bool:
        return sys.platform == "linux"

    def instrumenting(self) -> ProfileFlags:
        # Without atomic updates, threads lose each other's counts.
        flags = [f"-fprofile-generate={self.counts}", "-fprofile-update=atomic"]
        own, rusts = (self._hook(is_gcc) for is_gcc in (self.is_gcc, False))
        rust = [f"-Cprofile-generate={self.counts}", *(f"-Clink-arg={hook}" for hook in rusts)]
        return self._flags(flags, rust, hooks=own)

    def guiding(self) -> ProfileFlags:
        merged = self.profile / _MERGED
        flags = [f"-fprofile-use={merged}"]
        if self.is_gcc:
            flags = [f"-fprofile-use={self.profile}", *_GCC_READING]
        for name in _GCC_WARNINGS if self.is_gcc else _CLANG_WARNINGS:
            flags += [f"-W{name}", f"-Wno-error={name}"]
        return self._flags(flags, [f"-Cprofile-use={merged}"] if merged.exists() else [], hooks=[])

    def build_saver(self, runner: Runner, env: Mapping[str, str]) -> dict[str, str]:
        """Compiles the hooks that `instrumenting` links. Returns the variables for a training."""

        def compile_own(source: str, output: Path | str, *flags: str) -> None:
            command = [self.compiler.program, *self.compiler.arguments, "-fPIC", *flags]
            command += [str(Path(__file__).with_name(source)), "-o", str(output)]
            runner.run("preparing the training", command, env, is_brief=True)

        # The user's own values would send the counts elsewhere.
        variables = {"GCOV_PREFIX": "", "GCOV_PREFIX_STRIP": "0"}
        variables["LLVM_PROFILE_FILE"] = str(self.counts / "%m.profraw")
        self.notes.mkdir()
        if not self.has_saver:
            return variables
        for is_gcc in {self.is_gcc, self.is_gcc and not self.has_rust}:
            runtime = _GCC_RUNTIME if is_gcc else _LLVM_RUNTIME
            compile_own("profile_hook.c", *self._hook(is_gcc), "-c", *runtime)
        saver = self.workspace / "profile_saver.so"
        compile_own("profile_saver.c", saver, "-shared", "-pthread", "-Wl,--no-as-needed", "-ldl")
        preloaded = " ".join(filter(None, [str(saver), os.environ.get("LD_PRELOAD")]))
        return variables | {"LD_PRELOAD": preloaded, "PROFILE_NOTES": str(self.notes)}

    @contextmanager
    def under_load(self) -> Iterator[None]:
        """A running server's counts are then those of the block alone."""
        for ended in self._ask_each_process("reset"):
            ended.unlink(missing_ok=True)
        for written in filter(Path.is_file, self.counts.rglob("*")):
            written.unlink()
        yield
        self._ask_each_process("write")

    def merge(self, runner: Runner, env: Mapping[str, str]) -> None:
        """Leaves in `counts` what a guided build reads. gcc's need no merging."""
        if self.merger and (raw := sorted(self.counts.glob("*.profraw"))):
            command = [self.merger, "merge", "-o", str(self.counts / _MERGED), *map(str, raw)]
            runner.run("merging the profile", command, env, is_brief=True)
            for path in raw:
                path.unlink()

    def _ask_each_process(self, request: str) -> list[Path]:
        """Returns the notes of those that have ended. See profile_saver.c."""
        ended, deadline = [], time.monotonic() + _ANSWER_SECONDS
        for note in list(self.notes.glob("[0-9]*")):
            (asked := note.with_suffix(f".{request}")).touch()
            while asked.exists():
                try:
                    os.kill(int(note.name), signal.SIGURG)
                except ProcessLookupError:
                    asked.unlink(missing_ok=True)
                    ended.append(note)
                if time.monotonic() > deadline:
                    raise TierwheelError(
                        f"process {note.name} of the server did not {request} its counts. "
                        "Have it leave SIGURG alone, or leave out the training"
                    )
                time.sleep(0.02)
        return ended

    def _hook(self, is_gcc: bool) -> list[str]:
        name = "profile_hook_gcc.o" if is_gcc else "profile_hook_llvm.o"
        return [str(self.workspace / name)] if self.has_saver else []

    def _flags(self, flags: list[str], rust: list[str], hooks: list[str]) -> ProfileFlags:
        if self.has_rust and not self.is_gcc:
            return ProfileFlags(rust=rust)  # One binary cannot hold two versions of LLVM's runtime.
        flags = flags if self.is_gcc else [*flags, _QUIET_CLANG]
        return ProfileFlags(self.is_gcc, flags, hooks, rust if self.has_rust else ())


def counts_sent_to(folder: str) -> dict[str, str]:
    """The variables for a process whose counts are not wanted."""
    return {"GCOV_PREFIX": folder, "LLVM_PROFILE_FILE": f"{folder}/%m.profraw"}


def find_profiler(
    compiler: Compiler, has_rust: bool, workspace: Path, project: Path, env: Mapping[str, str]
) -> Profiler:
    """Refuses a compiler that lacks a part, before anything is compiled."""
    if has_rust:
        return Profiler(compiler, workspace, has_rust, _rust_merger(project, env))
    is_gcc = compiler.family is Family.GCC
    flags = ["-shared", "-fPIC", "-fprofile-generate", *(_GCC_READING if is_gcc else ())]
    if complaint := complaint_about(compiler, flags, env, links=True):
        major = compiler.version.partition(".")[0]
        advice = f"Install its profile runtime (on Debian: apt install libclang-rt-{major}-dev)"
        raise TierwheelError(
            f"{compiler} cannot instrument code for training ({complaint}). "
            + ("Use gcc 10 or later" if is_gcc else advice)
        )
    return Profiler(compiler, workspace, merger=None if is_gcc else _clang_merger(compiler, env))


def _clang_merger(clang: Compiler, env: Mapping[str, str]) -> str:
    own = ask_compiler([clang.program, "-print-prog-name=llvm-profdata"], env).text.strip()
    major = clang.version.partition(".")[0]
    if found := next(_mergers(Path(own), major, env), None):
        return found
    raise TierwheelError(
        f"training with {clang} needs llvm-profdata {major}. "
        f"Install it (on Debian: apt install llvm-{major})"
    )


def _rust_merger(project: Path, env: Mapping[str, str]) -> str:
    rustc = shutil.which(env.get("RUSTC", "rustc"), path=env.get("PATH")) or "rustc"
    libraries = Path(ask_compiler([rustc, "--print", "target-libdir"], env, project).text.strip())
    major = (
        ask_compiler([rustc, "-vV"], env, project)
        .text.rpartition("LLVM version: ")[2]
        .partition(".")[0]
    )
    if found := next(_mergers(libraries.parent / "bin" / "llvm-profdata", major, env), None):
        return found
    raise TierwheelError(
        f"training Rust code needs llvm-profdata {major}. Run: rustup component add llvm-tools"
    )


def _mergers(own: Path, major: str, env: Mapping[str, str]) -> Iterator[str]:
    """The format changes with each LLVM, so only the compiler's own version will do."""
    if own.parent.name and own.is_file() and not own.is_symlink():
        yield str(own)
    for name in (f"llvm-profdata-{major}", "llvm-profdata"):
        path = shutil.which(name, path=env.get("PATH"))
        if path and re.search(
            rf"version {major}\.", ask_compiler([path, "merge", "--version"], env).text
        ):
            yield path
