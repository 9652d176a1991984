"""A store of format 2, with a recalled wheel and an upstream cache, as `tierwheel serve` wrote it.

served.json has its tokens, and what the server answered from it while its upstream was down.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from index_server.app import create_app
from index_server.catalog.hosted import hosted_repository
from index_server.maintenance.copying import Copier
from index_server.maintenance.migrating import migrate
from index_server.maintenance.verifying import verify
from index_server.options import Options
from index_server.storage.opening import open_store, stored_format
from index_server.upstream.listing import upstream_repository
from tests.compatibility.test_upstream_1 import holds
from tests.index_server.conftest import JSON, Client, bearer
from tests.support.upstream import StaticIndex

STORED = Path(__file__).with_name("format_2")
SERVED = json.loads((STORED / "served.json").read_text())


@pytest.fixture
def store(tmp_path):
    return open_store(str(shutil.copytree(STORED / "store", tmp_path / "store")))


def test_it_opens_whole(store):
    assert stored_format(store) == 2
    migrate(store)
    blobs = [*store.entries("files/"), *store.entries("upstream/files/")]
    assert (verify(store).problems, verify(store).blobs) == ([], len(blobs))

    demo, library = (hosted_repository(store).read(name).value for name in ("demo", "library"))
    recalled = [(file.tier, file.yanked) for file in demo.files if file.recalled]
    assert recalled == [("avx2", "wrong sums")]
    assert (library.overlay, library.allowed, len(library.declined)) == (True, ("==1.1",), 1)
    listing = upstream_repository(store).read("library").value
    assert [listing.marked[name] for name in listing.understated] == ["avx512"]
    assert sum(blob.evicted for blob in listing.cached.values()) == 1


@pytest.mark.parametrize("is_restored", [False, True])
def test_it_is_served_as_the_server_that_wrote_it_served_it(store, tmp_path, is_restored):
    if is_restored:
        backup, store = store, open_store(str(tmp_path / "restored"), create=True)
        assert Copier(backup, store).copy().problems == []
    migrate(store)
    tokens = {name: bearer(token) for name, token in SERVED["tokens"].items()}
    with StaticIndex(tmp_path / "upstream") as upstream:
        upstream.status = 500
        app = create_app(store, Options(access_log=False, upstream=upstream.url))
        with Client(app, headers=tokens["admin"]) as client:
            for path, recorded in SERVED["answers"].items():
                assert holds(client.get(path, headers=JSON).json(), recorded), path
            for path, status in SERVED["files"].items():
                response = client.get(path)
                assert response.status_code == status, path
                assert status != 200 or hashlib.sha256(response.content).hexdigest() in path
            for token, path, status in [
                ("revoked", "/simple/demo/", 401),
                ("reader", "/simple/demo/", 200),
                ("reader", "/simple/library/", 404),
            ]:
                assert client.get(path, headers=tokens[token]).status_code == status
    assert (len(SERVED["answers"]), set(SERVED["files"].values())) == (9, {200, 403, 404})
