"""When the index makes a project an overlay by itself, and when it must not."""

import json

import pytest

from tests.index_server.conftest import bearer
from tests.support.wheels import make_sdist, make_wheel, sha256_of

pytestmark = pytest.mark.usefixtures("every_request_is_answered_anew")

PROJECT = "/api/v1/projects/demo"


@pytest.fixture
def client(serve, store, upstream):
    return serve(store, upstream=upstream.url, upstream_ttl=0, reserved=("acme-*",))


@pytest.fixture
def sdist(upstream):
    return make_sdist(upstream.root / "demo")


@pytest.fixture
def made_from(tmp_path):
    def make(source, tier="avx2", **options):
        marker = {"source": source.name, "source_sha256": sha256_of(source)}
        return make_wheel(tmp_path / "dist", tier=tier, marker=marker, **options)

    return make


@pytest.fixture
def private_sdist(tmp_path):
    return make_sdist(tmp_path, files={"secret.py": ""})


@pytest.fixture
def job(client, issuer):
    """The headers of a minted token."""
    audience = client.trust(issuer, projects=["demo"])
    return bearer(client.mint(issuer.token(audience)).json()["token"])


def overlay(client):
    return client.get(PROJECT).json()["overlay"]


def ask(client, enabled, headers=None):
    return client.put(f"{PROJECT}/overlay", json={"enabled": enabled}, headers=headers).status_code


@pytest.mark.parametrize("route", ["/legacy/", "/api/v1/publish"])
@pytest.mark.parametrize("kind", ["sdist", "wheel"])
@pytest.mark.parametrize("states_hash", [True, False])
def test_a_wheel_made_from_upstreams_file_is_an_overlay(
    client, upstream, sdist, made_from, route, kind, states_hash
):
    source = sdist if kind == "sdist" else upstream.add()
    if states_hash:
        upstream.link(source)
    wheel = made_from(source)
    assert client.post(route, files={"content": (wheel.name, wheel.read_bytes())}).is_success
    assert {wheel.name, source.name} <= set(client.filenames())


@pytest.mark.parametrize("states_hash", [True, False])
def test_a_private_project_that_shares_a_public_name_never_is(
    client, upstream, sdist, made_from, private_sdist, states_hash
):
    if states_hash:
        upstream.link(sdist)
    ours = client.published(made_from(private_sdist))
    upstream.status = 503  # It is settled, so upstream is not asked again.
    ours += client.published(made_from(sdist, "baseline"))
    assert set(client.filenames()) == {wheel.name for wheel in ours}


def test_upstream_is_not_asked_about_a_reserved_name_or_a_checkout(
    client, upstream, sdist, made_from, tmp_path
):
    client.published(made_from(sdist, name="acme-core"))
    for name, source in (("one", "folder"), ("two", "git+https://example.com/two@abc")):
        marker = {"source": source, "source_sha256": "0" * 64}
        client.published(make_wheel(tmp_path, name, tier="avx2", marker=marker))
    assert upstream.requests == {}


def test_an_upstream_that_is_down_is_not_taken_for_a_no(client, upstream, sdist, made_from):
    upstream.status = 503
    assert client.publish(made_from(sdist)).status_code == 502
    assert client.get(PROJECT).status_code == 404
    upstream.status = None
    client.published(made_from(sdist))
    assert overlay(client) is True


def test_the_last_page_tells_while_upstream_is_down(client, upstream, sdist, made_from):
    upstream.link(sdist)
    client.files()
    upstream.status = 503
    client.published(made_from(sdist))
    assert overlay(client) is True


@pytest.mark.parametrize("by_publishing", [True, False])
def test_a_project_from_before_there_was_an_upstream_is_mended(
    client, serve, store, sdist, made_from, by_publishing
):
    (wheel,) = serve(store).published(made_from(sdist), sdist)[:1]
    assert client.post(f"{PROJECT}/preview", json={"files": []}).json()["overlay"] is True
    assert overlay(client) is None
    assert client.publish(wheel).is_success if by_publishing else ask(client, None) == 200
    assert overlay(client) is True


def test_the_index_names_the_files_that_a_public_projects_builds_hide(
    client, upstream, sdist, made_from, private_sdist
):
    def hidden(name):
        files = client.get(f"/api/v1/projects/{name}/hidden").json()["files"]
        return [file["filename"] for file in files]

    upstream.add("other")
    client.published(made_from(private_sdist, name="other"))
    client.published(made_from(sdist), overlay="false")
    assert (hidden("demo"), hidden("other")) == ([sdist.name], [])
    ask(client, True)
    assert hidden("demo") == []


def test_a_choice_stands(client, sdist, made_from, job):
    client.published(made_from(sdist), overlay="false")
    client.published(made_from(sdist, "baseline"))
    assert ask(client, True, job) == 403
    assert overlay(client) is False
    assert ask(client, True) == 200
    assert client.publish(sdist, overlay="false", headers=job).status_code == 403
    assert overlay(client) is True


def test_a_forged_marker_opens_no_private_name(client, sdist, made_from, job, tmp_path):
    ours = client.published(make_wheel(tmp_path, version="0.9"))
    client.withdraw("delete", "0.9")
    forged = made_from(sdist)
    assert client.publish(forged, overlay="true", headers=job).status_code == 403
    client.published(forged, headers=job)
    assert ask(client, True, job) == 403
    assert client.filenames() == [forged.name] != [ours[0].name]


def test_a_job_cannot_keep_a_new_private_name_open(client, sdist, made_from, private_sdist, job):
    private = made_from(private_sdist, "baseline")
    assert ask(client, True, job) == 403
    assert client.publish(private, overlay="true", headers=job).status_code == 403
    assert client.publish(private, made_from(sdist), headers=job).status_code == 409
    client.published(made_from(sdist), headers=job)
    assert client.publish(private).status_code == 409
    client.published(private, overlay="false")
    assert sdist.name not in client.filenames()


def test_a_private_source_that_is_copied_to_upstream_later_proves_nothing(
    client, serve, store, upstream, made_from, private_sdist, job
):
    serve(store).published(made_from(private_sdist))
    copy = {"filename": private_sdist.name, "url": private_sdist.name}
    copy |= {"hashes": {"sha256": sha256_of(private_sdist)}, "upload-time": "2999-01-01T00:00:00Z"}
    page = json.dumps({"meta": {"api-version": "1.1"}, "name": "demo", "files": [copy]}).encode()
    kind = {"content-type": "application/vnd.pypi.simple.v1+json"}
    upstream.answer = lambda handler: handler.reply(200, kind, page)
    assert ask(client, True, job) == 403


def test_a_name_that_was_served_is_not_cut_off_where_upstream_cannot_be_asked(
    client, serve, store, sdist, made_from
):
    client.files()
    assert serve(store).publish(made_from(sdist)).status_code == 409


def test_with_no_upstream_a_job_publishes_and_opens_nothing(serve, store, sdist, made_from, job):
    alone = serve(store)
    alone.published(made_from(sdist), overlay="true", headers=job)
    assert ask(alone, True, job) == 403
    assert overlay(alone) is None


def test_a_publish_keeps_the_pause_that_upstream_asked_for(client, upstream, sdist, made_from):
    upstream.answer = lambda handler: handler.reply(429, {"retry-after": "600"})
    assert client.get("/simple/other/").status_code == 429
    assert client.publish(made_from(sdist)).status_code == 502
    assert upstream.requests.total() == 1


@pytest.mark.parametrize(("needs", "is_for_any_cpu"), [("avx2", False), ("baseline", True)])
def test_an_adopted_original_is_listed_only_for_the_tier_that_it_needs(
    client, upstream, tmp_path, needs, is_for_any_cpu
):
    upstream.link(original := upstream.add())
    marker = {"source": original.name, "source_sha256": sha256_of(original)}
    marker["audit"] = {"verdict": "clean", "needs": needs}
    client.published(make_wheel(tmp_path / "dist", tier="avx2", marker=marker))
    listed = {tier: client.get(f"/{tier}/simple/demo/").text for tier in ("baseline", "avx2")}
    assert original.name in listed["avx2"]
    assert (original.name in listed["baseline"]) == is_for_any_cpu


@pytest.mark.parametrize("is_overlay", [True, False])
def test_a_rebuild_mends_an_overlay_s_only_tier_and_a_late_wheel_does_not(
    client, sdist, made_from, is_overlay
):
    ask(client, is_overlay)
    client.published(made_from(sdist))
    client.withdraw("yank", tier="avx2", reason="wrong results")
    (late,) = client.published(made_from(sdist, "avx512"))
    (rebuild,) = client.published(made_from(sdist, build="3avx2_r02"))
    yanked = {file["filename"]: bool(file["yanked"]) for file in client.files()}
    assert (yanked[late.name], yanked[rebuild.name]) == (True, not is_overlay)
