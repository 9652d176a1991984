"""The one rule for who gets what."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag

from tierwheel.coverage.hosts import every_host
from tierwheel.coverage.rule import build_of, coverage, in_words, stranded
from tierwheel.ranking import Host, ListedFile, pinned_choices, view
from tierwheel.tiers import TIER_BY_NAME
from tierwheel.wheels.name import FileName
from tierwheel.wheels.tags import tags_taken_by

OLD, NEW, ARM = "manylinux_2_17_x86_64", "manylinux_2_28_x86_64", "manylinux_2_17_aarch64"
SDIST = ListedFile(FileName.parse("demo-1.0.tar.gz"))
PIN = SpecifierSet("==1.0")


def wheel(build="", platform=OLD, python="cp311-cp311", version="1.0", **fields):
    name = "-".join(filter(None, ["demo", version, build, python, platform]))
    return ListedFile(FileName.parse(f"{name}.whl"), digests={"sha256": name}, **fields)


def holds(band, version):
    return band.first <= version and (not band.last or version[: len(band.last)] <= band.last)


def kinds_of(files, tier, python, glibc, architecture="x86_64"):
    return [
        kind
        for kind in every_host(files)
        if (kind.tier.name, kind.architecture) == (tier, architecture)
        and holds(kind.python, python)
        and holds(kind.system, (2, glibc))
    ]


def delivery(files, tier="avx2", python=(3, 11, 9), glibc=36, **asked):
    [kind] = kinds_of(files, tier, python, glibc)
    return next(coverage(files, [replace(kind, **asked)]))


@settings(max_examples=60)
@given(
    st.dictionaries(
        st.tuples(
            st.sampled_from(["", "1baseline", "3avx2", "3avx2_r02", "4avx512"]),
            st.sampled_from([OLD, NEW, f"{OLD}.manylinux_2_24_x86_64"]),
            st.sampled_from(["cp311-cp311", "cp39-abi3", "cp311-abi3", "py3-none"]),
        ),
        st.fixed_dictionaries(
            {
                "yanked": st.sampled_from([None, None, ""]),
                "requires_python": st.sampled_from(["", "", ">=3.11.2", ">3.11", "==3.11.1"]),
            }
        ),
        min_size=2,
        max_size=6,
    ),
    st.sampled_from(["baseline", "avx2", "avx512"]),
    st.tuples(st.just(3), st.sampled_from([8, 10, 11, 11, 11, 12]), st.integers(0, 3)),
    st.integers(28, 30) | st.integers(17, 28),
)
def test_a_real_host_is_of_one_kind_and_gets_what_that_kind_gets(wheels, tier, python, glibc):
    files = [wheel("", OLD, "cp38-cp38"), *(wheel(*name, **rest) for name, rest in wheels.items())]
    tag = Tag(f"cp3{python[1]}", f"cp3{python[1]}", f"manylinux_2_{glibc}_x86_64")
    host = Host(TIER_BY_NAME[tier], tags_taken_by(tag))
    version = ".".join(map(str, python))
    listed = [f for f in view(files, host.tier) if version in SpecifierSet(f.requires_python)]

    pinned = delivery(files, tier, python, glibc, versions=PIN)
    assert list(pinned.taken) == pinned_choices(listed, host)
    assert all(host.tier.runs(file.tier) for file in pinned.taken)
    assert not delivery(files, tier, python, glibc).has_yanked
    assert stranded(files, [*files, SDIST]) == []


def test_a_yanked_wheel_goes_only_to_hosts_that_pin_it():
    files = [wheel("1multi", yanked="wrong"), wheel("3avx2")]
    assert delivery(files, "baseline").taken == ()
    assert in_words(delivery(files, "baseline", versions=PIN).taken) == "the yanked multi build"


def test_pip_takes_stock_in_place_of_a_yanked_tier():
    yanked = wheel("3avx2", yanked="wrong")
    found = delivery([wheel(platform=NEW), yanked], versions=PIN)
    assert (build_of(found.gets), found.missed) == ("stock", yanked)


def test_stock_outranks_only_where_its_newer_tag_is_taken():
    stock, tier = wheel(platform=NEW), wheel("3avx2")
    assert (delivery([stock, tier]).rival, delivery([stock, tier]).best) == (stock, tier)
    assert delivery([stock, tier], glibc=27).rival is None


def test_a_multi_wheel_that_holds_the_best_tier_outranks_nothing():
    multi = wheel("1multi", NEW, contains=(TIER_BY_NAME["baseline"], TIER_BY_NAME["avx2"]))
    found = delivery([multi, wheel("3avx2")])
    assert (found.gets, found.code.name, found.rival) == (multi, "avx2", None)


@pytest.mark.parametrize(
    ("condition", "patches"),
    [(">=3.11.8", [8, 9]), ("<3.11.9", [0, 7, 8]), ("==3.11.7", [7]), (">3.11", [7, 8, 9])],
)
def test_the_patch_level_decides(condition, patches):
    files = [wheel("3avx2", requires_python=condition)]
    assert [n for n in (0, 7, 8, 9) if delivery(files, python=(3, 11, n)).gets] == patches


def test_a_host_gets_the_newest_version_that_it_allows_and_can_install():
    files = [wheel("3avx2"), wheel(version="2.0", platform=NEW), wheel(version="3.0rc1")]
    assert delivery(files).gets == files[1]
    assert delivery(files, glibc=17).gets == files[0]
    assert delivery(files, versions=SpecifierSet("<2")).gets == files[0]


def test_hashes_leave_only_the_files_that_they_name():
    stock, tier = wheel(), wheel("3avx2")
    assert delivery([stock, tier], hashes={f"sha256:{stock.sha256}"}).gets == stock
    assert delivery([stock, tier], hashes={"sha256:00"}).gets is None


def test_an_architecture_has_only_its_own_tiers():
    kinds = {(kind.architecture, kind.tier.name) for kind in every_host([wheel(platform=ARM)])}
    assert kinds == {("aarch64", "baseline")}


def test_hiding_files_strands_other_pythons_and_architectures():
    ours = [wheel("1baseline")]
    upstream = [wheel(), wheel(python="cp312-cp312"), wheel(platform=ARM)]
    lost = {(kind.python_version, kind.architecture) for kind in stranded(upstream, ours)}
    assert lost == {("3.12", "x86_64"), ("3.11", "aarch64")}
