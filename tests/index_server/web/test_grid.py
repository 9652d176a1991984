import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from index_server.web.grid import Grid
from index_server.web.releases import Release, ShownFile
from tests.index_server.web.conftest import CLEAN, grid, visit
from tests.support.wheels import BUILD_TAGS, make_release, make_sdist, make_wheel
from tierwheel.ranking import ListedFile, view
from tierwheel.tiers import TIER_BY_NAME
from tierwheel.wheels.name import FileName

LINUX = "manylinux_2_17_x86_64"
WHEEL, ABSENT = "Wheel audited", "\N{EN DASH}Does not apply"


def listed(tag, tier="baseline", yanked=None):
    name = f"demo-1.0-{BUILD_TAGS[tier]}-{tag}.whl"
    return ListedFile(FileName.parse(name), yanked=yanked)


def grid_of(files):
    return Grid(Release(Version("1.0"), list(map(ShownFile, files))))


def test_each_gap_says_what_such_a_host_gets(client, tmp_path):
    for tag, tiers in {
        f"cp39-cp39-{LINUX}": ("baseline", "avx2", "avx512"),
        f"cp310-cp310-{LINUX}": ("avx2",),
        f"cp311-abi3-{LINUX}": ("baseline",),
        f"cp312-cp312-{LINUX}": ("avx2",),
        "cp312-cp312-manylinux_2_28_aarch64": ("baseline",),
    }.items():
        client.published(*make_release(tmp_path, tiers=tiers, tag=tag, marker=CLEAN))
    client.withdraw("yank", tier="avx512")

    linux, gets = "Linux x86-64, glibc 2.17+", "No wheel gets {}".format
    assert list(grid(visit(client)).items()) == [
        ("CPython 3.12 Linux aarch64, glibc 2.28+", [WHEEL, ABSENT, ABSENT]),
        (f"CPython 3.12 {linux}", [gets("baseline"), WHEEL, gets("avx2")]),
        (f"CPython 3.11+, stable ABI {linux}", [WHEEL, gets("baseline"), gets("baseline")]),
        (f"CPython 3.10 {linux}", ["Missing nothing to install", WHEEL, gets("avx2")]),
        (f"CPython 3.9 {linux}", [WHEEL, WHEEL, "Yanked gets avx2"]),
    ]
    client.published(make_sdist(tmp_path))
    assert grid(visit(client))[f"CPython 3.10 {linux}"][0] == "Missing builds from source"


def test_a_rebuild_takes_the_cell_of_the_wheel_it_replaces(client, tmp_path):
    first = make_wheel(tmp_path, tier="avx2")
    client.published(first, make_wheel(tmp_path, tier="avx2", build="3avx2_r02"))
    second = visit(client).select_one("a.cell")["href"][1:]
    assert "_r02" in second
    client.withdraw("delete", file=second)
    assert visit(client).select_one("a.cell")["href"] == f"#{first.name}"


@pytest.mark.parametrize(
    ("tag", "words"),
    [
        ("py2.py3-none-any", "Python 3||Any platform|"),
        ("cp313-cp313t-win_amd64", "CPython 3.13|free-threaded|Windows x86-64|"),
        ("cp37-cp37m-win32", "CPython 3.7||Windows 32-bit|"),
        ("cp311-cp311-musllinux_1_2_x86_64", "CPython 3.11||Linux x86-64|musl 1.2+"),
        (
            "cp39-cp39-manylinux_2_28_i686.manylinux2014_i686",
            "CPython 3.9||Linux i686|glibc 2.17+",
        ),
        (
            "cp39-cp39-macosx_10_9_universal2",
            "CPython 3.9||macOS aarch64, x86-64|version 10.9+",
        ),
        ("pp310-pypy310_pp73-linux_x86_64", "PyPy 3.10|pypy310_pp73|Linux x86-64|"),
        ("odd-none-plan9", "odd||plan9|"),
    ],
)
def test_tags_are_put_in_words(tag, words):
    (row,) = grid_of([listed(tag)]).rows
    target = row.target
    assert "|".join([target.python, target.abi, target.platform, target.oldest_system]) == words


@given(st.dictionaries(st.sampled_from(list(BUILD_TAGS)), st.sampled_from([None, ""]), min_size=1))
def test_a_cell_names_the_wheel_that_its_tiers_view_offers_first(yanked_by_tier):
    files = [listed(f"cp311-cp311-{LINUX}", *pair) for pair in yanked_by_tier.items()]
    table = grid_of(files)
    for cell in table.cells(table.rows[0]):
        offered = view(files, TIER_BY_NAME[cell.tier_name])
        unyanked = (file.tier.name for file in offered if file.yanked is None)
        assert cell.served == next(unyanked, None)
        assert bool(cell.served or cell.has_yanked) == bool(offered)
