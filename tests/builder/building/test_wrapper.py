"""The wrapper's rules, and what compilers say of themselves."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.inputs.recipes.targets import Target
from builder.toolchain.compilers import Family, find_compilers, read_banner
from builder.toolchain.flags import probe_flags
from tests.builder.building.harness import fake_program
from tests.support.programs import needs_x86_64, program, run
from tierwheel.compilers.command_lines import join_response_file, split_response_file
from tierwheel.compilers.rewriting import Policy, rewrite_cc, rewrite_rustc
from tierwheel.compilers.shims import single_flags
from tierwheel.errors import TierwheelError
from tierwheel.tiers import TIER_BY_NAME, TIERS

GNU = (
    "Free Software Foundation, Inc.\nThis is free software; see the source for copying conditions."
)
NOTE = "-Wl,-z,x86-64-v3"
POLICY = Policy(
    "/job",
    tier_flags=["-march=x86-64-v3"],
    single_flags=["-mavx2", "-mfma"],
    extra_flags=["-g0"],
    isa_note=NOTE,
    python_flags=["-Wall", "-march=x86-64-v4", "-O2"],
    python_flags_dropped=["-march=x86-64-v4"],
    python_flags_kept=[],
)


def rewritten(line):
    words = rewrite_cc(line.split(), POLICY, "/")
    return " ".join(word for word in words if not word.startswith(("-fdebug", "-ffp-contract")))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-O3 -c a.c -march=native -mtune=native", "-march=x86-64-v3 -O3 -c a.c -g0"),
        ("-c a.c -mavx512f", "-march=x86-64-v3 -c a.c -mavx512f -g0"),
        ("-c a.c -march=skylake-avx512", "-mavx2 -mfma -c a.c -march=skylake-avx512 -g0"),
        ("-Wall -march=x86-64-v4 -O2 -c a.c", "-march=x86-64-v3 -Wall -O2 -c a.c -g0"),
        (
            "-Wall -march=x86-64-v4 -O2 -c a.c -march=x86-64-v4",
            "-mavx2 -mfma -Wall -O2 -c a.c -march=x86-64-v4 -g0",
        ),
        ("-v", "-v"),
        ("-print-file-name=include", "-print-file-name=include"),
    ],
)
def test_native_and_pythons_own_level_go_and_a_files_own_flags_stay(line, expected):
    assert rewritten(line) == expected


@pytest.mark.parametrize(
    ("line", "has_note"),
    [
        ("-shared a.o -o a.so", True),
        ("-shared a.o -o a.so -fuse-ld=bfd", True),
        ("-shared a.o -o a.so -fuse-ld=lld", False),
        ("a.o -o generator", False),
        ("-shared -c a.c", False),
        ("-shared /lib/libproc_macro-1.rlib -o macro.so", False),
    ],
)
def test_only_the_wheels_libraries_get_the_isa_note(line, has_note):
    assert (NOTE in rewritten(line)) == has_note


def test_rust_build_scripts_are_left_alone(monkeypatch):
    monkeypatch.setenv("CARGO", "cargo")
    assert rewrite_rustc(["build.rs"], POLICY) == ["build.rs"]
    assert POLICY.tier_flags[0] in rewrite_rustc(["lib.rs", "--target", "x"], POLICY)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-Ctarget-feature=+avx2,+fma", "-Ctarget-feature="),
        ("-C target-feature=+aes,+crt-static,-sse3", "-C target-feature=+crt-static,-sse3"),
        ("--codegen=target_feature=+popcnt", "--codegen=target_feature="),
        ('--cfg feature="+avx2"', '--cfg feature="+avx2"'),
    ],
)
def test_rust_gets_its_instruction_sets_from_the_tier_alone(line, expected):
    assert rewrite_rustc(line.split(), POLICY) == expected.split()


@given(st.lists(st.text()))
def test_a_response_file_gives_back_its_arguments(arguments):
    assert split_response_file(join_response_file(arguments)) == arguments


def test_a_response_file_is_read_as_gcc_reads_it():
    text = """-DA='"a b"' c\\ d\r\n"e'f" 'g\\'h'"""
    assert split_response_file(text) == ['-DA="a b"', "c d", "e'f", "g'h"]


@pytest.mark.parametrize(
    ("banner", "expected"),
    [
        (f"cc (Debian 12.2.0-14) 12.2.0\n{GNU}", (Family.GCC, "12.2.0")),
        (
            f"gcc (GCC) 4.8.5 20150623 (Red Hat 4.8.5-44)\n{GNU}",
            (Family.GCC, "4.8.5"),
        ),
        ("Debian clang version 14.0.6", (Family.CLANG, "14.0.6")),
        ("Apple clang version 15.0.0 (clang-1500.3.9.4)", (Family.APPLE_CLANG, "15.0.0")),
        (
            "Microsoft (R) C/C++ Optimizing Compiler Version 19.38.33130 for x64",
            (Family.MSVC, "19.38.33130"),
        ),
        ("tcc version 0.9.27", None),
    ],
)
def test_a_compiler_is_known_by_its_answer(banner, expected):
    assert read_banner(banner) == expected


@needs_x86_64
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("tier", TIERS, ids=str)
def test_the_single_flags_turn_on_exactly_what_the_level_does(compiler, tier):
    def macros(*flags):
        lines = run(program(compiler), *flags, "-dM", "-E", "-", input="").stdout.splitlines()
        return {line for line in lines if line.split()[1].isupper()}

    assert macros("-march=x86-64", *single_flags(tier)) == macros(f"-march={tier.march}")


def test_an_msvc_that_only_warns_of_a_tiers_flag_is_refused(tmp_path):
    script = """echo 'Microsoft (R) C/C++ Optimizing Compiler Version 19.29.1 for x64' >&2
case "$*" in *SSE4.2*) echo "cl : Command line warning D9002 : ignoring unknown option";; esac"""
    fake_program(tmp_path, "cl", script)
    env, windows = {"PATH": f"{tmp_path}:{os.defpath}"}, Target("windows")
    compilers = list(find_compilers(env, {}, windows).values())
    assert probe_flags(compilers, TIER_BY_NAME["avx2"], windows, env).tier == ("/arch:AVX2",)
    with pytest.raises(TierwheelError, match=r"MSVC 19\.29\.1 cannot build for sse4"):
        probe_flags(compilers, TIER_BY_NAME["sse4"], windows, env)


@pytest.mark.parametrize(
    "banner",
    [
        "Compilador de optimización de C/C++ de Microsoft (R) versión 19.38.33130 para x64",
        "Compilateur d'optimisation Microsoft (R) C/C++ version\u00a019.38.33130 pour x64",
        "用于 x64 的 Microsoft (R) C/C++ 优化编译器 19.38.33130 版",
    ],
)
def test_msvc_is_known_in_any_language(tmp_path, banner):
    script = f'''#!/bin/sh
echo "{banner}" >&2
[ "$1" = /EP ] && {program("gcc")} -E -P -D_MSC_FULL_VER=193833130 "$2"
'''
    (tmp_path / "cl").write_text(script)
    (tmp_path / "cl").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    found = find_compilers(env, {}, Target("windows", "x86_64"))["CC"]
    assert (found.family, found.version) == (Family.MSVC, "19.38.33130")
