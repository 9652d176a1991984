import json
import re
import time
from datetime import UTC, datetime, timedelta

import pytest

from index_server import errors
from index_server.access.callers import Authenticator
from index_server.access.tokens import Tokens
from index_server.app import routes
from index_server.http.gate import OPEN_PATHS
from index_server.http.recorder import Recorder
from index_server.options import Options
from index_server.projects import Projects
from tests.index_server.conftest import bearer, new_token
from tests.support.issuer import rule_for
from tests.support.programs import ROOT, refusal, tierwheel
from tests.support.results import make_results
from tests.support.wheels import make_wheel, sha256_of
from tierwheel.errors import InvalidDistribution

CALLERS = ["nobody", "read", "upload", "publish", "admin"]
PROJECT = "/api/v1/projects/{name}"
RELEASE = PROJECT + "/releases/{version}"
# Every route, with the least caller that it lets in.
ROUTES = {
    ("GET", "/healthz"): "nobody",
    ("GET", "/readyz"): "nobody",
    ("GET", "/_/oidc/audience"): "nobody",
    ("POST", "/_/oidc/mint-token"): "nobody",
    ("POST", "/_/oidc/burn-token"): "nobody",
    ("GET", "/metrics"): "read",
    ("GET", "/"): "read",
    ("GET", "/project/{name}/"): "read",
    ("GET", "/project/{name}"): "read",
    ("GET", "/project/{name}/{version}/"): "read",
    ("GET", "/project/{name}/{version}"): "read",
    ("GET", "/simple/"): "read",
    ("GET", "/simple/{name}/"): "read",
    ("GET", "/avx2/simple/{name}/"): "read",
    ("GET", "/all/simple/{name}/"): "read",
    ("GET", "/files/{name}/{digest}/{file}"): "read",
    ("GET", "/files/{name}/{digest}/{file}.metadata"): "read",
    ("HEAD", "/files/{name}/{digest}/{file}"): "read",
    ("GET", "/api/v1/whoami"): "read",
    ("GET", "/api/v1/projects"): "read",
    ("GET", PROJECT): "read",
    ("GET", RELEASE): "read",
    ("GET", f"{PROJECT}/hidden"): "read",
    ("POST", f"{PROJECT}/preview"): "upload",
    ("POST", "/legacy/"): "upload",
    ("POST", "/legacy"): "upload",
    ("POST", "/api/v1/publish"): "upload",
    ("PUT", f"{PROJECT}/overlay"): "publish",
    ("POST", f"{RELEASE}/results"): "upload",
    ("POST", f"{RELEASE}/decline"): "upload",
    ("POST", f"{RELEASE}/recall"): "publish",
    ("POST", f"{RELEASE}/yank"): "publish",
    ("POST", f"{RELEASE}/unyank"): "publish",
    ("POST", f"{RELEASE}/delete"): "admin",
    ("POST", f"{RELEASE}/allow"): "admin",
    ("POST", f"{PROJECT}/block"): "admin",
    ("POST", f"{PROJECT}/unblock"): "admin",
    ("GET", "/api/v1/tokens"): "admin",
    ("POST", "/api/v1/tokens"): "admin",
    ("DELETE", "/api/v1/tokens/{name}"): "admin",
    ("GET", "/api/v1/trust"): "admin",
    ("POST", "/api/v1/trust"): "admin",
    ("DELETE", "/api/v1/trust/{name}"): "admin",
}


@pytest.fixture
def wheel(client, tmp_path):
    return client.published(make_wheel(tmp_path, "secret", tier="avx2"))[0]


def call(client, method, template, wheel, token, identity="", **headers):
    name = wheel.name.partition("-")[0]
    path = template.format(name=name, version="1.0", digest=sha256_of(wheel), file=wheel.name)
    body = {}
    if re.search("legacy|publish", path):
        body = {"files": {"content": (wheel.name, wheel.read_bytes())}}
    elif path.endswith("overlay"):
        body = {"json": {"enabled": False}}
    elif path.endswith("preview"):
        body = {"json": {"files": []}}
    elif path.endswith("block"):
        body = {"json": {"versions": "==1.0", "reason": "bad"}}
    elif path.endswith("results"):
        body = {"json": make_results([wheel], {"avx2": 1})}
    elif path.endswith("decline"):
        body = {"json": {"python": "3.11", "settings": "ab", "tiers": ["avx2"]}}
    elif path.endswith("recall"):
        body = {"json": {"reason": "bad"}}
    elif path.endswith("-token"):
        body = {"json": {"token": identity}}
    elif (method, path) == ("POST", "/api/v1/tokens"):
        body = {"json": {"name": name, "scope": "read", "projects": [name]}}
    elif (method, path) == ("POST", "/api/v1/trust"):
        body = {"json": rule_for("https://issuer.invalid", name=name, projects=[name])}
    request = client.build_request(method, path, headers=headers, **body)
    del request.headers["authorization"]
    request.headers.update(bearer(token) if token else {})
    return client.send(request)


def test_the_table_has_every_route(store):
    authenticator = Authenticator(store, anonymous_read=False)
    served = routes(Projects(store, Options()), authenticator, Recorder(Options()))
    pairs = {(method, route.path) for route in served for method in route.methods - {"HEAD"}}
    assert pairs <= ROUTES.keys()
    assert {path for (_, path), least in ROUTES.items() if least == "nobody"} == set(OPEN_PATHS)


@pytest.mark.parametrize("anonymous_read", [False, True])
@pytest.mark.parametrize("caller", CALLERS)
def test_each_route_lets_in_just_the_scopes_it_should(
    serve, store, wheel, issuer, caller, anonymous_read
):
    client = serve(store, anonymous_read=anonymous_read)
    audience = client.trust(issuer, projects=["*"])
    if caller == "upload":
        token = client.mint(issuer.token(audience)).json()["token"]
    else:
        token = None if caller == "nobody" else new_token(store, "caller", caller)
    identity = issuer.token(audience)
    for (method, template), least in ROUTES.items():
        is_open = anonymous_read and least == "read"
        is_allowed = is_open or CALLERS.index(caller) >= CALLERS.index(least)
        expected = 200 if is_allowed else 403 if token else 401
        if (caller, template) == ("upload", "/metrics") and not anonymous_read:
            expected = 403  # As for any token that names its projects.
        response = call(client, method, template, wheel, token, identity)
        assert response.status_code == expected, (method, template, response.text)
        if expected == 401:
            assert response.headers["www-authenticate"].startswith("Basic")


def test_a_limited_token_cannot_tell_another_project_from_none(client, store, wheel, tmp_path):
    token = new_token(store, "team", "admin", projects=("acme-*",))
    absent = make_wheel(tmp_path, "absent", tier="avx2")
    for method, template in ROUTES:
        real, unreal = (call(client, method, template, file, token) for file in (wheel, absent))
        assert real.status_code == unreal.status_code, template
        assert real.text.replace("secret", "absent") == unreal.text, template
        if "{name}" in template or (method != "GET" and template not in OPEN_PATHS):
            assert real.status_code in (403, 404), template
    assert call(client, "GET", "/metrics", wheel, token).status_code == 403
    assert "secret" not in client.get("/metrics").text
    ours = make_wheel(tmp_path, "Acme.Core")
    assert call(client, "POST", "/legacy/", ours, token).is_success
    assert call(client, "GET", "/api/v1/projects", ours, token).json()["projects"] == ["acme-core"]


def test_a_limited_token_cannot_slip_another_project_into_its_publish(client, store, tmp_path):
    headers = bearer(new_token(store, "team", "publish", projects=("acme",)))
    wheels = make_wheel(tmp_path, "acme"), make_wheel(tmp_path, "other")
    assert client.publish(*wheels, headers=headers).status_code == 400
    assert list(store.entries("files/")) == []


def test_a_token_comes_by_basic_with_any_user_or_by_bearer(client, store):
    token = new_token(store, "host", "read")
    for auth in (("__token__", token), ("anyone", token), (token, "")):
        assert client.get("/api/v1/whoami", auth=auth).json()["name"] == "host"
    for header in ("Basic !", "Basic a", "Bearer", f"Digest {token}", f"Bearer {token}0"):
        response = client.get("/simple/", headers={"authorization": header})
        assert response.status_code == 401
        assert token not in response.text


def test_revocation_and_expiry_reach_a_running_server_within_two_seconds(client, store):
    soon = datetime.now(UTC) + timedelta(seconds=2)
    tokens = {
        "expired": new_token(store, "brief", expires_at=soon),
        "revoked": new_token(store, "ci"),
    }
    assert client.get("/simple/", headers=bearer(tokens["revoked"])).is_success
    Tokens(store).revoke("ci", "tests")
    time.sleep(2)
    for state, token in tokens.items():
        response = client.get("/simple/", headers=bearer(token))
        assert response.status_code == 401
        assert state in response.text


def test_another_sites_form_cannot_use_a_browsers_saved_token(client, store, wheel):
    token = new_token(store, "person")
    response = call(client, "POST", f"{RELEASE}/delete", wheel, token, origin="https://example.com")
    assert response.status_code == 403
    assert client.filenames("secret") == [wheel.name]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "code"),
    [
        ("GET", "/api/v1/projects/absent", None, 404, "not_found"),
        ("GET", "/wrong/api/v1/projects/absent", None, 404, "no_route"),
        ("PUT", "/api/v1/whoami", None, 405, "wrong_method"),
        ("POST", "/api/v1/tokens", {"\ud800": 1}, 400, "bad_request"),
        ("POST", "/api/v1/tokens", {"name": "admin", "scope": "read"}, 409, "name_in_use"),
    ],
)
def test_an_error_has_a_code_for_whoever_asks_for_json(client, method, path, body, status, code):
    plain, coded = (
        client.request(method, path, content=json.dumps(body), headers={"accept": accept})
        for accept in ("*/*", "application/json")
    )
    assert plain.status_code == coded.status_code == status
    assert coded.json() == {"code": code, "message": plain.text.strip()}


def test_every_code_is_documented():
    kinds = [*vars(errors).values(), InvalidDistribution]
    codes = {kind.code for kind in kinds if hasattr(kind, "exit_code")}
    section = (ROOT / "docs/reference/api.md").read_text().partition("## Errors")[2]
    assert {"not_found"} < codes <= set(re.findall(r"(?m)^\| `(\w+)` \|", section))


def test_open_reading_allows_shared_caches(serve, store, wheel):
    client = serve(store, anonymous_read=True)
    for path in ("/simple/secret/", client.link(wheel.name, "secret")):
        assert client.get(path).headers["cache-control"].startswith("public")


def test_the_token_command_stores_hashes_alone(tmp_path):
    env = {"TIERWHEEL_STORE": tmp_path / "store"}
    options = ["--scope", "Publish", "--project", "Acme_*,tools", "--expires", "2999-01-31"]
    token = tierwheel("token", "create", "ci", *options, "--store", tmp_path / "store").stdout
    assert re.fullmatch(r"tw_[0-9a-f]{64}\n", token)
    assert token[3:-1] not in (tmp_path / "store" / "tokens.json").read_text()
    assert "token revoke ci" in refusal("token", "create", "ci", "--scope", "read", env=env)
    assert "token list" in refusal("token", "revoke", "cd", env=env)
    tierwheel("token", "revoke", "ci", env=env)
    tierwheel("token", "create", "ci", "--scope", "read", "--expires", "90d", env=env)
    old, new = json.loads(tierwheel("token", "list", "--json", env=env).stdout)
    assert (old["state"], old["projects"], new["state"]) == (
        "revoked",
        ["acme-*", "tools"],
        "active",
    )
    assert old["expires_at"] == "2999-01-31T00:00:00Z"
    assert old["revoked_by"] == new["created_by"] != ""


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["ci", "--expires", "2001-01-01"], "--expires"),
        (["ci", "--expires", "soon"], "--expires"),
        (["ci", "--expires", ""], "--expires"),
        (["ci", "--project", " "], "--project"),
        (["c i"], "name"),
    ],
)
def test_a_mistyped_token_is_not_made(store, options, words):
    command = ["token", "create", *options, "--scope", "admin", "--store", store.root]
    assert words in refusal(*command, exit_code=2)
    assert Tokens(store).all() == []
