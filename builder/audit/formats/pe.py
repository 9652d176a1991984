"""PE, the format of Windows. Addresses are relative to the image's base."""

from contextlib import closing
from pathlib import Path
from typing import Any

import pefile

from builder.audit.formats.binary import Binary, CannotAudit, Region

UNW_FLAG_CHAININFO = 0x20
# pefile's own limit is below what large libraries export.
MAX_EXPORTS = 65_536


def read(path: Path) -> Binary:
    with closing(pefile.PE(str(path), fast_load=True, max_symbol_exports=MAX_EXPORTS)) as pe:
        machine = pefile.MACHINE_TYPE.get(pe.FILE_HEADER.Machine, "unknown")
        if machine != "IMAGE_FILE_MACHINE_AMD64":
            raise CannotAudit(f"is for another architecture ({machine.rpartition('_')[2]})")
        if len(pe.sections) != pe.FILE_HEADER.NumberOfSections:
            raise CannotAudit("is cut off or malformed (some of its sections are missing)")
        if any(s.IMAGE_SCN_MEM_EXECUTE and s.IMAGE_SCN_MEM_WRITE for s in pe.sections):
            raise CannotAudit("is packed, or rewrites its own code")
        binary = Binary(
            path,
            loaded=[_region(section) for section in pe.sections],
            code=[_region(section) for section in pe.sections if section.IMAGE_SCN_MEM_EXECUTE],
            writable=[
                range(section.VirtualAddress, section.VirtualAddress + section.Misc_VirtualSize)
                for section in pe.sections
                if section.IMAGE_SCN_MEM_WRITE
            ],
            initialisers=[pe.OPTIONAL_HEADER.AddressOfEntryPoint],
            # mingw's linker calls itself version 2.
            mixes_targets=pe.OPTIONAL_HEADER.MajorLinkerVersion > 2,
        )
        _read_unwind_table(binary, pe)
        _read_symbols(binary, pe)
        _read_pointers(binary, pe)
        return binary


def _region(section: Any) -> Region:
    size = min(section.SizeOfRawData, section.Misc_VirtualSize or section.SizeOfRawData)
    return Region(section.VirtualAddress, section.PointerToRawData, size)


def _read_unwind_table(binary: Binary, pe: Any) -> None:
    """It leaves out functions that call nothing, and lists others in chained parts."""
    table = pe.OPTIONAL_HEADER.DATA_DIRECTORY[_directory("EXCEPTION")]
    function = previous_end = 0
    for start, end, unwind in binary.read_table("<III", table.VirtualAddress, table.Size):
        if start != previous_end or not pe.get_data(unwind, 1)[0] & UNW_FLAG_CHAININFO:
            function = start
        binary.functions[function] = max(end - function, 0)
        previous_end = end


def _read_symbols(binary: Binary, pe: Any) -> None:
    pe.parse_data_directories(list(map(_directory, ("EXPORT", "IMPORT", "DELAY_IMPORT"))))
    for kind in ("IMPORT", "DELAY_IMPORT"):
        for library in getattr(pe, f"DIRECTORY_ENTRY_{kind}", ()):
            binary.libraries.append(library.dll.decode(errors="replace"))
            for symbol in library.imports:
                name = (symbol.name or b"").decode(errors="replace")
                binary.slots[symbol.address - pe.OPTIONAL_HEADER.ImageBase] = name
    for symbol in (
        pe.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(pe, "DIRECTORY_ENTRY_EXPORT") else ()
    ):
        if symbol.name and binary.is_code(symbol.address):
            binary.exports[symbol.name.decode(errors="replace")] = symbol.address
            binary.functions.setdefault(symbol.address, 0)
            binary.name_offsets[symbol.address] = symbol.name_offset
        elif symbol.name:
            binary.exported_variables.add(symbol.name.decode(errors="replace"))


def _read_pointers(binary: Binary, pe: Any) -> None:
    base = pe.OPTIONAL_HEADER.ImageBase
    image = range(base, base + pe.OPTIONAL_HEADER.SizeOfImage)
    for region in set(binary.loaded) - set(binary.code):
        words = memoryview(binary.read(region.address, region.size & ~7)).cast("Q")
        binary.pointers.update(word - base for word in filter(image.__contains__, words))


def _directory(name: str) -> int:
    return int(pefile.DIRECTORY_ENTRY[f"IMAGE_DIRECTORY_ENTRY_{name}"])
