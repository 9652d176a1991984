"""Writes the shared libraries with no code that lead the loader to a tier's copy.

glibc looks in its hwcaps folders for what a library names, but not for a path that is given to
dlopen. dlsym searches what a library needs, so a stub answers for the real one.

PyInstaller, cx_Freeze and their like pack what `ldd` lists, and `ldd` would list the copy for the
machine that packs. So a stub needs baseline's copy alone, and names a tier's as auxiliary, which
may be missing. Before that it names a decoy, which has the name of the tier's copy. `ldd` loads
the decoy, looks no further, and lists baseline. dlopen may not load it, and passes on to the tier.
"""

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.enums import (
    ENUM_D_TAG_COMMON,
    ENUM_DT_FLAGS_1,
    ENUM_E_MACHINE,
    ENUM_E_TYPE,
    ENUM_P_TYPE_BASE,
    ENUM_SH_TYPE_BASE,
)
from elftools.elf.hash import ELFHashTable

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_ENTRY = struct.Struct("<qQ")
# A definition, and its one name.
_VERSION = struct.Struct("<HHHHIIIII")
_SYMBOL_BYTES = 24
# 64 bits, little-endian, version 1.
_IDENTITY = b"\x7fELF\x02\x01\x01"
_SEGMENT_COUNT = 3
_PAGE_BYTES = 4096


class StubNames(NamedTuple):
    decoy: str
    tier: str
    baseline: str


def stub_for(
    names: StubNames, search_path: str, soname: str | None, versions: Sequence[str]
) -> bytes:
    """With the original's SONAME and versions, it also serves those that link against it."""
    texts = [("DT_AUXILIARY", names.decoy), ("DT_AUXILIARY", names.tier)]
    texts += [("DT_NEEDED", names.baseline), ("DT_RUNPATH", search_path)]
    if soname:
        texts.append(("DT_SONAME", soname))
    return _empty_library(texts, versions)


def decoy_for(names: StubNames) -> bytes:
    return _empty_library([("DT_SONAME", names.tier)], flags=ENUM_DT_FLAGS_1["DF_1_NOOPEN"])


def _empty_library(
    texts: list[tuple[str, str]], versions: Sequence[str] = (), flags: int = 0
) -> bytes:
    strings, string_at = _string_table([*(text for _, text in texts), *versions])
    symbols = bytes(_SYMBOL_BYTES)  # The null symbol alone.
    # With no bucket, glibc before 2.30 too looks further for a symbol that has a version.
    hashes = struct.pack("<4I", 0, 1, 0, 0)
    definitions = _version_table(versions, string_at)
    start = _HEADER.size + _SEGMENT_COUNT * _SEGMENT.size
    symbols_at, hashes_at, strings_at, definitions_at, dynamic_at = accumulate(
        map(len, (symbols, hashes, strings, definitions)), initial=start
    )
    entries = [(tag, string_at[text]) for tag, text in texts]
    if versions:
        # The null symbol's version is zero, as is the symbol itself.
        entries += [("DT_VERSYM", symbols_at), ("DT_VERDEF", definitions_at)]
        entries.append(("DT_VERDEFNUM", len(versions)))
    entries += [
        ("DT_FLAGS_1", flags),
        ("DT_HASH", hashes_at),
        ("DT_STRTAB", strings_at),
        ("DT_STRSZ", len(strings)),
        ("DT_SYMTAB", symbols_at),
        ("DT_SYMENT", _SYMBOL_BYTES),
        ("DT_NULL", 0),
    ]
    dynamic = b"".join(_ENTRY.pack(ENUM_D_TAG_COMMON[tag], value) for tag, value in entries)
    end = dynamic_at + len(dynamic)
    segments = [
        _segment("PT_LOAD", 0, end, _PAGE_BYTES),
        _segment("PT_DYNAMIC", dynamic_at, len(dynamic), 8),
        # Without it, loading the stub would ask for an executable stack.
        _segment("PT_GNU_STACK", 0, 0, 16),
    ]

    # The loader reads no sections. auditwheel, strip and patchelf do.
    names, name_at = _string_table([".dynsym", ".hash", ".dynstr", ".dynamic", ".shstrtab"])

    def section(name: str, kind: str, at: int, data: bytes, link: int = 0, row: int = 0) -> bytes:
        flags, address = (SH_FLAGS.SHF_ALLOC | SH_FLAGS.SHF_WRITE, at) if at < end else (0, 0)
        place, local_symbols = (address, at, len(data)), kind == "SHT_DYNSYM"
        return _SECTION.pack(
            name_at[name], ENUM_SH_TYPE_BASE[kind], flags, *place, link, local_symbols, 8, row
        )

    sections = [
        bytes(_SECTION.size),
        section(".dynsym", "SHT_DYNSYM", symbols_at, symbols, link=3, row=_SYMBOL_BYTES),
        section(".hash", "SHT_HASH", hashes_at, hashes, link=1, row=4),
        section(".dynstr", "SHT_STRTAB", strings_at, strings),
        section(".dynamic", "SHT_DYNAMIC", dynamic_at, dynamic, link=3, row=_ENTRY.size),
        section(".shstrtab", "SHT_STRTAB", end, names),
    ]
    header = _HEADER.pack(
        *(_IDENTITY, ENUM_E_TYPE["ET_DYN"], ENUM_E_MACHINE["EM_X86_64"], 1, 0),
        *(_HEADER.size, end + len(names), 0, _HEADER.size),
        *(_SEGMENT.size, len(segments), _SECTION.size, len(sections), len(sections) - 1),
    )
    tables = [symbols, hashes, strings, definitions, dynamic, names]
    return b"".join([header, *segments, *tables, *sections])


def _version_table(versions: Sequence[str], string_at: dict[str, int]) -> bytes:
    """A chain, whose first link names the library itself."""
    table = b""
    for number, name in enumerate(versions, start=1):
        to_name, to_next = _VERSION.size - 8, _VERSION.size if number < len(versions) else 0
        definition = (1, number == 1, number, 1, ELFHashTable.elf_hash(name), to_name, to_next)
        table += _VERSION.pack(*definition, string_at[name], 0)
    return table + bytes(-len(table) % 8)


def _string_table(texts: list[str]) -> tuple[bytes, dict[str, int]]:
    """Padded, so that what follows it is aligned."""
    table, offsets = b"\0", {}
    for text in texts:
        offsets[text] = len(table)
        table += text.encode() + b"\0"
    return table + bytes(-len(table) % 8), offsets


def _segment(kind: str, at: int, size: int, alignment: int) -> bytes:
    flags = P_FLAGS.PF_R | P_FLAGS.PF_W
    return _SEGMENT.pack(ENUM_P_TYPE_BASE[kind], flags, at, at, at, size, size, alignment)
