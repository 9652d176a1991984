"""What `tierwheel build` says before it compiles: refusals, the matrix and dry runs."""

import json
import sys
from pathlib import Path

import pytest

from tests.builder.building.harness import write
from tests.support.programs import ROOT, needs_x86_64, program, refusal, run, tierwheel

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["project", "--tier", "avx3"], "there is no tier 'avx3'"),
        (["./missing"], "there is no folder or sdist './missing'"),
        (["missing-1.0.tar.gz"], "there is no folder or sdist"),
        (["missing.toml"], "there is no recipe missing.toml"),
        (["a-1-py3-none-any.whl"], "tierwheel adopt"),
        ([], "there is no tierwheel.toml here"),
        (["project", "--package", "prob"], "Did you mean 'probe'"),
        (["project", "--rebuild", "100"], "between 1 and 99"),
        (["project", "--platform", "windows"], "add --dry-run or --matrix"),
        (
            ["project", "--platform", "linux-arm64", "--tier", "avx2", "--matrix"],
            "has no tier avx2",
        ),
        (["project", "--skip-published"], "no index is set"),
    ],
)
@pytest.mark.usefixtures("project")
def test_bad_usage_gets_one_line(arguments, message):
    assert message in refusal("build", *arguments, exit_code=2)


@needs_x86_64
@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ('flags = ["-mavx512pf"]', "Xeon Phi"),
        ('env = { CFLAGS = "-O3 -mavx512er" }', "Xeon Phi"),
        ('flags = ["-march=native"]', "can exceed baseline"),
        ('flags = ["-mfma"]', "-mfma in the recipe's flags turns on AVX"),
        ('env = { CXXFLAGS = "-O3 -march=haswell" }', "-march=haswell in CXXFLAGS turns on"),
        ('[[override]]\ntier = "avx512"\nflags = "-mavx512vnni"', "probe avx512: -mavx512vnni"),
        ('env = { CFLAGS = "-O2 -mtune=k8 -mcx16" }', ": -mcx16 in CFLAGS turns on CX16"),
        ('env = { CXX = "g++ -msahf" }', "-msahf in CXX turns on SAHF"),
        ('steps = ["true --copt=-mavx2"]', "-mavx2 in the recipe's steps turns on"),
        ('flags = ["-fno-such-thing"]', "rejects the recipe's flags"),
        ('env = { CC = "no-such-cc" }', "the compiler in CC, 'no-such-cc', is missing"),
        ('env = { PATH = "/missing" }', "no C compiler is on PATH"),
        ('env = { CC = "true" }', "does not say that it is gcc"),
        ('steps = ["no-such-tool all"]', "a step runs no-such-tool, which is not on PATH"),
        ('steps = ["bazel build //:all"]', "Add {bazel_flags}"),
        ('patches = ["missing.patch"]', "there is no patch"),
        ('patches = ["probe.c"]', "probe.c does not apply"),
        ('python = "3.99"', "there is no working Python 3.99"),
        ('platform-tag = "manylinux_2_28_aarch64"', "is not for linux-x86_64"),
        ('subdirectory = "missing"', "has no folder missing"),
    ],
)
def test_what_would_fail_later_is_refused_before_any_job_starts(project, recipe, message):
    assert message in refusal("build", write(project, recipe=recipe))
    assert not Path("cache/logs").exists()


def test_a_folder_that_is_no_project_is_refused(tmp_path):
    assert "has no pyproject.toml or setup.py" in refusal("build", tmp_path)


def test_the_matrix_lists_every_job_and_on_arm_baseline_alone(tmp_path):
    recipe = """
        python = ["3.12", "3.13t"]
        [[package]]
        source = "a==1"
        tiers = ["baseline", "avx2"]
        [[package]]
        source = "b==1"
        python = "3.9"
    """

    def matrix(*arguments):
        (line,) = tierwheel("build", "--matrix", *arguments).stdout.splitlines()
        return [
            " ".join(job[key] for key in ("package", "python", "tier")) for job in json.loads(line)
        ]

    write(tmp_path, recipe=recipe)
    assert matrix("--platform", "linux") == [
        *("a 3.12 baseline", "a 3.12 avx2", "a 3.13t baseline", "a 3.13t avx2"),
        *("b 3.9 baseline", "b 3.9 avx2", "b 3.9 avx512"),
    ]
    assert matrix("--platform", "linux-aarch64", "--package", "B") == ["b 3.9 baseline"]


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ("linux", ["--copt=-march=x86-64-v3", "--config=mkl", "auditwheel repair"]),
        ("macos", ["--copt=-march=x86-64-v3", "MACOSX_DEPLOYMENT_TARGET=10.15", "delocate"]),
        ("windows", ["--copt=/arch:AVX2", "--config=mkl", "delvewheel repair"]),
    ],
)
def test_tensorflow_is_planned_for_each_platform_with_nothing_fetched(platform, expected):
    options = ["--dry-run", "--tier", "avx2", "--platform", platform]
    plan = tierwheel("build", EXAMPLES / "tensorflow", *options).stdout
    for text in ["git apply", "TF_NEED_CUDA=0", "configure.py", *expected]:
        assert text in plan
    assert "{" not in plan
    assert not list(Path().iterdir())


def test_a_dry_run_for_windows_passes_the_flags_in_cl_and_refuses_higher_ones(project):
    options = ["--dry-run", "--platform", "windows", "--tier", "avx2"]
    assert 'set "CL=/arch:AVX2 /fp:precise"' in tierwheel("build", project, *options).stdout
    write(project, recipe='flags = ["/arch:AVX512"]')
    assert "can exceed avx2" in refusal("build", project, *options)


@needs_x86_64
@pytest.mark.parametrize(
    "recipe", sorted(EXAMPLES.glob("*/tierwheel.toml")), ids=lambda p: p.parent.name
)
def test_every_example_recipe_can_be_planned(recipe):
    assert "# audit for avx2" in tierwheel("build", recipe, "--dry-run").stdout


def test_an_interpreter_given_by_path_is_asked_for_its_version(project):
    jobs = json.loads(tierwheel("build", project, "--matrix", "--python", sys.executable).stdout)
    assert {job["python"] for job in jobs} == {"{}.{}".format(*sys.version_info)}


def test_the_github_workflow_passes_actionlint():
    assert run(program("actionlint"), EXAMPLES / "ci" / "github-actions.yml").stdout == ""
