"""The first request for an upstream page that is nearly as large as the index allows."""

import hashlib
import itertools
import statistics

import psutil

from benchmarks.index_speed import servers
from benchmarks.index_speed.load import PIP_HEADERS, ROUNDS, timed, wait_for_idle_cores
from tests.support.upstream import StaticIndex

LINKS = 49_000
PLATFORMS = (
    "manylinux_2_17_x86_64.manylinux2014_x86_64",
    "manylinux_2_17_aarch64.manylinux2014_aarch64",
    "musllinux_1_2_x86_64",
    "macosx_10_9_x86_64",
    "macosx_11_0_arm64",
    "win_amd64",
    "win32",
)
PYTHONS = ("cp39", "cp310", "cp311", "cp312", "cp313")


def first_request(folder, stores):
    """Each round has a new worker and a new project, so nothing is kept from the last."""
    print(f"\nThe first request for an upstream HTML page of {LINKS:,} links, s")
    with StaticIndex(folder / "upstream") as upstream:
        projects = [f"nightly{number}" for number in range(ROUNDS)]
        for project in projects:
            (upstream.root / project).mkdir()
            (upstream.root / project / "index.html").write_text(make_page(project))
        for name, store in stores.items():
            token, rounds = None, []
            for project in projects:
                options = ["--upstream", upstream.url]
                with servers.tierwheel(folder, name, store, token, options=options) as server:
                    token = server.credentials[1]
                    server.http.get(server.simple).raise_for_status()
                    wait_for_idle_cores()
                    rounds.append(_measure(server, project))
            seconds, cpu, memory = map(statistics.median, zip(*rounds, strict=True))
            print(f"  {name:<30}{seconds:10.2f}  the worker: {cpu:.2f} s of CPU, {memory} MiB")


def make_page(project):
    """With all that PyPI's own links have. Its files are never asked for."""
    names = (
        f"{project}-1.{number // 100}.{number % 100}-{python}-{python}-{platform}.whl"
        for number in itertools.count()
        for python, platform in itertools.product(PYTHONS, PLATFORMS)
    )
    return "\n".join(map(_link, itertools.islice(names, LINKS)))


def _link(filename):
    place, content, metadata = (
        hashlib.sha256(f"{filename}{part}".encode()).hexdigest() for part in range(3)
    )
    url = f"../../packages/{place[:2]}/{place[2:4]}/{place[4:]}/{filename}#sha256={content}"
    return (
        f'<a href="{url}" data-requires-python="&gt;=3.9" '
        f'data-dist-info-metadata="sha256={metadata}" data-core-metadata="sha256={metadata}">'
        f"{filename}</a><br />"
    )


def _measure(server, project):
    url, answers = f"{server.simple}{project}/", []
    worker = psutil.Process(server.process.pid)
    before = sum(worker.cpu_times()[:2])
    seconds = timed(lambda: answers.append(server.http.get(url, headers=PIP_HEADERS)))
    assert len(answers[0].raise_for_status().json()["files"]) == LINKS
    return seconds, sum(worker.cpu_times()[:2]) - before, server.peak_memory()
