"""Runs the README's commands, in their order and in one shell, in a copy of the checkout.

The commands come from its text. To end in about two minutes, and offline, these are substituted:

- `make` gets `--dry-run`, so its targets must exist, and do not run.
- The example becomes a tiny service with one compiled package, which gains alike on any machine.
  Its load counts as a long job, which gets one build and three rounds.
- `--upstream pypi` becomes an index on loopback, and the port a free one.
- `python3` is the tests' own. pip finds Tierwheel's dependencies in a folder, and there is no
  compiler to fetch.
- After a command that ends in `&`, the shell waits for the port, as a person would.
"""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.builder.optimizing.conftest import Application
from tests.builder.releasing.team import HASTE
from tests.client_plugin.environments import needs_linux_x86_64
from tests.end_to_end.test_distribution import PROJECT, REQUIREMENTS
from tests.support.cpus import needs_tier
from tests.support.downloads import wheelhouse
from tests.support.programs import ROOT, program
from tests.support.upstream import StaticIndex

pytestmark = [pytest.mark.slow, needs_linux_x86_64, needs_tier("avx2")]

README = (ROOT / "README.md").read_text()
PORT = "8080"
TINY_SERVICE = """\
import ctypes, pathlib, sys
found = (pathlib.Path(folder, "libtiny.so") for folder in sys.path)
library = ctypes.CDLL(str(next(filter(pathlib.Path.exists, found))))

async def app(scope, receive, send):
    if scope["type"] == "http":
        library.burn(6 if library.is_for_a_tier() else 24)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"42"})
"""


def commands_in(text):
    """Each line of an `sh` block, and those of a `console` block that follow a prompt."""
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        lines = block.replace("\\\n", "").splitlines()
        if language == "sh":
            yield from lines
        elif language == "console":
            yield from (line.removeprefix("$ ") for line in lines if line.startswith("$ "))


def script_of(commands, upstream, port):
    yield 'make() { command make --dry-run "$@"; }'
    yield f'python3() {{ "{sys.executable}" "$@"; }}'
    for command in commands:
        yield command.replace("--upstream pypi", f"--upstream {upstream}").replace(PORT, port)
        if command.endswith(" &"):
            yield f"until (: </dev/tcp/127.0.0.1/{port}) 2>/dev/null; do kill -0 $!; sleep .2; done"


@pytest.fixture
def clone(tmp_path):
    clone, leftovers = tmp_path / "clone", shutil.ignore_patterns(".*", "__pycache__", "optimized")
    for folder in (*PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"], "examples"):
        shutil.copytree(ROOT / folder, clone / folder, ignore=leftovers)
    for file in ("pyproject.toml", "README.md", "LICENSE", "Makefile"):
        shutil.copy(ROOT / file, clone)
    for example in re.findall(r"(?m)^cd (examples/\S+)", README):
        (clone / example / "app.py").write_text(TINY_SERVICE)
        (clone / example / "requirements.txt").write_text("tiny==1.0\nuvicorn\n")
    for path, line in HASTE.items():
        with (clone / path).open("a") as module:
            print(line, file=module)
    return clone


@pytest.fixture
def upstream(tmp_path):
    """It has the sdist of the tiny application's package."""
    application = Application(tmp_path / "application")
    application.publish(application.project("tiny"))
    with StaticIndex(tmp_path / "upstream") as index:
        folder = (application.folder / "links").rename(index.root / "tiny")
        index.link(folder / "tiny-1.0.tar.gz")
        yield index


def follow(script, folder, variables):
    """Returns all that it printed. What it left running is ended."""
    log = folder.with_name("log")
    command = [program("bash"), "-e", "-o", "pipefail", "-c", "\n".join(script)]
    with log.open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        shell = subprocess.Popen(
            command, cwd=folder, env=os.environ | variables, start_new_session=True, **streams
        )
    try:
        assert shell.wait() == 0, log.read_text()[-8000:]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
    return log.read_text()


def test_the_commands_take_a_new_user_to_a_host_with_the_multi_wheel(tmp_path, clone, upstream):
    program("cc")
    program("make")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    # Only the README may put `tierwheel` on PATH.
    path = [folder for folder in os.get_exec_path() if not shutil.which("tierwheel", path=folder)]
    variables = {
        "HOME": str(tmp_path),
        "PATH": os.pathsep.join(path),
        "PIP_INDEX_URL": upstream.url,
        "PIP_FIND_LINKS": str(wheelhouse(*REQUIREMENTS)),
        "TIERWHEEL_PORT": port,
        "TIERWHEEL_CHANNEL": "file:///no-such-channel",
    }
    commands, details = list(commands_in(README)), tmp_path / "details.json"
    script = [*script_of(commands, upstream.url, port), f"tierwheel list tiny --json >'{details}'"]
    printed = follow(script, clone, variables)

    [advice] = re.findall(r"Next: (.+)", printed)
    assert advice in commands
    assert json.loads(details.read_text())["overlay"] is True
    markers = clone.glob("**/site-packages/tiny-*.dist-info/tierwheel.json")
    assert any("avx2" in json.loads(marker.read_text()).get("contains", ()) for marker in markers)
