"""What the loader sees of an ELF file, and the edits that let it lie in another folder."""

import os
import re
import shutil
import struct
import subprocess
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_DT_FLAGS_1

from tierwheel.errors import TierwheelError

ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")

_ASKS_FOR_A_PATH = ("dladdr", "dladdr1", "dlinfo")
_MEMORY_MAP = re.compile(rb"/proc/[\w%]+/map(?:s|_files)")


@dataclass(frozen=True)
class Elf:
    is_program: bool
    soname: str | None
    needed: tuple[str, ...]
    search_path: tuple[str, ...]
    # An RPATH, which dependencies inherit, and not a RUNPATH.
    is_inherited: bool
    imports: frozenset[str]
    exports: frozenset[str]
    # The means by which it can learn where a library lies, if it has one.
    locator: str | None

    @property
    def is_module(self) -> bool:
        return any(name.startswith(("PyInit", "PyModExport")) for name in self.exports)


def read_elf(path: Path) -> Elf | None:
    """None for anything but a well-formed program or shared library for x86-64."""
    with path.open("rb") as file:
        try:
            elf = ELFFile(file)
            is_ours = (elf["e_machine"], elf.elfclass) == ("EM_X86_64", 64)
            return _read(elf) if is_ours and elf["e_type"] in ("ET_EXEC", "ET_DYN") else None
        except (ELFError, struct.error, ValueError, OverflowError, AssertionError):
            return None


def _read(elf: ELFFile) -> Elf | None:
    tags = [tag for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags()]  # type: ignore[attr-defined]
    is_program = (
        elf["e_type"] == "ET_EXEC"
        or any(elf.iter_segments("PT_INTERP"))
        or any(
            t["d_tag"] == "DT_FLAGS_1" and t["d_val"] & ENUM_DT_FLAGS_1["DF_1_PIE"] for t in tags
        )
    )
    if not tags and not is_program:
        return None

    def texts(kind: str) -> list[str]:
        return [getattr(tag, kind) for tag in tags if hasattr(tag, kind)]

    imports, exports = _symbols(elf)
    return Elf(
        is_program,
        soname=next(iter(texts("soname")), None),
        needed=tuple(texts("needed")),
        search_path=tuple(filter(None, ":".join(texts("runpath") or texts("rpath")).split(":"))),
        is_inherited=not texts("runpath"),
        imports=frozenset(imports),
        exports=frozenset(exports),
        locator="$ORIGIN" if any(map(ORIGIN.search, texts("needed"))) else _locator(elf, imports),
    )


def _symbols(elf: ELFFile) -> tuple[set[str], set[str]]:
    """The table is unpacked whole, since it can have a million rows."""
    imports, exports = set[str](), set[str]()
    for table in elf.iter_sections("SHT_DYNSYM"):
        strings = elf.get_section(table["sh_link"]).data()
        for name, section in struct.iter_unpack("<I2xH16x", table.data()):
            text = strings[name : strings.index(b"\0", name)].decode(errors="replace")
            (exports if section else imports).add(text)
    return imports - {""}, exports - {""}


def _locator(elf: ELFFile, imports: set[str]) -> str | None:
    if functions := imports.intersection(_ASKS_FOR_A_PATH):
        return min(functions)
    section = elf.get_section_by_name(".rodata")
    constants = section.data() if section else b""
    if b"$ORIGIN" in constants or b"${ORIGIN}" in constants:
        return "$ORIGIN"
    # Rust's backtraces and a linked-in unwinder list the loaded libraries for their own ends.
    if b"RUST_BACKTRACE" in constants:
        return None
    if found := _MEMORY_MAP.search(constants):
        return found[0].decode()
    has_unwinder = elf.get_section_by_name(".gcc_except_table") and "_Unwind_Resume" not in imports
    return "dl_iterate_phdr" if "dl_iterate_phdr" in imports and not has_unwinder else None


@dataclass(frozen=True)
class Edits:
    soname: str | None
    # New names, by the old ones.
    needed: Mapping[str, str]
    search_path: tuple[str, ...]


def patch(path: Path, elf: Elf, edits: Edits, name: str) -> None:
    """One call for each kind of edit: some releases of patchelf damage a file when given two."""
    calls = []
    if edits.soname != elf.soname:
        calls.append(["--set-soname", edits.soname or ""])
    if edits.needed:
        calls.append(
            [word for pair in edits.needed.items() for word in ("--replace-needed", *pair)]
        )
    if edits.search_path != elf.search_path:
        kind = ["--force-rpath"] if elf.is_inherited else []
        calls.append([*kind, "--set-rpath", ":".join(edits.search_path)])
    for call in calls:
        done = subprocess.run([_patchelf(), *call, path], capture_output=True, text=True)
        if done.returncode:
            raise TierwheelError(
                f"patchelf cannot edit {name} ({done.stderr.strip()}). "
                "Name it, and the libraries that it needs, with --keep-baseline"
            )


def _patchelf() -> str:
    """It is installed beside Tierwheel, and so may not be on PATH."""
    search = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if found := shutil.which("patchelf", path=search):
        return found
    raise TierwheelError("patchelf is missing. On Linux, run: pip install 'tierwheel[build]'")
