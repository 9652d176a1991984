"""Each command on a project's page, run as written, gets the wheel that the page promised."""

import platform
import random
import shlex
import sys
from collections import defaultdict
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from tests.client_plugin.environments import Environment, drives_installers
from tests.index_server.web.conftest import cells_for, text, visit
from tests.support.multi import make_multi
from tests.support.programs import program, run
from tests.support.servers import start_http, start_index
from tests.support.wheels import BUILD_TAGS, PYTHON, make_sdist, make_wheel

pytestmark = drives_installers

OWN, ABI3 = f"{PYTHON}-{PYTHON}", "cp39-abi3"
OLD, NEW, MUSL = "manylinux_2_17_x86_64", "manylinux_2_28_x86_64", "musllinux_1_2_x86_64"
PYTHONS = [OWN, OWN, ABI3, "cp39.cp310-none", "py3-none"]
PLATFORMS = [OLD, OLD, NEW, f"{OLD}.{MUSL}", f"{OLD}.{NEW}"]
ELSEWHERE = [f"{ABI3}-macosx_10_9_universal2", f"{ABI3}-win_amd64", "py3-none-any"]
# The cases that pages once got wrong: each build's tag, then what is yanked and deleted.
KNOWN = [
    ({"stock": f"{OWN}-{NEW}", "1baseline": f"{OWN}-{OLD}", "3avx2": f"{OWN}-{OLD}"}, [], []),
    ({"1baseline": f"{OWN}-{OLD}", "3avx2": f"{ABI3}-{OLD}"}, [], []),
    ({"1baseline": f"{ABI3}-{OLD}", "3avx2": f"{OWN}-{NEW}"}, [], []),
    ({"3avx2": f"{OWN}-{OLD}"}, [], []),
    (dict.fromkeys(["1baseline", "3avx2", "4avx512"], f"{OWN}-{OLD}"), ["1baseline"], ["3avx2"]),
    (dict.fromkeys(["1baseline", "3avx2", "3avx2_r02"], f"{OWN}-{OLD}"), ["3avx2_r02"], []),
    (dict.fromkeys(["1baseline", "3avx2", "1multi"], f"{ABI3}-{OLD}.{MUSL}"), [], []),
    ({"sdist": "", "1baseline": f"{OWN}-{OLD}", "3avx2": f"{ABI3}-{OLD}"}, ["1baseline"], []),
]
RANDOM_RELEASES = 14
BACKEND = {
    "pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'b'\nbackend-path = ['.']\n",
}


def random_release(seed):
    chance = random.Random(seed)
    builds = ["stock", "1baseline", "1baseline_r02", "2sse4", "3avx2", "3avx2_r02", "4avx512"]
    tags = {
        build: f"{chance.choice(PYTHONS)}-{chance.choice(PLATFORMS)}"
        for build in sorted(chance.sample(builds, 5), key=builds.index)
    }
    ours = [build for build in tags if build != "stock"]
    *yanked, deleted = chance.sample(ours, 3)
    return tags | {"other": chance.choice(ELSEWHERE)}, yanked[seed % 3 :], [deleted] * (seed % 2)


def make_file(folder, name, build, tag, earlier):
    """What it installs holds the name of the file that it came from."""
    if build == "sdist":
        wheel = make_wheel(folder / "inner", name, files={f"{name}/from": f"{name}-1.0.tar.gz"})
        backend = (
            "def build_wheel(folder, *_, **__):\n"
            f"    open(folder + '/{wheel.name}', 'wb').write({wheel.read_bytes()!r})\n"
            f"    return {wheel.name!r}\n"
        )
        return make_sdist(folder, name, files=BACKEND | {"b.py": backend})
    if build == "1multi":
        return make_multi(earlier, tag=tag, files={f"{name}/from": f"{name}-1.0-1multi-{tag}.whl"})
    tier = next((tier for tier, start in BUILD_TAGS.items() if build.startswith(start)), None)
    build = build if tier else ""
    filename = "-".join(filter(None, [name, "1.0", build, tag])) + ".whl"
    return make_wheel(
        folder, name, tier=tier, build=build, tag=tag, files={f"{name}/from": filename}
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Overlays on an upstream that has the stock wheels. `pages` are as seen from wheels.test."""
    folder = tmp_path_factory.mktemp("promises")

    class Upstream(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with (
        start_http(partial(Upstream, directory=folder / "upstream")) as upstream,
        start_index(folder / "store", "--upstream", upstream) as index,
    ):
        index.pages = {}
        releases = [*KNOWN, *map(random_release, range(RANDOM_RELEASES))]
        for number, (tags, yanked, deleted) in enumerate(releases):
            name, ours = f"p{number}", {}
            for build, tag in tags.items():
                if build[0].isdigit():
                    ours[build] = make_file(folder, name, build, tag, list(ours.values()))
                else:
                    make_file(folder / "upstream" / name, name, build, tag, [])
            project = f"api/v1/projects/{name}"
            index.http.put(f"{project}/overlay", json={"enabled": True}).raise_for_status()
            index.upload(*ours.values())
            for action, builds in {"yank": yanked, "delete": deleted}.items():
                for build in builds:
                    address, body = f"{project}/releases/1.0/{action}", {"file": ours[build].name}
                    index.http.post(address, json=body).raise_for_status()
            index.pages[name] = visit(index.http, f"project/{name}/", host="wheels.test")
        yield index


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

    call(text(site.pages["p0"], ".access .terminal code"))
    call.site_packages = environment.site
    return call


def command_on(page, label):
    """Its words before the requirement, the requirement, and all that is said of it."""
    for block in page.select("#install .command"):
        if text(block, "strong") == label and block.select(".terminal"):
            return *text(block, ".terminal code").rsplit(" ", 1), text(block, "p")
    return None


def promised(cell):
    """The files that a cell names, with what it calls each."""
    links = cell.select("a") if cell else []
    return {link["href"].partition("#")[2]: link.text for link in links}


def installed(shell):
    return {path.parent.name: path.read_text() for path in shell.site_packages.glob("p*/from")}


def this_host(page):
    glibc = tuple(map(int, platform.libc_ver()[1].split(".")))
    return cells_for(page, sys.version_info[:2], "Linux x86-64, glibc", glibc)


def run_together(shell, site, label, cell_on, in_place_of_pip="", **options):
    """Runs the pages' commands as one, which takes a twentieth of the time. Returns the cells.

    Of those that are promised nothing, the first is run, and must fail.
    """
    groups, cells = defaultdict(list), {}
    for name, page in site.pages.items():
        if command := command_on(page, label):
            groups[command[0], bool(promised(cell_on(page)))].append(command[1])
            cells |= {name: cell_on(page)} if promised(cell_on(page)) else {}
    for (words, succeeds), requirements in sorted(groups.items()):
        words = words.replace("pip install", in_place_of_pip) if in_place_of_pip else words
        if succeeds:
            # Some cells promise a yanked file, which `tierwheel install` keeps only if told to.
            words = words.replace("tierwheel install", "tierwheel install --allow-withdrawn")
            shell(" ".join([words, *requirements]), **options)
        else:
            failure = shell(f"{words} {requirements[0]}", check=False, **options)
            assert "No matching distribution" in failure.stderr or "No solution" in failure.stderr
    assert len(cells) >= 3
    return cells


@pytest.mark.parametrize(
    ("label", "tier"),
    [
        ("With pip", "baseline"),
        ("With uv", "baseline"),
        *((f"For {tier}", tier) for tier in ("sse4", "avx2", "avx512")),
    ],
)
def test_pip_and_uv_get_the_wheel_in_this_hosts_cell(site, shell, label, tier):
    cells = run_together(shell, site, label, lambda page: this_host(page).get(tier))
    got = installed(shell)
    assert got.keys() == cells.keys()
    for name, filename in got.items():
        files, said = promised(cells[name]), command_on(site.pages[name], label)[2]
        assert filename in files, name
        assert files[filename] in said, name
        if "Yanked" in text(site.pages[name].find(id=filename).parent, "summary"):
            assert f"the yanked {files[filename]} build" in said, name


@pytest.mark.parametrize("tier", ["baseline", "avx2"])
def test_tierwheel_also_gets_the_wheels_that_installers_pass_over(site, shell, tier):
    cells = run_together(
        shell,
        site,
        "With Tierwheel",
        lambda page: this_host(page).get(tier),
        env={"TIERWHEEL_TIER": tier, "NETRC": "/dev/null"},
    )
    got, passed_over = installed(shell), 0
    for name, cell in cells.items():
        _, outranks, best = text(cell, "small").partition("outranks ")
        passed_over += bool(outranks)
        if outranks:
            assert got[name].split("-")[2][1:] == best.replace(" r", "_r0"), name
        else:
            assert got[name] in promised(cell), name
    assert passed_over


@pytest.mark.parametrize(
    ("label", "python", "tag", "system", "version"),
    [
        ("For avx2", "3.10", OLD, "Linux x86-64, glibc", (2, 17)),
        ("For avx2", "3.13", MUSL, "Linux x86-64, musl", (1, 2)),
        ("With pip", "3.12", "macosx_14_0_arm64", "macOS Apple silicon, version", (14,)),
        ("With pip", "3.9", "win_amd64", "Windows x86-64", ()),
    ],
)
def test_other_systems_get_the_wheel_in_their_cell(
    site, shell, tmp_path, label, python, tag, system, version
):
    def cell_on(page):
        cells = cells_for(page, tuple(map(int, python.split("."))), system, version)
        return cells.get("avx2" if "avx2" in label else "baseline")

    download = f"pip download --no-deps -d got --python-version {python} --platform {tag}"
    cells = run_together(shell, site, label, cell_on, download)
    first_named = {next(iter(promised(cell))) for cell in cells.values()}
    assert {path.name for path in (tmp_path / "got").iterdir()} == first_named
