"""From build to host, beside a stock wheel that has newer tags and more modules."""

import json
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from tests.builder.building.harness import build_one, write
from tests.client_plugin.environments import PIPS, needs_linux_x86_64, platform_tag
from tests.support import downloads
from tests.support.programs import make_environment, program, refusal, run, tierwheel
from tests.support.s3 import free_ports
from tests.support.wheels import make_release, make_sdist, make_wheel
from tierwheel.wheels.reader import read_wheel

pytestmark = [pytest.mark.slow, needs_linux_x86_64]

NEWER = platform_tag("manylinux_2_17_x86_64.manylinux_2_24_x86_64")


def release(project, public, version, files=()):
    """The sdist and the stock wheel of a new public version."""
    for name in ("pack.py", "pyproject.toml"):
        text = (project / name).read_text()
        for old in ('"1.0"', "-1.0", 'Version: 1.0\\n",'):
            text = text.replace(old, old.replace("1.0", version))
        (project / name).write_text(text)
    with tarfile.open(public.folder("probe") / f"probe-{version}.tar.gz", "w:gz") as archive:
        archive.add(project, f"probe-{version}")
    return make_wheel(
        public.folder("probe"), "probe", version, tag=NEWER, files=dict.fromkeys(files, "")
    )


@pytest.fixture
def probe(project):
    """With the module that every made wheel has."""
    pack = project / "pack.py"
    pack.write_text(pack.read_text().replace("probe_data.py", "probe/__init__.py"))
    return project


def test_every_installer_takes_the_built_tier_from_beside_stock(probe, public, index, tmp_path):
    release(probe, public, "1.0")
    wheel = build_one("probe==1.0", "avx2")
    assert "manylinux_2_24_x86_64" in read_wheel(wheel).name.platforms
    assert (
        "warning: an installer" not in tierwheel("publish", wheel, "--overlay", "--strict").stderr
    )
    for installer in (*PIPS, "uv"):
        python = make_environment(tmp_path / installer)
        command = [program("uv"), "pip", "install", "--python", python]
        if installer in PIPS:
            command = [downloads.tool(PIPS[installer]) / "pip", "--python", python, "install"]
        run(*command, "--index-url", index.view("avx2"), "probe")
        assert list(python.parents[1].glob("lib/*/*/probe-*/tierwheel.json")), installer


def test_a_missing_module_is_told_recorded_refused_and_can_be_waived(
    probe, public, index, tmp_path
):
    release(probe, public, "1.0", files=["probe/_webp.abi3.so", "probe/notes.txt"])
    built = tierwheel("build", "probe==1.0", "--tier", "baseline")
    assert "the compiled module probe._webp, the data file probe/notes.txt" in built.stderr
    assert "probe._webp" in refusal("publish", "dist", "--overlay", "--strict")
    assert tierwheel("list").stdout == ""
    assert "probe._webp" in tierwheel("publish", "dist", "--overlay").stderr
    assert "it lacks stock's probe._webp" in tierwheel("status", check=False).stdout

    write(tmp_path, recipe='source = "probe==1.0"\nmay-lack = { _webp = "we read no WebP" }')
    wheel = build_one(".", "baseline", "--rebuild", "1")
    assert "waived: we read no WebP" in tierwheel("compare", wheel, check=False).stdout
    warnings = tierwheel("publish", wheel, "--strict").stderr
    assert "probe/notes.txt" in warnings
    assert "_webp" not in warnings


@pytest.mark.parametrize("has_recipe", [True, False])
def test_a_new_public_version_is_a_gap_that_the_printed_command_closes(
    probe, public, index, tmp_path, monkeypatch, has_recipe
):
    release(probe, public, "1.0")
    if has_recipe:
        write(tmp_path, recipe='source = "probe==1.0"\ntiers = ["baseline", "avx2"]')
    tierwheel("build", *([] if has_recipe else ["probe==1.0", "--tier", "baseline,avx2"]))
    tierwheel("publish", "dist", "--overlay")
    assert "1.0 avx2" in tierwheel("status").stdout

    release(probe, public, "2.0")
    (tmp_path / "pinned.txt").write_text("probe==1.0\n")
    time.sleep(0.5)  # The index repeats a page for so long.
    tierwheel("status", "-r", "pinned.txt")
    result = tierwheel("status", check=False)
    assert result.returncode == 1
    assert "probe 2.0: this newer version has no tiers, so hosts get stock" in result.stdout
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    subprocess.run(result.stdout.splitlines()[-1], shell=True, check=True)
    hosts = json.loads(tierwheel("status", "--json").stdout)["hosts"]
    assert [(host["version"], host["gets"]) for host in hosts] == [
        ("2.0", "baseline"),
        ("2.0", "avx2"),
    ]
    if has_recipe:
        assert (
            tierwheel("build", "--version", "latest", "--skip-published", "--matrix").stdout
            == "[]\n"
        )


def test_a_tier_that_stock_would_beat_is_refused_until_adopt_gives_it_the_tags(
    public, index, tmp_path
):
    make_wheel(public.folder(), tag=NEWER)
    tiers = make_release(tmp_path / "old", tiers=["baseline", "avx2"])
    message = refusal("publish", *tiers, "--overlay", "--strict")
    assert (
        "because of its platform tag. Give the tier stock's tags with `tierwheel adopt`" in message
    )
    tierwheel("publish", *tiers, "--no-overlay", "--strict")
    assert "platform tag" in refusal("publish", *tiers, "--overlay", "--strict")

    assert "2_24" not in tierwheel("adopt", tiers[0], "--no-stock", "-o", "plain").stdout
    for tier in tiers:
        tierwheel("adopt", tier)
    tierwheel("publish", "dist", "--overlay", "--strict")


def test_a_win_by_the_python_tag_is_told_with_its_way_out(public, index, tmp_path):
    make_wheel(public.folder())
    tier = make_wheel(tmp_path, tier="baseline", tag="cp39-abi3-manylinux_2_17_x86_64")
    assert "its Python tag. Build the tier as cp3" in tierwheel("publish", tier, "--overlay").stderr
    assert tierwheel("status", check=False).stdout.endswith("tierwheel overlay demo --off\n")


@pytest.mark.parametrize("overlay", ["--overlay", "--no-overlay"])
def test_strict_compares_a_wheel_that_has_no_record(public, index, tmp_path, overlay):
    make_wheel(public.folder(), files={"demo/_avif.so": ""})
    marker = public.marker_for(make_sdist(public.folder())) if overlay == "--no-overlay" else {}
    tier = make_wheel(tmp_path, tier="baseline", marker=marker)
    assert "the compiled module demo._avif" in refusal("publish", tier, overlay, "--strict")


def test_strict_does_not_take_a_silent_index_for_a_clean_record(index, tmp_path):
    tier = make_wheel(tmp_path, tier="baseline", marker={"source": "demo-1.0.tar.gz"})
    env = {"PIP_INDEX_URL": f"http://127.0.0.1:{free_ports(1)[0]}/", "PIP_RETRIES": 0}
    assert "Connection refused" in refusal("publish", tier, "--strict", env=env)
