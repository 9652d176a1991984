import json
from pathlib import Path

import pytest

from builder.multi.combine import Choices, combine
from tests.builder.multi.packages import (
    EXTENSION,
    LIBRARY,
    compiled,
    make_tiers,
    members_of,
    module,
    with_module,
)
from tests.support.programs import needs_x86_64, refusal, tierwheel
from tests.support.results import make_results, save_results
from tests.support.wheels import PYTHON, TAG, make_sdist, make_wheel, sha256_of
from tierwheel.errors import TierwheelError
from tierwheel.wheels.reader import read_wheel

pytestmark = [pytest.mark.slow, needs_x86_64]


def folders_with_code(wheel):
    copies = (name for name in members_of(wheel) if name.endswith((".baseline", ".tier")))
    return sorted(name.split("/")[-2].removesuffix(".tiers") for name in copies)


def with_file(name, content_of):
    return lambda tier: with_module(tier) | {name: content_of(tier)}


def test_it_states_the_loosest_arithmetic_of_its_parts(tmp_path):
    make_tiers(tmp_path, tiers=["baseline"], marker={"math": "strict"})
    make_tiers(tmp_path, tiers=["avx2"], marker={"math": "relaxed", "assume_no_overflow": True})
    marker = read_wheel(Path(tierwheel("combine", tmp_path).stdout.strip())).marker
    assert (marker.math, marker.assume_no_overflow) == ("relaxed", True)


def test_the_wheel_appears_beside_its_tiers_and_says_what_it_holds(tmp_path):
    parts = make_tiers(tmp_path)
    make_sdist(tmp_path), make_wheel(tmp_path), make_wheel(tmp_path, "pure", tag="py3-none-any")
    path = tmp_path / f"demo-1.0-1multi-{TAG}.whl"
    assert tierwheel("combine", tmp_path).stdout == f"{path}\n"
    marker = json.loads(members_of(path)["demo-1.0.dist-info/tierwheel.json"])
    assert (marker["format"], marker["tier"]) == (1, "baseline")
    assert marker["contains"] == ["baseline", "avx2", "avx512"]
    assert marker["combined_from"] == {part.name: sha256_of(part) for part in parts}
    assert folders_with_code(path) == ["demo", "x86-64-v3", "x86-64-v4"]
    # With the first multi wheel among the inputs, in another order, and with no compiler at hand.
    again = tierwheel(
        "combine", path, *parts[::-1], "-o", tmp_path / "o", "--json", env={"PATH": ""}
    )
    assert sha256_of(json.loads(again.stdout)[0]["wheel"]) == sha256_of(path)


def test_each_release_python_and_platform_gets_one_and_other_systems_none(tmp_path):
    newer = TAG.replace("2_17", "2_28")
    for options in ({}, {"version": "2.0"}, {"tag": newer}, {"tag": TAG.replace(PYTHON, "cp39")}):
        make_tiers(tmp_path, **options)
    make_tiers(tmp_path, tag=f"{PYTHON}-{PYTHON}-win_amd64")
    result = tierwheel("combine", tmp_path)
    assert len(set(result.stdout.split())) == 4
    assert "is for Windows" in result.stderr


def test_it_takes_the_latest_rebuilds_and_a_tag_that_is_true_of_all(tmp_path):
    make_tiers(tmp_path)
    newer = TAG.replace("2_17", "2_28")
    (rebuilt,) = make_tiers(tmp_path, tiers=["avx2"], build="3avx2_r02", tag=newer)
    (combined,) = combine([tmp_path])
    assert combined.path.name == f"demo-1.0-1multi_r02-{newer}.whl"
    assert rebuilt.name in read_wheel(combined.path).marker.combined_from
    assert "1multi_r05" in tierwheel("combine", tmp_path, "--rebuild", 5).stdout


@pytest.mark.parametrize(
    ("same", "stored"),
    [
        ({"avx512": "avx2"}, ["demo", "x86-64-v3"]),
        ({"avx2": "baseline"}, ["demo", "x86-64-v4"]),
        ({"avx512": "baseline"}, ["demo", "x86-64-v3", "x86-64-v4"]),
    ],
)
def test_a_copy_is_stored_unless_the_next_folder_down_has_it(tmp_path, same, stored):
    shared = {"demo/libsame.so": compiled(LIBRARY, "baseline")}
    make_tiers(tmp_path, lambda tier: with_module(same.get(tier, tier)) | shared)
    (combined,) = combine([tmp_path])
    assert folders_with_code(combined.path) == stored
    assert members_of(combined.path)["demo/libsame.so"] == shared["demo/libsame.so"]


def test_a_tier_that_is_slower_or_wrong_stays_out(tmp_path):
    parts = make_tiers(tmp_path)
    save_results(tmp_path, make_results(parts, {"baseline": 4, "avx2": 1, "avx512": 2}))
    result = tierwheel("combine", tmp_path)
    assert f"{parts[2].name} is left out: it is slower than avx2" in result.stderr
    assert folders_with_code(result.stdout.strip()) == ["demo", "x86-64-v3"]
    seconds = {"baseline": 4, "avx2": 1, "avx512": 8}
    save_results(tmp_path, make_results(parts, seconds, differs=["avx2"]))
    (combined,) = combine(parts, choices=Choices(include_slower=True))
    assert folders_with_code(combined.path) == ["demo", "x86-64-v4"]
    assert tierwheel("combine", tmp_path, "-o", tmp_path / "none").stdout == ""


@pytest.mark.parametrize(
    ("name", "content_of"),
    [
        ("demo/notes.py", lambda tier: f"# Made for {tier}\r\nWIDTH = 4\n"),
        ("demo/__config__.py", lambda tier: f"FLAGS = '{tier}'"),
        ("demo/libstatic.a", str),
        ("demo-1.0.dist-info/sboms/built.json", str),
    ],
)
def test_a_difference_that_decides_nothing_gets_baseline_s_file(tmp_path, name, content_of):
    (combined,) = combine(make_tiers(tmp_path, with_file(name, content_of)))
    assert members_of(combined.path)[name] == content_of("baseline").encode()


@pytest.mark.parametrize(
    ("name", "files_of"),
    [
        ("demo/width.py", with_file("demo/width.py", lambda tier: f"WIDTH = {len(tier)}")),
        ("demo/table.bin", with_file("demo/table.bin", str)),
        ("demo/cut.so", with_file("demo/cut.so", lambda tier: module(tier)[: 200 + len(tier)])),
        ("entry_points.txt", with_file("demo-1.0.dist-info/entry_points.txt", str)),
        ("demo/avx*.py", lambda tier: with_module(tier) | {f"demo/{tier}.py": ""}),
    ],
)
def test_a_difference_that_may_matter_is_refused_unless_the_file_is_kept(tmp_path, name, files_of):
    make_tiers(tmp_path, name="another", files_of=with_module)
    make_tiers(tmp_path, files_of)
    before = set(tmp_path.iterdir())
    assert name.replace("*", "2") in refusal("combine", tmp_path)
    assert set(tmp_path.iterdir()) == before
    assert combine([tmp_path], choices=Choices([name, "baseline.py"]))[1].path


@pytest.mark.parametrize(
    ("platform", "reason"),
    [
        ("musllinux_1_2_x86_64", "for musl"),
        ("macosx_11_0_x86_64", "for macOS"),
        ("win_amd64", "for Windows"),
        ("manylinux_2_28_aarch64", "for Arm"),
    ],
)
def test_other_systems_are_refused_with_the_reason(tmp_path, platform, reason):
    wheel = make_wheel(tmp_path, tier="baseline", tag=f"{PYTHON}-{PYTHON}-{platform}")
    for paths in ([tmp_path], [wheel, *make_tiers(tmp_path / "linux")]):
        with pytest.raises(TierwheelError, match=reason):
            combine(paths)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"marker": {"source": "b.tar.gz", "source_sha256": "b"}}, "different sources"),
        ({"requires": ["numpy"]}, r"METADATA \(requires_dist\)"),
        ({"metadata": "Summary: Another\n"}, r"METADATA \(summary\)"),
        ({"version": "2.0"}, "no baseline"),
        ({"tag": f"{PYTHON}-{PYTHON}-linux_x86_64"}, "no baseline"),
        ({"files_of": with_file("demo/glibc-hwcaps/x86-64-v3/a.so", module)}, "already"),
    ],
)
def test_tiers_that_do_not_belong_together_are_refused_by_name(tmp_path, options, cause):
    make_tiers(tmp_path, tiers=["baseline"], marker={"source": "a.tar.gz", "source_sha256": "a"})
    (odd,) = make_tiers(tmp_path, tiers=["avx2"], **options)
    with pytest.raises(TierwheelError, match=f"{odd.name}.*{cause}"):
        combine([tmp_path])


def test_adopted_tiers_combine_though_each_has_its_own_source(tmp_path):
    for tier in ("baseline", "avx2"):
        stock = make_wheel(tmp_path / tier, files={f"demo/_core{EXTENSION}": module(tier)})
        tierwheel("adopt", stock, "--tier", tier, "-o", tmp_path)
    (combined,) = combine([tmp_path])
    assert read_wheel(combined.path).marker.audit.passed
    assert "adopt its tiers" in refusal("adopt", combined.path, exit_code=2)


def test_with_nothing_to_pick_there_is_no_wheel_and_the_message_says_why(tmp_path):
    baseline, *_ = make_tiers(tmp_path)
    assert "no higher tier" in refusal("combine", baseline)
    assert "stays at baseline: as asked" in refusal("combine", tmp_path, "--keep-baseline", "*.so")
    (tmp_path / "tierwheel.toml").write_text('source = "demo==1.0"\nkeep-baseline = ["_core*"]')
    assert "as asked" in refusal("combine", ".", cwd=tmp_path)
    assert "as asked" in refusal("combine", tmp_path, "--recipe", tmp_path / "tierwheel.toml")
    assert not list(tmp_path.glob("*multi*"))


def test_in_ci_the_recipe_says_which_packages_get_one_and_an_added_tier_is_no_failure(tmp_path):
    def written(recipe):
        (tmp_path / "tierwheel.toml").write_text(f'source = "demo==1.0"\n{recipe}')
        return tierwheel("combine", "--if-multi", "dist", cwd=tmp_path).stdout.split()

    baseline, *_ = make_tiers(tmp_path / "dist")
    assert "needs a recipe" in refusal("combine", "--if-multi", baseline.parent, exit_code=2)
    assert written("") == []
    assert written("multi = true") == [f"dist/demo-1.0-1multi-{TAG}.whl"]
    baseline.unlink()
    assert written("multi = true") == []
