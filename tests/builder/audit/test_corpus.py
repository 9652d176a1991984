"""Linux binaries of known nature. qemu confirms each: it crashes exactly if the audit says so."""

import sys

import pytest

from tests.builder.audit.corpus import (
    MODULE,
    SOURCES,
    V3,
    V4,
    audit,
    check,
    crashes,
    dispatch,
    instruction,
    kernel,
    module,
    module_crashes,
)
from tests.support.downloads import tool
from tests.support.programs import program, run

pytestmark = pytest.mark.slow

WAYS = ["IFUNC", "BUILTIN", "CPUID", "REMEMBERED", "POINTER", "PASSED"]
STRAY = kernel("stray", V3)
NO_UNWIND = "-fno-asynchronous-unwind-tables -fno-unwind-tables"


def with_flags(parts, flags):
    return [f"{part} {flags}" for part in parts]


DISPATCHING = {
    **{way: [module(), *dispatch(way)] for way in WAYS},
    "C++": [module(), "classes.cpp", *dispatch("CPUID")[1:]],
    "unoptimised": [module(), check("PASSED") + " -O0", *dispatch("CPUID")[1:]],
    "no unwind tables": with_flags([module(), *dispatch("BUILTIN")], NO_UNWIND),
}
STRAYING = {
    "all of it": with_flags([module(), kernel("work")], V3),
    "one object": [module("stray"), kernel("work"), STRAY],
    **{f"beside {way}": [module("stray"), *dispatch(way), STRAY] for way in WAYS[:3]},
    **{
        way: [module(), *dispatch(way), STRAY]
        for way in ("THEN_STRAY", "STRAY_IN_LOOP", "STRAY_IN_THREADS")
    },
    "the methods' own object": [
        f"{module('stray')} -include {SOURCES}/kernel.c -DNAME=stray {V3}",
        *dispatch("CPUID"),
    ],
    "a C++ initialiser": [module(), *dispatch("BUILTIN"), f"startup.cpp {V3}"],
    "BMI alone": [module("stray"), kernel("work"), "bits.c -DNAME=stray -mbmi2"],
    "BMI beside CPUID": [module("stray"), *dispatch("CPUID"), "bits.c -DNAME=stray -mbmi2"],
    "no unwind tables": with_flags([module("stray"), kernel("work"), STRAY], NO_UNWIND),
    "no unwind tables, beside CPUID": with_flags(
        [module("stray"), *dispatch("CPUID"), STRAY], NO_UNWIND
    ),
}


def outcomes(cc, tmp_path, binary, tier="baseline"):
    """The verdict and the needs, with and without symbols."""
    audits = [audit(tmp_path, {MODULE: each}, tier) for each in (binary, cc.stripped(binary))]
    return {(each.verdict, str(each.needs)) for each in audits}


def test_baseline_code_is_clean(cc, tmp_path):
    binary = cc.library([module(), kernel("work")])
    assert outcomes(cc, tmp_path, binary) == {("clean", "baseline")}


@pytest.mark.parametrize("case", DISPATCHING)
def test_avx2_that_is_chosen_at_run_time_is_no_violation(cc, tmp_path, case):
    binary = cc.library(DISPATCHING[case])
    assert outcomes(cc, tmp_path, binary) == {("dispatches", "baseline")}
    assert not module_crashes("baseline", binary)


@pytest.mark.parametrize("case", STRAYING)
def test_avx2_that_any_cpu_would_reach_is_a_violation(cc, tmp_path, case):
    binary = cc.library(STRAYING[case])
    assert outcomes(cc, tmp_path, binary) == {("violates", "avx2")}
    assert module_crashes("baseline", binary)


@pytest.mark.parametrize(
    "flags",
    ["-fuse-ld=lld", "-Wl,-z,pack-relative-relocs", "-Wl,-z,now,-z,ibtplt", "-Wl,-Bsymbolic"],
)
def test_the_way_of_linking_changes_no_verdict(gcc, tmp_path, flags):
    program("ld.lld")
    safe = gcc.library(DISPATCHING["BUILTIN"], flags)
    stray = gcc.library(STRAYING["beside BUILTIN"], flags)
    assert outcomes(gcc, tmp_path, safe) == {("dispatches", "baseline")}
    assert outcomes(gcc, tmp_path, stray) == {("violates", "avx2")}


def test_a_file_with_no_section_headers_is_still_judged(gcc, tmp_path):
    for parts, verdict in [
        (DISPATCHING["CPUID"], "dispatches"),
        (STRAYING["one object"], "violates"),
    ]:
        content = bytearray(gcc.library(parts).read_bytes())
        content[0x28:0x30], content[0x3C:0x40] = bytes(8), bytes(4)
        assert audit(tmp_path, {MODULE: bytes(content)}).verdict == verdict


def test_sse4_code_needs_sse4(cc, tmp_path):
    binary = cc.library([module(), kernel("work", "-march=x86-64-v2")])
    assert outcomes(cc, tmp_path, binary) == {("violates", "sse4")}
    assert outcomes(cc, tmp_path, binary, "sse4") == {("clean", "sse4")}


def test_one_avx512_function_violates_avx2_unless_it_is_chosen(cc, tmp_path):
    chosen = [f"{module('stray')} {V3}", *dispatch("CPUID", V4, "avx512bw")]
    safe, stray = cc.library([*chosen, STRAY]), cc.library([*chosen, kernel("stray", V4)])
    assert outcomes(cc, tmp_path, safe, "avx2") == {("dispatches", "avx2")}
    assert outcomes(cc, tmp_path, stray, "avx2") == {("violates", "avx512")}
    assert outcomes(cc, tmp_path, stray, "avx512") == {("clean", "avx512")}


@pytest.mark.parametrize(
    ("feature", "text"),
    [
        ("avx512vbmi", "vpermb %zmm0, %zmm0, %zmm0"),
        ("avx512vnni", "vpdpbusd %zmm0, %zmm0, %zmm0"),
        ("avx512er", "vexp2ps %zmm0, %zmm0"),
        ("avx512pf", "vgatherpf0dps (%rax,%zmm0){%k1}"),
        ("sse4a", "extrq %xmm0, %xmm0"),
        ("fma4", "vfmaddps %xmm0, %xmm0, %xmm0, %xmm0"),
    ],
)
def test_a_feature_beyond_every_tier_violates_the_highest(gcc, tmp_path, feature, text):
    stray = audit(tmp_path, {MODULE: gcc.library([module(), instruction("work", text)])}, "avx512")
    assert (stray.verdict, stray.needs) == ("violates", None)
    assert [each.feature for each in stray.violations] == [feature]
    chosen = gcc.library(
        [module(), check("CPUID", feature), instruction("fast", text), kernel("slow")]
    )
    assert audit(tmp_path, {MODULE: chosen}, "avx512").verdict == "dispatches"


@pytest.mark.parametrize("text", ["tzcnt %eax, %eax", "endbr64", "prefetchw (%rax)"])
def test_what_older_cpus_run_harmlessly_is_clean(gcc, tmp_path, text):
    part = instruction("work", text)
    assert audit(tmp_path, {MODULE: gcc.library([part])}).verdict == "clean"


@pytest.mark.parametrize(
    ("parts", "verdict"),
    [
        ([kernel("work", V3)], "violates"),
        ([*dispatch("THEN_STRAY"), STRAY], "violates"),
        (dispatch("BUILTIN"), "dispatches"),
    ],
)
def test_a_vendored_library_is_judged_with_the_module_that_calls_it(cc, tmp_path, parts, verdict):
    vendored = cc.library(parts, "-Wl,-soname,libvendor.so.1", name="libvendor.so.1")
    extension = cc.library([module()], vendored, f"-Wl,-rpath,{vendored.parent}")
    found = audit(tmp_path, {MODULE: extension, "demo.libs/libvendor.so.1": cc.stripped(vendored)})
    assert found.verdict == verdict
    assert {each.file for each in found.violations} <= {"demo.libs/libvendor.so.1"}
    assert module_crashes("baseline", extension) == (verdict == "violates")


def test_the_exports_of_a_library_for_ctypes_are_where_its_code_starts(cc, tmp_path):
    safe, stray = cc.library(dispatch("POINTER")), cc.library([*dispatch("IFUNC"), STRAY])
    assert outcomes(cc, tmp_path, safe) == {("dispatches", "baseline")}
    assert outcomes(cc, tmp_path, stray) == {("violates", "avx2")}


@pytest.mark.parametrize("flags", ["-pie", "-no-pie", "-static"])
def test_a_program_with_no_suffix_is_judged(gcc, tmp_path, flags):
    for parts, verdict in [(dispatch("CPUID"), "dispatches"), ([kernel("work", V3)], "violates")]:
        binary = gcc.link(["program.c", *parts], flags, "-s", name="tool")
        assert audit(tmp_path, {"demo-1.0.data/scripts/tool": binary}).verdict == verdict
        assert crashes("baseline", binary) == (verdict == "violates")


def test_code_that_nothing_in_a_module_leads_to_is_no_violation(gcc, tmp_path):
    binary = gcc.library([module(), kernel("work"), f"{STRAY} -fvisibility=hidden"])
    assert outcomes(gcc, tmp_path, binary) == {("clean", "baseline")}


def test_a_stray_behind_a_pointer_is_caught_only_in_a_file_that_never_asks(gcc, tmp_path):
    """The documented blind spot: a table of strays looks like a table of dispatched kernels."""
    asking = gcc.library([module(), check("STRAY_BY_POINTER"), STRAY])
    silent = gcc.library([module(), check("STRAY_BY_POINTER") + " -DSILENT", STRAY])
    assert outcomes(gcc, tmp_path, asking) == {("dispatches", "baseline")}
    assert outcomes(gcc, tmp_path, silent) == {("violates", "avx2")}


def test_the_isa_note_is_a_need_though_the_flags_changed_nothing(gcc, tmp_path):
    binary = gcc.library([module(), kernel("work")], "-Wl,-z,x86-64-v3")
    assert outcomes(gcc, tmp_path, binary) == {("violates", "avx2")}
    assert "changed nothing" in audit(tmp_path, {MODULE: binary}, "avx2").notes[0]


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [("", "dispatches"), ("--cfg stray", "violates"), ("-Ctarget-cpu=x86-64-v3", "violates")],
)
def test_rust_is_judged(gcc, tmp_path, flags, verdict):
    binary = gcc.new_path("librust.so")
    options = ["--crate-type=cdylib", "-Copt-level=3", "-Cstrip=symbols", *flags.split()]
    run(program("rustc"), *options, SOURCES / "library.rs", "-o", binary)
    assert audit(tmp_path, {"demo/librust.so": binary}).verdict == verdict
    script = f"import ctypes; ctypes.CDLL({str(binary)!r}).work(1000)"
    assert crashes("baseline", sys.executable, "-S", "-c", script) == (verdict == "violates")


def test_cython_is_judged(gcc, tmp_path):
    source = gcc.new_path("native.c")
    run(tool("cython") / "cython", "-3", SOURCES / "native.pyx", "-o", source)
    glue = (str(source), "-DOTHER=stray", "-O2")
    safe = gcc.library([glue, *dispatch("BUILTIN"), kernel("stray")])
    stray = gcc.library([glue, *dispatch("BUILTIN"), STRAY])
    assert outcomes(gcc, tmp_path, safe) == {("dispatches", "baseline")}
    assert outcomes(gcc, tmp_path, stray) == {("violates", "avx2")}
    assert module_crashes("baseline", stray)
