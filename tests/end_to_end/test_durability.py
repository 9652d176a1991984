"""Real servers that are killed at work, and files far larger than their memory."""

import hashlib
import random
import threading
import time
import zipfile
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import httpx2
import pytest

from index_server.maintenance.collecting import collect
from index_server.storage.opening import open_store
from tests.support.programs import tierwheel
from tests.support.servers import create_token, start_index
from tests.support.wheels import make_release, make_wheel, sha256_of

pytestmark = pytest.mark.slow

PROJECTS = ("alpha", "beta", "gamma")
REPLICAS, PUBLISHES, PUBLISHES_PER_KILL = 3, 200, 20


def test_killed_replicas_and_a_running_gc_lose_nothing(location, tmp_path):
    """Each publish is sent once, so that no retry can mend what a kill has broken."""
    token = create_token(location, "ci")
    releases = [make_release(tmp_path, PROJECTS[n % 3], f"1.{n}") for n in range(PUBLISHES)]
    chance = random.Random(0)
    finished = threading.Event()

    def keep_collecting():
        store, removed = open_store(location), 0
        while not finished.wait(1):
            removed += len(collect(store, timedelta(seconds=3)).removed)
        return removed

    with ExitStack() as stack, ThreadPoolExecutor(PUBLISHES_PER_KILL + 1) as threads:
        stack.callback(finished.set)
        replicas = [
            stack.enter_context(start_index(location, token=token)) for _ in range(REPLICAS)
        ]
        collector = threads.submit(keep_collecting)
        outcomes = []
        try:
            for start in range(0, PUBLISHES, PUBLISHES_PER_KILL):
                for replica in replicas:
                    replica.http.get("readyz")
                batch = releases[start : start + PUBLISHES_PER_KILL]
                sent = [
                    threads.submit(publish, chance.choice(replicas), wheels) for wheels in batch
                ]
                wait(sent, return_when=FIRST_COMPLETED)
                victim = chance.randrange(REPLICAS)
                replicas[victim].process.kill()
                replicas[victim] = stack.enter_context(start_index(location, token=token))
                outcomes += [future.result() for future in sent]
            time.sleep(5)  # The last kill's leftovers outlive gc's grace, and caches expire.
        finally:
            finished.set()
        pages = [replicas[0].http.get(f"api/v1/projects/{name}").json() for name in PROJECTS]

    listed = {file["filename"]: file["sha256"] for page in pages for file in page["files"]}
    for wheels, outcome in zip(releases, outcomes, strict=True):
        found = [listed.get(wheel.name) for wheel in wheels]
        assert found == list(map(sha256_of, wheels)) or (outcome != 200 and found == [None] * 3)
    print(f"outcomes: {Counter(outcomes)}; collected: {collector.result()}")
    assert outcomes.count(200) >= PUBLISHES / 4
    assert "cut" in outcomes
    assert collector.result() > 0
    assert "problems: 0" in tierwheel("store", "verify", "--store", location).stdout


def publish(replica, wheels):
    files = [("content", (wheel.name, wheel.read_bytes())) for wheel in wheels]
    try:
        return replica.http.post("api/v1/publish", files=files).status_code
    except httpx2.TransportError:
        return "cut"


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's /proc")
def test_a_huge_wheel_passes_through_a_server_of_200_mib(location, tmp_path):
    """Past 2 GiB, where a zip needs 64 bits. The S3 server would take minutes over that."""
    wheel = make_wheel(tmp_path)
    block = random.Random(0).randbytes(1024**2)
    with (
        zipfile.ZipFile(wheel, "a") as archive,
        archive.open("demo/weights", "w", force_zip64=True) as member,
    ):
        for _ in range(512 if location.startswith("s3:") else 2048):
            member.write(block)
    try:
        with start_index(location) as index:
            index.http.timeout = 500
            index.upload(wheel)
            (file,) = index.http.get("api/v1/projects/demo").json()["files"]
            downloaded = hashlib.sha256()
            with index.http.stream("GET", file["path"]) as response:
                for chunk in response.iter_raw():
                    downloaded.update(chunk)
            status = Path(f"/proc/{index.process.pid}/status").read_text()
            index.http.post("api/v1/projects/demo/releases/1.0/delete")
        assert downloaded.hexdigest() == sha256_of(wheel)
    finally:  # pytest keeps its temporary folders.
        wheel.unlink()
        collect(open_store(location), timedelta(0))
    peak_kib = int(status.partition("VmHWM:")[2].split()[0])
    print(f"peak memory: {peak_kib // 1024} MiB")
    assert peak_kib < 200 * 1024
