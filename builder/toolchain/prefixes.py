"""A folder of installed conda-forge packages: what it holds, and who owns each file."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

# Packages have their folder written into their files, and some of those end up in wheels. So they
# all get this one, which does not exist, and which only root could make on a host.
FIXED_PREFIX = "/opt/tierwheel"
LICENCES = "conda-licences"


@dataclass(frozen=True)
class CondaPackage:
    # Its name, version and build, as in libwebp-1.6.0-hb3daedd_2.
    exact: str
    name: str
    version: str
    licence: str
    depends: Sequence[str]
    files: Sequence[str]
    # Those text files that hold the prefix.
    scripts: Sequence[str]


@dataclass(frozen=True)
class Prefix:
    folder: Path

    @property
    def exact_names(self) -> list[str]:
        return sorted(record.stem for record in self.folder.glob("conda-meta/*.json"))

    @cached_property
    def packages(self) -> list[CondaPackage]:
        return list(map(self._read, self.exact_names))

    def copy_to(self, target: Path) -> None:
        """In the copy, pkg-config's and CMake's files say where the libraries really are."""
        shutil.copytree(self.folder, target, symlinks=True)
        for path in (target / name for package in self.packages for name in package.scripts):
            path.write_bytes(path.read_bytes().replace(FIXED_PREFIX.encode(), os.fsencode(target)))

    def licence_files(self, package: CondaPackage) -> dict[str, Path]:
        """By their names. A project that is split in several packages may have them in one."""
        relatives = [
            other
            for other in self.packages
            if other.version == package.version and package.name in other.depends
        ]
        for owner in (package, *relatives):
            top = self.folder / LICENCES / owner.exact
            files = {str(path.relative_to(top)): path for path in top.rglob("*") if path.is_file()}
            installed = (name for name in owner.files if name.startswith("share/licenses/"))
            if files := files | {Path(name).name: self.folder / name for name in installed}:
                return files
        return {}

    def _read(self, exact: str) -> CondaPackage:
        record = json.loads((self.folder / "conda-meta" / f"{exact}.json").read_bytes())
        paths = record["paths_data"]["paths"]
        return CondaPackage(
            exact,
            record["name"],
            record["version"],
            record.get("license", "not stated"),
            [spec.split()[0] for spec in record["depends"]],
            record["files"],
            [p["_path"] for p in paths if p.get("prefix_placeholder") and p["file_mode"] == "text"],
        )
