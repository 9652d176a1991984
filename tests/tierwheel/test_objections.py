"""The one rule for which wheels the results keep from being combined or published."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.results import make_results
from tests.support.wheels import make_release, make_wheel, sha256_of
from tierwheel.objections import Entrant, held_back
from tierwheel.results import Results
from tierwheel.tiers import TIERS
from tierwheel.wheels.name import FileName

NAMES = [tier.name for tier in TIERS]
UP_TO_AVX2 = {"baseline": 3, "sse4": 2, "avx2": 1}


@pytest.fixture(scope="module")
def tiers(tmp_path_factory):
    return make_release(tmp_path_factory.mktemp("tiers"), tiers=NAMES)


def entrant(path):
    return Entrant(FileName.parse(path.name), sha256_of(path))


def measured(wheels, seconds, **options):
    return msgspec.convert(make_results(wheels, seconds, **options), Results)


@given(st.lists(st.sampled_from([1, 2, 3]), min_size=4, max_size=4), st.permutations(range(4)))
def test_each_tier_that_goes_up_is_as_fast_as_all_below_it(tiers, times, order):
    results = measured(tiers, dict(zip(NAMES, times, strict=True)))
    held = held_back([entrant(tiers[n]) for n in order], [results])
    assert [sha256_of(wheel) in held for wheel in tiers] == [
        times[n] > min(times[: n + 1]) for n in range(4)
    ]


@given(st.integers(1, 4), st.sets(st.integers(0, 3)), st.sets(st.integers(1, 3)), st.booleans())
def test_nothing_wrong_goes_up_nor_untimed_beside_it_nor_inside_a_multi_wheel(
    tiers, timed, wrong, contained, include_slower
):
    wrong = {n for n in wrong if n < timed}
    results = measured(tiers, dict.fromkeys(NAMES[:timed], 1), differs=[NAMES[n] for n in wrong])
    parts = {tiers[n].name: sha256_of(tiers[n]) for n in {0, *contained}}
    multi = Entrant(FileName.parse(tiers[0].name.replace("baseline", "multi")), "multi", parts)
    suspect = {sha256_of(tiers[n]) for n in (wrong and {*wrong, *range(timed, 4)})}
    with_multi = {"multi"} if suspect & set(parts.values()) else set()
    held = held_back([multi, *map(entrant, tiers)], [results], include_slower=include_slower)
    assert held.keys() == suspect | with_multi
    assert held_back([multi], [results], include_slower=include_slower).keys() == with_multi


@pytest.mark.parametrize(("command", "is_held"), [("python work.py", False), ("true", True)])
def test_only_the_same_command_on_another_cpu_clears_an_untimed_tier(tiers, command, is_held):
    here = measured(tiers, UP_TO_AVX2, differs=["avx2"])
    there = measured(tiers, {"baseline": 2, "avx512": 1}, cpu="Other", command=command)
    assert bool(held_back([entrant(tiers[3])], [here, there])) == is_held


@pytest.mark.parametrize(
    ("options", "is_held"),
    [
        ({"tier": "avx2"}, True),
        ({"tier": "avx512"}, True),
        ({"tier": "baseline"}, False),
        ({"tier": "avx2", "build": "3avx2_r01"}, False),
        ({"tier": "avx2", "version": "2.0"}, False),
        ({"tier": "avx2", "name": "other"}, False),
        ({}, False),
    ],
)
def test_another_pythons_wheel_of_the_build_shares_its_tiers_fault(
    tiers, tmp_path, options, is_held
):
    twin = make_wheel(tmp_path, tag="cp39-cp39-linux_x86_64", **options)
    results = measured(tiers, UP_TO_AVX2, differs=["avx2"])
    assert bool(held_back([entrant(twin)], [results])) == is_held


def test_a_mended_build_is_not_held_to_the_old_ones_results(tiers, tmp_path):
    mended = make_release(tmp_path, files={"demo/fix.py": ""})
    results = measured(tiers, UP_TO_AVX2, differs=["avx2"])
    assert held_back(list(map(entrant, mended)), [results]) == {}
