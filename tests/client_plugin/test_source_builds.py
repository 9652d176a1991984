"""What an installer compiles from an sdist is held to the tier, and `check` can judge it."""

import json

import pytest

from tests.client_plugin.environments import drives_installers
from tests.support.cpus import emulator, needs_tier
from tests.support.programs import program, run
from tests.support.wheels import make_sdist

pytestmark = [*drives_installers, needs_tier("avx2")]

CODE = """
int has_avx2(void) {
#ifdef __AVX2__
    return 1;
#endif
    return 0;
}
int scaled(int x) { return x * 1.5; }
volatile double third = 1.0 / 3, three = 3, one = 1;
int fuses(void) { return third * three - one != 0; }
int wraps(int x) { return x + 1 < x; }
"""
BACKEND = """
import subprocess, zipfile
def build_wheel(folder, *_, **__):
    subprocess.run("{compiler} -O2 {flags} -fPIC -c code.c".split(), check=True)
    subprocess.run("{compiler} -shared code.o -o {name}.so".split(), check=True)
    wheel, info = "{name}-1.0-py3-none-linux_x86_64.whl", "{name}-1.0.dist-info"
    with zipfile.ZipFile(folder + "/" + wheel, "w") as archive:
        archive.write("{name}.so")
        archive.writestr(info + "/METADATA", open("PKG-INFO").read())
        text = "Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: py3-none-linux_x86_64\\n"
        archive.writestr(info + "/WHEEL", text)
        names = [*archive.namelist(), info + "/RECORD"]
        archive.writestr(info + "/RECORD", "".join(name + ",,\\n" for name in names))
    return wheel
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


@pytest.fixture(scope="module", autouse=True)
def sdists(stocked, tmp_path_factory):
    for name, compiler, flags in [
        ("tuned", "gcc", "-march=native"),
        ("flagged", "gcc", "-mavx2"),
        ("bypassing", program("gcc"), "-march=native"),
    ]:
        backend = BACKEND.format(name=name, compiler=compiler, flags=flags)
        files = {"code.c": CODE, "backend.py": backend, "pyproject.toml": PYPROJECT}
        stocked.upload(make_sdist(tmp_path_factory.mktemp(name), name, files=files))


@pytest.fixture
def environment(with_pip_or_uv, tmp_path):
    with_pip_or_uv.variables["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    return with_pip_or_uv


def unheld(environment):
    report = json.loads(environment.tierwheel("check", "--json").stdout)
    return [each["name"] for each in report["unheld"]]


def call(environment, function, *runner):
    script = f"import ctypes; print(ctypes.CDLL('{environment.site}/tuned.so').{function})"
    return int(run(*runner, environment.python, "-c", script).stdout)


def test_a_native_build_is_held_to_the_tier_and_judged_by_it(environment, tmp_path):
    assert "tuned 1.0: compiled for avx2" in environment.install("avx2", "tuned").stdout
    assert call(environment, "has_avx2()") == 1
    assert not list((tmp_path / "cache").rglob("tuned*.whl"))
    result = environment.tierwheel("check", "--tier", "baseline", check=False)
    assert result.returncode == 1

    advice = result.stdout.splitlines()[0].partition("tierwheel install ")[2]
    environment.install("baseline", *advice.split())
    assert call(environment, "scaled(4)", *emulator("baseline")) == 6
    assert unheld(environment) == []


def test_a_build_fuses_nothing_and_still_wraps_where_cflags_hides_pythons_flags(with_uv):
    with_uv.install("avx2", "tuned", env={"CFLAGS": "-g"})
    answers = [call(with_uv, each) for each in ("has_avx2()", "fuses()", "wraps(2**31 - 1)")]
    assert answers == [1, 0, 1]


def test_a_build_that_another_install_has_cached_is_not_used(environment, stocked, tmp_path):
    is_uv = "TIERWHEEL_INSTALLER" in environment.variables
    start = [program("uv"), "pip"] if is_uv else [environment.python, "-m", "pip"]
    env = environment.variables | {"VIRTUAL_ENV": environment.python.parents[1]}
    run(*start, "install", "-i", stocked.view("baseline"), "tuned", env=env)
    assert list((tmp_path / "cache").rglob("tuned*.whl"))
    assert unheld(environment) == ["tuned"]
    environment.install("baseline", "--force-reinstall", "tuned")
    assert call(environment, "has_avx2()") == 0


@pytest.mark.parametrize(("name", "cause"), [("flagged", "-mavx2"), ("bypassing", "wrappers")])
def test_both_commands_name_a_build_that_could_not_be_held(with_uv, name, cause):
    installed = with_uv.install("baseline", name, check=False)
    assert (installed.returncode, cause in installed.stderr) == (1, True)
    checked = with_uv.tierwheel("check", "--tier", "baseline", "--json", check=False)
    [found] = json.loads(checked.stdout)["unheld"]
    assert (checked.returncode, cause in found["reason"]) == (1, True)
    assert cause in with_uv.tierwheel("check").stdout
