"""Properties of the rule that picks a package's wheel."""

from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from packaging.tags import Tag

from client_plugin.environment.installed import Installed
from client_plugin.replacing.rules import WheelProblem, judge
from tierwheel.ranking import Host, ListedFile
from tierwheel.tiers import BASELINE, TIERS
from tierwheel.wheels.marker import Marker
from tierwheel.wheels.name import WheelName

RANKS = ["cp311-cp311-manylinux_2_28_x86_64", "cp311-cp311-manylinux_2_17_x86_64"]
TAGS = [Tag(*tag.split("-")) for tag in RANKS]


def make_offer(version, tier, rebuild, tag, is_yanked):
    name = WheelName.parse(f"demo-{version}-{tag}.whl")
    name = name.with_tier(tier, rebuild) if tier else name
    return ListedFile(name, tier or BASELINE, yanked="" if is_yanked else None)


def installed_from(offer):
    marker = None if offer.is_stock else Marker(offer.tier)
    name = offer.name
    return Installed("demo", str(name.version), Path(), name.tags, name.claim, marker)


offers = st.builds(
    make_offer,
    st.sampled_from(["1.0", "1.0", "2.0"]),
    st.sampled_from([None, *TIERS]),
    st.sampled_from([0, 2, 10]),
    st.sampled_from([*RANKS, "cp312-cp312-win_amd64"]),
    st.booleans(),
)
pages = st.lists(offers, max_size=12, unique_by=lambda offer: offer.name.filename)
tiers = st.sampled_from(TIERS)


def with_one_usable(was, page, tier, data):
    """The page, with a wheel that this host can take for certain."""
    runnable = st.sampled_from([None, *tier.steps])
    usable = make_offer(was.name.version, data.draw(runnable), 3, RANKS[0], is_yanked=False)
    return [*(offer for offer in page if offer.filename != usable.filename), usable]


@given(offers, pages, tiers, st.data())
def test_a_replacement_is_the_highest_allowed_wheel_that_the_host_can_run(was, page, tier, data):
    page = with_one_usable(was, page, tier, data)
    allowed = [*(offer for offer in page[:-1] if data.draw(st.booleans())), page[-1]]
    usable = [
        offer
        for offer in allowed
        if offer.tier.height <= tier.height
        and offer.yanked is None
        and offer.name.version == was.name.version
        and "win" not in offer.name.filename
    ]
    finding = judge(installed_from(was), page, Host(tier, TAGS), allowed.__contains__)
    ends_with = finding.replacement if finding else was
    assert ends_with in ([was] if finding is None else usable)
    assert ends_with.name.build >= max(offer.name.build for offer in usable)
    assert ends_with.tier.height <= tier.height


@given(offers, pages, tiers)
def test_a_wheel_above_the_tier_is_always_reported(was, page, tier):
    finding = judge(installed_from(was), page, Host(tier, TAGS))
    assert (finding is not None and finding.problem is WheelProblem.ABOVE) == (
        was.tier.height > tier.height
    )


@given(offers, pages, tiers, st.data())
def test_one_replacement_settles_it(was, page, tier, data):
    page = with_one_usable(was, page, tier, data)
    finding = judge(installed_from(was), page, Host(tier, TAGS))
    ends_with = finding.replacement if finding else was
    assert judge(installed_from(ends_with), page, Host(tier, TAGS)) is None
