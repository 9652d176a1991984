"""Which hosts a wheel's tags reach, so that two wheels can be compared with no host at hand."""

import re
from collections.abc import Set
from dataclasses import dataclass
from functools import lru_cache

from packaging.tags import (
    Tag,
    compatible_tags,
    cpython_tags,
    generic_tags,
    mac_platforms,
    parse_tag,
)

from tierwheel.tiers import normalise_architecture

_LEGACY_GLIBC = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
# A tag is anybody's text, and each version up to the one in it is listed.
_NEWEST = 99
_IMPLEMENTATIONS = {"cp": "CPython", "pp": "PyPy", "py": "Python", "graalpy": "GraalPy"}
_FAT_MACOS = {
    "universal2": {"x86_64", "aarch64"},
    "intel": {"x86_64", "i386"},
    "universal": {"x86_64", "i386", "ppc", "ppc64"},
}


@dataclass(frozen=True)
class Platform:
    """A platform tag: some architectures of one system, from some version of it on."""

    system: str
    architectures: frozenset[str] = frozenset()
    oldest: tuple[int, ...] = ()

    @classmethod
    @lru_cache(maxsize=1024)
    def parse(cls, tag: str) -> "Platform":
        oldest: tuple[int, ...]
        if versioned := re.fullmatch(r"([a-z]+)_(\d+)_(\d+)_(.+)", tag):
            system, major, minor, machine = versioned.groups()
            oldest = (int(major), int(minor))
        else:
            system, _, machine = tag.partition("_")
            oldest = _LEGACY_GLIBC.get(system, ())
            system = "manylinux" if oldest else system
        architectures = _FAT_MACOS.get(machine) or {normalise_architecture(machine)} - {""}
        return cls(system, frozenset(architectures), oldest)

    def covers(self, other: "Platform") -> bool:
        # A bare `linux` tag promises nothing, so installers take it on every Linux.
        same_system = self.system == other.system or (
            self.system == "linux" and other.system.endswith("linux")
        )
        return self.system == "any" or (
            same_system
            and self.architectures >= other.architectures
            and self.oldest <= other.oldest
        )

    def overlaps(self, other: "Platform") -> bool:
        same_system = self.system == other.system and bool(self.architectures & other.architectures)
        return same_system or self.covers(other) or other.covers(self)


def tags_in_wheel_file(text: str) -> frozenset[Tag]:
    """Those of an installed wheel, from its dist-info's WHEEL."""
    lines = re.findall(r"(?im)^Tag:\s*(\w+(?:\.\w+)*-\w+-\w+(?:\.\w+)*)", text)
    return frozenset().union(*map(parse_tag, lines))


def architectures_of(tags: Set[Tag]) -> frozenset[str]:
    """Empty for a pure wheel."""
    return frozenset().union(*(Platform.parse(tag.platform).architectures for tag in tags))


def covers(tags: Set[Tag], others: Set[Tag]) -> bool:
    """Whether every host that takes a wheel with `others` also takes one with `tags`."""
    return all(
        any(
            _python_covers(tag, other)
            and Platform.parse(tag.platform).covers(Platform.parse(other.platform))
            for tag in tags
        )
        for other in others
    )


def overlap(tags: Set[Tag], others: Set[Tag]) -> bool:
    """Whether some host takes both wheels."""
    return any(
        _pythons_overlap(tag, other)
        and Platform.parse(tag.platform).overlaps(Platform.parse(other.platform))
        for tag in tags
        for other in others
    )


def tags_taken_by(host: Tag, among: Set[str] | None = None) -> list[Tag]:
    """All that an installer takes, most preferred first, where `host` is the most specific.

    They are thousands. `among` keeps the list to the platforms that some wheel has.
    """
    version, platforms = python_version(host), _platforms_taken_by(host.platform)
    if among is not None:
        platforms = [each for each in platforms if each in among] or [host.platform]
    if host.interpreter.startswith("cp") and version[1:]:
        abi = host.interpreter if host.abi in ("abi3", "none") else host.abi
        own = cpython_tags(version, [abi], platforms)
    else:
        own = generic_tags(host.interpreter, [host.abi], platforms)
    return [*own, *compatible_tags(version or (3,), host.interpreter, platforms), host]


def _platforms_taken_by(tag: str) -> list[str]:
    platform = Platform.parse(tag)
    if platform.system == "macosx" and platform.oldest:
        major, minor = (min(part, _NEWEST) for part in platform.oldest)
        return list(mac_platforms((major, minor), tag.split("_", 3)[3]))
    if not platform.system.endswith("linux") or not platform.oldest:
        return [tag]
    (major, newest), machine, taken = platform.oldest, min(platform.architectures), []
    for minor in range(min(newest, _NEWEST), -1, -1):
        taken.append(f"{platform.system}_{major}_{minor}_{machine}")
        taken += [f"{old}_{machine}" for old, at in _LEGACY_GLIBC.items() if at == (major, minor)]
    return [*taken, f"linux_{machine}"]


def _pythons_overlap(tag: Tag, other: Tag) -> bool:
    # Neither of cp39-abi3 and py310-none covers the other, but later Pythons take both.
    kinds = {(each.interpreter[:3], each.abi) for each in (tag, other)}
    is_open_ended = kinds == {("cp3", "abi3"), ("py3", "none")}
    return is_open_ended or _python_covers(tag, other) or _python_covers(other, tag)


def _python_covers(tag: Tag, other: Tag) -> bool:
    if tag.interpreter == other.interpreter and tag.abi in (other.abi, "none"):
        return True
    ours, theirs = python_version(tag), python_version(other)
    from_an_earlier_version = ours[:1] == theirs[:1] and ours <= theirs
    if tag.interpreter.startswith("py") and tag.abi == "none":
        return from_an_earlier_version
    # Free-threaded builds (cp313t) do not load the stable ABI.
    loads_stable_abi = other.interpreter.startswith("cp") and not other.abi.endswith("t")
    return tag.abi == "abi3" and loads_stable_abi and from_an_earlier_version


def python_name(tag: Tag) -> str:
    """Such as CPython 3.12."""
    kind = re.sub(r"\d.*", "", tag.interpreter)
    return f"{_IMPLEMENTATIONS.get(kind, kind)} {dotted(python_version(tag))}".strip()


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def python_version(tag: Tag) -> tuple[int, ...]:
    digits = re.sub(r"\D", "", tag.interpreter)
    return tuple(min(int(part), _NEWEST) for part in (digits[:1], digits[1:]) if part)
