"""Reads the calls that the wrappers recorded, to learn what each linked binary is made of."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tierwheel.compilers.command_lines import SOURCE
from tierwheel.compilers.instruction_sets import Ceiling
from tierwheel.compilers.rewriting import TRIAL

_ARCHIVE, _THIN_ARCHIVE = b"!<arch>\n", b"!<thin>\n"
_MEMBER_HEADER_BYTES = 60
# Rust and Go get the tier in their own ways, and hand their objects to the C compiler's linker.
_RUST_OR_GO = re.compile(r"(\.rcgu|(^|/)go)\.o$")


@dataclass(frozen=True, eq=False)
class Unit:
    """What one call compiled."""

    sources: str
    # Its flags above the tier, and the instruction sets that they add.
    flags: Sequence[str]
    sets: Set[str]


@dataclass(frozen=True)
class Link:
    name: str
    # The binary as the linker left it.
    file: Path
    units: list[Unit]
    # The archives and objects in it that no wrapper saw being compiled.
    prebuilt: list[str]
    # It takes code that the journal cannot account for: those, or Rust's or Go's.
    is_opaque: bool


class Member(NamedTuple):
    """An object, alone or in an archive."""

    name: str
    # What the journal knows it by: its digest, or in a thin archive its path.
    key: str
    content: bytes


@dataclass(frozen=True)
class Call:
    """See `wrapper._record`. Files map the build's path to the journal's own link."""

    program: str
    arguments: list[str]
    # The arguments before the wrapper changed them, and where it ran.
    given: list[str]
    folder: str
    links: bool
    inputs: dict[str, str]
    outputs: dict[str, str]
    # What the compiler said. None unless it was given a profile's flags.
    profile_warnings: str | None

    @property
    def keys(self) -> list[str]:
        """Its outputs' paths, and their digests, since builds copy, rename and archive them."""
        return [*self.outputs, *(_digest(Path(k).read_bytes()) for k in self.outputs.values())]


def read_calls(folder: Path) -> list[Call]:
    return [Call(**json.loads(path.read_bytes())) for path in sorted(folder.glob("*.json"))]


def read_links(folder: Path, ceiling_of: Callable[[str], Ceiling]) -> tuple[list[Link], list[Unit]]:
    """The links, and what went into none of them as far as can be seen, as through `ld -r`."""
    known: dict[str, list[Unit]] = {}
    links, compiled = [], []
    for call in read_calls(folder):
        units, prebuilt, is_opaque = _linked_by(call, known, (folder / "started").stat().st_mtime)
        sources = [word for word in call.arguments if SOURCE.match(word)]
        if sources or "-x" in call.arguments:
            ceiling, given = ceiling_of(call.program), call.arguments
            name = ", ".join(Path(source).name for source in sources[:3]) or "a file"
            units.append(unit := Unit(name, ceiling.flags_above(given), ceiling.exceeded_by(given)))
            if not any(map(TRIAL.search, [*sources, *call.outputs])):
                compiled.append(unit)
        known |= dict.fromkeys(call.keys, units)
        for path, kept in call.outputs.items() if call.links else ():
            links.append(Link(Path(path).name, Path(kept), units, prebuilt, is_opaque))
    linked = {unit for link in links for unit in link.units}
    return links, [unit for unit in compiled if unit not in linked]


def _linked_by(
    call: Call, known: Mapping[str, list[Unit]], started: float
) -> tuple[list[Unit], list[str], bool]:
    units, prebuilt, is_opaque = [], [], False
    is_by_rust_or_go = any(map(_RUST_OR_GO.search, call.inputs))
    for path, kept in call.inputs.items():
        objects = list(objects_in(Path(path), Path(kept).read_bytes()))
        units += [unit for each in objects for unit in known.get(each.key, ())]
        if any(each.key not in known for each in objects):
            is_opaque = True
            is_theirs = is_by_rust_or_go or any(_RUST_OR_GO.search(o.name) for o in objects)
            if not is_theirs or Path(kept).stat().st_mtime < started:
                prebuilt.append(path)
    return units, prebuilt, is_opaque


def objects_in(path: Path, content: bytes) -> Iterator[Member]:
    if not content.startswith((_ARCHIVE, _THIN_ARCHIVE)):
        yield Member(path.name, _digest(content), content)
        return
    is_thin, offset, long_names = content.startswith(_THIN_ARCHIVE), len(_ARCHIVE), b""
    while (size := content[offset + 48 : offset + 58].strip()).isdigit():
        name, start = content[offset : offset + 16].strip(), offset + _MEMBER_HEADER_BYTES
        is_table = name in (b"/", b"//", b"/SYM64/")
        member = b"" if is_thin and not is_table else content[start : start + int(size)]
        offset = start + len(member) + len(member) % 2
        if name == b"//":
            long_names = member
        elif name[1:].isdigit() and name.startswith(b"/"):
            name = long_names[int(name[1:]) : long_names.find(b"\n", int(name[1:]))]
        elif name[3:].isdigit() and name.startswith(b"#1/"):  # BSD puts the name in the member.
            name, member = member[: int(name[3:])], member[int(name[3:]) :]
        if not is_table and not name.startswith(b"__.SYMDEF"):
            text = name.rstrip(b"/\0").decode(errors="replace")
            key = str((path.parent / text).resolve()) if is_thin else _digest(member)
            yield Member(text, key, member)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
