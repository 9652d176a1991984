"""Starts real servers on loopback."""

import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import ThreadingHTTPServer
from pathlib import Path

import httpx2

from tests.support.programs import TIERWHEEL, tierwheel


@dataclass
class RunningIndex:
    url: str
    token: str
    store: str
    process: subprocess.Popen
    log: Path
    # Sends the token, and takes paths from the index's root.
    http: httpx2.Client

    @property
    def env(self):
        return {"TIERWHEEL_INDEX": self.url, "TIERWHEEL_TOKEN": self.token}

    def view(self, tier=None):
        """The URL, token included, that a plain installer takes."""
        root = self.url.replace("://", f"://__token__:{self.token}@")
        return f"{root}{tier}/simple/" if tier else f"{root}simple/"

    def upload(self, *paths):
        with ExitStack() as stack:
            files = [("content", stack.enter_context(path.open("rb"))) for path in paths]
            response = self.http.post("api/v1/publish", files=files)
        assert response.is_success, response.text

    def stop(self):
        self.process.terminate()
        self.process.wait()


def create_token(store, name, scope="admin", *options):
    return tierwheel(
        "token", "create", name, "--scope", scope, "--store", store, *options
    ).stdout.strip()


@contextmanager
def start_index(store, *options, token=None, port=0):
    """Run `tierwheel serve`, with a new admin token unless one is given."""
    token = create_token(store, "tests") if token is None else token
    command = [*TIERWHEEL, "serve", "--store", str(store), "--port", str(port), *map(str, options)]
    with (
        tempfile.NamedTemporaryFile("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
    ):
        try:
            # The URL is printed once the socket is listening.
            url = process.stdout.readline().strip()
            assert url, Path(log.name).read_text()
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            with httpx2.Client(base_url=url, headers=headers, timeout=120) as http:
                yield RunningIndex(url, token, str(store), process, Path(log.name), http)
        finally:
            process.terminate()


@contextmanager
def start_http(handler):
    """Serve with one of http.server's handlers, and yield the root URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
