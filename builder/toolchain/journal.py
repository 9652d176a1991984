"""Reads the calls that the wrappers recorded, to learn what each linked binary is made of."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from tierwheel.compilers.command_lines import SOURCE
from tierwheel.compilers.instruction_sets import Ceiling

_ARCHIVE, _THIN_ARCHIVE = b"!<arch>\n", b"!<thin>\n"
_MEMBER_HEADER_BYTES = 60
_INITIALISER = re.compile(rb"Py(?:Init|ModExport)U?_(\w+)")
# Rust and Go get the tier in their own ways, and hand their objects to the C compiler's linker.
_RUST_OR_GO = re.compile(r"(\.rcgu|(^|/)go)\.o$")


@dataclass(frozen=True)
class Unit:
    """What one call compiled."""

    sources: str
    # Its flags above the tier, and the instruction sets that they add.
    flags: Sequence[str] = ()
    sets: Set[str] = frozenset()
    # The extension modules whose initialisers it holds.
    modules: Set[str] = frozenset()


@dataclass(frozen=True)
class Link:
    name: str
    # The binary as the linker left it.
    file: Path
    units: Sequence[Unit]
    # The archives and objects in it that no wrapper saw being compiled.
    prebuilt: Sequence[str]


@dataclass(frozen=True)
class Call:
    """See `wrapper._record`. Files map the build's path to the journal's own link."""

    program: str
    arguments: list[str]
    links: bool
    inputs: dict[str, str]
    outputs: dict[str, str]
    # What the compiler said. None unless it was given a profile's flags.
    profile_warnings: str | None


def read_calls(folder: Path) -> list[Call]:
    return [Call(**json.loads(path.read_bytes())) for path in sorted(folder.glob("*.json"))]


class Journal:
    def __init__(self, folder: Path, ceiling_of: Callable[[str], Ceiling]) -> None:
        self._calls = read_calls(folder)
        self._started = (folder / "started").stat().st_mtime if self._calls else 0
        self._ceiling_of = ceiling_of
        # By an object's content, since builds copy, rename and archive it. Also by its path.
        self._units: dict[str, list[Unit]] = {}

    def links(self) -> Iterator[Link]:
        for call in self._calls:
            for path, kept in call.outputs.items():
                content = Path(kept).read_bytes()
                units, prebuilt = self._linked_by(call)
                units += self._compiled_by(call, content)
                self._units[path] = self._units[_digest(content)] = units
                if call.links:
                    yield Link(Path(path).name, Path(kept), units, prebuilt)

    def _compiled_by(self, call: Call, output: bytes) -> list[Unit]:
        sources = [Path(word).name for word in call.arguments if SOURCE.match(word)]
        if not sources and "-x" not in call.arguments:
            return []
        ceiling = self._ceiling_of(call.program)
        flags, sets = ceiling.flags_above(call.arguments), ceiling.exceeded_by(call.arguments)
        modules = {name.decode() for name in _INITIALISER.findall(output)} if flags else set()
        # A call that also links holds the initialisers of its objects, which are not its own.
        for kept in call.inputs.values() if modules else ():
            modules -= {name.decode() for name in _INITIALISER.findall(Path(kept).read_bytes())}
        return [Unit(", ".join(sources[:3]) or "a file", flags, sets, modules)]

    def _linked_by(self, call: Call) -> tuple[list[Unit], list[str]]:
        units, prebuilt = [], []
        is_by_rust_or_go = any(map(_RUST_OR_GO.search, call.inputs))
        for path, kept in call.inputs.items():
            objects = list(_objects_in(Path(path), Path(kept).read_bytes()))
            is_new = Path(kept).stat().st_mtime >= self._started
            if is_new and (is_by_rust_or_go or any(_RUST_OR_GO.search(n) for n, _ in objects)):
                units.append(Unit(Path(path).name))
            elif any(key not in self._units for _, key in objects):
                prebuilt.append(path)
            units += [unit for _, key in objects for unit in self._units.get(key, ())]
        return units, prebuilt


def _objects_in(path: Path, content: bytes) -> Iterator[tuple[str, str]]:
    """The name and the digest of each. A thin archive holds no content, so it gives paths."""
    if not content.startswith((_ARCHIVE, _THIN_ARCHIVE)):
        yield path.name, _digest(content)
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
            yield text, str((path.parent / text).resolve()) if is_thin else _digest(member)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
