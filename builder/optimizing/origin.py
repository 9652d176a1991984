"""Whether an sdist on pip's indexes is the source of what is installed.

Anyone can take a private project's name on a public index, and its build would run here.
"""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from builder.dist import LocalFile
from builder.elf import read_elf
from builder.inputs.sources.fetch import Source
from builder.inputs.stock.finding import StockFinder
from builder.optimizing.packages import InstalledPackage
from tierwheel.errors import TierwheelError
from tierwheel.files import sha256_of
from tierwheel.ranking import ListedFile
from tierwheel.wheels.archive import open_archive
from tierwheel.wheels.marker import MARKER_FILENAME

# Of the installed Python code or of the C functions. The build may generate the rest.
_FOUND_IN_SOURCE = 0.25


class Skipped(TierwheelError):
    """A package is not worth a build. The message is the reason."""


class Stranger(Skipped):
    def __str__(self) -> str:
        return f"the one on pip's indexes may be another's project: {self.args[0]}"


def public_wheel_of(
    package: InstalledPackage, source: Source, listed: Sequence[ListedFile], scratch: Path
) -> LocalFile | None:
    """None where the package was compiled from that sdist. Raises if nothing ties the two."""
    # A marker states the sdist that a tier came from, and pip the one that it was given.
    records = [
        package.distribution.read_text(name) for name in (MARKER_FILENAME, "direct_url.json")
    ]
    if any(source.sha256 in (record or "") for record in records):
        return None
    python_code = _python_code_found(package, source)
    if python_code is False:
        raise Stranger("its sdist does not hold the installed Python code")
    for file in listed:
        if file.is_stock and file.name.is_wheel and file.name.tags == package.tags:
            if _holds_libraries_of(package, wheel := StockFinder().fetch(file, scratch)):
                return wheel
            raise Stranger("its wheel is not the installed one")
    if not all(tag.platform.startswith("linux_") for tag in package.tags):
        raise Stranger("the installed wheel is not among its files")
    functions = _functions_found(package, source)
    if functions is False or not (python_code or functions):
        raise Stranger("nothing shows that the installed code was compiled from its sdist")
    return None


def _holds_libraries_of(package: InstalledPackage, wheel: LocalFile) -> bool:
    with open_archive(wheel.path) as archive, tempfile.TemporaryDirectory() as scratch:
        names = {library.name for library in package.libraries}
        members = (name for name in archive.namelist() if name.rpartition("/")[2] in names)
        theirs = {sha256_of(Path(archive.extract(name, scratch))) for name in members}
    return theirs >= set(map(sha256_of, package.libraries))


def _python_code_found(package: InstalledPackage, source: Source) -> bool | None:
    """None where there is none to go by."""
    theirs = {sha256_of(p) for p in source.tree.entries() if p.suffix == ".py" and p.is_file()}
    sizes = {p: p.stat().st_size for p in package.files if p.suffix == ".py" and p.is_file()}
    found = sum(size for path, size in sizes.items() if sha256_of(path) in theirs)
    return found >= _FOUND_IN_SOURCE * sum(sizes.values()) if any(sizes.values()) else None


def _functions_found(package: InstalledPackage, source: Source) -> bool | None:
    """A library that was compiled here still names its C functions. None where it names none."""
    libraries = filter(None, map(read_elf, package.libraries))
    names = {name for library in libraries for name in library.functions}
    # Others are the compiler's own, mangled, generated, or follow from the module's name.
    names = {name.partition(".")[0] for name in names if not name.startswith(("_", "PyInit_"))}
    missing = set(names)
    for path in filter(Path.is_file, source.tree.entries()) if names else ():
        missing -= set(re.findall(r"\w+", path.read_bytes().decode("latin-1")))
    return 1 - len(missing) / len(names) >= _FOUND_IN_SOURCE if names else None
