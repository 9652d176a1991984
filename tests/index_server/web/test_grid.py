from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.tags import Tag
from packaging.version import Version

from index_server.web.grid import Grid
from index_server.web.releases import ShownFile, ShownRelease
from tests.index_server.web.conftest import CLEAN, grid, promise, texts, visit
from tests.support.wheels import BUILD_TAGS, make_release, make_sdist, make_wheel
from tierwheel.ranking import Host, ListedFile, pinned_choices, view
from tierwheel.wheels.name import FileName
from tierwheel.wheels.tags import tags_taken_by

LINUX = "manylinux_2_17_x86_64"
TAG, ROW = f"cp311-cp311-{LINUX}", "CPython 3.11 Linux x86-64, glibc 2.17+"
ABSENT = "\N{EN DASH}Does not apply"


def listed(tag, tier="baseline", yanked=None):
    name = f"demo-1.0-{BUILD_TAGS[tier]}-{tag}.whl"
    return ListedFile(FileName.parse(name), yanked=yanked)


def grid_of(files):
    return Grid(ShownRelease(Version("1.0"), list(map(ShownFile, files))))


def test_each_host_has_one_row_that_says_what_it_gets(client, tmp_path):
    for tag, tier in {
        f"cp39-abi3-{LINUX}": "baseline",
        "cp311-cp311-manylinux_2_28_x86_64": "avx2",
        "cp312-cp312-manylinux_2_28_aarch64": "baseline",
    }.items():
        client.published(make_wheel(tmp_path, tier=tier, tag=tag, marker=CLEAN))
    client.published(make_sdist(tmp_path))

    baseline = ["baseline audited", "baseline no avx2 wheel", "baseline no avx512 wheel"]
    avx2 = ["baseline audited", "avx2 audited", "avx2 no avx512 wheel"]
    assert list(grid(visit(client)).items()) == [
        ("CPython 3.12 Linux aarch64, glibc 2.28+", ["baseline audited", ABSENT, ABSENT]),
        ("CPython 3.12+ Linux x86-64, glibc 2.17+", baseline),
        ("CPython 3.11 Linux x86-64, glibc 2.17 to 2.27", baseline),
        ("CPython 3.11 Linux x86-64, glibc 2.28+", avx2),
        ("CPython 3.9 to 3.10 Linux x86-64, glibc 2.17+", baseline),
        ("Python 3 Any other host", ["sdist built on the host"]),
    ]


def test_a_tier_that_installers_pass_over_is_not_promised(client, tmp_path):
    _, avx2 = client.published(
        make_wheel(tmp_path, tier="baseline", tag=TAG, marker=CLEAN),
        make_wheel(tmp_path, tier="avx2", tag=f"cp311-abi3-{LINUX}", marker=CLEAN),
    )
    page = visit(client)
    assert grid(page)[ROW][1] == "baseline outranks avx2"
    assert promise(page) == ("tierwheel", avx2.name)


def test_withdrawals_show_what_hosts_get_now_and_why(client, tmp_path):
    client.published(*make_release(tmp_path, tag=TAG, marker=CLEAN))
    client.withdraw("yank", tier="baseline", reason="crashes")
    client.withdraw("delete", tier="avx2", reason="wrong sums")
    page = visit(client)
    assert grid(page)[ROW] == [*["baseline yanked, if pinned"] * 2, "avx512 audited"]
    assert texts(page, "p.notice q") == ["crashes", "wrong sums"]


def test_a_rebuild_takes_the_cell_until_it_is_yanked(client, tmp_path):
    first = make_wheel(tmp_path, tier="avx2", tag=TAG, marker=CLEAN)
    second = make_wheel(tmp_path, tier="avx2", tag=TAG, marker=CLEAN, build="3avx2_r02")
    client.published(first, second)
    assert visit(client).select_one(".cell a")["href"] == f"#{second.name}"
    client.withdraw("yank", file=second.name, reason="slower")
    page = visit(client)
    assert page.select_one(".cell a")["href"] == f"#{first.name}"
    assert grid(page)[ROW][1] == "avx2 avx2 r2 yanked"
    assert texts(page, "p.notice a") == [second.name]


@pytest.mark.parametrize(
    ("tag", "rows"),
    [
        ("py2.py3-none-any", ["Python 3|Any platform"]),
        ("cp313-cp313t-win_amd64", ["Free-threaded CPython 3.13|Windows x86-64"]),
        ("cp37-cp37m-win32", ["CPython 3.7|Windows 32-bit"]),
        ("cp39.cp310-none-win32", ["CPython 3.9 to 3.10|Windows 32-bit"]),
        (
            f"cp311-cp311-{LINUX}.musllinux_1_2_x86_64",
            ["CPython 3.11|Linux x86-64, glibc 2.17+", "CPython 3.11|Linux x86-64, musl 1.2+"],
        ),
        (
            "cp39-cp39-manylinux_2_28_i686.manylinux2014_i686",
            ["CPython 3.9|Linux i686, glibc 2.17+"],
        ),
        (
            "cp39-cp39-macosx_10_9_universal2",
            [
                "CPython 3.9|macOS Apple silicon, version 11+",
                "CPython 3.9|macOS x86-64, version 10.9+",
            ],
        ),
        ("pp310-pypy310_pp73-linux_x86_64", ["PyPy 3.10, pypy310_pp73|Linux x86-64"]),
        ("odd-none-plan9", ["odd|plan9"]),
    ],
)
def test_a_wheel_has_a_row_for_every_host_that_it_serves(tag, rows):
    assert [f"{row.python}|{row.place}" for row in grid_of([listed(tag)]).rows] == rows


@pytest.mark.parametrize(
    ("condition", "pythons"),
    [
        (">=3.11.8", ["CPython 3.11.8 to 3.11.x"]),
        ("<3.11.9", ["CPython 3.11 to 3.11.8"]),
        ("==3.11.7", ["CPython 3.11.7"]),
        (">=3.9,!=3.11.1", ["CPython 3.11.2 to 3.11.x", "CPython 3.11 to 3.11.0"]),
        (">=3.11", ["CPython 3.11"]),
    ],
)
def test_the_patch_level_has_its_say_in_the_rows(condition, pythons):
    rows = grid_of([replace(listed(TAG), requires_python=condition)]).rows
    assert [str(row.python) for row in rows] == pythons


@settings(max_examples=40)
@given(
    st.dictionaries(
        st.tuples(
            st.sampled_from(["cp311-cp311", "cp39-abi3", "cp311-abi3", "py3-none", "py310-none"]),
            st.sampled_from([LINUX, "manylinux_2_28_x86_64", f"{LINUX}.manylinux_2_24_x86_64"]),
            st.sampled_from(list(BUILD_TAGS)),
        ),
        st.sampled_from([None, None, ""]),
        min_size=2,
        max_size=6,
    ),
    st.integers(8, 13),
    st.integers(16, 30),
)
def test_any_host_has_at_most_one_row_and_it_is_the_rankings_answer(wheels, minor, glibc):
    files = [listed(f"{abi}-{on}", tier, yanked) for (abi, on, tier), yanked in wheels.items()]
    table = grid_of(files)
    rows = [
        row
        for row in table.rows
        if row.python.first <= (3, minor) <= (row.python.last or (4,))
        and row.system.first <= (2, glibc) <= (row.system.last or (3,))
    ]
    tags = tags_taken_by(Tag(f"cp3{minor}", f"cp3{minor}", f"manylinux_2_{glibc}_x86_64"))
    answers = [pinned_choices(view(files, tier), Host(tier, tags)) for tier in table.tiers]
    shown = [[list(cell.taken) for cell in row.cells] for row in rows]
    # Hosts that get nothing have a row only if it names a wheel that they miss.
    assert shown == [answers] or not (shown or any(answers))
