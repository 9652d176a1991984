"""An OpenID Connect issuer on loopback, which hands out identity tokens as GitHub Actions does."""

import json
import time
import uuid
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.servers import start_http

DISCOVERY = "/.well-known/openid-configuration"
REPOSITORY_ID = "456789"
# As in the two services' documentation, less the claims that say when and for whom.
GITHUB_JOB = {
    "sub": "repo:acme/wheels:ref:refs/heads/main",
    "repository": "acme/wheels",
    "repository_id": REPOSITORY_ID,
    "repository_owner": "acme",
    "repository_owner_id": "123456",
    "ref": "refs/heads/main",
    "event_name": "push",
    "workflow_ref": "acme/wheels/.github/workflows/wheels.yml@refs/heads/main",
    "job_workflow_ref": "acme/wheels/.github/workflows/wheels.yml@refs/heads/main",
    "run_id": "77",
}
GITLAB_JOB = {
    "sub": "project_path:acme/wheels:ref_type:branch:ref:main",
    "project_path": "acme/wheels",
    "project_id": "20",
    "namespace_id": "72",
    "ref": "main",
    "ref_path": "refs/heads/main",
    "ref_protected": "true",
    "environment": "index",
    "pipeline_source": "push",
    "runner_id": 1,
    "job_id": "302",
}


def rule_for(url, **changes):
    claims = {"repository_id": REPOSITORY_ID}
    return {"name": "wheels", "issuer": url, "claims": claims, "projects": ["demo"]} | changes


@cache
def private_key(name):
    return rsa.generate_private_key(65537, 2048)


class Issuer:
    def __init__(self):
        self.url = None
        self.key_ids = ["first"]
        # By path, in place of the usual answer: (status, JSON, headers), or what writes it.
        self.answers = {}
        self.requests = []
        self.issued = []

    def token(self, audience, job=GITHUB_JOB, *, kid="first", key=None, alg="RS256", **changes):
        """A claim that is changed to None is left out."""
        now = int(time.time())
        claims = {"iss": self.url, "aud": audience, "iat": now, "nbf": now, "exp": now + 300}
        claims |= {"jti": uuid.uuid4().hex, **job, **changes}
        payload = json.dumps({k: v for k, v in claims.items() if v is not None}).encode()
        key = None if alg == "none" else key or private_key(kid or "first")
        self.issued.append(jwt.PyJWS().encode(payload, key, alg, {"kid": kid} if kid else None))
        return self.issued[-1]

    @property
    def github_env(self):
        return {
            "GITHUB_ACTIONS": "true",
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{self.url}/token?api-version=2.0",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "of-the-runner",
        }

    def answer(self, path, query, authorization):
        if path == DISCOVERY:
            return {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        if path == "/keys":
            to_jwk = jwt.algorithms.RSAAlgorithm.to_jwk
            keys = {kid: private_key(kid).public_key() for kid in self.key_ids}
            return {"keys": [to_jwk(key, True) | {"kid": kid} for kid, key in keys.items()]}
        if path == "/token" and authorization.lower() == "bearer of-the-runner":
            return {"value": self.token(query["audience"][0])}
        return None


@contextmanager
def start_issuer():
    issuer = Issuer()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            _, _, path, query, _ = urlsplit(self.path)
            issuer.requests.append(path)
            if callable(special := issuer.answers.get(path)):
                return special(self)
            usual = issuer.answer(path, parse_qs(query), self.headers.get("Authorization", ""))
            status, content, headers = special or (200 if usual else 404, usual, {})
            body = json.dumps(content).encode()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, str(value))
            self.end_headers()
            return self.wfile.write(body)

        def log_message(self, *_):
            pass

    with start_http(Handler) as url:
        issuer.url = url.rstrip("/")
        yield issuer
