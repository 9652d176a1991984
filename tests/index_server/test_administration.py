"""An admin's routes and commands for tokens and trust rules."""

import json
import re
import shlex
import socket
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from itertools import product

import msgspec
import pytest

from index_server.access.administration import Administration, covers
from index_server.access.rules import Rule, is_private_channel
from index_server.access.tokens import Tokens
from index_server.access.trust import TRUST_KEY, Trust
from index_server.errors import Unauthorized
from index_server.storage.opening import open_store
from tests.index_server.conftest import bearer, new_token
from tests.support.issuer import GITHUB_JOB, GITLAB_JOB, rule_for
from tests.support.wheels import make_wheel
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
        ("", "--github ID"),
        (f"--issuer {ISSUER}", "repository_id"),
        (f"--issuer {ISSUER} --claim ref=refs/heads/main", "repository_id"),
        (f"--issuer {ISSUER} --claim repository_id=45*", "repository_id"),
        (f"--issuer {ISSUER} --claim repository=acme/wheels", "repository_id"),
        (f"--issuer {ISSUER} --claim sub={GITHUB_JOB['sub']}", "repository_id"),
        (f"--issuer {ISSUER} --claim sub={GITLAB_JOB['sub']}", "repository_id"),
        ("--github acme/wheels", "gh api"),
        ("--gitlab *", "CI_PROJECT_ID"),
        ("--github 1 --claim repository_id=2", "repository_id"),
        ("--github 1 --any-branch --claim ref_type", "NAME=VALUE"),
        ("--github 1", "--any-branch"),
        ("--issuer https://gitlab.com --claim project_id=1", "--any-branch"),
        ("--github 1 --environment release", "--any-branch"),
        ("--github 1 --workflow wheels.yml --owner-id 2", "--any-branch"),
        ("--gitlab 1 --environment release --claim ref_protected=*", "--any-branch"),
        (f"--issuer {ISSUER} --claim repository_id=1 --environment release", "--any-branch"),
        ("--github 1 --any-branch --ref refs/heads/main", "--any-branch"),
        ("--github 1 --any-branch --allow-event *", "--allow-event"),
        ("--github 1 --ref main", "refs/heads/main"),
        ("--gitlab 1 --workflow wheels.yml", "--github"),
        ("--github 1 --any-branch --issuer http://issuer.invalid", "https://"),
        ("--github 1 --any-branch --issuer https://me:secret@issuer.invalid", "https://"),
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
    rule = stored_rule(store, options)
    assert (rule.issuer, rule.unmet(job), len(rule.unmet({}))) == (issuer, [], count)


def stored_rule(store, options):
    assert add_rule(store, options) == 0
    (rule,) = Trust(store).read().value.rules.values()
    return rule


@pytest.mark.parametrize(
    ("options", "job"),
    [("--github 456789", GITHUB_JOB), ("--gitlab 20", GITLAB_JOB)],
)
def test_any_branch_still_asks_for_the_environment(store, options, job):
    rule = stored_rule(store, f"{options} --environment index --any-branch")
    assert rule.unmet(job | {"ref": "refs/heads/x", "environment": "index"}) == []
    assert rule.unmet(job | {"environment": "other"}) == ["environment"]


def test_protected_branches_are_a_limit_too(store):
    rule = stored_rule(store, "--gitlab 20 --environment index --claim ref_protected=true")
    assert rule.unmet(GITLAB_JOB | {"ref_protected": "false"}) == ["ref_protected"]


def test_the_route_refuses_an_environment_with_no_branch(client):
    claims = {"repository_id": "1", "environment": "release"}
    assert client.post("/api/v1/trust", json=rule_for(ISSUER, claims=claims)).status_code == 400
    assert client.post(
        "/api/v1/trust", json=rule_for(ISSUER, claims=claims | {"ref": "*"})
    ).is_success


def test_only_githubs_environment_ignores_case():
    github = old_rule(repository_id="456789", ref="refs/heads/main", environment="Park")
    assert github.unmet(GITHUB_JOB | {"environment": "pARK"}) == []
    assert github.unmet(GITHUB_JOB | {"environment": "Par\N{KELVIN SIGN}"}) == ["environment"]
    assert github.unmet(GITHUB_JOB | {"environment": "Park", "ref": "refs/heads/Main"}) == ["ref"]
    assert old_rule(project_id="20", environment="Index").unmet(GITLAB_JOB) == ["environment"]


def old_rule(**claims):
    """As a release that knew no events stored it."""
    stored = rule_for(ISSUER, claims=claims, created_at="2026-01-01T00:00:00Z", created_by="me")
    return msgspec.convert(stored, Rule)


@pytest.mark.parametrize(
    ("job", "claim", "safe", "unsafe"),
    [
        (
            GITHUB_JOB,
            "event_name",
            ["push", "release", "schedule", "workflow_dispatch"],
            ["workflow_run", "issue_comment", "pull_request_target", "pull_request", "watch"],
        ),
        (
            GITLAB_JOB,
            "pipeline_source",
            ["push", "schedule", "web", "api"],
            ["merge_request_event", "external_pull_request_event", "parent_pipeline", "trigger"],
        ),
    ],
)
def test_a_stored_rule_lets_in_safe_events_and_others_only_by_name(job, claim, safe, unsafe):
    def let_in(**claims):
        rule = old_rule(ref=job["ref"], **claims)
        events = [*safe, *unsafe, "invented_later", "", None, ["push"]]
        return [event for event in events if not rule.unmet(job | {claim: event})]

    assert let_in() == let_in(**{claim: "*"}) == safe
    assert let_in(**{claim: unsafe[0]}) == unsafe[:1]


def test_an_allowed_event_joins_the_safe_ones(store, capsys):
    options = "--github 456789 --any-branch --allow-event workflow_run --allow-event Deployment"
    rule = stored_rule(store, options)
    events = ["push", "workflow_run", "deployment", "issue_comment"]
    assert [e for e in events if rule.unmet(GITHUB_JOB | {"event_name": e})] == ["issue_comment"]
    assert cli.main(["trust", "list", "--store", str(store.root)]) == 0
    assert "workflow_run" in capsys.readouterr().out


def make(client, maker, name, scope="admin"):
    response = client.post("/api/v1/tokens", json={"name": name, "scope": scope}, headers=maker)
    return bearer(response.raise_for_status().json()["token"])


def active(client):
    made = [
        *client.get("/api/v1/tokens").json()["tokens"],
        *client.get("/api/v1/trust").json()["rules"],
    ]
    return {each["name"] for each in made if each["state"] == "active"}


@pytest.fixture
def family(client):
    """`leaked` made `middle`, which made more and was revoked. Its namesakes are strangers."""
    make(client, make(client, {}, "middle"), "elder", "read")
    client.delete("/api/v1/tokens/middle").raise_for_status()
    middle = make(client, make(client, {}, "leaked"), "middle")
    last = make(client, middle, "last")
    client.post("/api/v1/trust", json=rule_for(ISSUER), headers=last).raise_for_status()
    client.delete("/api/v1/tokens/middle").raise_for_status()
    make(client, last, "reader", "read")
    make(client, make(client, {}, "middle"), "younger", "read")
    return {"admin", "elder", "middle", "younger"}


def test_revoking_lists_all_that_a_token_made_with_a_command_that_ends_it(
    client, store, family, capsys
):
    assert cli.main(["token", "revoke", "leaked", "--store", str(store.root)]) == 0
    said = capsys.readouterr().err
    made = {"last", "reader", "wheels"}
    assert set(re.findall(r"(?:token|rule) (\w+)[,.]", said)) == made
    assert active(client) == family | made
    assert cli.main(shlex.split(said.splitlines()[-1])[1:]) == 0
    assert "tierwheel token revoke" not in capsys.readouterr().err
    assert active(client) == family


def test_the_route_ends_all_that_a_token_made_only_on_request(client, family):
    made = client.delete("/api/v1/tokens/leaked").json()["made"]
    assert sorted(made) == ["rule wheels", "token last", "token reader"]
    answer = client.delete("/api/v1/tokens/leaked?cascade=true").json()
    assert (answer["made"], answer["revoked"], active(client)) == ([], made, family)


def test_a_token_makes_nothing_in_the_moment_after_its_end(store):
    new_token(store, "leaked")
    (leaked,) = Tokens(store).all()
    Tokens(store).revoke("leaked", "tests")
    with pytest.raises(Unauthorized):
        Administration(store, "leaked", leaked).create_token({"name": "heir", "scope": "admin"})


def test_damaged_rules_are_not_taken_for_none(store, capsys):
    new_token(store, "leaked")
    (store.root / TRUST_KEY).write_text("{")
    assert cli.main(["token", "revoke", "leaked", "--store", str(store.root)]) == 1
    assert TRUST_KEY in capsys.readouterr().err
    assert [token.state for token in Tokens(store).all()] == ["revoked"]


@pytest.mark.parametrize(
    "command",
    [
        "token create ci --scope read",
        "token create ci --scope publish",
        "token create ci --scope read --store typo",
        "trust add wheels --github 1 --any-branch --project demo --store typo",
        "store import ../dist --store typo",
        "store add-client",
    ],
)
def test_a_command_that_adds_to_a_store_makes_none(tmp_path, monkeypatch, capsys, command):
    make_wheel(tmp_path / "dist")
    (folder := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(folder)
    assert cli.main(command.split()) in (1, 2)
    assert list(folder.iterdir()) == []
    # The message ends with the command that begins an index, after which this one works.
    assert cli.main(shlex.split(capsys.readouterr().err.rpartition(": tierwheel ")[2])) == 0
    assert cli.main(command.split()) == 0


@pytest.mark.parametrize("options", ["--scope admin", "--scope publish --store tierwheel-store"])
def test_a_first_token_makes_its_store(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["token", "create", "me", *options.split()]) == 0
    assert [token.name for token in Tokens(open_store("tierwheel-store")).all()] == ["me"]


@pytest.mark.parametrize("sign", ["INDEX", "TOKEN", "PORT"])
def test_no_stray_store_is_made_beside_an_index(tmp_path, monkeypatch, capsys, sign):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as running:
        port = running.getsockname()[1]
        values = {"INDEX": f"http://127.0.0.1:{port}/", "TOKEN": "tw_0", "PORT": str(port)}
        monkeypatch.setenv(f"TIERWHEEL_{sign}", values[sign])
        assert cli.main(["token", "create", "ci", "--scope", "admin"]) == 2
        assert list(tmp_path.iterdir()) == []
        # Whoever does want a second index runs the command that the message ends with.
        assert cli.main(shlex.split(capsys.readouterr().err.rpartition(": tierwheel ")[2])) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["tierwheel-store"]


def test_keys_come_over_https_or_from_this_machine():
    assert all(map(is_private_channel, [ISSUER, "http://127.0.0.1:1/", "http://[::1]/"]))
    others = ["http://issuer.invalid", "http://127.0.0.1.invalid/", "file:///keys", "/keys"]
    assert not any(map(is_private_channel, others))


@pytest.mark.slow
def test_the_commands_work_through_an_index_with_no_store(index, tmp_path, monkeypatch, capsys):
    def call(line, token=index.token, exit_code=0):
        monkeypatch.setenv("TIERWHEEL_TOKEN", token)
        place = [] if "--index" in line else ["--index", index.url]
        assert cli.main([*shlex.split(line), *place]) == exit_code
        return capsys.readouterr()

    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    token = call("token create ci --scope publish --expires 1d").out.strip()
    assert "--scope admin" in call("token create more --scope read", token, 1).err
    call("token revoke ci")
    assert index.http.get("simple/", headers=bearer(token)).status_code == 401
    assert f"tierwheel token list --index {index.url}\n" in call("token revoke cd", exit_code=1).err
    _, ended = json.loads(call("token list --json").out)
    assert (ended["name"], ended["revoked_by"]) == ("ci", "tests")

    added = call("trust add wheels --github 1 --project demo --any-branch")
    assert index.http.get("_/oidc/audience").json()["audience"] in added.err
    assert "repository_id=1" in call("trust list").out
    call("trust remove wheels")
    lead = call("token create lead --scope admin").out.strip()
    heir = call("token create heir --scope read", lead).out.strip()
    printed = call("token revoke lead").err.splitlines()[-1]
    call(printed.strip().removeprefix("tierwheel "))
    assert index.http.get("simple/", headers=bearer(heir)).status_code == 401
    assert index.http.get("api/v1/trust").json()["rules"][0]["state"] == "removed"
    assert list(elsewhere.iterdir()) == []
    assert token not in index.log.read_text()
