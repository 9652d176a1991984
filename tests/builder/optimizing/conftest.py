"""An environment with small compiled packages, whose sdists lie on an index."""

import sys
import tarfile
from pathlib import Path

import pytest

from tests.builder.building.conftest import own_folders  # noqa: F401
from tests.builder.building.harness import PROJECTS, retagged
from tests.support.programs import make_environment, program, run

SOURCE = Path(__file__).with_name("work.c")


class Application:
    def __init__(self, folder):
        self.folder, self.python = folder, make_environment(folder / ".venv")
        (folder / "links").mkdir()

    def project(self, name, script="", source=None):
        """Its module is libNAME.so, for ctypes. `script` runs before the compiler."""
        folder = self.folder / "projects" / name
        folder.mkdir(parents=True, exist_ok=True)
        for file in (PROJECTS / "common/pack.py", PROJECTS / "minimal/pyproject.toml"):
            (folder / file.name).write_text(file.read_text().replace("probe", name))
        (folder / "work.c").write_text(source or SOURCE.read_text())
        (folder / "build.sh").write_text(
            f"{script}\n${{CC:-cc}} -O2 -fPIC -shared work.c -o lib{name}.so\n"
        )
        return folder

    def publish(self, project, with_wheel=False):
        links = self.folder / "links"
        with tarfile.open(links / f"{project.name}-1.0.tar.gz", "w:gz") as archive:
            archive.add(project, f"{project.name}-1.0")
        if with_wheel:
            run(sys.executable, "-c", "import pack; pack.build_wheel('made')", cwd=project)
            [wheel] = project.glob("made/*.whl")
            return retagged(wheel, links)
        return None

    def install(self, *requirements):
        pip = [sys.executable, "-m", "pip", "--python", self.python, "install", "--no-cache-dir"]
        run(*pip, "--no-build-isolation", *requirements)

    def write(self, code, pause=0.15):
        """`load(name)` gives a package's library."""
        (self.folder / "libraries.py").write_text(
            "import ctypes, pathlib, sys\n"
            "def load(name):\n"
            "    found = (pathlib.Path(folder, f'lib{name}.so') for folder in sys.path)\n"
            "    return ctypes.CDLL(str(next(filter(pathlib.Path.exists, found))))\n"
        )
        (self.folder / "app.py").write_text(
            f"import json, time\nfrom libraries import load\ntime.sleep({pause})\n{code}\n"
        )


@pytest.fixture
def application(tmp_path, monkeypatch, own_folders):  # noqa: F811
    program("cc")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    return Application(tmp_path)
