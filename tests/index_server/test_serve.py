"""`tierwheel serve` as an operator meets it."""

import os
import shlex
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import refusal, tierwheel
from tests.support.servers import start_index
from tests.support.wheels import make_wheel
from tierwheel.quantities import parse_duration, parse_size


def test_a_first_start_makes_the_store_and_says_how_to_get_in(tmp_path):
    with start_index(tmp_path / "new store", token="") as index:
        assert index.url.startswith("http://127.0.0.1:")
        assert index.http.get("simple/").status_code == 401
        command = shlex.split(index.log.read_text().rpartition("  tierwheel ")[2].splitlines()[0])
        assert index.http.get("simple/", auth=("me", tierwheel(*command).stdout.strip())).is_success


def test_a_port_in_use_is_one_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        message = refusal("serve", "--port", taken.getsockname()[1], cwd=tmp_path)
    assert "--port" in message
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "options",
    [
        ["--port", "70000"],
        ["--workers", "0"],
        ["--max-file-size", "large"],
        ["--upstream", "user:secret@example.com/simple"],
        ["--upstream-ttl", "5"],
        ["--prefix", "a b"],
        ["--redirect-downloads"],
    ],
)
def test_a_bad_option_is_named(store, options):
    message = refusal("serve", "--store", store, *options, exit_code=2, env={"TIERWHEEL_PORT": 0})
    assert options[0] in message
    assert "secret" not in message


def test_sizes_and_durations_read_as_people_write_them():
    sizes = ["4GiB", "500 mb", "1.5G", "1024"]
    assert [parse_size("", text) for text in sizes] == [4 << 30, 500_000_000, 1_500_000_000, 1024]
    assert [parse_duration("", text) for text in ("0", "36H")] == [timedelta(0), timedelta(1.5)]


def test_the_log_has_each_request_and_no_token(index):
    index.http.get(f"simple/{index.token}/?token={index.token}")
    index.http.get("simple/forged%0Aline/")
    index.stop()
    log = index.log.read_text()
    assert "127.0.0.1 tests GET /simple/****/ 301" in log
    assert "GET /simple/forged%0Aline/ 404" in log
    assert index.token[3:] not in log


def test_a_prefix_is_served_with_links_that_stay_inside_it(tmp_path):
    with start_index(tmp_path / "store", "--prefix", "team/wheels/") as index:
        assert index.url.endswith("/team/wheels/")
        wheel = make_wheel(tmp_path)
        index.upload(wheel)
        page = index.http.get("avx2/simple/Demo", follow_redirects=True)
        file = index.http.get(page.url.join(page.text.split('href="')[1].partition('"')[0]))
        assert file.url.path.startswith("/team/wheels/files/")
        assert file.content == wheel.read_bytes()
        assert httpx2.get(page.url.join("/healthz")).is_success


@pytest.mark.slow
def test_metrics_add_up_over_workers(tmp_path):
    with start_index(tmp_path / "store", "--workers", 3) as index:
        fresh_connection = {"connection": "close"}
        deadline = time.monotonic() + 8  # Long enough for every worker to have started.
        sent = 0
        with ThreadPoolExecutor(8) as threads:
            while time.monotonic() < deadline:
                ask = lambda _: index.http.get("simple/", headers=fresh_connection)  # noqa: E731
                sent += len(list(threads.map(ask, range(16))))
                time.sleep(0.2)
        time.sleep(1)
        for _ in range(6):
            text = index.http.get("metrics", headers=fresh_connection).text
            samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
            counted = {s.name: s.value for s in samples if s.labels.get("route") == "simple"}
            assert counted["tierwheel_requests_total"] == sent
            assert counted["tierwheel_request_seconds_count"] == sent


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_running_upload_ends_well_when_the_server_is_told_to_stop(tmp_path, workers):
    wheel = make_wheel(tmp_path, files={"demo/data": os.urandom(3_000_000)})
    with start_index(tmp_path / "store", "--workers", workers) as index:
        form = index.http.build_request("POST", "legacy/", files={"content": wheel.open("rb")})
        body = form.read()

        def stop_halfway():
            yield body[:2_000_000]
            while not any((tmp_path / "store" / "incoming").iterdir()):
                time.sleep(0.05)
            index.process.terminate()
            time.sleep(1.5)
            yield body[2_000_000:]

        headers = {"content-type": form.headers["content-type"]}
        assert index.http.post("legacy/", content=stop_halfway(), headers=headers).is_success
        assert index.process.wait(30) == 0
    assert wheel.name in (tmp_path / "store" / "projects" / "demo.json").read_text()


@pytest.mark.parametrize("protocol", ["tcp", "udp", "sctp"])
def test_the_variables_of_a_kubernetes_service_are_not_settings(tmp_path, monkeypatch, protocol):
    (tmp_path / "config.toml").write_text("port = 0")
    link = f"{protocol}://127.0.0.9:80"
    service = {"PORT": link, "SERVICE_HOST": "127.0.0.9", "SERVICE_PORT": "80"}
    service |= {f"PORT_80_{protocol.upper()}": link, "UPSTREAM_PORT": link, "STORE_PORT": link}
    for name, value in (service | {"CONFIG": str(tmp_path / "config.toml")}).items():
        monkeypatch.setenv(f"TIERWHEEL_{name}", value)
    with start_index(tmp_path / "store", port="") as index:
        assert index.url.startswith("http://127.0.0.1:")
        assert index.http.get("readyz").is_success
