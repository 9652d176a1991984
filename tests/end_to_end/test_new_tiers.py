"""A copy of Tierwheel gains rows in its tier table, and no other change."""

import json
import shutil

import pytest

from tests.client_plugin.listings import linux_flags
from tests.support.programs import ROOT, make_environment, needs_x86_64, program, run, tierwheel
from tests.support.servers import start_index
from tests.support.wheels import PYTHON, make_wheel

pytestmark = pytest.mark.slow

ROWS = """
    Tier("warp", X86_64, 5, ("warp_drive",), march="warplake"),
    Tier("lane", "riscv64", 2, ("lanes",), march="rv64gc_lanes"),
    Tier("highway", "riscv64", 3, ("ramps",), march="rv64gc_lanes_ramps"),
"""
RISCV = f"{PYTHON}-{PYTHON}-manylinux_2_31_riscv64"


@pytest.fixture(scope="module", autouse=True)
def extended(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extended")
    for part in ("tierwheel", "client_plugin", "builder", "index_server"):
        shutil.copytree(ROOT / part, folder / part)
    table = folder / "tierwheel" / "tiers.py"
    table.write_text(table.read_text().replace("\n)\nBASELINE =", f"{ROWS})\nBASELINE ="))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("PYTHONPATH", str(folder))
        yield


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    return {
        "baseline": make_wheel(folder, tier="baseline"),
        "avx512": make_wheel(folder, tier="avx512"),
        "warp": make_wheel(folder, tier="warp", build="5warp"),
        "lane": make_wheel(folder, tier="lane", build="2lane", tag=RISCV),
        "highway": make_wheel(folder, tier="highway", build="3highway", tag=RISCV),
    }


@pytest.mark.parametrize(
    ("listing", "tier"),
    [
        (f"flags: {linux_flags('avx512')} warp_drive", "warp"),
        (f"flags: {linux_flags('avx2')} warp_drive lanes ramps", "avx2"),
        ("Architecture: riscv64\nFlags: lanes ramps", "highway"),
        ("Architecture: riscv64\nFlags: lanes warp_drive", "lane"),
        ("Architecture: riscv64\nFlags: ramps", "baseline"),
    ],
)
def test_detection_climbs_the_architectures_own_ladder(listing, tier):
    assert tierwheel("detect", "--cpuinfo", "-", input=listing).stdout == f"{tier}\n"


def test_a_build_is_planned_with_the_targets_tiers_and_their_flags():
    plan = ["build", "demo==1.0", "--platform"]
    jobs = json.loads(tierwheel(*plan, "linux-riscv64", "--matrix").stdout)
    assert [job["tier"] for job in jobs] == ["baseline", "lane", "highway"]
    commands = tierwheel(*plan, "linux-riscv64", "--dry-run").stdout
    assert "-march=rv64gc_lanes_ramps" in commands.split()
    assert "x86" not in commands
    assert "-march=warplake" in tierwheel(*plan, "macos", "--tier", "warp", "--dry-run").stdout


def test_routes_views_and_pages_follow(wheels, tmp_path):
    with start_index(tmp_path / "store") as index:
        index.upload(*wheels.values())
        for view, listed in {
            "avx512": {"baseline", "avx512"},
            "warp": {"baseline", "avx512", "warp"},
            "lane": {"baseline", "lane"},
            "highway": {"baseline", "lane", "highway"},
        }.items():
            page = index.http.get(f"{view}/simple/demo/").text
            assert {tier for tier, wheel in wheels.items() if wheel.name in page} == listed
        page = index.http.get("project/demo/").text
    assert f'href="#{wheels["highway"].name}"' in page
    assert "needs lanes, ramps" in page
    assert "Unknown tier" not in page


@needs_x86_64
def test_check_passes_a_wheel_only_on_its_own_ladder(wheels, tmp_path):
    python = make_environment(tmp_path / "env")
    run(program("uv"), "pip", "install", "--python", python, "--offline", wheels["warp"])
    check = ["check", "--offline", "--python", python, "--tier"]
    passes = {t: tierwheel(*check, t, check=False).returncode == 0 for t in wheels}
    assert [tier for tier in passes if passes[tier]] == ["warp"]
