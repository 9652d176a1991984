"""Requirements files, their hashes, and the other indexes that they or pip's settings name."""

import codecs
import shlex

import pytest

from tests.client_plugin.environments import drives_installers, hashed
from tests.support.programs import TIERWHEEL, run
from tests.support.wheels import sha256_of

pytestmark = drives_installers


def test_one_hashed_file_gives_every_tier_its_wheel(with_each_installer, wheels, tmp_path):
    tiers = ("baseline", "avx2", "avx512")
    file = tmp_path / "requirements.txt"
    file.write_text(hashed("demo==1.0", *(wheels[f"demo-{tier}"] for tier in tiers)))
    for tier, expected in [("avx512", "avx512"), ("sse4", "baseline"), ("avx2", "avx2")]:
        with_each_installer.install(tier, "--require-hashes", "-r", file)
        assert with_each_installer.tier_of("demo") == expected


def test_a_better_wheel_whose_hash_was_not_given_is_not_installed(with_pip_or_uv, wheels, tmp_path):
    (tmp_path / "r.txt").write_text(hashed("demo==1.0", wheels["demo-baseline"]))
    result = with_pip_or_uv.install("avx2", "-r", tmp_path / "r.txt")
    assert with_pip_or_uv.tier_of("demo") == "baseline"
    assert f"add --hash=sha256:{sha256_of(wheels['demo-avx2'])}" in result.stderr


@pytest.mark.parametrize("by_variable", [False, True])
def test_hashes_in_a_constraints_file_bind_too(with_uv, wheels, tmp_path, by_variable):
    (tmp_path / "c.txt").write_text(hashed("demo==1.0", wheels["demo-baseline"]))
    with_uv.put(wheels["demo-stock"])
    flags, env = ([], {"UV_CONSTRAINT": "c.txt"}) if by_variable else (["-c", "c.txt"], {})
    with_uv.install("avx2", *flags, "demo", env=env, cwd=tmp_path)
    assert with_uv.tier_of("demo") == "baseline"


def test_a_constraint_requests_nothing(environment_with, wheels, tmp_path):
    environment = environment_with("pip")
    (tmp_path / "c.txt").write_text("other==1.0\ndemo<2\n")
    environment.put(wheels["demo-stock"], wheels["other-baseline"])
    environment.install("avx2", "-c", tmp_path / "c.txt", "demo")
    assert (environment.tier_of("demo"), environment.tier_of("other")) == ("avx2", "baseline")


def test_hashes_that_allow_only_a_wheel_above_the_host_fail(with_uv, wheels, tmp_path):
    (tmp_path / "r.txt").write_text(hashed("demo==1.0", wheels["demo-avx512"]))
    with_uv.put(wheels["demo-avx512"])
    line = with_uv.refusal("install", "--tier", "baseline", "-r", tmp_path / "r.txt")
    assert "demo 1.0" in line
    assert with_uv.tier_of("demo") == "avx512"


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF8, "utf-8")],
    ids=["powershell", "notepad"],
)
def test_files_saved_on_windows_keep_their_includes_and_hashes(
    with_pip_or_uv, wheels, tmp_path, mark, encoding
):
    texts = {
        "main.txt": "# für alle\n\n-r sub/inner.txt  # the rest\n",
        "sub/inner.txt": hashed("Demo == 1.0", wheels["demo-baseline"], wheels["demo-avx2"])
        + hashed("demo==0.1 ; python_version < '3'", wheels["plain"]),
    }
    (tmp_path / "sub").mkdir()
    for name, text in texts.items():
        (tmp_path / name).write_bytes(mark + text.replace("\n", "\r\n").encode(encoding))
    with_pip_or_uv.put(wheels["demo-stock"])
    with_pip_or_uv.install("avx512", "-r", tmp_path / "main.txt")
    assert with_pip_or_uv.tier_of("demo") == "avx2"


def test_requirements_from_a_pipe_reach_the_installer_too(with_pip_or_uv, wheels):
    with_pip_or_uv.put(wheels["demo-stock"])
    command = [*TIERWHEEL, "install", "--tier=avx2", f"--python={with_pip_or_uv.python}"]
    script = f"echo plain | {shlex.join(command)} -r <(echo demo) -r -"
    run("bash", "-c", script, env=with_pip_or_uv.variables)
    assert (with_pip_or_uv.tier_of("demo"), with_pip_or_uv.tier_of("plain")) == ("avx2", "stock")


@pytest.mark.parametrize("option", ["--index-url", "--extra-index-url"])
def test_an_index_in_a_file_loses_and_is_named(with_each_installer, rival, tmp_path, option):
    (tmp_path / "r.txt").write_text(f"demo\n{option} {rival}\n")
    result = with_each_installer.install("avx2", "-r", tmp_path / "r.txt")
    assert "demo 1.0: avx2" in result.stdout
    assert "r.txt, line 2" in result.stderr


def test_an_index_in_the_installers_own_settings_loses(with_each_installer, rival, tmp_path):
    (tmp_path / "pip.conf").write_text(
        f"[install]\nindex-url = {rival}\nextra-index-url = {rival}\nno-index = true\n"
    )
    (tmp_path / "uv.toml").write_text(
        f'index-strategy = "unsafe-best-match"\n[[index]]\nurl = "{rival}"\n'
    )
    env = {"PIP_CONFIG_FILE": tmp_path / "pip.conf", "UV_INDEX": rival, "UV_INDEX_URL": rival}
    result = with_each_installer.install("avx2", "demo", env=env, cwd=tmp_path)
    assert "demo 1.0: avx2" in result.stdout


def test_a_newer_version_from_find_links_is_named(environment_with, rival):
    result = environment_with("pip").install(
        "avx2", "demo", env={"PIP_FIND_LINKS": f"{rival}/demo"}
    )
    assert "warning: demo 2.0" in result.stderr


def test_a_wheel_above_the_host_from_find_links_is_replaced(with_pip_or_uv, wheels):
    with_pip_or_uv.install("baseline", "--find-links", wheels["demo-avx512"].parent, "demo")
    assert with_pip_or_uv.tier_of("demo") == "baseline"


def test_requirements_and_a_target_in_pips_settings_are_followed(environment_with, tmp_path):
    environment = environment_with("pip")
    (tmp_path / "r.txt").write_text("outranked\n")
    env = {"PIP_REQUIREMENT": tmp_path / "r.txt", "PIP_TARGET": tmp_path / "target"}
    assert "outranked 1.0: avx2 (was stock)" in environment.install("avx2", "plain", env=env).stdout
    assert not list(environment.site.glob("outranked*"))


def test_no_index_in_a_file_is_refused_by_its_line(with_uv, tmp_path):
    (tmp_path / "r.txt").write_text("demo\n--no-index\n-r r.txt\n")
    assert "r.txt, line 2" in with_uv.refusal("install", "-r", tmp_path / "r.txt")
