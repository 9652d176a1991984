"""The command that saves a token for pip and uv, in real shells."""

import netrc

import pytest

from tests.index_server.web.conftest import visit
from tests.support.programs import ROOT, program, run

HOST, TOKEN = "wheels.example.com", "tw_0123abcd"
OTHER = "machine other.test login me password mine"


@pytest.fixture
def command(client):
    return visit(client, "/", host=HOST).select_one(".access .terminal code").text


@pytest.fixture(params=["sh", "bash"])
def save(request, command, tmp_path):
    def call(token, **variables):
        env = {"HOME": tmp_path, "NETRC": "", "TIERWHEEL_TOKEN": token or ""} | variables
        unset = "unset TIERWHEEL_TOKEN; " if token is None else ""
        return run(program(request.param), "-c", unset + command, env=env, check=False).returncode

    return call


def test_the_guide_has_the_pages_command(command):
    assert command in (ROOT / "docs/guides/fleet.md").read_text()


@pytest.mark.parametrize("token", [None, "", " \n", "error: not a token"])
def test_with_no_token_it_fails_and_writes_nothing(save, tmp_path, token):
    assert save(token) != 0
    assert not (tmp_path / ".netrc").exists()


@pytest.mark.parametrize(
    "before",
    [
        OTHER,
        f"{OTHER}\r\n",
        f"{OTHER}\n# the last line",
        f"{OTHER}\nmacdef init\ncd pub",
        f"{OTHER}\ndefault login anonymous password none\n",
        f"machine {HOST} login me password old\n{OTHER}\n",
        f"{OTHER}\nmachine {HOST} login __token__ password \n",
    ],
)
def test_other_logins_are_kept_and_a_second_run_changes_nothing(save, tmp_path, before):
    (file := tmp_path / ".netrc").write_bytes(before.encode())
    assert save(f" {TOKEN}\r\n") == 0
    saved = file.read_bytes()
    assert (save(TOKEN), file.read_bytes()) == (0, saved)
    assert saved.startswith(before.encode())
    assert file.stat().st_mode & 0o777 == 0o600
    hosts = netrc.netrc(file).hosts
    assert (hosts[HOST][2], hosts["other.test"][2]) == (TOKEN, "mine")


def test_the_latest_token_counts_in_the_file_that_pip_reads(save, tmp_path):
    file = tmp_path / "my netrc"
    for token in (TOKEN, "tw_99", TOKEN):
        assert save(token, NETRC=file) == 0
        assert netrc.netrc(file).hosts[HOST][2] == token
