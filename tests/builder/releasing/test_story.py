"""From a uv workspace with a service to a mixed fleet and back, typing only what is printed."""

import re
import shlex
import shutil
import sys
import tomllib

import pytest

from tests.builder.building.channels import lend_toolchain
from tests.builder.releasing.team import PYTHON, printed_commands, write_package
from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.cpus import emulator, needs_tier
from tests.support.programs import make_environment, run

pytestmark = [pytest.mark.slow, needs_linux_x86_64, needs_tier("avx2"), pytest.mark.timeout(900)]

OTHER_PYTHON = "3.11" if PYTHON == "3.12" else "3.12"
PROJECT = """\
[project]
name = "service"
version = "1"
requires-python = ">=3.11"
dependencies = ["public", "own"]

[tool.uv]
workspace.members = ["libraries/*"]
sources.own.workspace = true
"""
SERVICE = """\
import socket, sys
import own, public

listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    with listener.accept()[0] as client:
        if client.recv(1000):
            client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n%d" % (own.work(60) + public.work(60)))
"""
LOAD = """\
import socket, sys

with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
    server.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
    print(server.recv(1000))
"""


def tiers_in(environment, cpu="avx2"):
    """Whether the code of `own` and of `public` is a tier's, on that CPU."""
    code = "import own, public; print(own.IS_FOR_A_TIER, public.IS_FOR_A_TIER)"
    return run(*emulator(cpu), environment / "bin/python", "-I", "-c", code).stdout.split()


def locked(team):
    packages = tomllib.loads((team.root / "uv.lock").read_text())["package"]
    return {package["name"]: package["version"] for package in packages}


def test_three_commands_take_a_service_to_its_fleet_and_back(team, tmp_path):
    lend_toolchain(tmp_path / "cache", "2.28")
    other = lend_toolchain(tmp_path / "cache", "2.28", python=OTHER_PYTHON).interpreter.executable
    pythons = {PYTHON: sys.executable, OTHER_PYTHON: other}
    team.public("public", "1.0", pythons.values())
    write_package(team.root / "libraries/own", "own")
    index = f'[[tool.uv.index]]\nurl = "{team.url}"\ndefault = true\n'
    for name, text in {
        "pyproject.toml": PROJECT + index,
        "app.py": SERVICE,
        "load.py": LOAD,
    }.items():
        (team.root / name).write_text(text)
    team.types("uv sync")

    def host(python):
        """A checkout that was installed before any release."""
        folder = shutil.copytree(team.root, tmp_path / f"host-{python}", ignore=NOT_COMMITTED)
        team.types(
            "uv sync --locked --no-install-package own", cwd=folder, UV_PYTHON=pythons[python]
        )
        return folder

    def deploy(result):
        for python, folder in hosts.items():
            shutil.copy(team.root / "uv.lock", folder)
            for command in printed_commands(result):
                team.types(command, cwd=folder, UV_PYTHON=python)

    hosts = {python: host(python) for python in pythons}
    found = team.types(
        "tierwheel optimize --serve 'python app.py {port}' --command 'python load.py {port}'"
    )
    recipe = team.root / "tierwheel.toml"
    fleet = {
        "python": f"python = {list(pythons)}",
        "# glibc": 'glibc = "2.28"',
        "platforms": 'platforms = ["linux-x86_64", "linux-aarch64"]',
    }
    for key, line in fleet.items():
        recipe.write_text(re.sub(rf"(?m)^{key} = .*", line, recipe.read_text(), count=1))
    [release] = re.findall(r"Next: (.+)", found.stdout)
    first = team.types(release, GITHUB_STEP_SUMMARY=tmp_path / "summary")
    assert first.stdout.splitlines()[-1].startswith("CPU time saved per load")
    assert first.stdout.splitlines()[-1] in (tmp_path / "summary").read_text()
    deploy(first)
    for folder in hosts.values():
        assert tiers_in(folder / ".venv") == ["1", "1"]
        assert tiers_in(folder / ".venv", "baseline") == ["0", "0"]
    assert tiers_in(team.root / ".venv") == ["0", "0"]  # The developer's is as it was.
    wheels = set(team.hosted("own")) - {"own-1.0.tar.gz"}
    assert all("manylinux_2_" in name and "2_34" not in name for name in wheels)

    for python in pythons:
        arm = f"--python-version {python} --python-platform aarch64-manylinux_2_28"
        both = f"uv pip compile - --default-index {team.url} {arm} --only-binary public"
        assert "own==1.0" in team.types(f"printf 'own\\npublic' | {both}", cwd=tmp_path).stdout
    with_pip = make_environment(tmp_path / "with-pip").parents[1]
    pip = f"{shlex.quote(sys.executable)} -m pip --python {with_pip} install"
    team.types(f"{pip} --index-url {team.url} own public")
    assert tiers_in(with_pip) == ["1", "1"]
    team.types("tierwheel status")

    team.public("public", "2.0", pythons.values())
    team.types("uv lock --upgrade-package public")
    before, own_files = locked(team), team.hosted("own")
    second = team.types(release)
    assert (locked(team), team.hosted("own")) == (before, own_files)
    deploy(second)
    assert [tiers_in(folder / ".venv") for folder in hosts.values()] == [["1", "1"]] * 2
    stale = shutil.copytree(team.root, tmp_path / "stale", ignore=NOT_COMMITTED)

    deploy(team.types("tierwheel rollback public --reason 'wrong colours'"))
    assert [tiers_in(folder / ".venv") for folder in hosts.values()] == [["1", "0"]] * 2
    assert locked(team) == before == {"own": "1.0", "public": "2.0", "service": "1"}
    assert "wrong_colours" in team.types("! uv sync --locked --no-cache", cwd=stale).stderr
    assert team.release("--dry-run")[0] == {"own": "up to date", "public": "rolled back"}
    assert len(team.typed) <= 6


NOT_COMMITTED = shutil.ignore_patterns(".venv", "optimized", "*.so", "*.o")
