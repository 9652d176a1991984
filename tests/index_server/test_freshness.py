"""Many projects that are asked for at once share one listing, and are no staler for it."""

import asyncio
import threading
from unittest.mock import Mock

import pytest

from index_server import cache, freshness
from index_server.catalog.hosted import hosted_repository
from index_server.catalog.manifest import Manifest
from index_server.errors import Unavailable
from index_server.freshness import FreshProjects

NAMES = [f"project{number}" for number in range(20)]


class Fleet:
    """One worker's reads, on a clock that only the test moves."""

    def __init__(self, store, runner):
        self.now, self.runner, self.store = 1000.0, runner, store
        self.repository = hosted_repository(store)
        for name in NAMES:
            self.change(name)
        self.projects = FreshProjects(hosted_repository(store))
        store.read, store.version_of = Mock(wraps=store.read), Mock(wraps=store.version_of)
        store.versions = Mock(wraps=store.versions)

    def change(self, name):
        """As another replica does."""
        self.repository.update(name, lambda old: Manifest(sweeps=old.sweeps + 1))

    def ask(self, after):
        async def all_at_once():
            return await asyncio.gather(*map(self.projects.get, NAMES))

        self.now += after
        return [snapshot.value.sweeps for snapshot in self.runner.run(all_at_once())]


@pytest.fixture
def fleet(any_store, monkeypatch):
    monkeypatch.setattr("index_server.storage.folder._SETTLED_SECONDS", -1)
    monkeypatch.setattr(freshness, "_LISTING_SECONDS", 30)
    with asyncio.Runner() as runner:
        fleet = Fleet(any_store, runner)
        for module in (cache, freshness):
            monkeypatch.setattr(module, "monotonic", lambda: fleet.now)
        assert fleet.ask(after=0) == [1] * 20
        yield fleet


def test_one_listing_stands_for_most_checks_and_hides_no_change(fleet):
    fleet.change(NAMES[-1])
    fleet.store.read.reset_mock()
    assert fleet.ask(after=1) == [1] * 19 + [2]
    assert fleet.store.versions.call_count == 1
    assert {call.args[0] for call in fleet.store.read.mock_calls} == {f"projects/{NAMES[-1]}.json"}
    assert fleet.store.version_of.call_count <= 5


def test_what_a_listing_showed_is_trusted_no_longer_than_the_listing(fleet):
    fleet.ask(after=1)
    fleet.change(NAMES[-1])
    assert fleet.ask(after=0.75)[-1] == 1
    assert fleet.ask(after=0.25)[-1] == 2


def test_a_workers_own_write_shows_at_once(fleet):
    fleet.ask(after=1)
    fleet.change(NAMES[-1])
    fleet.projects.forget(NAMES[-1])
    assert fleet.ask(after=0)[-1] == 2


@pytest.mark.parametrize("trouble", ["failure", "too many"])
def test_without_a_listing_each_project_is_checked(fleet, monkeypatch, trouble):
    if trouble == "failure":
        fleet.store.versions.side_effect = Unavailable("down")
    for kind in ("folder", "s3"):
        monkeypatch.setattr(f"index_server.storage.{kind}.MAX_LISTED", 19)
    for sweeps in (2, 3):
        fleet.change(NAMES[-1])
        assert fleet.ask(after=2) == [1] * 19 + [sweeps]
    assert fleet.store.versions.call_count == 1


def test_a_listing_that_stalls_holds_up_no_page(fleet, monkeypatch):
    monkeypatch.setattr(freshness, "_LISTING_SECONDS", 0.01)
    may_end = threading.Event()
    fleet.store.versions.side_effect = lambda _: may_end.wait() and None
    fleet.change(NAMES[-1])
    try:
        assert fleet.ask(after=1) == [1] * 19 + [2]
    finally:
        may_end.set()
