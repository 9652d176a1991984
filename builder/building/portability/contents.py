"""Finds the machine code in a wheel, and swaps some of its members."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile

from builder.audit.formats.go import STATED_LEVEL
from builder.audit.formats.recognise import HEAD_BYTES, format_of
from builder.elf import Elf, read_elf
from tierwheel.wheels.archive import open_archive

_MODULE = re.compile(r"(?P<name>(\w+/)*\w+)(?P<tag>\.(cp\w+-[\w-]+|abi3))?\.(so|pyd)")


def binaries_in(wheel: Path) -> dict[str, str]:
    """Each binary's name, and its format."""
    binaries = {}
    with open_archive(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                # Its name is left out, since that alone makes no binary of it.
                if kind := format_of("", member.read(HEAD_BYTES)):
                    binaries[name] = kind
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
def elf_files(wheel: Path, only: Sequence[str] = ()) -> Iterator[dict[str, Elf]]:
    """Unpacked. A package's test data may be ELF in name only, and is left out."""
    names = only or [name for name, kind in binaries_in(wheel).items() if kind == "ELF"]
    with TemporaryDirectory(dir=wheel.parent) as scratch:
        with open_archive(wheel) as archive:
            paths = {name: Path(archive.extract(name, scratch)) for name in names}
        yield {name: elf for name, path in paths.items() if (elf := read_elf(path))}


def code_digest(elf: Elf) -> str:
    """Of its instructions alone."""
    return hashlib.sha256(elf.data(".text")).hexdigest()


def code_digests(wheel: Path, only: Sequence[str] = ()) -> dict[str, str]:
    with elf_files(wheel, only) as files:
        return {name: code_digest(elf) for name, elf in files.items()}


def replace_members(wheel: Path, replacements: Mapping[str, Path]) -> None:
    """Its RECORD is out of date, and it holds their old bytes too, until `repack` writes it."""
    with ZipFile(wheel, "a") as archive:
        for name, path in replacements.items():
            archive.filelist.remove(replaced := archive.NameToInfo.pop(name))
            archive.writestr(replaced, path.read_bytes(), ZIP_DEFLATED, 1)
