"""Pages, downloads, a cold install and uploads, on every server in turn."""

import hashlib
import itertools
import time
from contextlib import ExitStack

from pypi_simple import ProjectPage

from benchmarks.index_speed import servers
from benchmarks.index_speed.corpus import INSTALLED, PAGES, UPLOADS, make_corpus, make_uploads
from benchmarks.index_speed.load import PIP_HEADERS, medians, report, timed, wrk
from tests.support.programs import make_environment, program, run
from tests.support.wheels import sha256_of

SECONDS = 3


def compare(folder, stores):
    corpus = make_corpus(folder / "corpus")
    with ExitStack() as stack:
        starters = [servers.tierwheel(folder, name, store) for name, store in stores.items()]
        starters += [servers.pypiserver(folder), servers.devpi(folder), servers.pypiron(folder)]
        indexes = list(map(stack.enter_context, starters))
        for index in indexes:
            for wheel in corpus.wheels:
                index.upload(wheel)
        time.sleep(5)  # Some peers list an upload a little after they have taken it.
        servers.write_static(folder / "static", indexes[0], corpus)
        nginx = stack.enter_context(servers.nginx(folder / "static"))
        ceiling = stack.enter_context(servers.ceiling(folder / "static"))

        for project, count in PAGES.items():
            rates = medians([*indexes, nginx, ceiling], lambda s, p=project: page_rate(s, p))
            against = ["bare ASGI", "pypiserver", "devpi", "pypiron"]
            report(f"A page of {count:,} files, requests/s", rates, ",.0f", against)
        rates = medians([*indexes, nginx], lambda server: download_rate(server, corpus.large))
        report("A 64 MiB file, GB/s", rates, ".2f", ["nginx"])

        runs = (folder / f"run{number}" for number in itertools.count())
        peers = ["pypiserver", "devpi", "pypiron"]
        seconds = medians(indexes, lambda server: install_seconds(server, next(runs)))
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
    time.sleep(1.5)  # A peer's background work must not fall into the next server's turn.
    files, _ = files_on_page(server, f"{folder.name}x0")
    assert len(files) == len(wheels) // 20, f"{server.name} lists {len(files)} uploads"
    return seconds
