import socket

import pytest

from tests.client_plugin.environments import Environment, platform_tag
from tests.support.servers import start_index
from tests.support.wheels import make_wheel

PURE = "py3-none-any"


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """By `name` or `name-tier`. `app` needs `demo` and `plain`, and `other` as an extra."""
    folder = tmp_path_factory.mktemp("wheels")
    made = {
        "plain": make_wheel(folder, "plain", tag=PURE),
        "app": make_wheel(
            folder,
            "app",
            tag=PURE,
            requires=["demo", "plain", "other; extra == 'more'"],
            metadata="Provides-Extra: more\n",
        ),
        # Every installer prefers this platform tag to that of the tiers.
        "outranked-stock": make_wheel(
            folder, "outranked", tag=platform_tag("manylinux_2_24_x86_64")
        ),
        "outranked-avx2": make_wheel(folder, "outranked", tier="avx2"),
        "demo-stock": make_wheel(folder, "demo"),
    }
    for name in ("demo", "other"):
        for tier in ("baseline", "avx2", "avx512"):
            files = {f"shared/{name}.py": "", f"{name}/only_{tier}.py": ""}
            made[f"{name}-{tier}"] = make_wheel(folder, name, tier=tier, files=files)
    return made


@pytest.fixture(scope="session")
def stocked(tmp_path_factory, wheels):
    """An index that all tests share. One that changes it uses a project name of its own."""
    with start_index(tmp_path_factory.mktemp("store")) as index:
        for key in wheels.keys() - {"demo-stock"}:
            index.upload(wheels[key])
        yield index


@pytest.fixture
def environment_with(tmp_path, stocked):
    return lambda installer: Environment.create(tmp_path / "env", installer, stocked.env)


@pytest.fixture(params=["pip", "old-pip", "uv"])
def with_each_installer(request, environment_with):
    return environment_with(request.param)


@pytest.fixture(params=["pip", "uv"])
def with_pip_or_uv(request, environment_with):
    return environment_with(request.param)


@pytest.fixture
def with_uv(environment_with):
    """For behaviour that is the same with either installer. uv is the quicker."""
    return environment_with("uv")


@pytest.fixture
def dead_url():
    """A port that the test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/"


@pytest.fixture
def rival(tmp_path):
    """Another index, with a newer `demo`."""
    wheel = make_wheel(tmp_path / "rival" / "demo", "demo", "2.0")
    wheel.with_name("index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    return (tmp_path / "rival").as_uri()
