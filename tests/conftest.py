import os

import pytest
from hypothesis import settings

from tests.support.servers import start_index

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

OUTSIDE_SETTINGS = ("PIP_", "UV_", "TIERWHEEL_", "AWS_", "TWINE_", "POETRY_", "PDM_")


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


@pytest.fixture
def index(tmp_path):
    """A real `tierwheel serve` on an empty folder store, with an admin token."""
    with start_index(tmp_path / "store") as running:
        yield running
