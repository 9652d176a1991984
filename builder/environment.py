"""A virtual environment that runs commands: for a build, a test, a training or a measurement."""

import functools
import os
import re
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import metadata
from pathlib import Path
from typing import Self

from packaging.specifiers import SpecifierSet

from builder.inputs.recipes.targets import WINDOWS, Target
from builder.toolchain.processes import Command, Runner
from tierwheel.files import sha256_of
from tierwheel.python.interpreter import Interpreter
from tierwheel.wheels.archive import open_archive

_TOP_LEVEL = re.compile(r"[^/]+(/__init__\.[^/]+)?")
_WHEELS_FIRST = """\
import sys
from importlib.machinery import PathFinder

class WheelsFirst:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in {names!a}:
            return PathFinder.find_spec(name, [{folder!a}])

sys.meta_path.insert(0, WheelsFirst)
"""


@dataclass(frozen=True)
class Environment:
    folder: Path
    runner: Runner

    @classmethod
    def create(
        cls, interpreter: Interpreter, folder: Path, runner: Runner, commands: Sequence[str] = ()
    ) -> Self:
        """pip takes seconds to add. It is there if `commands` name it, or if ours cannot serve."""
        supported = SpecifierSet(metadata("pip")["Requires-Python"])
        is_too_old = interpreter.version.removesuffix("t") not in supported
        needs_pip = is_too_old or re.search(r"\bpip3?\b", " ".join(commands))
        options = [] if needs_pip else ["--without-pip"]
        command = [interpreter.base, "-I", "-m", "venv", *options, str(folder)]
        runner.run("making an environment", command, inherited_variables(), is_brief=True)
        return cls(folder, runner)

    @property
    def python(self) -> Path:
        return python_in(self.folder, Target.host())

    @property
    def site_packages(self) -> Path:
        return next(self.folder.glob("[Ll]ib/**/site-packages"))

    def install(self, arguments: Sequence[str], activity: str) -> None:
        options = ["--no-compile", "--no-warn-script-location"]
        if shutil.which("pip", path=self.python.parent):
            # An old setuptools came with it, and must not pass for a requirement.
            options.append("--upgrade")
        if arguments:
            self.pip(["install", *options, *arguments], activity)

    def pip(self, arguments: Sequence[str], activity: str) -> None:
        """With no wrapper and no tier flags: what pip compiles lands in its shared cache."""
        env = inherited_variables() | {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_USER": "0"}
        pip = Interpreter(self.python, env).pip
        assert pip  # The `build` extra brings one.
        # The current folder may hold a pip.py, and the pip may be one that is only to be read.
        self.runner.run(activity, [pip[0], "-IB", *pip[1:], "--no-input", *arguments], env)

    def variables(self, more: Mapping[str, str] | None = None) -> dict[str, str]:
        """The user's and `more`, with this environment active."""
        env = {**inherited_variables(), **(more or {})}
        path = os.pathsep.join([str(self.python.parent), env.get("PATH", os.defpath)])
        return env | {"PATH": path, "VIRTUAL_ENV": str(self.folder)}

    def run(
        self,
        activity: str,
        command: Command,
        cwd: Path | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.runner.run(activity, command, self.variables(variables), cwd)

    @contextmanager
    def holding(self, wheels: Sequence[Path]) -> Iterator[None]:
        """In the block it has these wheels too, in place of other builds of their projects.

        Each set of wheels gets a hard-linked copy, and the copies take turns at one path. So the
        dependencies are the very same files, and no path gives one build another layout of memory.
        """
        hashes = tuple(_sha256_as_of(wheel, wheel.stat().st_mtime_ns) for wheel in wheels)
        parked = Path(f"{self.folder}-{hash(hashes):x}")
        plain = self.folder.rename(f"{self.folder}-plain")
        try:
            if parked.exists():
                parked.rename(self.folder)
            else:
                shutil.copytree(plain, self.folder, symlinks=True, copy_function=os.link)
                self.put(wheels)
            try:
                yield
            finally:
                self.folder.rename(parked)
        finally:
            shutil.rmtree(self.folder, ignore_errors=True)  # One that was left half made.
            plain.rename(self.folder)

    def prefer(self, wheels: Sequence[Path], hook: str = "first") -> None:
        """Python puts a script's folder first on its path, and that may hold the wheels' source."""
        names = set()
        for wheel in wheels:
            with open_archive(wheel) as archive:
                # Not a namespace package, whose other parts may lie below.
                tops = (name for name in archive.namelist() if _TOP_LEVEL.fullmatch(name))
                names |= {re.split(r"[/.]", name)[0] for name in tops}
        code = _WHEELS_FIRST.format(names=sorted(names), folder=str(self.site_packages))
        self.at_start_up(hook, code)

    def has_program_for(self, command: str) -> bool:
        """Whether it names a compiled program from a wheel, which starts no Python."""
        named = (each for each in self.python.parent.iterdir() if each.name in command.split())
        return any(not each.is_symlink() and b"\0" in each.read_bytes() for each in named)

    def at_start_up(self, name: str, code: str) -> None:
        """Its Python then runs `code` before anything else."""
        (self.site_packages / f"_tierwheel_{name}.pth").write_text(
            f"import sys; exec({code!a}, {{}})"
        )

    def sign_of_use(self) -> Path:
        """A file that is missing now, and that each start of its Python makes."""
        (sign := self.folder / "used").unlink(missing_ok=True)
        self.at_start_up("used", f"open({str(sign)!a}, 'wb').close()")
        return sign

    def lay_above(self, interpreter: Interpreter) -> None:
        """It then has that interpreter's packages and programs too, and only reads them."""
        sites = [str(folder) for folder in interpreter.path if folder.name.endswith("-packages")]
        self.at_start_up("below", f"import site; list(map(site.addsitedir, {sites!a}))")
        for program in interpreter.executable.parent.iterdir():
            self._borrow(program)

    def put(self, wheels: Sequence[Path]) -> None:
        """In place of other builds of their projects, for good."""
        # pip must not uninstall the copy that lies below.
        is_above = (self.site_packages / "_tierwheel_below.pth").exists()
        how = "--ignore-installed" if is_above else "--force-reinstall"
        if paths := [str(wheel.absolute()) for wheel in wheels]:
            self.install(["--no-index", "--no-deps", how, *paths], f"installing {wheels[0].name}")
        if is_above:  # An editable install lies there, and may be the current folder too.
            self.prefer(wheels, "held")
        # Bytecode is checked against its source's date. Equal files get equal dates, or each
        # build that takes its turn at this path would compile the package's Python code anew.
        for source in self.site_packages.rglob("*.py"):
            if source.stat().st_nlink == 1:
                os.utime(source, (0, zlib.crc32(source.read_bytes()) >> 2))

    def _borrow(self, program: Path) -> None:
        """A script that starts its own environment's Python is copied, to start this one's."""
        copy = self.python.with_name(program.name)
        if copy.exists() or not program.is_file() or not os.access(program, os.R_OK | os.X_OK):
            return
        with program.open("rb") as file:
            is_script = re.match(rb"(?s)#!.*python", file.read(300))
        if is_script:
            theirs = re.compile(re.escape(os.fsencode(program.parent)) + rb"/python[\d.]*")
            copy.write_bytes(theirs.sub(lambda _: bytes(self.python), program.read_bytes(), 1))
            copy.chmod(0o755)
        else:
            copy.symlink_to(program)


@functools.cache
def _sha256_as_of(wheel: Path, modified: int) -> str:
    return sha256_of(wheel)


def python_in(environment: Path, target: Target) -> Path:
    return environment / ("Scripts/python.exe" if target.system == WINDOWS else "bin/python")


def inherited_variables() -> dict[str, str]:
    """The user's, without our secrets, and without what would break an environment's isolation."""
    hidden = {"TIERWHEEL_TOKEN", "TIERWHEEL_INDEX", "TIERWHEEL_CHANNEL"}
    hidden |= {"PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV"}
    hidden |= {name for name in os.environ if "_ID_TOKEN" in name}  # A CI job's identity.
    return {name: value for name, value in os.environ.items() if name not in hidden}
