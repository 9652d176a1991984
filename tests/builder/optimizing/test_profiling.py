"""`optimize --dry-run`: where the time goes, and which packages are worth a build."""

import json
from http.server import BaseHTTPRequestHandler

import pytest

from tests.builder.optimizing.conftest import SOURCE
from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.cpus import needs_tier
from tests.support.programs import refusal, tierwheel
from tests.support.servers import start_http

pytestmark = [pytest.mark.slow, needs_linux_x86_64]

OPTIMIZE = ["optimize", "--python", ".venv", "--command"]


def dry_run(command="python app.py"):
    report = json.loads(tierwheel(*OPTIMIZE, command, "--dry-run", "--json").stdout)
    assert (report["speedup"], report["low"], report["high"]) == (None, None, None)
    return {package["name"]: package for package in report["packages"]}


def test_threads_and_child_processes_count_however_they_end(application):
    names = ["main", "threads", "forked", "started"]
    application.install(*map(application.project, names))
    application.write("""
import os, signal, subprocess, sys, threading
signal.signal(signal.SIGPROF, lambda *_: None)
signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
if not (child := os.fork()):
    load("forked").burn(300)
    os.kill(os.getpid(), signal.SIGKILL)
threads = [threading.Thread(target=load("threads").burn, args=[150]) for _ in range(4)]
[thread.start() for thread in threads]
subprocess.run([sys.executable, "-c", "from libraries import load; load('started').burn(200)"])
load("main").burn(900)
[thread.join() for thread in threads], os.waitpid(child, 0), os._exit(0)
""")
    before = {path: path.stat().st_mtime_ns for path in (application.folder / ".venv").rglob("*")}
    shares = {
        name: package["share"] for name, package in dry_run(".venv/bin/python app.py").items()
    }
    expected = {"main": 0.45, "threads": 0.3, "forked": 0.15, "started": 0.1}
    # Starting Python takes more of the whole on a busy machine, so that is left out.
    assert {name: share / sum(shares.values()) for name, share in shares.items()} == pytest.approx(
        expected, abs=0.05
    )
    assert sum(shares.values()) > 0.8
    assert {p: p.stat().st_mtime_ns for p in (application.folder / ".venv").rglob("*")} == before
    assert not (application.folder / "optimized").exists()


@needs_tier("avx2")
def test_each_package_that_is_not_a_candidate_has_its_reason(application):
    with_avx = SOURCE.read_text().replace(
        "count++) {}", 'count++) __asm__ volatile(".rept 40; vpaddd %xmm1, %xmm1, %xmm1; .endr");'
    )
    for name in ("fine", "idle", "gone", "taken", "vector"):
        application.publish(
            application.project(name, source=with_avx if name == "vector" else None)
        )
    application.install("fine", "idle", "gone", "taken", "vector", application.project("local"))
    (application.folder / "links/gone-1.0.tar.gz").unlink()
    application.publish(application.project("taken", source="int somebody_elses;"))
    application.write('[load(name).burn(120) for name in "fine gone taken vector local".split()]')
    found = dry_run()
    assert sorted(name for name in found if found[name]["outcome"] == "candidate") == [
        "fine",
        "local",
    ]
    for name, words in {
        "idle": "too small",
        "gone": "no sdist",
        "taken": "may be another's project",
        "vector": "already has AVX code",
    }.items():
        assert words in found[name]["reason"]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("python -c 'raise SystemExit(3)'", "the command failed (exit code 3)"),
        ("python -c 'import os; os.kill(os.getpid(), 15)'", "killed by SIGTERM"),
        ("python -c 'import time; time.sleep(600)'", "did not end within 5 seconds"),
        ("sleep 0.3", "never started the Python"),
        ("python -c 'import os; print({\"result\": os.getpid()})' | tr \\' '\"'", "another result"),
    ],
)
def test_a_command_that_cannot_be_measured_stops_it_before_any_build(application, command, words):
    assert words in refusal(*OPTIMIZE, command, "--budget", "5s")
    assert not (application.folder / "optimized").exists()


def test_a_command_that_is_too_short_is_told_so(application):
    command = 'python -c \'print("{\\"seconds\\": 0.001}")\''
    assert "too short to measure" in refusal(*OPTIMIZE, command)


@pytest.mark.parametrize(
    "name", ["tierwheel.toml", "report.html", "dist/a-1-py3-none-any.whl", "dist"]
)
def test_a_file_that_it_did_not_write_is_never_replaced(application, name):
    (mine := application.folder / "out" / name).parent.mkdir(parents=True)
    mine.write_text("# mine")
    assert name in refusal(*OPTIMIZE, "python app.py", "-o", "out", exit_code=2)
    assert mine.read_text() == "# mine"


def test_an_index_that_is_down_is_not_taken_for_one_with_no_sdist(application, monkeypatch):
    class Down(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    application.publish(application.project("fine"))
    application.install("fine")
    application.write('load("fine").burn(100)')
    (application.folder / "links/fine-1.0.tar.gz").unlink()
    monkeypatch.setenv("PIP_NO_INDEX", "0")
    with start_http(Down) as url:
        options = {"env": {"PIP_INDEX_URL": url}, "check": False}
        answer = tierwheel(*OPTIMIZE, "python app.py", "--json", **options)
    assert answer.returncode == 1
    assert "403" in answer.stderr.splitlines()[-1]
    assert [each["outcome"] for each in json.loads(answer.stdout)["packages"]] == ["failed"]
    assert "Nothing would gain" not in (application.folder / "optimized/report.html").read_text()
