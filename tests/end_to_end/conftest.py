import ssl
import subprocess
import time
from contextlib import suppress

import httpx2
import pytest

from tests.support.programs import ROOT, program, run, tierwheel
from tests.support.s3 import free_ports
from tests.support.servers import start_index
from tests.support.wheels import make_wheel, sha256_of


class Front:
    def __init__(self, folder, replicas):
        (port,) = free_ports(1)
        self.folder, self.replicas, self.url = folder, replicas, f"https://127.0.0.1:{port}/"
        self.certificate = folder / "fullchain.pem"
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -keyout privkey.pem"
        request += " -addext basicConstraints=CA:FALSE"  # uv refuses a CA's own as a server's.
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
    """deploy/nginx.conf, with real TLS, in front of two replicas."""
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
