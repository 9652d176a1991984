import json
import re

import pytest

from builder.multi.combine import combine
from tests.builder.multi.packages import EXTENSION, compiled, make_tiers, members_of
from tests.support.programs import needs_x86_64, refusal, tierwheel
from tests.support.wheels import make_wheel
from tierwheel.wheels.reader import read_wheel

pytestmark = [pytest.mark.slow, needs_x86_64]

KERNEL = "void scale(float *restrict a) { for (int i = 0; i < 1024; i++) a[i] = a[i] * a[i] + 1; }"
NAME = "demo/libscale.so"


def kernel(tier):
    return compiled(KERNEL, tier, "-O3", "-mprefer-vector-width=512")


def audit(wheel):
    result = tierwheel("audit", wheel, "--json", check=False)
    return result.returncode, json.loads(result.stdout)[0]


@pytest.fixture(scope="module")
def multi(tmp_path_factory):
    parts = make_tiers(tmp_path_factory.mktemp("dist"), lambda tier: {NAME: kernel(tier)})
    return combine(parts)[0].path


def test_each_folder_is_judged_against_its_own_tier(multi):
    code, report = audit(multi)
    assert (code, report["verdict"], report["needs"]) == (0, "clean", "baseline")
    assert [each["needs"] for each in report["binaries"] if "hwcaps" in each["file"]] == [
        "avx2",
        "avx512",
    ]
    assert read_wheel(multi).marker.audit.passed


@pytest.mark.parametrize(
    ("folder", "code"),
    [
        ("", "avx2"),
        ("glibc-hwcaps/x86-64-v2/", "avx2"),
        ("glibc-hwcaps/x86-64-v3/", "avx512"),
        ("glibc-hwcaps/x86-64-v9/", "avx2"),
        ("glibc-hwcaps/x86-64-v3/deeper/", "avx2"),
        ("not-glibc-hwcaps/x86-64-v3/", "avx2"),
    ],
)
def test_higher_code_in_any_lower_place_is_a_violation(multi, tmp_path, folder, code):
    files = {name: data for name, data in members_of(multi).items() if ".dist-info" not in name}
    name = next(re.sub("glibc-hwcaps/.+/", folder, n) for n in files if n.endswith(".tier"))
    wheel = make_wheel(tmp_path, tier="baseline", files=files | {name: kernel(code)})
    exit_code, report = audit(wheel)
    assert (exit_code, {each["file"] for each in report["evidence"]}) == (1, {name})


def test_a_tier_with_higher_code_is_refused_unless_its_wheel_waives_the_file(tmp_path):
    def make(**audit_record):
        make_tiers(tmp_path, lambda _: {NAME: kernel("baseline")}, ["baseline"])
        marker = {"audit": {"verdict": "clean"} | audit_record}
        make_tiers(tmp_path, lambda _: {NAME: kernel("avx512")}, ["avx2"], marker=marker)

    make()
    assert "x86-64-v3/libscale-" in refusal("combine", tmp_path)
    assert not list(tmp_path.glob("*multi*"))
    make(waivers=[{"file": NAME, "reason": "checked"}])
    [waiver] = read_wheel(combine([tmp_path])[0].path).marker.audit.waivers
    assert waiver.file.startswith("demo.tiers/glibc-hwcaps/x86-64-v3/")


def test_a_module_that_python_imports_after_a_check_is_still_excused_behind_its_stub(tmp_path):
    def files(tier):
        fast = compiled(
            f"{KERNEL} char *PyInit__fast() {{ return TIER; }}", "avx2", "-O3", label=tier
        )
        return {
            f"demo/_fast{EXTENSION}": fast,
            "demo/__init__.py": "if cpu_has('x86-64-v3'):\n    from . import _fast\n",
        }

    [combined] = combine(make_tiers(tmp_path, files, ["baseline", "avx2"]))
    assert audit(combined.path)[1]["verdict"] == "dispatches"
