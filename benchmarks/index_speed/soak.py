"""500 connections on one replica, while both it and another take publishes."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.index_speed import servers
from benchmarks.index_speed.load import wrk
from tests.support.wheels import make_wheel

CONNECTIONS, SECONDS = 500, 30
# How long a page may lack a file, by where that was published.
BOUNDS = {"the same process": 0, "another replica": 2}


def compare(folder, stores):
    for kind, store in stores.items():
        with servers.tierwheel(folder, kind, f"{store}-soak") as loaded:
            token = loaded.credentials[1]
            replica = servers.tierwheel(folder, kind, f"{store}-soak", token, servers.CLIENT_CORE)
            with replica as other:
                _soak(folder, loaded, other)


def _soak(folder, loaded, other):
    wheels = (make_wheel(folder, "busy", f"1.{number}") for number in itertools.count())
    loaded.upload(next(wheels))
    url = f"{loaded.simple}busy/"
    writers = itertools.cycle(zip(BOUNDS, (loaded, other), strict=True))
    staleness = {where: [] for where in BOUNDS}
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(wrk, loaded, url, SECONDS, CONNECTIONS)
        while not running.done():
            where, writer = next(writers)
            writer.upload(wheel := next(wheels))
            staleness[where].append(_last_stale_answer(loaded, url, wheel.name))
    load = running.result()
    print(
        f"\n{loaded.name}: {load.requests:,} requests on {CONNECTIONS} connections, "
        f"{load.errors} errors, 99% within {load.p99_ms:.0f} ms"
    )
    for where, seconds in staleness.items():
        print(f"  {len(seconds)} publishes through {where}: stale for {max(seconds):.2f} s at most")
        assert max(seconds) <= BOUNDS[where]


def _last_stale_answer(server, url, filename):
    """Seconds from a publish's acknowledgement to the last page that came without its file."""
    acknowledged, stale_for = time.perf_counter(), 0
    while filename not in server.http.get(url).raise_for_status().text and stale_for < 10:
        stale_for = time.perf_counter() - acknowledged
        time.sleep(0.02)
    return stale_for
