"""`optimize` from end to end. The command states its time, so nothing here is timed."""

import json
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.builder.optimizing.conftest import SOURCE
from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.cpus import needs_tier
from tests.support.programs import make_environment, run, tierwheel
from tests.support.wheels import sha256_of
from tierwheel.wheels.reader import read_wheel

pytestmark = [pytest.mark.slow, needs_linux_x86_64, needs_tier("avx2")]

COMMAND = "python app.py '<b>&'"
OPTIMIZE = ["optimize", "--python", ".venv", "--command", COMMAND]
# The fetched compiler is one more trial, which fails at once with no channel.
NO_CHANNEL = {"TIERWHEEL_CHANNEL": "file:///no-such-channel"}
# The command runs hundreds of times, so here it may be shorter than one that is really timed.
HASTY = [
    sys.executable,
    "-c",
    "from builder.optimizing import timing; timing.MIN_SECONDS = 0; import tierwheel.__main__",
]


def optimize(*options, check=True):
    return run(*HASTY, *OPTIMIZE, *options, env=NO_CHANNEL, check=check)


def test_only_what_gains_and_agrees_is_kept_and_plain_pip_gets_it(application, index, tmp_path):
    names = ["gains", "wrong", "broken"]
    for name in names:
        application.publish(application.project(name, '[ -z "$CC" ]' if name == "broken" else ""))
    application.install(*names)
    application.write(
        """
gains, wrong, broken = libraries = list(map(load, ["gains", "wrong", "broken"]))
[library.burn(30) for library in libraries]
seconds = 4 - 2 * gains.is_for_a_tier() - wrong.is_for_a_tier()
print(json.dumps({"seconds": seconds, "result": wrong.is_for_a_tier()}))
""",
        pause=0,
    )
    report = json.loads(optimize("--json").stdout)
    packages = {package["name"]: package for package in report["packages"]}
    assert (report["speedup"], report["low"], report["high"]) == (2, 2, 2)
    assert [packages[name]["outcome"] for name in names] == ["kept", "failed", "failed"]
    assert "changes the result" in packages["wrong"]["reason"]
    assert (tmp_path / packages["broken"]["log"]).is_file()
    page = (tmp_path / "optimized/report.html").read_text()
    assert "2.00×" in page  # noqa: RUF001
    assert "&lt;b&gt;&amp;" in page
    assert "<b>" not in page

    [printed] = re.findall(r"<pre>tierwheel (.*)</pre>", page)
    release = [*shlex.split(printed), "--dry-run"]
    assert tierwheel(*release, env=index.env, check=False).returncode == 1
    published = tierwheel("publish", "optimized/dist", env=index.env).stdout
    tierwheel(*release, env=index.env)
    assert "gains-1.0-py" in published
    assert "left out" not in published
    sdist = sha256_of(tmp_path / "links/gains-1.0.tar.gz")
    wheels = list((tmp_path / "optimized/dist").glob("*.whl"))
    assert [read_wheel(wheel).marker.source_sha256 for wheel in wheels] == [sdist] * 4
    deployed = make_environment(tmp_path / "deployed")
    pip = [sys.executable, "-m", "pip", "--isolated", "--python", deployed, "install"]
    run(*pip, "--index-url", index.view(), "gains")
    code = "from libraries import load; print(load('gains').is_for_a_tier())"
    assert run(deployed, "-c", code).stdout == "1\n"

    tierwheel("build", "optimized", "-o", "again")
    built = {path.name: path.read_bytes() for path in (tmp_path / "optimized/dist").glob("*.whl")}
    assert {path.name: path.read_bytes() for path in (tmp_path / "again").iterdir()} == built


@pytest.fixture
def no_gain(application):
    application.publish(application.project("same"))
    application.install("same")
    application.write('load("same").burn(40)\nprint(json.dumps({"seconds": 1, "result": 1}))', 0)


def test_no_gain_is_a_good_answer_and_ctrl_c_loses_no_work(no_gain, tmp_path, monkeypatch):
    monkeypatch.setenv(*NO_CHANNEL.copy().popitem())
    (tmp_path / "train.py").write_text("import app\nprint(file=open('trainings', 'a'))")
    train = ["--train", "python train.py"]
    with subprocess.Popen(
        [*HASTY, *OPTIMIZE, *train], stderr=subprocess.PIPE, text=True
    ) as process:
        assert any("-flto" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert "against what is installed" in (tmp_path / "optimized/report.html").read_text()
    # Once to see that it works, and once for the profile.
    assert (tmp_path / "trainings").read_text() == "\n\n"
    result = optimize(*train)
    before_lto = result.stderr.partition("-flto")[0]
    assert "building for" in before_lto
    assert "compiling" not in before_lto
    assert "timing" not in before_lto
    assert result.stdout.endswith("Nothing would gain.\n")
    assert [path.name for path in (tmp_path / "optimized").iterdir()] == ["report.html"]


def test_a_build_that_would_overrun_the_budget_is_ended_and_the_next_gets_its_turn(application):
    for name in ("slow", "slower"):
        application.publish(application.project(name, '[ -z "$CC" ] || sleep 600'))
    (application.folder / "requirements.txt").write_bytes(
        b"\xef\xbb\xbfslow\r\n\r\nSlower==1.0\r\n"
    )
    application.write('load("slower").burn(80), load("slow").burn(40)')
    options = ["-r", "requirements.txt", "--budget", "40s"]
    result = tierwheel("optimize", "--command", "python app.py", *options, timeout=300, check=False)
    assert result.returncode == 1
    assert sorted(re.findall(r"(\w+): building for", result.stderr)) == ["slow", "slower"]
    assert result.stdout.count("the budget ran out") == 2
    assert "Nothing would gain" not in result.stdout
    assert "--budget" in result.stderr.splitlines()[-1]


def files_in(folder):
    paths = [folder / "tierwheel.toml", *(folder / "dist").iterdir()]
    return {path.name: path.read_bytes() for path in paths}


# A sum that rounds otherwise once it is fused, and that only `relaxed` may reorder.
ARITHMETIC = """
double multiply_add(double a, double b, double c) { return a * b + c; }
int is_fused(void) { return multiply_add(1 + 0x1p-30, 1 - 0x1p-30, -1) != 0; }
int is_relaxed(void) {
#ifdef __ASSOCIATIVE_MATH__
    return 1;
#else
    return 0;
#endif
}
"""


@pytest.fixture
def sums(application):
    application.publish(application.project("sums", source=SOURCE.read_text() + ARITHMETIC))
    application.install("sums")

    def write(seconds, last_line="print(json.dumps({'seconds': seconds}))", answer="print(7)"):
        application.write(
            f"s = load('sums'); s.burn(20)\nseconds = {seconds}\n{answer}\n{last_line}", pause=0
        )

    return write


def kept_with(*options):
    report = json.loads(optimize("--json", *options).stdout)
    [entry] = tomllib.loads(Path("optimized/tierwheel.toml").read_text())["package"]
    maths = {read_wheel(wheel).marker.math for wheel in Path("optimized/dist").glob("*.whl")}
    assert maths == {entry["math"]}
    return report["speedup"], entry["math"], report["compared"]


def test_a_build_that_writes_another_file_is_not_kept(sums):
    writing = "print('done'); open('out.csv', 'w').write(str(s.is_for_a_tier()))"
    sums("2 - s.is_for_a_tier()", answer=writing)
    [package] = json.loads(optimize("--json", check=False).stdout)["packages"]
    assert package["outcome"] == "failed"
    assert "out.csv" in package["reason"]


def test_math_is_a_ceiling_and_a_winner_stays_until_a_better_one_comes(sums, tmp_path):
    output, seconds = tmp_path / "optimized", "8 - 4 * s.is_for_a_tier() - 2 * s.is_fused()"
    sums(seconds, answer="")
    assert kept_with("--math", "relaxed") == (2, "strict", "nothing")
    assert "No answers were compared" in (output / "report.html").read_text()
    with (output / "tierwheel.toml").open("a") as recipe:
        recipe.write("requires = []  # Mine.\n")
    (output / "dist/notes.txt").write_text("mine")
    first = files_in(output)

    # It fails as soon as a rebuilt wheel is in place.
    sums(seconds, answer="assert not s.is_for_a_tier(), 'the database is busy'")
    failed = optimize(check=False)
    assert failed.returncode == 1
    assert "the database is busy" in failed.stderr
    assert files_in(output) == first

    # Relaxed would be the fastest, but it prints another answer.
    sums(f"{seconds} - s.is_relaxed()", answer="print(7 + s.is_relaxed())")
    assert kept_with("--math", "relaxed") == (4, "fused", "output")
    second = files_in(output)
    assert b"# Mine." in second["tierwheel.toml"]
    assert first.keys() & second.keys() > {"notes.txt"}
    [aside] = output.glob("replaced-*")
    assert {path.name: path.read_bytes() for path in aside.iterdir()} | {
        "notes.txt": b"mine"
    } == first
    assert not any(name.endswith(".whl") for name in first.keys() & second.keys())

    # Relaxed gains nothing more, and the plain tier is now what finds less.
    sums(seconds)
    assert kept_with("--math", "relaxed") == (4, "fused", "output")
    assert files_in(output) == second
