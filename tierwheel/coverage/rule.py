"""What each kind of host gets. `status`, the project's page, `build` and `publish` all ask here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from packaging.tags import Tag

from tierwheel.coverage.hosts import HostKind, every_host
from tierwheel.ranking import Host, ListedFile, best_choice, pinned_choices, view
from tierwheel.tiers import Tier, highest
from tierwheel.wheels.tags import tags_taken_by


@dataclass(frozen=True)
class Delivery:
    """Two are equal where their hosts fare alike."""

    host: HostKind = field(compare=False)
    # By plain pip and uv, from the host's view. Where they disagree, pip's is first.
    taken: tuple[ListedFile, ...]
    # What `tierwheel install` ends with.
    best: ListedFile | None
    # A better wheel than that, which was yanked or deleted.
    missed: ListedFile | None

    @property
    def gets(self) -> ListedFile | None:
        return self.taken[0] if self.taken else None

    @property
    def code(self) -> Tier:
        """The tier of the code that then runs, which a multi wheel picks at import."""
        held = (self.gets.tier, *self.gets.contains) if self.gets else ()
        return highest(filter(self.host.tier.runs, held))

    @property
    def rival(self) -> ListedFile | None:
        """A wheel with other code than the best, which an installer prefers for its tags."""
        best = self.best
        lesser = (f for f in self.taken if best and f.yanked is None and f.merit < best.merit)
        return next((f for f in lesser if best and best.tier not in f.contains[1:]), None)

    @property
    def has_yanked(self) -> bool:
        return any(file.yanked is not None for file in self.taken)

    @property
    def is_sure(self) -> bool:
        """Every installer takes one file, and it is the right one."""
        return len(self.taken) == 1 and not self.has_yanked and not self.rival


def coverage(
    files: Sequence[ListedFile], hosts: Iterable[HostKind], deleted: Sequence[ListedFile] = ()
) -> Iterator[Delivery]:
    """`files` are all that the index lists of a project, or of one release, with the yanked."""
    known = [*files, *deleted]
    # Each file's place among them, by tag, so that no host needs a look at all of them.
    places = defaultdict(list)
    for place, file in enumerate(known):
        for tag in file.name.tags:
            places[tag].append(place)
    sdists = {place for place, file in enumerate(known) if not file.name.is_wheel}
    platforms = {tag.platform for tag in places}
    offered = {file.filename for file in files if file.yanked is None}

    @cache
    def names_in_view(tier: Tier) -> set[str]:
        return {file.filename for file in view(files, tier)}

    @cache
    def fitting(tag: Tag) -> tuple[list[Tag], list[ListedFile]]:
        tags = [each for each in tags_taken_by(tag, among=platforms) if each in places]
        return tags, [known[place] for place in sorted(sdists.union(*(places[t] for t in tags)))]

    for kind in hosts:
        tags, candidates = fitting(kind.tag)
        host, usable = Host(kind.tier, tags), [f for f in candidates if _accepts(kind, f)]
        listed = names_in_view(kind.view or kind.tier)
        release = _release_for(kind, [file for file in usable if file.filename in listed])
        taken = pinned_choices(release, host)
        best = best_choice(release, host) or next(iter(taken), None)
        gone = (f for f in usable if f.filename not in offered and f not in taken and host.takes(f))
        better = (f for f in gone if not best or _is_better_build(f, best))
        yield Delivery(kind, tuple(taken), best, max(better, key=lambda f: f.merit, default=None))


def stranded(before: Sequence[ListedFile], after: Sequence[ListedFile]) -> list[HostKind]:
    """The hosts that can install from the first files, and not from the second."""
    served = coverage(before, every_host([*before, *after]))
    later = coverage(after, (delivery.host for delivery in served if delivery.gets))
    return [delivery.host for delivery in later if not delivery.gets]


def build_of(file: ListedFile) -> str:
    """Such as stock, multi, avx2, avx2 r2 or sdist."""
    rebuild = f" r{file.name.claim.rebuild}" if file.name.claim.rebuild else ""
    return file.label + rebuild if file.name.is_wheel else "sdist"


def in_words(files: Iterable[ListedFile]) -> str:
    """What a host gets, to follow "hosts get"."""
    names = (build_of(f) if f.yanked is None else f"the yanked {build_of(f)} build" for f in files)
    return " or ".join("only the sdist" if name == "sdist" else name for name in names) or "nothing"


def _accepts(kind: HostKind, file: ListedFile) -> bool:
    """Where the page states no hash, an installer tries the file."""
    return (
        (kind.takes_wheels or not file.name.is_wheel)
        and (not kind.hashes or not file.sha256 or f"sha256:{file.sha256}" in kind.hashes)
        and (not kind.python_version or file.suits(kind.python_version))
    )


def _release_for(kind: HostKind, files: Sequence[ListedFile]) -> list[ListedFile]:
    """The newest that it allows. Installers take a yanked file only for a pin."""
    is_pinned = any(s.operator in ("==", "===") and "*" not in s.version for s in kind.versions)
    files = [file for file in files if file.yanked is None or is_pinned]
    version = max(kind.versions.filter({file.name.version for file in files}), default=None)
    return [file for file in files if file.name.version == version]


def _is_better_build(file: ListedFile, other: ListedFile) -> bool:
    return file.name.version == other.name.version and file.merit > other.merit
