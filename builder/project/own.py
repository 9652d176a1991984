"""A package, built as it would be without Tierwheel: as a plain wheel, or an sdist."""

import re
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from builder.cache import cache_root, filled_once
from builder.environment import Environment, inherited_variables
from builder.inputs.sources.fetch import Source
from builder.inputs.sources.tree import Tree
from builder.toolchain.processes import CommandFailed, Runner
from tierwheel.files import decode
from tierwheel.python.interpreter import Interpreter

# Backends write or rewrite some of these, and none is code.
_NOT_CODE = re.compile(
    r".*(\.(cfg|lock|md|rst|toml)|PKG-INFO|\.egg-info/.*|(requirements|pins).*\.txt)"
)


def plain_wheel(source: Source, subdirectory: str, python: Interpreter, runner: Runner) -> Path:
    build = partial(_make_wheel, python, runner, f"building {source.tree.root.name} as it is")
    return _built_once(source, subdirectory, python.identity, build)


def sdist_of(source: Source, subdirectory: str, runner: Runner) -> Path:
    """Hosts that have no wheel depend on it, so it is seen to build."""

    def build(project: Path, output: Path) -> None:
        command = [sys.executable, "-I", "-m", "build", "--sdist", f"-o{output}", str(project)]
        runner.run("making its sdist", command, inherited_variables())
        [sdist], python = output.iterdir(), Interpreter(Path(sys.executable))
        try:
            _make_wheel(python, runner, "building its sdist", sdist, output.with_name("wheel"))
        except CommandFailed as error:
            raise CommandFailed(
                f"{sdist.name} does not build, so other platforms could not install it. "
                "Add the files that it lacks, with setuptools in MANIFEST.in",
                error.tail,
            ) from error

    return _built_once(source, subdirectory, "sdist", build)


def changed_since(sdist: Path, tree: Tree, subdirectory: str) -> list[str]:
    """The files that would now give other wheels than the sdist does. This runs none of them."""
    root, theirs = tree.root / subdirectory, {}
    with tarfile.open(sdist) as archive:
        for member in archive:
            if file := member.isfile() and archive.extractfile(member):
                theirs[member.name.partition("/")[2]] = _essence(member.name, file.read())
    ours = {p.relative_to(root).as_posix(): p for p in tree.entries() if p.is_relative_to(root)}
    packages = {
        name.removesuffix("__init__.py") for name in theirs if name.endswith("/__init__.py")
    }
    return [
        name
        for name, path in ours.items()
        if (name in theirs and theirs[name] != _essence(name, path.read_bytes()))
        or (name not in theirs and path.suffix == ".py" and name[: -len(path.name)] in packages)
    ]


def _essence(name: str, content: bytes) -> object:
    if name.rpartition("/")[2] == "pyproject.toml":
        with suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(decode(content)).get("project", {}).get("dependencies") or None
    return None if _NOT_CODE.fullmatch(name) else content.splitlines()


def _built_once(
    source: Source, subdirectory: str, kind: str, build: Callable[[Path, Path], None]
) -> Path:
    """In a copy, since backends leave their work in the source."""

    def fill(output: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="tierwheel-own-") as scratch:
            copy = source.tree.copy_to(Path(scratch, source.tree.root.name))
            build(copy.root / subdirectory, output)

    key = repr([source.sha256, source.history, subdirectory, kind])
    return next(filled_once(cache_root() / "sources", key, fill).iterdir())


def _make_wheel(
    python: Interpreter, runner: Runner, activity: str, project: Path, output: Path
) -> None:
    with tempfile.TemporaryDirectory(prefix="tierwheel-own-") as scratch:
        arguments = ["wheel", "--no-deps", "--no-cache-dir", f"-w{output}", str(project)]
        Environment.create(python, Path(scratch), runner).pip(arguments, activity)
