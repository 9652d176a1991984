"""Runs the commands of the client's manual, a section at a time, as a new user would."""

import os
import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.client_plugin.environments import Environment, drives_installers
from tests.support import downloads
from tests.support.cpus import host_tier
from tests.support.multi import make_multi
from tests.support.programs import ROOT, program, run
from tests.support.wheels import make_release
from tierwheel.tiers import TIERS

pytestmark = drives_installers

PAGES = (
    *(f"guides/{name}" for name in ("fleet", "troubleshooting")),
    *(f"reference/{name}" for name in ("tiers", "installing", "lock-files")),
)
NOT_RUN = "# Not run by the tests"
# A block in one of these languages is a file that the section's commands use.
FILES = {"toml": "pyproject.toml", "bash": "entrypoint.sh"}


def read_sections():
    """The blocks of each section that has commands to run, as (language, text)."""
    sections = {}
    for page in PAGES:
        for section in (ROOT / "docs" / f"{page}.md").read_text().split("\n## ")[1:]:
            blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", section)
            blocks = [block for block in blocks if not block[1].startswith(NOT_RUN)]
            if any(language == "sh" for language, _ in blocks):
                sections[section.partition("\n")[0]] = blocks
    return sections


SECTIONS = read_sections()


@pytest.fixture(scope="module", autouse=True)
def annoy(stocked, tmp_path_factory):
    """Stand-ins with every tier, so that each host has its own. `apart` has no multi wheel."""
    tiers, folder = [tier.name for tier in TIERS], tmp_path_factory.mktemp("annoy")
    parts = make_release(folder, "annoy", "1.17.3", tiers)
    stocked.upload(*parts, make_multi(parts))
    stocked.upload(*make_release(folder, "apart", "1.17.3", tiers))


class Reader:
    """Someone in a new folder and a new home, with `.venv` active."""

    def __init__(self, folder, index):
        self.folder, self.index = folder, index
        self.environment = Environment.create(folder / ".venv", "pip", {})
        own = self.environment.python.parent
        (own / "pip").write_text('#!/bin/sh\nexec python -m pip "$@"\n')
        (own / "pip").chmod(0o755)
        tools = [Path(sys.executable).parent, Path(program("uv")).parent]
        # In the file, where `configure` can replace it. The variable would beat that.
        (folder / "pip.conf").write_text(f"[global]\nindex-url = {os.environ['PIP_INDEX_URL']}\n")
        self.variables = index.env | {
            "HOME": folder,
            "NETRC": folder / ".netrc",
            "XDG_CONFIG_HOME": folder / ".config",
            "XDG_CONFIG_DIRS": folder / "none",
            "PIP_CONFIG_FILE": folder / "pip.conf",
            "PIP_INDEX_URL": "",
            "VIRTUAL_ENV": own.parent,
            "PATH": os.pathsep.join(map(str, [own, *tools, os.environ["PATH"]])),
        }

    def follow(self, *blocks):
        for language, text in blocks:
            text = text.replace("https://wheels.example.com", self.index.url.rstrip("/"))
            text = text.replace("wheels.example.com", urlsplit(self.index.url).hostname)
            if language in FILES:
                (self.folder / FILES[language]).write_text(text)
            elif language == "sh":
                run("bash", "-eo", "pipefail", "-c", text, env=self.variables, cwd=self.folder)


@pytest.fixture
def reader(tmp_path, stocked):
    return Reader(tmp_path, stocked)


@pytest.mark.parametrize("title", sorted(SECTIONS.keys() - {"Without a multi wheel"}))
def test_a_section_runs_and_what_it_installs_has_the_right_tier(reader, title):
    commands = "".join(text for language, text in SECTIONS[title] if language == "sh")
    if title == "Lock files":
        reader.follow(*SECTIONS["Give hosts a token"], ("sh", "pip uninstall -y annoy"))
    reader.follow(*SECTIONS[title])
    if "install" in commands or "uv sync" in commands:
        is_multi = (
            re.search("--multi|uv sync|pylock|com/simple/", commands) or host_tier() == "baseline"
        )
        assert reader.environment.tier_of("annoy") == ("multi" if is_multi else host_tier())


def test_with_no_multi_wheel_poetry_keeps_the_hosts_tier(reader):
    (reader.environment.python.parent / "poetry").symlink_to(downloads.tool("poetry") / "poetry")
    project = SECTIONS["Lock files"][0][1].replace("annoy", "apart").replace("default = true", "")
    project = project.replace("[[tool.uv.index]]", '[[tool.poetry.source]]\nname = "wheels"')
    reader.follow(("toml", project), ("sh", "tierwheel run -- poetry install --no-root"))
    reader.follow(*SECTIONS["Without a multi wheel"])
    reader.follow(("sh", "poetry run true; tierwheel check --lock poetry.lock"))
    assert reader.environment.tier_of("apart") == host_tier()


def test_with_no_multi_wheel_a_uv_project_runs_the_hosts_tier_and_its_lock_never_changes(reader):
    (_, project), lock_and_sync = SECTIONS["Lock files"]
    reader.follow(*SECTIONS["Give hosts a token"])
    reader.follow(("toml", project.replace("annoy", "apart")), lock_and_sync)
    locked = (reader.folder / "uv.lock").read_bytes()
    reader.follow(*SECTIONS["Without a multi wheel"])
    assert reader.environment.tier_of("apart") == host_tier()
    pointed = "tierwheel configure --uv\nuv run true\ntierwheel run -- sh -c 'uv sync; uv run true'"
    reader.follow(("sh", pointed), ("sh", "tierwheel check --lock uv.lock"))
    assert reader.environment.tier_of("apart") == host_tier()
    assert (reader.folder / "uv.lock").read_bytes() == locked


def test_the_table_of_tiers_is_the_products():
    rows = (ROOT / "docs/reference/tiers.md").read_text().splitlines()
    for tier in TIERS:
        [row] = [row for row in rows if row.startswith(f"| `{tier}` |")]
        facts = [", ".join(tier.added_features), f"-march={tier.march}`", tier.msvc_flag or ""]
        assert all(fact in row for fact in facts)
        assert row.endswith("| yes |") == tier.built_by_default
