"""Mach-O, the format of macOS. Of a universal file, the x86-64 slice is read."""

import struct
from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from macholib import mach_o
from macholib.MachO import MachO

from builder.audit.formats.binary import Binary, CannotAudit, Region, string_at

CPU_TYPE_X86_64 = 0x01000007
SUBTYPE_HASWELL = 8
HAS_INSTRUCTIONS = 0x80000400
VM_PROT_WRITE = 2
S_INIT_FUNC_OFFSETS = 0x16
# With chained fixups, a pointer's upper bits describe the chain.
POINTER_BITS = (1 << 36) - 1


def read(path: Path) -> Binary | None:
    """None for an object file, which nothing can load."""
    headers = MachO(str(path), allow_unknown_load_commands=True).headers
    slices = [header for header in headers if header.header.cputype == CPU_TYPE_X86_64]
    if not slices:
        name = mach_o.CPU_TYPE_NAMES.get(headers[0].header.cputype, "unknown")
        raise CannotAudit(f"is for another architecture ({name})")
    # The loader takes an x86_64h slice only on a CPU that can run it.
    header = min(slices, key=lambda header: header.header.cpusubtype & 0xFF == SUBTYPE_HASWELL)
    return None if header.header.filetype == mach_o.MH_OBJECT else _Slice(path, header).read()


class _Slice:
    def __init__(self, path: Path, header: Any) -> None:
        self.header = header
        self.commands = {load.cmd: command for load, command, _ in header.commands}
        found = [entry[1:] for entry in header.commands if entry[0].cmd == mach_o.LC_SEGMENT_64]
        segments = [segment for segment, _ in found]
        self.sections = [section for _, sections in found for section in sections]
        self.base = min(segment.vmaddr for segment in segments if segment.filesize)
        self.binary = Binary(
            path,
            loaded=[Region(s.vmaddr, header.offset + s.fileoff, s.filesize) for s in segments],
            code=[
                Region(section.addr, header.offset + section.offset, section.size)
                for section in self.sections
                if section.flags & HAS_INSTRUCTIONS
            ],
            writable=[
                range(s.vmaddr, s.vmaddr + s.vmsize) for s in segments if s.initprot & VM_PROT_WRITE
            ],
            libraries=[name.rpartition("/")[2] for _, _, name in header.walkRelocatables()],
        )

    def read(self) -> Binary:
        if main := self.commands.get(mach_o.LC_MAIN):
            self.binary.entry_point = self.base + main.entryoff
        self._read_functions()
        symbols = self._read_symbols()
        for section in self.sections:
            self._read_pointers(section, symbols)
        return self.binary

    def _bytes(self, offset: int, size: int) -> bytes:
        return self.binary.read_file(self.header.offset + offset, size)

    def _link_data(self, kind: int) -> bytes:
        command = self.commands.get(kind)
        return self._bytes(command.dataoff, command.datasize) if command else b""

    def _read_functions(self) -> None:
        """A function runs to the next one, or to the jump table that follows it."""
        distances = filter(None, _uleb128(self._link_data(mach_o.LC_FUNCTION_STARTS)))
        starts = {self.base + offset for offset in accumulate(distances)}
        tables = struct.iter_unpack("<IHH", self._link_data(mach_o.LC_DATA_IN_CODE))
        ends = {self.base + offset for offset, _, _ in tables}
        bounds = sorted(starts | ends | {region.end for region in self.binary.code})
        for start, end in pairwise(bounds):
            if start in starts:
                self.binary.functions[start] = end - start

    def _read_symbols(self) -> list[str | int]:
        table = self.commands[mach_o.LC_SYMTAB]
        strings = self._bytes(table.stroff, table.strsize)
        symbols: list[str | int] = []
        rows = self._bytes(table.symoff, table.nsyms * 16)
        for name, kind, _, _, address in struct.iter_unpack("<IBBHQ", rows):
            name += strings[name : name + 1] == b"_"  # C names have this prefix here alone.
            is_defined = kind & (mach_o.N_STAB | mach_o.N_TYPE) == mach_o.N_SECT
            symbols.append(address if is_defined else string_at(strings, name))
            if is_defined and self.binary.is_code(address):
                self.binary.name_offsets[address] = self.header.offset + table.stroff + name
                if kind & mach_o.N_EXT:
                    self.binary.exports[string_at(strings, name)] = address
            elif is_defined and kind & mach_o.N_EXT:
                self.binary.exported_variables.add(string_at(strings, name))
        return symbols

    def _read_pointers(self, section: Any, symbols: list[str | int]) -> None:
        binary, kind = self.binary, section.flags & mach_o.SECTION_TYPE
        if kind in (mach_o.S_LAZY_SYMBOL_POINTERS, mach_o.S_NON_LAZY_SYMBOL_POINTERS):
            first = self.commands[mach_o.LC_DYSYMTAB].indirectsymoff + 4 * section.reserved1
            indices = struct.iter_unpack("<I", self._bytes(first, section.size // 2))
            for position, (index,) in enumerate(indices):
                if index < len(symbols):
                    binary.slots[section.addr + 8 * position] = symbols[index]
        elif kind == S_INIT_FUNC_OFFSETS:
            offsets = binary.read_table("<I", section.addr, section.size)
            binary.initialisers += [self.base + offset for (offset,) in offsets]
        elif kind == mach_o.S_MOD_INIT_FUNC_POINTERS:
            binary.initialisers += self._addresses_in(section)
        elif kind == mach_o.S_REGULAR and section.segname.startswith(b"__DATA"):
            binary.pointers.update(
                filter(binary.functions.__contains__, self._addresses_in(section))
            )

    def _addresses_in(self, section: Any) -> Iterator[int]:
        words = self.binary.read_table("<Q", section.addr, section.size & ~7)
        return (word & POINTER_BITS for (word,) in words)


def _uleb128(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80 or shift > 63:
            yield value
            value = shift = 0
