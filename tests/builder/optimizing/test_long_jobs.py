"""Long jobs and services, from end to end. A run is only said to take long."""

import json
import re
import shlex
import subprocess
import sys
import sysconfig

import pytest

from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.cpus import needs_tier
from tests.support.programs import TIERWHEEL, program, refusal, run, tierwheel
from tests.support.services import SERVERS, load_of, write_service
from tierwheel.cpu.probes import host_tier

pytestmark = [pytest.mark.slow, needs_linux_x86_64, needs_tier("avx2")]

AS_IF_LONG = """
import dataclasses
from builder.optimizing import timing
from builder.workload import Workload
real, timing.MIN_SECONDS = Workload.time, 0
Workload.time = lambda *given: dataclasses.replace(real(*given), whole_seconds={seconds})
import tierwheel.__main__
"""
JOB = """
import os
work = load("work"); work.burn(150)
print("t" if "PROFILE_NOTES" in os.environ else "p" if "TIERWHEEL_SAMPLES" in os.environ else "r",
      end="", file=open("runs", "a"))
print(json.dumps({{"seconds": {seconds}, "result": {result}}}))
"""
BUILD_SDIST = """
def build_sdist(folder, config_settings=None):
    import tarfile
    Path("PKG-INFO").write_text("Metadata-Version: 2.2\\nName: work\\nVersion: 1.0\\n")
    with tarfile.open(f"{folder}/work-1.0.tar.gz", "w:gz") as archive:
        archive.add(".", "work-1.0")
    return "work-1.0.tar.gz"
"""
GAIN = "4 - 2 * work.is_for_a_tier()"
# Each build takes 1 and 9 seconds by turns.
NOISE = "(f := open(f'n{work.is_for_a_tier()}', 'a')).write('.') + 8 * (f.tell() % 2)"


@pytest.fixture
def job(application):
    application.publish(application.project("work"))
    application.install("work")
    return lambda seconds, result=1: application.write(
        JOB.format(seconds=seconds, result=result), 0
    )


def optimize(seconds, *options, command="python app.py"):
    start = [sys.executable, "-c", AS_IF_LONG.format(seconds=seconds)]
    options = ["--python", ".venv", "--command", command, "--json", *options]
    return run(*start, "optimize", *options, check=False)


def test_a_job_too_long_for_the_budget_is_told_one_that_does(job, tmp_path):
    job(GAIN)
    refused = optimize(600)
    assert refused.returncode == 1
    assert (tmp_path / "runs").read_text() == "p"
    assert "building" not in refused.stderr

    (tmp_path / "runs").unlink()
    advised = re.search(r"--budget \w+", refused.stderr.splitlines()[-1])[0]
    report = json.loads(optimize(600, *shlex.split(advised)).stdout)
    assert (report["speedup"], report["rounds"]) == (2, 3)
    # The lower tiers and the multi wheel run once each, for their answers.
    checks = 4 if host_tier().name == "avx512" else 3
    assert (tmp_path / "runs").read_text() == "pt" + "r" * (2 * 3 + checks - 1)
    assert len(list((tmp_path / "optimized/dist").glob("*.whl"))) == 4


@pytest.mark.parametrize(
    ("seconds", "result", "outcome"),
    [
        (NOISE, 1, "skipped"),
        (GAIN, "work.is_for_a_tier()", "failed"),
    ],
    ids=["noise", "wrong"],
)
def test_noise_is_not_taken_for_no_gain_nor_a_wrong_answer_for_a_gain(
    job, seconds, result, outcome
):
    job(seconds, result)
    answer = optimize(100)
    assert answer.returncode == 1
    assert [each["outcome"] for each in json.loads(answer.stdout)["packages"]] == [outcome]


def test_a_service_with_a_git_dependency_is_judged_by_its_cpu_time(
    application, tmp_path, monkeypatch
):
    repository, git = application.project("work"), program("git")
    with (repository / "pack.py").open("a") as backend:
        backend.write(BUILD_SDIST)
    for words in ("init", "add .", "-c user.name=a -c user.email=a@example.com commit -m first"):
        run(git, *words.split(), cwd=repository)
    application.install(f"git+{repository.as_uri()}")
    application.write("")
    work = "from libraries import load\nwork = load('work')\nat_start = in_client = lambda: 0\n"
    work += "for_request = lambda _: work.burn(10 if work.is_for_a_tier() else 100) * 0"
    write_service(tmp_path, work)
    monkeypatch.setenv("PYTHONPATH", sysconfig.get_path("purelib"))
    serve = f"python -m {SERVERS['forked workers']}"
    answer = optimize(100, "--serve", serve, command=load_of(4))
    report = json.loads(answer.stdout)
    assert [each["name"] for each in report["packages"] if each["outcome"] == "kept"] == ["work"]
    assert report["load"]["before"]["cpu"] > report["load"]["after"]["cpu"] > 0
    assert report["load"]["before"]["wall"] > 0
    assert "wall time" in (tmp_path / "optimized/report.html").read_text()
    assert (tmp_path / "optimized/dist/work-1.0.tar.gz").is_file()
    commit = run(git, "rev-parse", "HEAD", cwd=repository).stdout.strip()
    assert f"git+{repository.as_uri()}@{commit}" in (tmp_path / "tierwheel-pins.txt").read_text()
    assert "work" in tierwheel("build", "--dry-run").stdout


def test_a_command_that_mostly_waits_is_pointed_to_serve(application, tmp_path):
    application.write("print(1)", pause=1)
    options = ["--python", ".venv", "--command", "python app.py"]
    answer = tierwheel("optimize", *options, check=False)
    assert answer.returncode == 1
    assert "--serve" in answer.stderr.splitlines()[-1]
    page = (tmp_path / "optimized/report.html").read_text()
    assert "Nothing would gain" not in answer.stdout + page


def test_a_command_that_waits_for_ever_is_pointed_to_serve_while_it_runs(application):
    application.write("print(1)", pause=600)
    command = [*TIERWHEEL, "optimize", "--python", ".venv", "--command", "python app.py"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as optimizing:
        is_told = any("--serve" in line for line in optimizing.stderr)
        assert (is_told, optimizing.poll()) == (True, None)
        optimizing.terminate()


@pytest.mark.parametrize(
    "options",
    [
        ["--command", "load {port}"],
        ["--command", "job", "--train", "load {port}"],
        ["--command", "load 80", "--serve", "serve {port}"],
    ],
)
def test_a_load_and_its_server_go_together(options):
    assert "{port}" in refusal("optimize", *options, exit_code=2)
