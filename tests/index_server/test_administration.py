"""An admin's routes and commands for tokens and trust rules."""

import json
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from itertools import product

import pytest

from index_server.access.administration import covers
from index_server.access.rules import is_private_channel
from index_server.access.trust import Trust
from tests.index_server.conftest import bearer, new_token
from tests.support.issuer import GITHUB_JOB, GITLAB_JOB, rule_for
from tests.support.programs import refusal, tierwheel
from tierwheel import cli

ISSUER = "https://issuer.invalid"


def in_days(days):
    return datetime.now(UTC) + timedelta(days=days)


@pytest.mark.parametrize("route", ["tokens", "trust"])
def test_no_token_grants_more_projects_or_life_than_it_has(client, store, route):
    team = bearer(new_token(store, "team", projects=("acme-*",), expires_at=in_days(2)))
    within = rule_for(ISSUER) if route == "trust" else {"name": "ci", "scope": "admin"}
    within |= {"projects": ["Acme_Core", "acme-x*"], "expires_at": in_days(1).isoformat()}
    before = client.get(f"/api/v1/{route}").json()
    for more in (
        *({"projects": each} for each in ([], ["*"], ["acme*"], ["acme-core,other"])),
        *({"expires_at": each} for each in (None, in_days(3).isoformat())),
    ):
        response = client.post(f"/api/v1/{route}", json=within | more, headers=team)
        assert response.status_code == 403, more
    assert client.get(f"/api/v1/{route}").json() == before
    made = client.post(f"/api/v1/{route}", json=within, headers=team)
    assert (made.json()["created_by"], made.headers["cache-control"]) == ("team", "no-store")
    assert len(client.delete("/api/v1/tokens/team").json()["made"]) == 1


def test_a_pattern_is_covered_only_if_all_its_names_are():
    def spelled(parts):
        return ["".join(word) for n in (1, 2, 3) for word in product(parts, repeat=n)]

    names = [*spelled("ab"), "abab", "aaaa"]
    patterns = spelled(["a", "b", "*", "?", "[!a]"])
    matched = {each: {name for name in names if fnmatchcase(name, each)} for each in patterns}
    for ours, theirs in product(patterns, patterns):
        assert matched[theirs] <= matched[ours] or not covers([ours], [theirs]), (ours, theirs)
    assert all(covers([each], [each]) and covers(["*"], [each]) for each in patterns)


def test_a_limited_admin_sees_and_ends_only_what_is_within_its_projects(client, store):
    team = bearer(new_token(store, "team", projects=("acme-*",)))
    client.post("/api/v1/trust", json=rule_for(ISSUER)).raise_for_status()
    tokens = client.get("/api/v1/tokens", headers=team).json()["tokens"]
    assert [token["name"] for token in tokens] == ["team"]
    assert client.get("/api/v1/trust", headers=team).json()["rules"] == []
    for path in ("tokens/admin", "trust/wheels"):
        assert client.delete(f"/api/v1/{path}", headers=team).status_code == 404


def test_a_mistyped_request_makes_no_token(client):
    for wrong in (
        {"scope": "upload"},
        {"project": ["demo"]},
        {"projects": "demo"},
        {"projects": ["a/b"]},
        {"expires_at": "2999-01-01T00:00:00"},
        {"expires_at": "2001-01-01T00:00:00Z"},
        {"name": "a\nb"},
    ):
        response = client.post("/api/v1/tokens", json={"name": "ci", "scope": "read"} | wrong)
        assert (response.status_code, response.text.count("\n")) == (400, 1), wrong
    assert len(client.get("/api/v1/tokens").json()["tokens"]) == 1


def add_rule(store, options):
    command = f"trust add wheels --project demo {options}"
    return cli.main([*command.split(), "--store", str(store.root)])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "name the CI service"),
        (f"--issuer {ISSUER}", "could match any repository"),
        (f"--issuer {ISSUER} --claim ref=refs/heads/main", "could match any repository"),
        (f"--issuer {ISSUER} --claim repository_id=45*", "could match any repository"),
        (f"--issuer {ISSUER} --claim repository=acme/wheels", "could match any repository"),
        (f"--issuer {ISSUER} --claim sub={GITHUB_JOB['sub']}", "takes over a name"),
        (f"--issuer {ISSUER} --claim sub={GITLAB_JOB['sub']}", "takes over a name"),
        ("--github acme/wheels", "gh api"),
        ("--gitlab *", "CI_PROJECT_ID"),
        ("--github 1 --claim repository_id=2", "two values"),
        ("--github 1 --claim ref", "NAME=VALUE"),
        ("--github 1 --ref main", "refs/heads/main"),
        ("--gitlab 1 --workflow wheels.yml", "goes with --github"),
        ("--github 1 --issuer http://issuer.invalid", "https://"),
        ("--github 1 --issuer https://me:secret@issuer.invalid", "https://"),
    ],
)
def test_a_loose_or_mistyped_rule_is_refused(store, capsys, options, words):
    assert add_rule(store, options) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert Trust(store).read().version is None


@pytest.mark.parametrize(
    ("options", "issuer", "job", "count"),
    [
        (
            "--github 456789 --owner-id 123456 --ref refs/heads/* --workflow wheels.yml",
            "https://token.actions.githubusercontent.com",
            GITHUB_JOB,
            4,
        ),
        (
            "--gitlab 20 --owner-id 72 --ref refs/heads/main --environment index",
            "https://gitlab.com",
            GITLAB_JOB,
            4,
        ),
    ],
)
def test_each_preset_asks_for_its_services_claims(store, options, issuer, job, count):
    assert add_rule(store, options) == 0
    (rule,) = Trust(store).read().value.rules.values()
    assert (rule.issuer, rule.unmet(job), len(rule.unmet({}))) == (issuer, [], count)


def test_keys_come_over_https_or_from_this_machine():
    assert all(map(is_private_channel, [ISSUER, "http://127.0.0.1:1/", "http://[::1]/"]))
    others = ["http://issuer.invalid", "http://127.0.0.1.invalid/", "file:///keys", "/keys"]
    assert not any(map(is_private_channel, others))


@pytest.mark.slow
def test_the_commands_work_through_an_index_with_no_store(index, tmp_path):
    def call(how, line, token=index.token):
        env = {"TIERWHEEL_TOKEN": token}
        return how(*line.split(), "--index", index.url, env=env, cwd=elsewhere)

    (elsewhere := tmp_path / "elsewhere").mkdir()
    token = call(tierwheel, "token create ci --scope publish --expires 1d").stdout.strip()
    assert "this needs admin" in call(refusal, "token create more --scope read", token)
    call(tierwheel, "token revoke ci")
    assert index.http.get("simple/", headers=bearer(token)).status_code == 401
    assert call(refusal, "token revoke cd").endswith(f"tierwheel token list --index {index.url}")
    _, ended = json.loads(call(tierwheel, "token list --json").stdout)
    assert (ended["name"], ended["revoked_by"]) == ("ci", "tests")

    added = call(tierwheel, f"trust add wheels --github 1 --project demo --issuer {ISSUER}")
    assert "any branch" in added.stderr
    assert index.http.get("_/oidc/audience").json()["audience"] in added.stderr
    assert "repository_id=1" in call(tierwheel, "trust list").stdout
    call(tierwheel, "trust remove wheels")
    assert index.http.get("api/v1/trust").json()["rules"][0]["state"] == "removed"
    assert list(elsewhere.iterdir()) == []
    assert token not in index.log.read_text()
