"""Which hosts a tier reaches beside the stock wheels, by their tags alone. Pure functions."""

import re
from collections.abc import Iterable, Sequence

from packaging.tags import Tag

from builder.inputs.recipes.targets import GLIBC_VERSIONS
from tierwheel.coverage.hosts import every_host
from tierwheel.coverage.rule import coverage
from tierwheel.ranking import ListedFile
from tierwheel.wheels.name import FileName, WheelName
from tierwheel.wheels.tags import Platform, dotted

# By their glibc.
_SYSTEMS = {
    (2, 17): "RHEL 7",
    (2, 26): "Amazon Linux 2",
    (2, 28): "RHEL 8, Debian 10",
    (2, 31): "Debian 11, Ubuntu 20.04",
    (2, 34): "RHEL 9, Amazon Linux 2023",
    (2, 35): "Ubuntu 22.04",
    (2, 36): "Debian 12",
    (2, 39): "RHEL 10, Ubuntu 24.04",
}
# What `--glibc` builds for, the better first.
GLIBC_TARGETS = ((2, 28), (2, 17))


def with_stock_tags(wheel: WheelName, stock: Iterable[FileName]) -> WheelName:
    """Installers rank a newer platform tag above any build tag, so a tier carries stock's too."""
    # A bare `linux` tag is not a promise, so nothing follows from it.
    promised = [own for own in map(Platform.parse, wheel.platforms) if own.oldest]
    true = {
        tag.platform
        for name in stock
        for tag in name.tags
        if any(own.covers(Platform.parse(tag.platform)) for own in promised)
    }
    is_whole = true.issubset(wheel.platforms)
    return wheel if is_whole else wheel.with_platforms(tuple(sorted({*wheel.platforms, *true})))


def narrower_than(stock: Sequence[FileName], wheel: FileName) -> str | None:
    """A warning. With no stock wheel, hosts compile the sdist, so any of them could install it."""
    ours, stocks = oldest_glibc(wheel.tags), oldest_glibc(t for name in stock for t in name.tags)
    theirs = _reached_by(stock) if stocks else {g for g in _SYSTEMS if g >= GLIBC_TARGETS[0]}
    left_out = [_SYSTEMS[glibc] for glibc in sorted(theirs - _reached_by([wheel]))]
    if not ours or not left_out:
        return None
    flags = " or ".join(f"--glibc {dotted(target)}" for target in GLIBC_TARGETS if target < ours)
    beside = f", where the stock wheel needs {dotted(stocks)}" if stocks else ""
    return (
        f"it needs glibc {dotted(ours)}{beside}. That leaves out {', '.join(left_out)}. "
        f"To reach older systems, build with {flags}"
    )


def _reached_by(wheels: Iterable[FileName]) -> set[tuple[int, int]]:
    files = list(map(ListedFile, wheels))
    served = {found.host.system for found in coverage(files, every_host(files)) if found.gets}
    return {g for g in _SYSTEMS for each in served if "manylinux" in each.tag and each.first <= g}


def oldest_glibc(tags: Iterable[Tag]) -> tuple[int, ...]:
    """Empty where none of them is a manylinux tag."""
    platforms = (Platform.parse(tag.platform) for tag in tags)
    return min((each.oldest for each in platforms if each.system == "manylinux"), default=())


def glibc_within(oldest: tuple[int, ...]) -> str | None:
    """The newest that `--glibc` takes, and whose wheels still install on that one."""
    return max((each for each in GLIBC_VERSIONS if numbers_in(each) <= oldest), default=None)


def numbers_in(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))
