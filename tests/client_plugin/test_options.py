"""Installers' options and settings mean to Tierwheel what they mean to the installer."""

import re
import sys
from datetime import UTC, datetime, timedelta

import pytest

from client_plugin.installers.arguments import Arguments
from client_plugin.installers.options import NAMES, PIP_NAMES, WITH_VALUE
from client_plugin.replacing.cutoff import parse_moment
from tests.client_plugin.environments import PIPS, drives_installers
from tests.support import downloads
from tests.support.programs import program, run, tierwheel
from tests.support.wheels import make_wheel

pytestmark = drives_installers


@pytest.mark.parametrize("tool", [*PIPS, "uv", "uv itself"])
def test_every_option_in_an_installers_help_is_known_and_so_is_its_value(tool):
    if tool in PIPS:
        known, command = PIP_NAMES, [downloads.tool(PIPS[tool]) / "python", "-m", "pip", "install"]
    else:
        known, command = NAMES, [program("uv"), *(["pip", "install"] if tool == "uv" else [])]
    text = run(*command, "--help", env={"COLUMNS": 1000}).stdout
    listed = re.findall(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)( <)?", text)
    assert len(listed) > 10
    assert [long for _, long, _ in listed if long not in known] == []
    for short, long, value in listed:
        assert (known[long] in WITH_VALUE, known[short or long]) == (bool(value), known[long]), long


def test_an_options_value_is_no_requirement_and_uvs_options_spoil_no_abbreviation():
    arguments = Arguments(["--refresh-package", "other", "--no-build", "--no-dep", "-qq", "demo"])
    assert arguments.requirements == ["demo"]
    assert list(arguments.typed) == ["refresh-package", "no-build", "no-deps", "quiet"]


def test_uvs_check_changes_nothing_and_fails_where_a_wheel_would_be_replaced(with_uv, wheels):
    with_uv.put(wheels["demo-baseline"])
    result = with_uv.install("avx2", "--check", "demo", check=False)
    assert (result.returncode, with_uv.tier_of("demo")) == (1, "baseline")
    assert "would become avx2" in result.stdout
    with_uv.install("baseline", "--check", "demo")


def test_only_deps_brings_the_dependencies_to_the_tier(environment_with, wheels):
    environment = environment_with("pip")
    environment.put(wheels["demo-baseline"])
    environment.install("avx2", "--only-deps", "app")
    assert environment.tier_of("demo") == "avx2"
    assert not (environment.site / "app").exists()


def test_no_proxy_env_keeps_every_request_from_the_proxy(environment_with, wheels, dead_url):
    environment = environment_with("pip")
    environment.put(wheels["demo-baseline"])
    proxied = {"http_proxy": dead_url, "no_proxy": "", "NO_PROXY": "", "PIP_RETRIES": "0"}
    environment.refusal("install", "demo", env=proxied)
    environment.install("avx2", "--no-proxy-env", "demo", env=proxied)
    assert environment.tier_of("demo") == "avx2"


@pytest.mark.parametrize("start", [[], ["sh", "-c", '"$@"', "sh"]], ids=["directly", "in a script"])
def test_run_points_uv_pip_at_the_tier_after_global_options(with_uv, start, dead_url):
    uv = ["uv", "--no-cache", "--color", "never", "pip", "install", "-p", with_uv.python, "demo"]
    path = f"{sys.prefix}/bin:/usr/bin:/bin"
    env = with_uv.variables | {"PATH": path, "UV_DEFAULT_INDEX": dead_url}
    tierwheel("run", "--tier", "avx2", "--", *start, *uv, env=env)
    assert with_uv.tier_of("demo") == "avx2"


@pytest.fixture(scope="module")
def cutoff(stocked, tmp_path_factory):
    """The time between the uploads of `dated` 1.0's baseline and avx2 wheels. 2.0 came last."""
    folder = tmp_path_factory.mktemp("dated")
    stocked.upload(make_wheel(folder, "dated", tier="baseline"))
    between = datetime.now(UTC).isoformat()
    stocked.upload(make_wheel(folder, "dated", tier="avx2"))
    stocked.upload(make_wheel(folder, "dated", "2.0", tier="avx2"))
    return between


@pytest.mark.parametrize(
    "setting",
    ["UV_CONSTRAINT", "UV_OVERRIDE", "constraint-dependencies", "override-dependencies"],
)
def test_uvs_unpinned_constraints_neither_stop_a_swap_nor_change_the_version(
    with_uv, cutoff, tmp_path, setting
):
    with_uv.install("baseline", "dated==1.0")
    (tmp_path / "loose.txt").write_text("dated>=1\n")
    if setting.islower():
        (tmp_path / "uv.toml").write_text(f'{setting} = ["dated>=1"]\n')
    env = {} if setting.islower() else {setting: "loose.txt"}
    result = with_uv.tierwheel("check", "--fix", "--tier", "avx2", env=env, cwd=tmp_path)
    assert "dated 1.0: avx2 (was baseline)" in result.stdout
    assert (with_uv.site / "dated-1.0.dist-info").is_dir()


@pytest.mark.parametrize(
    ("installer", "variable", "saved"),
    [
        ("pip", "PIP_UPLOADED_PRIOR_TO", ""),
        ("uv", "UV_EXCLUDE_NEWER", ""),
        ("uv", "UNREAD", '[pip]\nexclude-newer = "{}"'),
        ("uv", "UNREAD", 'exclude-newer-package.Dated = "{}"'),
    ],
)
def test_a_wheel_from_after_the_cutoff_is_left_and_the_date_is_named(
    environment_with, cutoff, tmp_path, installer, variable, saved
):
    environment = environment_with(installer)
    (tmp_path / "uv.toml").write_text(saved.format(cutoff))
    for command in (["install", "dated"], ["check", "--fix"]):
        options = {"env": {variable: cutoff}, "cwd": tmp_path}
        result = environment.tierwheel(*command, "--tier", "avx2", **options)
        assert re.search(f"3avx2.*{re.escape(cutoff)}", result.stderr)
        assert environment.tier_of("dated") == "baseline"


@pytest.mark.parametrize(
    ("text", "hours"), [("P3D", 72), ("PT5H", 5), ("1 week", 168), ("2 days 1 hour", 49)]
)
def test_a_cutoff_may_be_a_span(text, hours):
    now = datetime.now(UTC)
    assert parse_moment(text, now, whole_day=True) == now - timedelta(hours=hours)
