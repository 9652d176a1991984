"""Starts each server on one core and on loopback, with its own use of the network turned off."""

import base64
import gzip
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

from tests.support.downloads import tool
from tests.support.programs import TIERWHEEL, run
from tests.support.s3 import free_ports
from tests.support.servers import create_token
from tests.support.wheels import sha256_of

SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
PEERS = {
    "pypiserver": ("pypiserver[cache]", "gunicorn", "passlib"),
    "devpi": ("devpi-server",),
    "pypiron": ("pypiron",),
}


@dataclass
class Server:
    name: str
    process: subprocess.Popen
    simple: str
    uploads_to: str | None = None
    credentials: tuple[str, str] | None = None
    # Only Tierwheel is made to check a token on reads.
    is_private: bool = False

    def __post_init__(self):
        self.http = httpx2.Client(auth=self.credentials if self.is_private else None, timeout=120)

    @property
    def headers(self):
        basic = base64.b64encode(":".join(self.credentials or ()).encode()).decode()
        return {"Authorization": f"Basic {basic}"} if self.is_private else {}

    @property
    def index_url(self):
        login = f"{':'.join(self.credentials)}@" if self.is_private else ""
        return self.simple.replace("://", f"://{login}")

    def peak_memory(self):
        """In MiB."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 1024

    def upload(self, wheel):
        """As twine does."""
        name, version = wheel.name.split("-")[:2]
        form = {
            ":action": "file_upload",
            "protocol_version": "1",
            "metadata_version": "2.1",
            "filetype": "bdist_wheel",
            "name": name,
            "version": version,
            "sha256_digest": sha256_of(wheel),
        }
        files = {"content": (wheel.name, wheel.read_bytes())}
        response = self.http.post(self.uploads_to, data=form, files=files, auth=self.credentials)
        assert response.is_success, f"{self.name}: {response.text}"


@contextmanager
def _listening(command, port, log, env=None, core=SERVER_CORE):
    pinned = ["taskset", "--cpu-list", str(core), *map(str, command)]
    environment = os.environ | (env or {})
    with (
        log.open("a") as output,
        subprocess.Popen(pinned, stdout=output, stderr=output, env=environment) as process,
    ):
        try:
            while not _accepts(port):
                assert process.poll() is None, log.read_text()
                time.sleep(0.005)
            yield process
        finally:
            process.terminate()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def tierwheel(folder, name, store, token=None, core=SERVER_CORE, workers=1, options=()):
    """With its defaults: private, and with the access log on. Several workers get both cores."""
    core = core if workers == 1 else f"{SERVER_CORE},{CLIENT_CORE}"
    (port,) = free_ports(1)
    token = token or create_token(store, "benchmark")
    command = [*TIERWHEEL, "serve", "--store", store, "--port", port, "--workers", workers]
    command += options
    root = f"http://127.0.0.1:{port}"
    with _listening(command, port, folder / "tierwheel.log", core=core) as process:
        yield Server(name, process, f"{root}/avx512/simple/", f"{root}/legacy/", ("x", token), True)


@contextmanager
def pypiserver(folder):
    (port,) = free_ports(1)
    (folder / "packages").mkdir()
    command = [tool(*PEERS["pypiserver"]) / "pypi-server", "run", folder / "packages"]
    command += ["-i", "127.0.0.1", "-p", port, "-a", ".", "-P", ".", "--disable-fallback"]
    command += ["--backend", "cached-dir", "--server", "gunicorn"]  # Its quickest set-up.
    root = f"http://127.0.0.1:{port}"
    with _listening(command, port, folder / "pypiserver.log") as process:
        yield Server("pypiserver", process, f"{root}/simple/", root)


@contextmanager
def devpi(folder):
    (port,) = free_ports(1)
    programs, data = tool(*PEERS["devpi"]), folder / "devpi"
    run(programs / "devpi-init", "--serverdir", data, "--no-root-pypi", "--root-passwd", "x")
    command = [programs / "devpi-server", "--serverdir", data, "--offline-mode"]
    command += ["--host", "127.0.0.1", "--port", port]
    root = f"http://127.0.0.1:{port}"
    with _listening(command, port, folder / "devpi.log") as process:
        # A session token, since devpi hashes a password slowly on purpose.
        login = httpx2.post(f"{root}/+login", json={"user": "root", "password": "x"}, timeout=60)
        credentials = ("root", login.json()["result"]["password"])
        httpx2.put(f"{root}/root/wheels", json={"bases": []}, auth=credentials).raise_for_status()
        yield Server(
            "devpi", process, f"{root}/root/wheels/+simple/", f"{root}/root/wheels/", credentials
        )


@contextmanager
def pypiron(folder):
    (port,) = free_ports(1)
    command = [tool(*PEERS["pypiron"]) / "pypiron", "serve", "--data-dir", folder / "pypiron"]
    command += ["--bind-addr", f"127.0.0.1:{port}", "--uploader-user", "ci", "--uploader-pass", "x"]
    command += ["--advisory-feed", "", "--malware-probe-secs", "0", "--node-region", "local"]
    root = f"http://127.0.0.1:{port}"
    with _listening(command, port, folder / "pypiron.log") as process:
        yield Server("pypiron", process, f"{root}/simple/", f"{root}/legacy/", ("ci", "x"))


def write_static(folder, source, wheels):
    """Tierwheel's own pages and files, as files on disk, for nginx and the ceiling."""
    for wheel in wheels:
        project = wheel.name.partition("-")[0]
        page = folder / "simple" / project / "index.html"
        if not page.exists():
            page.parent.mkdir(parents=True)
            page.write_bytes(source.http.get(f"{source.simple}{project}/").content)
            page.with_suffix(".html.gz").write_bytes(gzip.compress(page.read_bytes()))
        (place := folder / "files" / project / sha256_of(wheel)).mkdir(parents=True)
        shutil.copy(wheel, place)


@contextmanager
def nginx(static):
    (port,) = free_ports(1)
    temporary = " ".join(
        f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (static / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ access_log off; sendfile on; tcp_nopush on; gzip_static on; {temporary}\n"
        f"  server {{ listen 127.0.0.1:{port}; root .; }} }}\n"
    )
    command = ["nginx", "-p", static, "-c", "nginx.conf", "-e", "stderr"]
    with _listening(command, port, static / "nginx.log") as process:
        yield Server("nginx", process, f"http://127.0.0.1:{port}/simple/")


@contextmanager
def ceiling(static):
    (port,) = free_ports(1)
    command = [sys.executable, "-m", "uvicorn", f"{__package__}.ceiling:app", "--port", port]
    command += ["--no-access-log", "--no-proxy-headers", "--no-server-header", "--lifespan", "off"]
    with _listening(command, port, static / "ceiling.log", {"STATIC_ROOT": str(static)}) as process:
        yield Server("bare ASGI", process, f"http://127.0.0.1:{port}/simple/")
