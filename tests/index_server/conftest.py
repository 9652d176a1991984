from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from starlette.testclient import TestClient

from index_server.access.tokens import Scope, Token, Tokens
from index_server.app import create_app
from index_server.options import Options
from index_server.storage.opening import open_store
from tests.support.issuer import rule_for
from tests.support.upstream import StaticIndex

JSON = {"accept": "application/vnd.pypi.simple.v1+json"}


def new_token(store, name, scope="admin", **fields):
    return Tokens(store).create(Token(name, Scope(scope), datetime.now(UTC), "tests", **fields))


def bearer(token):
    return {"authorization": f"Bearer {token}"}


class Client(TestClient):
    """Calls the app in this process, with an admin token."""

    def publish(self, *paths, headers=None, **fields):
        files = [("content", (path.name, path.read_bytes())) for path in paths]
        return self.post("/api/v1/publish", files=files, data=fields, headers=headers)

    def published(self, *paths, **fields):
        response = self.publish(*paths, **fields)
        assert response.status_code == 200, response.text
        return paths

    def files(self, project="demo", view="all"):
        response = self.get(f"/{view}/simple/{project}/", headers=JSON)
        assert response.status_code == 200, response.text
        return response.json()["files"]

    def filenames(self, project="demo", view="all"):
        return [file["filename"] for file in self.files(project, view)]

    def link(self, filename, project="demo"):
        (url,) = (file["url"] for file in self.files(project) if file["filename"] == filename)
        return url.removeprefix("../../..")

    def trust(self, issuer, **changes):
        """Adds a rule, and returns the index's audience."""
        response = self.post("/api/v1/trust", json=rule_for(issuer.url, **changes))
        assert response.status_code == 200, response.text
        return response.json()["audience"]

    def mint(self, identity):
        return self.post("/_/oidc/mint-token", json={"token": identity})

    def withdraw(self, action, version="1.0", project="demo", **body):
        return self.post(f"/api/v1/projects/{project}/releases/{version}/{action}", json=body)

    def block(self, versions, project="demo", reason="malicious"):
        body = {"versions": versions, "reason": reason}
        return self.post(f"/api/v1/projects/{project}/block", json=body)

    def unblock(self, versions, project="demo"):
        return self.post(f"/api/v1/projects/{project}/unblock", json={"versions": versions})


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"), create=True)


@pytest.fixture
def any_store(location):
    return open_store(location, create=True)


@pytest.fixture
def serve():
    """Starts an app on a store. Two on one store are replicas."""
    with ExitStack() as stack:

        def start(store, token=None, **options):
            token = token or new_token(store, f"admin{len(Tokens(store).all()) or ''}")
            app = create_app(store, Options(access_log=False, **options))
            return stack.enter_context(Client(app, headers=bearer(token), follow_redirects=False))

        yield start


@pytest.fixture
def client(serve, store):
    return serve(store)


@pytest.fixture
def every_request_is_answered_anew(monkeypatch):
    """For tests that change upstream between two requests that follow each other at once."""
    monkeypatch.setattr("index_server.http.response_cache.CACHE_SECONDS", 0)


@pytest.fixture
def static_index(tmp_path):
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(StaticIndex(tmp_path / name))


@pytest.fixture
def upstream(static_index):
    return static_index("upstream")
