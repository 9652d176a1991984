"""A wheel with glibc-hwcaps folders, as the loader of each tier sees it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import replace

from builder.audit.findings import LADDER, FileAudit
from builder.audit.formats.binary import Binary, link_name
from builder.audit.once import Unpacked, judge_once
from tierwheel.tiers import BASELINE, Tier

# A linker's own stub is mostly padding.
MAX_STUB_BYTES = 64 * 1024
# How the names of a library's copies end, where they differ.
BASELINE_SUFFIX, TIER_SUFFIX = ".baseline", ".tier"

_TIER_BY_FOLDER = {tier.hwcaps_folder: tier for tier in LADDER if tier.hwcaps_folder}
_IN_A_FOLDER = re.compile(r"((?:.+/)?)(glibc-hwcaps/[^/]+)/([^/]+)")


def judge_by_folder(binaries: list[Unpacked], given: Set[str]) -> Iterator[FileAudit]:
    """Each file is judged among those that are loaded with it on a CPU of its folder's tier."""
    places = {binary: _place_of(binary) for binary in binaries}
    tiers = {tier for tier, _ in places.values()}
    # A stub must not pass for a caller that picks which of a library's functions run.
    stubs = {b: name for b in binaries if tiers != {BASELINE} and (name := _needed_by_stub(b))}
    yield from (FileAudit(stub.name) for stub in stubs)
    stubs_of = defaultdict(list)
    for stub, needed in stubs.items():
        stubs_of[needed].append(stub.name)
    for binary, (_, path) in places.items():
        binary.stubs = stubs_of[link_name(path)]
    known_as = {binary.name: binary.stubs[-1] for binary in binaries if binary.stubs}
    loaded: dict[str, Unpacked] = {}
    for tier in (tier for tier in LADDER if tier in tiers):
        own = {path: b for b, (at, path) in places.items() if at == tier and b not in stubs}
        loaded |= own
        names = {binary.name for binary in own.values()}
        for file in judge_once(list(loaded.values()), given):
            if file.file in names:
                through = frozenset(known_as.get(name, name) for name in file.loaded_through)
                yield replace(file, folder_tier=tier, loaded_through=through)


def _place_of(binary: Unpacked) -> tuple[Tier, str]:
    """The tier of its folder, and the path that it stands in for."""
    found = _IN_A_FOLDER.fullmatch(binary.name)
    if not found or found[2] not in _TIER_BY_FOLDER or binary.kind != "ELF":
        return BASELINE, binary.name
    name = found[3]
    if name.endswith(TIER_SUFFIX):
        name = name.removesuffix(TIER_SUFFIX) + BASELINE_SUFFIX
    return _TIER_BY_FOLDER[found[2]], found[1] + name


def _needed_by_stub(binary: Unpacked) -> str | None:
    content = binary.content if binary.path.stat().st_size <= MAX_STUB_BYTES else None
    is_stub = isinstance(content, Binary) and not any(region.size for region in content.code)
    return link_name(binary.libraries()[0]) if is_stub and binary.libraries() else None
