"""Writes a shared library with no code, which only needs another.

glibc looks in its hwcaps folders for a library that is needed, but not for a path that is given to
dlopen. dlsym searches what a library needs, so the stub answers for the real one.
"""

import struct
from itertools import accumulate

from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.enums import (
    ENUM_D_TAG_COMMON,
    ENUM_E_MACHINE,
    ENUM_E_TYPE,
    ENUM_P_TYPE_BASE,
    ENUM_SH_TYPE_BASE,
)

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_ENTRY = struct.Struct("<qQ")
_SYMBOL_BYTES = 24
# 64 bits, little-endian, version 1.
_IDENTITY = b"\x7fELF\x02\x01\x01"
_SEGMENT_COUNT = 3
_PAGE_BYTES = 4096


def stub_for(needed: str, soname: str | None) -> bytes:
    """With the original's SONAME, it also serves those that ask for the library by that name."""
    texts = {"DT_NEEDED": needed, "DT_RUNPATH": "$ORIGIN", "DT_SONAME": soname}
    strings, string_at = _string_table([text for text in texts.values() if text])
    symbols = bytes(_SYMBOL_BYTES)  # The null symbol alone,
    hashes = struct.pack("<4I", 1, 1, 0, 0)  # and one empty bucket.
    start = _HEADER.size + _SEGMENT_COUNT * _SEGMENT.size
    symbols_at, hashes_at, strings_at, dynamic_at = accumulate(
        map(len, (symbols, hashes, strings)), initial=start
    )
    entries = {tag: string_at[text] for tag, text in texts.items() if text} | {
        "DT_HASH": hashes_at,
        "DT_STRTAB": strings_at,
        "DT_STRSZ": len(strings),
        "DT_SYMTAB": symbols_at,
        "DT_SYMENT": _SYMBOL_BYTES,
        "DT_NULL": 0,
    }
    dynamic = b"".join(_ENTRY.pack(ENUM_D_TAG_COMMON[tag], value) for tag, value in entries.items())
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
    return b"".join([header, *segments, symbols, hashes, strings, dynamic, names, *sections])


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
