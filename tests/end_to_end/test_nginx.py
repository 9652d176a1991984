"""deploy/nginx.conf, with real TLS, in front of two replicas."""

import ssl
import subprocess
import time
from contextlib import suppress

import httpx2
import pytest

from tests.support.programs import ROOT, make_environment, program, run, tierwheel
from tests.support.s3 import free_ports
from tests.support.servers import create_token, start_index
from tests.support.wheels import make_wheel, sha256_of

pytestmark = pytest.mark.slow


class Front:
    def __init__(self, folder, replicas):
        (port,) = free_ports(1)
        self.folder, self.replicas, self.url = folder, replicas, f"https://127.0.0.1:{port}/"
        self.certificate = folder / "fullchain.pem"
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -keyout privkey.pem"
        name = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", self.certificate]
        run(program("openssl"), *request.split(), *name, cwd=folder)
        site = (ROOT / "deploy" / "nginx.conf").read_text()
        for theirs, ours in {
            "127.0.0.1:8080": replicas[0].http.base_url.netloc.decode(),
            "127.0.0.1:8081": replicas[1].http.base_url.netloc.decode(),
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/tierwheel": str(folder),
            "/var/cache": str(folder),
            "/var/log/nginx": str(folder),
        }.items():
            assert theirs in site
            site = site.replace(theirs, ours)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}\n"
            f"http {{ access_log off; {' '.join(f'{kind}_temp_path tmp;' for kind in kinds)}\n"
            f"{site}}}"
        )
        trust = ssl.create_default_context(cafile=self.certificate)
        self.http = httpx2.Client(base_url=self.url, verify=trust, auth=("", replicas[0].token))

    def publish(self, name):
        wheel = make_wheel(self.folder, name, tag="py3-none-any")
        env = {"TIERWHEEL_TOKEN": self.replicas[0].token, "SSL_CERT_FILE": self.certificate}
        tierwheel("publish", wheel, "--index", self.url, env=env)
        return wheel, f"files/{name}/{sha256_of(wheel)}/{wheel.name}"


@pytest.fixture
def front(index, tmp_path):
    with start_index(index.store, token=index.token) as second:
        front = Front(tmp_path, [index, second])
        command = [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(command) as nginx, front.http:
            try:
                while nginx.poll() is None:
                    with suppress(httpx2.ConnectError):
                        front.http.get("readyz").raise_for_status()
                        break
                    time.sleep(0.05)
                yield front
            finally:
                nginx.terminate()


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
