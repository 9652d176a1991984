"""A store with blocks, trust rules and an upstream cache, as the release c218029 wrote it.

served.json has what that release answered from it, while its upstream was down.
"""

import hashlib
import itertools
import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from index_server.commands.store import main
from index_server.errors import Unavailable
from index_server.maintenance.copying import Copier
from index_server.maintenance.migrating import migrate
from index_server.maintenance.verifying import verify
from index_server.storage.opening import FORMAT, open_store, stored_format
from index_server.upstream.listing import upstream_repository
from tests.index_server.conftest import JSON, bearer
from tests.index_server.test_failures import FailingStore
from tests.support.servers import start_index
from tests.support.upstream import StaticIndex

STORED = Path(__file__).with_name("upstream_1")
SERVED = json.loads((STORED / "served.json").read_text())
ADMIN, REVOKED, READER = ("tw_" + digit * 64 for digit in "012")
LIBRARY = "upstream/projects/library.json"


def sample_in(folder):
    return open_store(str(shutil.copytree(STORED / "store", folder)))


@pytest.fixture
def store(tmp_path):
    return sample_in(tmp_path / "store")


def holds(answer, recorded):
    """A later release may add keys."""
    if isinstance(recorded, dict):
        return all(key in answer and holds(answer[key], each) for key, each in recorded.items())
    if isinstance(recorded, list):
        return len(answer) == len(recorded) and all(map(holds, answer, recorded))
    return answer == recorded


def listings_of(store):
    repository = upstream_repository(store)
    return [repository.read(name).value for name in ("library", "malware")]


@pytest.mark.parametrize("is_restored", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_it_is_served_as_its_own_release_served_it(store, tmp_path, is_restored):
    if is_restored:
        backup, store = store, open_store(str(tmp_path / "restored"), create=True)
        assert Copier(backup, store).copy().problems == []
    with StaticIndex(tmp_path / "upstream") as upstream:
        upstream.status = 500
        with start_index(store.root, "--upstream", upstream.url, token=ADMIN) as index:
            for path, recorded in SERVED["answers"].items():
                assert holds(index.http.get(path, headers=JSON).json(), recorded), path
            for path, status in SERVED["files"].items():
                response = index.http.get(path)
                assert response.status_code == status, path
                assert status == 403 or hashlib.sha256(response.content).hexdigest() in path
            for token, path, status in [
                (REVOKED, "simple/demo/", 401),
                (READER, "simple/demo/", 200),
                (READER, "simple/library/", 404),
            ]:
                assert index.http.get(path, headers=bearer(token)).status_code == status
    assert (len(SERVED["answers"]), set(SERVED["files"].values())) == (10, {200, 403})
    assert (stored_format(store), verify(store).problems) == (FORMAT, [])


def test_checking_it_or_backing_it_up_leaves_it_to_its_own_release(store, tmp_path):
    before = list(store.entries(""))
    for action in (["verify"], ["repair"], ["gc", "--dry-run"], ["copy", str(tmp_path / "copy")]):
        assert main([*action, "--store", str(store)]) == 0
    assert list(store.entries("")) == before


def test_the_migration_keeps_first_sightings_and_reads_the_markers_that_are_not_known(store):
    notes = json.loads(store.read("upstream/notes/library.json")[0])
    assert main(["migrate", "--store", str(store)]) == 0
    library, _ = listings_of(store)
    assert library.first_seen == {
        name: datetime.fromisoformat(time) for name, time in notes["first_seen"].items()
    }
    # Upstream had dropped 1.3, and its tier had gone with it.
    tiers = {name.split("-")[1]: tier for name, tier in library.marked.items()}
    assert [tiers[version] for version in ("1.0", "1.2", "1.3")] == ["baseline", "avx512", "avx2"]
    assert list(store.entries("upstream/notes/")) == []


def test_what_the_first_release_cached_gets_its_tier_and_the_time_of_its_download(store, location):
    """That release kept no notes, and read no marker."""
    old = open_store(location, create=True)
    for key in (entry.key for entry in store.entries("") if "/notes/" not in entry.key):
        content = store.read(key)[0].replace(b',"tier":"avx512"', b"")
        old.swap(key, content, old.version_of(key))
    assert b"avx512" not in old.read(LIBRARY)[0]
    migrate(old)
    library, _ = listings_of(old)
    (hidden,) = (file for file in library.files if file.version == "1.2")
    assert library.listed("library", hidden).tier.name == "avx512"
    blobs = upstream_repository(old).stored("library")
    assert library.arrival_of(hidden) == blobs[library.cached[hidden.filename].key].modified


@pytest.mark.parametrize("failure", ["before the write", "after the write"])
def test_a_migration_that_stops_at_any_write_goes_on(store, tmp_path, failure):
    migrate(store)
    for writes in itertools.count():
        other = sample_in(tmp_path / f"other{writes}")
        failing = FailingStore(other, failure)
        failing.writes_left = writes
        try:
            migrate(failing)
            break
        except Unavailable:
            migrate(other)
        assert (stored_format(other), listings_of(other)) == (FORMAT, listings_of(store))
    assert writes >= 3


def test_a_listing_that_was_damaged_during_the_migration_is_migrated_by_its_repair(store, tmp_path):
    whole = sample_in(tmp_path / "whole")
    migrate(whole)
    store.swap(LIBRARY, b"{", store.version_of(LIBRARY))
    migrate(store)
    repair = ["repair", "--roll-back", "--from", str(STORED / "store"), "--store", str(store)]
    assert main(repair) == 0
    assert listings_of(store) == listings_of(whole)
