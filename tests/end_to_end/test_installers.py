"""Unmodified installers and uploaders, against a real index."""

import sys

import pytest

from tests.support.downloads import tool
from tests.support.programs import make_environment, needs_x86_64, program, run
from tests.support.servers import start_index
from tests.support.wheels import make_release, make_sdist, make_wheel, sha256_of

pytestmark = [pytest.mark.slow, needs_x86_64]


def with_pip(requirement):
    def install(python, url, package):
        run(tool(requirement) / "pip", "--python", python, "install", "--index-url", url, package)

    return install


def with_uv(python, url, package):
    run(program("uv"), "pip", "install", "--python", python, "--index-url", url, package)


def write_project(python, package, settings):
    folder = python.parents[2]
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={sys.version_info.major}.'
        f'{sys.version_info.minor}.*"\ndependencies = ["{package}"]\n{settings}'
    )
    return {"VIRTUAL_ENV": python.parents[1], "XDG_CACHE_HOME": folder / "cache", "HOME": folder}


def with_poetry(python, url, package):
    source = f'[[tool.poetry.source]]\nname = "ours"\nurl = "{url}"\npriority = "primary"\n'
    env = write_project(python, package, source)
    run(tool("poetry") / "poetry", "install", "--no-root", cwd=python.parents[2], env=env)


def with_pdm(python, url, package):
    env = write_project(python, package, f'[[tool.pdm.source]]\nname = "pypi"\nurl = "{url}"\n')
    env |= {"PDM_CHECK_UPDATE": "false", "PDM_PYTHON": python}
    # With the versions that pdm's makers pin: its open ranges admit some that it fails with.
    run(tool("pdm[locked]") / "pdm", "install", "--no-self", cwd=python.parents[2], env=env)


INSTALLERS = {
    "pip 23.2": with_pip("pip==23.2.1"),
    "newest pip": with_pip("pip"),
    "uv": with_uv,
    "poetry": with_poetry,
    "pdm": with_pdm,
}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    with start_index(tmp_path_factory.mktemp("store")) as running:
        running.upload(*make_release(dist), make_sdist(dist))
        running.upload(*make_release(dist, "recalled"))
        running.http.post("api/v1/projects/recalled/releases/1.0/yank", json={"tier": "avx512"})
        yield running


def tier_of(python, module):
    return run(python, "-c", f"import {module}; print({module}.TIER)").stdout.strip()


@pytest.mark.parametrize("installer", INSTALLERS)
@pytest.mark.parametrize("view", [None, "avx2", "avx512"])
def test_each_installer_takes_the_tier_of_its_url(index, tmp_path, installer, view):
    python = make_environment(tmp_path / "env")
    INSTALLERS[installer](python, index.view(view), "demo")
    assert tier_of(python, "demo") == (view or "baseline")


@pytest.mark.parametrize("installer", ["pip 23.2", "newest pip", "uv"])
@pytest.mark.parametrize("package", ["recalled", "recalled==1.0"])
def test_hosts_of_a_yanked_tier_get_the_next_one_down(index, tmp_path, installer, package):
    python = make_environment(tmp_path / "env")
    INSTALLERS[installer](python, index.view("avx512"), package)
    assert tier_of(python, "recalled") == "avx2"


def twine(index, folder):
    command = [program("twine"), "upload", "--non-interactive", *folder.iterdir()]
    run(
        *command,
        env={
            "TWINE_REPOSITORY_URL": f"{index.url}legacy/",
            "TWINE_USERNAME": "__token__",
            "TWINE_PASSWORD": index.token,
        },
    )


def uv_publish(index, folder):
    command = [program("uv"), "publish", "--publish-url", f"{index.url}legacy/"]
    env = {"UV_PUBLISH_TOKEN": index.token, "UV_PUBLISH_CHECK_URL": index.view("all")}
    run(*command, *folder.iterdir(), env=env)


def poetry_publish(index, folder):
    (folder.parent / "pyproject.toml").write_text(
        '[project]\nname = "poetry_publish"\nversion = "1.0"'
    )
    env = {
        "POETRY_REPOSITORIES_OURS_URL": f"{index.url}legacy/",
        "POETRY_PYPI_TOKEN_OURS": index.token,
    }
    run(tool("poetry") / "poetry", "publish", "--repository", "ours", cwd=folder.parent, env=env)


@pytest.mark.parametrize("upload", [twine, uv_publish, poetry_publish])
def test_each_uploader_publishes_and_may_repeat_itself(index, tmp_path, upload):
    name, dist = upload.__name__, tmp_path / "dist"
    files = [*make_release(dist, name, metadata="\n" + "A long README. " * 100_000)]
    files.append(make_sdist(dist, name, files={"pyproject.toml": ""}))
    for _ in range(2):
        upload(index, dist)
    published = index.http.get(f"api/v1/projects/{name}").json()["files"]
    assert {file["sha256"] for file in published} == set(map(sha256_of, files))


@pytest.mark.parametrize("installer", ["pip 23.2", "newest pip", "uv"])
def test_one_url_serves_public_dependencies_also_while_upstream_is_down(tmp_path, installer):
    with start_index(tmp_path / "public") as public:
        public.upload(make_wheel(tmp_path, "library", tag="py3-none-any"))
        public.upload(make_wheel(tmp_path, "private", "99"))
        options = ["--upstream", public.view(), "--upstream-ttl", "0"]
        with start_index(tmp_path / "ours", *options) as ours:
            ours.upload(*make_release(tmp_path, "private", requires=["library"]))
            for host in ("first", "second"):
                python = make_environment(tmp_path / host)
                with pytest.MonkeyPatch.context() as patch:
                    patch.setenv("XDG_CACHE_HOME", str(tmp_path / host / "cache"))
                    INSTALLERS[installer](python, ours.view("avx2"), "private")
                assert (tier_of(python, "private"), tier_of(python, "library")) == ("avx2", "stock")
                public.stop()
            assert "last page is served" in ours.log.read_text()
            assert public.token not in ours.log.read_text()
