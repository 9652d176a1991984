"""Which CPU features each instruction needs beyond x86-64 itself, by the decoder's own tables."""

from functools import cache

from iced_x86 import Code, CpuidFeature, EncodingKind, Instruction, Mnemonic

_DECODER_NAMES = {getattr(CpuidFeature, name): name for name in dir(CpuidFeature) if name.isupper()}

_ALWAYS_PRESENT = """
    INTEL8086 INTEL186 INTEL286 INTEL386 INTEL486 X64 CLFSH CMOV CPUID CX8 FPU FPU287 FPU387 FXSR
    MMX MULTIBYTENOP PAUSE SSE SSE2 SYSCALL TSC
"""
# Older CPUs run these as no-ops, or the unwinder asks first (CET_SS).
_HARMLESS = "CET_IBT CET_SS CLDEMOTE MPX PREFETCHITI PREFETCHW"
_IGNORED = frozenset((_ALWAYS_PRESENT + _HARMLESS).split())
# Compilers emit TZCNT for every CPU, since older ones run it as BSF. XGETBV is how code asks.
_IGNORED_MNEMONICS = (Mnemonic.TZCNT, Mnemonic.XGETBV)
# The tier table's spelling, where it is not the decoder's in lower case.
_SPELLING = {"CMPXCHG16B": "cx16", "XSAVE": "osxsave", "D3NOW": "3dnow", "D3NOWEXT": "3dnowext"}

# No compiler emits these for a user's program, so bytes that decode to them are data.
_NEVER_COMPILED = (
    *(Mnemonic.INVALID, Mnemonic.IRETD, Mnemonic.RETF, Mnemonic.INT1, Mnemonic.XLATB),
    *(Mnemonic.ENTER, Mnemonic.LOOPE, Mnemonic.LOOPNE, Mnemonic.SYSENTER, Mnemonic.GETSEC),
)
_COPYING_MNEMONICS = "MOVAPS MOVUPS MOVAPD MOVUPD MOVDQA MOVDQU MOVD MOVQ PXOR XORPS XORPD"


@cache
def features_of(code: int) -> frozenset[str]:
    instruction = _example(code)
    if instruction.mnemonic in _IGNORED_MNEMONICS:
        return frozenset()
    names = {_DECODER_NAMES[feature] for feature in instruction.cpuid_features()} - _IGNORED
    return frozenset(_SPELLING.get(n) or n.lower().replace("avx512_", "avx512") for n in names)


def _example(code: int) -> Instruction:
    instruction = Instruction()
    instruction.code = code  # type: ignore[assignment]  # The stubs name a module as its type.
    return instruction


def _is_data(instruction: Instruction) -> bool:
    is_kernels = instruction.is_privileged and instruction.mnemonic != Mnemonic.HLT
    return is_kernels or instruction.mnemonic in _NEVER_COMPILED


_ALL = [_example(getattr(Code, name)) for name in dir(Code) if name.isupper()]
_COPYING = {getattr(Mnemonic, v + name) for name in _COPYING_MNEMONICS.split() for v in ("", "V")}

DATA = frozenset(each.code for each in _ALL if _is_data(each))
ABOVE_BASELINE = frozenset(each.code for each in _ALL if features_of(each.code)) - DATA
VEX = frozenset(each.code for each in _ALL if each.encoding == EncodingKind.VEX)
# With these a compiler copies and clears memory, in functions that compute nothing with vectors.
COPYING = frozenset(each.code for each in _ALL if each.mnemonic in _COPYING)
VECTOR_COMPUTING = (
    frozenset(
        each.code
        for each in _ALL
        if any(
            "SSE" in _DECODER_NAMES[f] or "AVX" in _DECODER_NAMES[f] for f in each.cpuid_features()
        )
        and each.mnemonic != Mnemonic.VZEROUPPER
    )
    - COPYING
)
