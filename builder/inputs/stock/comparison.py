"""What a wheel lacks that the stock wheel has. Nothing is executed."""

import configparser
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from zipfile import ZipFile

from packaging.requirements import Requirement

from builder.elf import read_elf
from tierwheel.wheels.archive import open_archive, read_member
from tierwheel.wheels.marker import Lack, StockRecord
from tierwheel.wheels.metadata import MAX_METADATA_BYTES
from tierwheel.wheels.reader import Wheel

# Its path, then what may differ between two builds: a hash, the ABI, a version.
_BINARY = re.compile(
    r"(.+?)(-[0-9a-f]{6,32})*(\.[^./]+)?(\.\d+)*\.(so(\.\d+)*|pyd|dll|dylib)", re.IGNORECASE
)
# Folders, bytecode, and the libraries that auditwheel, delocate and delvewheel copied in.
_RIGHTLY_DIFFERS = re.compile(r"(^|/)$|\.pyc$|\.(libs|dylibs)/")


def compare(wheel: Wheel, stock: Wheel, waivers: Mapping[str, str]) -> StockRecord:
    """`waivers` give the reason for each thing that may be missing."""
    ours, theirs = _offered_by(wheel), _offered_by(stock)
    lacking = {key: theirs[key] for key in theirs.keys() - ours.keys()}
    # What stock links to may now be linked statically. What it opens by path is still missed.
    linked = _linked_names(stock) if any(kind == Lack.COMPILED for kind, _ in lacking) else set()
    lacks = (
        _waived(Lack(kind, name), waivers)
        for (kind, name), member in lacking.items()
        if PurePosixPath(member).name not in linked
    )
    worst_first = sorted(lacks, key=lambda each: (bool(each.waiver), not each.is_module, str(each)))
    return StockRecord(stock.name.filename, tuple(worst_first))


def _waived(lack: Lack, waivers: Mapping[str, str]) -> Lack:
    """A module may also be named by its last part."""
    short_name = lack.name.rpartition(".")[2] if lack.is_module else lack.name
    return replace(lack, waiver=waivers.get(lack.name) or waivers.get(short_name))


def _offered_by(wheel: Wheel) -> dict[tuple[str, str], str]:
    """The kind and name of each thing, with the member that it is, if it is one."""
    with open_archive(wheel.path) as archive:
        found = dict(_members(archive, wheel))
        found |= {("entry point", name): "" for name in _entry_points(archive, wheel)}
    found |= {("extra", extra): "" for extra in wheel.metadata.extras}
    return found | {("dependency", _dependency(line)): "" for line in wheel.metadata.requires_dist}


def _members(archive: ZipFile, wheel: Wheel) -> Iterator[tuple[tuple[str, str], str]]:
    for member in archive.namelist():
        # As it is installed: the name of the .data folder has the project's spelling in it.
        path = re.sub(r"^[^/]+\.data/((plat|pure)lib/)?", "", member)
        binary = _BINARY.fullmatch(path)
        if member.startswith(f"{wheel.dist_info}/") or _RIGHTLY_DIFFERS.search(path):
            continue
        if binary:
            yield (Lack.COMPILED, binary[1].replace("/", ".")), member
        elif path.endswith(".py"):
            name = path.removesuffix(".py").removesuffix("/__init__")
            yield (Lack.MODULE, name.replace("/", ".")), member
        else:
            yield ("data file", path), member


def _entry_points(archive: ZipFile, wheel: Wheel) -> list[str]:
    member, parser = (
        f"{wheel.dist_info}/entry_points.txt",
        configparser.RawConfigParser(strict=False),
    )
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    if member in archive.namelist():
        text = read_member(archive, member, MAX_METADATA_BYTES).decode("utf-8-sig", "replace")
        with suppress(configparser.Error):  # Then no installer makes them either.
            parser.read_string(text)
    return [f"{name} ({group})" for group in parser.sections() for name in parser[group]]


def _dependency(line: str) -> str:
    """Two backends may spell its versions and conditions differently."""
    extra = re.search(r"""extra == ["']([^"']+)""", line)
    return Requirement(line).name + (f" (for the extra {extra[1]})" if extra else "")


def _linked_names(wheel: Wheel) -> set[str]:
    with open_archive(wheel.path) as archive, tempfile.TemporaryDirectory() as scratch:
        binaries = filter(_BINARY.fullmatch, archive.namelist())
        files = (read_elf(Path(archive.extract(member, scratch))) for member in binaries)
        return {name for elf in files if elf for name in elf.needed}


def summary(record: StockRecord) -> str | None:
    """One line on what is not waived."""
    names = [str(lack) for lack in record.lacks if not lack.waiver]
    more = f", and {len(names) - 8} more" if names[8:] else ""
    return f"it lacks what {record.file} has: {', '.join(names[:8])}{more}" if names else None
