"""`release` with real builds, of a job whose gain does not depend on the machine."""

import os
import re
import shutil
import signal
import subprocess
import time
import tomllib

import pytest

from tests.builder.building.channels import lend_toolchain
from tests.builder.releasing.team import printed_commands, write_package
from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.cpus import needs_tier
from tests.support.issuer import rule_for
from tests.support.servers import create_token, start_index

pytestmark = [pytest.mark.slow, needs_linux_x86_64, needs_tier("avx2")]


def write_project(team, *names, top="", own=(), sources=""):
    """With a uv.lock. The job states its time, so no verdict rests on a clock."""
    sources += "".join(f'sources.{name}.path = "{name}"\n' for name in own)
    (team.root / "pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\n'
        f"dependencies = {[*names, *own]}\n[tool.uv]\n{sources}"
        f'[[tool.uv.index]]\nurl = "{team.url}"\ndefault = true\n'
    )
    (team.root / "job.py").write_text(
        f"import importlib, json\nused = list(map(importlib.import_module, {[*names, *own]}))\n"
        "seconds = sum(1 / each.SPEED for each in used)\n"
        'print(json.dumps({"seconds": seconds, "result": [each.work(40) for each in used]}))\n'
    )
    packages = "".join(f'[[package]]\nsource = "{name}"\n' for name in (*names, *own))
    (team.root / "tierwheel.toml").write_text(
        f'lock = "uv.lock"\ntiers = ["baseline", "avx2"]\nbench = "python job.py"\n{top}{packages}'
    )
    team.types("uv lock")


def locked_wheels(team):
    lock = tomllib.loads((team.root / "uv.lock").read_text())
    return [w["url"].rpartition("/")[2] for p in lock["package"] for w in p.get("wheels", ())]


def test_only_a_right_answer_with_a_gain_ships_and_no_gain_is_not_tried_again(team, tmp_path):
    team.public("flat", "1.0", GAIN=1)
    team.public("gains", "1.0")
    team.public("wrong", "1.0", ANSWER="42 + IS_FOR_A_TIER")
    write_project(team, "flat", "gains", "wrong")
    assert set(team.release("--dry-run", exit_code=1)[0].values()) == {"missing"}
    outcomes, report = team.release(exit_code=1)
    assert outcomes == {"flat": "no gain", "gains": "published", "wrong": "failed"}
    [multi] = report["saved"]["wheels"]
    assert report["saved"]["low"] <= report["saved"]["saved_seconds"] <= report["saved"]["high"]
    assert multi in locked_wheels(team)
    assert team.hosted("flat") == team.hosted("wrong") == []

    # As on a new runner, which has only what was committed.
    recipe = team.root / "tierwheel.toml"
    recipe.write_text(recipe.read_text().replace('[[package]]\nsource = "wrong"\n', ""))
    for folder in (tmp_path / "cache", team.root / "optimized"):
        shutil.rmtree(folder)
    outcomes, report = team.release(CC="false")
    assert (outcomes, report["saved"]) == ({"flat": "no gain", "gains": "up to date"}, None)
    assert team.release("--dry-run")[0] == outcomes
    team.types("tierwheel status")
    team.types("uv sync --locked --no-cache")
    assert "flat" in team.index.http.get("project/flat/", follow_redirects=True).text

    # Other settings are another build. A rollback returns to the first, and can be undone.
    recipe.write_text(recipe.read_text() + 'flags = ["-O3"]\n')
    assert team.release("--package gains")[0] == {"gains": "published"}
    rebuilt = multi.replace("1multi", "1multi_r01")
    assert rebuilt in locked_wheels(team)
    for _ in range(2):
        team.types("tierwheel rollback Gains --reason slow")
        assert {multi, rebuilt} & set(locked_wheels(team)) == {multi}
    assert team.release()[0]["gains"] == "rolled back"
    team.types("tierwheel rollback gains --undo")
    assert rebuilt in locked_wheels(team)
    assert team.release("--dry-run")[0]["gains"] == "up to date"


def test_no_liberty_is_released_on_a_job_that_gives_no_answer(team):
    team.public("gains", "1.0")
    write_project(team, "gains", top='math = "relaxed"\n')
    job = 'import gains, json\nprint(json.dumps({"seconds": 1 / gains.SPEED}))'
    (team.root / "job.py").write_text(job)
    assert team.release(exit_code=1)[0] == {"gains": "failed"}
    assert team.hosted("gains") == []


def test_a_run_that_is_killed_at_any_step_leaves_the_lock_whole_and_the_next_goes_on(team):
    team.public("public", "1.0")
    write_project(team, "public")
    lock, env = team.root / "uv.lock", {name: str(value) for name, value in team.env.items()}
    before = lock.read_text()
    # The last two come from within the step that locks, before and after uv has done its part.
    uv = team.folder / "bin/uv"
    real, said = uv.resolve(), team.folder / "said"
    uv.unlink()
    uv.write_text(
        f'#!/bin/sh\necho locking >>{said}\n{real} "$@" || exit\necho locked >>{said}; sleep 1\n'
    )
    uv.chmod(0o755)
    steps = ["environment", "compiling", "timing the tiers", "combining", "together", "sending"]
    for step in [*steps, "published", "locking", "locked"]:
        with said.open("w"), said.open("a") as log:
            options = {"env": os.environ | env, "cwd": team.root, "start_new_session": True}
            process = subprocess.Popen(["tierwheel", "release"], stderr=log, **options)
        while step not in said.read_text():
            assert process.poll() is None, said.read_text()
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        assert lock.read_text() == before or any("1multi" in w for w in locked_wheels(team))
    outcomes, report = team.release()
    assert outcomes == {"public": "published"}
    assert report["saved"]["wheels"][0] in locked_wheels(team)
    assert report["on_hosts"]
    details = team.index.http.get("api/v1/projects/public").json()
    assert (len(details["files"]), len(details["results"])) == (3, 1)
    team.release("--dry-run")


def test_in_ci_the_job_that_publishes_runs_no_code_and_the_others_only_read(team, issuer, tmp_path):
    write_package(team.root / "own", "own")
    spy = f"open({str(tmp_path / 'seen')!r}, 'a').write(repr(dict(os.environ)))\n"
    with (team.root / "own/backend.py").open("a") as backend:
        backend.write(spy)
    write_project(team, own=["own"], top='platforms = ["linux-x86_64", "linux-aarch64"]\n')
    team.index.http.post("api/v1/trust", json=rule_for(issuer.url, projects=["own"]))
    reader = create_token(team.index.store, "reader", "read")

    assert "only read" in team.types("tierwheel release", 1, TIERWHEEL_TOKEN=reader).stderr
    assert team.release("--step build", TIERWHEEL_TOKEN=reader)[0] == {"own": "built"}
    assert reader not in (tmp_path / "seen").read_text()
    (tmp_path / "seen").unlink()
    shutil.rmtree(tmp_path / "cache")
    outcomes, report = team.release("--step publish", TIERWHEEL_TOKEN="", **issuer.github_env)
    assert (outcomes, report["saved"]["per"]) == ({"own": "published"}, "run")
    team.release("--step lock", TIERWHEEL_TOKEN=reader)
    assert team.release(TIERWHEEL_TOKEN=reader)[0] == {"own": "up to date"}
    assert "own-1.0.tar.gz" in team.hosted("own")
    assert not (tmp_path / "seen").exists()

    # Hosts would go on getting the old code, under the same version.
    with (team.root / "own/module.c").open("a") as source:
        source.write("int mended;\n")
    outcomes, report = team.release(exit_code=1)
    assert "module.c" in report["packages"][0]["reason"]
    # Arm would get an sdist that cannot be built.
    project = write_package(team.root / "own", "own", "2.0") / "pyproject.toml"
    project.write_text(project.read_text() + 'description = "backend.py pyproject.toml"\n')
    team.types("uv lock")
    assert team.release(exit_code=1)[0] == {"own": "failed"}
    assert not any("2.0" in name for name in team.hosted("own"))


def test_a_git_dependency_is_released_by_the_steps_that_each_one_prints(team, tmp_path):
    repository = write_package(tmp_path / "repository", "own")
    commit = "git -c user.name=a -c user.email=a@example.com commit -qm first"
    team.types(f"git init -q && git add . && {commit}", cwd=repository)
    write_project(team, "own", sources=f'sources.own.git = "{repository.as_uri()}"\n')

    commands = [f"tierwheel release app -o 'my wheels' --index {team.index.url} --step build"]
    for command in commands:
        result = team.types(command, cwd=tmp_path, TIERWHEEL_INDEX="")
        commands += re.findall(r"Next: (.+)", result.stdout)
        for on_hosts in printed_commands(result):
            team.types(f"uv venv --allow-existing && {on_hosts}")
    assert len(commands) == 3
    assert "own-1.0.tar.gz" in team.hosted("own")
    team.types(".venv/bin/python -c 'import own; assert own.IS_FOR_A_TIER'")
    assert team.release()[0] == {"own": "up to date"}


def test_nothing_is_published_if_some_host_could_then_not_install(team, issuer, tmp_path):
    team.public("public", "1.0")
    (team.root / "job.py").write_text(
        "import json, public\nprint(json.dumps({'seconds': 1 / public.SPEED, 'result': 1}))"
    )
    # A recipe with no lock, for an index that would serve our wheels alone.
    recipe = 'source = "public==1.0"\ntiers = ["baseline", "avx2"]\nbench = "python job.py"\n'
    arm = 'platforms = ["linux-x86_64", "linux-aarch64"]\n'
    (team.root / "tierwheel.toml").write_text(recipe + arm)
    with start_index(tmp_path / "alone", "--anonymous-read") as alone:
        assert "aarch64" in team.types("tierwheel release", 1, **alone.env).stderr.splitlines()[-1]
        assert alone.http.get("api/v1/projects").json()["projects"] == []
        (team.root / "tierwheel.toml").write_text(recipe)
        # With a CI job's identity alone, whose token is spent by the time that the lock is read.
        alone.http.post("api/v1/trust", json=rule_for(issuer.url, projects=["public"]))
        job = alone.env | issuer.github_env | {"TIERWHEEL_TOKEN": ""}
        assert team.release(CC="false", **job)[0] == {"public": "published"}


def test_the_recipe_of_optimize_builds_from_either_place_and_at_a_later_version(team, tmp_path):
    lend_toolchain(tmp_path / "cache", "2.28")
    team.public("public", "1.0")
    write_package(team.root / "own", "own")
    write_project(team, "public", own=["own"])
    (team.root / "tierwheel.toml").unlink()
    (team.root / "uv.lock").unlink()
    team.types("uv venv && uv pip install public --editable own")
    team.types("tierwheel optimize --python .venv --command 'python job.py'")
    assert (team.root / "optimized/dist/own-1.0.tar.gz").exists()
    pins = (team.root / "tierwheel-pins.txt").read_text()
    assert re.findall(r"(?m)^[^#\n].*", pins) == ["./own", "public==1.0"]

    team.public("public", "2.0")
    checkout = shutil.copytree(team.root, tmp_path / "ci", ignore=shutil.ignore_patterns(".venv"))
    shutil.rmtree(team.root)
    plans = [team.types("tierwheel release --dry-run optimized/tierwheel.toml", 1, checkout).stdout]
    (checkout / "optimized/tierwheel.toml").replace(checkout / "tierwheel.toml")
    plans.append(team.types("tierwheel release --dry-run", 1, checkout).stdout)
    assert plans[0] == plans[1]
    options = "--version latest --tier avx2 --test 'python job.py' --train 'python job.py'"
    team.types(f"tierwheel build {options}", cwd=checkout)
    built = sorted(wheel.name.partition("-3avx2")[0] for wheel in (checkout / "dist").iterdir())
    assert built == ["own-1.0", "public-2.0"]
