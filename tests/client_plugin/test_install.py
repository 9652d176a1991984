"""`install` with real installers and a real index."""

import json
import sys
import venv
from pathlib import Path

import packaging
import pytest
import urllib3

from tests.client_plugin.environments import drives_installers, tier_in
from tests.support.cpus import host_tier
from tests.support.programs import TIERWHEEL, make_environment, run, tierwheel
from tests.support.wheels import make_wheel
from tierwheel.python.finding import find_environment

pytestmark = drives_installers


def test_a_fresh_install_gets_the_hosts_tier_and_says_so(with_each_installer):
    expected = {"sse4": "baseline"}.get(host_tier(), host_tier())
    result = with_each_installer.tierwheel("install", "app")
    assert with_each_installer.tier_of("demo") == expected
    assert result.stdout.splitlines()[-1] == f"demo 1.0: {expected}"
    assert with_each_installer.variables["TIERWHEEL_TOKEN"] not in result.stdout + result.stderr


def test_one_environment_moves_between_tiers_and_nothing_else_is_reinstalled(
    with_each_installer, wheels
):
    environment = with_each_installer
    environment.put(*(wheels[key] for key in ("app", "plain", "demo-stock", "other-baseline")))
    untouched = {name: environment.stamp(name) for name in ("app", "plain", "other")}
    for was, tier in [("stock", "avx2"), ("avx2", "baseline"), ("baseline", "avx2")]:
        result = environment.install(tier, "app")
        assert environment.tier_of("demo") == tier
        assert f"demo 1.0: {tier} (was {was})" in result.stdout
    assert [path.name for path in environment.site.glob("demo/only_*")] == ["only_avx2.py"]
    assert not list(environment.site.glob("demo-*/direct_url.json"))
    untouched["demo"] = environment.stamp("demo")
    environment.install("avx2", "app")
    assert {name: environment.stamp(name) for name in untouched} == untouched


def test_a_tier_wins_over_a_stock_wheel_with_a_better_platform_tag(with_each_installer):
    result = with_each_installer.install("avx2", "outranked")
    assert with_each_installer.tier_of("outranked") == "avx2"
    assert "outranked 1.0: avx2 (was stock)" in result.stdout


def test_the_stock_wheel_replaces_one_above_the_host_where_there_is_no_baseline(with_uv, wheels):
    with_uv.put(wheels["outranked-avx2"])
    with_uv.install("baseline", "outranked")
    assert with_uv.tier_of("outranked") == "stock"


def test_extras_bring_their_packages_in_and_no_deps_keeps_them_out(with_uv, wheels):
    with_uv.put(*(wheels[key] for key in ("app", "plain", "demo-baseline", "other-baseline")))
    with_uv.install("avx2", "--no-deps", "app[more]")
    assert (with_uv.tier_of("demo"), with_uv.tier_of("other")) == ("baseline", "baseline")
    with_uv.install("avx2", "App[More]")
    assert (with_uv.tier_of("demo"), with_uv.tier_of("other")) == ("avx2", "avx2")


def test_the_dependencies_of_a_local_file_are_retiered_and_the_file_is_kept(with_pip_or_uv, wheels):
    with_pip_or_uv.put(wheels["other-baseline"])
    with_pip_or_uv.install("avx2", f"{wheels['app']}[more]", wheels["demo-baseline"])
    assert with_pip_or_uv.tier_of("other") == "avx2"
    assert with_pip_or_uv.tier_of("demo") == "baseline"


def test_a_dependency_group_is_retiered(with_pip_or_uv, wheels, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[dependency-groups]\nfast = ["demo"]\n')
    with_pip_or_uv.put(wheels["demo-stock"])
    with_pip_or_uv.install("avx2", "--group", "fast", cwd=tmp_path)
    assert with_pip_or_uv.tier_of("demo") == "avx2"


def test_an_unrelated_package_above_the_tier_is_named_and_left(with_uv, wheels):
    with_uv.put(wheels["other-avx512"])
    result = with_uv.install("baseline", "demo")
    assert "other 1.0" in result.stderr
    assert with_uv.tier_of("other") == "avx512"


def test_a_requested_package_that_must_stay_above_the_tier_is_a_failure(with_uv, tmp_path):
    with_uv.put(make_wheel(tmp_path, "demo", "0.9", "avx512"))
    line = with_uv.refusal("install", "--tier", "baseline", "demo")
    assert ("demo 0.9" in line, with_uv.tier_of("demo")) == (True, "avx512")


def test_a_dry_run_tells_of_the_replacement_and_makes_none(with_each_installer, wheels):
    with_each_installer.put(wheels["demo-stock"])
    result = with_each_installer.install("avx2", "--dry-run", "demo")
    assert "demo 1.0: stock (would become avx2)" in result.stdout
    assert with_each_installer.tier_of("demo") == "stock"


def test_a_report_on_standard_output_stays_json(environment_with):
    result = environment_with("pip").install("avx2", "-q", "--report", "-", "demo")
    assert "3avx2" in json.loads(result.stdout)["install"][0]["download_info"]["url"]


def test_a_target_folder_is_retiered_and_keeps_its_other_packages(with_each_installer, tmp_path):
    target = tmp_path / "my target"
    with_each_installer.install("baseline", "--target", target, "demo", "other")
    with_each_installer.install("avx2", "-t", target.name, "demo", cwd=tmp_path)
    assert (tier_in(target, "demo"), tier_in(target, "other")) == ("avx2", "baseline")
    assert sorted(path.name for path in target.glob("shared/*.py")) == ["demo.py", "other.py"]
    assert [path.name for path in target.glob("demo/only_*")] == ["only_avx2.py"]
    assert not list(with_each_installer.site.glob("demo*"))


def test_a_target_in_uvs_settings_is_retiered(with_uv, tmp_path):
    (tmp_path / "uv.toml").write_text('[pip]\ntarget = "apart"\n')
    with_uv.install("avx2", "outranked", cwd=tmp_path)
    assert tier_in(tmp_path / "apart", "outranked") == "avx2"


@pytest.mark.parametrize("option", ["--prefix", "--root"])
def test_a_prefix_or_root_is_retiered_and_the_environment_is_not(
    environment_with, wheels, tmp_path, option
):
    environment = environment_with("pip")
    environment.put(wheels["outranked-stock"])
    environment.install("avx2", option, tmp_path / "apart", "--ignore-installed", "outranked")
    [site] = (tmp_path / "apart").rglob("site-packages")
    assert (tier_in(site, "outranked"), environment.tier_of("outranked")) == ("avx2", "stock")


def test_the_user_site_is_retiered(environment_with, tmp_path):
    environment = environment_with("pip")
    settings = environment.python.parents[1] / "pyvenv.cfg"
    settings.write_text(
        settings.read_text().replace("site-packages = false", "site-packages = true")
    )
    environment.variables["PYTHONUSERBASE"] = tmp_path / "user"
    environment.install("avx2", "--user", "outranked")
    [site] = (tmp_path / "user").rglob("site-packages")
    assert tier_in(site, "outranked") == "avx2"
    environment.tierwheel("check", "--fix", "--tier", "baseline")
    assert tier_in(site, "outranked") == "stock"
    assert not list(environment.site.glob("outranked*"))


def test_wheels_for_another_platform_are_retiered_within_it(environment_with, stocked, tmp_path):
    tag = "cp312-cp312-win_amd64"
    stocked.upload(*(make_wheel(tmp_path, "abroad", tier=t, tag=tag) for t in ("baseline", "avx2")))
    stocked.upload(make_wheel(tmp_path, "abroad", tier="avx512"))
    environment = environment_with("pip")
    flags = ["--platform=win_amd64", "--python-version=3.12", "--no-deps", "-t", tmp_path / "out"]
    environment.install("baseline", *flags, "abroad")
    environment.install("avx512", *flags, "abroad")
    assert tier_in(tmp_path / "out", "abroad") == "avx2"


def test_the_active_environment_is_served_though_it_has_no_pip(environment_with):
    environment = environment_with(None)
    active = {"VIRTUAL_ENV": environment.python.parents[1]}
    tierwheel("install", "--tier", "avx2", "outranked", env=environment.variables | active)
    assert environment.tier_of("outranked") == "avx2"


def test_a_tierwheel_with_no_pip_of_its_own_installs_into_itself(stocked, tmp_path):
    python = make_environment(tmp_path / "env")
    [site] = python.parents[1].glob("lib/*/site-packages")
    for dependency in (packaging, urllib3):
        (site / dependency.__name__).symlink_to(dependency.__path__[0])
    (site / "checkout.pth").write_text(str(Path(__file__).parents[2]))
    run(python, *TIERWHEEL[1:], "install", "--tier=avx2", "demo", env=stocked.env | {"PATH": ""})
    assert tier_in(site, "demo") == "avx2"


def test_the_installers_exit_code_is_passed_on(environment_with):
    environment = environment_with("pip")
    assert environment.install("avx2", "--no-such-flag", "demo", check=False).returncode == 2
    result = environment.install("avx2", "nonesuch", check=False)
    assert result.returncode == 1
    assert "--upstream" in result.stderr


def test_the_token_is_in_no_argument_list_even_for_a_build_requirement(environment_with, tmp_path):
    environment = environment_with("old-pip")
    log = tmp_path / "arguments.log"
    spy = f"import sys; print(sys.orig_argv, file=open({str(log)!r}, 'a'))\n"
    (environment.site / "spy.pth").write_text(spy)
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["plain"]\nbuild-backend = "plain"\n'
    )
    result = environment.install("avx2", tmp_path / "project", check=False)
    assert "Installing build dependencies: finished with status 'done'" in result.stdout
    assert "'--', 'plain']" in log.read_text()
    assert environment.variables["TIERWHEEL_TOKEN"] not in log.read_text()


@pytest.mark.parametrize(
    ("arguments", "exit_code", "cause"),
    [
        ([], 2, "-r"),
        (["--tier", "avx3", "demo"], 2, "avx3"),
        (["--installer", "conda", "demo"], 2, "conda"),
        (["--python", "/no/such/python", "demo"], 2, "/no/such/python"),
        (["--python", "true", "demo"], 2, "--python"),
        (["--token", "tw_" + "0" * 40, "demo"], 1, "TIERWHEEL_TOKEN"),
        (["--extra-index-url", "file:///other", "demo"], 2, "--extra-index-url"),
        (["-i", "file:///other", "demo"], 2, "--index-url"),
        (["--user", "demo"], 2, "--user"),
        (["-r", "/no/such.txt"], 1, "/no/such.txt"),
        (["-r"], 2, "-r"),
        (["--tier=avx2", "demo-1.0-4avx512-cp311-cp311-linux_x86_64.whl"], 1, "4avx512"),
    ],
)
def test_bad_input_is_named_in_one_line_and_installs_nothing(with_uv, arguments, exit_code, cause):
    assert cause in with_uv.refusal("install", *arguments, exit_code=exit_code)
    assert not list(with_uv.site.iterdir())


@pytest.mark.parametrize("with_find_links", [False, True])
def test_pip_neither_retries_nor_goes_on_without_the_index(
    environment_with, dead_url, wheels, with_find_links
):
    environment = environment_with("pip")
    links = ["--find-links", wheels["plain"].parent] * with_find_links
    result = environment.install("baseline", "--index", dead_url, *links, "plain", check=False)
    assert result.returncode == 1
    assert dead_url in result.stderr.splitlines()[-1]
    assert not (environment.site / "plain").exists()


def test_an_index_that_is_down_or_is_none_is_named(with_uv, dead_url, stocked):
    for url in (dead_url, stocked.url + "elsewhere"):
        assert url in with_uv.refusal("install", "--index", url, "demo")


def test_an_active_conda_environment_is_served_unless_it_is_base(monkeypatch, tmp_path):
    python = make_environment(tmp_path)
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path))
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "search")
    assert find_environment(None).executable == python
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    assert find_environment(None).executable == Path(sys.executable)


def test_another_python_gives_the_same_account_of_itself_as_ours(tmp_path):
    venv.create(tmp_path, symlinks=False)
    copy, ours = find_environment(str(tmp_path)), find_environment(None)
    assert copy.executable.resolve() != ours.executable.resolve()
    assert (list(copy.tags), copy.markers) == (list(ours.tags), ours.markers)
