"""Counts the requests that one worker sends to S3."""

import random
import time
from collections import Counter

import botocore.handlers

from benchmarks.index_speed.corpus import INSTALLED
from index_server.app import create_app
from index_server.options import Options
from index_server.storage.opening import open_store
from tests.index_server.conftest import Client, bearer, new_token
from tests.support.wheels import make_release, make_wheel

BUSY_SECONDS = 10


def compare(folder, stores):
    sent = Counter()

    def count(request, **_):
        kind = "LIST" if "list-type=" in request.url else request.method
        sent[kind + (" tokens" if request.url.endswith("/tokens.json") else "")] += 1

    botocore.handlers.BUILTIN_HANDLERS.append(("before-send.s3", count))
    store = open_store(stores["tierwheel, S3"], create=True)
    token = new_token(store, "benchmark")
    wheels = make_release(folder, "demo", files={"data": random.Random(0).randbytes(2_000_000)})
    with Client(create_app(store, Options(access_log=False)), headers=bearer(token)) as client:

        def ask_for_a_while():
            deadline = time.monotonic() + BUSY_SECONDS
            while time.monotonic() < deadline:
                client.files()

        def ask_for_many():
            deadline = time.monotonic() + BUSY_SECONDS
            while time.monotonic() < deadline:
                for name in INSTALLED:
                    client.files(name)

        def download(times):
            link = client.link(wheels[0].name)
            for url in [f"{link}.metadata", link] * times:
                client.get(url).raise_for_status()

        for name in INSTALLED:
            client.published(make_wheel(folder, name))
            client.files(name)
        print("\nRequests to S3")
        for title, work in {
            f"a publish of {len(wheels)} wheels": lambda: client.published(*wheels),
            "a page, the first time": client.files,
            "a wheel and its metadata, the first time": lambda: download(1),
            "the same, 20 times more": lambda: download(20),
            f"a page, for {BUSY_SECONDS} seconds without a pause": ask_for_a_while,
            f"{len(INSTALLED)} pages, likewise": ask_for_many,
        }.items():
            sent.clear()
            work()
            print(f"  {title:<44}{dict(sent)}")
