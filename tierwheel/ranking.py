"""Which file a host gets. Pure functions, for the index's views and pages and for every command."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, lru_cache
from itertools import groupby

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import BuildTag

from tierwheel.tiers import BASELINE, Tier, highest
from tierwheel.wheels.name import MULTI, Claim, FileName
from tierwheel.wheels.tags import overlap

Merit = tuple[int, bool, int]


@dataclass(frozen=True, slots=True)
class ListedFile:
    """A file on a project's page."""

    name: FileName
    # By its marker, or by the page. It is `tier` that counts.
    stated_tier: Tier = BASELINE
    digests: Mapping[str, str] = field(default_factory=dict, hash=False)
    # The reason, which may be empty, or None for a file that is not yanked.
    yanked: str | None = None
    requires_python: str = ""
    size: int | None = None
    uploaded_at: datetime | None = None
    # None when no metadata is served beside the file.
    metadata_digests: Mapping[str, str] | None = field(default=None, hash=False)
    url: str = ""
    # The tiers whose code a multi wheel holds, where the page states them.
    contains: tuple[Tier, ...] = ()
    # The URL of its attestations (PEP 740).
    provenance: str = ""
    # An upstream wheel that was listed below its marker's tier, until the index fetched it.
    was_understated: bool = False

    @property
    def filename(self) -> str:
        return self.name.filename

    @property
    def sha256(self) -> str | None:
        return self.digests.get("sha256")

    @property
    def tier(self) -> Tier:
        """Where the build tag and the stated tier disagree, the one that asks more."""
        claimed = self.name.build and self.name.claim.tier
        if not claimed or claimed is self.stated_tier:
            return self.stated_tier
        return highest([self.stated_tier, claimed])

    @property
    def is_stock(self) -> bool:
        return self.tier == BASELINE and not self.name.claim.tier

    @property
    def label(self) -> str:
        return "stock" if self.is_stock else MULTI if self.name.claim.is_multi else self.tier.name

    @property
    def merit(self) -> Merit:
        return merit_of(None if self.is_stock else self.tier, self.name.claim)

    def suits(self, python: str) -> bool:
        """By its Requires-Python. `python` is a full version, such as 3.12.4."""
        return allows_python(self.requires_python, python)


@dataclass(frozen=True)
class Host:
    tier: Tier
    # Those of the wheels that its Python takes, the most preferred first.
    tags: Sequence[Tag]

    @cached_property
    def _ranks(self) -> dict[Tag, int]:
        return {tag: rank for rank, tag in enumerate(reversed(self.tags))}

    @property
    def with_plain_linux_first(self) -> "Host":
        """Installers disagree on whether a bare `linux` tag stands before the others or after."""
        tags: list[Tag] = []
        for _, of_one_python in groupby(self.tags, lambda tag: (tag.interpreter, tag.abi)):
            tags += sorted(of_one_python, key=lambda tag: not tag.platform.startswith("linux_"))
        return Host(self.tier, tags)

    def takes(self, file: ListedFile) -> bool:
        return self.tier.runs(file.tier) and any(tag in self._ranks for tag in file.name.tags)

    def preference(self, file: ListedFile) -> tuple[int, BuildTag]:
        """An installer's: by the best of a wheel's tags, and by build tag only among equals."""
        return max(self._ranks.get(tag, -1) for tag in file.name.tags), file.name.build


def merit_of(tier: Tier | None, claim: Claim) -> Merit:
    """Higher is better: stock, baseline, multi, then each higher tier, each with its rebuilds."""
    return (tier.height, claim.is_multi, claim.rebuild) if tier else (0, False, 0)


def best_first(files: Iterable[ListedFile]) -> list[ListedFile]:
    """The order of a page, for installers that follow it."""
    return sorted(files, key=lambda f: (f.name.version, _place(f), f.filename), reverse=True)


def view(files: Iterable[ListedFile], tier: Tier) -> list[ListedFile]:
    """What a tier's page lists."""
    runnable = [file for file in files if tier.runs(file.tier)]
    unyanked = defaultdict(list)
    for file in runnable:
        if file.yanked is None:
            unyanked[file.name.version].append(file.name)
    return best_first(
        file
        for file in runnable
        # uv overlooks a yank for an `==` pin, so it must not see a file that could win that way.
        if file.yanked is None
        or not any(_may_displace(file.name, good) for good in unyanked[file.name.version])
    )


def names_for_uv(listed: Sequence[ListedFile]) -> dict[str, str]:
    """By file name, the other spellings that make uv lock a release's best wheel first.

    pip takes the first wheel of a pylock.toml that fits. uv sorts by the listed name, and so
    puts `1baseline` before `1multi`. Leaving that wheel out would break each hash that names it.
    But `v1.0` is the same version as `1.0`, sorts later, and is normalised when uv writes it.
    """
    ours = defaultdict(list)
    for name in (file.name for file in listed if file.name.claim.tier):
        ours[name.version].append(name)
    return {
        name.filename: f"{name.project.replace('-', '_')}-v{name.filename.partition('-')[2]}"
        for name in (file.name for file in listed)
        if any(outranks(o, name) and o.filename > name.filename for o in ours[name.version])
    }


def outranks(wheel: FileName, other: FileName) -> bool:
    """Whether installers prefer it for its build tag alone, on some host that takes both."""
    is_rival = wheel.version == other.version and not wheel.tags.isdisjoint(other.tags)
    return is_rival and wheel.build > other.build


def installer_choice(release: Iterable[ListedFile], host: Host) -> ListedFile | None:
    """The wheel of one version that plain pip or uv takes from the host's view."""
    return max(_candidates(release, host), key=host.preference, default=None)


def pinned_choices(listed: Sequence[ListedFile], host: Host) -> list[ListedFile]:
    """What pip and uv take for `name==version`, of that version's files in the host's view.

    Where they disagree there are several, with pip's first. A view lists a yanked file only where
    it loses to each good one, so a yank needs no thought here.
    """
    wheels = [file for file in listed if host.takes(file)]
    if not wheels:
        return [file for file in listed if not file.name.is_wheel][:1]
    has_plain = any(tag.platform.startswith("linux_") for f in wheels for tag in f.name.tags)
    hosts = [host, host.with_plain_linux_first] if has_plain else [host]
    return list(dict.fromkeys(max(wheels, key=each.preference) for each in hosts))


def best_choice(release: Iterable[ListedFile], host: Host) -> ListedFile | None:
    """The wheel that the host should have. Unlike in an installer, the tier outranks the tags."""
    candidates = _candidates(release, host)
    return max(candidates, key=lambda file: (file.merit, host.preference(file)), default=None)


def is_replaced(wheel: ListedFile, release: Iterable[ListedFile]) -> bool:
    """Whether a rebuild of it is on offer to its hosts."""
    return any(
        (other.label, other.yanked) == (wheel.label, None)
        and other.merit > wheel.merit
        and overlap(other.name.tags, wheel.name.tags)
        for other in release
    )


@lru_cache(maxsize=4096)
def allows_python(requires_python: str, version: str) -> bool:
    try:
        return version in SpecifierSet(requires_python)
    except InvalidSpecifier:
        return True  # pip ignores it too.


def _candidates(release: Iterable[ListedFile], host: Host) -> Iterable[ListedFile]:
    return (file for file in release if file.yanked is None and host.takes(file))


def _place(file: ListedFile) -> tuple[int, bool, BuildTag]:
    return file.tier.height, file.name.is_wheel, file.name.build


def _may_displace(yanked: FileName, good: FileName) -> bool:
    """Whether some host could prefer the yanked file, if it overlooked the yank."""
    if not good.is_wheel:
        return True
    is_behind = yanked.tags <= good.tags and yanked.build < good.build
    return not is_behind and overlap(yanked.tags, good.tags)
