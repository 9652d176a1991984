"""Benchmark results on the index: the route, the release's details, and `store copy`."""

import itertools
from types import SimpleNamespace

import pytest

from tests.support.programs import tierwheel
from tests.support.results import make_results, post_results
from tests.support.servers import create_token, start_index
from tests.support.wheels import make_release, make_wheel

SECONDS = {"baseline": 2.0, "avx2": 1.0}
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with start_index(tmp_path_factory.mktemp("store")) as running:
        yield running


@pytest.fixture
def release(index, tmp_path):
    """A project of its own, with avx512 built but not published."""
    name = f"demo{next(NUMBERS)}"
    wheels = make_release(tmp_path, name)
    index.upload(*wheels[:2])
    path = f"api/v1/projects/{name}/releases/1.0"
    return SimpleNamespace(
        name=name,
        wheels=wheels,
        path=path,
        results=make_results(wheels, SECONDS),
        served=lambda server=index: server.http.get(path).json()["results"],
    )


def test_results_are_served_with_cpu_command_date_and_who_added_them(index, release):
    assert post_results(index, release.results).status_code == 200
    [served] = release.served()
    for key in ("cpu", "command", "date"):
        assert served[key] == release.results[key]
    assert served["added_by"] == "tests"
    assert served["added_at"] > served["date"]
    assert served["builds"][1]["comparisons"][0]["speedup"] == 2.0
    assert served["builds"][2]["not_measured"] == "this CPU cannot run it"
    assert index.http.get(f"api/v1/projects/{release.name}").json()["results"] == [served]


def test_a_release_shows_only_its_own_results(index, release, tmp_path):
    post_results(index, release.results)
    index.upload(*make_release(tmp_path, release.name, "2.0"))
    assert index.http.get(release.path.replace("/1.0", "/2.0")).json()["results"] == []


def test_sending_results_again_changes_nothing(index, release):
    first = post_results(index, release.results).json()
    assert post_results(index, release.results).json() == first


def test_cpus_stand_side_by_side_and_only_a_later_run_replaces_one(index, release):
    later = release.results | {"date": "2026-02-01T00:00:00Z", "rounds": 30}
    for results in (release.results, release.results | {"cpu": "Other"}, later, release.results):
        assert post_results(index, results).status_code == 200
    served = [(each["cpu"], each["rounds"]) for each in release.served()]
    assert served == [("Example CPU", 30), ("Other", 15)]


def test_results_for_other_bytes_are_refused(index, release, tmp_path):
    other = make_wheel(tmp_path / "other", release.name, tier="avx2", files={"x": "x"})
    response = post_results(index, make_results([release.wheels[0], other], SECONDS))
    assert response.status_code == 409
    assert other.name in response.text
    assert release.served() == []


def test_results_of_no_published_wheel_are_refused(index, release):
    response = post_results(index, make_results(release.wheels[2:], {"avx512": 1}))
    assert (response.status_code, release.served()) == (409, [])


def test_results_lapse_when_an_unpublished_wheel_arrives_with_other_bytes(index, release, tmp_path):
    post_results(index, release.results)
    index.upload(make_wheel(tmp_path / "other", release.name, tier="avx512", files={"x": "x"}))
    assert release.served() == []


def test_results_need_their_own_release(index, release, tmp_path):
    unpublished = make_results(make_release(tmp_path, release.name, "2.0"), SECONDS)
    assert post_results(index, unpublished).status_code == 404
    assert index.http.post(f"{release.path}/results", json=unpublished).status_code == 400


@pytest.mark.parametrize(
    ("options", "status"),
    [(["read"], 403), (["publish", "--project", "other"], 403), (["publish"], 200)],
)
def test_adding_results_takes_the_publish_scope(index, release, options, status):
    headers = {"Authorization": f"Bearer {create_token(index.store, release.name, *options)}"}
    response = index.http.post(f"{release.path}/results", json=release.results, headers=headers)
    assert response.status_code == status


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda r: r.update(format=2), "$.format"),
        (lambda r: r.update(extra=1), "unknown field"),
        (lambda r: r.update(version="one"), "version"),
        (lambda r: r.update(date="2026-01-02T03:04:05"), "timezone"),
        (lambda r: r.update(command="x" * 4001), "$.command"),
        (lambda r: r.update(builds=[]), "no build was measured"),
        (lambda r: r["builds"].append(r["builds"][0]), "listed twice"),
        (lambda r: r["builds"][0].update(filename="../x"), "no wheel's name"),
        (lambda r: r["builds"][0].update(filename="x-1-py3-none-any.whl"), "is not of"),
        (lambda r: r["builds"][0].update(timings=[]), "either timings or"),
        (lambda r: r["builds"][0]["timings"][0].update(median_seconds=0), "median_seconds"),
        (lambda r: r["builds"][1].update(comparisons=[]), "is not compared"),
        (lambda r: r["builds"][1]["comparisons"][0].update(low=9), "outside its own interval"),
    ],
)
def test_malformed_results_are_refused_with_the_cause(index, release, spoil, cause):
    spoil(release.results)
    response = index.http.post(f"{release.path}/results", json=release.results)
    assert response.status_code == 400
    assert cause in response.text


def test_results_past_the_limits_are_refused(index, release):
    assert post_results(index, release.results | {"cpu": "x" * 300_000}).status_code == 413
    answers = [post_results(index, release.results | {"cpu": str(n)}) for n in range(51)]
    assert [answer.status_code for answer in answers] == [200] * 50 + [409]
    later = release.results | {"cpu": "0", "date": "2026-02-01T00:00:00Z"}
    assert post_results(index, later).status_code == 200


@pytest.mark.slow
def test_store_copy_carries_results_and_keeps_the_targets_own(tmp_path):
    wheels = make_release(tmp_path)
    results = make_results(wheels, SECONDS)
    with start_index(tmp_path / "source") as source:
        source.upload(*wheels)
        post_results(source, results)
        tierwheel("store", "copy", tmp_path / "target", "--store", source.store)
        with start_index(tmp_path / "target", token=source.token) as target:
            post_results(target, results | {"cpu": "Target's"})
            post_results(source, results | {"cpu": "Later"})
            tierwheel("store", "copy", target.store, "--store", source.store)
            served = post_results(target, results).json()["results"]
    assert sorted(each["cpu"] for each in served) == ["Example CPU", "Later", "Target's"]
