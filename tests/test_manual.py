"""The manual's links lead somewhere, and its command reference is the parsers' own."""

import re

import pytest

from tests.support import command_reference
from tests.support.programs import ROOT

CONTENTS = ROOT / "docs" / "README.md"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())


def test_the_contents_link_to_every_page():
    linked = {(CONTENTS.parent / path).resolve() for path, _ in links_of(CONTENTS)}
    assert linked == set(PAGES[1:]) - {CONTENTS}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for path, anchor in links_of(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_command_reference_is_not_stale():
    assert command_reference.PAGE.read_text() == command_reference.text(), "run `make docs`"


def test_the_command_reference_has_short_forms_and_subcommands():
    text = command_reference.text()
    assert "| `-j, --jobs N` |" in text
    assert "| `--grace TIME` |" in text.partition("### tierwheel store gc")[2]


def test_a_shared_option_is_described_once_and_named_by_each_command_that_takes_it():
    text = command_reference.text()
    sections = {each.partition("\n")[0]: each for each in text.split("\n## ")}
    assert text.count("| `--token TOKEN` |") == 1
    assert "`--token`" in sections["tierwheel publish"]
    assert "`--token`" not in sections["tierwheel detect"]
    # To `token` it means something else.
    assert sections["tierwheel token"].count("| `--index URL` |") == 1
