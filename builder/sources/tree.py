"""Lists, hashes and copies a source tree, without what earlier builds left in it."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tierwheel.errors import InvalidDistribution
from tierwheel.files import sha256_of
from tierwheel.wheels.name import WheelName

RECIPE_FILENAME = "tierwheel.toml"

# Objects from an earlier build would pass for up to date, and carry its flags into this tier.
_LEFTOVER = re.compile(
    r"""(.*/)?(\.git|\.hg|\.tox|\.nox|\.eggs|__pycache__|\.DS_Store|\.mesonpy-[^/]*|_skbuild)
    | (.*/)?build/(lib|(lib|temp|bdist|scripts)[.-][^/]*)
    | .*\.(o|pyd|(cpython-[^/]*|abi3)\.so)
    | dist/[^/]*\.(whl|tar\.gz)""",
    re.VERBOSE,
)
# A folder that holds one of these is an environment, a cache or a build tree.
_GENERATED = ("pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt", "meson-private")


@dataclass(frozen=True)
class Tree:
    root: Path
    # An sdist or a commit is taken whole: what it holds was put there on purpose.
    is_pristine: bool = False
    # Tierwheel's own output, where that lies inside the tree.
    outputs: Set[Path] = frozenset()

    def entries(self) -> Iterator[Path]:
        """Files, links and folders, in an order that does not depend on the file system."""
        return self._walk(self.root)

    def digest(self) -> str:
        """Covers names, contents, links and the executable bit. Dates and owners do not count."""
        digest = hashlib.sha256()
        for path in self.entries():
            if self._is_inner_link(path):
                content = f"link {path.readlink()}"
            # A recipe's settings count one by one, so that a new waiver compiles nothing.
            elif path.is_file() and path.name != RECIPE_FILENAME:
                content = f"{_mode_of(path):o} {sha256_of(path)}"
            else:
                continue
            digest.update(os.fsencode(f"{path.relative_to(self.root).as_posix()}\0{content}\0"))
        return digest.hexdigest()

    def copy_to(self, folder: Path) -> "Tree":
        """Dates are kept, because make and Cython compare them."""
        folder.mkdir(parents=True)
        for path in self.entries():
            copy = folder / path.relative_to(self.root)
            if self._is_inner_link(path):
                copy.symlink_to(path.readlink())
            elif path.is_dir():
                copy.mkdir()
            else:
                shutil.copy2(path, copy)
                copy.chmod(_mode_of(path))
        # Backends such as setuptools-scm read the version from the history.
        if (history := self.root / ".git").is_dir():
            shutil.copytree(history, folder / ".git", ignore=shutil.ignore_patterns("*.ipc"))
        elif history.is_file():
            elsewhere = self.root / history.read_text("utf-8").removeprefix("gitdir:").strip()
            (folder / ".git").write_text(f"gitdir: {elsewhere.resolve()}\n", "utf-8")
        return Tree(folder, is_pristine=True)

    def _walk(self, folder: Path) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            if path == self.root / ".git" or (not self.is_pristine and self._is_leftover(path)):
                continue
            if self._is_inner_link(path) or path.is_file():
                yield path
            elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
                yield path
                yield from self._walk(path)

    def _is_leftover(self, path: Path) -> bool:
        if _LEFTOVER.fullmatch(path.relative_to(self.root).as_posix()):
            return True
        if path.is_symlink() and path.name.startswith("bazel-"):
            return True
        if path.is_dir():
            return path in self.outputs or any((path / name).exists() for name in _GENERATED)
        with suppress(InvalidDistribution):
            if path.suffix == ".whl":
                return path.parent in self.outputs or bool(WheelName.parse(path.name).claim.tier)
        return False

    def _is_inner_link(self, path: Path) -> bool:
        """A link that leaves the tree would break in a copy, so it is followed instead."""
        return (
            path.is_symlink()
            and not path.readlink().is_absolute()
            and Path(os.path.realpath(path)).is_relative_to(self.root.resolve())
        )


def _mode_of(path: Path) -> int:
    return 0o755 if path.stat().st_mode & 0o100 else 0o644
