"""What counts as a gap, judged with no index."""

import pytest

from tests.tierwheel.test_coverage import ARM, NEW, OLD, SDIST, wheel
from tierwheel.coverage.gaps import Fleet, FleetSurvey, Problem
from tierwheel.coverage.needs import Needs
from tierwheel.index.published import PublishedProject
from tierwheel.requirements import Line
from tierwheel.tiers import TIER_BY_NAME

TIERS = (TIER_BY_NAME["baseline"], TIER_BY_NAME["avx2"])


def standings(files, *lines, **fleet):
    needs = Needs(Line(text, "r.txt") for text in lines or ["demo"])
    survey = FleetSurvey(PublishedProject("demo"), files, Fleet("3.11", OLD, **fleet), needs)
    return list(survey.standings())


def test_each_architecture_is_judged_with_its_own_tiers_and_markers():
    files = [wheel("1baseline"), wheel("3avx2"), wheel(platform=ARM, version="2.0")]
    lines = ["demo==1.0; platform_machine == 'x86_64'", "demo>1; platform_machine == 'aarch64'"]
    found = [each.delivery for each in standings(files, *lines, tiers=TIERS, platforms=(OLD, ARM))]
    assert [(each.host.architecture, each.gets) for each in found] == [
        ("aarch64", files[2]),
        ("x86_64", files[0]),
        ("x86_64", files[1]),
    ]


@pytest.mark.parametrize(
    "line", ["demo; sys_platform == 'win32'", "demo @ https://example.com/demo.zip", "./demo"]
)
def test_hosts_that_do_not_ask_the_index_are_left_out(line):
    assert standings([wheel()], "demo")
    assert standings([wheel()], line) == []


def test_pre_releases_count_where_the_file_allows_them():
    files = [wheel("1baseline"), wheel(version="2.0rc1")]
    assert [each.gap for each in standings(files)] == [None]
    [allowed] = standings(files, "--pre", "demo")
    assert allowed.gap.problem is Problem.NEWER_VERSION


def test_a_gap_names_the_systems_for_which_it_holds():
    found = standings([wheel("3avx2"), wheel(platform=NEW), SDIST])
    [gap] = [each.gap for each in found if each.gap and each.gap.problem is Problem.NOTHING]
    assert "glibc 2.17 to 2.27" in gap.message
    assert "sdist" in gap.message


def test_a_bare_linux_tier_is_judged_on_the_systems_that_take_stock():
    found = standings([wheel("1baseline", "linux_x86_64"), wheel()])
    assert Problem.OUTRANKED in [each.gap.problem for each in found if each.gap]


def test_an_earlier_patch_level_has_a_row_only_where_it_fares_differently():
    assert len(standings([wheel("1baseline", requires_python=">=3.11")])) == 1
    latest, earlier = standings([wheel("1baseline", requires_python=">=3.11.8")])
    assert (latest.delivery.gets.label, earlier.delivery.gets) == ("baseline", None)
    assert (earlier.gap, earlier.note) == (None, "on Python 3.11 to 3.11.7")


def test_requires_python_is_named_where_it_shuts_out_the_latest_patch_level():
    latest, earlier = standings([wheel("1baseline", requires_python="<3.11.9")])
    assert (latest.gap.problem, earlier.delivery.gets.label) == (Problem.RULED_OUT, "baseline")
    assert "<3.11.9" in latest.gap.message


@pytest.mark.parametrize(
    "tier",
    [
        wheel("1baseline", python="cp313-abi3"),
        wheel("1baseline", python="py3-none", requires_python=">=3.13"),
    ],
)
def test_a_wheel_for_many_later_pythons_is_judged_on_the_first_of_them(tier):
    [found] = standings([tier])
    assert (found.delivery.host.python.first[:2], found.gap) == ((3, 13), None)
