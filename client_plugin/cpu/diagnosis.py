"""Why a host has the tier that it has, and not a higher one."""

import os
import platform
import re
import sys
from contextlib import suppress
from typing import NamedTuple

from tierwheel.cpu.model import Cpu
from tierwheel.cpu.probes import NO_ANSWER, PROC_CPUINFO, ask_proc, sysctl
from tierwheel.tiers import X86_64, Tier, tiers_for

# The names of the CPU models that hypervisors make up, so that guests can move between hosts.
_GENERIC_MODEL = re.compile(r"QEMU Virtual|Common KVM|Common 32-bit KVM|Virtual CPU")


class Surroundings(NamedTuple):
    model: str = ""
    # What Linux sees, which is more than this process may use under an emulator.
    kernel_features: frozenset[str] = frozenset()
    under_rosetta: bool = False
    glibc_tunables: str = ""


def look_around() -> Surroundings:
    model, under_rosetta = platform.processor(), False
    if sys.platform == "darwin":
        model = sysctl("machdep.cpu.brand_string").rstrip(b"\0").decode()
        under_rosetta = any(sysctl("sysctl.proc_translated"))
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.*)", PROC_CPUINFO.read_text(errors="replace")):
            model = named[1]
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    return Surroundings(model, ask_proc() or frozenset(), under_rosetta, tunables)


def next_tier(cpu: Cpu) -> Tier | None:
    return next((tier for tier in tiers_for(cpu.architecture) if not cpu.tier.runs(tier)), None)


def likely_causes(cpu: Cpu, around: Surroundings) -> list[str]:
    if cpu.architecture == "i686":
        return ["This Python is 32-bit, and tiers are for 64-bit programs. Use a 64-bit Python"]
    higher = next_tier(cpu)
    if cpu.architecture != X86_64 or higher is None:
        return []
    if around.under_rosetta:
        return ["Rosetta translates this Python, and hides the higher tiers. Use an arm64 Python"]
    if cpu.source == NO_ANSWER:
        return ["The CPU's features could not be read. If you know its tier, set TIERWHEEL_TIER"]
    lacking = set(cpu.lacks(higher))
    if lacking <= around.kernel_features:
        if "glibc.cpu.hwcaps" in around.glibc_tunables:
            return [f"GLIBC_TUNABLES turns off features that this CPU has. Unset it for {higher}"]
        return [f"Linux sees a CPU for {higher}, but an emulator (qemu, valgrind) hides it"]
    if _GENERIC_MODEL.search(around.model):
        return [
            "The hypervisor presents a generic CPU model. Have it pass the host's through "
            "(QEMU and Proxmox: CPU type `host`; libvirt: `host-passthrough`)"
        ]
    if "hypervisor" in around.kernel_features | cpu.features:
        return [
            f"This is a virtual machine. If its real CPU supports {higher}, the hypervisor's "
            "CPU model hides that (VMware EVC, Hyper-V compatibility mode, a named QEMU model)"
        ]
    return []
