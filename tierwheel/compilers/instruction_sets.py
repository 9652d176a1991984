"""Asks a compiler which instruction sets some flags turn on, and says where a flag came from."""

import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tierwheel.compilers.command_lines import is_native
from tierwheel.processes import ask

_PROJECT = "the project's build"
# The macros by which gcc and clang announce an instruction set.
_MACRO = re.compile(
    r"#define __((?:S?SSE[3-9]|AVX|AMX|APX|FMA|BMI|XSAVE|V?AES|V?PCLMUL|SHA|SM[34]|RD(?=[RSP]))\w*"
    r"|F16C|LZCNT|MOVBE|POPCNT|CRC32|XOP|TBM|ADX|GFNI|PREFETCHWT1|3dNOW|RTM|CLWB|CLFLUSHOPT"
    r"|LAHF_SAHF|GCC_HAVE_SYNC_COMPARE_AND_SWAP_16)(?:__)? "
)
_NAME_OF_MACRO = {"GCC_HAVE_SYNC_COMPARE_AND_SWAP_16": "CX16", "LAHF_SAHF": "SAHF"}
# Where the audit's name for an instruction set is not the compiler's.
_FEATURE_OF_SET = {
    "BMI": "bmi1",
    "CRC32": "sse42",
    "PCLMUL": "pclmulqdq",
    "RDRND": "rdrand",
    "SAHF": "lahf",
    "XSAVE": "osxsave",
}
_MACHINE_FLAG = re.compile(r"-m(?!llvm$).+|-x(?:CORE-|COMMON-)?(?:AVX|S?SSE)\S*")


def machine_flags(arguments: Sequence[str]) -> tuple[str, ...]:
    """Those that could choose instructions. The wrapper drops `native`."""
    flags = []
    for index, word in enumerate(arguments):
        if _MACHINE_FLAG.fullmatch(word) and not is_native(word):
            flags.append(word)
        elif word == "-target-feature":  # clang's own spelling: -Xclang before it and its value.
            flags.append(" ".join(arguments[index - 1 : index + 3]))
    return tuple(flags)


class Reply(NamedTuple):
    has_failed: bool
    # Of both streams, since compilers differ in which they use.
    text: str


def ask_compiler(command: Sequence[str], env: Mapping[str, str], cwd: Path | None = None) -> Reply:
    result = ask(command, None, {**env, "LC_ALL": "C"}, cwd)
    return Reply(result.returncode != 0, (result.stdout + result.stderr).decode(errors="replace"))


def run_on_probe(
    command: Sequence[str], env: Mapping[str, str], source: str = "int tierwheel_probe;\n"
) -> Reply:
    """Runs a compiler on a file of one line."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "probe.c").write_text(source)
        return ask_compiler([*command, "probe.c"], env, Path(scratch))


def instruction_sets(
    command: Sequence[str], flags: Iterable[str], env: Mapping[str, str]
) -> set[str] | None:
    """Those beyond SSE2, each named like its `-m` flag in capitals. None if a flag is rejected."""
    result = run_on_probe([*command, *" ".join(flags).split(), "-dM", "-E"], env)
    names = {_NAME_OF_MACRO.get(macro, macro) for macro in _MACRO.findall(result.text)}
    return None if result.has_failed else {name.rstrip("_").replace("_", ".") for name in names}


def features_among(features: Iterable[str], sets: Iterable[str]) -> list[str]:
    """Those of the audit's features that belong to these instruction sets."""
    wanted = {_FEATURE_OF_SET.get(name, name.lower().replace(".", "")) for name in sets}
    return [feature for feature in features if feature.replace("_", "") in wanted]


@dataclass(frozen=True)
class Ceiling:
    """One compiler's idea of a tier."""

    program: str
    tier_flags: Sequence[str]
    env: Mapping[str, str]
    _answers: dict[tuple[str, ...], set[str] | None] = field(default_factory=dict)

    def exceeded_by(self, arguments: Sequence[str]) -> set[str]:
        """What a call's flags turn on together, and the tier does not."""
        if not (flags := machine_flags(arguments)):
            return set()
        if (enabled := self._sets(flags)) is None:
            # One flag that this probe cannot take must not hide the others.
            enabled = set().union(*(self._sets([flag]) or () for flag in flags))
        return enabled - (self._sets([]) or set())

    def flags_above(self, arguments: Sequence[str]) -> list[str]:
        """None of them, if later flags take back all that they turn on."""
        beyond, flags = self.exceeded_by(arguments), dict.fromkeys(machine_flags(arguments))
        return [flag for flag in flags if beyond and beyond & self.exceeded_by(flag.split())]

    def _sets(self, flags: Sequence[str]) -> set[str] | None:
        if (key := (*self.tier_flags, *flags)) not in self._answers:
            self._answers[key] = instruction_sets([self.program], key, self.env)
        return self._answers[key]


def with_origins(flags: Iterable[str], places: Mapping[str, str]) -> str:
    """Such as "-mavx2 -mfma from CFLAGS". A flag that no place's text holds is the project's."""
    by_place: dict[str, list[str]] = {}
    for flag in flags:
        pattern = re.compile(rf"(?<![\w-]){re.escape(flag)}(?![\w.-])")
        place = next((name for name, text in places.items() if pattern.search(text)), _PROJECT)
        by_place.setdefault(place, []).append(flag)
    return " and ".join(f"{' '.join(found)} from {place}" for place, found in by_place.items())
