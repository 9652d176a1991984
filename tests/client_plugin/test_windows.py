"""The client on Windows' own Python, under Wine, with wheels from mingw-w64."""

import os
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

from tests.client_plugin.environments import drives_installers
from tests.support.cpus import host_tier, needs_tier
from tests.support.programs import ROOT, program, run
from tests.support.wheels import make_wheel

pytestmark = [*drives_installers, needs_tier("avx2")]

# Where .ci/run puts it.
WINDOWS_PYTHON = ROOT / ".cache" / "windows-python"
EXTENSION = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_code", NULL, -1};
PyMODINIT_FUNC PyInit__code(void) {
    PyObject *made = PyModule_Create(&module);
#ifdef __AVX2__
    PyModule_AddStringConstant(made, "TIER", "avx2");
#else
    PyModule_AddStringConstant(made, "TIER", "baseline");
#endif
    return made;
}
"""


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    """Runs a Windows program that can import Tierwheel and its base install alone."""
    python = program(str(WINDOWS_PYTHON / "python.exe"))
    folder = tmp_path_factory.mktemp("wine")
    (folder / "path").mkdir()
    for name in ("tierwheel", "client_plugin", "packaging", "cpuinfo", "urllib3"):
        (folder / "path" / name).symlink_to(Path(import_module(name).__file__).parent)
    variables = {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        # No offer to download Mono or Gecko, and no menu entries.
        "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",
        "PYTHONPATH": on_windows(folder / "path"),
        "PIP_CONFIG_FILE": "nul",
    }
    # Wine's services start here, where they inherit no pipe that a test would wait on.
    quiet = {
        "env": os.environ | variables,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.DEVNULL,
    }
    (folder / "prefix").mkdir()
    subprocess.run([program("wineserver"), "--persistent"], check=True, **quiet)

    def start(*words, python=python, env=None, **options):
        env = variables | (env or {})
        return run(program("wine"), python, *words, env=env, input="", timeout=300, **options)

    try:
        subprocess.run([program("wine"), "winecfg", "-v", "win10"], check=True, **quiet)
        yield start
    finally:
        subprocess.run([program("wineserver"), "--kill"], **quiet)


def test_detect_answers_twenty_times_in_twenty(wine):
    # Whether Wine saves the AVX-512 registers depends on its version.
    detect = "subprocess.run([sys.executable, '-m', 'tierwheel', 'detect'], check=True)"
    answers = wine("-c", f"import subprocess, sys\nfor _ in range(20): {detect}").stdout.split()
    assert answers in (["avx2"] * 20, [host_tier()] * 20)


def test_install_gives_the_tier_and_fix_repairs_one_above_it(wine, stocked, tmp_path):
    (tmp_path / "code.c").write_text(EXTENSION)
    for tier, march in [("baseline", "x86-64"), ("avx2", "x86-64-v3")]:
        flags = ["-shared", "-DMS_WIN64", f"-march={march}", f"-I{WINDOWS_PYTHON}/include"]
        inputs = ["code.c", WINDOWS_PYTHON / "python311.dll"]
        run(program("x86_64-w64-mingw32-gcc"), *flags, *inputs, "-o", "code.pyd", cwd=tmp_path)
        files = {"windemo/_code.pyd": (tmp_path / "code.pyd").read_bytes()}
        tag = "cp311-cp311-win_amd64"
        stocked.upload(make_wheel(tmp_path, "windemo", tier=tier, tag=tag, files=files))
    folder = tmp_path / "an env"
    wine("-m", "venv", "--without-pip", on_windows(folder))

    def tierwheel(*words, **options):
        where = ["--python", on_windows(folder)]
        return wine("-m", "tierwheel", *words, *where, env=stocked.env, **options)

    def running_tier():
        script = "from windemo._code import TIER; print(TIER)"
        return wine("-c", script, python=folder / "Scripts" / "python.exe").stdout.strip()

    assert "windemo 1.0: avx2" in tierwheel("install", "windemo").stdout
    assert running_tier() == "avx2"
    assert tierwheel("check", "--tier", "baseline", check=False).returncode == 1
    assert "baseline (was avx2)" in tierwheel("check", "--fix", "--tier", "baseline").stdout
    assert running_tier() == "baseline"
