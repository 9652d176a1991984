"""Gets a source onto this machine. What was fetched once stays in the cache."""

import functools
from collections.abc import Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import assert_never

from builder.cache import filled_once
from builder.inputs.sources import git
from builder.inputs.sources.locations import Download, Folder, Git, Location, Sdist
from builder.inputs.sources.tree import Tree
from builder.inputs.sources.unpack import unpack_sdist
from tierwheel.console import printable, progress
from tierwheel.files import sha256_of
from tierwheel.python.pip_settings import read_pip_settings

_say_once = functools.cache(progress)


@dataclass(frozen=True)
class Source:
    tree: Tree
    sha256: str
    # Goes into the marker, so it names no path of this machine.
    description: str
    # What else a backend may read: the state of the version control.
    history: str = ""


def fetch(location: Location, cache: Path, outputs: Set[Path] = frozenset()) -> Source:
    match location:
        case Folder(path):
            return _from_folder(Tree(path.resolve(), outputs=location.outputs | outputs))
        case Sdist(path):
            return _from_sdist(path, cache)
        case Download():
            return _from_sdist(_download(location, cache), cache)
        case Git():
            return _from_git(location, cache)
        case _:
            assert_never(location)


def _from_folder(tree: Tree) -> Source:
    if repository := git.repository_of(tree.root):
        files = git.tracked_files(repository)
        tree = replace(tree, tracked=frozenset(files).union(*(file.parents for file in files)))
        if repository != tree.root and tree.looks_outside():
            tree = replace(tree, repository=repository)
    if modules := [path.name for path in tree.compiled_leftovers()]:
        _say_once(
            f"{tree.root.name}: leaving out what looks like an earlier build's work: "
            f"{printable(', '.join(modules))}. If it is source, track it with git"
        )
    return Source(tree, tree.digest(), "folder", git.describe(tree.repository or tree.root))


def _from_sdist(sdist: Path, cache: Path) -> Source:
    sha256 = sha256_of(sdist)
    folder = filled_once(cache, sha256, lambda draft: unpack_sdist(sdist, draft))
    entries = list(folder.iterdir())
    root = entries[0] if len(entries) == 1 and entries[0].is_dir() else folder
    return Source(Tree(root, is_pristine=True), sha256, sdist.name)


def _download(location: Download, cache: Path) -> Path:
    def fill(draft: Path) -> None:
        from builder.inputs.sources.download import (
            download_sdist,  # A cached build need not load it.
        )

        progress(f"{location.name}: downloading {location}")
        draft.mkdir()
        download_sdist(location, draft)

    # Only a pin means the same file tomorrow.
    key = f"{location} {pip_places()}"
    if locked := location.locked:
        key += f" {locked.index} {sorted(locked.hashes)}"
    folder = filled_once(cache, key, fill, refresh=not location.is_pinned)
    return next(folder.iterdir())


def pip_places() -> list[str | None]:
    """Where pip looks, and so a part of the key of whatever was found there."""
    settings = read_pip_settings(downloading=True)
    return [settings.get(key) for key in ("index-url", "extra-index-url", "find-links")]


def _from_git(location: Git, cache: Path) -> Source:
    commit = git.resolve_commit(location)

    def fill(draft: Path) -> None:
        progress(f"{location.name}: fetching {location}")
        draft.mkdir()
        git.check_out(location, commit, draft / "tree")
        (draft / "sha256").write_text(Tree(draft / "tree", is_pristine=True).digest())

    folder = filled_once(cache, f"{commit} {location.ref}", fill)
    origin = "git" if location.url.startswith("file:") else printable(f"git+{location.url}")
    tree = Tree(folder / "tree", is_pristine=True)
    return Source(tree, (folder / "sha256").read_text(), f"{origin}@{commit}", location.ref)
