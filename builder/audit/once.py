"""Judges each binary once, and keeps the findings in the cache under its digest.

A binary's findings depend on those that it links and that link it, so such a group is judged and
kept together. What depends on Python sources, the tier or waivers is never kept.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cache, cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from builder.audit.closure import closure
from builder.audit.findings import Evidence, FileAudit
from builder.audit.formats.binary import Binary, CannotAudit, link_name
from builder.audit.formats.recognise import read_binary
from builder.cache import cache_root
from tierwheel import tiers
from tierwheel.files import sha256_of

_READERS = ("iced-x86", "macholib", "pefile", "pyelftools")


@dataclass(eq=False)
class Unpacked:
    name: str
    path: Path
    kind: str
    # Those of a multi wheel, through which other binaries reach it.
    stubs: Sequence[str] = ()

    @property
    def link_names(self) -> list[str]:
        return sorted({link_name(name) for name in (self.name, *self.stubs)})

    @cached_property
    def digest(self) -> str:
        return sha256_of(self.path)

    @cached_property
    def content(self) -> Binary | CannotAudit | None:
        try:
            return read_binary(self.path, self.kind)
        except CannotAudit as problem:
            return problem

    def libraries(self) -> list[str]:
        return self.content.libraries if isinstance(self.content, Binary) else []


def judge_once(binaries: list[Unpacked], given: Set[str]) -> Iterator[FileAudit]:
    for group in _linked_groups(binaries):
        key = ["findings", sorted(given), [(each.link_names, each.digest) for each in group]]
        for row in _kept(key, partial(_judge, group, given)):
            yield _from_row(row, [each.name for each in group])


def _linked_groups(binaries: list[Unpacked]) -> Iterator[list[Unpacked]]:
    by_name, neighbours = defaultdict(list), defaultdict(set)
    for each in binaries:
        for name in each.link_names:
            by_name[name].append(each)
    for each in binaries:
        for wanted in _kept(["libraries", each.digest], each.libraries):
            for other in by_name[link_name(wanted)]:
                neighbours[each].add(other)
                neighbours[other].add(each)
    seen: set[Unpacked] = set()
    for first in binaries:
        if first not in seen:
            group = closure([first], neighbours.__getitem__)
            seen |= group
            yield sorted(group, key=lambda each: each.name)


def _judge(group: list[Unpacked], given: Set[str]) -> list[dict[str, Any]]:
    # These need the decoder, which Arm and musl hosts lack.
    from builder.audit.code.functions import Functions
    from builder.audit.linking import Library
    from builder.audit.rules import judge

    libraries, problems = [], []
    for each in group:
        try:
            if isinstance(each.content, CannotAudit):
                raise each.content
            if each.content:
                libraries.append(Library(each.name, each.link_names, Functions(each.content)))
        except CannotAudit as problem:
            problems.append(FileAudit(each.name, problem=str(problem)))
    places = {each.name: place for place, each in enumerate(group)}
    return [_as_row(file, places) for file in (*problems, *judge(libraries, given))]


def _as_row(file: FileAudit, places: dict[str, int]) -> dict[str, Any]:
    """A binary is named by its place in the group, since `adopt` may move it to another folder."""
    return {
        "file": places[file.file],
        "evidence": [astuple(each)[1:] for each in file.evidence],
        "present": sorted(file.present),
        "problem": file.problem,
        "proven": sorted(file.proven),
        "loaded_through": sorted(places[name] for name in file.loaded_through),
    }


def _from_row(row: dict[str, Any], names: list[str]) -> FileAudit:
    name = names[row["file"]]
    return FileAudit(
        name,
        tuple(Evidence(name, *each) for each in row["evidence"]),
        frozenset(row["present"]),
        row["problem"],
        frozenset(row["proven"]),
        frozenset(names[place] for place in row["loaded_through"]),
    )


def _kept(key: object, compute: Callable[[], list[Any]]) -> list[Any]:
    """A damaged or half-written entry counts as missing. A cache is no reason to fail."""
    name = _digest([_version_of_the_audit(), key])
    path = cache_root() / "audits" / name
    with suppress(OSError, ValueError, TypeError):
        checksum, kept = json.loads(path.read_bytes())
        if checksum == _digest([name, kept]):
            return list(kept)
    value = compute()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([_digest([name, value]), value]))
    return value


@cache
def _version_of_the_audit() -> str:
    """Its code itself, since a checkout changes and keeps its version number."""
    sources = [*sorted(Path(__file__).parent.rglob("*.py")), Path(tiers.__file__)]
    return _digest([*map(sha256_of, sources), *map(version, _READERS)])


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
