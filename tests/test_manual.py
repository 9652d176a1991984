"""The manual's links lead somewhere, and it names every option."""

import re

import pytest

from tests.support.programs import ROOT
from tierwheel import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SUBCOMMANDS = {"token": ["create", "list", "revoke"], "store": ["verify", "gc", "copy", "import"]}


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
    assert page == PAGES[0] or f"docs/{page.name}" in PAGES[0].read_text()


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_option_is_in_the_manual(command, capsys):
    for subcommand in SUBCOMMANDS.get(command, [None]):
        with pytest.raises(SystemExit):
            cli.main([command, *filter(None, [subcommand]), "--help"])
    usages = " ".join(re.findall(r"usage:.*?\n\n", capsys.readouterr().out, re.DOTALL))
    manual = "".join(page.read_text() for page in PAGES)
    assert [flag for flag in re.findall(r"--[a-z-]+", usages) if flag not in manual] == []
