"""A store of a newer format, and documents with what this release does not know."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from index_server.commands.store import main
from index_server.errors import Unavailable
from index_server.maintenance.collecting import collect
from index_server.maintenance.copying import Copier
from index_server.maintenance.verifying import verify
from index_server.storage.interface import FORMAT_KEY
from index_server.storage.opening import FORMAT, open_store

SAMPLE = Path(__file__).parents[1] / "compatibility" / "format_1" / "store"
ADMIN = "tw_" + "0" * 64
NEWER = json.dumps({"format": FORMAT + 1, "later": True}).encode()


@pytest.fixture
def store(tmp_path):
    return open_store(str(shutil.copytree(SAMPLE, tmp_path / "store")))


@pytest.mark.parametrize("action", ["verify", "repair", "gc", "migrate", "add-client"])
def test_a_newer_format_is_refused_and_left_alone(store, action):
    store.swap(FORMAT_KEY, NEWER, store.version_of(FORMAT_KEY))
    before = list(store.entries(""))
    with pytest.raises(Unavailable, match=rf"format {FORMAT + 1}"):
        main([action, "--store", str(store)])
    assert list(store.entries("")) == before


@pytest.mark.parametrize(("key", "content"), [("tokens.json", b"{"), (FORMAT_KEY, NEWER)])
def test_damaged_tokens_or_a_newer_format_end_readiness(store, serve, key, content):
    store.swap(key, content, store.version_of(key))
    assert serve(store, ADMIN).get("/readyz").status_code == 503


@pytest.mark.parametrize(
    ("key", "after"),
    [
        ("projects/demo.json", b"{"),
        ("projects/demo.json", b'"content":{'),
        ("upstream/projects/library.json", b'"files":[{'),
        ("tokens.json", b"{"),
    ],
)
def test_a_document_with_an_unknown_field_is_named_and_never_rewritten(store, tmp_path, key, after):
    content, version = store.read(key)
    store.swap(key, content.replace(after, after + b'"later":1,', 1), version)
    before, blobs = store.read(key), list(store.entries("files/"))
    target = open_store(str(tmp_path / "target"), create=True)
    for found in (
        verify(store),
        Copier(store, target).copy(),
        Copier(open_store(str(SAMPLE)), store).copy(),
    ):
        (problem,) = set(found.problems)
        assert key in problem
    collect(store, timedelta(0))
    assert store.read(key) == before
    assert not key.startswith("projects/") or list(store.entries("files/")) == blobs
