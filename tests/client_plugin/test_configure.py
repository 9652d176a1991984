"""`configure`, and the edits that it makes to other programs' files."""

import configparser
import json
import os
import pty
import subprocess
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from client_plugin.configuring.edits import set_line, take_back
from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.programs import TIERWHEEL, program, refusal, run, tierwheel

pytestmark = pytest.mark.slow

PIP_CONF = (
    "# Mine\r\n[global]\r\ntimeout = 60\r\nindex_url = file:///old\r\n[list]\r\nformat = json"
)
UV_TOML = '# Mine\nlink-mode = "copy"\n\n[pip]  # uv pip\nstrict = true\n'
NETRC = "machine example.com login me password mine"


class Home:
    def __init__(self, folder):
        self.folder = folder
        self.pip, self.uv = folder / "pip.conf", folder / "uv" / "uv.toml"
        self.netrc, self.config = folder / "netrc", folder / "tierwheel" / "config.toml"
        self.env = {"XDG_CONFIG_HOME": folder, "PIP_CONFIG_FILE": self.pip, "NETRC": self.netrc}
        # This machine's own pip settings must not bring an index in.
        self.env["XDG_CONFIG_DIRS"] = folder / "none"
        self.uv.parent.mkdir(parents=True)

    def fill(self):
        for path, text in [(self.pip, PIP_CONF), (self.uv, UV_TOML), (self.netrc, NETRC)]:
            path.write_bytes(text.encode())

    def configure(self, *args, env=None):
        return tierwheel("configure", *args, env=self.env | (env or {}))

    def others_files(self):
        return {
            path: path.read_bytes() for path in (self.pip, self.uv, self.netrc) if path.exists()
        }


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def test_the_index_and_token_are_saved_privately_beside_other_settings(home, stocked):
    home.config.parent.mkdir()
    home.config.write_text('\ufeff# Mine\nstore = "here"\nINDEX = "http://old"')
    result = home.configure(env=stocked.env)
    assert stocked.token not in result.stdout + result.stderr
    assert home.config.stat().st_mode & 0o077 == 0
    saved = tomllib.loads(home.config.read_text("utf-8-sig"))
    assert saved == {"store": "here", "index": stocked.url, "token": stocked.token}
    assert json.loads(tierwheel("doctor", "--json", env=home.env).stdout)["index"]["token"]
    assert home.others_files() == {}


def test_on_a_terminal_it_asks_for_the_token(home, stocked):
    ours, theirs = pty.openpty()
    env = os.environ | {name: str(value) for name, value in home.env.items()}
    command = [*TIERWHEEL, "configure", "--index", stocked.url]
    with subprocess.Popen(
        command, env=env, stdin=theirs, stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        assert process.stderr.read(9) == b"Token for"
        os.write(ours, f"{stocked.token}\n".encode())
        assert process.wait() == 0
    os.close(ours)
    os.close(theirs)
    assert stocked.token in home.config.read_text()


def test_a_wrong_token_is_not_saved(home, stocked):
    env = home.env | stocked.env | {"TIERWHEEL_TOKEN": "tw_" + "0" * 40}
    assert "TIERWHEEL_TOKEN" in refusal("configure", "--pip", env=env)
    assert not home.config.exists()


def test_a_mistyped_index_does_not_cost_the_saved_token(home, stocked, dead_url):
    home.configure(env=stocked.env)
    saved = home.config.read_bytes()
    refusal("configure", "--index", dead_url, env=home.env | {"PIP_RETRIES": 0})
    assert home.config.read_bytes() == saved


def test_the_saved_token_is_not_sent_to_another_index(home, stocked, dead_url):
    result = home.configure("--index", dead_url, env={"TIERWHEEL_TOKEN": stocked.token})
    assert dead_url in result.stderr
    assert "TIERWHEEL_TOKEN" in refusal("run", "--index", stocked.url, "true", env=home.env)


@needs_linux_x86_64
def test_plain_pip_and_uv_pip_then_install_the_tier(home, stocked, environment_with):
    environment = environment_with("pip")
    home.fill()
    home.configure("--pip", "--uv", "--tier=avx2", env=stocked.env)
    from_the_file = home.env | {"PIP_INDEX_URL": ""}
    run(environment.python, "-m", "pip", "install", "demo", env=from_the_file)
    run(program("uv"), "pip", "install", "-p", environment.python, "other", env=home.env)
    assert (environment.tier_of("demo"), environment.tier_of("other")) == ("avx2", "avx2")
    assert stocked.token not in home.pip.read_text() + home.uv.read_text()
    assert home.netrc.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("had_files", [True, False])
def test_undo_restores_every_byte_after_any_number_of_runs(home, stocked, had_files):
    if had_files:
        home.fill()
    before = home.others_files()
    home.configure("--pip", "--tier=avx2", env=stocked.env)
    home.configure("--uv", "--tier=baseline")
    assert all("/baseline/simple/" in path.read_text() for path in (home.pip, home.uv))
    assert home.netrc.read_text().count(stocked.token) == 1
    home.configure("--undo")
    assert home.others_files() == before
    home.configure("--undo")
    assert home.others_files() == before


def test_undo_keeps_what_the_user_has_added_since(home, stocked):
    home.configure("--pip", env=stocked.env)
    home.pip.write_text(home.pip.read_text() + "timeout = 5\n")
    home.configure("--undo")
    assert home.pip.read_text() == "[global]\ntimeout = 5\n"


def test_settings_that_can_still_win_are_named(home, stocked):
    home.pip.write_text("[install]\nextra-index-url = file:///other\n")
    home.uv.write_text('[[index]]\nurl = "file:///other"\n')
    warnings = home.configure("--pip", "--uv", env=stocked.env).stderr
    assert "pip's `extra-index-url`" in warnings
    assert f"`index` in {home.uv}" in warnings


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("uv", "pip = { strict = true }\n"),
        ("uv", "[pip\n"),
        ("pip", "timeout = 5\n"),
        ("netrc", "machine 127.0.0.1 login me password mine\n"),
        ("netrc", "nonsense\n"),
    ],
)
def test_a_file_that_cannot_be_edited_stops_every_edit(home, stocked, file, text):
    getattr(home, file).write_text(text)
    before = home.others_files()
    result = tierwheel("configure", "--pip", "--uv", env=home.env | stocked.env, check=False)
    assert result.returncode != 0
    assert str(getattr(home, file)) in result.stderr
    assert (home.others_files(), home.config.exists()) == (before, False)


INI_LINES = ["[global]", "[install]", "", "# note", "a = 1", "b:\n  x\n  y", "index-url =\n  old"]


@given(
    st.lists(st.sampled_from(INI_LINES), unique=True),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_an_edit_changes_one_value_and_is_taken_back_exactly(lines, newline, ends_with_newline):
    def parse(text):
        parser = configparser.RawConfigParser()
        parser.read_string(text)
        return {(s, key): value for s in parser.sections() for key, value in parser.items(s)}

    text = ("\n".join(["[list]", *lines]) + "\n" * ends_with_newline).replace("\n", newline)
    edited, edit = set_line(text, "global", "index-url", "index-url = new")
    assert parse(edited) == parse(text) | {("global", "index-url"): "new"}
    assert take_back(edited, edit) == text
