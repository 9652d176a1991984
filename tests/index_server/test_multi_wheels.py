import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from index_server.catalog.changes import Selection, withdraw
from index_server.catalog.distributions import inspect
from index_server.catalog.hosted import HostedProjects
from index_server.catalog.manifest import Action
from index_server.catalog.overlays import Publisher
from index_server.options import Options
from index_server.storage.opening import open_store
from tests.index_server.web.conftest import CLEAN, grid, text, texts, visit
from tests.support.multi import make_multi
from tests.support.wheels import make_release, make_wheel, sha256_of
from tierwheel.index.pages import read_page
from tierwheel.tiers import parse_tier

TIERS = ("baseline", "avx2", "avx512")


@pytest.fixture
def parts(tmp_path):
    return make_release(tmp_path, marker=CLEAN)


@pytest.fixture
def multi(client, parts):
    return client.published(*parts, make_multi(parts, marker=CLEAN))[-1]


def builds(client, view="baseline"):
    return [filename.split("-")[2] for filename in client.filenames(view=view)]


def test_it_heads_the_plain_view_and_follows_a_tier_s_own_wheel(client, multi):
    assert builds(client) == ["1multi", "1baseline"]
    assert builds(client, "avx2") == ["3avx2", "1multi", "1baseline"]
    first, second = client.files(view="baseline")
    assert (first["_tier"], first["_contains"]) == ("baseline", list(TIERS))
    assert "_contains" not in second
    html = client.get("/simple/demo/", headers={"accept": "text/html"}).content
    assert html.count(b'data-contains="baseline avx2 avx512"') == 1
    listed = read_page("demo", "text/html", html, "http://localhost/simple/demo/").files[0]
    assert (listed.label, tuple(map(str, listed.contains))) == ("multi", TIERS)


@pytest.mark.parametrize("by", ["tier", "file"])
def test_it_is_yanked_and_unyanked_with_a_tier_in_one_change(client, parts, multi, by):
    choice = {"tier": "avx512"} if by == "tier" else {"file": parts[2].name}
    answer = client.withdraw("yank", reason="wrong sums", **choice).json()
    assert [file["yank_reason"] for file in answer["files"]] == ["wrong sums"] * 2
    assert answer["history"][-1]["files"] == [parts[2].name]
    assert builds(client) == ["1baseline"]
    client.withdraw("unyank", **choice)
    assert builds(client) == ["1multi", "1baseline"]


def test_it_is_deleted_with_a_tier(client, multi):
    link = client.link(multi.name)
    client.withdraw("delete", tier="avx2")
    assert client.get(link).status_code == 404
    assert builds(client, "all") == ["4avx512", "1baseline"]


def test_a_tier_is_withdrawn_though_its_own_wheel_was_never_published(client, parts):
    client.published(parts[0], make_multi(parts))
    client.withdraw("yank", tier="avx2")
    assert builds(client) == ["1baseline"]
    client.withdraw("unyank", tier="avx2")
    assert builds(client) == ["1multi", "1baseline"]


def test_another_python_s_or_rebuild_s_multi_wheel_stays(client, parts, multi, tmp_path):
    rebuilt = [parts[0], make_wheel(tmp_path, tier="avx2", build="3avx2_r02")]
    tag = "cp39-cp39-manylinux_2_17_x86_64"
    others = make_release(tmp_path, tag=tag)
    # This one states no more than its tiers.
    vague = make_multi(others, tag=tag, marker={"combined_from": None})
    client.published(rebuilt[1], make_multi(rebuilt, build="1multi_r02"), *others, vague)
    for wheel, holder in ((parts[1], multi), (others[1], vague)):
        answer = client.withdraw("yank", file=wheel.name).json()
        assert [file["filename"] for file in answer["files"]] == [wheel.name, holder.name]
    assert builds(client)[0] == "1multi_r02"


def test_it_cannot_be_unyanked_while_one_of_its_tiers_is_yanked(client, parts, multi):
    client.withdraw("yank", tier="avx2")
    refused = client.withdraw("unyank", file=multi.name)
    assert (refused.status_code, parts[1].name in refused.text) == (409, True)


@pytest.mark.parametrize("action", ["yank", "recall"])
@pytest.mark.parametrize("is_first", [True, False])
def test_its_own_yank_outlasts_a_tier_s(client, multi, action, is_first):
    if not is_first:
        client.withdraw(action, tier="avx2", reason="slow")
    client.withdraw("yank", file=multi.name, reason="too large")
    client.withdraw(action, tier="avx2", reason="slow")
    client.withdraw("unyank", tier="avx2")
    assert [file["yanked"] for file in client.files()] == [False, False, "too large", False]
    client.withdraw("unyank")
    assert builds(client)[0] == "1multi"


def test_one_change_that_named_it_beside_a_tier_ends_with_that_tier_s_yank(client, parts, multi):
    """Earlier releases stored each yank of a tier that way."""
    client.withdraw("yank", files=[parts[1].name, multi.name])
    client.withdraw("yank", tier="avx512")
    client.withdraw("unyank", tier="avx2")
    assert builds(client) == ["1baseline"]
    client.withdraw("unyank", tier="avx512")
    assert builds(client) == ["1multi", "1baseline"]


def test_the_page_does_not_date_a_tier_s_yank_by_an_earlier_one_of_its_own(client, multi):
    client.withdraw("yank", file=multi.name)
    assert "Yanked" in texts(visit(client).find(id=multi.name), "dt")
    client.withdraw("unyank")
    client.withdraw("yank", tier="avx2")
    assert "Yanked" not in texts(visit(client).find(id=multi.name), "dt")


def test_one_that_arrives_after_its_tier_was_yanked_is_yanked_until_that_returns(client, parts):
    client.published(*parts)
    client.withdraw("yank", tier="avx2")
    client.published(make_multi(parts))
    assert builds(client) == ["1baseline"]
    client.withdraw("unyank", tier="avx2")
    assert builds(client) == ["1multi", "1baseline"]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    parts = make_release(folder)
    hosted = HostedProjects(open_store(str(folder / "store"), create=True), Options())
    uploads = [inspect(p.name, p, sha256_of(p)) for p in (*parts, make_multi(parts))]
    hosted.publish(uploads, Publisher("ci"))
    return hosted.repository.read("demo").value


@given(
    st.lists(
        st.tuples(st.sampled_from([Action.YANK, Action.UNYANK]), st.sampled_from([None, *TIERS]))
    )
)
def test_it_is_yanked_exactly_while_one_of_its_tiers_is(manifest, steps):
    for action, tier in steps:
        selection = Selection(Version("1.0"), tier and parse_tier(tier))
        manifest = withdraw(manifest, action, selection, "ci")
        *parts, multi = manifest.served_files
        assert multi.is_withdrawn == any(part.is_withdrawn for part in parts)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"build": "1baseline_r01"}, "not by both"),
        ({"marker": {"contains": []}}, "not by both"),
        ({"marker": {"tier": "avx2"}}, "marker for avx2"),
        ({"marker": {"contains": ["baseline", "avx10"]}}, "unknown tier 'avx10'"),
        ({"marker": {"contains": [3]}}, "damaged"),
        ({"marker": {"combined_from": ["a.whl"]}}, "damaged"),
    ],
)
def test_a_name_and_a_marker_that_disagree_are_refused(client, parts, options, cause):
    refused = client.publish(make_multi(parts, **options))
    assert (refused.status_code, cause in refused.text) == (400, True), refused.text


def test_the_project_s_page_says_what_it_contains(client, parts):
    client.published(*parts[:2], make_multi(parts, marker=CLEAN))
    page = visit(client)
    assert list(grid(page).values()) == [
        ["multi baseline code", "avx2 audited", "avx2 no avx512 wheel"]
    ]
    assert "picks baseline, avx2 or avx512 code" in text(page, "#install")
    assert "Contains baseline avx2 avx512" in text(page, "#files")
