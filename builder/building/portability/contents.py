"""Finds the machine code in a wheel, and swaps some of its members."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from builder.audit.formats.go import STATED_LEVEL
from builder.elf import Elf, read_elf
from tierwheel.wheels.archive import open_archive

_ELF = b"\x7fELF"
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
_FAT_MACH_O = b"\xca\xfe\xba\xbe"  # Java's class files start with this too.
_PE_SUFFIXES = (".pyd", ".dll", ".exe")
_MODULE = re.compile(r"(?P<name>(\w+/)*\w+)(?P<tag>\.(cp\w+-[\w-]+|abi3))?\.(so|pyd)")


def binaries_in(wheel: Path) -> dict[str, bytes]:
    """Each binary's name, and its first four bytes."""
    binaries = {}
    with open_archive(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                magic = member.read(4)
            if (
                magic in (_ELF, *_MACH_O)
                or (magic == _FAT_MACH_O and not name.endswith(".class"))
                or (magic.startswith(b"MZ") and name.lower().endswith(_PE_SUFFIXES))
            ):
                binaries[name] = magic
    return binaries


def binaries_holding(wheel: Path, text: Path | str) -> list[str]:
    with open_archive(wheel) as archive:
        return [name for name in binaries_in(wheel) if os.fsencode(text) in archive.read(name)]


def go_levels(wheel: Path) -> dict[str, int]:
    """The GOAMD64 that each Go binary states in its build information."""
    with open_archive(wheel) as archive:
        stated = ((name, STATED_LEVEL.search(archive.read(name))) for name in binaries_in(wheel))
        return {name: int(match[1]) for name, match in stated if match}


def installed_path(member: str) -> str | None:
    """Below site-packages. None for a script, a header or other data."""
    path = re.sub(r"^[^/]+\.data/(platlib|purelib)/", "", member)
    return None if re.match(r"[^/]+\.data/", path) else path


def modules_in(wheel: Path) -> dict[str, str]:
    """The installed path of each compiled module, by the name that imports it."""
    modules = {}
    with open_archive(wheel) as archive:
        for member in binaries_in(wheel):
            if match := _MODULE.fullmatch(installed_path(member) or ""):
                name = match["name"].removesuffix("/__init__").replace("/", ".")
                # With no tag in its name, it may be a library that is not for importing.
                initialiser = f"PyInit_{name.rpartition('.')[2]}".encode()
                if match["tag"] or initialiser in archive.read(member):
                    modules[name] = match[0]
    return modules


@contextmanager
def elf_files(wheel: Path) -> Iterator[dict[str, Elf]]:
    """Unpacked. A package's test data may be ELF in name only, and is left out."""
    names = [name for name, magic in binaries_in(wheel).items() if magic == _ELF]
    with TemporaryDirectory(dir=wheel.parent) as scratch:
        with open_archive(wheel) as archive:
            paths = {name: Path(archive.extract(name, scratch)) for name in names}
        yield {name: elf for name, path in paths.items() if (elf := read_elf(path))}


def code_digest(elf: Elf) -> str:
    """Of its instructions alone."""
    return hashlib.sha256(elf.data(".text")).hexdigest()


def code_digests(wheel: Path) -> dict[str, str]:
    with elf_files(wheel) as files:
        return {name: code_digest(elf) for name, elf in files.items()}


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
