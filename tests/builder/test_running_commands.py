"""The runner, the environment and the workload, which every command of the builder goes through."""

import os
import shutil
import sys

import psutil
import pytest

from builder.environment import Environment
from builder.toolchain import processes
from builder.toolchain.interpreters import find_interpreter
from builder.toolchain.processes import CommandFailed, OutOfSpace, Runner, TimedOut
from builder.workload import WheelsUnused, Workload
from tests.support.programs import run
from tests.support.wheels import make_wheel
from tierwheel.python.finding import find_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses sh and /dev/full")


@pytest.fixture
def environment(tmp_path):
    return Environment.create(find_interpreter(None), tmp_path / "env", Runner(tmp_path / "log"))


def test_a_late_command_is_asked_to_stop_and_then_killed_with_its_children(
    environment, monkeypatch
):
    monkeypatch.setattr(processes, "_GRACE_SECONDS", 0.5)
    stubborn = "(trap '' TERM; exec sleep 600) & echo $!; trap 'echo asked' TERM; wait; wait"
    with pytest.raises(TimedOut, match="--timeout") as caught:
        Workload(stubborn, environment.folder, environment, 0.5, "--timeout").time(())
    child, *said = caught.value.tail.split()
    assert said == ["asked"]
    assert not psutil.pid_exists(int(child))


def test_a_command_that_prints_without_end_is_stopped(environment, monkeypatch):
    monkeypatch.setattr(processes, "_MAX_OUTPUT_BYTES", 1000)
    chatty = "while :; do seq 1000; sleep 0.1; done"
    with pytest.raises(CommandFailed, match="printed more than"):
        Workload(chatty, environment.folder, environment, 60, "--timeout").time(())


def test_only_a_compiled_program_may_do_without_the_environments_python(environment):
    shutil.copy(shutil.which("true"), environment.python.with_name("compiled"))
    environment.python.with_name("script").write_text("#!/usr/bin/env python\n")
    Workload("compiled", environment.folder, environment, 60, "--timeout").time(())
    with pytest.raises(WheelsUnused):
        Workload("echo script", environment.folder, environment, 60, "--timeout").time(())


def test_a_full_disk_is_not_the_commands_fault(environment, monkeypatch):
    with pytest.raises(OutOfSpace):
        environment.run("the test", "python -c 'print(1)' > /dev/full")
    # Its output may have been cut short, though it ended well.
    monkeypatch.setattr(processes, "_NO_ROOM_BYTES", float("inf"))
    with pytest.raises(OutOfSpace, match=str(environment.folder.parent)):
        Workload("python -c ''", environment.folder, environment, 60, "--timeout").time(())


def test_a_failure_has_its_childs_code_and_tierwheel_exits_with_its_own(environment):
    with pytest.raises(CommandFailed) as caught:
        environment.run("the test", "echo why; exit 7")
    assert (caught.value.returncode, caught.value.exit_code, caught.value.tail) == (7, 1, "why")


def test_a_run_finds_the_files_that_it_wrote_in_its_folder_or_by_name(environment, tmp_path):
    for name in ("job/out", "job/.git", "job/venv"):
        (tmp_path / name).mkdir(parents=True)
    for name, date in {"job/input": 0, "job/future": 2**33, "job/venv/pyvenv.cfg": 0}.items():
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (date, date))
    (tmp_path / "job/run.sh").write_text("touch out/a .git/index venv/cache")
    os.utime(tmp_path / "job/run.sh", (0, 0))
    command = f"python -c '' < input > {tmp_path}/named; sh run.sh > /dev/null"
    done = Workload(command, tmp_path / "job", environment, 60, "--timeout").time(())
    assert done.written() == [tmp_path / "job/out/a", tmp_path / "named"]


@pytest.mark.slow
def test_other_bytes_at_one_path_are_another_build(environment, tmp_path):
    workload = Workload("python -c 'import demo.mark'", tmp_path, environment, 60, "--timeout")
    for mark in "12":
        wheel = make_wheel(tmp_path, files={"demo/mark.py": f"print({mark})"})
        assert workload.time([wheel]).stdout.decode().strip() == mark
    with pytest.raises(CommandFailed) as caught:
        workload.time(())
    assert "No module named 'demo'" in caught.value.tail


def test_python_is_a_version_an_interpreter_or_an_environment(environment):
    version = "{}.{}".format(*sys.version_info)
    for find in (find_python, find_interpreter):
        assert find(version).version == version
        assert find(str(environment.folder)).executable == environment.python
        assert find(str(environment.python)).executable == environment.python


def test_a_second_pool_of_processes_starts_in_silence_after_a_stage_has_ended():
    code = (
        "from concurrent.futures import ProcessPoolExecutor\n"
        "from multiprocessing import get_context\n"
        "from builder.toolchain.processes import Descendants\n"
        "for stage in range(2):\n"
        "    descendants = Descendants()\n"
        "    with ProcessPoolExecutor(1, get_context('spawn')) as pool:\n"
        "        pool.submit(int).result()\n"
        "    descendants.end()\n"
    )
    assert run(sys.executable, "-c", code).stderr == ""
