"""`run`"""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.client_plugin.environments import drives_installers
from tests.support.programs import TIERWHEEL, program, refusal, tierwheel

pytestmark = drives_installers


def run_at(tier, environment, *command, env=None, **options):
    variables = environment.variables | {
        "VIRTUAL_ENV": environment.python.parents[1],
        "PATH": os.pathsep.join([str(Path(program("uv")).parent), os.environ["PATH"]]),
    }
    return tierwheel("run", "--tier", tier, "--", *command, env=variables | (env or {}), **options)


@pytest.mark.parametrize("pip", ["pip", "old-pip"])
def test_pip_gets_the_view_whatever_its_settings_say(environment_with, rival, tmp_path, pip):
    environment = environment_with(pip)
    settings = tmp_path / "pip.conf"
    settings.write_text(f"[global]\nindex-url = {rival}\nextra-index-url = {rival}\n")
    command = [environment.python, "-m", "pip", "install", "demo"]
    run_at("avx2", environment, *command, env={"PIP_CONFIG_FILE": settings})
    assert environment.tier_of("demo") == "avx2"


def test_uv_pip_in_a_script_gets_the_view_whatever_the_project_says(with_uv, rival, tmp_path):
    (tmp_path / "pyproject.toml").write_text(
        f'[[tool.uv.index]]\nurl = "{rival}"\ndefault = true\n'
    )
    run_at("avx2", with_uv, "sh", "-c", "uv pip install demo", cwd=tmp_path)
    assert with_uv.tier_of("demo") == "avx2"


def test_a_uv_that_is_started_by_its_path_gets_the_view_and_its_system_settings(
    with_uv, dead_url, tmp_path
):
    (tmp_path / "system" / "uv").mkdir(parents=True)
    (tmp_path / "system" / "uv" / "uv.toml").write_text(
        f'index-url = "{dead_url}"\n[pip]\nno-deps = true\n'
    )
    env = {"XDG_CONFIG_DIRS": tmp_path / "system", "UV_NO_SYSTEM_CONFIG": "0"}
    script = f"{shlex.quote(program('uv'))} pip install app other"
    run_at("avx2", with_uv, "sh", "-c", script, env=env, cwd=tmp_path)
    assert with_uv.tier_of("other") == "avx2"
    assert not (with_uv.site / "demo").exists()


def test_an_inner_run_has_the_last_word(with_uv):
    inner = [*TIERWHEEL, "run", "--tier=baseline", "--", "sh", "-c", "uv pip install demo"]
    run_at("avx2", with_uv, *inner)
    assert with_uv.tier_of("demo") == "baseline"


def test_an_index_in_a_file_that_pip_will_prefer_is_named(environment_with, rival, tmp_path):
    environment = environment_with("pip")
    (tmp_path / "r.txt").write_text(f"-i {rival}\ndemo\n")
    command = [environment.python, "-m", "pip", "install", "-r", tmp_path / "r.txt"]
    assert rival in run_at("avx2", environment, *command).stderr


@pytest.mark.parametrize(("view", "exit_code"), [("avx2", 1), ("all", 1), (None, 0)])
def test_a_file_may_not_point_pip_above_the_tier(
    environment_with, stocked, tmp_path, view, exit_code
):
    environment = environment_with("pip")
    (tmp_path / "r.txt").write_text(f"-i {stocked.view(view)}\ndemo\n")
    command = [environment.python, "-m", "pip", "install", "-r", tmp_path / "r.txt"]
    assert run_at("baseline", environment, *command, check=False).returncode == exit_code
    assert (environment.site / "demo").exists() == (exit_code == 0)


def test_the_commands_output_and_exit_code_are_its_own(stocked):
    script = "echo --tier; exit 7"
    result = tierwheel("run", "--", "sh", "-c", script, env=stocked.env, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (7, "--tier\n", "")


def test_a_signal_reaches_the_command_and_the_lent_token_is_removed(stocked):
    script = "import os, time; print(os.environ['NETRC'], flush=True); time.sleep(60)"
    command = [*TIERWHEEL, "run", "--", sys.executable, "-c", script]
    with subprocess.Popen(command, env=os.environ | stocked.env, stdout=subprocess.PIPE) as process:
        netrc = Path(process.stdout.readline().decode().strip())
        assert stocked.token in netrc.read_text()
        assert netrc.stat().st_mode & 0o077 == 0
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not netrc.parent.exists()


def test_an_index_that_is_down_does_not_stop_the_command(dead_url):
    result = tierwheel("run", "--index", dead_url, "--", "echo", "ran")
    assert result.stdout == "ran\n"
    assert dead_url in result.stderr


def test_bad_input_gets_one_line(stocked):
    refusal("run", "--", env=stocked.env, exit_code=2)
    assert "nonesuch" in refusal("run", "nonesuch", env=stocked.env, exit_code=127)
    assert "TIERWHEEL_TOKEN" in refusal("run", "--index", stocked.url, "true")
