"""Reads the text of /proc/cpuinfo, `lscpu` or macOS's `sysctl`."""

import re
from collections.abc import Iterable
from itertools import chain, pairwise

from tierwheel.cpu.model import Cpu, feature_names
from tierwheel.errors import TierwheelError
from tierwheel.tiers import X86_64, normalise_architecture

MAX_LISTING_BYTES = 16 * 1024**2
MACOS_FLAG_LISTS = ("machdep.cpu.features", "machdep.cpu.leaf7_features", "machdep.cpu.extfeatures")
MACOS_SWITCH = "hw.optional."
_FEATURE_KEYS = ("features", "flags")


class UnreadableListing(TierwheelError):
    pass


def parse_listing(text: str, source: str) -> Cpu:
    fields = _fields(text)
    if architecture := _other_architecture(fields):
        cores = [feature_names(value.split()) for key, value in fields if key in _FEATURE_KEYS]
        return Cpu(architecture, frozenset.intersection(*cores or [frozenset()]), source)
    features = macos_features(fields) or _linux_features(value for _, value in fields)
    # Every x86-64 CPU has SSE2, so a listing without it is empty, cut short or something else.
    if "sse2" not in features:
        raise UnreadableListing(
            f"{source} lists no CPU flags. Save the whole output of "
            "`cat /proc/cpuinfo`, `lscpu` or `sysctl machdep.cpu hw.optional`"
        )
    return Cpu(X86_64, features, source)


def macos_features(fields: list[tuple[str, str]]) -> frozenset[str]:
    """The flag lists are the CPU's word. The switches are the kernel's, and overrule them."""
    flags = [flag for key, value in fields if key in MACOS_FLAG_LISTS for flag in value.split()]
    switched_off = [
        key.removeprefix(MACOS_SWITCH).replace("avx2_0", "avx2")
        for key, value in fields
        if key.startswith(MACOS_SWITCH) and value == "0"
    ]
    switched_on = [
        key.removeprefix(MACOS_SWITCH)
        for key, value in fields
        if flags and key.startswith(f"{MACOS_SWITCH}avx512") and value == "1"
    ]
    return feature_names(flags + switched_on) - feature_names(switched_off)


def _fields(text: str) -> list[tuple[str, str]]:
    fields: list[tuple[str, list[str]]] = []
    for line in filter(str.strip, text.lower().splitlines()):
        key, *value = re.split(r"[:=\uff1a]", line, maxsplit=1)
        if value or not fields:
            fields.append((key.strip(), value or [line]))
        else:
            fields[-1][1].append(line)
    return [(key, _unwrapped(lines)) for key, lines in fields]


def _unwrapped(lines: list[str]) -> str:
    """A terminal wraps flags between words or inside one, so each break is read both ways.

    No two flags join into a third, and half of one is either no flag or one that it implies.
    """
    rows = [words for line in lines if (words := line.split())]
    mended = [above[-1] + below[0] for above, below in pairwise(rows)]
    return " ".join(chain(*rows, mended))


def _linux_features(values: Iterable[str]) -> frozenset[str]:
    """What all cores share. lscpu translates its labels, so a flag list is known by its content."""
    lists = (re.findall(r"[\w.]+", value) for value in set(values))
    cores = [feature_names(flags) for flags in lists if "fpu" in flags or "sse2" in flags]
    shared = frozenset.intersection(*cores) if cores else frozenset()
    # Linux hides OSXSAVE, and lists XSAVE only when it has turned it on.
    return shared | {"osxsave"} if "xsave" in shared else shared


def _other_architecture(fields: list[tuple[str, str]]) -> str | None:
    for key, value in fields:
        if key == "architecture" and re.fullmatch(r"\w+", value):
            architecture = normalise_architecture(value)
            return None if architecture == X86_64 else architecture
        if "asimd" in value.split() or (key, value) == ("hw.optional.arm64", "1"):
            # Under Rosetta, the x86 flags that follow are what a translated program gets.
            return None if any(key in MACOS_FLAG_LISTS for key, _ in fields) else "aarch64"
    return None
