"""How an install's arguments and files are read."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pip._internal.req.req_file import preprocess

from client_plugin.installers.arguments import Arguments
from client_plugin.installers.requirements import read_request
from tierwheel.requirements import logical_lines


@given(
    st.lists(st.sampled_from(["a", "b==1", " ", "\t", "#", "\\", "\n", "\r\n", "${PATH}", "${_}"]))
)
def test_lines_are_joined_and_stripped_as_pip_does(pieces):
    text = "".join(pieces)
    assert list(logical_lines(text)) == list(preprocess(text))


@pytest.mark.parametrize(
    "typed", ["-r a.txt", "-ra.txt", "-Ur a.txt", "--requirement=a.txt", "--requirements a.txt"]
)
def test_every_spelling_of_an_option_is_understood(typed):
    arguments = Arguments(["--pre", *typed.split(), "--only-binary", "numpy", "demo"])
    assert (arguments.values("requirement"), arguments.requirements) == (["a.txt"], ["demo"])
    assert arguments.value("prefix") is None


def test_abbreviations_count_as_they_do_in_pip():
    arguments = Arguments(["--constr", "c.txt", "--dry", "--targ=here"])
    assert arguments.typed == {"constraint": ["c.txt"], "dry-run": ["1"], "target": ["here"]}


def test_files_on_the_web_include_their_neighbours_and_a_cycle_ends(tmp_path):
    web = {
        "https://example.com/a/main.txt": b"-c ../pins.txt\ndemo\n-r main.txt\n",
        "https://example.com/pins.txt": b"demo==1 --hash sha256:AB --hash='sha256:cd'\n",
    }
    request = read_request(Arguments(["-r", "https://example.com/a/main.txt"]), web.get, tmp_path)
    wanted = [(line.text, line.hashes, line.is_constraint) for line in request.wanted]
    assert wanted == [("demo==1", {"sha256:ab", "sha256:cd"}, True), ("demo", set(), False)]
    assert request.requires_hashes


@pytest.mark.parametrize(
    ("typed", "needs_index"),
    [
        ("zope.interface>=6 demo[fast]", True),
        (".", False),
        ("demo-1.0-py3-none-any.whl", False),
        ("demo-1.0.tar.gz", False),
        ("demo@https://example.com/x", False),
        ("-e project", False),
        ("-f wheels demo", False),
        ("--group dev", False),
    ],
)
def test_pip_may_be_stopped_only_where_it_has_no_other_source(tmp_path, typed, needs_index):
    assert read_request(Arguments(typed.split()), None, tmp_path).needs_index == needs_index
