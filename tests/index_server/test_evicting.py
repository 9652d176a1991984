"""`store gc --upstream-unused` gives up only what upstream can give again."""

import json
import os

import pytest

from index_server.commands.store import main
from index_server.upstream.listing import upstream_repository
from tests.support.wheels import sha256_of

CHANGES = {
    "the file is off its page": lambda up, wheel: up.link(up.add(version="2.0")),
    "the project is gone": lambda up, wheel: wheel.parent.rename(up.root / "gone"),
    "the project is quarantined": lambda up, wheel: up.link(wheel, status="quarantined"),
    "it has other bytes": lambda up, wheel: up.link(up.add(files={"demo/new.py": ""})),
    "it has other bytes and no hash": lambda up, wheel: up.link(
        up.add(files={"demo/new.py": ""}), "egg=demo"
    ),
}
FAILURES = {
    "it is down": lambda up, wheel: setattr(up, "status", 503),
    "it wants a password": lambda up, wheel: setattr(up, "status", 401),
    "it shows a sign-in page": lambda up, wheel: (wheel.parent / "index.html").write_text("Hello"),
    "its link is dead": lambda up, wheel: wheel.unlink(),
}


@pytest.fixture
def wheel(serve, store, upstream):
    """Cached long ago. Nobody has asked for its project since."""
    upstream.link(wheel := upstream.add())
    client = serve(store, upstream=upstream.url)
    client.get(f"/files/demo/{sha256_of(wheel)}/{wheel.name}").raise_for_status()
    for path in store.root.glob("upstream/files/*/*"):
        os.utime(path, (0, 0))
    return wheel


@pytest.fixture
def gc(store, capsys):
    """Returns the exit code, the problems, and the names whose bytes are kept."""

    def run(*options):
        capsys.readouterr()
        code = main(["gc", "--upstream-unused", "90d", "--json", "--store", str(store), *options])
        blobs = upstream_repository(store).read("demo").value.blobs
        assert len(blobs) == len(list(store.entries("upstream/files/")))
        return code, json.loads(capsys.readouterr().out)["problems"], list(blobs)

    return run


@pytest.mark.parametrize("digest", [None, "egg=demo"])
def test_a_file_that_upstream_still_has_is_evicted(upstream, wheel, gc, digest):
    upstream.link(wheel, digest)
    assert gc() == (0, [], [])


@pytest.mark.parametrize("change", CHANGES)
def test_the_last_copy_is_kept(upstream, wheel, gc, change):
    CHANGES[change](upstream, wheel)
    assert gc() == (0, [], [wheel.name])


@pytest.mark.parametrize("failure", FAILURES)
def test_a_file_is_kept_and_gc_fails_when_upstream_cannot_tell(upstream, wheel, gc, failure):
    FAILURES[failure](upstream, wheel)
    code, (problem,), kept = gc()
    assert (code, kept, "demo" in problem) == (1, [wheel.name], True)


def test_a_store_that_names_no_upstream_needs_the_flag(store, upstream, wheel, gc):
    store.delete("upstream/origin.json")
    code, (problem,), kept = gc()
    assert (code, kept, "--upstream" in problem) == (1, [wheel.name], True)
    assert gc("--upstream", upstream.url) == (0, [], [])
