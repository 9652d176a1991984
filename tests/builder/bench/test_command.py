"""`tierwheel bench` on small wheels, with real pip. Commands state their time, so none is timed."""

import json
import shlex
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler

import psutil
import pytest

from tests.support.cpus import host_tier, needs_tier
from tests.support.programs import TIERWHEEL, refusal, tierwheel
from tests.support.servers import start_http
from tests.support.wheels import make_release, make_sdist, make_wheel, sha256_of

pytestmark = [pytest.mark.slow, needs_tier("sse4")]

TIERS = ["baseline", "sse4"]
# A command must start the environment's Python.
START = "python -c ''; "
ANY_TIME = START + "echo '{\"seconds\": 1}'"


@pytest.fixture(autouse=True)
def dist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    (tmp_path / "links").mkdir()
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    return tmp_path / "dist"


def work(folder, expression, imports="demo, os"):
    """A command that prints the expression as JSON."""
    (folder / "work.py").write_text(f"import json, {imports}\nprint(json.dumps({expression}))")
    return "python work.py"


def bench(*arguments, **options):
    return tierwheel("bench", "dist", "--rounds", 10, *arguments, **options)


def saved(dist):
    [path] = dist.glob("*.bench.json")
    return json.loads(path.read_text())


def rows(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_a_slower_tier_is_measured_and_then_stays_off_the_index(dist, tmp_path, index):
    sdist, stock = make_sdist(tmp_path / "links"), make_wheel(tmp_path / "links")
    marker = {"source": sdist.name, "source_sha256": sha256_of(sdist)}
    wheels = make_release(dist, tiers=TIERS, marker=marker)
    command = work(tmp_path, "{'seconds': dict(stock=3, baseline=2, sse4=2.5)[demo.TIER]}")
    _, *table, note = rows(bench("--command", command).stdout)
    assert table == [
        "BUILD MEDIAN AGAINST SPEED-UP 99% INTERVAL VERDICT",
        "stock 3 s - - - -",
        "baseline 2 s stock 1.50x 1.50 to 1.50 faster",
        "sse4 2.5 s stock 1.20x 1.20 to 1.20 faster",
        "baseline 0.80x 0.80 to 0.80 slower",
    ]
    assert "No answers were compared" in note
    assert saved(dist)["compared"] == "nothing"
    assert "it is slower than baseline" in tierwheel("publish", dist, env=index.env).stdout
    details = index.http.get("api/v1/projects/demo/releases/1.0").json()
    assert [file["tier"] for file in details["files"]] == ["baseline"]
    [results] = details["results"]
    assert [b["sha256"] for b in results["builds"]] == list(map(sha256_of, [stock, *wheels]))
    assert (results["command"], results["timed_by"], results["rounds"]) == (command, "command", 10)
    assert results["cpu"]


def test_a_recipe_runs_in_environments_that_differ_in_the_wheel_alone(dist, tmp_path):
    make_release(dist, tiers=TIERS, requires=["sibling", "absent; extra == 'more'"])
    make_release(dist, "sibling")
    make_wheel(tmp_path / "links", "sibling", "99")
    make_wheel(tmp_path / "links", "tool")
    make_wheel(tmp_path / "links", "more")
    project = tmp_path / "my project"
    (project / "demo").mkdir(parents=True)
    (project / "demo" / "__init__.py").write_text("raise SystemExit('this is the source')")
    # A result that differs between the builds would fail the run.
    alike = "[sys.path, demo.__file__, sorted(os.environ.items()), os.stat(tool.__file__).st_ino]"
    checks = (
        "(sibling.TIER, sys.argv[1]) == ('baseline', demo.TIER) and 'tw_x' not in str(os.environ)"
    )
    work(
        project,
        f"{{'seconds': int({checks}), 'result': {alike}}}",
        "demo, more, os, sibling, sys, tool",
    )
    (project / "tierwheel.toml").write_text(
        'name = "demo"\nbench = "{python} work.py {tier}"\ntest-requires = ["tool"]'
    )
    answer = bench("--recipe", project, "--with", "more", "--json", env={"TIERWHEEL_TOKEN": "tw_x"})
    assert json.loads(answer.stdout) == [saved(dist)]
    assert saved(dist)["builds"][1]["comparisons"][0]["verdict"] == "no clear difference"
    assert "sibling 1.0 is not measured: the recipe gives it no `bench`" in answer.stderr


@pytest.mark.skipif(host_tier() == "avx512", reason="needs a tier above this CPU")
def test_a_tier_above_the_cpu_never_runs_whatever_the_user_has_set(dist):
    make_release(dist, tiers=["baseline", "avx512"])
    answer = bench("--command", START + "test {tier} = baseline", env={"TIERWHEEL_TIER": "avx512"})
    assert rows(answer.stdout)[-2] == f"avx512 - - - - not measured: this CPU is {host_tier()}"
    [alone] = dist.glob("*avx512*.whl")
    assert "can run no tier of demo 1.0" in refusal("bench", alone, "--command", "true")


@pytest.mark.skipif(sys.platform != "linux", reason="services need Linux")
def test_a_recipe_with_a_server_is_timed_by_its_cpu_and_can_be_published(dist, tmp_path, index):
    make_release(dist, tiers=["baseline"])
    fetch = "import urllib.request as r; r.urlopen('http://127.0.0.1:{port}')"
    (tmp_path / "tierwheel.toml").write_text(
        'source = "demo"\nserve = "{python} -m http.server --bind 127.0.0.1 {port}"\n'
        f"bench = {json.dumps(shlex.join(['python', '-c', fetch]))}"
    )
    tierwheel("bench", "dist", "--rounds", 3, "--no-stock")
    assert (saved(dist)["timed_by"], saved(dist)["rounds"]) == ("server CPU", 3)
    tierwheel("publish", "dist", env=index.env)

    # As `optimize` leaves it for a job's package, once it has also been run on a service.
    (tmp_path / "tierwheel.toml").write_text(
        'serve = "exit {port}"\n[[package]]\nsource = "demo"\nbench = "python -c 1"'
    )
    tierwheel("bench", "dist", "--rounds", 3, "--no-stock")
    assert saved(dist)["timed_by"] == "wall clock"


def test_a_command_with_no_figure_is_timed_by_the_wall_clock(dist):
    make_wheel(dist, tier="baseline")
    answer = bench("--command", "python -c 'import time; time.sleep(0.05)'")
    assert saved(dist)["timed_by"] == "wall clock"
    assert saved(dist)["builds"][0]["timings"][0]["median_seconds"] >= 0.05
    assert "warning" not in answer.stderr


def test_a_command_that_never_runs_the_wheel_gives_no_results(dist):
    make_wheel(dist, tier="baseline")
    assert "never started the Python" in refusal("bench", dist, "--command", "echo 1")
    assert not list(dist.glob("*.json"))


def test_with_no_result_the_output_is_compared_but_for_its_timing(dist, tmp_path):
    make_release(dist, tiers=TIERS)
    (tmp_path / "helper.py").write_text("TOTALS = dict(stock=7, baseline=7, sse4=8)")
    (tmp_path / "work.py").write_text(
        "import demo, helper, time\nprint(time.time(), 'total', helper.TOTALS[demo.TIER])"
    )
    answer = bench("--command", "python work.py", "--stock", make_wheel(tmp_path), check=False)
    assert answer.returncode == 1
    assert "has 8, not 7" in answer.stderr
    assert saved(dist)["compared"] == "output"
    assert [bool(build["differs"]) for build in saved(dist)["builds"]] == [False, False, True]


def test_vary_names_the_best_combination_and_compares_each_build_at_its_best(dist):
    make_release(dist, tiers=TIERS)
    seconds = START + "case {tier}$N in baseline1) s=2;; sse42) s=1;; *) s=9;; esac"
    answer = bench("--command", seconds + '; echo "{\\"seconds\\": $s}"', "--vary", "N=1,2")
    assert rows(answer.stdout)[3:-1] == [
        "sse4 1 s baseline 2.00x 2.00 to 2.00 faster",
        "",
        "BUILD SETTING MEDIAN",
        "baseline N=1 2 s best",
        "baseline N=2 9 s",
        "sse4 N=2 1 s best",
        "sse4 N=1 9 s",
        "Best: sse4 with N=2",
    ]


def test_a_fast_wrong_build_fails_and_is_recorded(dist, tmp_path):
    make_release(dist, tiers=TIERS)
    figures = "dict(stock=(2, 1), baseline=(2, 1.005), sse4=(1, 1.5))[demo.TIER]"
    command = work(tmp_path, f"dict(zip(['seconds', 'result'], {figures}))")
    options = ["--stock", make_wheel(tmp_path), "--tolerance", 0.01, "--rounds", 10]
    message = refusal("bench", dist, "--command", command, *options)
    assert all(fact in message for fact in ("sse4", "1.5, not 1", "stock", "--tolerance"))
    assert [bool(build["differs"]) for build in saved(dist)["builds"]] == [False, False, True]


@pytest.mark.parametrize("has_sdist", [False, True])
def test_a_strangers_wheel_of_the_same_name_is_not_taken_for_stock(dist, tmp_path, has_sdist):
    make_wheel(tmp_path / "links")
    if has_sdist:
        make_sdist(tmp_path / "links")
    make_wheel(dist, tier="baseline", marker={"source": "demo-1.0.tar.gz", "source_sha256": "0"})
    assert "warning: no stock wheel" in bench("--command", ANY_TIME).stderr
    assert [build["name"] for build in saved(dist)["builds"]] == ["baseline"]


def test_stock_can_be_a_requirement_under_another_name(dist, tmp_path):
    stock = make_wheel(tmp_path / "links", "demo-cpu")
    make_wheel(dist, tier="baseline")
    bench("--command", ANY_TIME, "--stock", "demo-cpu==1.0")
    assert saved(dist)["builds"][0]["filename"] == stock.name


@pytest.mark.parametrize(
    ("tiers", "command", "message"),
    [
        (TIERS, "test {tier} = baseline", "on sse4, the command failed (exit code 1)"),
        (["sse4"], "ulimit -c 0; kill -ILL $$", "on sse4, the command failed (killed by SIGILL)"),
        (["sse4"], "echo 1 | python -c 'print(input())' > /dev/full", "is full"),
        (["sse4"], "echo '{\"seconds\": 0}'", "on sse4, the command printed no valid `seconds`"),
    ],
)
def test_a_bad_command_names_the_tier_and_shows_its_output(dist, tiers, command, message):
    make_release(dist, tiers=tiers)
    answer = bench(
        "--command", f"{START}echo out; printf 'err\\033\\n' >&2; {command}", check=False
    )
    assert answer.returncode == 1
    assert message in answer.stderr.splitlines()[-1]
    assert {"  | out", "  | err\ufffd"} <= set(answer.stderr.splitlines())
    assert not list(dist.glob("*.json"))


HANG = "echo stuck; sleep 600 & echo $! > draft; mv draft pid; wait"


def test_a_command_that_hangs_is_ended_with_its_children(dist, tmp_path):
    make_wheel(dist, tier="baseline")
    answer = bench("--command", HANG, "--timeout", 1, check=False)
    assert all(fact in answer.stderr for fact in ("| stuck", "baseline", "--timeout"))
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_cancelled_run_leaves_no_process_and_no_files(dist, tmp_path, monkeypatch):
    make_wheel(dist, tier="baseline")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    with subprocess.Popen([*TIERWHEEL, "bench", dist, "--command", HANG]) as process:
        while process.poll() is None and not (tmp_path / "pid").exists():
            time.sleep(0.05)
        process.terminate()
    assert process.returncode == 130
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
    assert not list(scratch.iterdir())


def test_a_dependency_that_cannot_be_installed_shows_what_pip_said(dist):
    make_wheel(dist, tier="baseline", requires=["absent"])
    answer = bench("--command", "true", check=False)
    assert "No matching distribution found for absent" in answer.stderr
    assert "installing the dependencies failed" in answer.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--command CMD or --recipe PATH"),
        (["--command", " "], "1 to 4,000 characters"),
        (["--command", "true", "--rounds", "2"], "--rounds is from 3"),
        (["--command", "true", "--timeout", "nan"], "--timeout is"),
        (["--command", "true", "--tolerance", "-1"], "--tolerance: give a fraction"),
        (["--command", "true", "--stock", "typo.whl"], "neither a wheel nor a requirement"),
        (["--command", "true", "--stock", "tier"], "is a tier"),
        (["other", "--command", "true"], "cannot measure demo, other"),
    ],
)
def test_bad_usage_is_refused(dist, tmp_path, arguments, message):
    wheel = make_wheel(dist, tier="baseline")
    make_wheel(tmp_path / "other", "other", tier="baseline")
    arguments = [wheel if each == "tier" else each for each in arguments]
    assert message in refusal("bench", dist, *arguments, exit_code=2)


def test_an_index_that_refuses_is_not_taken_for_one_with_no_stock_wheel(dist, monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    sdist = make_sdist(dist.parent / "links")
    make_release(
        dist, tiers=TIERS, marker={"source": sdist.name, "source_sha256": sha256_of(sdist)}
    )
    (dist.parent / "pip.py").write_text("raise SystemExit('the wrong pip')")
    monkeypatch.setenv("PIP_NO_INDEX", "0")
    with start_http(Refusing) as url:
        message = refusal("bench", dist, "--command", ANY_TIME, env={"PIP_INDEX_URL": url})
    assert "cannot download the stock wheel" in message
    assert "answered 403" in message


def test_a_file_that_is_named_for_its_tier_is_compared_with_the_others(dist):
    make_release(dist, tiers=TIERS)
    command = START + "echo {} > out-{{tier}}.csv; echo '{{\"seconds\": 1}}'"
    bench("--command", command.format("7"))
    assert saved(dist)["compared"] == "output"
    assert bench("--command", command.format("{tier}"), check=False).returncode == 1
