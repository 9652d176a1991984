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
from tests.support.wheels import make_wheel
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
    assert "installers prefer" not in tierwheel("publish", wheel).stderr
    for installer in (*PIPS, "uv"):
        python = make_environment(tmp_path / installer)
        command = [program("uv"), "pip", "install", "--python", python]
        if installer in PIPS:
            command = [downloads.tool(PIPS[installer]) / "pip", "--python", python, "install"]
        run(*command, "--index-url", index.view("avx2"), "probe")
        [marker] = python.parents[1].glob("lib/*/*/probe-*/tierwheel.json")
        assert json.loads(marker.read_text())["tier"] == "avx2", installer


def test_a_missing_module_is_told_recorded_refused_and_can_be_waived(
    probe, public, index, tmp_path
):
    release(probe, public, "1.0", files=["probe/_webp.abi3.so", "probe/notes.txt"])
    built = tierwheel("build", "probe==1.0", "--tier", "baseline")
    assert all(lack in built.stderr for lack in ("probe._webp", "probe/notes.txt"))
    assert "probe._webp" in refusal("publish", "dist")
    assert tierwheel("list").stdout == ""
    tierwheel("publish", "dist", "--allow-lacking")
    assert "probe._webp" in tierwheel("status", check=False).stdout

    write(tmp_path, recipe='source = "probe==1.0"\nmay-lack = { _webp = "we read no WebP" }')
    wheel = build_one(".", "baseline", "--rebuild", "1")
    assert "waived: we read no WebP" in tierwheel("compare", wheel, check=False).stdout
    message = refusal("publish", wheel)
    assert "probe/notes.txt" in message
    assert "_webp" not in message


@pytest.mark.parametrize("has_recipe", [True, False])
def test_a_new_public_version_is_a_gap_that_the_printed_command_closes(
    probe, public, index, tmp_path, monkeypatch, has_recipe
):
    release(probe, public, "1.0")
    if has_recipe:
        write(tmp_path, recipe='source = "probe==1.0"\ntiers = ["baseline", "avx2"]')
    tierwheel("build", *([] if has_recipe else ["probe==1.0", "--tier", "baseline,avx2"]))
    tierwheel("publish", "dist")
    assert "1.0 avx2" in tierwheel("status").stdout

    release(probe, public, "2.0")
    (tmp_path / "pinned.txt").write_text("probe==1.0\n")
    time.sleep(0.5)  # The index repeats a page for so long.
    tierwheel("status", "-r", "pinned.txt")
    result = tierwheel("status", check=False)
    assert result.returncode == 1
    assert "probe 2.0" in result.stdout
    matrix = ("build", "--version", "latest", "--skip-published", "--matrix")
    if has_recipe:
        assert json.loads(tierwheel(*matrix).stdout) != []
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    subprocess.run(result.stdout.splitlines()[-1], shell=True, check=True)
    hosts = json.loads(tierwheel("status", "--json").stdout)["hosts"]
    assert [(host["version"], host["gets"]) for host in hosts] == [
        ("2.0", "baseline"),
        ("2.0", "avx2"),
    ]
    if has_recipe:
        assert json.loads(tierwheel(*matrix).stdout) == []
