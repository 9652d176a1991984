"""The kinds of host that a package is meant for, and what plain pip gives each. Pure functions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag

from tierwheel.ranking import Host, ListedFile, best_first, installer_choice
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


def plain_install(
    files: Sequence[ListedFile], kind: HostKind, allowed: SpecifierSet
) -> ListedFile | None:
    """The newest version that has anything for the host: a wheel, or else its sdist."""
    usable = [file for file in files if file.yanked is None and _suits(file, kind.python)]
    versions = set(allowed.filter({file.name.version for file in usable}))
    for version, group in groupby(best_first(usable), lambda file: file.name.version):
        release = list(group) if version in versions else []
        sdist = next((file for file in release if not file.name.is_wheel), None)
        if found := installer_choice(release, kind.host) or sdist:
            return found
    return None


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


def _suits(file: ListedFile, python: str) -> bool:
    try:
        # A kind of host stands for the latest patch of its Python.
        return f"{python.removesuffix('t')}.99" in SpecifierSet(file.requires_python)
    except InvalidSpecifier:
        return True  # pip ignores it too.
