"""Adds to a wheel the licences and a bill of the fetched packages whose code it carries."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from zipfile import ZipFile, ZipInfo

from builder.elf import is_copied, without_hash
from builder.inputs.stock.libraries import name_in
from builder.toolchain.prefixes import CondaPackage, Prefix
from tierwheel.wheels.reader import read_unchecked

# The folders and files of a dist-info that this adds.
ADDED_RECORDS = re.compile(r"[^/]+\.dist-info/(licenses/conda-forge/|sboms/tierwheel\.)")
_NOTICE = "This wheel holds code of these conda-forge packages. Their sources are named there.\n\n"


def add_licences(wheel: Path, prefixes: Sequence[Prefix], named: Sequence[str]) -> None:
    """A library that the recipe names always counts, as it may be headers or an archive alone."""
    dist_info = read_unchecked(wheel).dist_info
    folder = f"{dist_info}/licenses/conda-forge"
    with ZipFile(wheel, "a") as archive:
        notice, parts = "", []
        for prefix, package in _carried(prefixes, archive.namelist(), named):
            notice += f"{package.exact}: {package.licence}\n"
            purl = f"pkg:conda/{package.name}@{package.version}?channel=conda-forge"
            parts.append(
                {"type": "library", "name": package.name, "version": package.version, "purl": purl}
            )
            for name, path in prefix.licence_files(package).items():
                archive.writestr(ZipInfo(f"{folder}/{package.name}/{name}"), path.read_bytes())
        if notice:
            archive.writestr(ZipInfo(f"{folder}/NOTICE"), _NOTICE + notice)
            bill = {"bomFormat": "CycloneDX", "specVersion": "1.4", "components": parts}
            archive.writestr(ZipInfo(f"{dist_info}/sboms/tierwheel.cdx.json"), json.dumps(bill))


def _carried(
    prefixes: Sequence[Prefix], members: Sequence[str], named: Sequence[str]
) -> Iterable[tuple[Prefix, CondaPackage]]:
    def file_names(paths: Iterable[str]) -> set[str]:
        return {without_hash(PurePosixPath(path).name) for path in paths}

    copied = file_names(filter(is_copied, members))
    carried: dict[str, tuple[Prefix, CondaPackage]] = {}
    for prefix in prefixes:
        for package in prefix.packages:
            if package.name in map(name_in, named) or file_names(package.files) & copied:
                carried.setdefault(package.name, (prefix, package))
    return carried.values()
