import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.utils import parse_wheel_filename

from tests.support.wheels import BUILD_TAGS
from tierwheel.ranking import ListedFile, best_first, names_for_uv, view
from tierwheel.tiers import BASELINE, TIER_BY_NAME, TIERS, tier_named
from tierwheel.wheels.name import FileName

LEVELS = list(BUILD_TAGS)
# For each tag, the hosts that take it, written out with none of the product's logic.
HOSTS = {
    "cp311-cp311-manylinux_2_17_x86_64": {"old 3.11", "new 3.11"},
    "cp311-cp311-manylinux_2_28_x86_64": {"new 3.11"},
    "cp312-cp312-manylinux_2_17_x86_64": {"old 3.12", "new 3.12"},
    "cp311-abi3-manylinux_2_17_x86_64": {"old 3.11", "new 3.11", "old 3.12", "new 3.12"},
    "cp311-cp311-win_amd64": {"windows"},
}
LINUX = next(iter(HOSTS))


def wheel(tier, version="1.0", tag=LINUX, rebuild="", yanked=None):
    build = f"{BUILD_TAGS.get(tier, '5amx')}{rebuild}-" if tier else ""
    filename = f"demo-{version}-{build}{tag}.whl"
    return ListedFile(FileName.parse(filename), tier_named(tier or "baseline"), yanked=yanked)


def hosts_of(file):
    return next(hosts for tag, hosts in HOSTS.items() if file.filename.endswith(f"{tag}.whl"))


projects = st.lists(
    st.builds(
        wheel,
        st.sampled_from([*LEVELS, None, "amx"]),
        st.sampled_from(["1.0", "1.10"]),
        st.sampled_from(list(HOSTS)),
        st.sampled_from(["", "_r02"]),
        st.sampled_from([None, "", "broken"]),
    ),
    max_size=25,
    unique_by=lambda file: file.filename,
)
tiers = st.sampled_from(TIERS)


@given(projects, tiers)
def test_nothing_above_the_tier_is_listed(files, tier):
    runnable = LEVELS[: LEVELS.index(tier.name) + 1]
    assert all(file.tier.name in runnable for file in view(files, tier))


@given(projects, tiers)
def test_every_unyanked_file_at_or_below_the_tier_is_listed(files, tier):
    runnable = LEVELS[: LEVELS.index(tier.name) + 1]
    expected = {file for file in files if file.tier.name in runnable and file.yanked is None}
    assert {file for file in view(files, tier) if file.yanked is None} == expected


@given(projects, tiers)
def test_a_pin_of_a_good_file_on_the_baseline_view_works_on_every_view(files, tier):
    assert {file for file in view(files, BASELINE) if file.yanked is None} <= set(view(files, tier))


@given(projects, tiers)
def test_newer_versions_come_first_and_then_higher_tiers(files, tier):
    order = [(file.name.version, LEVELS.index(file.tier.name)) for file in view(files, tier)]
    assert order == sorted(order, reverse=True)


@given(projects, st.randoms())
def test_the_order_of_uploads_does_not_matter(files, random):
    assert view(random.sample(files, len(files)), TIERS[-1]) == view(files, TIERS[-1])


@given(projects, tiers)
def test_a_yanked_wheel_is_listed_only_where_every_good_one_beats_it(files, tier):
    listed = view(files, tier)
    for yanked in (file for file in files if file.yanked is not None and tier.runs(file.tier)):
        rivals = [
            file.name
            for file in listed
            if file.yanked is None
            and file.name.version == yanked.name.version
            and hosts_of(file) & hosts_of(yanked)
        ]
        loses = all(r.tags == yanked.name.tags and r.build > yanked.name.build for r in rivals)
        assert (yanked in listed) == loses


@pytest.mark.parametrize("good", ["demo-1.0.tar.gz", "demo-1.0-py310-none-any.whl"])
def test_a_yanked_wheel_gives_way_to_any_other_kind_of_file(good):
    files = [
        ListedFile(FileName.parse(good)),
        wheel("baseline", tag="cp39-abi3-win_amd64", yanked=""),
    ]
    assert view(files, BASELINE) == files[:1]


@given(projects)
def test_the_full_list_has_every_file_even_of_a_newer_tier(files):
    assert set(best_first(files)) == set(files)


def test_a_yanked_rebuild_gives_way_to_the_build_before_it():
    first, rebuild = wheel("avx2"), wheel("avx2", rebuild="_r02", yanked="worse")
    assert view([first, rebuild], TIER_BY_NAME["avx2"]) == [first]


def test_a_yanked_build_stays_listed_behind_its_rebuild():
    first, rebuild = wheel("avx2", yanked="worse"), wheel("avx2", rebuild="_r02")
    assert view([first, rebuild], TIER_BY_NAME["avx2"]) == [rebuild, first]


@given(projects, tiers)
def test_uv_sorts_the_best_build_first_and_reads_each_name_as_the_same_wheel(files, tier):
    listed = view(files, tier)
    names = {file.filename: file.filename for file in listed} | names_for_uv(listed)
    for file in listed:
        assert parse_wheel_filename(names[file.filename]) == parse_wheel_filename(file.filename)
        kind = (file.name.version, file.name.tags)
        alike = [each for each in listed if (each.name.version, each.name.tags) == kind]
        first = min(alike, key=lambda each: names[each.filename])
        assert first.name.build >= file.name.build


def test_for_uv_a_stock_wheel_with_capitals_goes_behind_the_multi_wheel():
    stock, multi = f"PyDemo-1.0-{LINUX}.whl", f"pydemo-1.0-1multi-{LINUX}.whl"
    names = names_for_uv([ListedFile(FileName.parse(name)) for name in (stock, multi)])
    assert list(names) == [stock]
    assert names[stock] > multi
