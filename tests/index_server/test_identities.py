"""Trading a CI job's identity token for one of the index's, and each way of getting it wrong."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from index_server.access import issuers
from index_server.access.trust import TRUST_KEY, Trust
from index_server.app import create_app
from index_server.maintenance.copying import Copier
from index_server.options import Options
from index_server.storage.opening import open_store
from tests.index_server.conftest import Client, bearer, new_token
from tests.support.issuer import DISCOVERY, GITLAB_JOB, REPOSITORY_ID, private_key, start_issuer
from tests.support.wheels import make_wheel

HOUR = 3600
ON_MAIN = {"repository_id": REPOSITORY_ID, "ref": "refs/heads/main"}


class Job:
    """Of an issuer that the index trusts."""

    def __init__(self, client, issuer, **rule):
        self.client, self.issuer = client, issuer
        self.audience = client.trust(issuer, **rule)

    def identity(self, **changes):
        """A time is in seconds from now."""
        for name in changes.keys() & {"iat", "nbf", "exp"}:
            if isinstance(changes[name], int):
                changes[name] += int(time.time())
        return self.issuer.token(self.audience, **changes)

    def mint(self, **changes):
        return self.client.mint(self.identity(**changes))

    def headers(self, **changes):
        response = self.mint(**changes)
        assert response.status_code == 200, response.text
        return bearer(response.json()["token"])


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For tests that leave the rules and the issuer as they are."""
    store = open_store(str(tmp_path_factory.mktemp("store")), create=True)
    app, headers = create_app(store, Options(access_log=False)), bearer(new_token(store, "admin"))
    with Client(app, headers=headers) as client, start_issuer() as issuer:
        client.trust(issuer, name="lab", claims={"project_id": "20", "ref_protected": "true"})
        yield Job(client, issuer, claims=ON_MAIN), Trust(store)


@pytest.fixture
def job(client, issuer):
    return Job(client, issuer)


def with_claims_of(other, token):
    header, _, signature = token.split(".")
    return ".".join([header, other.split(".")[1], signature])


WRONG = {
    "expired": ({"exp": -60}, "expired"),
    "not valid yet": ({"nbf": 120}, "not valid yet"),
    "issued in the future": ({"iat": 120}, "not valid yet"),
    "valid for days": ({"iat": -25 * HOUR, "exp": HOUR}, "24 hours"),
    "no expiry": ({"exp": None}, "claim exp"),
    "no time of issue": ({"iat": None}, "claim iat"),
    "a time that is text": ({"exp": "soon"}, "malformed"),
    "a time without end": ({"exp": float("inf")}, "malformed"),
    "no subject": ({"sub": None}, "claim sub"),
    "no issuer": ({"iss": None}, "claim iss"),
    "no audience": ({"aud": None}, "claim aud"),
    "another index's": ({"aud": "tierwheel-000000000000"}, "audience"),
    "several audiences": (lambda job: job.identity(aud=[job.audience, "x"]), "audience"),
    "unsigned": ({"alg": "none"}, "not signed"),
    "a shared secret": ({"alg": "HS256", "key": "s" * 32}, "not signed"),
    "not its key's algorithm": ({"alg": "PS256"}, "signature"),
    "another's key": (lambda job: job.identity(key=private_key("second")), "signature"),
    "an unlisted key": ({"kid": "second"}, "does not list"),
    "altered": (lambda job: with_claims_of(job.identity(), job.identity()), "signature"),
    "another repository": ({"repository_id": "1"}, "repo:acme/wheels"),
    "a longer id": ({"repository_id": REPOSITORY_ID + "0"}, "trust add"),
    "a list of ids": ({"repository_id": [REPOSITORY_ID]}, "trust add"),
    "another branch": ({"ref": "refs/heads/x"}, "refs/heads/x"),
    "no branch": ({"ref": None}, "ref is none"),
    "from a fork": ({"event_name": "pull_request_target"}, "pull_request_target"),
    "after a stranger's run": ({"event_name": "workflow_run"}, "--allow-event"),
    "by a comment": ({"event_name": "issue_comment"}, "issue_comment"),
    "by a trigger": ({"job": GITLAB_JOB, "pipeline_source": "trigger"}, "--allow-event"),
    "an unprotected branch": ({"job": GITLAB_JOB, "ref_protected": "false"}, "ref_protected"),
    "run by another project": ({"job": GITLAB_JOB, "job_project_id": "9"}, "job_project_id is 9"),
}


@pytest.mark.parametrize(("fault", "words"), WRONG.values(), ids=WRONG)
def test_a_wrong_identity_gets_one_line_and_changes_nothing(shared, fault, words):
    job, trust = shared
    before = trust.read().version
    identity = fault(job) if callable(fault) else job.identity(**fault)
    response = job.client.mint(identity)
    assert (response.status_code, response.text.count("\n")) == (403, 1), response.text
    assert words in response.text
    assert identity.split(".")[1] not in response.text
    assert trust.read().version == before


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"token": ""}, 400),
        ({"token": "a.b.c"}, 400),
        ({"token": "é.é.é"}, 400),
        ({"token": 5}, 400),
        ([], 400),
        ({"token": "a" * 70_000}, 413),
    ],
)
def test_what_is_no_identity_token_is_refused(shared, body, status):
    assert shared[0].client.post("/_/oidc/mint-token", json=body).status_code == status


@pytest.mark.parametrize(
    "changes",
    [
        {"repository": "new/name", "sub": "repo:new/name:ref:refs/heads/main"},
        {"job": GITLAB_JOB},
        {"job": GITLAB_JOB, "job_project_id": "20", "ref_protected": True},
        {"nbf": 10, "iat": 10},
        {"kid": None},
    ],
)
def test_a_rename_a_slight_skew_and_both_services_pass(shared, changes):
    job, _ = shared
    me = job.client.get("/api/v1/whoami", headers=job.headers(**changes)).json()
    assert (me["scope"], me["projects"]) == ("upload", ["demo"])


def test_an_issuer_that_no_rule_names_is_never_asked(shared, issuer):
    job, _ = shared
    response = job.client.mint(issuer.token(job.audience))
    assert (response.status_code, issuer.requests) == (403, [])
    assert issuer.url in response.text


def test_an_identity_that_is_pasted_into_a_url_is_kept_out_of_the_log(store, issuer, capsys):
    identity = issuer.token("any")
    with Client(create_app(store, Options())) as client:
        client.get(f"/_/oidc/{identity}")
    assert " /_/oidc/**** 401 " in capsys.readouterr().err


def test_a_rule_holds_for_its_own_issuer_alone(job):
    with start_issuer() as other:
        job.client.trust(other, name="other", claims={"repository_id": "1"})
        assert job.client.mint(other.token(job.audience)).status_code == 403


@pytest.mark.parametrize("changes", [{}, {"jti": None}])
def test_a_replay_is_refused_however_it_is_spelled(shared, changes):
    job, _ = shared
    identity = job.identity(**changes)
    assert job.client.mint(identity).is_success
    assert job.client.mint(f" {identity}\r\n").status_code == 403
    assert job.client.mint(identity + "==").status_code in (400, 403)


def test_replicas_that_race_for_one_identity_mint_one_token(serve, any_store, issuer):
    replicas = [serve(any_store), serve(any_store)]
    identity = Job(replicas[0], issuer).identity()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda replica: replica.mint(identity), replicas * 4))
    assert sorted(answer.status_code for answer in answers) == [200, *[403] * 7]
    (token,) = (answer.json()["token"] for answer in answers if answer.is_success)
    assert all(replica.get("/simple/", headers=bearer(token)).is_success for replica in replicas)


def test_a_minted_token_publishes_its_projects_under_the_jobs_name(job, store, tmp_path):
    minted = job.mint(sub="repo:acme/<b>\x1b[2J").json()
    headers = bearer(minted["token"])
    assert 0 < minted["expires"] - time.time() <= 15 * 60
    assert job.client.publish(make_wheel(tmp_path, "other"), headers=headers).status_code == 403
    job.client.published(make_wheel(tmp_path), headers=headers)
    (change,) = job.client.get("/api/v1/projects/demo").json()["history"]
    host = job.issuer.url.removeprefix("http://")
    assert change["by"] == f"wheels (repo:acme/<b>\ufffd[2J at {host}, run_id 77)"
    assert "acme/<b>" not in job.client.get("/project/demo/").text
    stored = (store.root / TRUST_KEY).read_text()
    assert minted["token"][3:-3] not in stored
    assert not any(part in stored for part in job.issuer.issued[0].split("."))


@pytest.mark.parametrize("end", ["burn", "remove", "expire"])
def test_a_minted_token_ends_and_its_identity_stays_spent(job, monkeypatch, end):
    if end == "expire":
        monkeypatch.setattr("index_server.access.trust.MINTED_LIFE", timedelta(0))
    identity = job.identity()
    token = job.client.mint(identity).json()["token"]
    if end == "burn":
        job.client.post("/_/oidc/burn-token", json={"token": token}).raise_for_status()
    if end == "remove":
        job.client.delete("/api/v1/trust/wheels").raise_for_status()
        job.client.trust(job.issuer)
    response = job.client.get("/simple/", headers=bearer(token))
    assert response.status_code == 401
    assert ("expired" if end == "expire" else "revoked") in response.text
    assert job.client.mint(identity).status_code == 403


def test_a_copy_of_the_store_keeps_rules_removals_and_spent_identities(job, serve, store, tmp_path):
    target = open_store(str(tmp_path / "copy"), create=True)
    job.client.trust(job.issuer, name="old", claims={"repository_id": "1"})
    Copier(store, target).copy()
    job.client.delete("/api/v1/trust/old").raise_for_status()
    job.client.mint(spent := job.identity()).raise_for_status()
    Copier(store, target).copy()
    copy = serve(target)
    assert copy.mint(job.identity()).is_success
    assert copy.mint(spent).status_code == 403
    assert copy.mint(job.identity(repository_id="1")).status_code == 403


def test_keys_are_kept_and_follow_a_rotation(job, monkeypatch):
    monkeypatch.setattr(issuers, "PAUSE_SECONDS", HOUR)
    assert [job.mint().status_code for _ in range(3)] == [200] * 3
    assert job.issuer.requests == [DISCOVERY, "/keys"]
    job.issuer.key_ids = ["second"]
    assert job.mint(kid="second").is_success
    assert [job.mint(kid="first").status_code for _ in range(3)] == [403] * 3
    assert job.issuer.requests.count("/keys") == 2


def test_old_keys_serve_for_a_while_when_the_issuer_is_down(job, monkeypatch):
    assert job.mint().is_success
    job.issuer.answers[DISCOVERY] = (500, {}, {})
    monkeypatch.setattr(issuers, "KEEP_SECONDS", 0)
    monkeypatch.setattr(issuers, "PAUSE_SECONDS", 0)
    assert job.mint().is_success
    monkeypatch.setattr(issuers, "STALE_SECONDS", 0)
    assert job.mint().status_code == 502


@pytest.mark.parametrize(
    ("path", "answer", "words"),
    [
        (DISCOVERY, (302, {}, {"Location": "/keys"}), "status 302"),
        (DISCOVERY, (200, {"issuer": "another", "jwks_uri": "/keys"}, {}), "another"),
        ("/keys", (200, "<html>", {}), "JSON"),
        ("/keys", (200, {"keys": [], "pad": " " * 2**20}, {}), "1 MiB"),
        ("/keys", lambda _: time.sleep(1), "keys"),
    ],
)
def test_a_broken_issuer_is_named_and_spends_nothing(job, monkeypatch, path, answer, words):
    monkeypatch.setattr(issuers, "DEADLINE_SECONDS", 0.2 if callable(answer) else 8)
    monkeypatch.setattr(issuers, "PAUSE_SECONDS", 0)
    job.issuer.answers[path] = answer
    response = job.client.mint(identity := job.identity())
    assert response.status_code == 502
    assert words in response.text
    if not callable(answer):
        job.issuer.answers.clear()
        assert job.client.mint(identity).is_success
