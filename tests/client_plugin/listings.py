"""CPU listings in the formats of Linux and macOS, written for these tests."""

from tests.support.cpus import LINUX_FLAGS, TIER_NAMES

MAC_HASWELL = """\
machdep.cpu.brand_string: Intel(R) Core(TM) i7-4870HQ CPU @ 2.50GHz
machdep.cpu.features: FPU SSE SSE2 SSE3 SSSE3 FMA CX16 SSE4.1 SSE4.2 MOVBE POPCNT XSAVE OSXSAVE \
AVX1.0 F16C
machdep.cpu.leaf7_features: RDWRFSGS BMI1 AVX2 SMEP BMI2 ERMS
machdep.cpu.extfeatures: SYSCALL XD EM64T LAHF LZCNT RDTSCP
"""
MAC_ROSETTA = """\
hw.optional.arm64: 1
hw.optional.avx2_0: 0
machdep.cpu.features: FPU SSE SSE2 SSE3 SSSE3 CX16 SSE4.1 SSE4.2 POPCNT
machdep.cpu.extfeatures: SYSCALL XD EM64T LAHF
"""


def linux_flags(tier):
    added = (LINUX_FLAGS[name] for name in TIER_NAMES[: TIER_NAMES.index(tier) + 1])
    return " ".join(["fpu mmx sse sse2 lm", *filter(None, added)])


def proc_cpuinfo(*tiers):
    """One core for each tier."""
    return "".join(
        f"processor\t: {number}\nmodel name\t: Some CPU\nfpu\t\t: yes\n"
        f"flags\t\t: {linux_flags(tier)}\nvmx flags\t: vnmi ept\nbugs\t\t: spectre_v1\n\n"
        for number, tier in enumerate(tiers)
    )
