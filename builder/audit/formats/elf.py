"""ELF. pyelftools reads the headers; tables that can have a million rows are unpacked whole."""

import struct
from pathlib import Path
from typing import Any

from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_RELOC_TYPE_x64 as RELOCATION
from elftools.elf.segments import NoteSegment

from builder.audit.formats.binary import Binary, CannotAudit, Region, string_at, tier_of_level
from builder.elf import DF_1_PIE

SYMBOL = "<IBBHQQ"
STT_NOTYPE, STT_FUNC, STT_GNU_IFUNC = 0, 2, 10
# Version 1, with 32-bit entries relative to the header: what every linker writes.
EH_FRAME_HEADER = b"\x01\x1b\x03\x3b"
SLOT_RELOCATIONS = (RELOCATION["R_X86_64_GLOB_DAT"], RELOCATION["R_X86_64_JUMP_SLOT"])
R_X86_64_IRELATIVE = 37


def read(path: Path) -> Binary | None:
    """None for an object file, which nothing can load."""
    with path.open("rb") as file:
        elf = ELFFile(file)
        if elf["e_type"] == "ET_REL":
            return None
        if elf["e_machine"] != "EM_X86_64" or elf.elfclass != 64:
            raise CannotAudit(f"is for another architecture ({elf['e_machine']})")
        segments, sections = list(elf.iter_segments()), list(elf.iter_sections())
        binary = _lay_out(path, segments, sections)
        # Older linkers give a library the start of its code as an entry point, which nothing calls.
        if elf["e_type"] == "ET_EXEC":
            binary.entry_point = elf["e_entry"]
        for section in sections:
            if section["sh_type"] == "SHT_SYMTAB":
                _read_static_symbols(binary, section, sections[section["sh_link"]])
        for segment in segments:
            if segment["p_type"] == "PT_GNU_EH_FRAME":
                _read_unwind_table(binary, segment["p_vaddr"])
            elif isinstance(segment, NoteSegment):
                _read_isa_note(binary, segment)
            elif isinstance(segment, DynamicSegment):
                _read_dynamic(binary, segment, sections)
        return binary


def _lay_out(path: Path, segments: list[Any], sections: list[Any]) -> Binary:
    loads = [segment for segment in segments if segment["p_type"] == "PT_LOAD"]
    loaded = [Region(load["p_vaddr"], load["p_offset"], load["p_filesz"]) for load in loads]
    # Sections are exact. Without them, a segment may hold constants beside its code.
    code = [
        Region(section["sh_addr"], section["sh_offset"], section["sh_size"])
        for section in sections
        if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and section["sh_type"] != "SHT_NOBITS"
    ] or [
        region for region, load in zip(loaded, loads, strict=True) if load["p_flags"] & P_FLAGS.PF_X
    ]
    writable = [
        range(load["p_vaddr"], load["p_vaddr"] + load["p_memsz"])
        for load in loads
        if load["p_flags"] & P_FLAGS.PF_W
    ]
    if not loaded:
        raise CannotAudit("is malformed (it has nothing to load)")
    return Binary(path, loaded, code, writable, has_tables_in_code=False)


def _read_static_symbols(binary: Binary, table: Any, strings: Any) -> None:
    rows = binary.read_file(table["sh_offset"], table["sh_size"])
    for name, info, _, section, address, size in struct.iter_unpack(SYMBOL, rows):
        if section and info & 0xF == STT_FUNC:
            binary.functions[address] = size
            binary.name_offsets[address] = strings["sh_offset"] + name


def _read_unwind_table(binary: Binary, header: int) -> None:
    """Stripping keeps this table, so it bounds the functions of a file with no symbols."""
    encoding, _, count = struct.unpack("<4siI", binary.read(header, 12))
    if encoding != EH_FRAME_HEADER or not count:
        return
    table = binary.read(header + 12, count * 8)
    places = memoryview(table).cast("i")[1::2]
    first = min(places)
    entries = binary.read(header + first, max(places) - first + 16)
    for start, entry in struct.iter_unpack("<ii", table):
        distance, size = struct.unpack_from("<iI", entries, entry - first + 8)
        binary.functions[header + start] = size if entry + 8 + distance == start else 0


def _read_isa_note(binary: Binary, segment: Any) -> None:
    for note in segment.iter_notes():
        for entry in note["n_desc"] if note["n_type"] == "NT_GNU_PROPERTY_TYPE_0" else ():
            if entry["pr_type"] == "GNU_PROPERTY_X86_ISA_1_NEEDED":
                level = max(entry["pr_data"].bit_length(), 1)
                binary.declared_tier = tier_of_level(level)


def _read_dynamic(binary: Binary, segment: Any, sections: list[Any]) -> None:
    tags = {tag["d_tag"]: tag["d_val"] for tag in segment.iter_tags()}
    binary.libraries = [tag.needed for tag in segment.iter_tags("DT_NEEDED")]
    if tags.get("DT_FLAGS_1", 0) & DF_1_PIE:
        binary.entry_point = segment.elffile["e_entry"]
    sizes = [section["sh_size"] for section in sections if section["sh_type"] == "SHT_DYNSYM"]
    size = sizes[0] if sizes else segment.num_symbols() * struct.calcsize(SYMBOL)
    symbols = _read_dynamic_symbols(binary, tags, size)

    def span(start: str, length: str) -> range:
        return range(tags.get(start, 0), tags.get(start, 0) + tags.get(length, 0))

    startup = span("DT_INIT_ARRAY", "DT_INIT_ARRAYSZ")
    got = next((s for s in sections if s.name == ".got"), {"sh_addr": 0, "sh_size": 0})
    constants = range(got["sh_addr"], got["sh_addr"] + got["sh_size"])
    binary.initialisers += [tags[tag] for tag in ("DT_INIT", "DT_FINI") if tag in tags]
    binary.initialisers += [row[0] for row in binary.read_table("<Q", startup.start, len(startup))]
    for table in (span("DT_RELA", "DT_RELASZ"), span("DT_JMPREL", "DT_PLTRELSZ")):
        for place, kind, index, addend in binary.read_table("<QIIq", table.start, len(table)):
            target = symbols[index] if index else addend
            if kind == R_X86_64_IRELATIVE:
                binary.resolvers.add(addend)
            elif target is None:
                continue
            elif kind in SLOT_RELOCATIONS or place in constants:
                binary.slots[place] = target
            elif isinstance(target, int) and place in startup:
                binary.initialisers.append(target)
            elif isinstance(target, int):
                binary.pointer_at[place] = target + addend if index else target
                binary.pointers.add(target)
    if "DT_RELR" in tags:
        _read_pointers_in_place(binary, constants)


def _read_pointers_in_place(binary: Binary, constants: range) -> None:
    """With packed relocations, an address stands in the data itself."""
    for region in binary.loaded:
        if any(region.address in writable for writable in binary.writable):
            places = range(region.address + -region.address % 8, region.end - 7, 8)
            words = binary.read_table("<Q", places.start, 8 * len(places))
            for place, (word,) in zip(places, words, strict=True):
                if binary.is_code(word) and place in constants:
                    binary.slots.setdefault(place, word)
                elif binary.is_code(word):
                    binary.pointers.add(word)


def _read_dynamic_symbols(
    binary: Binary, tags: dict[str, int], size: int
) -> list[str | int | None]:
    """Each symbol's address, or its name if another file defines it, or None for an ifunc."""
    strings = binary.read(tags["DT_STRTAB"], tags["DT_STRSZ"])
    strings_offset = binary.offset_of(tags["DT_STRTAB"])
    symbols: list[str | int | None] = []
    for name, info, _, section, address, length in binary.read_table(
        SYMBOL, tags["DT_SYMTAB"], size
    ):
        kind = info & 0xF
        if not section:
            symbols.append(string_at(strings, name))
        elif kind == STT_GNU_IFUNC:
            binary.resolvers.add(address)
            symbols.append(None)
        else:
            symbols.append(address)
            if kind in (STT_FUNC, STT_NOTYPE) and binary.is_code(address):
                binary.exports[string_at(strings, name)] = address
                binary.functions.setdefault(address, length)
                binary.name_offsets[address] = strings_offset + name
            else:
                binary.exported_variables.add(string_at(strings, name))
                binary.variable_starts.add(address)
    return symbols
