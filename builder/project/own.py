"""A team's own package, built as it would be without Tierwheel: as a plain wheel, or an sdist."""

import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from builder.cache import cache_root, filled_once
from builder.environment import Environment, inherited_variables
from builder.inputs.sources.fetch import Source
from builder.inputs.sources.tree import Tree
from builder.toolchain.processes import CommandFailed, Runner
from tierwheel.python.interpreter import Interpreter

# Backends rewrite some of these, and none is code.
_NOT_CODE = (".cfg", ".lock", ".md", ".rst", ".toml", ".txt")


def plain_wheel(source: Source, subdirectory: str, python: Interpreter, runner: Runner) -> Path:
    def build(project: Path, output: Path) -> None:
        _make_wheel(project, output, python, runner, f"building {project.name} as it is")

    return _built_once(source, subdirectory, python.identity, build)


def sdist_of(source: Source, subdirectory: str, runner: Runner) -> Path:
    """Hosts that have no wheel depend on it, so it is seen to build."""

    def build(project: Path, output: Path) -> None:
        command = [sys.executable, "-I", "-m", "build", "--sdist", f"-o{output}", str(project)]
        runner.run("making its sdist", command, inherited_variables())
        [sdist], python = output.iterdir(), Interpreter(Path(sys.executable))
        try:
            _make_wheel(sdist, output.with_name("wheel"), python, runner, "building its sdist")
        except CommandFailed as error:
            raise CommandFailed(
                f"{sdist.name} does not build, so other platforms could not install it. "
                "Add the files that it lacks, with setuptools in MANIFEST.in",
                error.tail,
            ) from error

    return _built_once(source, subdirectory, "sdist", build)


def changed_since(sdist: Path, tree: Tree, subdirectory: str) -> list[str]:
    """The files of code that the sdist has with other contents. This runs none of it."""
    changed = []
    with tarfile.open(sdist) as archive:
        for member in archive:
            name = PurePosixPath(*PurePosixPath(member.name).parts[1:])
            ours = tree.root / subdirectory / name
            is_code = name.suffix not in _NOT_CODE and name.name != "PKG-INFO"
            theirs = archive.extractfile(member) if is_code and ours.is_file() else None
            if theirs and theirs.read().splitlines() != ours.read_bytes().splitlines():
                changed.append(str(name))
    return changed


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
    project: Path, output: Path, python: Interpreter, runner: Runner, activity: str
) -> None:
    with tempfile.TemporaryDirectory(prefix="tierwheel-own-") as scratch:
        arguments = ["wheel", "--no-deps", "--no-cache-dir", f"-w{output}", str(project)]
        Environment.create(python, Path(scratch), runner).pip(arguments, activity)
