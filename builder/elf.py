"""What the loader sees of an ELF file, and patchelf to change it."""

import re
import struct
import subprocess
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tierwheel.errors import TierwheelError

ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")
# The `build` extra installs it beside Tierwheel, which may not be on PATH.
PATCHELF = Path(sysconfig.get_path("scripts"), "patchelf")
DF_1_PIE = 0x08000000

_STT_FUNC, _STB_GLOBAL = 2, 1
# auditwheel makes libwebp.so.7 into pkg.libs/libwebp-51b0b3f7.so.7. A copy of that gets two.
_HASHES = re.compile(r"(-[0-9a-f]{8})+(?=\.[^/]*$)")


class Section(NamedTuple):
    offset: int
    size: int
    address: int = 0


class Symbol(NamedTuple):
    name: str
    is_defined: bool
    # Neither weak nor local.
    is_strong: bool
    is_function: bool
    address: int


@dataclass(frozen=True)
class Elf:
    path: Path
    is_x86_64: bool
    is_program: bool
    is_dynamic: bool
    soname: str | None
    needed: tuple[str, ...]
    search_path: tuple[str, ...]
    # An RPATH, which dependencies inherit, and not a RUNPATH.
    is_inherited: bool
    # Those that it needs, such as GLIBC_2.34.
    symbol_versions: tuple[str, ...]
    defined_versions: tuple[str, ...]
    sections: dict[str, Section]

    def data(self, section: str) -> bytes:
        """Empty where there is no such section."""
        offset, size, _ = self.sections.get(section, Section(0, 0))
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    @cached_property
    def imports(self) -> frozenset[str]:
        return frozenset(each.name for each in self.symbols() if not each.is_defined)

    @cached_property
    def exports(self) -> frozenset[str]:
        return frozenset(each.name for each in self.symbols() if each.is_defined)

    @cached_property
    def functions(self) -> frozenset[str]:
        """All that it defines. A stripped file names none."""
        symbols = self.symbols(".symtab", ".strtab")
        return frozenset(each.name for each in symbols if each.is_function and each.is_defined)

    @property
    def is_module(self) -> bool:
        return any(name.startswith(("PyInit", "PyModExport")) for name in self.exports)

    def symbols(self, table: str = ".dynsym", names: str = ".dynstr") -> Iterator[Symbol]:
        """Of a 64-bit file. The table is unpacked whole, since it can have a million rows."""
        row, rows, strings = struct.Struct("<IBxHQQ"), self.data(table), self.data(names)
        whole_rows = rows[: len(rows) - len(rows) % row.size]
        for at, info, section, address, size in row.iter_unpack(whole_rows):
            if name := strings[at : strings.find(b"\0", at)].decode(errors="replace"):
                is_function = info & 0xF == _STT_FUNC and size > 0
                yield Symbol(name, section != 0, info >> 4 == _STB_GLOBAL, is_function, address)


def read_elf(path: Path) -> Elf | None:
    """None for anything but a well-formed program or shared library."""
    # Imported here, so that a cached build does not wait for it.
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        try:
            return _read(path, ELFFile(file))
        except (ELFError, struct.error, ValueError, OverflowError, AssertionError):
            return None


def _read(path: Path, elf: Any) -> Elf | None:
    tags = [tag for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags()]
    is_program = (
        elf["e_type"] == "ET_EXEC"
        or any(elf.iter_segments("PT_INTERP"))
        or any(tag["d_tag"] == "DT_FLAGS_1" and tag["d_val"] & DF_1_PIE for tag in tags)
    )
    if not tags and not is_program:
        return None

    def texts(kind: str) -> list[str]:
        return [getattr(tag, kind) for tag in tags if hasattr(tag, kind)]

    return Elf(
        path,
        is_x86_64=(elf["e_machine"], elf.elfclass) == ("EM_X86_64", 64),
        is_program=is_program,
        is_dynamic=bool(tags),
        soname=next(iter(texts("soname")), None),
        needed=tuple(texts("needed")),
        search_path=tuple(filter(None, ":".join(texts("runpath") or texts("rpath")).split(":"))),
        is_inherited=not texts("runpath"),
        symbol_versions=tuple(
            version.name
            for section in elf.iter_sections("SHT_GNU_verneed")
            for _, versions in section.iter_versions()
            for version in versions
        ),
        defined_versions=tuple(
            next(names).name
            for section in elf.iter_sections("SHT_GNU_verdef")
            for _, names in section.iter_versions()
        ),
        sections={
            s.name: Section(s["sh_offset"], s["sh_size"], s["sh_addr"]) for s in elf.iter_sections()
        },
    )


def without_hash(library: str) -> str:
    return _HASHES.sub("", library)


def is_copied(member: str) -> bool:
    """Whether auditwheel copied this member into its wheel."""
    return ".libs/" in member and without_hash(member) != member


def patchelf(path: Path, name: str, *edit: str) -> None:
    """One kind of edit a call: some releases of patchelf damage a file when given two."""
    done = subprocess.run([PATCHELF, *edit, path], capture_output=True, text=True)
    if done.returncode:
        raise TierwheelError(f"patchelf cannot edit {name} ({done.stderr.strip()})")


def set_search_path(path: Path, name: str, elf: Elf, folders: tuple[str, ...]) -> None:
    """An RPATH stays an RPATH, since dependencies inherit it."""
    if folders != elf.search_path:
        # Setting overwrites the old text, which removing alone would leave in the file.
        kind = ["--force-rpath"] if elf.is_inherited else []
        patchelf(path, name, *kind, "--set-rpath", ":".join(folders))
        if not folders:
            patchelf(path, name, "--remove-rpath")
