"""Each command on a project's page, run as written, gets the file that the page promised.

PROMISE_SEEDS=500 tries that many random projects.
"""

import os
import platform
import shlex
import sys
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

from tests.client_plugin.environments import Environment, drives_installers
from tests.index_server.web.conftest import cells_for, promise, text, visit
from tests.index_server.web.histories import MUSL, OLD, random_history, tier_of
from tests.support.programs import program, run
from tests.support.wheels import BUILD_TAGS

pytestmark = drives_installers

SEEDS = int(os.environ.get("PROMISE_SEEDS", "24"))
TIERS = list(BUILD_TAGS)
INSTALLERS = {"pip": "pip", "uv": "uv pip"}


@pytest.fixture(scope="module")
def site(overlays):
    """`pages` are as seen from wheels.test."""
    made = [random_history(overlays, overlays.upstream, seed) for seed in range(SEEDS)]
    overlays.histories = {history.name: history for history in made}
    overlays.pages = {
        name: visit(overlays.http, f"project/{name}/", host="wheels.test")
        for name in overlays.histories
    }
    return overlays


@pytest.fixture
def shell(site, tmp_path, monkeypatch):
    """A new user's, with an empty environment, who has done as the page says about the token."""
    monkeypatch.delenv("NETRC")
    environment = Environment.create(tmp_path / "env", "pip", {})
    pip = environment.python.with_name("pip")
    pip.write_text(f'#!/bin/sh\nexec {shlex.quote(str(environment.python))} -m pip "$@"\n')
    pip.chmod(0o755)
    variables = {
        "PATH": f"{pip.parent}:{Path(program('uv')).parent}:/usr/bin:/bin",
        "HOME": tmp_path,
        "VIRTUAL_ENV": tmp_path / "env",
        "TIERWHEEL_TOKEN": site.token,
        # No resolver knows wheels.test, so the index is its own proxy.
        "http_proxy": site.url,
        "no_proxy": "",
        "NO_PROXY": "",
    }

    def call(command, env=None, **options):
        return run("sh", "-c", command, env=variables | (env or {}), cwd=tmp_path, **options)

    call(
        text(
            next(page for page in site.pages.values() if page.select(".access")),
            ".access .terminal code",
        )
    )
    call.site_packages = environment.site
    return call


def named_in(cell):
    return [link["href"].partition("#")[2] for link in cell.select("a")] if cell else []


def cell_of(page, tier, python=sys.version_info[:3], system="Linux x86-64, glibc", version=None):
    """This host's by default. A tier with no column of its own fares as the one below it."""
    glibc = tuple(map(int, platform.libc_ver()[1].split(".")))
    cells = cells_for(page, python, system, glibc if version is None else version)
    return cells.get(tier) or cells.get("baseline") or cells.get("any")


def command_on(page):
    """Its words before the requirement. Empty where the page has none."""
    return text(page, "#install > .command code").rpartition(" ")[0]


def from_the_table(site, tier):
    """The options for the index URL under the table."""
    (url,) = {text(page, "#wheels .url") for page in site.pages.values()} - {""}
    return f"--index-url {url.replace('TIER', tier)} --trusted-host wheels.test"


def install(shell, words, names, **options):
    """All in one command, which takes a twentieth of the time. Returns where each came from."""
    shell(" ".join([words, *(f"{name}==1.0" for name in names)]), **options)
    return {name: (shell.site_packages / name / "from").read_text() for name in names}


def good_files(history, tier):
    """Those that this host can use from that tier's view, by none of the product's rules."""
    details = history.index.http.get(f"api/v1/projects/{history.name}").json()
    ours = [f["filename"] for f in details["files"] if not (f["yanked"] or f["deleted"])]
    return [
        name
        for name in [*ours, *(path.name for path in history.stock)]
        if TIERS.index(tier_of(name) or "baseline") <= TIERS.index(tier)
        and (name.endswith(".tar.gz") or not parse_wheel_filename(name)[3].isdisjoint(sys_tags()))
        and platform.python_version() in SpecifierSet(history.requires_python)
    ]


@pytest.mark.parametrize("installer", INSTALLERS)
@pytest.mark.parametrize("tier", ["baseline", "avx2", "avx512"])
def test_pip_and_uv_get_the_file_in_the_table_and_no_yanked_one_beside_a_good_one(
    site, shell, installer, tier
):
    words = f"{INSTALLERS[installer]} install {from_the_table(site, tier)}"
    named = {name: named_in(cell_of(page, tier)) for name, page in site.pages.items()}
    got = install(shell, words, list(filter(named.get, named)))
    assert got
    for name, history in site.histories.items():
        assert named[name] == ([got[name]] if name in got else []), name
        if good := good_files(history, tier):
            assert got.get(name) in good, name
        elif name in got:
            assert "yanked" in text(cell_of(site.pages[name], tier), "small"), name

    unserved = [name for name in named if name not in got]
    if installer == "uv":  # The page says where it goes by the lower bound alone.
        unserved = [name for name in unserved if "uv heeds" not in site.pages[name].text]
    for name in unserved if installer == "uv" else unserved[:1]:
        failure = shell(f"{words} {name}==1.0", check=False)
        assert "No matching distribution" in failure.stderr or "No solution" in failure.stderr


def is_promised_here(page):
    """Whether the hosts that the command's promise names are this one's row."""
    cell = cell_of(page, "baseline")
    row = text(cell.parent, "th") if cell else ""
    said = text(page, '#install a[href="#wheels"]')
    return said.replace(",", "").lower() == row.replace(",", "").lower()


@pytest.mark.parametrize("installer", INSTALLERS)
def test_the_pip_command_gets_the_file_that_it_promises(site, shell, installer):
    pages = {name: page for name, page in site.pages.items() if command_on(page).startswith("pip")}
    (words,) = set(map(command_on, pages.values()))
    named = {name: named_in(cell_of(page, "baseline")) for name, page in pages.items()}
    words = words.replace("pip", INSTALLERS[installer], 1)
    got = install(shell, words, list(filter(named.get, named)))
    assert got == {name: files[0] for name, files in named.items() if files}
    promised = {name: promise(page)[1] for name, page in pages.items() if is_promised_here(page)}
    assert promised
    assert promised.items() <= got.items()


@pytest.mark.parametrize("tier", ["baseline", "avx512"])
def test_the_tierwheel_command_gets_the_file_that_it_promises(site, shell, tier):
    pages = {n: page for n, page in site.pages.items() if command_on(page).startswith("tierwheel")}
    (words,) = set(map(command_on, pages.values()))
    cells = {name: cell_of(page, tier) for name, page in pages.items()}
    yanked = [name for name, cell in cells.items() if cell and "if pinned" in cell.text]
    served = [name for name, cell in cells.items() if named_in(cell) and name not in yanked]
    env = {"TIERWHEEL_TIER": tier, "NETRC": "/dev/null"}
    got = install(shell, words, served, env=env)
    for name in served:
        if better := text(cells[name], "small").partition("outranks ")[2]:
            assert got[name].split("-")[2][1:] == better.replace(" r", "_r0"), name
        else:
            assert [got[name]] == named_in(cells[name]), name
    promised = {name: promise(page)[1] for name, page in pages.items() if is_promised_here(page)}
    runnable = {
        name: file
        for name, file in promised.items()
        if TIERS.index(tier_of(file) or "baseline") <= TIERS.index(tier)
    }
    assert runnable or tier == "baseline"
    assert runnable.items() <= got.items()
    for name in yanked[:1]:
        assert shell(f"{words} {name}==1.0", env=env, check=False).returncode == 1


@pytest.mark.parametrize(
    ("tier", "python", "tag", "system", "version"),
    [
        ("avx2", (3, 10, 0), OLD, "Linux x86-64, glibc", (2, 17)),
        ("avx2", (3, 13, 0), MUSL, "Linux x86-64, musl", (1, 2)),
        ("baseline", (3, 12, 0), "macosx_14_0_arm64", "macOS Apple silicon, version", (14,)),
        ("baseline", (3, 9, 0), "win_amd64", "Windows x86-64", ()),
    ],
)
def test_other_systems_get_the_file_in_their_cell(
    site, shell, tmp_path, tier, python, tag, system, version
):
    cells = {name: cell_of(p, tier, python, system, version) for name, p in site.pages.items()}
    named = {name: files[0] for name, cell in cells.items() if (files := named_in(cell))}
    host = f"--python-version {'.'.join(map(str, python))} --platform {tag}"
    pins = " ".join(f"{name}==1.0" for name in named)
    shell(f"pip download --no-deps -d got {host} {from_the_table(site, tier)} {pins}")
    assert {path.name for path in (tmp_path / "got").iterdir()} == set(named.values())
