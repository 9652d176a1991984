"""Work and space that grow no faster than the store does."""

import os
import time
from datetime import timedelta

import pytest

from index_server.catalog.hosted import hosted_repository
from index_server.maintenance.collecting import collect
from index_server.maintenance.copying import Copier
from index_server.maintenance.importing import import_folder
from index_server.maintenance.verifying import verify
from index_server.storage.opening import open_store
from index_server.upstream.listing import upstream_repository
from index_server.upstream.usage import Usage
from tests.index_server.conftest import JSON, bearer, new_token
from tests.support.upstream import StaticIndex
from tests.support.wheels import make_wheel, sha256_of

QUARTER = timedelta(days=90)


def count(store, method, part):
    """The keys with `part` in them that a method of the store is called with from now on."""
    keys, real = [], getattr(store, method)

    def counting(key, *rest):
        keys.extend([key] * (part in key))
        return real(key, *rest)

    setattr(store, method, counting)
    return keys


def test_import_and_copy_commit_many_releases_at_once(store, tmp_path, monkeypatch):
    monkeypatch.setattr("index_server.maintenance.batches.BATCH_FILES", 4)
    wheels = [make_wheel(tmp_path / "wheels", version=f"1.{n}") for n in range(16)]
    target = open_store(str(tmp_path / "target"), create=True)
    imports, copies = count(store, "swap", "projects/"), count(target, "swap", "projects/")
    assert len(import_folder(store, tmp_path / "wheels", "tests").added) == 16
    assert Copier(store, target).copy().files == 16
    assert (len(imports), len(copies)) == (4, 3)
    history = hosted_repository(target).read("demo").value.history
    assert sorted(change.files for change in history) == sorted((w.name,) for w in wheels)


def test_a_bad_release_does_not_keep_its_batch_out(store, tmp_path):
    wheels = [make_wheel(tmp_path / "wheels", version=f"1.{n}") for n in range(5)]
    wheels.pop(3).write_bytes(b"not a zip")
    found = import_folder(store, tmp_path / "wheels", "tests")
    assert found.added == [wheel.name for wheel in wheels]
    assert [problem.split()[1] for problem in found.problems] == ["1.3"]


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    monkeypatch.setattr("index_server.upstream.usage.GATHER_SECONDS", 0)
    monkeypatch.setattr("index_server.http.response_cache.CACHE_SECONDS", 0)
    with StaticIndex(tmp_path / "upstream") as running:
        yield running


def cache_long_ago(client, store, *wheels):
    links = [client.link(wheel.name) for wheel in wheels]
    for link in links:
        client.get(link).raise_for_status()
    for path in store.root.glob("upstream/files/*/*"):
        os.utime(path, (0, 0))
    return links


def test_gc_evicts_what_is_unused_and_can_be_fetched_again(serve, store, upstream):
    used, unused, removed = (upstream.add(version=version) for version in "123")
    client = serve(store, upstream=upstream.url, upstream_ttl=0)
    links = cache_long_ago(client, store, used, unused, removed)
    removed.unlink()
    assert removed.name not in client.filenames()
    writes = count(store, "swap", "usage/")
    for _ in range(10):
        client.get(links[0]).raise_for_status()
    while not Usage(store).read("demo"):
        time.sleep(0.01)
    assert len(writes) == 1

    assert collect(store).removed == []
    planned = collect(store, upstream_unused=QUARTER, dry_run=True).removed
    assert collect(store, upstream_unused=QUARTER).removed == planned
    assert upstream_repository(store).read("demo").value.blobs.keys() == {used.name, removed.name}
    assert (len(planned), verify(store).problems) == (1, [])
    assert serve(store, upstream=upstream.url).get(links[1]).content == unused.read_bytes()
    assert verify(store).blobs == 3


def test_an_evicted_name_keeps_its_hash_even_in_a_copy(serve, store, upstream, tmp_path):
    wheel = upstream.add()
    first_hash = sha256_of(wheel)
    (link,) = cache_long_ago(serve(store, upstream=upstream.url), store, wheel)
    collect(store, upstream_unused=QUARTER)
    upstream.add(files={"demo/other.py": ""})
    copy = open_store(str(tmp_path / "copy"), create=True)
    assert Copier(store, copy).copy().problems == []
    for each in (store, copy):
        client = serve(each, upstream=upstream.url)
        assert client.files()[0]["hashes"] == {"sha256": first_hash}
        assert client.get(link).status_code == 502


def test_a_release_whose_metadata_was_evicted_still_has_its_page(serve, store, upstream):
    wheel = upstream.add()
    wheel.with_name(f"{wheel.name}.metadata").write_text("Name: demo\nVersion: 1.0\n")
    upstream.link(wheel, attributes='data-core-metadata="true"')
    client = serve(store, upstream=upstream.url)
    client.get(client.link(wheel.name) + ".metadata").raise_for_status()
    for path in store.root.glob("upstream/files/*/*"):
        os.utime(path, (0, 0))
    assert len(collect(store, upstream_unused=QUARTER).removed) == 1
    assert serve(store, upstream=upstream.url).get("/project/demo/").status_code == 200


def test_a_page_outlives_its_document_in_memory_and_still_follows_it(
    serve, store, upstream, tmp_path, monkeypatch
):
    monkeypatch.setattr("index_server.freshness.DOCUMENT_BYTES", 2048)
    client = serve(store, upstream=upstream.url)
    hosted, public = ["a", "b", "c"], ["x", "y", "z"]
    for ours, theirs in zip(hosted, public, strict=True):
        client.published(make_wheel(tmp_path, ours))
        upstream.add(theirs)
    pages = list(map(client.filenames, hosted + public))
    with monkeypatch.context() as patch:
        patch.setattr("index_server.projects.Projects.find", None)
        assert list(map(client.filenames, hosted + public)) == pages

    limited = bearer(new_token(store, "limited", "read", projects=("b",)))
    serve(store).published(make_wheel(tmp_path, "a", "2.0"))
    client.published(make_wheel(tmp_path, "b", "2.0"))
    client.block("==1.0", "x").raise_for_status()
    assert (len(client.filenames("b")), client.filenames("x")) == (2, [])
    time.sleep(1)
    assert len(client.filenames("a")) == 2
    assert client.get("/all/simple/a/", headers=JSON | limited).status_code == 404
