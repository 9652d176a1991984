"""Spells a tier for a compiler, and checks by asking it that other flags stay within the tier."""

import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from builder.recipes.targets import LINUX, Target
from builder.toolchain.compilers import Compiler
from builder.toolchain.wrapper import is_native
from tierwheel.errors import TierwheelError
from tierwheel.tiers import BASELINE, X86_64, Tier

_OPTION_OF_FEATURE = {"lahf": "sahf", "bmi1": "bmi", "osxsave": "xsave"}
_FLAG_VARIABLES = ("CFLAGS", "CXXFLAGS", "CPPFLAGS")
# The macros by which gcc and clang announce an instruction set.
_INSTRUCTION_SET = re.compile(
    r"#define __((?:S?SSE\d|AVX|AMX|APX|FMA|BMI|XSAVE|V?AES|V?PCLMUL|SHA)\w*"
    r"|F16C|LZCNT|MOVBE|POPCNT|XOP|TBM|ADX|GFNI|RDRND|RDSEED|PREFETCHWT1|3dNOW)__ "
)
_XEON_PHI = ("-mavx512er", "-mavx512pf")


@dataclass(frozen=True)
class TierFlags:
    """What the compiler at hand was found to accept."""

    tier: tuple[str, ...]
    # Refuses the library on a lower CPU. It goes to links of shared libraries alone.
    isa_note: str | None = None
    prefix_map_option: str = "-ffile-prefix-map"


def gcc_flags(tier: Tier, target: Target) -> tuple[str, ...]:
    applies = target.architecture == (tier.architecture or X86_64)
    return (f"-march={tier.march}",) if applies else ()


def msvc_flags(tier: Tier) -> tuple[str, ...]:
    return (tier.msvc_flag,) if tier.msvc_flag else ()


def single_flags(tier: Tier) -> tuple[str, ...]:
    """One `-m` flag for each feature: gcc before 11 and clang before 12 know no psABI levels."""
    return tuple(
        "-m" + _OPTION_OF_FEATURE.get(feature, feature).replace("_", ".")
        for feature in tier.features
        if tier.architecture == X86_64
    )


def assumed_flags(compiler: Compiler, tier: Tier, target: Target) -> TierFlags:
    """What a recent compiler would get."""
    if compiler.takes_msvc_flags:
        return TierFlags(msvc_flags(tier))
    has_note = target.system == LINUX and tier != BASELINE and tier.psabi_level
    return TierFlags(gcc_flags(tier, target), f"-Wl,-z,{tier.march}" if has_note else None)


def probe_flags(
    compilers: Sequence[Compiler], tier: Tier, target: Target, env: Mapping[str, str]
) -> TierFlags:
    """The first compiler links. All of them must accept the tier's spelling."""
    first, assumed = compilers[0], assumed_flags(compilers[0], tier, target)
    spellings = [assumed.tier]
    if target.architecture == X86_64 and not first.takes_msvc_flags:
        spellings.append((*gcc_flags(BASELINE, target), *single_flags(tier)))
    for spelling in spellings:
        if not any(complaints := [_complaint(each, spelling, env) for each in compilers]):
            break
    else:
        raise TierwheelError(
            f"{first} cannot build for {tier} ({max(complaints)}). "
            "Use a newer compiler, or leave that tier out"
        )
    if first.takes_msvc_flags:
        return assumed
    maps_files = not any(_complaint(each, ["-ffile-prefix-map=a=b"], env) for each in compilers)
    # lld only warns of a note that it cannot write.
    link = ["-shared", "-nostdlib", "-Wl,--fatal-warnings", assumed.isa_note or ""]
    writes_note = assumed.isa_note and not _complaint(first, link, env, links=True)
    return TierFlags(
        spelling,
        assumed.isa_note if writes_note else None,
        "-ffile-prefix-map" if maps_files else "-fdebug-prefix-map",
    )


def check_extra_flags(
    compiler: Compiler,
    tier: Tier,
    tier_flags: Sequence[str],
    extra: Sequence[str],
    env: Mapping[str, str],
) -> None:
    """Refuses the recipe's flags, or the environment's, if they are unknown or above the tier."""
    check_spelling(extra, tier)
    if extra and (complaint := _complaint(compiler, [*tier_flags, *extra], env)):
        raise TierwheelError(f"{compiler} rejects the recipe's flags ({complaint}). Fix 'flags'")
    if compiler.takes_msvc_flags:
        return
    places = {"the recipe's flags": extra, "CC": compiler.arguments}
    places |= {name: _split(name, env.get(name, "")) for name in _FLAG_VARIABLES}
    for place, flags in places.items():
        # The wrapper drops `native`.
        machine_flags = [flag for flag in flags if flag.startswith("-m") and not is_native(flag)]
        if not machine_flags:
            continue
        check_spelling(machine_flags, tier)
        enabled = _instruction_sets(compiler, [*tier_flags, *machine_flags], env)
        if beyond := enabled - _instruction_sets(compiler, tier_flags, env):
            raise TierwheelError(
                f"{' '.join(machine_flags)} in {place} turns on {', '.join(sorted(beyond)[:5])}, "
                f"which not every {tier} CPU has. Remove it: the tier sets the instruction sets"
            )


def check_spelling(flags: Iterable[str], tier: Tier) -> None:
    """What is wrong with any compiler, and so can be said with none at hand."""
    allowed = {each.msvc_flag for each in tier.steps} | {"/arch:SSE2"}
    allowed |= {"/arch:AVX"} if "avx" in tier.features else set()
    for flag in flags:
        if flag in _XEON_PHI:
            raise TierwheelError(
                f"{flag} is for Xeon Phi alone, and crashes on every other CPU. Remove it"
            )
        if is_native(flag) or (flag[1:].startswith("arch:") and f"/{flag[1:]}" not in allowed):
            raise TierwheelError(
                f"{flag} can exceed {tier}. Remove it: the tier sets the instruction sets"
            )


def _split(name: str, value: str) -> list[str]:
    try:
        return shlex.split(value)
    except ValueError as error:
        raise TierwheelError(f"{name} cannot be read ({error}). Fix its quotes") from error


def _instruction_sets(compiler: Compiler, flags: Sequence[str], env: Mapping[str, str]) -> set[str]:
    result = _run([compiler.program, *flags, "-dM", "-E"], env)
    if result.returncode:
        raise TierwheelError(f"{compiler} rejects {' '.join(flags)} ({_first_error(result)})")
    return set(_INSTRUCTION_SET.findall(result.stdout))


def _complaint(
    compiler: Compiler, flags: Sequence[str], env: Mapping[str, str], links: bool = False
) -> str:
    """Empty if the compiler accepts the flags."""
    mode = ["/nologo", "/c"] if compiler.takes_msvc_flags else [] if links else ["-E"]
    result = _run([compiler.program, *compiler.arguments, *flags, *mode], env)
    # MSVC goes on after an unknown option, with warning D9002.
    is_rejected = result.returncode or "D9002" in result.stdout + result.stderr
    return _first_error(result) if is_rejected else ""


def _first_error(result: subprocess.CompletedProcess[str]) -> str:
    lines = (result.stderr + result.stdout).strip().splitlines() or ["it gave no reason"]
    return next((line for line in lines if re.search("error|D9002", line)), lines[0]).strip()


def _run(command: Sequence[str], env: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "probe.c").write_text("int tierwheel_probe;\n")
        return subprocess.run(
            [*command, "probe.c"],
            cwd=scratch,
            env={**env, "LC_ALL": "C"},
            capture_output=True,
            errors="replace",
        )
