"""The tier of the machine that runs the tests, found with none of the product's code."""

import platform
from functools import cache
from pathlib import Path

import pytest

from tests.support.programs import program

# What each tier adds, as Linux spells it.
LINUX_FLAGS = {
    "baseline": "",
    "sse4": "cx16 lahf_lm popcnt pni ssse3 sse4_1 sse4_2",
    "avx2": "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    "avx512": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
TIER_NAMES = list(LINUX_FLAGS)
QEMU_CPUS = {"baseline": "qemu64", "sse4": "Nehalem", "avx2": "Haswell"}


@cache
def host_tier():
    """The tier's name. Anything but Linux on x86-64 counts as baseline."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "baseline"
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    flags = set(next(line for line in lines if line.startswith("flags")).split())
    best = "baseline"
    for name, added in LINUX_FLAGS.items():
        if not flags.issuperset(added.split()):
            break
        best = name
    return best


def needs_tier(name):
    """A mark that skips a test on a CPU that cannot run this tier."""
    too_low = TIER_NAMES.index(host_tier()) < TIER_NAMES.index(name)
    return pytest.mark.skipif(too_low, reason=f"needs a CPU of tier {name}; this is {host_tier()}")


def emulator(tier):
    """The start of a command that runs on a CPU of exactly this tier. Its children escape."""
    return [program("qemu-x86_64"), "-cpu", QEMU_CPUS[tier]]
