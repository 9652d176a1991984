"""`optimize` from end to end. The command states its time, so nothing here is timed."""

import json
import re
import signal
import subprocess
import sys

import pytest

from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.cpus import needs_tier
from tests.support.programs import TIERWHEEL, make_environment, run, tierwheel

pytestmark = [pytest.mark.slow, needs_linux_x86_64, needs_tier("avx2")]

COMMAND = "python app.py '<b>&'"
OPTIMIZE = ["optimize", "--python", ".venv", "--command", COMMAND]
# The fetched compiler is one more trial, which fails at once with no channel.
NO_CHANNEL = {"TIERWHEEL_CHANNEL": "file:///no-such-channel"}


def test_only_what_gains_and_agrees_is_kept_and_plain_pip_gets_it(application, index, tmp_path):
    names = ["gains", "wrong", "broken"]
    for name in names:
        application.publish(application.project(name, '[ -z "$CC" ]' if name == "broken" else ""))
    application.install(*names)
    application.write("""
gains, wrong, broken = libraries = list(map(load, ["gains", "wrong", "broken"]))
[library.burn(40) for library in libraries]
seconds = 4 - 2 * gains.is_for_a_tier() - wrong.is_for_a_tier()
print(json.dumps({"seconds": seconds, "result": wrong.is_for_a_tier()}))
""")
    report = json.loads(tierwheel(*OPTIMIZE, "--json", env=NO_CHANNEL).stdout)
    packages = {package["name"]: package for package in report["packages"]}
    assert (report["speedup"], report["low"], report["high"]) == (2, 2, 2)
    assert [packages[name]["outcome"] for name in names] == ["kept", "failed", "failed"]
    assert "changes the result" in packages["wrong"]["reason"]
    assert (tmp_path / packages["broken"]["log"]).is_file()
    page = (tmp_path / "optimized/report.html").read_text()
    assert "2.00×" in page  # noqa: RUF001
    assert "&lt;b&gt;&amp;" in page
    assert "<b>" not in page

    assert "gains-1.0-py" in tierwheel("publish", "optimized/dist", env=index.env).stdout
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
    application.write('load("same").burn(40)\nprint(json.dumps({"seconds": 1, "result": 1}))')


def test_no_gain_is_a_good_answer_and_ctrl_c_loses_no_work(no_gain, tmp_path, monkeypatch):
    monkeypatch.setenv(*NO_CHANNEL.copy().popitem())
    (tmp_path / "train.py").write_text("import app\nprint(file=open('trainings', 'a'))")
    optimize = [*OPTIMIZE, "--train", "python train.py"]
    with subprocess.Popen([*TIERWHEEL, *optimize], stderr=subprocess.PIPE, text=True) as process:
        assert any("-flto" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    # Once to see that it works, and once for the profile.
    assert (tmp_path / "trainings").read_text() == "\n\n"
    result = tierwheel(*optimize)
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
    result = tierwheel("optimize", "--command", "python app.py", *options, timeout=300)
    assert re.findall(r"(\w+): building for", result.stderr) == ["slower", "slow"]
    assert result.stdout.count("the budget ran out") == 2
    assert result.stdout.endswith("Nothing was kept.\n")
