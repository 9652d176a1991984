"""The libraries that a stock wheel's modules need, and the conda-forge packages with their headers.

A rebuilt module links stock's own copy of a library wherever the headers are for that ABI. It then
gives the same answers, and shares the library's state with the other modules.
"""

import json
import re
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from builder.elf import Elf, without_hash
from builder.inputs.stock.modules import StockModules, is_bundled
from tierwheel.errors import TierwheelError
from tierwheel.wheels.archive import open_archive, read_member
from tierwheel.wheels.metadata import MAX_METADATA_BYTES

# By the name that -l takes.
_PACKAGES = {
    **{name: f"lib{name}" for name in ("avif", "curl", "ffi", "pq", "sodium", "tiff", "xcb")},
    **{name: name for name in ("freetype", "gmp", "gsl", "harfbuzz", "hdf5", "lcms2", "mpfr")},
    **{name: name for name in ("geos", "openblas", "proj", "snappy", "yaml", "zstd")},
    **dict.fromkeys(("webp", "webpmux", "webpdemux"), "libwebp"),
    **dict.fromkeys(("ssl", "crypto"), "openssl"),
    "bz2": "bzip2",
    "geos_c": "geos",
    "hdf5_hl": "hdf5",
    "jpeg": "libjpeg-turbo",
    "lz4": "lz4-c",
    "lzma": "xz",
    "openjp2": "openjpeg",
    "png16": "libpng",
    "xml2": "libxml2-devel",
    "xslt": "libxslt",
    "z": "zlib",
    "zmq": "zeromq",
}
# These only tell whose headers built a module. Stock's calls the host's zlib, as ours does.
HEADER_FLAGS = {"PIL._imaging.HAVE_ZLIBNG"}
# A build needs these to begin, but the functions of stock's copy have other names.
_STAND_INS = {"scipy_openblas": "openblas"}
# Every link gets these as it needs them.
_SYSTEM = re.compile(r"c|m|dl|rt|util|pthread|mvec|gcc_s|stdc\+\+|ld-linux.*|c\.musl.*")
# The compiler has their headers.
_RUNTIMES = ("gomp", "gfortran", "quadmath", "atomic")


class CannotFit(TierwheelError):
    """A module cannot be rebuilt so that it works among the stock ones."""


class NeverLinked(CannotFit):
    """The project's build makes it in a way that no wrapper sees."""


def link_name(library: str) -> str:
    """`jpeg` for libjpeg-6dc8d115.so.62.4.0."""
    return re.sub(r"^lib|\.so(\.\d+)*$", "", without_hash(library))


def needs_of(module: Elf) -> dict[str, str]:
    """As it names them, by their link names."""
    named = {link_name(library): library for library in module.needed}
    return {name: library for name, library in named.items() if not _SYSTEM.fullmatch(name)}


def without_headers(module: Elf) -> list[str]:
    """The link names of the bundled libraries that it needs, and that no known package has."""
    bundled = (name for name, library in needs_of(module).items() if is_bundled(library))
    return [name for name in bundled if name not in (*_PACKAGES, *_RUNTIMES)]


def name_in(spec: str) -> str:
    """`libwebp` for libwebp>=1.5, whether that is for conda or for pip."""
    return re.split(r"[^\w.-]", spec)[0].lower()


def conda_specs(stock: StockModules, named: Sequence[str]) -> tuple[str, ...]:
    """`named`, and those of every module: a build looks for all its libraries before it starts."""
    modules = [*stock.neighbours.values(), *(stock.binaries[name] for name in stock.chosen)]
    packages = {
        (_PACKAGES | _STAND_INS).get(name) for module in modules for name in needs_of(module)
    }
    packages -= {None, *map(name_in, named)}
    versions = dict(_stated_versions(stock))
    # Newer headers could name functions that stock's copy lacks.
    specs = (f"{p}<={versions[p]}" if p in versions else str(p) for p in packages)
    return (*named, *sorted(specs))


def providers(stock: StockModules, fetched: Path | None) -> dict[str, Path]:
    """By link name, the files to link in place of those in `fetched`, a folder of libraries."""
    found, own = {}, {Path(name).name for name in (*stock.chosen, *stock.neighbours)}
    for module in stock.chosen:
        for name, library in needs_of(stock.binaries[module]).items():
            copy = stock.carried(library)
            if library not in own and name not in _RUNTIMES:
                theirs = fetched / f"lib{name}.so" if fetched else Path(name)
                if not fetched or not theirs.exists():
                    raise CannotFit(
                        f"{module} needs lib{name}, and no package with its headers is known. "
                        "Name its conda-forge package in a recipe's 'libraries'"
                    )
                if _abi(theirs.resolve().name) != _abi(library):
                    _check_unshared(stock, module, library)
                    continue
            found[name] = copy.path if copy else _on_this_host(module, library)
    return found


def _abi(library: str) -> str:
    return library.partition(".so.")[2].partition(".")[0]


def _check_unshared(stock: StockModules, module: str, library: str) -> None:
    if others := [name for name, elf in stock.neighbours.items() if library in elf.needed]:
        raise CannotFit(
            f"{module} would get another copy of lib{link_name(library)} than "
            f"{', '.join(others[:5])}, and they may share its state. Rebuild those too"
        )


def _on_this_host(module: str, library: str) -> Path:
    folders = (f"lib/{sysconfig.get_config_var('MULTIARCH')}", "lib64", "lib")
    for path in (Path("/usr", folder, library) for folder in folders):
        if path.exists():
            return path
    raise CannotFit(f"{module} needs the system's {library}, which this host lacks. Install it")


def _stated_versions(stock: StockModules) -> Iterator[tuple[str, str]]:
    """By package, from the wheel's bills of materials, where a name may read `a / b`."""
    with open_archive(stock.wheel) as archive:
        for name in (each for each in archive.namelist() if ".dist-info/sboms/" in each):
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                bill = json.loads(read_member(archive, name, MAX_METADATA_BYTES))
                for part in bill["components"]:
                    if re.fullmatch(r"\d+(\.\d+)+", version := part.get("version") or ""):
                        yield from ((word, version) for word in part["name"].lower().split(" / "))
