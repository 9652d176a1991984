"""Lists, hashes and copies a source tree, without what earlier builds left in it."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from builder.inputs.sources import git
from tierwheel.errors import InvalidDistribution
from tierwheel.files import sha256_of
from tierwheel.wheels.name import WheelName

RECIPE_FILENAME = "tierwheel.toml"

# Objects from an earlier build would pass for up to date, and carry its flags into this tier.
_LEFTOVER = re.compile(
    r"""(.*/)?(\.git|\.hg|\.tox|\.nox|\.eggs|__pycache__|\.DS_Store|\.mesonpy-[^/]*|_skbuild)
    | (.*/)?build/(lib|(lib|temp|bdist|scripts)[.-][^/]*)
    | dist/[^/]*\.(whl|tar\.gz)""",
    re.VERBOSE,
)
_BUILT_IN_PLACE = re.compile(r".*\.(o|pyd|(cpython-.*|abi3)\.so)")
# A folder that holds one of these is an environment, a cache or a build tree.
_GENERATED = ("pyvenv.cfg", "CACHEDIR.TAG", "CMakeCache.txt", "meson-private")
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "meson.build", "CMakeLists.txt")
_READS_HISTORY = re.compile(
    rb"""scm\b|\bvcs\b|versioneer|versioningit|dynamic.versioning|\bpbr\b|git.version"""
    rb"""|["']git["' ]|\bgit describe|GIT_EXECUTABLE"""
)
_WAY_UP = rb"""(?<![\w.])(\.\./){%d}\.\.["'/]"""
# These may have no source, so they stay. Their copies are dated so that make rebuilds what it can.
_COMPILED = (".a", ".o", ".so", ".lo", ".la", ".lib", ".obj")
# 1980-01-03, which a zip archive can hold in every time zone.
_LONG_AGO = 315_705_600


@dataclass(frozen=True)
class Tree:
    root: Path
    # An sdist or a commit is taken whole: what it holds was put there on purpose.
    is_pristine: bool = False
    # Tierwheel's own output, where that lies inside the tree.
    outputs: Set[Path] = frozenset()
    # The top of the git repository around it, if its build looks that far.
    repository: Path | None = None
    # The files that git tracks, and their folders. They are source, whatever they look like.
    tracked: Set[Path] = frozenset()

    @property
    def prefix(self) -> Path:
        """The way from the top of a copy to the root."""
        return self.root.relative_to(self._top)

    @property
    def _top(self) -> Path:
        return self.repository or self.root

    def entries(self) -> Iterator[Path]:
        """Files, links and folders, in an order that does not depend on the file system."""
        return self._walk(self.root)

    def compiled_leftovers(self) -> Iterator[Path]:
        """Those among the source's own files, which could also be prebuilt parts of it."""
        for folder in (self.root, *filter(Path.is_dir, self.entries())):
            for path in sorted(folder.iterdir()):
                if _BUILT_IN_PLACE.fullmatch(path.name) and self._is_leftover(path):
                    yield path

    def looks_outside(self) -> bool:
        """Whether its build files speak of git, or of a folder above the root."""
        for path in self.entries():
            if path.name in _BUILD_FILES and path.is_file():
                text, depth = path.read_bytes(), len(path.relative_to(self.root).parts)
                if _READS_HISTORY.search(text) or re.search(_WAY_UP % (depth - 1), text):
                    return True
        return False

    def digest(self) -> str:
        """Covers names, contents, links and the executable bit. Dates and owners do not count."""
        digest = hashlib.sha256()
        for path in self._all_entries():
            if self._is_inner_link(path):
                content = f"link {path.readlink()}"
            # A recipe's settings count one by one, so that a new waiver compiles nothing.
            elif path.is_file() and path.name != RECIPE_FILENAME:
                content = f"{_mode_of(path):o} {sha256_of(path)}"
            else:
                continue
            digest.update(os.fsencode(f"{path.relative_to(self._top).as_posix()}\0{content}\0"))
        # Two folders of one repository have the same files around them.
        digest.update(os.fsencode("/".join(self.prefix.parts)))
        return digest.hexdigest()

    def copy_to(self, folder: Path) -> "Tree":
        """Dates are kept, because make and Cython compare them."""
        (folder / self.prefix).mkdir(parents=True)
        for path in self._all_entries():
            copy = folder / path.relative_to(self._top)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if self._is_inner_link(path):
                copy.symlink_to(path.readlink())
            elif path.is_dir():
                copy.mkdir(exist_ok=True)
            else:
                shutil.copy2(path, copy)
                copy.chmod(_mode_of(path))
                if path.suffix in _COMPILED:
                    os.utime(copy, (_LONG_AGO, _LONG_AGO))
        # Backends such as setuptools-scm read the version from the history.
        if (history := self._top / ".git").is_dir():
            shutil.copytree(history, folder / ".git", ignore=shutil.ignore_patterns("*.ipc"))
        elif history.is_file():
            elsewhere = self._top / history.read_text("utf-8").removeprefix("gitdir:").strip()
            (folder / ".git").write_text(f"gitdir: {elsewhere.resolve()}\n", "utf-8")
        return Tree(folder / self.prefix, is_pristine=True, repository=self.repository and folder)

    def _all_entries(self) -> Iterator[Path]:
        """With the repository's other files: git would take their absence for an edit."""
        if self.is_pristine:
            yield from self._walk(self._top)
            return
        yield from self.entries()
        for path in git.tracked_files(self.repository) if self.repository else ():
            if not path.is_relative_to(self.root) and (self._is_inner_link(path) or path.exists()):
                yield path

    def _walk(self, folder: Path) -> Iterator[Path]:
        for path in sorted(folder.iterdir()):
            if path == self._top / ".git" or (not self.is_pristine and self._is_leftover(path)):
                continue
            if self._is_inner_link(path) or path.is_file():
                yield path
            elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
                yield path
                yield from self._walk(path)

    def _is_leftover(self, path: Path) -> bool:
        if path in self.tracked and path not in self.outputs:
            return False
        name = path.relative_to(self.root).as_posix()
        if _LEFTOVER.fullmatch(name) or _BUILT_IN_PLACE.fullmatch(path.name):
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
        if not path.is_symlink():
            return False
        if not path.is_relative_to(self.root):
            return True  # git tracks it as a link.
        is_inside = Path(os.path.realpath(path)).is_relative_to(self.root.resolve())
        return is_inside and not path.readlink().is_absolute()


def _mode_of(path: Path) -> int:
    return 0o755 if path.stat().st_mode & 0o100 else 0o644
