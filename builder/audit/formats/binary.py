"""What the audit needs to know of an x86-64 binary, whatever its format."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from math import inf
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from tierwheel.tiers import BASELINE, TIERS, Tier

MAX_NAME_BYTES = 1024
PAGE_BYTES, MAX_PAGES = 16 * 1024, 256


class CannotAudit(Exception):
    """The message continues a sentence that starts with the binary's name."""


class Region(NamedTuple):
    """Bytes of the file, and the address at which they are loaded."""

    address: int
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.address + self.size


@dataclass(eq=False)
class Binary:
    """Contents stay on disk, because one library can be most of a gigabyte."""

    path: Path
    loaded: list[Region]
    code: list[Region]
    # Where a variable, and so a remembered CPU feature, can be.
    writable: list[range]
    # start: size, from unwind tables and symbols. The size is 0 where only the start is known.
    functions: dict[int, int] = field(default_factory=dict)
    # address: where in the file its name is.
    name_offsets: dict[int, int] = field(default_factory=dict)
    exports: dict[str, int] = field(default_factory=dict)
    exported_variables: set[str] = field(default_factory=set)
    variable_starts: set[int] = field(default_factory=set)
    # What the loader puts in each slot: a symbol from elsewhere, or an address in this binary.
    slots: dict[int, str | int] = field(default_factory=dict)
    # Addresses that the binary's data holds, as a table of functions does.
    pointers: set[int] = field(default_factory=set)
    # Those of them whose place is known, by that place.
    pointer_at: dict[int, int] = field(default_factory=dict)
    entry_point: int | None = None
    # The functions that run on loading.
    initialisers: list[int] = field(default_factory=list)
    libraries: list[str] = field(default_factory=list)
    # The functions that choose what an ifunc is.
    resolvers: set[int] = field(default_factory=set)
    # The loader refuses the binary on a CPU below this tier.
    declared_tier: Tier = BASELINE
    # So does Go's runtime, by GOAMD64.
    go_tier: Tier = BASELINE
    # Jump tables lie among the code, and can look like any instruction.
    has_tables_in_code: bool = True
    # MSVC puts any intrinsic in any function, where gcc and clang give a function one target.
    mixes_targets: bool = False

    def __post_init__(self) -> None:
        self.loaded = sorted(region for region in self.loaded if region.size)
        self.code = sorted(region for region in self.code if region.size)
        length = self.path.stat().st_size
        if any(region.offset + region.size > length for region in self.loaded + self.code):
            raise CannotAudit("is cut off")
        if self.code_size > length or any(
            first.end > second.address for first, second in pairwise(self.code)
        ):
            raise CannotAudit("is malformed (its code sections overlap)")
        for region in self.code:
            if self.offset_of(region.address) != region.offset:
                raise CannotAudit("is malformed (its sections and segments disagree)")

    @property
    def code_size(self) -> int:
        return sum(region.size for region in self.code)

    @cached_property
    def imports(self) -> set[str]:
        return {symbol for symbol in self.slots.values() if isinstance(symbol, str)}

    def defines(self, symbol: str) -> bool:
        return symbol in self.exports or symbol in self.exported_variables

    def offset_of(self, address: int) -> int:
        if region := region_at(self.loaded, address):
            return region.offset + address - region.address
        raise CannotAudit(f"is malformed (nothing is loaded at {address:#x})")

    def read(self, address: int, size: int) -> bytes:
        return self.read_file(self.offset_of(address), size) if size else b""

    def read_code(self, address: int, size: int) -> bytes:
        """Stops at the end of the section, and is empty for an address that holds no code."""
        region = region_at(self.code, address)
        if region is None:
            return b""
        offset = region.offset + address - region.address
        size, (page, start) = min(size, region.end - address), divmod(offset, PAGE_BYTES)
        if start + size > PAGE_BYTES:
            return self.read_file(offset, size)
        return self._page(page)[start : start + size]

    @cached_property
    def _page(self) -> Callable[[int], bytes]:
        """Most reads of code are a few bytes, near the last."""
        path = str(self.path)

        @lru_cache(MAX_PAGES)
        def page(number: int) -> bytes:
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123  # Twice as quick.
                file.seek(number * PAGE_BYTES)
                return file.read(PAGE_BYTES)

        return page

    def read_file(self, offset: int, size: int) -> bytes:
        with self.path.open("rb", buffering=0) as file:
            if offset + size > file.seek(0, 2):
                raise CannotAudit("is cut off")
            file.seek(offset)
            return file.read(size)

    def read_table(self, layout: str, address: int, size: int) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(layout, self.read(address, size))

    def is_code(self, address: int) -> bool:
        return region_at(self.code, address) is not None

    def name_at(self, address: int) -> str | None:
        if address not in self.name_offsets:
            return None
        with self.path.open("rb") as file:
            file.seek(self.name_offsets[address])
            return string_at(file.read(MAX_NAME_BYTES), 0)


def link_name(path: str) -> str:
    """What is compared when one binary asks for another."""
    return PurePosixPath(path).name.lower()


def tier_of_level(level: int) -> Tier:
    return [tier for tier in TIERS if (tier.psabi_level or inf) <= level][-1]


def region_at(regions: list[Region], address: int) -> Region | None:
    index = bisect_right(regions, (address + 1,)) - 1
    return regions[index] if index >= 0 and address < regions[index].end else None


def string_at(table: bytes, offset: int) -> str:
    return table[offset : offset + MAX_NAME_BYTES].partition(b"\0")[0].decode(errors="replace")
