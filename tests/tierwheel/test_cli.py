import re
import sys

import pytest

from tests.support.programs import refusal, run, tierwheel
from tierwheel import __version__, cli
from tierwheel.console import printable


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_commands_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command, "--help"])
    assert f"tierwheel {command}" in capsys.readouterr().out.partition("example:")[2]


def test_help_lists_each_command_once_under_its_job():
    text = tierwheel("--help").stdout
    assert re.findall(r"(?m)^  (\w+) ", text) == list(cli.COMMANDS)
    assert "\nSpeed up an application:\n  optimize " in text


def test_bad_usage_is_one_line_and_exit_code_2():
    assert "optimize" in refusal("bild", exit_code=2)
    assert "tierwheel publish --help" in refusal("publish", exit_code=2)


def test_the_version_is_printed():
    assert tierwheel("--version").stdout == f"tierwheel {__version__}\n"


def test_messages_hide_tokens_and_disarm_control_characters():
    text = f"tw_{'ab' * 32} at https://me:p@ss@host/path \x1b[2J"
    assert printable(text) == "**** at https://****@host/path \ufffd[2J"


def test_a_users_own_modules_do_not_stand_in_for_tierwheels(tmp_path):
    for name in ("builder", "client_plugin", "index_server"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    for command in ("build", "detect", "token"):
        assert "usage:" in tierwheel(command, "--help", env={"PYTHONPATH": tmp_path}).stdout


def test_a_command_leaves_the_import_path_and_the_decoders_as_they_were(tmp_path):
    (tmp_path / "client_plugin.py").write_text("raise SystemExit('the wrong module')")
    (tmp_path / "brotli.py").write_text("print('loaded')")
    script = """
import sys, tierwheel.cli
before = list(sys.path)
assert tierwheel.cli.main(["url", "--index", "https://index.invalid"]) == 0
import tierwheel.http.session
assert sys.path == before
print("asked")
import brotli
"""
    assert run(sys.executable, "-c", script, cwd=tmp_path).stdout.split()[1:] == ["asked", "loaded"]
