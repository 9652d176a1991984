"""A program or a keyring that never answers holds no command up, and netrc is pip's."""

import sys
import threading
from types import SimpleNamespace

import pytest

from tierwheel.errors import UsageError
from tierwheel.http import credentials
from tierwheel.python import interpreter


@pytest.fixture
def silent_program(tmp_path):
    path = tmp_path / "keyring"
    path.write_text("#!/bin/sh\nexec /bin/sleep 600\n")
    path.chmod(0o755)
    return path


def test_an_interpreter_that_never_answers_is_named(monkeypatch, silent_program):
    monkeypatch.setattr(interpreter, "ANSWER_SECONDS", 0.1)
    with pytest.raises(UsageError, match=str(silent_program)):
        interpreter.Interpreter(silent_program).learn_layout()


def test_a_keyring_that_never_answers_is_given_up(monkeypatch, capsys):
    locked = SimpleNamespace(get_credential=lambda *_: threading.Event().wait())
    monkeypatch.setitem(sys.modules, "keyring", locked)
    monkeypatch.setattr(credentials, "KEYRING_SECONDS", 0.1)
    assert credentials.keyring_login("https://wheels.example.com/") is None
    assert "keyring" in capsys.readouterr().err


def test_dot_netrc_comes_before_underscore_netrc(monkeypatch, tmp_path):
    monkeypatch.delenv("NETRC")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("_netrc", ".netrc"):
        (tmp_path / name).write_text(f"machine example.com login me password in{name}\n")
        assert credentials.netrc_login("example.com") == ("me", f"in{name}")
