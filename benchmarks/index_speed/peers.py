"""Pages, downloads, a cold install and uploads, on every server in turn."""

import hashlib
import itertools
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

import httpx2
from pypi_simple import ProjectPage

from benchmarks.index_speed import servers
from benchmarks.index_speed.corpus import (
    INSTALLED,
    PAGES,
    UPLOADS,
    make_installed,
    make_large,
    make_listed,
    make_uploads,
)
from benchmarks.index_speed.load import PIP_HEADERS, medians, report, timed, wrk
from benchmarks.index_speed.servers import PEERS
from tests.support.programs import make_environment, program, run
from tests.support.wheels import sha256_of

SECONDS = 3
# An install is so short that three rounds leave it 15% of noise.
INSTALL_ROUNDS = 9
LISTING_SECONDS = 300


def pages(folder, stores):
    wheels = make_listed(folder / "corpus")
    with _indexes(folder, stores, wheels) as indexes, ExitStack() as stack:
        servers.write_static(folder / "static", indexes[0], wheels)
        others = [
            stack.enter_context(s(folder / "static")) for s in (servers.nginx, servers.ceiling)
        ]
        for project, count in PAGES.items():
            rates = medians([*indexes, *others], lambda s, p=project: page_rate(s, p))
            report(f"A page of {count:,} files, requests/s", rates, ",.0f", ["bare ASGI", *PEERS])


def downloads(folder, stores):
    large = make_large(folder / "corpus")
    with _indexes(folder, stores, [large], peers=()) as indexes:
        servers.write_static(folder / "static", indexes[0], [large])
        with servers.nginx(folder / "static") as nginx:
            rates = medians([*indexes, nginx], lambda server: download_rate(server, large))
    report("A 64 MiB file, GB/s", rates, ".2f", ["nginx"])


def install(folder, stores):
    runs = (folder / f"run{number}" for number in itertools.count())
    with _indexes(folder, stores, make_installed(folder / "corpus"), ["pypiron"]) as indexes:
        first = [
            _Unstarted(f"{s.name}, new", stores[s.name], s.credentials[1]) for s in indexes[:2]
        ]

        # On a tier's view uv asks for each file twice, at first with no token. Here it does not.
        plain = [
            replace(s, name=f"{s.name}, /simple/", simple=s.simple.replace("/avx512/", "/"))
            for s in indexes[:2]
        ]

        def measure(subject):
            if not isinstance(subject, _Unstarted):
                # Long enough for a worker to look at the store again for every project.
                time.sleep(1)
                return install_seconds(subject, next(runs))
            with servers.tierwheel(folder, *subject) as server:
                server.http.get(server.simple).raise_for_status()
                return install_seconds(server, next(runs))

        seconds = medians([*indexes, *plain, *first], measure, INSTALL_ROUNDS)
    report(f"A cold `uv pip install` of {len(INSTALLED)} packages, s", seconds, ".3f", ["pypiron"])


def uploads(folder, stores):
    runs = (folder / f"run{number}" for number in itertools.count())
    with _indexes(folder, stores, [], ["devpi"], two_workers=False) as indexes:
        seconds = medians(indexes, lambda server: upload_seconds(server, next(runs)))
    report(f"{UPLOADS} uploads of 100 kB with twine, s", seconds, ".2f", ["devpi"])


class _Unstarted(NamedTuple):
    """A worker that has read nothing yet."""

    name: str
    store: str
    token: str


@contextmanager
def _indexes(folder, stores, wheels, peers=PEERS, two_workers=True):
    with ExitStack() as stack:
        starters = [servers.tierwheel(folder, name, store) for name, store in stores.items()]
        starters += [getattr(servers, name)(folder) for name in peers]
        indexes = list(map(stack.enter_context, starters))
        for index in indexes:
            for wheel in wheels:
                index.upload(wheel)
            wait_until_listed(index, wheels)
        if two_workers:
            name, token = indexes[1].name, indexes[1].credentials[1]
            two = servers.tierwheel(folder, f"{name}, 2 workers", stores[name], token, workers=2)
            indexes.append(stack.enter_context(two))
        yield indexes


def files_on_page(server, project):
    url = f"{server.simple}{project}/"
    response = server.http.get(url, headers=PIP_HEADERS).raise_for_status()
    if "json" in response.headers["content-type"]:
        return ProjectPage.from_json_data(response.json(), url).packages, response
    return ProjectPage.from_html(project, response.text, url).packages, response


def wait_until_listed(server, wheels):
    """pypiron lists an upload some time after taking it."""
    deadline = time.monotonic() + LISTING_SECONDS
    for project, count in Counter(wheel.name.partition("-")[0] for wheel in wheels).items():
        while (listed := count_listed(server, project)) != count:
            assert time.monotonic() < deadline, f"{server.name} lists {listed} of {count} files"
            time.sleep(0.2)


def count_listed(server, project):
    try:
        return len(files_on_page(server, project)[0])
    except httpx2.HTTPStatusError as error:
        if error.response.status_code != 404:
            raise
        return 0


def page_rate(server, project):
    load = wrk(server, f"{server.simple}{project}/", SECONDS)
    # This also waits out what wrk left in the server's queue.
    files, response = files_on_page(server, project)
    assert len(files) == PAGES[project], f"{server.name} lists {len(files)} files"
    assert load.bytes >= load.requests * response.num_bytes_downloaded, f"{server.name} sent less"
    return load.requests / load.seconds


def download_rate(server, wheel):
    (file,), _ = files_on_page(server, "large")
    load = wrk(server, file.url, SECONDS)
    content = server.http.get(file.url).content
    assert hashlib.sha256(content).hexdigest() == sha256_of(wheel), (
        f"{server.name} sent other bytes"
    )
    return load.bytes / load.seconds / 1e9


def install_seconds(server, folder):
    python = make_environment(folder / "env")
    command = [program("uv"), "pip", "install", "--no-config", "--python", python, *INSTALLED]
    env = {"UV_DEFAULT_INDEX": server.index_url, "UV_CACHE_DIR": folder / "cache"}
    seconds = timed(lambda: run(*command, env=env))
    run(python, "-c", f"import {', '.join(INSTALLED)}")
    return seconds


def with_twine(server, wheels):
    env = dict(zip(("TWINE_USERNAME", "TWINE_PASSWORD"), server.credentials or "xx", strict=True))
    options = ["--disable-progress-bar", "--repository-url", server.uploads_to]
    run(program("twine"), "upload", *options, *wheels, env=env)


def upload_seconds(server, folder):
    wheels = make_uploads(folder, f"{folder.name}x")
    seconds = timed(lambda: with_twine(server, wheels))
    wait_until_listed(server, wheels)
    return seconds
