"""Spells a tier for a compiler, and checks by asking it that other flags stay within the tier."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from builder.inputs.recipes.targets import LINUX, Target
from builder.toolchain.compilers import Compiler, Family
from tierwheel.arithmetic import NO_VECTORS, Math
from tierwheel.compilers.command_lines import is_native
from tierwheel.compilers.complex_multiply import is_affected
from tierwheel.compilers.instruction_sets import (
    Ceiling,
    instruction_sets,
    machine_flags,
    run_on_probe,
)
from tierwheel.compilers.shims import single_flags
from tierwheel.errors import TierwheelError
from tierwheel.tiers import BASELINE, X86_64, Tier

_FLAG_VARIABLES = ("CFLAGS", "CXXFLAGS", "CPPFLAGS")
_XEON_PHI = ("-mavx512er", "-mavx512pf")
# Visual Studio 2022. Earlier ones fuse under /fp:precise.
_FIRST_MSVC_THAT_ASKS_TO_FUSE = "19.30"


@dataclass(frozen=True)
class TierFlags:
    """What the compiler at hand was found to accept."""

    tier: tuple[str, ...]
    # Refuses the library on a lower CPU. It goes to links of shared libraries alone.
    isa_note: str | None = None
    prefix_map_option: str = "-ffile-prefix-map"


def math_flags(compiler: Compiler, tier: Tier, math: Math) -> tuple[str, ...]:
    """For a call that may pass through no wrapper."""
    flags = (*math.reordering, math.contraction)
    if compiler.family is Family.MSVC:
        # Its /fp:fast gives up NaN and infinity, so `relaxed` only fuses.
        if compiler.version and compiler.version < _FIRST_MSVC_THAT_ASKS_TO_FUSE:
            return ("/fp:strict",) if math is Math.STRICT else ("/fp:precise",)
        return ("/fp:precise",) if math is Math.STRICT else ("/fp:contract",)
    if compiler.takes_msvc_flags:
        return tuple(f"/clang:{flag}" for flag in flags)
    fuses_regardless = compiler.family is Family.GCC and is_affected(compiler.version)
    if fuses_regardless and math is Math.STRICT and "fma" in tier.features:
        return (*flags, *NO_VECTORS)
    return flags


def assumed_flags(compiler: Compiler, tier: Tier, target: Target) -> TierFlags:
    """What a recent compiler would get."""
    if compiler.takes_msvc_flags:
        return TierFlags((tier.msvc_flag,) if tier.msvc_flag else ())
    if target.architecture != (tier.architecture or X86_64):
        return TierFlags(())
    has_note = target.system == LINUX and tier != BASELINE and tier.psabi_level
    return TierFlags((f"-march={tier.march}",), f"-Wl,-z,{tier.march}" if has_note else None)


def probe_flags(
    compilers: Sequence[Compiler], tier: Tier, target: Target, env: Mapping[str, str]
) -> TierFlags:
    """The first compiler links. All of them must accept the tier's spelling."""
    first, assumed = compilers[0], assumed_flags(compilers[0], tier, target)
    spellings = [assumed.tier]
    if target.architecture == X86_64 and not first.takes_msvc_flags:
        spellings.append((f"-march={BASELINE.march}", *single_flags(tier)))
    for spelling in spellings:
        if not any(complaints := [complaint_about(each, spelling, env) for each in compilers]):
            break
    else:
        if zig := [each for each in compilers if _is_zig(each, env)]:
            raise TierwheelError(
                f"{shlex.join([zig[0].program, *zig[0].arguments])} is zig cc, which is not "
                "supported. Name gcc or clang in CC and CXX"
            )
        raise TierwheelError(
            f"{first} cannot build for {tier} ({max(complaints)}). "
            "Use a newer compiler, or leave that tier out"
        )
    if first.takes_msvc_flags:
        return assumed
    if target == Target(LINUX, X86_64):
        undoing = (flag for each in compilers for flag in _against_defaults(each, tier, env))
        spelling += tuple(dict.fromkeys(undoing))
    maps_files = not any(
        complaint_about(each, ["-ffile-prefix-map=a=b"], env) for each in compilers
    )
    # lld only warns of a note that it cannot write.
    link = ["-shared", "-nostdlib", "-Wl,--fatal-warnings", assumed.isa_note or ""]
    writes_note = assumed.isa_note and not complaint_about(first, link, env, links=True)
    return TierFlags(
        spelling,
        assumed.isa_note if writes_note else None,
        "-ffile-prefix-map" if maps_files else "-fdebug-prefix-map",
    )


def check_extra_flags(
    compilers: Mapping[str, Compiler],
    tier: Tier,
    tier_flags: Sequence[str],
    extra: Sequence[str],
    in_steps: Sequence[str],
    env: Mapping[str, str],
) -> None:
    """These reach every file, and so cannot be above the tier for run-time dispatch."""
    compiler = next(iter(compilers.values()))
    if extra and (complaint := complaint_about(compiler, [*tier_flags, *extra], env)):
        raise TierwheelError(f"{compiler} rejects the recipe's flags ({complaint}). Fix 'flags'")
    places = {"the recipe's flags": extra, "the recipe's steps": in_steps}
    places |= {name: each.arguments for name, each in compilers.items()}
    places |= {name: _split(name, env.get(name, "")) for name in _FLAG_VARIABLES}
    ceiling = Ceiling(compiler.program, tier_flags, env)
    for place, arguments in places.items():
        if compiler.takes_msvc_flags or not (flags := machine_flags(arguments)):
            continue
        check_spelling(flags, tier, place)
        if complaint := complaint_about(compiler, [*tier_flags, *" ".join(flags).split()], env):
            raise TierwheelError(f"{compiler} rejects {' '.join(flags)} in {place} ({complaint})")
        if beyond := ceiling.exceeded_by(arguments):
            raise TierwheelError(
                f"{' '.join(ceiling.flags_above(arguments))} in {place} turns on "
                f"{', '.join(sorted(beyond)[:5])}, which not every {tier} CPU has. "
                "Remove it: the tier sets the instruction sets"
            )


def check_spelling(flags: Iterable[str], tier: Tier, place: str) -> None:
    """What is wrong with any compiler, and so can be said with none at hand."""
    allowed = {each.msvc_flag for each in tier.steps} | {"/arch:SSE2"}
    if "avx" in tier.features:
        allowed.add("/arch:AVX")
    for flag in flags:
        if flag in _XEON_PHI:
            raise TierwheelError(
                f"{flag} in {place} is for Xeon Phi, and crashes on every other CPU. Remove it"
            )
        if is_native(flag) or (flag[1:].startswith("arch:") and f"/{flag[1:]}" not in allowed):
            raise TierwheelError(
                f"{flag} in {place} can exceed {tier}. "
                "Remove it: the tier sets the instruction sets"
            )


def _split(name: str, value: str) -> list[str]:
    try:
        return shlex.split(value)
    except ValueError as error:
        raise TierwheelError(f"{name} cannot be read ({error}). Fix its quotes") from error


def _is_zig(compiler: Compiler, env: Mapping[str, str]) -> bool:
    """Its banner is clang's, but it alone spells a level with underscores."""
    return not compiler.takes_msvc_flags and not complaint_about(
        compiler, ["-march=x86_64_v3"], env
    )


def _against_defaults(compiler: Compiler, tier: Tier, env: Mapping[str, str]) -> tuple[str, ...]:
    """`-march` overrides a compiler's own `-march`, but not the `-m` flags that it adds itself."""

    allowed = set(single_flags(tier))
    if "sse4_2" in tier.features:
        allowed.add("-mcrc32")

    def unwanted(*flags: str) -> list[str]:
        enabled = instruction_sets([compiler.program], [f"-march={BASELINE.march}", *flags], env)
        return sorted(name for name in enabled or () if f"-m{name.lower()}" not in allowed)

    undoing = tuple(f"-mno-{name.lower()}" for name in unwanted())
    if undoing and (left := unwanted(*undoing)):
        raise TierwheelError(
            f"{compiler.program} turns on {', '.join(left[:5])} whatever flags it is given, and "
            f"not every {tier} CPU has that. Name another compiler in CC and CXX"
        )
    return undoing


def complaint_about(
    compiler: Compiler, flags: Sequence[str], env: Mapping[str, str], links: bool = False
) -> str:
    """Empty if the compiler accepts the flags."""
    mode = ["/nologo", "/c"] if compiler.takes_msvc_flags else [] if links else ["-E"]
    result = run_on_probe([compiler.program, *compiler.arguments, *flags, *mode], env)
    # MSVC goes on after an unknown option, with warning D9002.
    if not result.has_failed and "D9002" not in result.text:
        return ""
    lines = result.text.strip().splitlines() or ["it gave no reason"]
    return next((line for line in lines if re.search("error|D9002", line)), lines[0]).strip()
