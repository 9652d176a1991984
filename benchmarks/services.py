"""How near `optimize --serve` comes to a gain that is known, on uvicorn and gunicorn.

A request burns 60 ms of CPU time in the installed library, and 30 ms in a rebuilt one. Start-up,
the warm-up and the load generator burn the same in both. The truth is not quite 2, since the
server has work of its own, which a run with nothing to burn shows.
usage: python -m benchmarks.services [SERVER...]
"""

import json
import os
import statistics
import sys
import sysconfig
import tempfile
from pathlib import Path

from builder.optimizing.timing import workload_above
from tests.builder.optimizing.conftest import Application
from tests.support.programs import tierwheel
from tests.support.services import SERVERS, load_of, write_service
from tierwheel.python.finding import find_python

REQUESTS, STOCK_MS, REBUILT_MS = 16, 60, 30
WORK = """
from libraries import load
work = load("work")
at_start = in_client = lambda: work.burn(150)
milliseconds = {rebuilt} if work.is_for_a_tier() else {stock}
for_request = lambda path: work.burn(milliseconds if path == "/load" else 2) * 0
"""
ALL = SERVERS | {
    "spawned and recycled": f"{SERVERS['spawned workers']} --limit-max-requests 12",
}


def measure(server, folder):
    application = Application(folder)
    os.chdir(folder)
    os.environ |= {"PIP_FIND_LINKS": str(folder / "links"), "PIP_NO_INDEX": "1"}
    application.publish(application.project("work"))
    application.install("work")
    application.write("")
    serve, load = f"python -m {ALL[server]}", load_of(REQUESTS, clients=2)

    write_service(folder, WORK.format(stock=0, rebuilt=0))
    idle = workload_above(find_python(".venv"), load, 120, folder / "idle", serve=serve)
    own = statistics.median(idle.time(()).cpu_seconds for _ in range(7))
    truth = (own + REQUESTS * STOCK_MS / 1000) / (own + REQUESTS * REBUILT_MS / 1000)

    write_service(folder, WORK.format(stock=STOCK_MS, rebuilt=REBUILT_MS))
    options = ["--python", ".venv", "--serve", serve, "--command", load, "--json"]
    found = json.loads(tierwheel("optimize", *options, "--cache-dir", "cache").stdout)
    error = found["speedup"] / truth - 1
    print(
        f"{server}: truly {truth:.3f}x, reported {found['speedup']:.3f}x "
        f"({found['low']:.2f} to {found['high']:.2f}, {found['rounds']} rounds), {error:+.1%}",
        flush=True,
    )
    return abs(error) <= 0.1


def main(servers):
    # The servers come from this environment, and the fetched compiler is not tried.
    os.environ["PYTHONPATH"] = sysconfig.get_path("purelib")
    os.environ["TIERWHEEL_CHANNEL"] = "file:///no-such-channel"
    with tempfile.TemporaryDirectory() as scratch:
        near = [measure(each, Path(tempfile.mkdtemp(dir=scratch))) for each in servers]
    return 0 if all(near) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ALL))
