import os
import signal
import uuid

import pytest
from hypothesis import settings

from tests.support.issuer import start_issuer
from tests.support.s3 import BUCKET, start_s3
from tests.support.servers import start_index

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

OUTSIDE_SETTINGS = ("PIP_", "UV_", "TIERWHEEL_", "AWS_", "TWINE_", "POETRY_", "PDM_")
# Or a test that runs in CI would ask the real service for an identity.
OUTSIDE_SETTINGS += ("ACTIONS_ID_TOKEN_", "GITHUB_ACTIONS", "GITLAB_CI", "BUILDKITE", "CIRCLECI")


@pytest.fixture(scope="session", autouse=True)
def isolated_settings(tmp_path_factory):
    """Keep the developer's indexes, credentials and caches out of every test and its children."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(OUTSIDE_SETTINGS) or name in ("VIRTUAL_ENV", "CONDA_PREFIX"):
                patch.delenv(name)
        for name, value in {
            "XDG_CONFIG_HOME": home / "config",
            "XDG_CACHE_HOME": home / "cache",
            "NETRC": home / "netrc",
            "TIERWHEEL_PORT": "0",
            "PIP_INDEX_URL": (home / "no-index").as_uri(),
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
            "UV_NO_SYSTEM_CONFIG": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, str(value))
        yield


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with start_s3(tmp_path_factory.mktemp("s3")) as settings:
        yield settings


@pytest.fixture
def s3_location(s3_server, monkeypatch):
    """An unused place in a real bucket, which this test and its children can reach."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def location(request, tmp_path):
    """Runs a test on each kind of store."""
    if request.param == "s3":
        return request.getfixturevalue("s3_location")
    return str(tmp_path / "the store")


@pytest.fixture
def index(tmp_path):
    """A real `tierwheel serve` on an empty folder store, with an admin token."""
    with start_index(tmp_path / "store") as running:
        yield running


@pytest.fixture
def issuer():
    with start_issuer() as running:
        yield running
