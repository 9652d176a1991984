import pytest

from builder.publishing.advice import outranked_tiers, warnings_about
from tierwheel.ranking import ListedFile
from tierwheel.wheels.name import WheelName

OLD, NEW, PLAIN = (
    f"cp311-cp311-{platform}_x86_64" for platform in ("manylinux_2_17", "manylinux_2_28", "linux")
)


def warnings(*endings):
    return warnings_about(
        [ListedFile(WheelName.parse(f"demo-1.0-{ending}.whl")) for ending in endings]
    )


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
    assert warnings(*endings) == []


@pytest.mark.parametrize(
    ("endings", "words"),
    [
        ([f"3avx2-{OLD}"], f"no baseline wheel for {OLD}"),
        ([f"1baseline-{OLD}", "3avx2-cp312-cp312-win_amd64"], "for cp312-cp312-win_amd64"),
        ([f"1baseline-{NEW}", f"3avx2-{OLD}"], "its platform tag"),
        ([f"1baseline-{OLD}", f"3avx2-{PLAIN}"], "its platform tag"),
        ([f"1baseline-{PLAIN}", f"3avx2-{OLD}"], "its platform tag"),
        ([f"1baseline-{OLD}", "3avx2-cp39-abi3-manylinux_2_17_x86_64"], "its Python tag"),
    ],
)
def test_a_release_that_will_mislead_installers_gets_one(endings, words):
    (warning,) = warnings(*endings)
    assert words in warning


@pytest.mark.parametrize(
    ("stock", "words"),
    [(NEW, "its platform tag"), (f"20240101-{OLD}", "its build tag"), (OLD, None)],
)
def test_stock_can_outrank_a_tier(stock, words):
    names = [f"demo-1.0-{ending}.whl" for ending in (stock, f"3avx2-{OLD}")]
    found = outranked_tiers([ListedFile(WheelName.parse(name)) for name in names])
    assert [words in warning for warning in found.values()] == [True] * bool(words)
