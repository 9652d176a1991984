"""Each kind of lock, written by its real tool, is pointed at our wheel and away again."""

import json
import re
import shlex
import shutil

import pytest

from tests.builder.releasing.team import PYTHON, printed_commands, write_package
from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.downloads import tool
from tests.support.multi import make_multi
from tests.support.programs import make_environment, run
from tests.support.servers import create_token
from tests.support.wheels import make_release, make_sdist, make_wheel
from tierwheel.locks.reading import read_lock

pytestmark = [pytest.mark.slow, needs_linux_x86_64]

SETTINGS = """\
[[tool.uv.index]]
url = "URL"
default = true
[tool.poetry]
package-mode = false
[[tool.poetry.source]]
name = "ours"
url = "URL"
[tool.pdm]
distribution = false
[[tool.pdm.source]]
name = "pypi"
url = "URL"
"""
DYNAMIC = """
def prepare_metadata_for_build_editable(folder, config_settings=None):
    (info := Path(folder, "own-1.0.dist-info")).mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\\nName: own\\nVersion: 1.0\\n")
    return info.name
prepare_metadata_for_build_wheel = prepare_metadata_for_build_editable
"""
COMPILE = "uv pip compile pyproject.toml --generate-hashes"
AS_ON_WINDOWS = "| sed '1s/^/\\xef\\xbb\\xbf/; s/$/\\r/'"
ONLY_LOCKS = shutil.ignore_patterns(".venv", "*.toml")
# The lock's name, what writes it, and what installs from it.
LOCKS = {
    "uv": ("uv.lock", "uv lock", "uv sync --locked"),
    "uv's pylock": ("pylock.toml", "uv export -o pylock.toml", "pip install -r pylock.toml"),
    "pip's pylock": (
        "pylock.toml",
        "pip lock --index-url URL demo other",
        "pip install -r pylock.toml",
    ),
    "uv's hashes": (
        "requirements.txt",
        f"{COMPILE} {AS_ON_WINDOWS} > requirements.txt",
        "uv pip install -r requirements.txt",
    ),
    "included hashes": (
        "requirements.txt",
        f"{COMPILE} --no-header > base.txt; echo '-r base.txt' > requirements.txt",
        "pip install --index-url URL -r requirements.txt",
    ),
    "poetry": ("poetry.lock", "poetry lock", "poetry install"),
    "poetry 1": ("poetry.lock", "poetry lock", "poetry install"),
    "pdm": ("pdm.lock", "pdm lock", "pdm sync"),
}
TOOLS = {"poetry": "poetry", "poetry 1": "poetry<2", "pdm": "pdm[locked]"}


@pytest.fixture
def project(team):
    """It needs `demo` and `other`. Returns what moves them: our wheels, and a newer `other`."""
    for name in ("demo", "other"):
        make_wheel(team.upstream.root / name, name)
        make_sdist(team.upstream.root / name, name)
        team.list_upstream(name)
    (team.root / "pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={PYTHON}.*"\n'
        f'dependencies = ["demo", "other"]\n{SETTINGS.replace("URL", team.url)}'
    )
    python, programs = make_environment(team.root / ".venv"), team.folder / "bin"
    (programs / "pip").write_text(f'#!/bin/sh\nexec {tool("pip")}/pip --python {python} "$@"\n')
    (programs / "pip").chmod(0o755)
    team.env |= {"UV_PYTHON": python, "VIRTUAL_ENV": python.parents[1], "HOME": team.folder}
    team.env |= {"PDM_CHECK_UPDATE": "false", "PDM_PYTHON": python, "XDG_CACHE_HOME": team.folder}

    def publish():
        make_wheel(team.upstream.root / "other", "other", "2.0")
        team.list_upstream("other")
        team.index.http.put("api/v1/projects/demo/overlay", json={"enabled": True})
        parts = make_release(team.folder / "dist", tiers=["baseline", "avx2"])
        team.index.upload(*parts, make_multi(parts))

    return publish


def installed(team):
    return run(team.root / ".venv/bin/python", "-c", "import demo; print(demo.TIER)").stdout.strip()


@pytest.mark.parametrize("kind", LOCKS)
def test_a_lock_follows_a_release_and_a_rollback(team, project, kind):
    name, write, install = (each.replace("URL", team.url) for each in LOCKS[kind])
    if kind in TOOLS:
        program = kind.split()[0]
        (team.folder / "bin" / program).symlink_to(tool(TOOLS[kind]) / program)
    if kind == "poetry 1":
        settings, own = team.root / "pyproject.toml", "package-mode = false\n"
        needs = f'dependencies = {{ python = "~{PYTHON}", demo = "*", other = "*" }}\n'
        settings.write_text(settings.read_text().replace(own, own + needs))
    team.types(f"{write} && {install}")
    (team.root / "tierwheel.toml").write_text(f'lock = "{name}"\n[[package]]\nsource = "demo"\n')
    lock, check = team.root / name, f"tierwheel check --strict --lock {name}"
    before = lock.read_bytes()
    project()
    team.types(check, exit_code=1)
    [gap, *_] = json.loads(team.types("tierwheel status --json", exit_code=1).stdout)["gaps"]
    assert (gap["problem"], shlex.split(gap["command"])[1]) == ("old lock", "release")
    team.types("tierwheel release --step lock --dry-run", exit_code=1)
    assert lock.read_bytes() == before

    for command, tier in [("release --step lock", "multi"), ("rollback demo --reason x", "stock")]:
        for printed in printed_commands(team.types(f"tierwheel {command}")):
            if "hashes" in kind:  # A host whose lock allows no file of the index gets none.
                other = shutil.copytree(team.root, team.folder / tier, ignore=ONLY_LOCKS)
                for file in other.iterdir():
                    file.write_bytes(
                        re.sub(rb"sha256:\w{8}", b"sha256:00000000", file.read_bytes())
                    )
                assert "00000000" in team.types(f"! {printed}", cwd=other).stderr
            team.types(printed)
        assert installed(team) == tier
        team.types(f"uv pip uninstall demo && {install}")
        assert installed(team) == tier
        team.types(check)
        team.types("tierwheel release --step lock --dry-run")
        assert {str(p) for p in read_lock(str(lock)).packages} - {"app 1"} == {
            "demo 1.0",
            "other 1.0",
        }
    if "hashes" in kind:
        assert lock.read_bytes() == before


def test_a_project_that_uses_another_index_is_told_how_to_use_ours(team, project):
    settings = team.root / "pyproject.toml"
    settings.write_text(settings.read_text().replace(team.url, team.upstream.url))
    team.types("uv lock")
    (team.root / "tierwheel.toml").write_text('lock = "uv.lock"\n[[package]]\nsource = "demo"\n')
    project()
    refusal = team.types("tierwheel release app", exit_code=1, cwd=team.folder).stderr
    team.types(refusal.partition("run: ")[2], cwd=team.folder)
    team.types("tierwheel release --step lock --dry-run")
    assert "other 1.0" in map(str, read_lock(str(team.root / "uv.lock")).packages)
    team.types("uv sync --locked")
    assert installed(team) == "multi"


def test_an_exclude_newer_leaves_the_lock_as_it_is_until_it_is_lifted_as_told(team, project):
    def list_as_old(name):
        page = team.upstream.root / name / "index.html"
        page.write_text(page.read_text().replace("<a ", '<a data-upload-time="2020-01-01T00:00Z" '))

    settings, limit = team.root / "pyproject.toml", '[tool.uv]\nexclude-newer = "2021-01-01"\n'
    text = settings.read_text().replace(', "other"', "")
    settings.write_text(text + limit)
    list_as_old("demo")
    team.types("uv lock")
    (team.root / "tierwheel.toml").write_text('lock = "uv.lock"\n[[package]]\nsource = "demo"\n')
    before = (team.root / "uv.lock").read_bytes()
    project()
    refusal = team.types("tierwheel release --step lock", exit_code=1).stderr
    assert (team.root / "uv.lock").read_bytes() == before
    [(line, again)] = re.findall(r"(exclude-newer-package = {.*}).*run: (.*)", refusal)
    settings.write_text(text + limit + line)
    team.types(again)
    team.types("uv sync --locked")
    assert installed(team) == "multi"


def test_a_lock_in_which_another_version_would_move_stays_as_it_is(team, project):
    team.types("uv lock")
    (team.root / "tierwheel.toml").write_text('lock = "uv.lock"\n[[package]]\nsource = "demo"\n')
    before, settings = (team.root / "uv.lock").read_bytes(), team.root / "pyproject.toml"
    project()
    settings.write_text(settings.read_text().replace('"other"', '"other>=2"'))
    team.types("tierwheel release --step lock", exit_code=1)
    assert (team.root / "uv.lock").read_bytes() == before


def test_a_package_that_uv_builds_while_it_locks_never_sees_a_token_that_can_write(team, project):
    own = write_package(team.root / "own", "own")
    spy = f"open({str(team.folder / 'seen')!r}, 'a').write(Path(os.environ['NETRC']).read_text())"
    (own / "backend.py").write_text(f"import os\nfrom pathlib import Path\n{spy}\n{DYNAMIC}")
    text = (own / "pyproject.toml").read_text().replace('version = "1.0"', 'dynamic = ["version"]')
    (own / "pyproject.toml").write_text(text)
    team.types("uv add --no-sync ./own")
    (team.root / "tierwheel.toml").write_text('lock = "uv.lock"\n[[package]]\nsource = "demo"\n')
    project()
    reader = create_token(team.index.store, "reader", "read")
    for login, exit_code in [("", 1), (f"machine 127.0.0.1 login me password {reader}", 0)]:
        (team.folder / "own-netrc").write_text(login)
        (team.folder / "seen").write_text("")
        variables = {"NETRC": team.folder / "own-netrc", "UV_NO_CACHE": "1"}
        team.types("tierwheel release --step lock", exit_code, **variables)
        assert team.index.token not in (team.folder / "seen").read_text()
    assert reader in (team.folder / "seen").read_text()
