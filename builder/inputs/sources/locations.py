"""Tells a folder, an sdist, a requirement and a git URL apart, as people type them."""

# ruff: noqa: PTH111, PTH112, PTH113 (pathlib raises on text that cannot be a path)
import os
import re
import tomllib
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from tierwheel.errors import UsageError
from tierwheel.locks.model import LockedPackage

SDIST_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")


@dataclass(frozen=True)
class Folder:
    path: Path
    # Tierwheel's own, where they lie inside it.
    outputs: frozenset[Path] = frozenset()

    @property
    def name(self) -> str:
        return declared_release(self.path)[0] or self.path.name

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Sdist:
    path: Path

    @property
    def name(self) -> str:
        return _project_in(self.path.name)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class Download:
    """An sdist on an index, or at the requirement's own URL."""

    requirement: Requirement
    # Then only that very release will do, and not another index's of the same name.
    locked: LockedPackage | None = None

    @property
    def name(self) -> str:
        return self.requirement.name

    @property
    def is_pinned(self) -> bool:
        exact = (
            s.operator in ("==", "===") and "*" not in s.version for s in self.requirement.specifier
        )
        return any(exact) or "#sha256=" in (self.requirement.url or "")

    def __str__(self) -> str:
        return str(self.requirement)


@dataclass(frozen=True)
class Git:
    url: str
    ref: str

    @property
    def name(self) -> str:
        return re.split(r"[/:]", self.url.rstrip("/"))[-1].removesuffix(".git")

    def __str__(self) -> str:
        return f"git+{self.url}@{self.ref}"


Location = Folder | Sdist | Download | Git


def parse_location(typed: str, base: Path, ref: str | None = None) -> Location:
    """Relative paths start at `base`. A folder there wins over a project of the same name."""
    url = re.sub(r"^[\w.-]+\s*@\s*(?=git\+)", "", typed)
    if re.match(r"git\+\w+://|git://|git@|\w+://.*\.git(@.+)?/?$", url):
        return _git(url.removeprefix("git+"), ref)
    if ref is not None:
        raise UsageError(f"'ref' needs a git URL such as git+https://host/repo, not {typed!r}")
    if typed.lower().endswith(".whl"):
        raise UsageError(f"{typed} is built already. Give it a tier with `tierwheel adopt`")
    if re.match(r"(https?|file)://", typed):
        filename = re.split(r"[?#]", typed)[0].rpartition("/")[2]
        if not filename.lower().endswith(SDIST_SUFFIXES):
            raise UsageError(f"{typed} names no sdist. For a git repository, start it with git+")
        typed = f"{_project_in(filename)} @ {typed}"
    elif os.path.isdir(path := Path(os.path.realpath(base / os.path.expanduser(typed)))):
        return Folder(path)
    elif os.path.isfile(path) and path.name.lower().endswith(SDIST_SUFFIXES):
        return Sdist(path)
    elif os.path.isfile(path) and path.suffix:
        raise UsageError(f"{typed} is not an sdist or a recipe. Name the project's folder")
    try:
        requirement = Requirement(typed)
        if requirement.url or not typed.lower().endswith(SDIST_SUFFIXES):
            return Download(requirement)
    except InvalidRequirement:
        pass
    raise UsageError(
        f"there is no folder or sdist {typed!r}, and it is not a requirement like annoy==1.17.3"
    )


def declared_release(folder: Path) -> tuple[str | None, Version | None]:
    """The name and version that a source states, as far as they are known without running it."""
    name = version = None
    try:
        if (folder / "PKG-INFO").is_file():
            headers = HeaderParser().parsestr((folder / "PKG-INFO").read_text("utf-8", "replace"))
            name, version = headers["Name"], headers["Version"]
        if (folder / "pyproject.toml").is_file():
            match tomllib.loads((folder / "pyproject.toml").read_text("utf-8-sig")):
                case {"project": {"name": str() as name, **project}}:
                    version = project.get("version", version)
        return name, Version(str(version))
    except (InvalidVersion, tomllib.TOMLDecodeError, UnicodeDecodeError):
        return name, None  # If that is a fault, the backend will explain it.


def _git(url: str, ref: str | None) -> Git:
    if "#" in url:
        raise UsageError("a git URL takes no #fragment here. Use a recipe's 'subdirectory'")
    # The first @ may end a user name; a ref follows the path.
    if with_ref := re.fullmatch(r"(\w+://[^/]*/[^@]*|git@[^@]*)@(.+)", url):
        if ref is not None:
            raise UsageError("the git URL and 'ref' both name a revision. Remove one")
        url, ref = with_ref.groups()
    if ref and ref.startswith("-"):
        raise UsageError(f"{ref!r} is not a branch, tag or commit")
    return Git(url, ref or "HEAD")


def _project_in(filename: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "", re.split(r"-\d|\.t|\.zip", filename)[0]) or "source"
