"""What Tierwheel knows of pip is what pip itself says."""

import ast
import os
import sys

import pytest

from tests.support import downloads
from tests.support.programs import make_environment, run
from tierwheel.python.interpreter import Interpreter
from tierwheel.python.pip_settings import pypi_url, read_pip_settings, user_file

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("chosen", ["", "missing.conf", "chosen.conf", os.devnull])
def test_settings_are_those_that_pip_lists(tmp_path, monkeypatch, chosen):
    places = {
        "system": "etc/pip/pip.conf",
        "legacy": ".pip/pip.conf",
        "user": "config/pip/pip.conf",
        "chosen": "chosen.conf",
    }
    for name, place in places.items():
        (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / place).write_text(f"[global]\ntest_{name} = 1\ntest-winner = {name}\n")
    for name, value in {"HOME": "", "XDG_CONFIG_HOME": "config", "XDG_CONFIG_DIRS": "etc"}.items():
        monkeypatch.setenv(name, str(tmp_path / value))
    monkeypatch.setenv("PIP_CONFIG_FILE", chosen and str(tmp_path / chosen))
    listed = run(sys.executable, "-m", "pip", "config", "list").stdout.splitlines()
    pairs = (line.removeprefix("global.").split("=", 1) for line in listed)
    pips = {key: ast.literal_eval(value) for key, value in pairs if key.startswith("test-")}
    ours = {key: value for key, value in read_pip_settings().items() if key.startswith("test-")}
    assert ours == pips
    assert ("test-user" in ours) == (chosen in ("", "missing.conf"))


def test_a_missing_chosen_file_is_not_made_since_it_would_hide_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "missing.conf"))
    usual = tmp_path / "pip" / "pip.conf"
    usual.parent.mkdir()
    usual.touch()
    assert user_file() == usual


def test_the_newest_pip_gives_its_default_index_in_the_same_place():
    script = "from pip._internal.models.index import PyPI; print(PyPI.simple_url)"
    assert run(downloads.tool("pip") / "python", "-c", script).stdout.split() == [pypi_url()]


def test_an_environment_without_pip_is_lent_one_that_sees_only_that_environment(tmp_path):
    assert run(*Interpreter(make_environment(tmp_path)).pip, "freeze", "--all").stdout == ""
