"""The manual's links lead somewhere, and it names every option."""

import re

import pytest

from tests.support.programs import ROOT
from tierwheel import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_of(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())


def test_the_readme_links_to_every_page():
    assert len(PAGES) > 1
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= {path for path, _ in links_of(PAGES[0])}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in links_of(page):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def options_of(capsys, *command):
    """From its --help, and from that of each subcommand."""
    with pytest.raises(SystemExit):
        cli.main([*command, "--help"])
    text = capsys.readouterr().out
    # An option's entry is indented by two spaces, and two more end its spellings.
    entries = re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE)
    options = set(re.findall(r"(?<!\S)--[a-z0-9-]+", " ".join(entries)))
    assert "--help" in options, text
    for choices in re.findall(r"^  \{(.+)\}$", text, re.MULTILINE):
        for subcommand in choices.split(","):
            options |= options_of(capsys, *command, subcommand)
    return options


def test_options_are_found_beside_short_forms_and_in_subcommands(capsys):
    assert "--jobs" in options_of(capsys, "build")
    assert "--grace" in options_of(capsys, "store")


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_option_is_in_the_manual(command, capsys):
    manual = set(re.findall(r"--[a-z0-9-]+", " ".join(page.read_text() for page in PAGES)))
    assert options_of(capsys, command) - manual == set()
