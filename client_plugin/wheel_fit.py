"""Explains what "not a supported wheel on this platform" leaves out. Pure functions."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from packaging.tags import Tag

from client_plugin.cpu.choice import TierChoice
from tierwheel.tiers import Tier
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.specifiers import parse_requires_python
from tierwheel.wheels.tags import Platform, dotted, python_name

_SYSTEMS = {
    "linux": "Linux",
    "manylinux": "Linux with glibc",
    "musllinux": "Linux with musl",
    "macosx": "macOS",
    "win": "Windows",
}
# What the version in a platform tag is a version of.
_VERSIONED = {"manylinux": "glibc", "musllinux": "musl", "macosx": "macOS"}


class Misfit(NamedTuple):
    # python, abi, system, architecture, glibc, musl, macos or tier
    aspect: str
    message: str


class Machine(NamedTuple):
    # What the interpreter takes, best first.
    tags: Sequence[Tag]
    python_version: str
    choice: TierChoice

    @property
    def platform_tag(self) -> str:
        """The most specific one. A bare `linux` tag says nothing of the C library."""
        platforms = [tag.platform for tag in self.tags]
        return next((name for name in platforms if Platform.parse(name).oldest), platforms[0])

    @property
    def best_tag(self) -> Tag:
        return Tag(self.tags[0].interpreter, self.tags[0].abi, self.platform_tag)


def misfits(name: WheelName, tier: Tier, requires_python: str, host: Machine) -> list[Misfit]:
    """Empty for a wheel that fits. Of several tags, the one that comes closest is explained."""
    found: list[Misfit] = []
    if name.tags.isdisjoint(host.tags):
        explained = ([*_python(tag, host), *_platform(tag, host)] for tag in _in_order(name.tags))
        pairing = Misfit("abi", "no interpreter pairs this ABI tag with this platform tag")
        found = min(explained, key=len) or [pairing]
    is_excluded = not parse_requires_python(requires_python).contains(host.python_version, True)
    if is_excluded and not any(misfit.aspect == "python" for misfit in found):
        message = f"it requires Python {requires_python}, and this is {host.python_version}"
        found.append(Misfit("python", message))
    if not host.choice.tier.runs(tier):
        found.append(Misfit("tier", f"it is built for {tier}, but {host.choice.shortfall(tier)}"))
    return found


def _in_order(tags: Iterable[Tag]) -> list[Tag]:
    return sorted(tags, key=lambda tag: (Platform.parse(tag.platform).oldest, str(tag)))


def _python(tag: Tag, host: Machine) -> Iterator[Misfit]:
    ours = host.best_tag
    abis = {taken.abi for taken in host.tags if taken.interpreter == tag.interpreter}
    if tag.abi in abis:
        return
    if tag.interpreter == ours.interpreter or (tag.abi == "abi3" and ours.abi.endswith("t")):
        yield Misfit("abi", f"it is for {_abi_name(tag.abi)}, and this has {_abi_name(ours.abi)}")
    else:
        wanted = python_name(tag) + (" or later" if tag.abi == "abi3" else "")
        yield Misfit("python", f"it is for {wanted}, and this is {python_name(ours)}")


def _platform(tag: Tag, host: Machine) -> Iterator[Misfit]:
    if any(taken.platform == tag.platform for taken in host.tags):
        return
    wanted, ours = _parse(tag.platform), _parse(host.platform_tag)
    is_same_system = _system_name(wanted) == _system_name(ours) or (
        wanted.system == "linux" and ours.system.endswith("linux")
    )
    found = []
    if not is_same_system:
        message = f"it is for {_system_name(wanted)}, and this is {_system_name(ours)}"
        found.append(Misfit("system", message))
    elif wanted.oldest > ours.oldest:
        part = _VERSIONED.get(wanted.system, wanted.system)
        needs, has = dotted(wanted.oldest), dotted(ours.oldest)
        message = f"it needs {part} {needs} or later, and this is {part} {has}"
        if (part, ours.oldest) == ("macOS", (10, 16)):
            message += " (as macOS 11 and later tell a Python that was built with an old SDK)"
        found.append(Misfit(part.lower(), message))
    if wanted.architectures and wanted.architectures.isdisjoint(ours.architectures):
        theirs, this = (" and ".join(sorted(each.architectures)) for each in (wanted, ours))
        found.append(Misfit("architecture", f"it is for {theirs}, and this Python is for {this}"))
    yield from found or [Misfit("system", f"installers do not know the tag {tag.platform}")]


def _parse(platform_tag: str) -> Platform:
    return Platform.parse("win_i686" if platform_tag == "win32" else platform_tag)


def _system_name(platform: Platform) -> str:
    return _SYSTEMS.get(platform.system, platform.system)


def _abi_name(abi: str) -> str:
    flags = re.sub(r"^cp\d+", "", abi) if abi.startswith("cp") else ""
    kind = "free-threaded " * ("t" in flags) + "debug " * ("d" in flags)
    return "the stable ABI abi3" if abi == "abi3" else f"the {kind}ABI {abi}"
