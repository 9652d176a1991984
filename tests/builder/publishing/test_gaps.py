import pytest

from builder.publishing.gaps import outranked, unserved
from tierwheel.ranking import ListedFile
from tierwheel.wheels.name import WheelName

OLD, NEW, PLAIN = (
    f"cp311-cp311-{platform}_x86_64" for platform in ("manylinux_2_17", "manylinux_2_28", "linux")
)


def release(*endings):
    return [ListedFile(WheelName.parse(f"demo-1.0-{ending}.whl")) for ending in endings]


@pytest.mark.parametrize(
    "endings",
    [
        [f"1baseline-{OLD}", f"3avx2-{OLD}", f"3avx2_r02-{OLD}"],
        [OLD, f"3avx2-{NEW}"],
        ["py3-none-any", f"3avx2-{OLD}"],
        [f"1baseline-{PLAIN}", f"3avx2-{PLAIN}", "cp311-cp311-win_amd64"],
    ],
)
def test_a_sound_release_gets_no_warning(endings):
    assert (outranked(release(*endings)), list(unserved(release(*endings)))) == ({}, [])


@pytest.mark.parametrize(
    ("endings", "python"),
    [([f"3avx2-{OLD}"], "3.11"), ([f"1baseline-{OLD}", "3avx2-cp312-cp312-win_amd64"], "3.12")],
)
def test_a_tier_with_no_baseline_is_pointed_out(endings, python):
    (warning,) = unserved(release(*endings))
    assert python in warning
    assert "--tier baseline" in warning


@pytest.mark.parametrize(
    ("rival", "best", "way_out"),
    [
        (f"1baseline-{NEW}", OLD, "same tags"),
        (f"1baseline-{OLD}", PLAIN, "same tags"),
        (f"1baseline-{PLAIN}", OLD, "same tags"),
        (f"1baseline-{OLD}", "cp39-abi3-manylinux_2_17_x86_64", "same tags"),
        (NEW, OLD, "tierwheel adopt"),
        (OLD, PLAIN, f"as {OLD}"),
        (OLD, "cp39-abi3-manylinux_2_17_x86_64", f"as {OLD}"),
        (f"20240101-{OLD}", OLD, "--no-overlay"),
    ],
)
def test_a_lesser_wheel_that_installers_prefer_is_named_with_the_way_out(rival, best, way_out):
    files = release(rival, f"3avx2-{best}")
    ((pair, warning),) = outranked(files).items()
    assert list(pair) == files
    assert way_out in warning
