"""`check --lock`, and installing from a pylock.toml."""

import json

import pytest

from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.multi import make_multi
from tests.support.programs import program, refusal, run, tierwheel
from tests.support.wheels import make_release
from tierwheel import cli

WHEEL = "demo-1.0-{}-cp311-cp311-manylinux_2_17_x86_64.whl"
PACKAGE = 'name = "demo"\nversion = "1.0"\n'
LOCKS = {
    "uv.lock": f'version = 1\nrequires-python = ">=3.11"\n[[package]]\n{PACKAGE}'
    'wheels = [{ url = "https://example.com/files/demo/ab/WHEEL", hash = "sha256:ab" }]\n',
    "poetry.lock": f'[[package]]\n{PACKAGE}files = [{{file = "WHEEL", hash = "sha256:ab"}}]\n'
    '[metadata]\nlock-version = "2.1"\n',
    "old-poetry.lock": f'[[package]]\n{PACKAGE}[metadata.files]\ndemo = [{{file = "WHEEL"}}]\n',
    "pdm.lock": f'[metadata]\nlock_version = "4.5.0"\n[[package]]\n{PACKAGE}'
    'files = [{url = "https://example.com/WHEEL#sha256=ab", hash = "sha256:ab"}]\n',
    "pylock.toml": f'lock-version = "1.0"\n[[packages]]\n{PACKAGE}'
    '[[packages.wheels]]\nname = "WHEEL"\nhashes = {sha256 = "ab"}\n',
    "pylock.direct.toml": f'lock-version = "1.0"\n[[packages]]\n{PACKAGE}'
    "archive = {path = 'wheels\\WHEEL', hashes = {sha256 = 'ab'}}\n",
}


def write_lock(folder, name, build_tag):
    text = LOCKS[name].replace("WHEEL", WHEEL.format(build_tag))
    (folder / name).write_text(text, "utf-8-sig", newline="\r\n")
    return folder / name


@pytest.mark.parametrize("name", LOCKS)
def test_a_wheel_above_baseline_is_found_in_each_format(tmp_path, name):
    result = tierwheel(
        "check", "--json", "--lock", write_lock(tmp_path, name, "3avx2"), check=False
    )
    found = {"name": "demo", "version": "1.0", "tier": "avx2", "file": WHEEL.format("3avx2")}
    assert (result.returncode, json.loads(result.stdout)["findings"]) == (1, [found])


def test_baseline_passes_and_so_does_a_tier_that_the_flag_allows(tmp_path):
    result = tierwheel("check", "--json", "--lock", write_lock(tmp_path, "uv.lock", "1baseline"))
    assert json.loads(result.stdout) == {"tier": "baseline", "packages": 1, "findings": []}
    tierwheel("check", "--tier=avx2", "--lock", write_lock(tmp_path, "uv.lock", "3avx2_r02"))


@pytest.mark.parametrize(
    ("start", "builds", "problems"),
    [
        ('lock-version = "1.0"', ["1baseline", "1multi"], ["misordered"]),
        ('lock-version = "1.0"', ["1multi", "1baseline", "1baseline_r02"], []),
        ('requires-python = ">=3.11"', ["1baseline", "1multi"], []),
    ],
)
def test_a_lock_fails_where_pip_would_pass_over_its_best_wheel(
    tmp_path, capsys, start, builds, problems
):
    wheels = "".join(f'[[packages.wheels]]\nname = "{WHEEL.format(each)}"\n' for each in builds)
    (tmp_path / "lock.toml").write_text(f"{start}\n[[packages]]\n{PACKAGE}{wheels}")
    code = cli.main(["check", "--json", f"--lock={tmp_path / 'lock.toml'}"])
    found = [finding["problem"] for finding in json.loads(capsys.readouterr().out)["findings"]]
    assert (code, found) == (len(problems), problems)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "demo==1.0\n",
        '[project]\nname = "x"\n',
        "lock-version = '1'\npackages = [1]\n",
        "a=" + "[" * 9999,
    ],
    ids=["empty", "requirements", "pyproject", "shapeless", "deep"],
)
def test_a_file_that_is_no_lock_does_not_pass(text):
    refusal("check", "--lock", "-", input=text)


@pytest.mark.slow
@needs_linux_x86_64
def test_a_real_pylock_is_refused_below_its_tier_and_kept_to_above_it(with_uv, tmp_path):
    compile_it = [program("uv"), "pip", "compile", "-", "-p", with_uv.python, "-o", "pylock.toml"]
    options = {"env": with_uv.variables, "cwd": tmp_path, "input": "demo"}
    tierwheel("run", "--tier=avx2", "--", *compile_it, **options)
    line = with_uv.refusal("install", "--tier=baseline", "-r", tmp_path / "pylock.toml")
    assert ("3avx2" in line, list(with_uv.site.iterdir())) == (True, [])
    with_uv.install("avx512", "-r", tmp_path / "pylock.toml")
    assert with_uv.tier_of("demo") == "avx2"


@pytest.mark.slow
@needs_linux_x86_64
def test_plain_pip_takes_the_multi_wheel_from_a_pylock_whoever_wrote_it(
    environment_with, stocked, tmp_path
):
    parts = make_release(tmp_path, "locked", tiers=["baseline", "avx2"])
    stocked.upload(*parts, make_multi(parts))
    environment, view = environment_with("pip"), f"{stocked.url}simple/"
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login me password {stocked.token}")
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "app"\nversion = "1"\ndependencies = ["locked"]\n'
    )
    env = {"NETRC": tmp_path / "netrc", "UV_PYTHON": environment.python, "UV_DEFAULT_INDEX": view}
    pip, uv = [environment.python, "-m", "pip"], program("uv")
    for lock in (
        [uv, "pip", "compile", "pyproject.toml"],
        [uv, "export"],
        [*pip, "lock", "--index-url", view, "locked"],
    ):
        (tmp_path / "pylock.toml").unlink(missing_ok=True)
        run(*lock, "-o", "pylock.toml", env=env, cwd=tmp_path)
        environment.put(parts[0])
        run(*pip, "install", "--force-reinstall", "-r", "pylock.toml", env=env, cwd=tmp_path)
        assert environment.tier_of("locked") == "multi", lock
