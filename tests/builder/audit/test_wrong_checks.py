"""Code behind a check for the wrong feature. Where qemu has the CPU, it confirms the verdict."""

import sys

import pytest

from tests.builder.audit.corpus import (
    MODULE,
    SOURCES,
    audit,
    check,
    crashes,
    dispatch,
    instruction,
    kernel,
    module,
    module_crashes,
)
from tests.support.programs import program, run

pytestmark = pytest.mark.slow

WAYS = ["BUILTIN", "CPUID", "IFUNC", "REMEMBERED", "POINTER", "ON_FIRST_USE", "HELPER", "NESTED"]


def library(cc, how, feature, flags=""):
    checking, *kernels = dispatch(how, feature=feature)
    return cc.stripped(cc.library([module(), f"{checking} {flags}", *kernels]))


@pytest.mark.parametrize("flags", ["-O0", "-O2"])
@pytest.mark.parametrize("how", WAYS)
def test_avx2_needs_a_check_for_avx2(cc, tmp_path, how, flags):
    wrong, right = (library(cc, how, feature, flags) for feature in ("sse4.2", "avx2"))
    found = audit(tmp_path, {MODULE: wrong})
    assert (found.verdict, str(found.needs)) == ("violates", "avx2")
    assert "Nehalem passes it and has no avx" in found.violations[0].why
    assert module_crashes("sse4", wrong)
    found = audit(tmp_path, {MODULE: right})
    assert (found.verdict, found.unproven) == ("dispatches", [])


def test_code_for_the_cpus_that_fail_the_check_violates(cc, tmp_path):
    binary = library(cc, "INVERTED", "avx2")
    assert audit(tmp_path, {MODULE: binary}).verdict == "violates"
    assert module_crashes("baseline", binary)


@pytest.mark.parametrize("how", ["BUILTIN", "CPUID"])
@pytest.mark.parametrize(
    ("checked", "text", "feature", "witness"),
    [
        ("avx512f", "vpermb %zmm0, %zmm0, %zmm0", "avx512vbmi", "Skylake-SP"),
        ("avx512vbmi", "vpermb %zmm0, %zmm0, %zmm0", None, None),
        ("avx512bw", "vpdpbusd %zmm0, %zmm0, %zmm0", "avx512vnni", "Skylake-SP"),
        ("avx512f", "vpaddb %zmm0, %zmm0, %zmm0", "avx512bw", "Knights Landing"),
        ("avx512bw", "vpmullq %ymm0, %ymm0, %ymm0", None, None),
        ("avx2", "vpaddd %zmm0, %zmm0, %zmm0", "avx512f", "Haswell"),
        ("avx", "vpaddd %ymm0, %ymm0, %ymm0", "avx2", "Sandy Bridge"),
        ("avx", "vfmadd132ps %ymm0, %ymm0, %ymm0", "fma", "Sandy Bridge"),
        ("avx2", "vfmadd132ps %ymm0, %ymm0, %ymm0", None, None),
        ("sse4.2", "aesenc %xmm0, %xmm0", "aes", "Nehalem"),
        ("sse2", "pshufb %xmm0, %xmm0", "ssse3", "K8"),
    ],
)
def test_a_check_is_wrong_if_a_real_cpu_passes_it_and_would_crash(
    gcc, tmp_path, how, checked, text, feature, witness
):
    parts = [module(), check(how, checked), instruction("fast", text), kernel("slow")]
    found = audit(tmp_path, {MODULE: gcc.library(parts)})
    assert [each.feature for each in found.violations] == [feature] * bool(feature)
    assert all(f"wrong check: {witness} passes" in each.why for each in found.violations)


def test_a_wrong_check_for_a_feature_of_the_tier_does_no_harm(gcc, tmp_path):
    assert audit(tmp_path, {MODULE: library(gcc, "BUILTIN", "avx")}, "avx2").verdict == "clean"


def test_a_check_that_cannot_be_traced_still_dispatches_and_is_unproven(gcc, tmp_path):
    found = audit(tmp_path, {MODULE: library(gcc, "PASSED", "sse4.2")})
    assert (found.verdict, found.unproven) == ("dispatches", ["avx", "avx2"])


def test_a_wrong_check_is_found_in_a_windows_binary(mingw, tmp_path):
    for feature, verdict in [("avx", "violates"), ("avx2", "dispatches")]:
        binary = mingw.library(dispatch("CPUID", feature=feature), name="native.dll")
        assert audit(tmp_path, {"demo/native.dll": binary}).verdict == verdict


def test_a_wrong_check_is_found_in_rust(gcc, tmp_path):
    binary = gcc.new_path("librust.so")
    options = ["--crate-type=cdylib", "-Copt-level=3", "-Cstrip=symbols", "--cfg=wrong"]
    run(program("rustc"), *options, SOURCES / "library.rs", "-o", binary)
    assert audit(tmp_path, {"demo/librust.so": binary}).verdict == "violates"
    script = f"import ctypes; ctypes.CDLL({str(binary)!r}).work(1000)"
    assert crashes("sse4", sys.executable, "-S", "-c", script)
