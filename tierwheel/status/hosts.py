"""The kinds of host that a package is meant for, and what plain pip gives each. Pure functions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.tags import Tag

from tierwheel.ranking import Host, ListedFile, pinned_choices
from tierwheel.tiers import Tier
from tierwheel.wheels.tags import Platform, dotted, python_version, tags_taken_by


@dataclass(frozen=True)
class HostKind:
    tier: Tier
    # Such as 3.12 or 3.13t.
    python: str
    # The tag of its oldest system.
    platform: str
    # False for systems that only the stock wheel reaches, and nobody has asked for.
    is_wanted: bool = True

    @cached_property
    def host(self) -> Host:
        abi = "cp" + self.python.replace(".", "")
        return Host(self.tier, tags_taken_by(Tag(abi.removesuffix("t"), abi, self.platform)))

    @property
    def system(self) -> str:
        parsed = Platform.parse(self.platform)
        library = {"manylinux": "glibc", "musllinux": "musl"}.get(parsed.system, parsed.system)
        since = f" {dotted(parsed.oldest)}+" if parsed.oldest else ""
        return f"{library}{since} {'/'.join(sorted(parsed.architectures))}"

    def __str__(self) -> str:
        return f"{self.tier}, Python {self.python}, {self.system}"


def releases_for(
    files: Iterable[ListedFile], python: str, allowed: SpecifierSet
) -> list[list[ListedFile]]:
    """The files that an installer on that Python considers, by version, the newest first."""
    by_version = defaultdict(list)
    for file in files:
        if file.yanked is None and file.suits(python):
            by_version[file.name.version].append(file)
    return [by_version[version] for version in sorted(allowed.filter(by_version), reverse=True)]


def plain_install(releases: Iterable[Sequence[ListedFile]], host: Host) -> ListedFile | None:
    """The first release that has anything for the host: a wheel, or else its sdist."""
    return next((file for release in releases for file in pinned_choices(release, host)), None)


def pythons_of(wheels: Iterable[ListedFile], usual: str) -> list[str]:
    """A wheel for many Pythons stands for the `usual` one."""
    tags = {tag for wheel in wheels for tag in wheel.name.tags}
    own = {
        dotted(python_version(tag)) + "t" * tag.abi.endswith("t")
        if tag.abi.startswith("cp")
        else usual
        for tag in tags
    }
    return sorted(own, key=lambda python: (len(python.removesuffix("t")), python))


def oldest_platforms(wheels: Iterable[ListedFile]) -> list[str]:
    """One tag for each system and architecture."""
    oldest: dict[object, str] = {}
    for tag in _by_age(wheels):
        parsed = Platform.parse(tag)
        oldest.setdefault((parsed.system, parsed.architectures), tag)
    return list(oldest.values())


def systems_around(wanted: str, wheels: Iterable[ListedFile]) -> Iterator[tuple[str, bool]]:
    """Each version of that system at which some wheel starts, and whether it is wanted."""
    ours = Platform.parse(wanted)
    starts = {Platform.parse(tag): tag for tag in _by_age(wheels)} | {ours: wanted}
    for start in sorted(starts, key=lambda each: each.oldest):
        if (start.system, start.architectures) == (ours.system, ours.architectures):
            yield starts[start], start.oldest >= ours.oldest


def _by_age(wheels: Iterable[ListedFile]) -> list[str]:
    tags = {tag.platform for wheel in wheels for tag in wheel.name.tags} - {"any"}
    return sorted(tags, key=lambda tag: (Platform.parse(tag).oldest, tag))
