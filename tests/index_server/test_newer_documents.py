"""A server meets documents that a newer one wrote."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from index_server.access.tokens import Tokens
from index_server.catalog.manifest import Manifest
from index_server.errors import NeedsUpgrade
from index_server.maintenance.collecting import collect
from index_server.maintenance.copying import Copier
from index_server.maintenance.verifying import verify
from index_server.storage import encoding, migrations
from index_server.storage.documents import Documents
from index_server.storage.interface import FORMAT_KEY
from index_server.storage.opening import open_store
from index_server.upstream.listing import upstream_repository
from tests.index_server.conftest import new_token
from tests.support.servers import start_index
from tests.support.wheels import make_wheel
from tierwheel import cli
from tierwheel.errors import TierwheelError

SAMPLE = Path(__file__).parents[1] / "compatibility" / "format_1" / "store"
ADMIN = "tw_" + "0" * 64
MANIFEST, LISTING, TOKENS = "projects/demo.json", "upstream/projects/library.json", "tokens.json"
RESULTS = ("results", 0, "results")
# A document, and the way to a record in it. A number in a table of names is a position.
PLACES = [
    (MANIFEST,),
    (MANIFEST, "files", 1),
    (MANIFEST, "files", 1, "content"),
    (MANIFEST, "history", 1),
    (MANIFEST, "results", 0),
    (MANIFEST, *RESULTS),
    (MANIFEST, *RESULTS, "builds", 1, "timings", 0),
    (MANIFEST, *RESULTS, "builds", 1, "comparisons", 0),
    (LISTING,),
    (LISTING, "files", 0),
    (LISTING, "cached", 0),
    (TOKENS,),
    (TOKENS, "by_sha256", 0),
]
NOW = timedelta(0)


@pytest.fixture
def store(tmp_path):
    return open_store(str(shutil.copytree(SAMPLE, tmp_path / "store")))


def record_in(document, steps):
    for step in steps:
        is_position = isinstance(document, dict) and isinstance(step, int)
        document = document[sorted(document)[step] if is_position else step]
    return document


def stored(store, key, *steps):
    return record_in(json.loads(store.read(key)[0]), steps)


def add(store, key, *steps, **fields):
    document = stored(store, key)
    record_in(document, steps).update(fields)
    store.swap(key, json.dumps(document).encode(), store.version_of(key))


def asks_for_an_upgrade(text):
    return "upgrade this server" in text and "backup" not in text


def test_unknown_fields_are_ignored_and_outlive_every_rewrite(store, serve, tmp_path):
    backup = open_store(str(tmp_path / "backup"), create=True)
    Copier(store, backup).copy()
    for number, place in enumerate(PLACES):
        add(store, *place, later={"number": [number, None]})

    client = serve(store, ADMIN)
    client.published(make_wheel(tmp_path, version="2.0"))
    assert client.withdraw("yank", reason="slow").status_code == 200
    assert client.get("/project/demo/?version=1.0").status_code == 200
    upstream_repository(store).update("library", lambda old: replace(old, sweeps=1))
    Tokens(store).revoke(stored(store, TOKENS, "by_sha256", 0)["name"], "tests")
    Copier(backup, store).copy()
    fresh = open_store(str(tmp_path / "fresh"), create=True)
    for target in (backup, fresh):
        assert Copier(store, target).copy().problems == []

    for each in (store, backup, fresh):
        assert verify(each).problems == []
        for number, place in enumerate(PLACES):
            assert stored(each, *place)["later"] == {"number": [number, None]}
        assert "later" not in stored(each, MANIFEST, "files", -1)


def test_a_new_token_leaves_the_table_s_unknown_fields(store):
    add(store, TOKENS, later=1)
    new_token(store, "another")
    assert stored(store, TOKENS)["later"] == 1


@given(st.permutations(range(4)), st.integers(0, 4), st.sets(st.integers(0, 3)))
def test_a_field_follows_its_record_through_a_list(order, length, marked):
    document = json.loads((SAMPLE / MANIFEST).read_bytes())
    for position in marked:
        document["files"][position]["later"] = position
    manifest, unknown = encoding.decode(MANIFEST, json.dumps(document).encode(), Manifest)
    moved = replace(manifest, files=tuple(manifest.files[n] for n in order[:length]))
    written = json.loads(encoding.encode(moved, unknown))
    assert written.get("files", []) == [document["files"][n] for n in order[:length]]


def test_a_copy_keeps_the_target_s_value_and_says_nothing_of_other_bytes(store, serve, tmp_path):
    target = open_store(str(tmp_path / "target"), create=True)
    serve(target).published(make_wheel(tmp_path, tier="avx2", files={"demo/other": "bytes"}))
    add(target, MANIFEST, later="ours")
    add(target, MANIFEST, "files", 0, filename=stored(store, MANIFEST, "files", 1)["filename"])
    add(store, MANIFEST, later="theirs")
    add(store, MANIFEST, "files", 1, later="theirs")
    assert "other bytes" in Copier(store, target).copy().problems[0]
    assert stored(target, MANIFEST)["later"] == "ours"
    assert "later" not in stored(target, MANIFEST, "files", 0)


@pytest.mark.parametrize(
    ("place", "fields"),
    [
        *((place, {"later!": 1}) for place in PLACES),
        ((MANIFEST, "history", 1), {"action": "impound"}),
        ((MANIFEST, *RESULTS), {"format": 2}),
        ((TOKENS, "by_sha256", 0), {"scope": "audit"}),
    ],
    ids=str,
)
def test_maintenance_leaves_alone_what_it_must_understand(store, tmp_path, place, fields):
    add(store, *place, **fields)
    before = store.read(place[0])
    target = open_store(str(tmp_path / "target"), create=True)
    for outcome in (verify(store), Copier(store, target).copy()):
        (problem,) = outcome.problems
        assert place[0] in problem
        assert asks_for_an_upgrade(problem)
    assert asks_for_an_upgrade(Copier(open_store(str(SAMPLE)), store).copy().problems[0])
    collect(store, NOW)
    assert store.read(place[0]) == before


def test_a_manifest_that_must_be_understood_stops_that_project_alone(store, serve, tmp_path):
    add(store, MANIFEST, "files", 1, **{"blocked!": True})
    client = serve(store, ADMIN)
    client.published(make_wheel(tmp_path, "other"))
    for response in (
        client.get("/simple/demo/"),
        client.get("/project/demo/"),
        client.withdraw("yank"),
        client.publish(make_wheel(tmp_path, version="2.0")),
    ):
        assert response.status_code == 500
        assert asks_for_an_upgrade(response.text)
    assert client.files("other")
    assert client.get("/readyz").status_code == 200
    front = client.get("/")
    assert front.status_code == 200
    assert asks_for_an_upgrade(front.text)


@pytest.mark.slow
def test_a_server_that_cannot_read_the_tokens_starts_and_is_not_ready(store):
    add(store, TOKENS, "by_sha256", 0, scope="audit")
    with start_index(store, token=ADMIN) as index:
        for path, status in {"simple/": 500, "readyz": 503}.items():
            response = index.http.get(path)
            assert response.status_code == status
            assert asks_for_an_upgrade(response.text)
        assert index.http.get("healthz").is_success


@pytest.mark.parametrize(("key", "content"), [(TOKENS, b"{"), (FORMAT_KEY, b'{"format": 2}')])
def test_damaged_tokens_or_a_newer_format_end_readiness(store, serve, key, content):
    store.swap(key, content, store.version_of(key))
    assert serve(store, ADMIN).get("/readyz").status_code == 503


@pytest.mark.parametrize("field", ["signature", "signature!"])
def test_a_blob_that_only_an_unknown_field_names_is_not_swept_or_lost(store, tmp_path, field):
    key = "files/demo/" + "a" * 32
    store.swap(key, b"signed", None)
    add(store, MANIFEST, "files", 1, **{field: {"key": key}})
    target = open_store(str(tmp_path / "target"), create=True)
    for outcome in (collect(store, NOW), Copier(store, target).copy()):
        (problem,) = outcome.problems
        assert asks_for_an_upgrade(problem)
    assert store.read(key)


def test_a_new_field_is_one_line_and_binds_older_servers_only_while_it_is_used(store):
    class Newer(Manifest, frozen=True):
        note: str = ""
        holds: tuple[str, ...] = msgspec.field(default=(), name="holds!")

    newer, older = Documents(store, Newer()), Documents(store, Manifest())
    newer.update(MANIFEST, lambda old: replace(old, note="hello", holds=("1.0",)))
    with pytest.raises(NeedsUpgrade, match="'holds!'"):
        older.read(MANIFEST)
    newer.update(MANIFEST, lambda old: replace(old, holds=()))
    older.update(MANIFEST, lambda old: replace(old, overlay=True))
    assert newer.read(MANIFEST).value.note == "hello"


def test_migrations_run_on_request_in_order_and_go_on_after_a_failure(store, monkeypatch):
    ran = []

    def fails_once(_):
        ran.append("to 3")
        if ran.count("to 3") == 1:
            raise TierwheelError("the disk is full")

    monkeypatch.setattr(migrations, "MIGRATIONS", [lambda _: ran.append("to 2"), fails_once])
    with pytest.raises(TierwheelError, match="tierwheel store migrate"):
        open_store(str(store))
    assert [cli.main(["store", "migrate", "--store", str(store)]) for _ in range(3)] == [1, 0, 0]
    assert ran == ["to 2", "to 3", "to 3"]
    assert stored(open_store(str(store)), FORMAT_KEY) == {"format": 3}
