"""Divides all hosts into kinds that a release's files cannot tell apart. Pure functions.

The kinds do not overlap, so a table with a row for each has one answer for every host.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from packaging.tags import Tag

from tierwheel.ranking import ListedFile
from tierwheel.wheels.tags import Platform, dotted, python_name, python_version

Number = tuple[int, ...]

# Of the systems on which a newer host takes the wheels of older ones.
_LADDERS = {"manylinux": "Linux {}, glibc", "musllinux": "Linux {}, musl", "macosx": "macOS {},"}
_OTHERS = {"linux": "Linux", "win": "Windows", "win32": "Windows 32-bit", "any": "Any platform"}
_FIRST_FREE_THREADED = (3, 13)
# What an sdist is for.
_ANYWHERE = Tag("py3", "none", "any")


@dataclass(frozen=True)
class Band:
    """Neighbouring versions of one Python, or of one system."""

    family: str
    # Of the oldest of them: a platform tag, or an interpreter's and an ABI's.
    tag: str
    first: Number = ()
    # None where every later version belongs to it.
    last: Number | None = None

    def through(self, later: "Band") -> "Band":
        return replace(self, last=later.last)

    def __str__(self) -> str:
        if not self.first:
            return self.family
        if self.first == (3, 0):
            return f"{self.family} " + (f"up to {dotted(self.last)}" if self.last else "3")
        end = f" to {dotted(self.last)}" if self.last else "+"
        return f"{self.family} {dotted(self.first)}{end * (self.last != self.first)}"


@dataclass(frozen=True)
class System:
    """One system on one architecture, with the files that are made for it."""

    platform: Platform
    versions: list[Band]
    own: set[str]
    # With those for every Linux, and for any platform.
    files: list[ListedFile]

    @property
    def is_catch_all(self) -> bool:
        return self.platform.system in ("linux", "any")


def systems_of(files: Sequence[ListedFile]) -> list[System]:
    """The catch-alls come last."""
    starts: dict[str, dict[Number, str]] = defaultdict(dict)
    own: dict[str, dict[str, ListedFile]] = defaultdict(dict)
    for file in files:
        for named in {tag.platform for tag in _tags_of(file)}:
            for family, start, tag in _systems_named_by(named):
                starts[family][start] = tag
                own[family][file.filename] = file
    bands = {family: _bands(family, starts[family]) for family in starts}
    platforms = {family: Platform.parse(bands[family][0].tag) for family in starts}
    wide = [family for family in starts if platforms[family].system in ("linux", "any")]
    systems = []
    for family, platform in platforms.items():
        wider = (own[other].items() for other in wide if platforms[other].covers(platform))
        fitting = own[family] | dict(pair for pairs in wider for pair in pairs)
        systems.append(System(platform, bands[family], set(own[family]), list(fitting.values())))
    return sorted(
        systems,
        key=lambda s: (s.is_catch_all, s.platform.system == "any", s.versions[0].family.lower()),
    )


def pythons_for(files: Iterable[ListedFile]) -> list[list[Band]]:
    """Each family's bands, oldest first."""
    minors, kinds, others = {0}, set(), set()
    for file in files:
        minors |= {int(n) for n in re.findall(r"(?<![\d.])3\.(\d\d?)\b", file.requires_python)}
        tags = _tags_of(file)
        ours = [tag for tag in tags if _is_cpython_3(tag)]
        minors |= {minor for tag in ours for minor in python_version(tag)[1:]}
        kinds |= {"t" if tag.abi.endswith("t") else tag.interpreter[:2] for tag in ours}
        # Beside Python 3, these are Python 2, or pairs that a name's dots made and no host has.
        others |= {t for t in tags if not (ours and t.interpreter.startswith(("cp", "py")))}
    starts = {(3, min(minor + step, 99)) for minor in minors for step in (0, 1)}
    usual = "CPython" if others or kinds != {"py"} else "Python"
    families = [_bands(usual, {start: _cpython(start, "m" * (start < (3, 8))) for start in starts})]
    if "t" in kinds:
        threaded = {max(start, _FIRST_FREE_THREADED) for start in starts}
        families += [_bands("Free-threaded CPython", {s: _cpython(s, "t") for s in threaded})]
    named = {f"{tag.interpreter}-{tag.abi}": _python_words(tag) for tag in others}
    return families + [[Band(named[tag], tag)] for tag in sorted(named)]


def _tags_of(file: ListedFile) -> Iterable[Tag]:
    return file.name.tags or [_ANYWHERE]


def _is_cpython_3(tag: Tag) -> bool:
    own_abi = rf"{re.escape(tag.interpreter)}[mt]?"
    is_usual = re.fullmatch(rf"none|abi3t?|{own_abi}", tag.abi)
    return bool(is_usual and re.fullmatch(r"(cp|py)3\d{0,2}", tag.interpreter))


def _cpython(version: Number, abi_flag: str) -> str:
    interpreter = f"cp{version[0]}{version[1]}"
    return f"{interpreter}-{interpreter}{abi_flag}"


def _python_words(tag: Tag) -> str:
    return python_name(tag) + (f", {tag.abi}" if tag.abi != "none" else "")


def _systems_named_by(tag: str) -> Iterator[tuple[str, Number, str]]:
    """For each architecture: the family, and the number and tag of its oldest host."""
    platform = Platform.parse(tag)
    if platform.system not in _LADDERS or not platform.oldest:
        words = [_OTHERS.get(platform.system, platform.system), *platform.architectures]
        yield _in_words(" ".join([*words, dotted(platform.oldest)]).strip()), (), tag
        return
    for machine in platform.architectures:
        family, start = _in_words(_LADDERS[platform.system].format(machine)), platform.oldest
        if platform.system == "macosx":
            # Apple silicon came with macOS 11, and from then on the first number alone counts.
            start = max(start, (11, 0)) if machine == "aarch64" else start
            start = start[:1] if start >= (11, 0) else start
            family = family.replace("aarch64", "Apple silicon") + " version"
            machine = machine.replace("aarch64", "arm64")
        major, minor, *_ = (*start, 0)
        yield family, start, f"{platform.system}_{major}_{minor}_{machine}"


def _in_words(name: str) -> str:
    return name.replace("x86_64", "x86-64")


def _bands(family: str, tags: Mapping[Number, str]) -> list[Band]:
    starts = sorted(tags)
    return [
        Band(family, tags[start], start, following and _before(following))
        for start, following in zip_longest(starts, starts[1:])
    ]


def _before(version: Number) -> Number:
    return (10, 15) if version == (11,) else (*version[:-1], max(version[-1] - 1, 0))
