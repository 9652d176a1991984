"""Pages, downloads, a cold install and uploads, on every server in turn."""

import hashlib
import itertools
import time
from collections import Counter
from contextlib import ExitStack

import httpx2
from pypi_simple import ProjectPage

from benchmarks.index_speed import servers
from benchmarks.index_speed.corpus import INSTALLED, PAGES, UPLOADS, make_corpus, make_uploads
from benchmarks.index_speed.load import PIP_HEADERS, medians, report, timed, wrk
from tests.support.programs import make_environment, program, run
from tests.support.wheels import sha256_of

SECONDS = 3
# An install is so short that three rounds leave it 15% of noise.
INSTALL_ROUNDS = 15
LISTING_SECONDS = 300


def compare(folder, stores):
    corpus = make_corpus(folder / "corpus")
    with ExitStack() as stack:
        starters = [servers.tierwheel(folder, name, store) for name, store in stores.items()]
        starters += [servers.pypiserver(folder), servers.devpi(folder), servers.pypiron(folder)]
        indexes = list(map(stack.enter_context, starters))
        for index in indexes:
            on_one_connection(index, corpus.wheels)
            wait_until_listed(index, corpus.wheels)
        servers.write_static(folder / "static", indexes[0], corpus)
        nginx = stack.enter_context(servers.nginx(folder / "static"))
        ceiling = stack.enter_context(servers.ceiling(folder / "static"))

        for project, count in PAGES.items():
            rates = medians([ceiling, *indexes, nginx], lambda s, p=project: page_rate(s, p))
            against = ["bare ASGI", "pypiserver", "devpi", "pypiron"]
            report(f"A page of {count:,} files, requests/s", rates, ",.0f", against)
        rates = medians([*indexes, nginx], lambda server: download_rate(server, corpus.large))
        report("A 64 MiB file, GB/s", rates, ".2f", ["nginx"])

        runs = (folder / f"run{number}" for number in itertools.count())
        peers = ["pypiserver", "devpi", "pypiron"]
        seconds = medians(indexes, lambda s: install_seconds(s, next(runs)), INSTALL_ROUNDS)
        report(f"A cold `uv pip install` of {len(INSTALLED)} packages, s", seconds, ".3f", peers)
        for how, send in {"with twine": with_twine, "on one connection": on_one_connection}.items():
            seconds = medians(indexes, lambda s, f=send: upload_seconds(s, next(runs), f))
            report(f"{UPLOADS} uploads of 100 kB {how}, s", seconds, ".2f", peers)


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


def on_one_connection(server, wheels):
    """With no uploader's own work, which leaves the server's."""
    for wheel in wheels:
        server.upload(wheel)


def upload_seconds(server, folder, send):
    wheels = make_uploads(folder, f"{folder.name}x")
    seconds = timed(lambda: send(server, wheels))
    wait_until_listed(server, wheels)
    return seconds
