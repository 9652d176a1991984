import pytest
from hypothesis import given
from hypothesis import strategies as st

from tierwheel.errors import UnknownTier
from tierwheel.tiers import BASELINE, TIERS, X86_64, best_tier, parse_tier

EVERY_FEATURE = TIERS[-1].features


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("AVX2", "avx2"),
        ("avx-512", "avx512"),
        ("x86_64_v3", "avx2"),
        ("v3", "avx2"),
        (" Baseline\r\n", "baseline"),
        ("x86-64-v1", "baseline"),
        ("SSE4.2", "sse4"),
    ],
)
def test_a_tier_is_found_as_people_type_it(typed, name):
    assert parse_tier(typed).name == name


@pytest.mark.parametrize("typed", ["", "avx", "native", "v5"])
def test_an_unknown_tier_lists_the_known_ones(typed):
    with pytest.raises(UnknownTier, match="baseline, sse4, avx2, avx512"):
        parse_tier(typed)


@given(st.sets(st.sampled_from(EVERY_FEATURE), max_size=3))
def test_a_host_has_the_tier_below_the_first_that_it_lacks_a_feature_of(missing):
    lacking = [tier.height for tier in TIERS if missing & set(tier.added_features)]
    expected = min(lacking, default=len(TIERS) + 1) - 1
    assert best_tier(X86_64, set(EVERY_FEATURE) - missing).height == expected


def test_another_architecture_has_baseline_alone():
    assert best_tier("aarch64", set(EVERY_FEATURE)) == BASELINE
