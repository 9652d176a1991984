"""The tags that a tier takes from stock, and the hosts that it leaves out."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.inputs.stock.reach import narrower_than, with_stock_tags
from tests.tierwheel.test_wheel_names import HOSTS
from tierwheel.ranking import Host, ListedFile, installer_choice
from tierwheel.tiers import TIER_BY_NAME
from tierwheel.wheels.name import WheelName
from tierwheel.wheels.tags import tags_taken_by

PLATFORMS = [
    *("manylinux_2_5_x86_64", "manylinux_2_12_x86_64", "manylinux2014_x86_64"),
    *("manylinux_2_17_x86_64", "manylinux_2_28_x86_64", "manylinux_2_28_aarch64"),
    *("musllinux_1_2_x86_64", "macosx_10_13_x86_64", "macosx_11_0_universal2", "win_amd64"),
]
platforms = st.sampled_from(PLATFORMS)


def named(platform, build=""):
    return WheelName.parse(f"demo-1-{build}cp311-cp311-{platform}.whl")


@given(platforms | st.just("linux_x86_64"), st.sets(platforms, min_size=1))
def test_stocks_tags_bring_no_new_host(ours, theirs):
    before = named(ours, "3avx2-")
    after = with_stock_tags(before, [named(".".join(sorted(theirs)))])
    assert all(bool(before.tags & host) for host in HOSTS if after.tags & host)
    assert before.tags <= after.tags


@given(
    st.sampled_from([5, 17, 28]),
    st.sets(st.sampled_from(PLATFORMS[:5]), min_size=1),
    st.integers(5, 40),
)
def test_with_them_stock_wins_on_no_host_that_takes_the_tier(ours, theirs, glibc):
    stock = named(".".join(sorted(theirs)))
    tier = with_stock_tags(named(f"manylinux_2_{ours}_x86_64", "3avx2-"), [stock])
    [tag] = named(f"manylinux_2_{glibc}_x86_64").tags
    host = Host(TIER_BY_NAME["avx2"], tags_taken_by(tag))
    taken = installer_choice([ListedFile(stock), ListedFile(tier)], host)
    assert (taken is not None and taken.name == tier) == (glibc >= ours)


@pytest.mark.parametrize(
    ("ours", "stock", "words"),
    [
        (34, [28], "needs 2.28. That leaves out RHEL 8, Debian 10, Debian 11, Ubuntu 20.04. To"),
        (34, [], "RHEL 8, Debian 10, Debian 11, Ubuntu 20.04. To reach older systems, build with"),
        (24, [17, 28], "leaves out RHEL 7. To reach older systems, build with --glibc 2.17"),
        (28, [27], None),
        (28, [], None),
        (17, [5], None),
    ],
)
def test_a_narrower_wheel_names_the_systems_and_the_flag(ours, stock, words):
    wheel, *others = (named(f"manylinux_2_{minor}_x86_64") for minor in [ours, *stock])
    warning = narrower_than(others, wheel)
    assert words in warning if words else warning is None
