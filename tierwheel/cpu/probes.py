"""Asks the system which instructions this process may execute."""

import ctypes
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

from tierwheel.console import warn
from tierwheel.cpu.model import Cpu, feature_names
from tierwheel.tiers import BASELINE, X86_64, Tier, normalise_architecture, tiers_for

PROC_CPUINFO = Path("/proc/cpuinfo")
NO_ANSWER = "no probe answered"

_EBX, _ECX = 1, 2
# (glibc's index of a CPUID leaf, register): the bit of each feature
CPUID_BITS = {
    (0, _ECX): {
        "sse3": 0,
        "ssse3": 9,
        "fma": 12,
        "cx16": 13,
        "sse4_1": 19,
        "sse4_2": 20,
        "movbe": 22,
        "popcnt": 23,
        "osxsave": 27,
        "avx": 28,
        "f16c": 29,
    },
    (1, _EBX): {
        "bmi1": 3,
        "avx2": 5,
        "bmi2": 8,
        "avx512f": 16,
        "avx512dq": 17,
        "avx512cd": 28,
        "avx512bw": 30,
        "avx512vl": 31,
    },
    (2, _ECX): {"lahf": 0, "lzcnt": 5},
}
# The bits of XCR0 for the registers that each feature needs the system to save.
SAVED_STATE = {"avx": 0x06, "avx2": 0x06, "avx512f": 0xE6}
PROBE_SECONDS = 20
# py-cpuinfo's CPUID alone. Its get_cpu_info() also sleeps a second to time the clock, and reads
# `wmic`'s output with no deadline: under Wine that pipe stays open after `wmic` has ended.
_CPUID_SCRIPT = """
import sys
sys.path[:] = sys.argv[1:]
from cpuinfo.cpuinfo import CPUID
cpuid = CPUID()
print(*cpuid.get_flags(cpuid.get_max_extension_support()))
"""

Probe = Callable[[], frozenset[str] | None]


def detect_cpu() -> Cpu:
    """The first probe that answers decides. With no answer, the CPU is baseline."""
    architecture = process_architecture()
    if tiers_for(architecture) == (BASELINE,):
        return Cpu(architecture, frozenset(), "the architecture")
    for source, probe in probes_for(sys.platform).items():
        if (features := probe()) is not None:
            return Cpu(architecture, features, source)
    warn("the CPU's features could not be read. If you know its tier, set TIERWHEEL_TIER")
    return Cpu(architecture, frozenset(), NO_ANSWER)


@cache
def host_tier() -> Tier:
    """This CPU's own, whatever TIERWHEEL_TIER may ask for."""
    return detect_cpu().tier


def probes_for(system: str) -> dict[str, Probe]:
    known: dict[str, dict[str, Probe]] = {
        "linux": {"glibc": ask_glibc, str(PROC_CPUINFO): ask_proc},
        "darwin": {"sysctl": ask_macos},
        "win32": {"py-cpuinfo and Windows": ask_windows},
    }
    return known.get(system, {"py-cpuinfo": ask_py_cpuinfo})


def process_architecture() -> str:
    if sys.platform == "win32":
        import sysconfig

        machine = sysconfig.get_platform().removeprefix("win-")
    else:
        machine = os.uname().machine
    architecture = normalise_architecture(machine)
    return "i686" if architecture == X86_64 and sys.maxsize < 2**32 else architecture


def ask_glibc() -> frozenset[str] | None:
    """glibc 2.33+ ran CPUID in this very process, so emulators and tunables are accounted for."""
    try:
        leaf = ctypes.CDLL(None)["__x86_get_cpuid_feature_leaf"]
    except (AttributeError, OSError):
        return None
    # Four registers as the CPU gave them, then the same four with only the usable bits.
    leaf.restype = ctypes.POINTER(ctypes.c_uint32 * 8)
    usable = frozenset(
        feature
        for (index, register), bits in CPUID_BITS.items()
        for feature, bit in bits.items()
        if leaf(index).contents[4 + register] >> bit & 1
    )
    # A new row may name a feature that has no bit above. The kernel's word stands for that one.
    unasked = _x86_features().difference(*CPUID_BITS.values())
    return usable | unasked.intersection(ask_proc() or ()) if unasked else usable


def _x86_features() -> set[str]:
    return {feature for tier in tiers_for(X86_64) for feature in tier.added_features}


def ask_proc() -> frozenset[str] | None:
    from tierwheel.cpu.listing import UnreadableListing, parse_listing

    try:
        return parse_listing(PROC_CPUINFO.read_text(errors="replace"), str(PROC_CPUINFO)).features
    except (OSError, UnreadableListing):
        return None


def ask_macos() -> frozenset[str] | None:
    from tierwheel.cpu.listing import MACOS_FLAG_LISTS, MACOS_SWITCH, macos_features

    # macOS enables AVX-512 on first use, so only its own switches tell whether it will.
    switches = [MACOS_SWITCH + name for name in _x86_features() if name.startswith("avx512")]
    fields = [(name, sysctl(name).rstrip(b"\0").decode()) for name in MACOS_FLAG_LISTS]
    fields += [(name, "1" if any(sysctl(name)) else "0") for name in switches]
    return macos_features(fields) or None


def sysctl(name: str) -> bytes:
    """Empty for a name that this macOS does not know."""
    value = ctypes.create_string_buffer(4096)
    size = ctypes.c_size_t(len(value))
    failed = ctypes.CDLL(None).sysctlbyname(
        name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return b"" if failed else value.raw[: size.value]


def ask_windows() -> frozenset[str] | None:
    features, state = ask_py_cpuinfo(), windows_saved_state()
    return features and features - {name for name, bits in SAVED_STATE.items() if bits & ~state}


def windows_saved_state() -> int:
    """IsProcessorFeaturePresent will not do: before Windows 10 2004 it denies AVX on any CPU."""
    if sys.platform == "win32":
        return int(ctypes.windll.kernel32.GetEnabledXStateFeatures())
    return 0


def ask_py_cpuinfo() -> frozenset[str] | None:
    """In a process of its own, since it runs machine code that a system may kill it for."""
    import subprocess

    from tierwheel.processes import ask

    try:
        answer = ask(
            [sys.executable, "-ISc", _CPUID_SCRIPT, *filter(None, sys.path)], PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return feature_names(answer.stdout.decode(errors="replace").split()) or None
