"""Where each library goes in the multi wheel, and how its links change. Pure rules."""

import hashlib
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from builder.audit.hwcaps import BASELINE_SUFFIX, TIER_SUFFIX
from builder.elf import ORIGIN
from builder.multi.contents import Contents, Member
from builder.multi.stub import StubNames, decoy_for, stub_for
from tierwheel.errors import TierwheelError
from tierwheel.tiers import BASELINE, Tier

# Each folder of a wheel's .data is installed in a place of its own.
_ROOT = re.compile(r"[^/]+\.data/[^/]+/|")


@dataclass(frozen=True)
class Placed:
    """A binary that is moved or edited."""

    name: str
    tier: Tier
    original: Member
    soname: str
    # New names, by the old ones.
    needed: Mapping[str, str]
    search_path: tuple[str, ...]


class MultiLayout:
    def __init__(
        self, project: str, tiers: Mapping[Tier, Contents], moved: Sequence[str], salt: str
    ) -> None:
        """`salt` tells this wheel from every other."""
        self._tiers = tiers
        self._baseline = tiers[BASELINE]
        # Outside every package, so that no search for plugins or for data files finds the copies.
        self._folder = f"{project.replace('-', '_')}.tiers"
        self._stems = {key: self._unique_stem(key, salt) for key in moved}

    def stubs(self) -> Iterator[tuple[str, bytes]]:
        """What stands in the place of each moved library of baseline's, and its decoy."""
        for key, stem in self._stems.items():
            if (member := self._baseline.get(key)) and member.elf:
                names = StubNames(f"{stem}.decoy", stem + TIER_SUFFIX, stem + BASELINE_SUFFIX)
                folder = self._folder_of(key)
                copies = (copy.elf for copy in self._copies(key).values() if copy.elf)
                versions = dict.fromkeys(name for elf in copies for name in elf.defined_versions)
                search_path = _way(posixpath.dirname(key), folder)
                yield member.name, stub_for(names, search_path, member.elf.soname, list(versions))
                yield f"{folder}/{names.decoy}", decoy_for(names)

    def placements(self) -> Iterator[Placed]:
        for key in self._stems:
            below = None
            for tier, member in self._copies(key).items():
                # The loader goes on to the next folder down, so an equal copy is not stored.
                if member.sha256 != below:
                    yield self._place(key, member, tier)
                below = member.sha256

    def check_links(self) -> None:
        """Where one library keeps baseline's code and another does not, they must still fit."""
        for tier, contents in self._tiers.items():
            for key in {*contents, *self._baseline}:
                if not (user := self._loaded(key, tier)):
                    continue
                own = contents if contents.get(key) is user else self._baseline
                for needed in own.needs(user).values():
                    if lack := _lack(user, own[needed], self._loaded(needed, tier)):
                        raise TierwheelError(
                            f"on an {tier} CPU, {user.name} would not load: it needs {lack}. "
                            "Name both with --keep-baseline, or with --allow-move"
                        )
        self._check_search_order()

    def _check_search_order(self) -> None:
        """Behind its stub, a library is searched later, so another's symbol could win."""
        for user in self._baseline.values():
            needed = list(self._baseline.needs(user).values())
            for moved in (key for key in needed if key in self._stems):
                for kept in (key for key in needed if key not in self._stems):
                    if symbols := _both_offer(user, self._baseline[moved], self._baseline[kept]):
                        raise TierwheelError(
                            f"{user.name} needs {min(symbols)}, which both {moved} and {kept} "
                            "define, so it could get the other one. Name both with --keep-baseline"
                        )

    def _copies(self, key: str) -> dict[Tier, Member]:
        return {tier: contents[key] for tier, contents in self._tiers.items() if key in contents}

    def _loaded(self, key: str, tier: Tier) -> Member | None:
        if key in self._stems and key in self._tiers[tier]:
            return self._tiers[tier][key]
        return self._baseline.get(key)

    def _folder_of(self, key: str) -> str:
        return str(_ROOT.findall(key)[0]) + self._folder

    def _unique_stem(self, key: str, salt: str) -> str:
        """The loader knows a library by its name across all packages.

        Copies of one library under several names get one name, and so stay one in a process.
        """
        copies = list(self._copies(key).values())
        first = copies[0]
        known_as = (first.elf and not first.is_copied and first.elf.soname) or key
        facts = [salt, posixpath.dirname(key), known_as, *(member.sha256 for member in copies)]
        stem = posixpath.basename(known_as).partition(".")[0]
        return f"{stem}-{hashlib.sha256(repr(facts).encode()).hexdigest()[:8]}"

    def _place(self, key: str, member: Member, tier: Tier) -> Placed:
        assert member.elf
        stem, folder = self._stems[key], self._folder_of(key)
        name = f"{folder}/{stem}{BASELINE_SUFFIX}"
        if tier.hwcaps_folder:
            folder = f"{folder}/{tier.hwcaps_folder}"
            name = f"{folder}/{stem}{TIER_SUFFIX}"
        old_origin = _way(folder, posixpath.dirname(key))
        path = [ORIGIN.sub(lambda _: old_origin, each) for each in member.elf.search_path]
        renamed = {}
        for old, needed in self._tiers[tier].needs(member).items():
            if needed not in self._baseline:  # It has no stub, and only higher tiers ask for it.
                renamed[old] = self._stems[needed] + TIER_SUFFIX
                path.append(_way(folder, self._folder_of(needed)))
            elif (at_baseline := self._baseline[needed]).is_copied:
                renamed[old] = posixpath.basename(at_baseline.name)
        # Under baseline's name, a tier's copy answers the stub's need, so baseline's stays unread.
        soname = stem + (BASELINE_SUFFIX if key in self._baseline else TIER_SUFFIX)
        changed = {old: new for old, new in renamed.items() if old != new}
        return Placed(name, tier, member, soname, changed, tuple(dict.fromkeys(path)))


def _way(start: str, target: str) -> str:
    """From one of the wheel's folders to another, as a search path."""
    return f"$ORIGIN/{posixpath.relpath(f'/{target}', f'/{start}')}"


def _lack(user: Member, linked: Member, loaded: Member | None) -> str | None:
    if not loaded:
        return f"{linked.name}, which baseline lacks"
    if user.elf and linked.elf and loaded.elf and linked is not loaded:
        for symbol in sorted(user.elf.imports & linked.elf.exports - loaded.elf.exports):
            return f"{symbol}, which the other tier's {loaded.name} lacks"
    return None


def _both_offer(user: Member, *libraries: Member) -> set[str]:
    """C++ repeats its inline functions in every library, as weak symbols, and any copy serves."""
    symbols = set(user.elf.imports if user.elf else ())
    for elf in (library.elf for library in libraries):
        symbols &= {s.name for s in elf.symbols() if s.is_defined and s.is_strong} if elf else set()
    return symbols
