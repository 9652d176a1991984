"""Tierwheel as its users get it: installed outside the checkout."""

import shutil
import subprocess
import tomllib

import httpx2
import pytest

from tests.support.cpus import host_tier
from tests.support.downloads import wheelhouse
from tests.support.programs import ROOT, make_environment, program, run
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.slow

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PROJECT["project"]["optional-dependencies"]
REQUIREMENTS = [
    *PROJECT["build-system"]["requires"],
    *PROJECT["project"]["dependencies"],
    *EXTRAS["server"],
    *EXTRAS["build"],
    "setuptools",
]
EXTENSION = """\
#include <Python.h>
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "speedy"};
PyMODINIT_FUNC PyInit_speedy(void) {
    PyObject *made = PyModule_Create(&module);
#ifdef __AVX2__
    PyModule_AddStringConstant(made, "TIER", "avx2");
#else
    PyModule_AddStringConstant(made, "TIER", "baseline");
#endif
    return made;
}
"""
SETUP = """\
from setuptools import Extension, setup
setup(name="speedy", version="1.0", ext_modules=[Extension("speedy", ["speedy.c"])])
"""


@pytest.fixture(scope="module")
def offline():
    links = wheelhouse(*REQUIREMENTS)
    return {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": links, "UV_OFFLINE": 1, "UV_FIND_LINKS": links}


@pytest.fixture(scope="module")
def sources(tmp_path_factory, offline):
    """The working tree's source, as a git URL and as a wheel."""
    clone = tmp_path_factory.mktemp("clone")
    for part in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]:
        shutil.copytree(ROOT / part, clone / part)
    for file in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / file, clone)
    git = [program("git"), "-c", "user.name=tests", "-c", "user.email=tests@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "source"]):
        run(*git, *step, cwd=clone)
    run(program("uv"), "build", "--out-dir", clone / "dist", clone, env=offline)
    return {"git": f"git+{clone.as_uri()}", "wheel": next(clone.glob("dist/*.whl")).as_uri()}


def install(folder, requirement, offline):
    python = make_environment(folder / "tool")
    # Without UV_OFFLINE, which would refuse even a git URL of this machine.
    links = ["--no-index", "--find-links", offline["UV_FIND_LINKS"]]
    run(program("uv"), "pip", "install", "--python", python, *links, requirement)
    return python.with_name("tierwheel")


def test_the_base_install_is_the_client_alone(tmp_path, sources, offline, index):
    command = install(tmp_path, f"tierwheel @ {sources['wheel']}", offline)
    installed = {path.name.split("-")[0] for path in tmp_path.glob("tool/lib/*/*/*.dist-info")}
    assert installed == {"tierwheel", "packaging", "py_cpuinfo", "urllib3"}
    assert run(command, "detect", cwd=tmp_path).stdout.strip() == host_tier()
    for name in ("url", "install", "run", "check", "configure", "doctor"):
        run(command, name, "--help", cwd=tmp_path)
    for name, extra in {"serve": "server", "build": "build"}.items():
        assert f"tierwheel[{extra}]" in run(command, name, check=False, cwd=tmp_path).stderr

    index.upload(make_wheel(tmp_path))
    for line in (
        "overlay demo --off",
        "yank demo 1.0",
        "unyank demo 1.0",
        "block demo==1.0 --reason bad",
        "unblock demo",
        "allow demo==2.0",
        "delete demo 1.0",
        "list demo",
        "token list",
        "trust list",
    ):
        run(command, *line.split(), "--index", index.url, env=index.env, cwd=tmp_path)
    history = index.http.get("api/v1/projects/demo").json()["history"]
    done = {change["action"] for change in history}
    assert done > {"yank", "unyank", "block", "unblock", "allow", "delete"}


@pytest.mark.parametrize(
    ("extra", "commands"),
    [("server", "serve token trust store"), ("build", "build audit adopt bench publish")],
)
def test_each_extra_is_enough_for_its_commands(tmp_path, sources, offline, extra, commands):
    command = install(tmp_path, f"tierwheel[{extra}] @ {sources['wheel']}", offline)
    for name in commands.split():
        assert "example:" in run(command, name, "--help", cwd=tmp_path).stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_tierwheel_does_the_main_job(tmp_path, sources, offline, origin):
    command = install(tmp_path, f"tierwheel[server,build] @ {sources[origin]}", offline)
    (tmp_path / "speedy").mkdir()
    (tmp_path / "speedy" / "speedy.c").write_text(EXTENSION)
    (tmp_path / "speedy" / "setup.py").write_text(SETUP)
    best = "avx2" if host_tier() in ("avx2", "avx512") else "baseline"
    tiers = ["--tier", "baseline", "--tier", best]
    run(command, "build", "speedy", *tiers, "-o", "dist", cwd=tmp_path, env=offline)

    token = run(command, "token", "create", "ci", "--scope", "admin", cwd=tmp_path).stdout
    serve = [command, "serve", "--port", "0"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as server:
        try:
            env = {"TIERWHEEL_INDEX": server.stdout.readline(), "TIERWHEEL_TOKEN": token}
            run(command, "publish", "dist", cwd=tmp_path, env=env)
            python = make_environment(tmp_path / "host")
            run(command, "install", "--python", python, "speedy", cwd=tmp_path, env=env)
            page = f"{env['TIERWHEEL_INDEX'].strip()}project/speedy/"
            assert "speedy-1.0" in httpx2.get(page, auth=("", token.strip())).text
        finally:
            server.terminate()
    assert run(python, "-c", "import speedy; print(speedy.TIER)").stdout.strip() == best
