import time

import pytest

from tests.index_server.conftest import bearer, new_token
from tests.support.wheels import make_release, make_sdist, make_wheel


@pytest.fixture
def release(client, tmp_path):
    return client.published(*make_release(tmp_path), make_sdist(tmp_path))


def test_yanking_a_tier_sends_its_hosts_one_down_and_keeps_its_url(client, release):
    assert client.withdraw("yank", tier="AVX-512", reason="wrong\x1b sums\n").is_success
    assert client.files(view="avx512")[0]["_tier"] == "avx2"
    assert [file["yanked"] for file in client.files()] == ["wrong sums", False, False, False]
    assert client.get(client.link(release[2].name)).content == release[2].read_bytes()
    client.withdraw("unyank", tier="avx512")
    assert client.files(view="avx512")[0]["_tier"] == "avx512"


def test_a_yanked_release_is_listed_as_yanked(client, release, tmp_path):
    client.published(make_wheel(tmp_path, version="2.0"))
    client.withdraw("yank", "1.0.0")
    assert [file["yanked"] for file in client.files(view="avx512")] == [False, *[True] * 4]


def test_a_late_tier_does_not_bring_a_yanked_release_back(client, release, tmp_path):
    client.withdraw("yank", reason="corrupts data")
    client.published(make_wheel(tmp_path, tier="sse4"))
    assert {file["yanked"] for file in client.files()} == {"corrupts data"}
    client.withdraw("unyank", tier="baseline")
    (rebuild,) = client.published(make_wheel(tmp_path, tier="avx2", build="3avx2_r02"))
    assert client.filenames(view="avx512")[0] == rebuild.name


def test_a_tier_leaves_the_sdist_alone_and_a_file_the_rest(client, release):
    client.withdraw("yank", tier="baseline")
    client.withdraw("yank", file=release[1].name)
    yanked = {file["filename"] for file in client.files() if file["yanked"]}
    assert yanked == {release[0].name, release[1].name}


def test_a_deleted_file_is_gone_and_its_name_stays_taken(client, release):
    url = client.link(release[1].name)
    for _ in range(2):
        assert client.withdraw("delete", tier="avx2").is_success
    assert release[1].name not in client.filenames()
    assert client.get(url).status_code == 404
    assert client.withdraw("unyank", tier="avx2").status_code == 404
    again = client.publish(release[1])
    assert again.status_code == 409
    assert release[1].name in again.text


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({"version": "9"}, 404, "no file in version 9"),
        ({"tier": "sse4"}, 404, "no sse4 wheel"),
        ({"project": "absent"}, 404, "no file in version"),
        ({"version": "latest"}, 400, "not a version"),
        ({"tier": "avx9"}, 400, "no tier 'avx9'"),
        ({"tier": ""}, 400, "no tier ''"),
        ({"teir": "avx2"}, 400, "teir"),
        ({"reason": "x" * 1001}, 400, "1000"),
        ({"reason": "x" * 2_000_000}, 413, "limit"),
    ],
)
def test_a_mistaken_request_changes_nothing(client, store, release, request_, status, words):
    before = list(store.entries("projects/"))
    response = client.withdraw("delete", **request_)
    assert response.status_code == status
    assert words in response.text
    assert list(store.entries("projects/")) == before


def test_each_change_records_who_made_it_and_when(client, store, release):
    releaser = bearer(new_token(store, "releaser", "publish"))
    client.post("/api/v1/projects/demo/releases/1.0/yank", headers=releaser)
    client.withdraw("yank")
    client.withdraw("delete", tier="avx2", reason="leak")
    history = client.get("/api/v1/projects/demo/releases/1.0").json()["history"]
    assert [(c["by"], c["action"], len(c["files"]), c["reason"]) for c in history] == [
        ("admin", "publish", 4, ""),
        ("releaser", "yank", 4, ""),
        ("admin", "delete", 1, "leak"),
    ]
    assert sorted({change["at"] for change in history}) == [change["at"] for change in history]


def test_a_write_shows_at_once_here_and_within_two_seconds_elsewhere(serve, any_store, tmp_path):
    here, elsewhere = serve(any_store), serve(any_store)
    here.published(make_wheel(tmp_path))
    assert len(here.files()) == len(elsewhere.files()) == 1
    here.published(make_wheel(tmp_path, version="2.0"))
    assert len(here.files()) == 2
    time.sleep(2)
    assert len(elsewhere.files()) == 2
