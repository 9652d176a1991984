"""What `status` calls a gap, and which command it gives."""

import json

import pytest

from tests.builder.building.harness import write
from tests.client_plugin.environments import needs_linux_x86_64, platform_tag
from tests.support.programs import refusal, tierwheel
from tests.support.results import make_results, save_results
from tests.support.wheels import make_release, make_sdist, make_wheel

pytestmark = [pytest.mark.slow, needs_linux_x86_64]

RECIPE = 'source = "demo==1.0"\ntiers = ["baseline", "avx2"]\n'
BUILD = "tierwheel build tierwheel.toml --package demo --version 1.0"
PUBLISH = "-o dist/demo-1.0 && tierwheel publish dist/demo-1.0"


def status(*arguments):
    result = tierwheel("status", "--json", *arguments, check=False)
    report = json.loads(result.stdout or result.stderr)
    assert result.returncode == bool(report["gaps"])
    return report


def gaps(*arguments):
    return [(gap["problem"], gap["command"]) for gap in status(*arguments)["gaps"]]


@pytest.fixture
def tiers(index, tmp_path):
    write(tmp_path, recipe=RECIPE)
    return make_release(tmp_path / "dist", tiers=["baseline", "avx2"])


def test_each_thing_that_the_recipe_asks_for_and_the_index_lacks(index, public, tiers):
    make_sdist(public.folder())
    assert gaps() == [("no tiers", f"{BUILD} --skip-published {PUBLISH}")]
    tierwheel("publish", tiers[0], "--no-overlay")
    assert gaps() == [("missing tier", f"{BUILD} --skip-published {PUBLISH}")]
    index.upload(tiers[1])
    assert gaps() == []
    assert gaps("--python", "3.99") == [
        ("missing Python", f"{BUILD} --skip-published --python 3.99 {PUBLISH}")
    ]
    assert gaps("--glibc", "2.12") == [
        ("missing system", f"{BUILD} --rebuild 1 --glibc 2.12 {PUBLISH}")
    ]


def test_stock_wins_only_on_the_systems_that_take_its_newer_tag(public, tiers):
    for minor in (12, 28):
        make_wheel(public.folder(), tag=platform_tag(f"manylinux_2_{minor}_x86_64"))
    tierwheel("publish", "dist", "--overlay", "--allow-outranked", "--allow-lacking")
    report = status()
    assert [
        (host["system"], host["gets"], host["gap"])
        for host in report["hosts"]
        if host["tier"] == "avx2"
    ] == [
        ("glibc 2.12+ x86_64", "stock", None),
        ("glibc 2.17+ x86_64", "avx2", None),
        ("glibc 2.28+ x86_64", "stock", "outranked"),
    ]
    assert [gap["command"] for gap in report["gaps"]] == [f"{BUILD} --rebuild 1 {PUBLISH}"]


def test_tiers_that_reach_older_systems_than_asked_are_not_said_to_be_missing(index, tiers):
    index.upload(*tiers)
    hosts = status("--glibc", "2.28")["hosts"]
    assert [(host["system"], host["gets"], host["note"] or None) for host in hosts] == [
        ("glibc 2.17+ x86_64", "baseline", None),
        ("glibc 2.17+ x86_64", "avx2", None),
    ]


def test_a_tier_that_was_left_out_by_measurement_is_no_gap(tiers, tmp_path):
    save_results(tmp_path / "dist", make_results(tiers, {"baseline": 1, "avx2": 2}))
    tierwheel("publish", "dist")
    assert status()["hosts"][1]["note"] == "avx2 was left out by measurement"


def test_a_yank_is_a_gap_only_where_it_leaves_a_host_with_nothing(index, tiers):
    index.upload(*tiers)
    tierwheel("yank", "demo==1.0", "--tier", "avx2")
    assert (gaps(), status()["hosts"][1]["note"]) == ([], "avx2 was withdrawn")
    tierwheel("yank", "demo==1.0")
    assert set(gaps()) == {("nothing", "tierwheel unyank demo 1.0")}
    tierwheel("delete", "demo==1.0")
    assert gaps() == [("nothing", f"{BUILD} --rebuild 1 {PUBLISH}")]


def test_a_private_name_is_neither_sent_upstream_nor_built_from_there(index, public, tmp_path):
    make_wheel(public.folder(), version="99")
    write(tmp_path, recipe='name = "demo"')
    assert [problem for problem, _ in gaps()] == ["nothing"]
    (tmp_path / "tierwheel.toml").unlink()
    index.upload(make_wheel(tmp_path, tier="avx2", marker={"source": "demo-1.0.tar.gz"}))
    [(problem, command)] = gaps()
    assert (problem, command.split()[2]) == ("nothing", "SOURCE")


def test_a_requirement_with_no_tiers_is_a_gap_only_if_hosts_cannot_get_it(index, public, tmp_path):
    make_wheel(public.folder(), tag="py3-none-any")
    (tmp_path / "r.txt").write_text("demo\nabsent==2\n")
    report = status("-r", "r.txt")
    assert [(h["package"], h["gets"], h["gap"]) for h in report["hosts"]] == [
        ("absent", None, "nothing"),
        ("demo", "stock", None),
    ]
    assert "--glibc is a version" in refusal("status", "--glibc", "rhel8", exit_code=2)
