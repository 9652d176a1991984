"""CPUs that have been sold, and how each answers CPUID.

A check is right for some code if no real CPU passes it and lacks what the code uses. So a check for
AVX2 covers FMA, and one for AVX-512 F does not cover VBMI.
"""

import struct
from collections.abc import Set
from dataclasses import dataclass

EAX, EBX, ECX, EDX = range(4)
EXTENDED = 0x8000_0000

# (leaf, subleaf, register): each feature's bit.
_BITS = {
    (1, 0, ECX): {
        "sse3": 0,
        "pclmulqdq": 1,
        "ssse3": 9,
        "fma": 12,
        "cx16": 13,
        "sse4_1": 19,
        "sse4_2": 20,
        "movbe": 22,
        "popcnt": 23,
        "aes": 25,
        "xsave": 26,
        "osxsave": 27,
        "avx": 28,
        "f16c": 29,
        "rdrand": 30,
    },
    (1, 0, EDX): {"fpu": 0, "cx8": 8, "cmov": 15, "mmx": 23, "fxsr": 24, "sse": 25, "sse2": 26},
    (7, 0, EBX): {
        "bmi1": 3,
        "avx2": 5,
        "bmi2": 8,
        "avx512f": 16,
        "avx512dq": 17,
        "rdseed": 18,
        "adx": 19,
        "avx512ifma": 21,
        "avx512pf": 26,
        "avx512er": 27,
        "avx512cd": 28,
        "sha": 29,
        "avx512bw": 30,
        "avx512vl": 31,
    },
    (7, 0, ECX): {
        "avx512vbmi": 1,
        "avx512vbmi2": 6,
        "gfni": 8,
        "vaes": 9,
        "vpclmulqdq": 10,
        "avx512vnni": 11,
        "avx512bitalg": 12,
        "avx512vpopcntdq": 14,
    },
    (7, 0, EDX): {"amx_bf16": 22, "avx512fp16": 23, "amx_tile": 24, "amx_int8": 25},
    (7, 1, EAX): {"avx_vnni": 4, "avx512bf16": 5},
    (EXTENDED + 1, 0, ECX): {"lahf": 0, "lzcnt": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21},
    (EXTENDED + 1, 0, EDX): {"syscall": 11, "lm": 29},
}
# The registers that the system saves, as XGETBV reports them.
_SAVED_STATE = {"sse": 0x3, "avx": 0x4, "avx512f": 0xE0, "amx_tile": 0x60000}
_INTEL, _AMD = b"GenuineIntel", b"AuthenticAMD"
# Of other features, the table does not say who has them.
KNOWN_FEATURES = frozenset(feature for bits in _BITS.values() for feature in bits)


@dataclass(frozen=True, eq=False)
class SoldCpu:
    name: str
    vendor: bytes
    # Its family, model and stepping.
    signature: int
    features: frozenset[str]

    def cpuid(self, leaf: int | None, subleaf: int | None) -> tuple[int, ...] | None:
        """EAX to EDX. None for a question that the table does not answer."""
        if leaf is None or not self.vendor:
            return None
        if leaf in (0, EXTENDED):
            ebx, edx, ecx = struct.unpack("<3I", self.vendor)
            return leaf + (1 if leaf else 7), ebx, ecx, edx
        if leaf not in (1, 7, EXTENDED + 1) or (leaf == 7 and subleaf is None):
            return None
        subleaf = subleaf if subleaf and leaf == 7 else 0
        words = [
            sum(1 << bit for feature, bit in bits.items() if feature in self.features)
            for bits in (_BITS.get((leaf, subleaf, register), {}) for register in range(4))
        ]
        # Leaf 7 starts with the number of its last subleaf.
        words[EAX] |= {(1, 0): self.signature, (7, 0): 1}.get((leaf, subleaf), 0)
        return tuple(words)

    @property
    def saved_state(self) -> int | None:
        return sum(bits for name, bits in _SAVED_STATE.items() if name in self.features) or None


_X86_64 = "fpu cx8 cmov mmx fxsr sse sse2 syscall lm"
_K10 = f"{_X86_64} sse3 cx16 lahf popcnt lzcnt sse4a"
_MEROM = f"{_X86_64} sse3 cx16 lahf ssse3"
_NEHALEM = f"{_MEROM} sse4_1 sse4_2 popcnt"
_WESTMERE = f"{_NEHALEM} aes pclmulqdq"
_SANDY_BRIDGE = f"{_WESTMERE} xsave osxsave avx"
_BULLDOZER = f"{_SANDY_BRIDGE} lzcnt sse4a xop fma4"
_HASWELL = f"{_SANDY_BRIDGE} f16c rdrand avx2 fma bmi1 bmi2 lzcnt movbe"
_BROADWELL = f"{_HASWELL} adx rdseed"
_ZEN = f"{_BROADWELL} sha sse4a"
_SKYLAKE = f"{_BROADWELL} avx512f avx512cd avx512bw avx512dq avx512vl"
_CANNON_LAKE = f"{_SKYLAKE} sha avx512ifma avx512vbmi"
_ICE_LAKE = (
    f"{_CANNON_LAKE} avx512vnni avx512vbmi2 avx512bitalg avx512vpopcntdq gfni vaes vpclmulqdq"
)
_AMX = "amx_tile amx_int8 amx_bf16"

# A message names the first that would crash, so the better known come first.
CPUS = tuple(
    SoldCpu(name, vendor, signature, frozenset(features.split()))
    for name, vendor, signature, features in (
        ("Nehalem", _INTEL, 0x106A5, _NEHALEM),
        ("Sandy Bridge", _INTEL, 0x206A7, _SANDY_BRIDGE),
        ("Haswell", _INTEL, 0x306C3, _HASWELL),
        ("Skylake-SP", _INTEL, 0x50654, _SKYLAKE),
        ("Merom", _INTEL, 0x6F6, _MEROM),
        ("Penryn", _INTEL, 0x10676, f"{_MEROM} sse4_1"),
        ("Westmere", _INTEL, 0x206C2, _WESTMERE),
        ("Ivy Bridge", _INTEL, 0x306A9, f"{_SANDY_BRIDGE} f16c rdrand"),
        ("Broadwell", _INTEL, 0x406F1, _BROADWELL),
        ("Cascade Lake", _INTEL, 0x50657, f"{_SKYLAKE} avx512vnni"),
        ("Cooper Lake", _INTEL, 0x5065B, f"{_SKYLAKE} avx512vnni avx512bf16"),
        ("Ice Lake", _INTEL, 0x606A6, _ICE_LAKE),
        ("Alder Lake", _INTEL, 0x90672, f"{_BROADWELL} sha gfni vaes vpclmulqdq avx_vnni"),
        ("Sapphire Rapids", _INTEL, 0x806F8, f"{_ICE_LAKE} avx512bf16 avx512fp16 avx_vnni {_AMX}"),
        ("Cannon Lake", _INTEL, 0x60663, _CANNON_LAKE),
        ("Goldmont", _INTEL, 0x506C9, f"{_WESTMERE} xsave osxsave movbe rdrand rdseed sha"),
        ("Knights Landing", _INTEL, 0x50671, f"{_BROADWELL} avx512f avx512cd avx512er avx512pf"),
        ("K8", _AMD, 0xF5A, _X86_64),
        ("K10", _AMD, 0x100F42, _K10),
        ("Bulldozer", _AMD, 0x600F12, _BULLDOZER),
        ("Piledriver", _AMD, 0x600F20, f"{_BULLDOZER} f16c fma bmi1 tbm"),
        ("Zen 3", _AMD, 0xA00F11, f"{_ZEN} vaes vpclmulqdq"),
        ("Zen 4", _AMD, 0xA10F11, f"{_ICE_LAKE} sse4a avx512bf16"),
    )
)
EVERY_CPU = frozenset(CPUS)
# Stands for those that the table lacks. No check is decided for it.
UNKNOWN_CPU = SoldCpu("an unknown CPU", b"", 0, frozenset())
# Those that get to code with no check before it.
UNCHECKED = EVERY_CPU | {UNKNOWN_CPU}


def cpus_with(features: Set[str]) -> frozenset[SoldCpu]:
    return frozenset(cpu for cpu in CPUS if features <= cpu.features)


def first_without(feature: str, cpus: Set[SoldCpu]) -> SoldCpu | None:
    lacking = (cpu for cpu in CPUS if cpu in cpus and feature not in cpu.features)
    return next(lacking, None) if feature in KNOWN_FEATURES else None
