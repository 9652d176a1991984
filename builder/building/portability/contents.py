"""Finds the machine code in a wheel, and swaps some of its members."""

import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from builder.audit.formats.go import STATED_LEVEL
from tierwheel.wheels.archive import open_archive

ELF = b"\x7fELF"
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
_FAT_MACH_O = b"\xca\xfe\xba\xbe"  # Java's class files start with this too.
_PE_SUFFIXES = (".pyd", ".dll", ".exe")


def binaries_in(wheel: Path) -> dict[str, bytes]:
    """Each binary's name, and its first four bytes."""
    binaries = {}
    with open_archive(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                magic = member.read(4)
            if (
                magic in (ELF, *_MACH_O)
                or (magic == _FAT_MACH_O and not name.endswith(".class"))
                or (magic.startswith(b"MZ") and name.lower().endswith(_PE_SUFFIXES))
            ):
                binaries[name] = magic
    return binaries


def binaries_holding(wheel: Path, path: Path) -> list[str]:
    with open_archive(wheel) as archive:
        return [name for name in binaries_in(wheel) if os.fsencode(path) in archive.read(name)]


def go_levels(wheel: Path) -> dict[str, int]:
    """The GOAMD64 that each Go binary states in its build information."""
    with open_archive(wheel) as archive:
        stated = ((name, STATED_LEVEL.search(archive.read(name))) for name in binaries_in(wheel))
        return {name: int(match[1]) for name, match in stated if match}


@contextmanager
def extracted_elf_files(wheel: Path) -> Iterator[dict[str, Path]]:
    names = [name for name, magic in binaries_in(wheel).items() if magic == ELF]
    with TemporaryDirectory(dir=wheel.parent) as scratch:
        with open_archive(wheel) as archive:
            files = {name: Path(archive.extract(name, scratch)) for name in names}
        yield files


def dynamic_entries(path: Path) -> dict[str, str] | None:
    """An ELF file's `needed`, `rpath` and `runpath`, joined by colons. None if it is static."""
    with _section(path, ".dynamic") as section:
        if not hasattr(section, "iter_tags"):
            return None
        kinds, tags = ("needed", "rpath", "runpath"), list(section.iter_tags())
        found = {kind: [getattr(t, kind) for t in tags if hasattr(t, kind)] for kind in kinds}
        return {kind: ":".join(values) for kind, values in found.items() if values}


def code_digest(path: Path) -> str | None:
    """Of an ELF file's instructions alone. None for any other file."""
    with _section(path, ".text") as section:
        return hashlib.sha256(section.data()).hexdigest() if section else None


def symbol_versions(path: Path) -> list[str]:
    """Those that an ELF file needs, such as GLIBC_2.34."""
    with _section(path, ".gnu.version_r") as section:
        libraries = section.iter_versions() if hasattr(section, "iter_versions") else ()
        return [version.name for _, versions in libraries for version in versions]


@contextmanager
def _section(path: Path, name: str) -> Iterator[Any]:
    """A package's test data may be ELF in name only. It then has no sections."""
    # Imported here, so that a cached build does not wait for it.
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with path.open("rb") as file:
        try:
            section = ELFFile(file).get_section_by_name(name)
        except ELFError:
            section = None
        yield section


def replace_members(wheel: Path, target: Path, replacements: Mapping[str, Path]) -> None:
    """RECORD goes out of date, until `repack` writes a new one."""
    with open_archive(wheel) as source, ZipFile(target, "w") as archive:
        for member in source.infolist():
            path, new_member = replacements.get(member.filename), copy(member)
            new_member.file_size = path.stat().st_size if path else member.file_size
            with (
                path.open("rb") if path else source.open(member) as content,
                archive.open(new_member, "w") as written,
            ):
                shutil.copyfileobj(content, written)
