"""Judges each binary once, and keeps the findings in the cache under its digest.

A binary's findings depend on those that it links and that link it, so such a group is judged and
kept together. What depends on Python sources, the tier or waivers is never kept.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from builder.audit.closure import closure
from builder.audit.findings import FileAudit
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


_Links = dict[Unpacked, list[Unpacked]]


def judge_once(binaries: list[Unpacked], given: Set[str]) -> Iterator[FileAudit]:
    links = _links_among(sorted(binaries, key=lambda each: each.name))
    for group in _linked_groups(links):
        key = ["findings", sorted(given), [(each.link_names, each.digest) for each in group]]
        kept = _kept(key, partial(_judge, group, links, given))
        for file in msgspec.convert(kept, list[FileAudit]):
            name = group[int(file.file)].name
            evidence = tuple(replace(each, file=name) for each in file.evidence)
            through = frozenset(group[int(place)].name for place in file.loaded_through)
            yield replace(file, file=name, evidence=evidence, loaded_through=through)


def _links_among(binaries: list[Unpacked]) -> _Links:
    by_name = defaultdict(list)
    for each in binaries:
        for name in each.link_names:
            by_name[name].append(each)
    links = {}
    for each in binaries:
        wanted = map(link_name, _kept(["libraries", each.digest], each.libraries))
        links[each] = [other for name in wanted for other in by_name[name] if other is not each]
    return links


def _linked_groups(links: _Links) -> Iterator[list[Unpacked]]:
    neighbours = {each: set(linked) for each, linked in links.items()}
    for each, linked in links.items():
        for other in linked:
            neighbours[other].add(each)
    seen: set[Unpacked] = set()
    for first in links:
        if first not in seen:
            group = closure([first], neighbours.__getitem__)
            seen |= group
            yield sorted(group, key=lambda each: each.name)


def _judge(group: list[Unpacked], links: _Links, given: Set[str]) -> list[Any]:
    """A binary is named by its place in the group, since `adopt` may move it to another folder."""
    # These need the decoder, which Arm and musl hosts lack.
    from builder.audit.code.functions import Functions
    from builder.audit.linking import Library
    from builder.audit.rules import judge

    libraries, problems = {}, []
    for place, each in enumerate(group):
        try:
            if isinstance(each.content, CannotAudit):
                raise each.content
            if each.content:
                libraries[each] = Library(str(place), Functions(each.content))
        except CannotAudit as problem:
            problems.append(FileAudit(str(place), problem=str(problem)))
    for each, library in libraries.items():
        for other in filter(None, map(libraries.get, links[each])):
            library.links.append(other)
            other.linked_by.append(library)
    return list(msgspec.to_builtins([*problems, *judge([*libraries.values()], given)]))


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
