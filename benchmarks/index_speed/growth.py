"""What large projects cost: their pages, and work on a whole store."""

import hashlib
import io
import itertools
import statistics
from contextlib import redirect_stderr
from datetime import UTC, datetime, timedelta

from msgspec.json import encode

from benchmarks.index_speed import servers
from benchmarks.index_speed.corpus import PURE
from benchmarks.index_speed.load import PIP_HEADERS, timed
from index_server.catalog.manifest import HostedFile, Manifest
from index_server.maintenance.collecting import collect
from index_server.maintenance.copying import Copier
from index_server.maintenance.importing import import_folder
from index_server.maintenance.verifying import verify
from index_server.storage.opening import open_store
from index_server.storage.repository import Blob
from tests.support.wheels import make_wheel

PROJECTS, FILES = 50, 7_200
RELEASES = (100, 1_000)
ROUNDS = 5


def large_projects(folder, stores):
    """On a folder, with manifests alone: a page reads no blob."""
    kind, location = next(iter(stores.items()))
    store, names = open_store(location, create=True), [f"large{n}" for n in range(PROJECTS)]
    template = encode(Manifest(files=tuple(map(_file, range(FILES)))))
    for name in names:
        store.swap(f"projects/{name}.json", template.replace(b"NAME", name.encode()), None)
    with servers.tierwheel(folder, kind, location) as server:
        serials = itertools.count()

        def seconds(name):
            # A header of its own takes each request past the half-second cache of answers.
            headers = PIP_HEADERS | {"If-None-Match": f'"{next(serials)}"'}
            with server.http.stream("GET", f"{server.simple}{name}/", headers=headers) as answer:
                answer.raise_for_status()
                assert sum(map(len, answer.iter_raw())) > FILES * 32

        def mean(asked):
            return timed(lambda: list(map(seconds, asked))) / len(asked) * 1e3

        print(f"\nA page of {FILES:,} files: {mean(names):.0f} ms the first time")
        # Each turn is long enough for every project to be looked up in the store again.
        turns = [(mean(names[:1] * 1000), mean(names * 20)) for _ in range(ROUNDS)]
        alone, among = map(statistics.median, zip(*turns, strict=True))
        print(f"  {alone:.2f} ms alone, {among:.2f} ms among {PROJECTS}: {among / alone:.2f}x")
        print(f"  {server.peak_memory()} MiB at the most")


def _file(number):
    version, blobs = f"1.{number // 36}", []
    for part in ("content", "metadata"):
        sha256 = hashlib.sha256(f"{part}{number}".encode()).hexdigest()
        blobs.append(Blob(f"files/NAME/{sha256[:32]}", sha256, 1_000_000 + number))
    filename = f"NAME-{version}-cp3{number % 36}-abi3-manylinux_2_17_x86_64.whl"
    return HostedFile(filename, version, "baseline", *blobs, datetime.now(UTC), "benchmark")


def maintenance(folder, _stores):
    """One project in a folder. It is timed in this process, so start-up does not flatter it."""
    seconds = {}
    for count in RELEASES:
        for number in range(count):
            make_wheel(folder / f"wheels{count}", version=f"1.{number}", tag=PURE)
    for turn, count in itertools.product(range(ROUNDS), RELEASES):
        with redirect_stderr(io.StringIO()):
            for job, taken in _maintain(folder / f"{turn}-{count}", folder / f"wheels{count}"):
                seconds.setdefault(job, {}).setdefault(count, []).append(taken)
    print("\nOne project of {:,} releases, and of {:,}".format(*RELEASES))
    for job, by_count in seconds.items():
        few, many = map(statistics.median, by_count.values())
        print(f"  {job:<8}{few:8.3f} s{many:8.3f} s{many / few:8.1f}x")


def _maintain(folder, wheels):
    store, copy = (open_store(str(folder / name), create=True) for name in ("store", "copy"))
    count = len(list(wheels.iterdir()))

    def checked(work, expected):
        outcomes = []
        seconds = timed(lambda: outcomes.append(work()))
        assert outcomes == [expected], outcomes
        return seconds

    yield "import", checked(lambda: len(import_folder(store, wheels, "benchmark").added), count)
    yield "copy", checked(lambda: Copier(store, copy).copy().files, count)
    yield "verify", checked(lambda: verify(store).blobs, 2 * count)
    for number in range(count // 10):
        (store.root / "files" / "demo" / f"{number:032x}").touch()
    yield "gc", checked(lambda: len(collect(store, timedelta(0)).removed), count // 10)
