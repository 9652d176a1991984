"""What each kind of host gets. `status`, the project's page, `build` and `publish` all ask here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from packaging.tags import Tag

from tierwheel.coverage.hosts import HostKind, every_host
from tierwheel.ranking import Host, ListedFile, best_choice, pinned_choices, view
from tierwheel.tiers import Tier, highest
from tierwheel.wheels.tags import tags_taken_by


@dataclass(frozen=True)
class Delivery:
    host: HostKind
    # By plain pip and uv, from the view of the host's tier. Where they disagree, pip's is first.
    taken: tuple[ListedFile, ...]
    # What `tierwheel install` ends with.
    best: ListedFile | None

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

    def missed(self, withdrawn: Iterable[ListedFile]) -> ListedFile | None:
        """The best of these yanked or deleted wheels, if the host would be better off with it."""
        offered = [replace(file, yanked=None) for file in withdrawn if file.name.is_wheel]
        lost = next(coverage(offered, [self.host])).best if offered else None
        return lost if lost and (not self.best or lost.merit > self.best.merit) else None


def coverage(files: Sequence[ListedFile], hosts: Iterable[HostKind]) -> Iterator[Delivery]:
    """`files` are all that the index lists of a project, or of one release, with the yanked."""
    platforms = {tag.platform for file in files for tag in file.name.tags}

    @cache
    def names_in_view(tier: Tier) -> set[str]:
        return {file.filename for file in view(files, tier)}

    @cache
    def fitting(tag: Tag) -> tuple[list[Tag], list[ListedFile]]:
        taken = set(tags := tags_taken_by(tag, among=platforms))
        return tags, [f for f in files if not f.name.is_wheel or taken & f.name.tags]

    for kind in hosts:
        tags, candidates = fitting(kind.tag)
        listed = (file for file in candidates if file.filename in names_in_view(kind.tier))
        release = _newest([file for file in listed if _accepts(kind, file)], kind)
        host = Host(kind.tier, tags)
        taken = pinned_choices(release, host)
        yield Delivery(kind, tuple(taken), best_choice(release, host) or next(iter(taken), None))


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
    """Installers take a yanked file only for a pin. They try a file whose hash is not listed."""
    is_pinned = any(s.operator in ("==", "===") and "*" not in s.version for s in kind.versions)
    return (
        (file.yanked is None or is_pinned)
        and (not kind.hashes or not file.sha256 or f"sha256:{file.sha256}" in kind.hashes)
        and (not kind.python_version or file.suits(kind.python_version))
    )


def _newest(files: Sequence[ListedFile], kind: HostKind) -> list[ListedFile]:
    version = max(kind.versions.filter({file.name.version for file in files}), default=None)
    return [file for file in files if file.name.version == version]
