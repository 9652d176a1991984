"""What the index counts of its downloads, in /metrics and on a project's page."""

import json
import platform
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from index_server.http.downloads import MAX_KINDS, downloader_of
from index_server.storage.opening import open_store
from tests.client_plugin.environments import Environment, needs_linux_x86_64
from tests.index_server.web.conftest import text, texts, visit
from tests.support.multi import make_multi
from tests.support.programs import program, run
from tests.support.servers import start_index
from tests.support.wheels import make_release, make_sdist, make_wheel, sha256_of

GLIBC = {"libc": {"lib": "glibc", "version": "2.28"}}


def agent(python="3.13.1", cpu="x86_64", distro=GLIBC, **more):
    stated = {"python": python, "cpu": cpu, "distro": distro, **more}
    return {"user-agent": f"pip/25.0 {json.dumps(stated)}"}


def path_to(file):
    return f"/files/{file.name.partition('-')[0]}/{sha256_of(file)}/{file.name}"


def counted(http, *labels):
    counts = Counter()
    for family in text_string_to_metric_families(http.get("/metrics").text):
        for sample in family.samples:
            if sample.name == "tierwheel_downloads_total":
                counts[tuple(sample.labels[name] for name in labels)] += sample.value
    return counts


def test_each_kind_of_file_is_counted_and_upstreams_own_projects_are_not(
    serve, store, upstream, tmp_path
):
    client = serve(store, upstream=upstream.url)
    parts = make_release(tmp_path, tiers=("baseline", "avx2"))
    ours = [*parts, make_multi(parts), make_wheel(tmp_path, tier="avx2", build="3avx2_r01")]
    client.published(*ours, overlay="true")
    theirs = [upstream.add(), make_sdist(upstream.root / "demo"), upstream.add("public")]
    plain = client.published(make_wheel(tmp_path, "plain", tag="py3-none-any"))
    for file in (*ours, *theirs, *plain):
        assert client.get(client.link(file.name, file.name.partition("-")[0])).is_success
    assert counted(client, "tiered", "sent") == {
        **{("true", sent): 1 for sent in ("baseline", "multi", "stock", "sdist")},
        ("true", "avx2"): 2,
        ("false", "stock"): 1,
    }
    assert "demo" not in client.get("/metrics").text
    assert not visit(client, "/project/public/").select("#downloads")
    assert text(visit(client, "/project/plain/"), ".downloads li > strong") == "100%"
    assert not visit(client, "/project/plain/").select(".missed")


def test_only_a_whole_file_that_is_sent_to_a_host_is_a_download(client, tmp_path):
    (wheel,) = client.published(make_wheel(tmp_path))
    path = path_to(wheel)
    answers = [
        client.head(path),
        client.get(f"{path}.metadata"),
        client.get(path, headers={"range": "bytes=-10"}),
        client.get(path, headers={"if-none-match": f'"{sha256_of(wheel)}"'}),
        client.get(path, headers={"user-agent": "tierwheel/1.0"}),
        client.get(path.replace("1.0", "2.0")),
        client.get(path, headers={"authorization": ""}),
    ]
    assert [answer.status_code for answer in answers] == [200, 200, 206, 304, 200, 404, 401]
    assert not counted(client)


def test_a_download_writes_nothing_to_the_store(client, store, tmp_path):
    (wheel,) = client.published(make_wheel(tmp_path))
    before = list(store.entries(""))
    client.get(path_to(wheel))
    assert counted(client) == {(): 1}
    assert list(store.entries("")) == before


@pytest.mark.slow
def test_a_redirect_to_the_bucket_is_a_download(serve, s3_location, tmp_path):
    client = serve(open_store(s3_location, create=True), redirect_downloads=True)
    assert client.get(path_to(*client.published(make_wheel(tmp_path)))).status_code == 302
    assert counted(client) == {(): 1}


@pytest.mark.parametrize(
    ("headers", "labels"),
    [
        (agent("3.14.0rc1"), ("3.14", "glibc 2.28", "x86_64")),
        (
            agent(distro={"libc": {"lib": "musl", "version": "1.2.5"}}),
            ("3.13", "musl 1.2", "x86_64"),
        ),
        (agent(cpu="arm64", distro=None, system={"name": "Darwin"}), ("3.13", "macOS", "aarch64")),
        (agent(cpu="AMD64", distro={}, system={"name": "Windows"}), ("3.13", "Windows", "x86_64")),
        (agent("3.1234", "x86_64\n", {"libc": {"lib": "<b>"}}), ("other",) * 3),
        (agent(3.13, [], "Debian"), ("unknown",) * 3),
        ({"user-agent": "curl/8.0"}, ("unknown",) * 3),
        ({"user-agent": 'pip/1 {"python": "\xff"}'}, ("unknown",) * 3),
        ({"user-agent": "pip/1 " + "[" * 60_000}, ("unknown",) * 3),
    ],
)
def test_a_user_agent_becomes_three_short_labels(headers, labels):
    assert downloader_of(headers["user-agent"].encode("latin-1")) == labels


@given(st.text(), st.text(), st.text(), st.binary())
def test_no_text_of_a_client_reaches_a_label(python, cpu, libc, noise):
    distro = {"libc": {"lib": "glibc", "version": f"2.28 {libc}"}}
    stated = agent(f"3.13.{python}", f"?{cpu}", distro)["user-agent"].encode()
    assert downloader_of(stated) == ("3.13", "glibc 2.28", "other")
    assert downloader_of(b"pip/1 " + noise) == ("unknown",) * 3


def test_a_client_that_invents_hosts_adds_few_series_and_loses_no_count(client, tmp_path):
    path = path_to(*client.published(make_wheel(tmp_path)))
    for number in [*range(200), 0]:
        client.get(path, headers=agent(f"{2 + number // 100}.{number % 100}"))
    counts = counted(client, "python", "libc", "arch")
    assert (len(counts), counts.total()) == (MAX_KINDS + 1, 201)
    assert counts["2.0", "glibc 2.28", "x86_64"] == 2


def test_the_rows_of_all_projects_are_limited_too(client, tmp_path, monkeypatch):
    monkeypatch.setattr("index_server.http.downloads.MAX_ROWS", 1)
    for name in ("first", "second", "first"):
        client.get(path_to(*client.published(make_wheel(tmp_path, name))), headers=agent())
    assert counted(client, "python") == {("3.13",): 2, ("other",): 1}


def test_the_page_adds_up_the_systems_of_one_python(client, tmp_path):
    path = path_to(*client.published(make_wheel(tmp_path)))
    for headers in (agent(), agent(cpu="aarch64"), agent(cpu="aarch64"), {}):
        client.get(path, headers=headers)
    page = visit(client)
    assert texts(page, ".downloads li > strong") == ["75%", "25%"]
    assert (
        text(page, ".downloads small").strip()
        == "glibc 2.28 on aarch64 (2), glibc 2.28 on x86_64 (1)"
    )


def test_downloads_of_baseline_get_no_all_clear(client, tmp_path):
    client.get(path_to(*client.published(make_wheel(tmp_path, tier="baseline"))))
    page = visit(client)
    assert (texts(page, ".downloads li > strong"), page.select(".reach")) == (["100%"], [])


def test_each_replica_shows_its_own_count(serve, store, tmp_path):
    busy, idle = serve(store), serve(store)
    busy.get(path_to(*busy.published(make_wheel(tmp_path))))
    assert [len(visit(each).select(".downloads li")) for each in (busy, idle)] == [1, 0]


@pytest.mark.slow
def test_the_page_and_the_metrics_add_up_over_workers(tmp_path):
    with start_index(tmp_path / "store", "--workers", 2) as index, ThreadPoolExecutor(8) as threads:
        index.upload(wheel := make_wheel(tmp_path))
        index.http.headers["connection"] = "close"
        sent, deadline = 0, time.monotonic() + 3  # Long enough for the other worker to start.
        while time.monotonic() < deadline:
            sent += len(list(threads.map(index.http.get, [path_to(wheel)] * 16)))
            time.sleep(0.2)
        time.sleep(0.5)
        for page in threads.map(visit, [index.http] * 8):
            assert texts(page, ".downloads span")[1] == f"{sent} downloads of stock"
        assert counted(index.http) == {(): sent}
        assert "demo" not in index.http.get("metrics").text


@pytest.mark.slow
@needs_linux_x86_64
def test_pip_and_uv_are_each_counted_once_with_their_python_and_system(index, tmp_path):
    index.upload(make_wheel(tmp_path, tier="avx2"))
    host = ("{}.{}".format(*sys.version_info), " ".join(platform.libc_ver()), "x86_64")
    for so_far, installer in enumerate(["pip", "old-pip", "uv"], 1):
        python = Environment.create(tmp_path / installer, installer, {}).python
        command = [program("uv"), "pip"] if installer == "uv" else [python, "-m", "pip"]
        options = ["--no-cache-dir", "--index-url", index.view("avx2")]
        run(*command, "install", *options, "demo", env={"UV_PYTHON": python})
        assert counted(index.http, "sent", "python", "libc", "arch") == {("avx2", *host): so_far}
