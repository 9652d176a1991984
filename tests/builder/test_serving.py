"""A workload with a server: what is counted, and what is left when it goes wrong."""

import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from builder.optimizing.profiling import build_sampler, profile
from builder.optimizing.timing import workload_above
from builder.toolchain import processes, servers
from builder.toolchain.processes import CommandFailed, TimedOut
from builder.workload import WheelsUnused
from tests.builder.optimizing.conftest import SOURCE
from tests.support.programs import program, run
from tests.support.services import SERVERS, load_of, write_service
from tests.support.wheels import make_wheel
from tierwheel.errors import UsageError
from tierwheel.python.finding import find_python

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

# Each library burns so many milliseconds of CPU time, however busy the machine is.
BURNING = """
import ctypes
burn = lambda name, milliseconds: ctypes.CDLL(f"./{name}.so").burn(milliseconds)
at_start = lambda: burn("start", 500)
for_request = lambda path: burn(path[1:], 50) and 0
in_client = lambda: burn("client", 500)
"""
IDLE = "import os, signal\nat_start = in_client = lambda: 0\nfor_request = lambda path: 0\n"
FILES = "python -m http.server --bind 127.0.0.1 {port}"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One for all, since its bytecode is compiled anew."""
    scratch = tmp_path_factory.mktemp("serving")
    run(program("cc"), "-O2", "-fPIC", "-shared", SOURCE, "-o", scratch / "work.so")
    return workload_above(find_python(sys.executable), "", 60, scratch), build_sampler(scratch)


@pytest.fixture
def service(shared, tmp_path, monkeypatch):
    def make(serve, work=IDLE, requests=10):
        write_service(tmp_path, work)
        return replace(shared[0], command=load_of(requests), serve=serve, folder=tmp_path)

    monkeypatch.setattr(servers, "_STOP_SECONDS", 5)
    monkeypatch.setattr(processes, "_GRACE_SECONDS", 0.5)
    yield make
    assert running_in(tmp_path) == []


def has_ipv6():
    return any(a.address == "::1" for each in psutil.net_if_addrs().values() for a in each)


def running_in(folder):
    found = psutil.process_iter(["cwd", "cmdline"])
    return [p.info for p in found if p.info["cwd"] == str(folder) and p != psutil.Process()]


@pytest.mark.parametrize("server", SERVERS)
def test_only_the_servers_work_under_load_is_counted_and_sampled(server, service, shared, tmp_path):
    sampler = shared[1]
    for name in ("start", "warm", "load", "client"):
        shutil.copy(sampler.with_name("work.so"), tmp_path / f"{name}.so")
    found = profile(service(SERVERS[server], BURNING), sampler)
    # Each of the others would add half a second.
    assert 0.45 < found.run.cpu_seconds < 0.95
    assert [path for path in found.samples if str(tmp_path) in path] == [f"{tmp_path}/load.so"]
    assert found.share_of(f"{tmp_path}/load.so") > 0.5
    assert not found.is_mostly_waiting


def test_a_worker_that_the_warm_up_used_up_is_replaced_before_the_load(
    service, shared, tmp_path, monkeypatch
):
    # On a busy machine, much can happen between two looks at the server.
    is_idle = servers.Server._is_idle
    monkeypatch.setattr(servers.Server, "_is_idle", lambda it: (is_idle(it), time.sleep(0.26))[0])
    for name in ("start", "warm", "load", "client"):
        shutil.copy(shared[1].with_name("work.so"), tmp_path / f"{name}.so")
    work = f"""{BURNING}
import os, threading
for_request = lambda path: path == "/warm" and threading.Timer(0.05, os._exit, [0]).start()
"""
    found = profile(service(SERVERS["spawned workers"], work, requests=1), shared[1])
    assert found.run.cpu_seconds < 0.45
    assert f"{tmp_path}/start.so" not in found.samples


def test_a_server_that_becomes_a_daemon_is_counted_and_ended(service):
    work = f"{IDLE}import time\ndef for_request(_):\n  end = time.thread_time() + 0.03\n"
    work += "  while time.thread_time() < end: pass"
    assert service(f"{SERVERS['forked workers']} --daemon", work).time(()).cpu_seconds > 0.3


def test_a_plain_commands_cpu_time_has_its_childrens(service):
    spin = "python -c 'import time\nwhile time.process_time() < 0.2: pass'"
    assert service(FILES).doing(f"{spin} & {spin}; wait").time(()).cpu_seconds > 0.39


def test_a_server_that_fails_to_start_is_reported_with_its_words(service):
    with pytest.raises(CommandFailed, match="before it listened") as caught:
        service("uvicorn misspelt:app --port {port}").time(())
    assert caught.value.returncode
    assert "misspelt" in caught.value.tail


def test_a_daemon_that_fails_to_start_is_reported_with_its_exit_code(service):
    with pytest.raises(CommandFailed) as caught:
        service("(sleep 0.2; exit 3) & echo {port}").time(())
    assert caught.value.returncode == 3


@pytest.mark.skipif(not has_ipv6(), reason="needs IPv6")
def test_a_server_may_listen_on_ipv6_alone(service, monkeypatch):
    monkeypatch.setattr(servers, "_SILENT_SECONDS", 5)
    workload = service(FILES.replace("127.0.0.1", "::1"))
    assert workload.doing("echo 7 # {port}").time(()).stdout == b"7\n"


def test_a_server_that_never_listens_is_given_up(service, monkeypatch):
    monkeypatch.setattr(servers, "_SILENT_SECONDS", 0.5)
    # It wakes now and then, as an event loop on another port does.
    ticking = "while sleep 0.3; do timeout 0.03 yes > /dev/null; done # {port}"
    started = time.monotonic()
    with pytest.raises(TimedOut, match="did not listen"):
        service(f"sleep 600 & setsid sleep 600 & {ticking}").time(())
    assert time.monotonic() - started < 50


def test_a_server_that_never_rests_is_refused(service, monkeypatch):
    monkeypatch.setattr(servers, "_BUSY_SECONDS", 0.5)
    with pytest.raises(TimedOut, match="still busy"):
        service(f"yes > /dev/null & {FILES}").time(())


@pytest.mark.parametrize(
    ("server", "victim"), [("one worker", "os.getpid()"), ("forked workers", "os.getppid()")]
)
def test_a_server_that_dies_under_load_is_blamed(service, server, victim):
    work = f"{IDLE}for_request = lambda path: path == '/load' and os.kill({victim}, 9)"
    with pytest.raises(CommandFailed, match=r"server ended under load \(killed by SIGKILL"):
        service(SERVERS[server], work, requests=1).time(())


@pytest.mark.parametrize(
    ("ending", "cause"),
    [("os.kill(os.getpid(), 11)", "crashed"), ("os.kill(os.getpid(), 9)", "killed")],
)
def test_a_lost_worker_counts_though_it_is_replaced_and_the_load_ends_well(service, ending, cause):
    work = f"{IDLE}for_request = lambda path: path == '/load' and {ending}"
    workload = service(f"ulimit -c 0; {SERVERS['forked workers']} --daemon", work, requests=1)
    with pytest.raises(CommandFailed, match=cause):
        workload.doing(f"{workload.command} || true").time(())


def test_a_server_that_ignores_sigterm_is_killed(service, monkeypatch):
    monkeypatch.setattr(servers, "_STOP_SECONDS", 0.5)
    with pytest.raises(CommandFailed, match="after SIGTERM"):
        service(f"trap '' TERM; {FILES}").doing("true {port}").time(())


def test_a_server_in_another_python_is_refused_though_its_script_and_the_load_use_ours(service):
    with pytest.raises(WheelsUnused):
        service(f"python -c ''; {FILES.replace('python', sys.executable)}").time(())


@pytest.mark.parametrize(("serve", "load"), [("server 80", "load {port}"), (FILES, "load 80")])
def test_both_commands_must_take_the_port(shared, serve, load):
    with pytest.raises(UsageError):
        replace(shared[0], serve=serve, command=load)


def test_a_server_does_not_outlive_a_tierwheel_that_is_killed(tmp_path):
    code = (
        "import os, pathlib, time\n"
        "from builder.toolchain import processes, servers\n"
        "runner = processes.Runner(pathlib.Path('log'))\n"
        "script = 'sleep 600 & (setsid sh -c \"touch up; sleep 600\" &); sleep 600'\n"
        "with servers.serving(script, os.environ, '.', runner):\n"
        "    time.sleep(600)\n"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as process:
        while not (tmp_path / "up").exists() and process.poll() is None:
            time.sleep(0.05)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 30
    while running_in(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert family
    assert running_in(tmp_path) == []


def test_uv_run_gets_the_wheel_on_trial_and_changes_nothing(service, tmp_path, monkeypatch):
    uv = program("uv")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "app"\nversion = "1"\ndependencies = ["demo"]\n'
    )
    (tmp_path / ".python-version").write_text("3.8\n")
    wheel = make_wheel(tmp_path, files={"demo/mark.py": "MARK = 7"})
    work = f"{IDLE}from demo.mark import MARK\nfor_request = lambda _: MARK"
    served = service(f"{uv} run {SERVERS['one worker']}", work, requests=1)
    before = set(tmp_path.iterdir())
    assert b'["7"]' in served.doing(f"{uv} run {served.command}").time([wheel]).stdout
    for option in ("", "--locked", "--frozen"):
        plain = served.doing(f"{uv} run {option} python -c 'import work; print(work.MARK)'")
        assert plain.time([wheel]).stdout == b"7\n"
    assert set(tmp_path.iterdir()) - before == {tmp_path / "uv-cache"}
