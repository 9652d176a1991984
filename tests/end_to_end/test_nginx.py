"""deploy/nginx.conf, with real TLS, in front of two replicas."""

import time

import pytest

from tests.index_server.test_downloads import counted
from tests.support.programs import make_environment, program, run, tierwheel
from tests.support.servers import create_token

pytestmark = pytest.mark.slow


def test_a_cached_file_reaches_only_those_who_may_read_it_now(front):
    store = front.replicas[0].store
    wheel, path = front.publish("secret")
    leaver = create_token(store, "leaver", "read")
    outsider = create_token(store, "outsider", "read", "--project", "other")
    first, second = front.http.get(path), front.http.get(path, auth=("", leaver))
    assert (first.headers["x-cache"], second.headers["x-cache"]) == ("MISS", "HIT")
    assert first.content == second.content == wheel.read_bytes()
    assert front.http.get(path, headers={"range": "bytes=-10"}).content == first.content[-10:]

    tierwheel("token", "revoke", "leaver", "--store", store)
    time.sleep(2)
    for auth, status in [(None, 401), (("", leaver), 401), (("", outsider), 404)]:
        assert front.http.get(path, auth=auth).status_code == status
    # nginx reads this path as the cached one; the index must not be asked about another.
    _, allowed = front.publish("other")
    for disguised in (f"{allowed}/%2e%2e/%2e%2e/%2e%2e/%2e%2e/{path}", f"healthz/%2e%2e/{path}"):
        assert front.http.get(disguised, auth=("", outsider)).status_code == 404

    front.http.post("api/v1/projects/secret/releases/1.0/delete").raise_for_status()
    time.sleep(2)
    assert front.http.get(path, auth=(front.replicas[0].token, "")).status_code == 404
    front.http.get("healthz")
    log = (front.folder / "tierwheel.log").read_text()
    assert path in log
    assert "tw_" not in log


def test_a_download_is_counted_once_whether_or_not_it_is_cached(front):
    _, path = front.publish("demo")
    assert [front.http.get(path).headers["x-cache"] for _ in range(3)] == ["MISS", "HIT", "HIT"]
    front.http.head(path)
    front.http.get(path, headers={"range": "bytes=-10"})
    front.http.get(path, auth=None)
    assert sum(counted(replica.http, "sent")["stock",] for replica in front.replicas) == 3


def test_pip_installs_over_tls_while_a_replica_is_down(front, tmp_path):
    front.publish("demo")
    for _ in range(4):
        front.http.get("simple/")
    for replica in front.replicas:
        assert 'route="simple"' in replica.http.get("metrics").text
    front.replicas[0].process.kill()
    time.sleep(2)
    python = make_environment(tmp_path / "env")
    url = front.url.replace("://", f"://__token__:{front.replicas[0].token}@") + "simple/"
    env = {"PIP_INDEX_URL": url, "PIP_CERT": front.certificate, "PIP_RETRIES": 0}
    env["REQUESTS_CA_BUNDLE"] = front.certificate  # If the machine sets it, it beats PIP_CERT.
    run(program("pip"), "--python", python, "install", "demo", env=env)
    run(python, "-c", "import demo")
