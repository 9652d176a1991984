import pytest

from tests.builder.building.harness import copy_project
from tests.support.downloads import wheelhouse

BACKENDS = ("setuptools", "cython", "scikit-build-core", "meson-python", "patchelf")
BACKENDS += ("maturin", "setuptools-rust")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has its own cache and workspaces, and no index."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TIERWHEEL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    for name in ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "RUSTFLAGS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def backends(monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheelhouse(*BACKENDS)))


@pytest.fixture
def project(tmp_path):
    """A C extension that `build.sh` compiles, with no build requirements."""
    return copy_project("minimal", tmp_path / "project")
