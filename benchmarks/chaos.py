"""Two replicas on S3, under load, while one thing after another goes wrong.

python -m benchmarks.chaos [--seconds 600] [--seed 0]. The seed fixes the faults and their order.
"""

import argparse
import hashlib
import os
import random
import resource
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from unittest.mock import patch

import httpx2
import psutil

from index_server.catalog.hosted import hosted_repository
from index_server.maintenance.repairing import Repairer
from index_server.maintenance.sources import Upstream, WheelFolder
from index_server.maintenance.verifying import verify
from index_server.names import NO_DIGEST
from index_server.storage.opening import open_store
from index_server.storage.spool import Spool
from index_server.upstream.remote import Remote
from tests.index_server.conftest import new_token
from tests.support.s3 import BUCKET, FaultyProxy, start_s3
from tests.support.servers import start_index
from tests.support.upstream import StaticIndex
from tests.support.wheels import make_wheel, sha256_of

# A request may meet several of the deadlines in docs/reference/limits.md, one after the other.
DEADLINES = {"GET": 30, "POST": 60}
READERS, PROJECTS, PUBLIC_FILES = 4, 8, 12
# From the second quarter of a run to the last.
ALLOWED_GROWTH = {"MiB": 25, "open files": 20}


class Chaos(ExitStack):
    def __init__(self, folder, location, seed):
        super().__init__()
        self.folder, self.location, self.seed = folder, location, seed
        self.chance = random.Random(seed)
        self.store = open_store(location, create=True)  # This one goes past the proxy.
        self.token = new_token(self.store, "chaos")
        self.proxy = self.enter_context(FaultyProxy(os.environ["AWS_ENDPOINT_URL"]))
        self.upstream = self.enter_context(StaticIndex(folder / "upstream"))
        self.enter_context(patch.dict(os.environ, AWS_ENDPOINT_URL=self.proxy.url))
        self.public = [
            self.upstream.add("public", f"1.{n}", files=_content(n)) for n in range(PUBLIC_FILES)
        ]
        # The first is never killed, so that a leak has time to show.
        self.replicas = [self._start(), self._start()]
        self.acknowledged, self.violations, self.samples = [], [], []
        self.answers, self.faults, self.longest = Counter(), Counter(), dict.fromkeys(DEADLINES, 0)
        self.stopping = threading.Event()

    def run(self, seconds):
        """Returns the violations."""
        self.replicas[0].http.get("simple/public/").raise_for_status()
        self._publish(self.replicas[0], self._wheel(0))
        with ThreadPoolExecutor(READERS + 2) as threads:
            jobs = [threads.submit(self._keep_reading, n) for n in range(READERS)]
            jobs += [threads.submit(self._keep_publishing), threads.submit(self._keep_sampling)]
            try:
                self._do_harm(seconds)
            finally:
                self.stopping.set()
        for job in jobs:
            job.result()
        self._check_store()
        return self.violations

    def growth(self):
        quarter = len(self.samples) // 4
        for column, unit in enumerate(ALLOWED_GROWTH):
            values = [sample[column] for sample in self.samples]
            yield unit, *map(statistics.median, (values[quarter : 2 * quarter], values[-quarter:]))

    def _do_harm(self, seconds):
        faults = [self.stall, self.stall_writes, self.resets, self.slow_upstream]
        faults += [self.flipped_byte, self.full_disk, self.kill]
        # Ten seconds are longer than any one wait for S3.
        longest = min(10, seconds / len(faults))
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for fault in self.chance.sample(faults, len(faults)):
                self.faults[fault.__name__] += 1
                with fault():
                    time.sleep(self.chance.uniform(0.3, 1) * longest)
                time.sleep(self.chance.uniform(0.3, 1) * longest)

    def stall(self):
        return patch.object(self.proxy, "fault", lambda *_: "stall")

    def stall_writes(self):
        return patch.object(self.proxy, "fault", lambda way, _: "stall" if way == "PUT" else None)

    def resets(self):
        chance, kinds = random.Random(self.chance.random()), ["reset", "cut", "lose", None, None]
        return patch.object(self.proxy, "fault", lambda *_: chance.choice(kinds))

    def slow_upstream(self):
        def answer(handler):
            if not handler.path.endswith("/"):
                self.stopping.wait(5)
                return SimpleHTTPRequestHandler.send_head(handler)
            handler.reply(200, {"content-type": "text/html"})
            with suppress(OSError):
                while not self.stopping.wait(3):
                    handler.wfile.write(b" ")
            return None

        return patch.object(self.upstream, "answer", answer)

    @contextmanager
    def flipped_byte(self):
        chance = random.Random(self.chance.random())
        for prefix in ("files/", "upstream/files/"):
            keys = sorted(entry.key for entry in self.store.entries(prefix))
            for key in chance.sample(keys, min(2, len(keys))):
                content = bytearray(b"".join(self.store.chunks(key)))
                content[chance.randrange(len(content))] ^= 1
                with Spool(self.store) as spool:
                    spool.write(content)
                    self.store.put(key, spool.path)
        yield

    @contextmanager
    def full_disk(self):
        """No file of one replica can grow: its spools, its copies and its log."""
        pid = self.chance.choice(self.replicas).process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
        yield
        resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)

    @contextmanager
    def kill(self):
        self.replicas[1].process.kill()
        yield
        self.replicas[1] = self._start()

    def _start(self):
        options = ["--upstream", self.upstream.url, "--upstream-ttl", "2s", "--cache-size", "16MiB"]
        index = self.enter_context(start_index(self.location, *options, token=self.token))
        self.callback(index.process.kill)
        return index

    def _ask(self, replica, method, path, **request):
        """The answer, if it is a complete success."""
        started, answer = time.monotonic(), None
        with suppress(httpx2.TransportError):
            answer = replica.http.request(method, path, **request)
        seconds, status = time.monotonic() - started, answer.status_code if answer else "cut off"
        self.answers[status] += 1
        self.longest[method] = max(self.longest[method], seconds)
        if seconds > DEADLINES[method]:
            self.violations.append(f"{method} {path} took {seconds:.0f} seconds")
        is_damage = status == 500 and "store repair" in answer.text
        if status not in (200, 502, 503, 507, "cut off") and not is_damage:
            self.violations.append(f"{method} {path} was answered {status}: {answer.text}")
        return answer if status == 200 else None

    def _keep_reading(self, number):
        chance = random.Random(f"{self.seed} {number}")
        while not self.stopping.wait(0.1):
            replica = chance.choice(self.replicas)
            is_public = chance.random() < 0.3
            wheel = chance.choice(self.public if is_public else self.acknowledged)
            project, sha256 = _project_of(wheel), sha256_of(wheel)
            if is_public or time.time() - wheel.stat().st_mtime > 2:
                page = self._ask(replica, "GET", f"simple/{project}/")
                if page and wheel.name not in page.text:
                    self.violations.append(f"a page lacks {wheel.name}")
            digest = NO_DIGEST if is_public else sha256
            answer = self._ask(replica, "GET", f"files/{project}/{digest}/{wheel.name}")
            if answer and hashlib.sha256(answer.content).hexdigest() != sha256:
                self.violations.append(f"a complete download of {wheel.name} was wrong")

    def _keep_publishing(self):
        number = 0
        while not self.stopping.wait(0.5):
            number += 1
            self._publish(self.replicas[number % 3 % 2], self._wheel(number))

    def _wheel(self, number):
        name, version = f"own{number % PROJECTS}", f"1.{number}"
        return make_wheel(self.folder / "wheels", name, version, files=_content(number))

    def _publish(self, replica, wheel):
        files = {"content": (wheel.name, wheel.read_bytes())}
        if self._ask(replica, "POST", "api/v1/publish", files=files):
            wheel.touch()  # Every replica must list it within 2 seconds of now.
            self.acknowledged.append(wheel)

    def _keep_sampling(self):
        process = psutil.Process(self.replicas[0].process.pid)
        while not self.stopping.wait(0.5):
            self.samples.append((process.memory_info().rss >> 20, process.num_fds()))

    def _check_store(self):
        for replica in self.replicas:
            replica.process.kill()
        sources = [WheelFolder(self.folder / "wheels"), Upstream(Remote(self.upstream.url))]
        self.repaired = Repairer(self.store, sources).repair()
        self.violations += self.repaired.problems + verify(self.store).problems
        hosted, hashes = hosted_repository(self.store), {}
        for name in hosted.names():
            hashes |= hosted.read(name).value.hashes
        lost = (wheel for wheel in self.acknowledged if hashes.get(wheel.name) != sha256_of(wheel))
        self.violations += [f"{wheel.name} was acknowledged, and is lost" for wheel in lost]


def _content(number):
    """Every fifth file is too large to be kept in memory."""
    return {"data": random.Random(number).randbytes(5_000 if number % 5 else 1_500_000)}


def _project_of(wheel):
    return wheel.name.partition("-")[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="how long faults go on")
    parser.add_argument("--seed", type=int, default=0, help="picks the faults")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (s3_folder := Path(scratch) / "s3").mkdir()
        with start_s3(s3_folder) as settings:
            os.environ.update(settings)
            with Chaos(Path(scratch), f"s3://{BUCKET}/chaos", args.seed) as chaos:
                violations = chaos.run(args.seconds)
    print(f"faults: {dict(chaos.faults)}\nanswers: {dict(chaos.answers)}")
    print(*(f"longest {way}: {seconds:.1f} s" for way, seconds in chaos.longest.items()), sep="\n")
    print(f"published: {len(chaos.acknowledged)}, repaired: {len(chaos.repaired.restored)}")
    for unit, early, late in chaos.growth():
        print(f"{unit}: {early:.0f} in the second quarter, {late:.0f} in the last")
        if late - early > ALLOWED_GROWTH[unit]:
            violations.append(f"the first replica grew by {late - early:.0f} {unit}")
    sys.exit("\n".join(violations) or None)


if __name__ == "__main__":
    main()
