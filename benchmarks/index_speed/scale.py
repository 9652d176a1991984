"""What ten times the projects cost."""

import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.index_speed import servers
from benchmarks.index_speed.corpus import PURE, make_uploads
from benchmarks.index_speed.load import PIP_HEADERS, medians, report, timed, wrk
from tests.support.programs import TIERWHEEL, run
from tests.support.servers import create_token
from tests.support.wheels import make_wheel

SIZES = (1_000, 10_000)
SAMPLE = 500


@dataclass
class Filled:
    name: str
    projects: int
    store: str
    token: str


def compare(folder, stores):
    for number in range(max(SIZES)):
        make_wheel(folder / "wheels" / str(number // 1000), f"small{number}", tag=PURE)
    for kind, base in stores.items():
        filled = [_fill(folder, f"{base}-{size}", size) for size in SIZES]
        for title, measure, form in [
            ("start-up to the first page, s", _start_up, ".3f"),
            ("a page that is not cached, ms", _cold_page, ".3f"),
            ("a cached page, µs", _cached_page, ".1f"),
            ("a publish, ms", _publish, ".2f"),
        ]:
            figures = medians(filled, lambda store, m=measure: m(folder, store))
            report(f"{kind}: {title}", figures, form, [filled[0].name])
        peak = _peak_memory(folder, filled[-1])
        print(f"\n{kind}: {peak} MiB at the most, with every page and file of 10,000 projects read")


def _fill(folder, store, size):
    token = create_token(store, "benchmark")
    # Nothing is timed here, so it may use the server's core.
    command = ["taskset", "--cpu-list", servers.SERVER_CORE, *TIERWHEEL, "store", "import"]
    parts = [folder / "wheels" / str(thousand) for thousand in range(size // 1000)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda part: run(*command, part, "--store", store), parts))
    return Filled(f"{size:,} projects", size, store, token)


def _serving(folder, filled):
    return servers.tierwheel(folder, filled.name, filled.store, filled.token)


def _page(server, number):
    return server.http.get(f"{server.simple}small{number}/", headers=PIP_HEADERS).raise_for_status()


def _start_up(folder, filled):
    started = time.perf_counter()
    with _serving(folder, filled) as server:
        _page(server, 0)
        return time.perf_counter() - started


def _cold_page(folder, filled):
    with _serving(folder, filled) as server:
        _page(server, 1)
        numbers = range(0, filled.projects, filled.projects // SAMPLE)
        return timed(lambda: [_page(server, number) for number in numbers]) / SAMPLE * 1e3


def _cached_page(folder, filled):
    with _serving(folder, filled) as server:
        _page(server, 0)
        load = wrk(server, f"{server.simple}small0/", 3)
        return load.seconds / load.requests * 1e6


def _publish(folder, filled):
    name = f"new{uuid.uuid4().hex}x"
    wheels = make_uploads(folder / name, name, count=50, projects=5)
    with _serving(folder, filled) as server:
        _page(server, 0)
        return timed(lambda: list(map(server.upload, wheels))) / len(wheels) * 1e3


def _peak_memory(folder, filled):
    with _serving(folder, filled) as server, ThreadPoolExecutor(8) as threads:

        def install(number):
            page = _page(server, number)
            server.http.get(page.url.join(page.json()["files"][0]["url"])).raise_for_status()

        list(threads.map(install, range(filled.projects)))
        assert server.http.get(server.simple).text.count("small") == 2 * filled.projects
        server.http.get(server.uploads_to.removesuffix("legacy/")).raise_for_status()
        return server.peak_memory()
