"""Where each library goes in the multi wheel, and how its links change. Pure rules."""

import hashlib
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from builder.multi.contents import Contents, Member
from builder.multi.elf import ORIGIN, Edits
from tierwheel.errors import TierwheelError
from tierwheel.tiers import BASELINE, Tier


@dataclass(frozen=True)
class Placed:
    """A binary that is moved or edited."""

    name: str
    tier: Tier
    original: Member
    edits: Edits


class Layout:
    def __init__(self, tiers: Mapping[Tier, Contents], moved: Sequence[str], salt: str) -> None:
        """`salt` tells this wheel from every other."""
        self._tiers = tiers
        self._new_names = {key: self._unique_name(key, salt) for key in moved}

    @property
    def stubs(self) -> dict[Member, str]:
        """Baseline's libraries that a stub replaces, and the name that each stub needs."""
        baseline = self._tiers[BASELINE]
        return {baseline[key]: name for key, name in self._new_names.items() if key in baseline}

    def placements(self) -> Iterator[Placed]:
        for key, member in self._tiers[BASELINE].items():
            if key not in self._new_names and (needed := self._renamed_needs(member, BASELINE)):
                assert member.elf
                edits = Edits(member.elf.soname, needed, member.elf.search_path)
                yield Placed(member.name, BASELINE, member, edits)
        for key, name in self._new_names.items():
            below = None
            for tier, member in self._copies(key).items():
                # The loader goes on to the next folder down, so an equal copy is not stored.
                if member.sha256 != below:
                    yield self._place(member, name, tier)
                below = member.sha256

    def check_links(self) -> None:
        """Where one library keeps baseline's code and another does not, they must still fit."""
        for tier, contents in self._tiers.items():
            for key in {*contents, *self._tiers[BASELINE]}:
                if not (user := self._loaded(key, tier)):
                    continue
                own = contents if contents.get(key) is user else self._tiers[BASELINE]
                for needed in own.needs(user).values():
                    if lack := _lack(user, own[needed], self._loaded(needed, tier)):
                        raise TierwheelError(
                            f"on an {tier} CPU, {user.name} would not load: it needs {lack}. "
                            "Name both with --keep-baseline, or with --allow-move"
                        )

    def _copies(self, key: str) -> dict[Tier, Member]:
        return {tier: contents[key] for tier, contents in self._tiers.items() if key in contents}

    def _loaded(self, key: str, tier: Tier) -> Member | None:
        if key in self._new_names and key in self._tiers[tier]:
            return self._tiers[tier][key]
        return self._tiers[BASELINE].get(key)

    def _unique_name(self, key: str, salt: str) -> str:
        """The loader knows a library by this name across all packages.

        Copies of one library under several names get one name, and so stay one in a process.
        The extra dot keeps `pkgutil` from taking it for a module.
        """
        copies = list(self._copies(key).values())
        first = copies[0]
        known_as = (first.elf and not first.is_copied and first.elf.soname) or key
        stem = posixpath.basename(known_as).partition(".")[0].removeprefix("lib")
        facts = [salt, posixpath.dirname(key), known_as, *(member.sha256 for member in copies)]
        return f"lib{stem}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:8]}.multi.so"

    def _place(self, member: Member, name: str, tier: Tier) -> Placed:
        assert member.elf
        path = member.elf.search_path
        if tier.hwcaps_folder:
            path = tuple(ORIGIN.sub("$ORIGIN/../..", folder) for folder in path)
        place = posixpath.join(posixpath.dirname(member.name), tier.hwcaps_folder or "", name)
        return Placed(place, tier, member, Edits(name, self._renamed_needs(member, tier), path))

    def _renamed_needs(self, member: Member, tier: Tier) -> dict[str, str]:
        renamed = {}
        for old, key in self._tiers[tier].needs(member).items():
            if key in self._new_names:
                renamed[old] = self._new_names[key]
            elif (kept := self._tiers[BASELINE][key]).is_copied:
                renamed[old] = posixpath.basename(kept.name)
        return {old: new for old, new in renamed.items() if old != new}


def _lack(user: Member, linked: Member, loaded: Member | None) -> str | None:
    if not loaded:
        return f"{linked.name}, which baseline lacks"
    if user.elf and linked.elf and loaded.elf and linked is not loaded:
        for symbol in sorted(user.elf.imports & linked.elf.exports - loaded.elf.exports):
            return f"{symbol}, which the other tier's {loaded.name} lacks"
    return None
