"""`publish`, `bench`, `list`, `status` and `compare` on a release with a multi wheel."""

import json

import pytest

from builder.multi.combine import combine
from tests.builder.building.harness import write
from tests.builder.multi.packages import make_tiers, with_module
from tests.builder.stock.test_status import BUILD, PUBLISH, RECIPE, gaps, status
from tests.client_plugin.environments import needs_linux_x86_64
from tests.support.multi import make_multi
from tests.support.programs import tierwheel
from tests.support.results import make_results, save_results
from tests.support.wheels import make_release, make_wheel

pytestmark = [pytest.mark.slow, needs_linux_x86_64]


@pytest.fixture
def parts(index, tmp_path):
    return make_release(tmp_path / "dist")


def publish(*paths):
    """The status of each wheel, by its build tag, with the reason if it has one."""
    outcomes = json.loads(tierwheel("publish", *paths, "--json", check=False).stdout)
    wheels = (each for each in outcomes if each["filename"].endswith(".whl"))
    return {each["filename"].split("-")[2]: each.get("reason", each["status"]) for each in wheels}


def test_it_stays_out_with_a_tier_that_it_holds_until_it_is_combined_again(parts):
    multi = make_multi(parts)
    save_results(multi.parent, make_results(parts, {"baseline": 4, "avx2": 1, "avx512": 2}))
    for given in (multi.parent, multi):
        results = multi.parent / "demo.bench.json"
        assert f"it holds {parts[2].name}, and it is slower" in publish(given, results)["1multi"]
    assert publish(make_multi(parts[:2])) == {"1multi": "published"}


def test_it_stays_out_if_a_tier_was_built_again_since(parts):
    make_multi(parts)
    make_wheel(parts[0].parent, tier="avx2", files={"demo/fix.py": ""})
    assert f"other bytes than {parts[1].name}" in publish("dist")["1multi"]


@pytest.mark.parametrize(
    ("seconds", "outcome"), [(1.5, "published"), (3, "it is slower than baseline")]
)
def test_it_is_measured_last_and_need_only_keep_up_with_baseline(parts, tmp_path, seconds, outcome):
    make_multi(parts)
    times = f"dict(baseline=2, multi={seconds}).get(demo.TIER, 1)"
    (tmp_path / "work.py").write_text(f"import demo; print('{{\"seconds\": %s}}' % {times})")
    bench = ("bench", "dist", "--command", "python work.py", "--rounds", 10, "--no-stock", "--json")
    [results] = json.loads(tierwheel(*bench).stdout)
    last = [build for build in results["builds"] if build["timings"]][-1]
    assert (last["name"], last["timings"][0]["median_seconds"]) == ("multi", seconds)
    if outcome != "published":
        assert outcome in publish("dist")["1multi"]
        make_multi(parts[:2])  # The results now name other bytes, and still hold for the tiers.
    assert publish("dist")["1multi"] == "published"
    [stored] = json.loads(tierwheel("list", "demo", "--json").stdout)["results"]
    assert ("multi" in [build["name"] for build in stored["builds"]]) == (outcome == "published")


def test_list_and_status_show_what_it_contains(index, parts):
    index.upload(parts[0], make_multi(parts))
    for command in (["list", "demo"], ["status"]):
        assert "multi (baseline, avx2, avx512)" in tierwheel(*command).stdout
    assert [(host["tier"], host["gets"]) for host in status()["hosts"]] == [
        (tier, "multi") for tier in ("baseline", "avx2", "avx512")
    ]


def test_status_reports_one_that_is_missing_or_older_than_its_tiers(index, parts, tmp_path):
    write(tmp_path, recipe=RECIPE + "multi = true")
    index.upload(*parts[:2])
    assert gaps() == [("missing multi", f"{BUILD} --rebuild 1 {PUBLISH}")]
    index.upload(make_multi(parts[:2]))
    write(tmp_path, recipe=RECIPE)
    tierwheel("yank", "demo", "1.0", "--tier", "avx2")
    assert gaps() == []
    parts[1] = make_wheel(parts[0].parent, tier="avx2", build="3avx2_r02")
    index.upload(parts[1])
    assert gaps() == [("old multi", f"{BUILD} --rebuild 3 --multi {PUBLISH}")]
    index.upload(make_multi(parts[:2], build="1multi_r02"))
    (tmp_path / "tierwheel.toml").unlink()
    assert gaps() == []
    index.upload(parts[2])
    [gap] = status()["gaps"]
    assert (gap["problem"], "avx512" in gap["message"]) == ("old multi", True)


def test_compare_finds_a_module_behind_its_stub_and_misses_one_that_is_absent(tmp_path):
    [multi] = combine(make_tiers(tmp_path / "dist"))
    stock = make_wheel(tmp_path, files=with_module("baseline"))
    assert "lacks nothing" in tierwheel("compare", multi.path, "--stock", stock).stdout
    stock = make_wheel(tmp_path, files=with_module("baseline") | {"demo/_more.so": ""})
    assert "demo._more" in tierwheel("compare", multi.path, "--stock", stock, check=False).stdout
