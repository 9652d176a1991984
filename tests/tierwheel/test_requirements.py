"""The reader of requirements files that `install` and `status` share."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tierwheel.errors import TierwheelError
from tierwheel.requirements import Line, read_lines


def lines(files, first="r.txt", encoding="utf-8"):
    return list(read_lines([(first, False)], lambda name: files[name].encode(encoding)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_are_read_as_people_save_them(encoding):
    saved = ["--pre", "", "My_Lib[fast] >= 1 \\", "  --hash=SHA256:AB  # why", "./vendor/a.whl"]
    assert lines({"r.txt": "\r\n".join(saved)}, encoding=encoding) == [
        Line("--pre", "r.txt, line 1"),
        Line("My_Lib[fast] >= 1", "r.txt, line 3", frozenset({"sha256:ab"})),
        Line("./vendor/a.whl", "r.txt, line 5"),
    ]


@pytest.mark.parametrize(
    ("include", "name", "is_constraint"),
    [
        ("-r more.txt", "sub/more.txt", False),
        ("-rmore.txt", "sub/more.txt", False),
        ("--pre --requirem=../more.txt", "more.txt", False),
        ('--constraint "my limits.txt"', "sub/my limits.txt", True),
        ("-c file:///etc/my%20limits.txt", "/etc/my limits.txt", True),
        ("-c https://example.com/c.txt", "https://example.com/c.txt", True),
    ],
)
def test_an_included_file_is_found_as_pip_finds_it(include, name, is_constraint):
    found = lines({"sub/r.txt": include, name: "demo"}, "sub/r.txt")
    assert found == [Line("demo", f"{name}, line 1", is_constraint=is_constraint)]


def test_a_file_on_the_web_includes_its_neighbours_and_a_circle_ends():
    site = {"http://h/a/r.txt": "one\n-r ../b.txt", "http://h/b.txt": "-r a/r.txt\ntwo"}
    assert [line.text for line in lines(site, "http://h/a/r.txt")] == ["one", "two"]


@pytest.mark.parametrize("option", ["--require-hashes", "--requirements-from-script x", "-e ./a-r"])
def test_other_options_include_nothing(option):
    assert [line.text for line in lines({"r.txt": option})] == [option]


@pytest.mark.parametrize("include", ["-r", "-r 'open", "-c http://[", "-r a\0b"])
def test_a_broken_include_names_its_line(include):
    with pytest.raises(TierwheelError, match=r"r\.txt, line 2"):
        lines({"r.txt": f"\n{include}"})


def test_files_that_include_without_end_are_refused():
    with pytest.raises(TierwheelError, match="without end"):
        list(read_lines([("r.txt", False)], lambda _: b"-r deeper/r.txt"))


@given(st.lists(st.sampled_from([*"\n \\#'\"=[\0", "-r", "-c", "a", "file:", "http://", "--hash"])))
def test_any_text_gives_lines_or_one_clear_error(pieces):
    texts = iter(["".join(pieces).encode()])
    with suppress(TierwheelError):
        assert all(line.text for line in read_lines([("r", False)], lambda _: next(texts, b"")))
