from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest

from tests.builder.building.conftest import own_folders, project  # noqa: F401
from tests.support.servers import start_http, start_index
from tests.support.wheels import sha256_of


class PublicIndex:
    """A folder of files on loopback, which is both pip's index and the upstream."""

    def __init__(self, root, url):
        self.root, self.url = root, url

    def folder(self, name="demo"):
        (self.root / name).mkdir(exist_ok=True)
        return self.root / name

    def marker_for(self, sdist):
        return {"source": sdist.name, "source_sha256": sha256_of(sdist)}


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def public(tmp_path, monkeypatch, own_folders):  # noqa: F811
    (root := tmp_path / "public").mkdir()
    with start_http(partial(Quiet, directory=root)) as url:
        monkeypatch.setenv("PIP_NO_INDEX", "0")
        monkeypatch.setenv("PIP_INDEX_URL", url)
        yield PublicIndex(root, url)


@pytest.fixture
def index(tmp_path, public, monkeypatch):
    with start_index(
        tmp_path / "store", "--upstream", public.url, "--upstream-ttl", "0"
    ) as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running
