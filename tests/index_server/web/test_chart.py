import pytest
from hypothesis import given
from hypothesis import strategies as st

from index_server.web.chart import Axis
from tests.index_server.web.conftest import text, texts, visit
from tests.support.results import make_results
from tests.support.wheels import make_release, make_wheel

BARS = ".chart li:not(.axis)"


@pytest.fixture
def measure(client, tmp_path):
    """Adds results of stock and three tiers, of which avx512 was never published."""
    wheels = [make_wheel(tmp_path), *make_release(tmp_path)]
    client.published(*wheels[1:3])

    def add(seconds, env=None, **options):
        results = make_results(wheels, seconds, **options)
        results["builds"][1]["timings"][0]["env"] = env or {}
        response = client.post("/api/v1/projects/demo/releases/1.0/results", json=results)
        assert response.status_code == 200, response.text
        return visit(client)

    return add


def positions(chart, selector, attribute):
    return [float(shape[attribute].removesuffix("%")) for shape in chart.select(selector)]


def test_each_build_reads_as_its_speedup_interval_and_verdict(measure):
    page = measure({"stock": 2, "baseline": 2, "avx2": 0.5, "avx512": 4})
    assert [bar.replace("\N{MULTIPLICATION SIGN}", "x") for bar in texts(page, BARS)] == [
        "stock 1.00x reference 2 s",
        "baseline 1.00x no clear difference 0.95 to 1.05 · 2 s",
        "avx2 4.00x faster 3.81 to 4.20 · 500 ms",
        "avx512 0.50x slower 0.48 to 0.53 · 4 s Slower than baseline, avx2 Not on this index",
    ]
    assert text(page, "figcaption").startswith("Example CPU avx2 CPU · Python 3.11.7 · 15 rounds")
    assert "99% confidence" in text(page, "#speed")


def test_bars_and_whiskers_are_drawn_to_one_scale_across_cpus(measure):
    measure({"baseline": 1, "avx2": 0.25}, cpu="Fast")
    page = measure({"baseline": 1, "avx2": 0.5}, cpu="Slow", date="2026-02-01T00:00:00Z")
    assert texts(page, ".charts figcaption strong") == ["Slow", "Fast"]
    slow, fast = page.select(".chart")
    assert positions(slow, "rect", "width") == [20, 40]
    assert positions(fast, "rect", "width") == [20, 80]
    assert positions(fast, ".interval [y1]", "x1") == [76.19, 84]
    assert set(positions(page, ".parity", "x1")) == {20}


def test_other_commands_get_charts_of_their_own(measure):
    measure({"baseline": 1, "avx2": 0.25}, command="python build.py")
    page = measure({"baseline": 1, "avx2": 1}, command="python query.py")
    assert sorted(texts(page, ".workload code")) == ["python build.py", "python query.py"]
    assert len(page.select(".charts")) == 2


def test_unmeasured_wrong_and_tuned_builds_say_so(measure):
    page = measure({"baseline": 1, "avx2": 0.5}, env={"OMP_NUM_THREADS": "2"}, differs=["avx2"])
    _, baseline, avx2, avx512 = texts(page, BARS)
    assert baseline.endswith("Best with OMP_NUM_THREADS=2")
    assert "Its result differs: result is 2" in avx2
    assert not page.select(".faster")
    assert avx512.startswith("avx512 not measured this CPU cannot run it")


def test_a_rebuild_marks_the_old_bar_and_its_results_take_the_charts_place(
    measure, client, tmp_path
):
    measure({"baseline": 1, "avx2": 0.5})
    (rebuild,) = client.published(make_wheel(tmp_path, tier="avx2", build="3avx2_r02"))
    assert texts(visit(client), ".outdated .remarks") == ["Replaced by a rebuild"]

    wheels = [make_wheel(tmp_path, tier="baseline"), rebuild]
    results = make_results(wheels, {"baseline": 1, "avx2": 0.25}, date="2026-03-01T00:00:00Z")
    client.post("/api/v1/projects/demo/releases/1.0/results", json=results).raise_for_status()
    page = visit(client)
    assert texts(page, "#speed > .charts .build") == ["baseline", "avx2 r2"]
    assert "Other run" in text(page, ".runs figcaption")


def test_results_stay_with_their_own_release(measure, client, tmp_path):
    measure({"baseline": 1, "avx2": 0.5})
    client.published(*make_release(tmp_path, version="2.0"))
    assert "Not measured yet" in text(visit(client), "#speed")
    assert visit(client, "/project/demo/?version=1.0").select(".chart")


def test_the_most_extreme_results_that_the_index_takes_still_draw(measure):
    page = measure(
        {"baseline": 1e-9, "avx2": 1e-18, "avx512": 1e-3}, date="0001-01-01T00:00:00+05:00"
    )
    assert all(0 <= width <= 100 for width in positions(page, "rect", "width"))


@given(st.floats(1, 2e18))
def test_an_axis_holds_its_largest_value_with_few_ticks(largest):
    ticks = Axis.reaching(largest).ticks
    assert 3 <= len(ticks) <= 7
    assert largest * 0.999999 <= ticks[-1] < 2 * largest
