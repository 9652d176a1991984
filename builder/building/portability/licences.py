"""Adds to a wheel the licences of the fetched packages whose code it carries."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from zipfile import ZipFile, ZipInfo

from builder.toolchain.prefixes import CondaPackage, Prefix
from tierwheel.wheels.reader import read_wheel

# auditwheel makes libwebp.so.7 into pkg.libs/libwebp-51b0b3f7.so.7.
COPIED_LIBRARY = re.compile(r"[^/]+\.libs/(.+)-[0-9a-f]{8}(\..+)")
_NOTICE = "This wheel holds code of these conda-forge packages. Their sources are named there.\n\n"


def add_licences(wheel: Path, prefixes: Sequence[Prefix], named: Sequence[str]) -> None:
    """A library that the recipe names always counts, as it may be headers or an archive alone."""
    folder = f"{read_wheel(wheel).dist_info}/licenses/conda-forge"
    with ZipFile(wheel, "a") as archive:
        copied = {
            m[1] + m[2] for name in archive.namelist() if (m := COPIED_LIBRARY.fullmatch(name))
        }
        notice = ""
        for prefix, package in _carried(prefixes, copied, named):
            notice += f"{package.exact}: {package.licence}\n"
            for name, path in prefix.licence_files(package).items():
                archive.writestr(ZipInfo(f"{folder}/{package.name}/{name}"), path.read_bytes())
        if notice:
            archive.writestr(ZipInfo(f"{folder}/NOTICE"), _NOTICE + notice)


def _carried(
    prefixes: Sequence[Prefix], copied: set[str], named: Sequence[str]
) -> Iterator[tuple[Prefix, CondaPackage]]:
    names = {re.split(r"[^\w.-]", spec)[0].lower() for spec in named}
    seen = set()
    for prefix in prefixes:
        for package in prefix.packages:
            files = {PurePosixPath(name).name for name in package.files}
            if package.name not in seen and (package.name in names or files & copied):
                seen.add(package.name)
                yield prefix, package
