"""What becomes of each file that differs between the tiers: it moves, stays or is refused."""

import ast
import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from builder.audit.guard import is_named
from builder.elf import ORIGIN, Elf
from builder.multi.contents import Contents, Member
from tierwheel.errors import TierwheelError
from tierwheel.tiers import BASELINE, Tier

# A wheel with one of these expects other projects to build against it.
_FOR_LINKING = (".h", ".hh", ".hpp", ".hxx", ".pc", ".cmake")
_NEVER_RUN = (*_FOR_LINKING, ".a", ".o", ".c", ".cc", ".cpp", ".cxx", ".pyi", ".pyc")
# Where numpy, scipy and their like record their compilers and flags.
_BUILD_RECORD = "__config__.py"
_ASKS_FOR_A_PATH = ("dladdr", "dladdr1", "dlinfo")
_MEMORY_MAP = re.compile(rb"/proc/[\w%]+/map(?:s|_files)")


@dataclass
class Differences:
    """By key."""

    # Libraries of which the loader picks a copy.
    moved: list[str] = field(default_factory=list)
    # Files that keep baseline's content, and why.
    kept: dict[str, str] = field(default_factory=dict)


def differences(
    tiers: Mapping[Tier, Contents], keep_baseline: Sequence[str], allow_move: Sequence[str]
) -> Differences:
    found = Differences()
    header = next((key for key in sorted(tiers[BASELINE]) if key.endswith(_FOR_LINKING)), None)
    for key in sorted({key for contents in tiers.values() for key in contents}):
        copies = {tier: contents[key] for tier, contents in tiers.items() if key in contents}
        members, lacking = list(copies.values()), [tier for tier in tiers if tier not in copies]
        if not lacking and len({member.sha256 for member in members}) == 1:
            continue
        if any(is_named(member.name, keep_baseline) for member in members):
            found.kept[key] = "as asked"
        elif lacking and not all(key in tiers[tier].needed_keys for tier in copies):
            raise _refusal(key, f"is in the {next(iter(copies))} wheel and not in {lacking[0]}'s")
        elif not all(member.is_library for member in members):
            found.kept[key] = _why_baseline_serves(key, copies)
        elif list(copies) == [BASELINE]:
            continue
        elif not any(is_named(member.name, allow_move) for member in members) and (
            reason := _why_unmovable(key, tiers, header)
        ):
            found.kept[key] = f"{reason} (see --allow-move)"
        else:
            found.moved.append(key)
    return found


def _why_baseline_serves(key: str, copies: Mapping[Tier, Member]) -> str:
    """For a file that is no library. Raises where the difference may matter."""
    if all(member.elf and member.elf.is_program for member in copies.values()):
        return "it is a program, and the loader picks among libraries alone"
    if key.endswith(_NEVER_RUN) or posixpath.basename(key) == _BUILD_RECORD:
        return "it serves or describes a build, and decides nothing at run time"
    (first, ours), *others = ((tier, _meaning(member)) for tier, member in copies.items())
    for tier, theirs in others:
        if theirs != ours:
            raise _refusal(key, f"differs between {first} and {tier}, and is no shared library")
    return "its copies differ in comments or layout alone"


def _meaning(member: Member) -> str:
    try:
        is_python = member.name.endswith(".py")
        return ast.dump(ast.parse(member.path.read_bytes())) if is_python else member.sha256
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return member.sha256


def _why_unmovable(key: str, tiers: Mapping[Tier, Contents], header: str | None) -> str | None:
    for contents in tiers.values():
        if not (member := contents.get(key)) or not member.elf:
            continue
        if header and not member.elf.is_module and not member.is_copied:
            return f"the wheel has {header}, so other projects may link against it"
        # It could also pass one of its addresses to another of the package's own libraries.
        needs = (contents[each] for each in contents.needs(member).values())
        for asker in (member, *(each for each in needs if not each.is_copied)):
            if asker.elf and (means := _means_of_locating(asker.elf)):
                who = "it" if asker is member else asker.name
                return f"{who} uses {means}, so it may look for files beside itself"
    return None


def _means_of_locating(elf: Elf) -> str | None:
    """How it can learn where a library lies, if it can."""
    if functions := elf.imports.intersection(_ASKS_FOR_A_PATH):
        return min(functions)
    constants = elf.data(".rodata")
    if any(map(ORIGIN.search, elf.needed)) or b"$ORIGIN" in constants or b"${ORIGIN}" in constants:
        return "$ORIGIN"
    # Rust's backtraces and a linked-in unwinder list the loaded libraries for their own ends.
    if b"RUST_BACKTRACE" in constants:
        return None
    if found := _MEMORY_MAP.search(constants):
        return found[0].decode()
    has_unwinder = ".gcc_except_table" in elf.sections and "_Unwind_Resume" not in elf.imports
    return "dl_iterate_phdr" if "dl_iterate_phdr" in elf.imports and not has_unwinder else None


def _refusal(key: str, problem: str) -> TierwheelError:
    return TierwheelError(
        f"{key} {problem}, so the loader cannot pick for it. Make the tiers agree, or if "
        "baseline's serves them all, name it with --keep-baseline"
    )
