"""Divides all hosts into kinds that some files cannot tell apart.

The kinds do not overlap, so a table with a row for each has one answer for every host.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product, zip_longest

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.version import Version

from tierwheel.ranking import ListedFile
from tierwheel.tiers import BASELINE, TIERS, Tier, in_order
from tierwheel.wheels.tags import Platform, dotted, python_name, python_version

Number = tuple[int, ...]

# Of the systems on which a newer host takes the wheels of older ones.
_LADDERS = {"manylinux": "Linux {}, glibc", "musllinux": "Linux {}, musl", "macosx": "macOS {},"}
_OTHERS = {"linux": "Linux", "win": "Windows", "win32": "Windows 32-bit", "any": "Any platform"}
_FIRST_FREE_THREADED = (3, 13)
# Their sys_platform, platform_system and os_name.
_SYSTEMS = {"macosx": ("darwin", "Darwin", "posix"), "win": ("win32", "Windows", "nt")}
# After `>=` or `<`, the answer changes at that version alone.
_PYTHON_IN_CONDITION = re.compile(r"(>=|<)?(?<![\d.])3\.(\d\d?)\b(?:\.(\d\d?)\b)?")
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

    def __str__(self) -> str:
        if not self.first:
            return self.family
        if self.first == (3, 0):
            return f"{self.family} " + (f"up to {dotted(self.last)}" if self.last else "3")
        if not self.last or self.last == self.first:
            return f"{self.family} {dotted(self.first)}{'' if self.last else '+'}"
        any_patch = ".x" if self.first[2:] and not self.last[2:] else ""
        return f"{self.family} {dotted(self.first)} to {dotted(self.last)}{any_patch}"


@dataclass(frozen=True)
class HostKind:
    tier: Tier
    python: Band
    system: Band
    # What it asks for. Hashes are `algorithm:digest`, and with none every file will do.
    versions: SpecifierSet = field(default_factory=SpecifierSet)
    hashes: frozenset[str] = frozenset()
    takes_wheels: bool = True
    # The view that it installs from, where that is not its own tier's.
    view: Tier | None = None

    @property
    def tag(self) -> Tag:
        """The most specific one that it takes."""
        interpreter, abi = self.python.tag.split("-")
        return Tag(interpreter, abi, self.system.tag)

    @property
    def architecture(self) -> str | None:
        """None for the kind that stands for any platform."""
        return min(Platform.parse(self.system.tag).architectures, default=None)

    @property
    def python_version(self) -> str:
        """With its patch level, where the kind starts at one."""
        return dotted(self.python.first or python_version(self.tag))

    @property
    def has_its_tier(self) -> bool:
        """False where the architecture has no such tier, so that there is no such host."""
        return not self.architecture or self.tier.architecture in (None, self.architecture)

    @property
    def facts(self) -> dict[str, str]:
        """The values of its environment markers."""
        tag, full_version = self.system.tag, dotted((*self.python.first, 0)[:3])
        system = Platform.parse(tag).system.removesuffix("32")
        machine = tag.rpartition("_")[2].upper() if system == "win" else self.architecture
        sys_platform, platform_system, os_name = _SYSTEMS.get(system, ("linux", "Linux", "posix"))
        return {
            "sys_platform": sys_platform,
            "platform_system": platform_system,
            "os_name": os_name,
            "platform_machine": "arm64" if tag.endswith("arm64") else machine or "",
            "python_version": dotted(self.python.first[:2]),
            "python_full_version": full_version,
            "implementation_version": full_version,
            "extra": "",
        }


def plain_host(python: str, platform: str) -> HostKind:
    """One that installs from /simple/, with the last patch level of a Python such as 3.12."""
    band = patch_levels(python, ())[0]
    [[system], *_] = systems_for([platform])
    return HostKind(BASELINE, replace(band, first=(*band.first, 99)), system)


def every_host(files: Sequence[ListedFile], pin: Version | None = None) -> Iterator[HostKind]:
    """By system, with the catch-alls last, then Python, the system's version and the tier."""
    tiers, versions = tiers_of(files), SpecifierSet(f"=={pin}" if pin else "")
    for systems in systems_for({tag.platform for file in files for tag in _tags_of(file)}):
        newest = Platform.parse(systems[-1].tag)
        pythons = _pythons_for([file for file in files if _is_made_for(newest, file)])
        for python, system, tier in product(pythons, systems, tiers):
            if (kind := HostKind(tier, python, system, versions)).has_its_tier:
                yield kind


def tiers_of(files: Iterable[ListedFile]) -> list[Tier]:
    """The usual tiers, and any other that the files hold."""
    held = (tier for file in files for tier in (file.tier, *file.contains) if tier.is_known)
    return in_order([*(tier for tier in TIERS if tier.built_by_default), *held])


def systems_for(platforms: Iterable[str]) -> list[list[Band]]:
    """For each system and architecture that the tags name, its bands, oldest first."""
    starts: dict[str, dict[Number, str]] = defaultdict(dict)
    for named in sorted(platforms):
        for family, start, tag in _systems_named_by(named):
            starts[family][start] = tag
    return sorted(
        (_bands(family, tags) for family, tags in starts.items()),
        key=lambda b: (b[0].tag == "any", b[0].tag.startswith("linux_"), b[0].family.lower()),
    )


def patch_levels(python: str, conditions: Iterable[str]) -> list[Band]:
    """The bands of a Python such as 3.12 or 3.13t that the conditions may tell apart."""
    minor = (3, int(python.removesuffix("t").partition(".")[2]))
    starts = {start for start in _mentioned_in(conditions) if start[:2] == minor}
    tag = _cpython(minor, is_free_threaded=python.endswith("t"))
    return _bands("Python", dict.fromkeys({minor, *starts, (3, minor[1] + 1)}, tag))[:-1]


def joined(bands: Iterable[Band]) -> list[Band]:
    """With each run of neighbours as one. They come oldest first."""
    runs: list[Band] = []
    for band in bands:
        if runs and runs[-1].family == band.family and runs[-1].last == _before(band.first or (0,)):
            band = replace(runs.pop(), last=band.last)
        runs.append(band)
    return runs


def _pythons_for(files: Sequence[ListedFile]) -> list[Band]:
    starts = {(3, 0), *_mentioned_in(file.requires_python for file in files)}
    kinds, others = set(), set()
    for tags in map(_tags_of, files):
        ours = [tag for tag in tags if _is_cpython_3(tag)]
        minors = {minor for tag in ours for minor in python_version(tag)[1:]}
        starts |= {(3, min(minor + step, 99)) for minor in minors for step in (0, 1)}
        kinds |= {"t" if tag.abi.endswith("t") else tag.interpreter[:2] for tag in ours}
        # Beside Python 3, these are Python 2, or pairs that a name's dots made and no host has.
        others |= {t for t in tags if not (ours and t.interpreter.startswith(("cp", "py")))}
    usual = "CPython" if others or kinds != {"py"} else "Python"
    bands = _bands(usual, {start: _cpython(start, is_free_threaded=False) for start in starts})
    if "t" in kinds:
        threaded = {max(start, _FIRST_FREE_THREADED) for start in starts}
        abis = {start: _cpython(start, is_free_threaded=True) for start in threaded}
        bands += _bands("Free-threaded CPython", abis)
    named = {f"{tag.interpreter}-{tag.abi}": _python_words(tag) for tag in others}
    return bands + [Band(named[tag], tag) for tag in sorted(named)]


def _mentioned_in(conditions: Iterable[str]) -> Iterator[Number]:
    """Each Python at which a condition such as `>=3.11.8` or `>3.11` may change its answer."""
    for edge, minor, patch in _PYTHON_IN_CONDITION.findall(" ".join(conditions)):
        start, level = (3, int(minor)), int(patch or 0)
        yield (*start, level) if level else start
        if not edge:
            yield from (start, (*start, level + 1), (3, min(start[1] + 1, 99)))


def _tags_of(file: ListedFile) -> Iterable[Tag]:
    return file.name.tags or [_ANYWHERE]


def _is_made_for(platform: Platform, file: ListedFile) -> bool:
    return any(Platform.parse(tag.platform).covers(platform) for tag in _tags_of(file))


def _is_cpython_3(tag: Tag) -> bool:
    own_abi = rf"{re.escape(tag.interpreter)}[mt]?"
    is_usual = re.fullmatch(rf"none|abi3t?|{own_abi}", tag.abi)
    return bool(is_usual and re.fullmatch(r"(cp|py)3\d{0,2}", tag.interpreter))


def _cpython(version: Number, *, is_free_threaded: bool) -> str:
    interpreter = f"cp{version[0]}{version[1]}"
    abi_flag = "t" if is_free_threaded else "m" if version < (3, 8) else ""
    return f"{interpreter}-{interpreter}{abi_flag}"


def _python_words(tag: Tag) -> str:
    return python_name(tag) + (f", {tag.abi}" if tag.abi != "none" else "")


def _systems_named_by(tag: str) -> Iterator[tuple[str, Number, str]]:
    """For each architecture: the family, and the number and tag of its oldest host."""
    platform = Platform.parse(tag)
    if platform.system not in _LADDERS or not platform.oldest:
        words = [_OTHERS.get(platform.system, platform.system), *platform.architectures]
        yield " ".join([*words, dotted(platform.oldest)]).strip(), (), tag
        return
    for machine in platform.architectures:
        family, start = _LADDERS[platform.system].format(machine), platform.oldest
        if platform.system == "macosx":
            # Apple silicon came with macOS 11, and from then on the first number alone counts.
            start = max(start, (11, 0)) if machine == "aarch64" else start
            start = start[:1] if start >= (11, 0) else start
            family = family.replace("aarch64", "Apple silicon") + " version"
            machine = machine.replace("aarch64", "arm64")
        major, minor, *_ = (*start, 0)
        yield family, start, f"{platform.system}_{major}_{minor}_{machine}"


def _bands(family: str, tags: Mapping[Number, str]) -> list[Band]:
    starts = sorted(tags)
    return [
        Band(family.replace("x86_64", "x86-64"), tags[start], start, after and _before(after))
        for start, after in zip_longest(starts, starts[1:])
    ]


def _before(version: Number) -> Number:
    return (10, 15) if version == (11,) else (*version[:-1], max(version[-1] - 1, 0))
