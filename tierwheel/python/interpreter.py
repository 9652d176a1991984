"""Asks an interpreter about itself, each thing once and only when it is needed."""

import ast
import subprocess
import sys
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING, Any

import packaging

from tierwheel.errors import UsageError
from tierwheel.processes import ask
from tierwheel.python import probe

if TYPE_CHECKING:
    from packaging.tags import Tag

ANSWER_SECONDS = 30


class Interpreter:
    def __init__(self, executable: Path, variables: dict[str, str] | None = None) -> None:
        self.executable = executable
        # In place of this process's own.
        self._variables = variables

    @property
    def prefix(self) -> Path:
        # A virtual environment can tell without the cost of starting it.
        above = self.executable.parent.parent
        return above if (above / "pyvenv.cfg").is_file() else Path(self._layout["prefix"])

    @property
    def path(self) -> list[Path]:
        """The import path, in order. A site folder joins it once an install has made it."""
        if any(Path(folder).is_dir() for folder in self._layout["absent"]):
            self._layout = self._ask("layout")
        return [Path(entry) for entry in self._layout["path"]]

    @property
    def user_base(self) -> Path:
        return Path(self._layout["user_base"])

    @property
    def user_site(self) -> Path:
        return Path(self._layout["user_site"])

    @property
    def pip(self) -> list[str] | None:
        """The command that runs pip on this environment: its own pip, or else one that is lent."""
        python, main = str(self.executable), "pip/__main__.py"
        is_in_prefix = any(self.prefix.glob(f"lib/*/site-packages/{main}"))
        if is_in_prefix or any((folder / main).is_file() for folder in self.path):
            return [python, "-m", "pip"]
        import sysconfig

        # Every Python carries a pip for new environments, and it runs from its wheel.
        bundled = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
        wheels = Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled).glob("pip-*.whl")
        lent = PathFinder.find_spec("pip", [*sys.path, *map(str, wheels)])
        if not (lent and lent.origin):
            return None
        return [sys.executable, str(Path(lent.origin).parent), "--python", python]

    @cached_property
    def tags(self) -> list["Tag"]:
        """Those of the wheels that it takes, the most preferred first."""
        from packaging.tags import Tag

        return [Tag(*text.split("-")) for text in self._abilities["tags"]]

    @property
    def markers(self) -> dict[str, str]:
        return dict(self._abilities["markers"])

    @property
    def base(self) -> str:
        """The program behind a virtual environment's link, or behind a shim."""
        return str(self._build["base"])

    @property
    def version(self) -> str:
        """Such as 3.12, or 3.13t for a free-threaded build."""
        return "{}.{}".format(*self._build["version"]) + ("t" if self._build["has_no_gil"] else "")

    @property
    def identity(self) -> str:
        return str(self._build["identity"])

    @property
    def build_variables(self) -> dict[str, str]:
        """The CC, CXX and CFLAGS that it was built with, and hands on to extensions."""
        return dict(self._build["variables"])

    def learn_layout(self) -> None:
        """Ask now, for a caller that has time to spare now and none later."""
        _ = self._layout

    @cached_property
    def _layout(self) -> dict[str, Any]:
        return self._ask("layout")

    @cached_property
    def _build(self) -> dict[str, Any]:
        return self._ask("build")

    @cached_property
    def _abilities(self) -> dict[str, Any]:
        # Most environments are made from the very Python that runs Tierwheel.
        if self.executable.resolve() == Path(sys.executable).resolve():
            return probe.abilities()
        return self._ask("abilities") or self._abilities_by_version()

    def _abilities_by_version(self) -> dict[str, Any]:
        """An old CPython for the same platform as ours differs from it by its version alone."""
        from packaging import markers, tags

        if self._build["kind"] != probe.build()["kind"]:
            raise self._unusable("it is old, and for another platform than Tierwheel's Python")
        version, full = self._build["version"][:2], "{}.{}.{}".format(*self._build["version"])
        name = "cp{}{}".format(*version)
        abis = [name + "m" * (version < (3, 8))]
        taken = [*tags.cpython_tags(version, abis), *tags.compatible_tags(version, name)]
        ours = {"python_full_version": full, "implementation_version": full}
        ours["python_version"] = self.version
        return {"tags": list(map(str, taken)), "markers": markers.default_environment() | ours}

    def _ask(self, question: str) -> dict[str, Any]:
        command = [str(self.executable), "-S", probe.__file__, question, packaging.__path__[0]]
        try:
            result = ask(command, ANSWER_SECONDS, self._variables)
        except subprocess.TimeoutExpired:
            raise self._unusable(f"nothing came in {ANSWER_SECONDS} seconds") from None
        try:
            return dict(ast.literal_eval(result.stdout.decode("ascii")))
        except (ValueError, SyntaxError, TypeError):
            last_words = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise self._unusable(last_words or "no message") from None

    def _unusable(self, why: str) -> UsageError:
        return UsageError(
            f"{self.executable} does not answer as Python 3.7 or later does ({why}). "
            "Give --python another interpreter"
        )
