"""A swap completes or is undone, and one that was killed is found and repaired."""

import json
import os
import signal
import subprocess

import pytest

from tests.client_plugin.environments import drives_installers
from tests.support.programs import TIERWHEEL
from tests.support.wheels import make_wheel

pytestmark = drives_installers
FILES = 600


@pytest.fixture(scope="module")
def baseline_wheel(stocked, tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    wheels = [
        make_wheel(folder, "many", tier=tier, files={f"many/{tier}{n}": tier for n in range(FILES)})
        for tier in ("baseline", "avx2")
    ]
    stocked.upload(*wheels)
    return wheels[0]


def interrupt_swap(environment, number, moment):
    """Signals the whole process group, as a terminal does, once the installer is at work."""
    command = [*TIERWHEEL, "install", "-p", environment.python, "--tier", "avx2", "many"]
    env = os.environ | environment.variables | {"UV_LINK_MODE": "copy"}
    folder = environment.site / "many"
    has_come = {
        "removing": lambda: not (folder / "baseline0").exists(),
        "writing": lambda: any((folder / f"avx2{n}").exists() for n in range(0, FILES, 100)),
    }[moment]
    with subprocess.Popen(command, env=env, start_new_session=True) as process:
        while not has_come():
            assert process.poll() is None
        os.killpg(process.pid, number)


def assert_whole(environment):
    tier = environment.tier_of("many")
    names = {path.name for path in (environment.site / "many").iterdir()} - {"__pycache__"}
    assert names == {"__init__.py", *(f"{tier}{n}" for n in range(FILES))}
    assert {path.name for path in environment.site.iterdir()} - {"pip"} == {
        "many",
        "many-1.0.dist-info",
    }
    assert tier in (environment.site / "many-1.0.dist-info" / "tierwheel.json").read_text()


@pytest.mark.parametrize("moment", ["removing", "writing"])
def test_ctrl_c_leaves_a_whole_package(with_pip_or_uv, baseline_wheel, moment):
    with_pip_or_uv.put(baseline_wheel)
    interrupt_swap(with_pip_or_uv, signal.SIGINT, moment)
    assert_whole(with_pip_or_uv)


@pytest.mark.parametrize("moment", ["removing", "writing"])
def test_after_a_kill_check_fails_and_fix_repairs(with_pip_or_uv, baseline_wheel, moment):
    with_pip_or_uv.put(baseline_wheel)
    interrupt_swap(with_pip_or_uv, signal.SIGKILL, moment)
    found = with_pip_or_uv.tierwheel("check", "--offline", "--json", check=False)
    problems = [finding["problem"] for finding in json.loads(found.stdout)["findings"]]
    assert (found.returncode, problems) == (1, ["interrupted"])
    with_pip_or_uv.tierwheel("check", "--fix", "--tier", "avx2")
    assert with_pip_or_uv.tier_of("many") == "avx2"
    assert_whole(with_pip_or_uv)


def test_a_killed_swap_is_undone_while_the_index_is_down(with_uv, baseline_wheel, dead_url):
    with_uv.put(baseline_wheel)
    interrupt_swap(with_uv, signal.SIGKILL, "removing")
    with_uv.refusal("check", "--fix", "--tier", "avx2", "--index", dead_url)
    assert_whole(with_uv)
