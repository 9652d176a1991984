from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging import tags
from packaging.utils import parse_wheel_filename

from tierwheel.errors import InvalidDistribution, UsageError
from tierwheel.ranking import ListedFile
from tierwheel.tiers import TIERS, tier_named
from tierwheel.wheels.name import MAX_REBUILD, WheelName
from tierwheel.wheels.tags import covers, overlap

STOCK = WheelName.parse("annoy-1.17.3-cp311-cp311-manylinux_2_17_x86_64.whl")
builds = st.tuples(st.sampled_from(TIERS), st.integers(0, MAX_REBUILD))


def installer_rank(name):
    return parse_wheel_filename(name.filename)[2]


@given(builds, builds)
def test_installers_rank_by_tier_then_by_rebuild_and_all_above_stock(one, other):
    ranks = [installer_rank(STOCK.with_tier(*build)) for build in (one, other)]
    assert (ranks[0] < ranks[1]) == ((one[0].height, one[1]) < (other[0].height, other[1]))
    assert installer_rank(STOCK) < ranks[0]


@given(builds, builds)
def test_a_tier_changes_the_build_tag_alone(first, second):
    name = STOCK.with_tier(*first).with_tier(*second)
    assert (name.project, name.version, name.tags) == (STOCK.project, STOCK.version, STOCK.tags)
    assert name.claim == (*second, False)


@given(builds, st.integers(0, MAX_REBUILD))
def test_a_multi_wheel_ranks_above_baseline_alone_for_installers_and_for_us(build, rebuild):
    own, multi = STOCK.with_tier(*build), STOCK.as_multi(rebuild)
    assert multi.claim == (TIERS[0], rebuild, True)
    assert (installer_rank(own) < installer_rank(multi)) == (build[0] == TIERS[0])
    assert (ListedFile(own).merit < ListedFile(multi).merit) == (build[0] == TIERS[0])


@pytest.mark.parametrize(
    "tag",
    ["1", "20240101", "7cb3a1f", "7f16c0a", "7cuda12", "1noavx2", "1_no_avx2", "1sse2", "2v3"],
)
def test_other_peoples_build_tags_are_stock(tag):
    assert WheelName.parse(f"demo-1-{tag}-py3-none-any.whl").claim.tier is None


@pytest.mark.parametrize(
    "tag",
    [
        *("5avx10", "3sve", "5amx_r02", "1_x86_64_v3", "7cuda12_avx512", "20240101.avx"),
        *("1avx2", "3AVX2", "3avx2_r2", "3avx2_fast", "03avx2"),
    ],
)
def test_any_other_tag_that_names_an_instruction_set_runs_nowhere(tag):
    claimed = WheelName.parse(f"demo-1-{tag}-py3-none-any.whl").claim.tier
    assert not any(host.runs(tier_named(claimed.name)) for host in [*TIERS, claimed])


@given(st.from_regex(r"[0-9][0-9a-f]{0,39}", fullmatch=True))
def test_no_commit_hash_or_date_claims_a_tier(tag):
    assert WheelName.parse(f"demo-1-{tag}-py3-none-any.whl").claim.tier is None


def test_a_rebuild_is_spelled_with_two_digits():
    assert STOCK.with_tier(TIERS[2], 2).build_tag == "3avx2_r02"
    with pytest.raises(UsageError):
        STOCK.with_tier(TIERS[2], 100)


@given(st.integers(0, len(STOCK.filename)), st.text(max_size=3))
def test_a_name_is_refused_or_safe_in_any_path_and_page(position, inserted):
    with suppress(InvalidDistribution):
        name = WheelName.parse(STOCK.filename[:position] + inserted + STOCK.filename[position:])
        assert name.filename.isascii()
        assert not set(name.filename) & set("/\\<>\"'&%?# \r\n\0")


def host(minor, platforms):
    """The tags that such a host takes, by packaging's own rules."""
    return {
        *tags.cpython_tags((3, minor), [f"cp3{minor}"], platforms),
        *tags.compatible_tags((3, minor), f"cp3{minor}", platforms),
    }


def linux(machine, glibc):
    newer = [f"manylinux_2_{minor}_{machine}" for minor in range(5, glibc + 1)]
    return [f"linux_{machine}", *newer, *([f"manylinux2014_{machine}"] if glibc >= 17 else [])]


SYSTEMS = [
    *(linux("x86_64", glibc) for glibc in (12, 17, 28)),
    linux("aarch64", 28),
    ["linux_x86_64", "musllinux_1_2_x86_64"],
    ["win_amd64"],
    *(list(tags.mac_platforms(version, "x86_64")) for version in ((10, 13), (14, 0))),
    list(tags.mac_platforms((14, 0), "arm64")),
]
HOSTS = [host(minor, platforms) for minor in (9, 11, 12) for platforms in SYSTEMS]
PLATFORMS = [
    "linux_x86_64",
    "manylinux2014_x86_64.manylinux_2_17_x86_64",
    "manylinux_2_28_x86_64",
    "manylinux_2_17_aarch64",
    "musllinux_1_2_x86_64",
    "win_amd64",
    "macosx_10_13_x86_64",
    "macosx_11_0_arm64",
    "macosx_10_13_universal2",
]
wheel_tags = st.builds(
    lambda python, platform: tags.parse_tag(f"{python}-{platform}"),
    st.sampled_from(["cp311-cp311", "cp312-cp312", "cp39-abi3", "cp312-abi3", "py3-none"]),
    st.sampled_from(PLATFORMS),
) | st.just(tags.parse_tag("py3-none-any"))


@given(wheel_tags, wheel_tags)
def test_covering_and_overlap_agree_with_what_hosts_accept(ours, theirs):
    takes = [(bool(ours & host), bool(theirs & host)) for host in HOSTS]
    if covers(ours, theirs):
        assert (False, True) not in takes
    assert overlap(ours, theirs) == ((True, True) in takes)
    assert covers(ours, ours)
