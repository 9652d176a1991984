"""What `publish` does with the results of `bench`, and with code that is above its tier."""

import itertools
import json
import platform

import pytest

from tests.builder.audit.corpus import MODULE, V3, Toolchain, kernel, module
from tests.support.multi import make_multi
from tests.support.results import make_results, save_results
from tests.support.servers import start_index
from tests.support.wheels import make_release, make_wheel
from tierwheel.cli import main

pytestmark = pytest.mark.slow

NUMBERS = itertools.count()
SLOW_AVX512 = {"baseline": 4, "avx2": 1, "avx512": 2}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with start_index(tmp_path_factory.mktemp("store")) as running:
        yield running


class Project:
    """A new project's three tiers in `dist`, and its stock wheel elsewhere."""

    def __init__(self, index, folder, capsys):
        self.index, self.capsys, self.dist = index, capsys, folder / "dist"
        self.name = f"demo{next(NUMBERS)}"
        self.wheels = make_release(self.dist, self.name)
        self.stock = make_wheel(folder, self.name)

    def measure(self, seconds, file="a", **options):
        wheels = [self.stock] * ("stock" in seconds) + self.wheels
        return save_results(self.dist, make_results(wheels, seconds, **options), file)

    def publish(self, *arguments, exit_code=0):
        assert main(["publish", *map(str, arguments)]) == exit_code
        return self.capsys.readouterr()

    def details(self):
        response = self.index.http.get(f"api/v1/projects/{self.name}")
        return response.json() if response.is_success else {"files": [], "results": []}

    def tiers(self):
        return sorted(file["tier"] for file in self.details()["files"])


@pytest.fixture
def project(index, tmp_path, capsys, monkeypatch):
    for name, value in index.env.items():
        monkeypatch.setenv(name, value)
    return Project(index, tmp_path, capsys)


@pytest.mark.parametrize(
    ("seconds", "tiers"),
    [
        ({"baseline": 4, "avx2": 2, "avx512": 2}, ["avx2", "avx512", "baseline"]),
        ({"baseline": 4, "avx2": 2}, ["avx2", "avx512", "baseline"]),
        (SLOW_AVX512, ["avx2", "baseline"]),
        ({"baseline": 1, "avx2": 3, "avx512": 2}, ["baseline"]),
        ({"stock": 2, "baseline": 2, "avx2": 3, "avx512": 1}, ["avx512", "baseline"]),
    ],
)
def test_a_tier_slower_than_stock_or_a_lower_tier_is_left_out(project, seconds, tiers):
    project.measure(seconds)
    project.publish(project.dist)
    assert project.tiers() == tiers


def test_publish_says_why_and_a_repeat_changes_nothing(project):
    results = project.measure(SLOW_AVX512)
    left_out, published = project.publish(project.dist).out.splitlines()[2:]
    assert left_out.startswith(f"left out   {project.wheels[2].name}")
    assert all(fact in left_out for fact in ("avx2", "Example CPU", "0.50x", "--include-slower"))
    assert published == f"published  {results.name}"
    before = project.details()
    outcomes = json.loads(project.publish(project.dist, "--json").out)
    assert [each["status"] for each in outcomes] == [*["unchanged"] * 2, "left out", "unchanged"]
    assert "slower than avx2" in outcomes[2]["reason"]
    assert project.details() == before


def test_the_index_remembers_for_a_job_that_has_no_results_file(project):
    results = project.measure(SLOW_AVX512)
    project.publish(project.dist)
    results.unlink()
    assert "left out" in project.publish(project.dist).out
    assert project.tiers() == ["avx2", "baseline"]


def test_a_later_run_of_the_same_command_takes_a_verdict_back(project):
    project.measure(SLOW_AVX512)
    project.publish(project.dist)
    project.measure(SLOW_AVX512 | {"avx512": 1}, date="2026-03-01T00:00:00Z")
    project.publish(project.dist)
    assert "avx512" in project.tiers()


def test_slower_on_one_cpu_is_enough(project):
    project.measure(SLOW_AVX512)
    project.measure(SLOW_AVX512 | {"avx512": 0.5}, "b", cpu="Other", date="2026-03-01T00:00:00Z")
    project.publish(project.dist)
    assert project.tiers() == ["avx2", "baseline"]
    assert len(project.details()["results"]) == 2


def test_a_lower_tier_on_the_index_counts_until_it_is_yanked(project):
    project.index.upload(*project.wheels[:2])
    project.measure(SLOW_AVX512)
    assert "slower than avx2" in project.publish(project.wheels[2], exit_code=1).out
    assert main(["yank", project.name, "1.0", "--tier", "avx2"]) == 0
    project.publish(project.wheels[2])
    assert "avx512" in project.tiers()


def test_a_lower_tier_that_is_left_out_does_not_count(project):
    project.measure(SLOW_AVX512, differs=["avx2"])
    project.publish(project.dist)
    assert project.tiers() == ["avx512", "baseline"]


def test_include_slower_never_sends_a_tier_whose_results_differ(project):
    project.measure({"baseline": 1, "avx2": 2, "avx512": 3}, differs=["avx512"])
    output = project.publish(project.dist, "--include-slower")
    assert project.tiers() == ["avx2", "baseline"]
    assert "result is 2" in output.out
    assert f"--file {project.wheels[1].name}" in output.err


@pytest.mark.parametrize(("baseline", "differs"), [(3, []), (2, ["baseline"])])
def test_a_slower_or_wrong_baseline_stays_out_but_never_leaves_old_cpus_with_nothing(
    project, baseline, differs
):
    project.measure({"stock": 2, "baseline": baseline, "avx2": 1, "avx512": 1}, differs=differs)
    assert project.wheels[0].name in project.publish(project.dist, exit_code=1).err
    assert project.tiers() == []
    project.publish(project.dist, project.stock)
    names = {file["filename"] for file in project.details()["files"]}
    assert names == {wheel.name for wheel in (project.stock, *project.wheels[1:])}
    project.publish(project.dist, "--include-slower")
    assert len(project.details()["files"]) == (3 if differs else 4)


def test_an_untimed_tier_of_a_wrong_build_stays_out_by_every_route(project):
    project.measure({"baseline": 2, "avx2": 1}, differs=["avx2"])
    multi = make_multi([project.wheels[0], project.wheels[2]])
    project.publish(project.dist, "--include-slower")
    for wheel in (*project.wheels[1:], multi):
        upload = {"content": (wheel.name, wheel.read_bytes())}
        assert project.index.http.post("legacy/", files=upload).status_code == 409
    assert project.tiers() == ["baseline"]


def test_a_run_on_another_cpu_lets_the_untimed_tier_follow(project):
    project.measure({"baseline": 2, "avx2": 1}, differs=["avx2"])
    project.publish(project.dist)
    cleared = project.measure({"baseline": 2, "avx512": 1}, "b", cpu="Other")
    assert f"published  {cleared.name}" in project.publish(project.dist).out
    assert project.tiers() == ["avx512", "baseline"]


def test_results_that_show_a_published_wheel_wrong_fail_until_it_is_yanked(project):
    project.index.upload(*project.wheels[:2])
    results = project.measure({"baseline": 2, "avx2": 1}, differs=["avx2"])
    last = json.loads(project.publish(results, "--json", exit_code=1).out)[-1]
    assert (last["filename"], last["status"]) == (project.wheels[1].name, "wrong")
    assert main(last["reason"].partition("run: tierwheel ")[2].split()) == 0
    project.publish(results)


@pytest.mark.parametrize(
    ("seconds", "exit_code"),
    [
        (None, 1),
        ({"baseline": 2, "avx2": 2}, 1),
        ({"stock": 1, "baseline": 1, "avx2": 1}, 1),
        ({"baseline": 2, "avx2": 1}, 0),
        ({"stock": 2, "baseline": 1, "avx2": 1}, 0),
    ],
)
def test_strict_demands_a_measured_gain(project, seconds, exit_code):
    if seconds:
        project.measure(seconds)
    output = project.publish(project.dist, "--strict", exit_code=exit_code)
    assert ("--strict" in output.err) == (project.tiers() == []) == bool(exit_code)


def test_strict_takes_no_gain_over_baseline_for_one_over_stock(project):
    project.measure({"baseline": 2, "avx2": 1})
    assert "--strict" in project.publish(project.dist, project.stock, "--strict", exit_code=1).err


@pytest.mark.parametrize("by_folder", [False, True])
def test_results_are_added_later_and_point_at_a_slower_published_tier(project, by_folder):
    project.index.upload(*project.wheels)
    results = project.measure(SLOW_AVX512)
    for wheel in project.wheels:
        wheel.unlink()
    output = project.publish(project.dist if by_folder else results)
    assert output.out == f"published  {results.name}\n"
    assert f"tierwheel yank {project.name} 1.0 --file {project.wheels[2].name}" in output.err
    assert len(project.details()["results"]) == 1


def test_results_wait_while_none_of_their_wheels_is_published(project):
    project.measure({"stock": 1, "baseline": 1, "avx2": 2})
    assert project.publish(project.wheels[1], exit_code=1).out.count("left out") == 2
    assert project.tiers() == []


def test_results_for_other_bytes_are_refused_before_anything_is_sent(project):
    results = project.measure(SLOW_AVX512)
    make_wheel(project.dist, project.name, tier="avx2", files={"rebuilt": ""})
    assert "for other bytes than" in project.publish(project.dist, exit_code=1).err
    assert "neither here nor on the index" in project.publish(results, exit_code=1).err
    assert project.tiers() == []


@pytest.mark.parametrize(
    "content", [b"", b"{}", b"\xff\xfe{\x00", b'{"format": 2}', b" " * 2_000_000], ids=range(5)
)
def test_a_damaged_results_file_is_refused_and_not_ignored(project, content):
    (project.dist / "a.bench.json").write_bytes(content)
    assert "a.bench.json" in project.publish(project.dist, exit_code=1).err
    assert project.tiers() == []


def test_a_results_file_that_an_editor_saved_is_read(project):
    path = project.measure(SLOW_AVX512)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), "utf-8-sig", newline="\r\n")
    project.publish(project.dist)
    assert project.tiers() == ["avx2", "baseline"]


@pytest.fixture(scope="module")
def avx2_code(tmp_path_factory):
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("the library is compiled on Linux for x86-64")
    gcc = Toolchain(tmp_path_factory.mktemp("code"), "gcc")
    return {MODULE: gcc.library([module(), kernel("work", V3)]).read_bytes()}


@pytest.mark.parametrize("waived", [[], ["demo/other.so"]])
def test_a_violation_stops_every_project_whatever_its_marker_claims(project, avx2_code, waived):
    audit = {"verdict": "clean", "waivers": [{"file": file, "reason": "why"} for file in waived]}
    make_wheel(project.dist, "zzz", tier="baseline", files=avx2_code, marker={"audit": audit})
    assert f"violates baseline: {MODULE}" in project.publish(project.dist, exit_code=1).err
    assert project.tiers() == []


def test_code_that_fits_its_tier_or_is_waived_in_the_marker_goes_up(project, avx2_code):
    audit = {"verdict": "clean", "waivers": [{"file": MODULE, "reason": "checked first"}]}
    make_wheel(
        project.dist, project.name, tier="baseline", files=avx2_code, marker={"audit": audit}
    )
    make_wheel(project.dist, project.name, tier="avx2", files=avx2_code)
    project.publish(project.dist)
    assert project.tiers() == ["avx2", "avx512", "baseline"]


def test_a_wheel_with_no_marker_must_pass_as_baseline(project, avx2_code):
    wheel = make_wheel(project.dist, project.name, files=avx2_code)
    message = project.publish(wheel, exit_code=1).err
    assert "tierwheel adopt" in message
    assert project.tiers() == []
