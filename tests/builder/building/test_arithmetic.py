"""A tier changes no answer, unless --math or the project's own flags allow that."""

import ctypes
import math
import os
import random
import struct
import sys
import zipfile
from pathlib import Path

import pytest

from builder.toolchain.compilers import Compiler, Family
from builder.toolchain.flags import math_flags
from tests.builder.building.harness import COMPILE, build, build_one, write
from tests.support.cpus import host_tier, needs_tier
from tests.support.programs import program, refusal, run, tierwheel
from tierwheel.arithmetic import Math
from tierwheel.compilers.rewriting import Policy, rewrite_cc
from tierwheel.compilers.shims import go_level, single_flags, write_shim
from tierwheel.tiers import TIER_BY_NAME, TIERS
from tierwheel.wheels.reader import read_wheel

OFF = "-ffp-contract=off"
LENGTH = 64
KERNELS = 16
COMPLEX_MULTIPLY = """
void complex_multiply(double *restrict out, const double *a, const double *b, int n) {
    for (int i = 0; i < n; i += 2) {
        out[i] = a[i] * b[i] - a[i + 1] * b[i + 1];
        out[i + 1] = a[i] * b[i + 1] + a[i + 1] * b[i];
    }
}
"""
AXPY = "void axpy(float *restrict y, float *x, int n) { while (n--) y[n] += x[n] * x[n]; }\n"


def compiles(test):
    return pytest.mark.slow(needs_tier("avx2")(test))


def rewritten(line, **policy):
    return rewrite_cc(line.split(), Policy("/job", **policy), "/")


@pytest.mark.parametrize(
    ("own", "last"),
    [
        ("-O3", OFF),
        ("-mfma", OFF),
        ("-flto -shared", OFF),
        ("-ffast-math -fno-fast-math", OFF),
        ("-Ofast -O2", OFF),
        ("-ffp-contract=fast", "-ffp-contract=fast"),
        ("-ffast-math -fno-associative-math", None),
        ("-O2 -Ofast", None),
        ("-funsafe-math-optimizations", None),
    ],
)
def test_strict_forbids_fusing_unless_the_project_allows_it(own, last):
    words = rewritten(f"{own} a.c -o a")
    assert [word for word in words if "contract" in word] == ([last] if last else [])
    assert set(own.split()) <= set(words)


def test_a_project_that_forbids_fusing_or_reordering_wins_over_relaxed():
    words = rewritten(f"-fno-associative-math {OFF} -c a.c", math="relaxed")
    assert "-ffp-contract=fast" not in words
    assert words.index("-fassociative-math") < words.index("-fno-associative-math")


def test_an_assembler_gets_no_flag_that_it_would_warn_of(monkeypatch):
    monkeypatch.setenv("CFLAGS", "-Werror")
    assert [word for word in rewritten("-c a.s") if "prefix-map" not in word] == ["-c", "a.s"]


@pytest.mark.parametrize(
    ("variable", "line", "restored"),
    [
        ("CFLAGS", "-g", {"-fwrapv", "-O3"}),
        ("CXXFLAGS", "-O1", {"-fwrapv"}),
        ("CFLAGS", "-fno-wrapv -O0", set()),
        ("OTHER", "-DNDEBUG -O2", {"-fwrapv"}),
        ("OTHER", "-g", set()),
    ],
)
def test_what_setuptools_drops_of_pythons_flags_comes_back(variable, line, restored, monkeypatch):
    monkeypatch.setenv(variable, "")
    policy = {"python_flags": ["-DNDEBUG", "-O2"], "python_flags_kept": ["-fwrapv", "-O3"]}
    assert set(rewritten(f"{line} -c a.c", **policy)) & {"-fwrapv", "-O3"} == restored


@pytest.mark.parametrize(
    ("name", "family", "version", "strict", "fused"),
    [
        ("cl", Family.MSVC, "19.38.33130", "/fp:precise", "/fp:contract"),
        ("cl", Family.MSVC, "19.29.30154", "/fp:strict", "/fp:precise"),
        ("clang-cl", Family.CLANG, "17.0.1", f"/clang:{OFF}", "/clang:-ffp-contract=fast"),
        ("gcc", Family.GCC, "14.2.0", OFF, "-ffp-contract=fast"),
    ],
)
def test_each_compiler_is_told_in_its_own_words(name, family, version, strict, fused):
    compiler, avx2 = Compiler((), name, (), family, version), TIER_BY_NAME["avx2"]
    assert math_flags(compiler, avx2, Math.STRICT) == (strict,)
    assert math_flags(compiler, avx2, Math.FUSED) == (fused,)
    assert "/fp:fast" not in math_flags(compiler, avx2, Math.RELAXED)


def test_go_stays_below_the_level_at_which_it_fuses():
    assert [go_level(tier, Math.STRICT) for tier in TIERS] == [1, 2, 2, 2]
    assert [go_level(tier, Math.FUSED) for tier in TIERS] == [1, 2, 3, 4]


def generated_code(seed):
    """Loops over random expressions, in the shapes that compilers vectorise in different ways."""
    choose = random.Random(seed).choice

    def expression(depth):
        if depth == 0:
            return choose(["a[i]", "b[i]", "a[i + 1]", "b[i + 1]", "(T)1.7"])
        shape = choose(["({} * {} + {})", "({} - {} * {})", "({} * {} - {})", "({} / {} + {})"])
        return shape.format(*(expression(choose(range(depth))) for _ in range(3)))

    shapes = [
        "for (int i = 0; i < n; i++) out[i] = {};",
        "for (int i = 0; i < n; i += 2) {{ out[i] = {}; out[i + 1] = {}; }}",
        "T sum = 0; for (int i = 0; i < n; i++) sum += {}; out[0] = sum;",
        "for (int i = 0; i < n / 2; i++) ((C *)out)[i] = ((C *)a)[i] * ((C *)b)[i];",
        "for (int i = 0; i < n; i += 2) {{ out[i] = a[i] * b[i] - {};"
        " out[i + 1] = a[i + 1] * b[i + 1] + {}; }}",
    ]
    code = COMPLEX_MULTIPLY.replace("complex_multiply", "kernel0")
    for number in range(1, KERNELS):
        kind, body = ("double", "float")[number % 2], shapes[number % len(shapes)]
        code += f"""void kernel{number}({kind} *restrict out, {kind} *a, {kind} *b, int n) {{
            typedef {kind} T; typedef {kind} _Complex C;
            {body.format(expression(2), expression(2))} }}\n"""
    return code


def compiled(code, compiler, tier, arithmetic, *flags):
    """By the real wrapper, in a compilation and a link."""
    folder, tier = Path(f"{tier}-{arithmetic}").absolute(), TIER_BY_NAME[str(tier)]
    policy = Policy(str(folder), [program(compiler)], math=arithmetic)
    tier_flags = {"tier_flags": [f"-march={tier.march}"], "single_flags": single_flags(tier)}
    write_shim(folder / "cc", policy._replace(**tier_flags))
    (folder / "code.c").write_text(code)
    run(folder / "cc", "-O3", "-fPIC", *flags, "-c", "code.c", cwd=folder)
    linker = ["-fuse-ld=lld"] if compiler == "clang" and "-flto" in flags else []
    run(folder / "cc", "-O3", *flags, *linker, "-shared", "code.o", "-o", "code.so", cwd=folder)
    return folder / "code.so"


def answers(library, seed):
    numbers, found = random.Random(seed), []
    for number in range(KERNELS):
        array = (ctypes.c_double, ctypes.c_float)[number % 2] * (LENGTH + 1)
        out, a, b = (array(*(numbers.uniform(1, 2) for _ in range(LENGTH + 1))) for _ in range(3))
        ctypes.CDLL(library)[f"kernel{number}"](out, a, b, LENGTH)
        found.append(bytes(out))
    return found


def instructions(library):
    return run(program("objdump"), "-d", library).stdout


@compiles
@pytest.mark.parametrize(
    ("seed", "compiler", "flag"),
    [(1, "gcc", "-g"), (2, "gcc", "-flto"), (3, "clang", "-g"), (4, "clang", "-flto")],
)
def test_generated_code_gives_the_same_bits_at_each_tier_unless_fused(seed, compiler, flag):
    code = generated_code(seed)
    expected = answers(compiled(code, compiler, "baseline", "strict", flag), seed)
    for tier in TIERS[1:]:
        library = compiled(code, compiler, tier, "strict", flag)
        # This holds a tier to account that the CPU cannot run.
        assert not any(f"\tvf{name}" in instructions(library) for name in ("m", "nm")), tier
        if TIER_BY_NAME[host_tier()].runs(tier):
            assert answers(library, seed) == expected, tier
    assert answers(compiled(code, compiler, "avx2", "fused", flag), seed) != expected


@compiles
@pytest.mark.parametrize("language", ["c", "c++"])
def test_only_the_function_that_gcc_would_fuse_loses_its_vectors(language):
    code = (COMPLEX_MULTIPLY + AXPY).replace("restrict", "__restrict")
    Path("code.c").write_text(code)
    policy = Policy(str(Path.cwd()), [program("gcc")], tier_flags=["-march=x86-64-v3"])
    write_shim(Path("cc"), policy)
    run("./cc", "-O3", "-Werror", "-x", language, "-c", "code.c")
    assert "vfm" not in instructions("code.o")
    assert "vmulps" in instructions("code.o")
    run("./cc", "-O3", "-x", language, "-c", "-", "-o", "piped.o", input=code)
    assert "vfm" not in instructions("piped.o")
    assert "vmulsd" in instructions("piped.o")


@compiles
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_relaxed_sums_with_vectors_and_keeps_nan_infinity_and_subnormals(compiler):
    code = """
        double sum(double *x, int n) { double s = 0; while (n--) s += *x++; return s; }
        int is_nan(double x) { return x != x; }
        int is_finite(double x) { return __builtin_isfinite(x) && x - x == 0; }
    """
    path = compiled(code, compiler, "avx2", "relaxed")
    assert "vaddpd" in instructions(path)
    library = ctypes.CDLL(path)
    library.sum.restype = ctypes.c_double

    def total(*values):
        return library.sum((ctypes.c_double * LENGTH)(*values), LENGTH)

    assert struct.pack("<d", total(*[5e-324] * LENGTH)) == struct.pack("<q", LENGTH)
    assert total(1, math.inf) == math.inf
    assert math.isnan(total(1, math.nan))
    assert math.isnan(total(math.inf, -math.inf))
    assert library.is_nan(ctypes.c_double(math.nan))
    assert not library.is_finite(ctypes.c_double(math.inf))


@compiles
@pytest.mark.parametrize(
    ("compiler", "flag"),
    [("gcc", "-ffast-math"), ("gcc", "-funsafe-math-optimizations"), ("clang", "-Ofast")],
)
def test_fast_math_reaches_the_code_and_not_the_process(compiler, flag):
    library = compiled(AXPY, compiler, "avx2", "strict", flag)
    assert "vfmadd" in instructions(library)
    script = f"import ctypes, sys; ctypes.CDLL('{library}'); print(sys.float_info.min / 2)"
    assert run(sys.executable, "-c", script).stdout != "0.0\n"


@compiles
def test_math_reaches_the_compiler_the_marker_and_the_caches_key(project):
    (project / "axpy.c").write_text(AXPY)
    write(project, script=f"$CC axpy.c {COMPILE}", recipe='platform-tag = "linux_x86_64"')
    for name, options in (("strict", []), ("fused", ["--math", "Fused"])):
        job = build(project, "--tier", "avx2", *options)["avx2"]
        assert (job["status"], read_wheel(Path(job["wheel"])).marker.math) == ("built", name)
        with zipfile.ZipFile(job["wheel"]) as archive:
            assert ("vfmadd" in instructions(archive.extract("probe.so"))) == (name == "fused")
    assert "relaxed" in refusal("build", project, "--math", "fast", exit_code=2)


@compiles
def test_a_compiler_that_a_step_calls_by_its_path_does_not_fuse_either(project):
    (project / "code.c").write_text(COMPLEX_MULTIPLY + AXPY)
    steps = [
        f"{compiler} -O3 -fPIC -shared {{gcc_flags}} code.c -o {name}.so"
        for compiler, name in ((program("gcc"), "direct"), ("$CC", "wrapped"))
    ]
    recipe = f'platform-tag = "linux_x86_64"\nsteps = {[*steps, "python pack.py dist"]}'
    with zipfile.ZipFile(build_one(write(project, recipe=recipe), "avx2")) as archive:
        direct, wrapped = (instructions(archive.extract(f"{n}.so")) for n in ("direct", "wrapped"))
    assert "vfm" not in direct + wrapped
    assert "vmulss" in direct
    assert "vmulps" in wrapped


@compiles
@pytest.mark.usefixtures("backends")
def test_cflags_do_not_cost_a_setuptools_build_its_wrapping_or_its_optimisation(tmp_path):
    (tmp_path / "project").mkdir()
    code = """#ifndef __OPTIMIZE__
        #error
        #endif
        int grows(int x) { return x + 1 > x; }"""
    (tmp_path / "project" / "c.c").write_text(code)
    (tmp_path / "project" / "cxx.cpp").write_text(code.replace("int grows", 'extern "C" int cxx'))
    (tmp_path / "project" / "setup.py").write_text(
        "from setuptools import Extension, setup\n"
        "setup(name='probe', ext_modules=[Extension('code', ['c.c', 'cxx.cpp'])])"
    )
    write(tmp_path / "project", recipe='platform-tag = "linux_x86_64"\nenv.CXXFLAGS = "-O2"')
    with zipfile.ZipFile(build_one("project", "avx2", env={"CFLAGS": "-g"})) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".so"))
        library = ctypes.CDLL(os.fspath(Path(archive.extract(name)).absolute()))
    assert [library.grows(2**31 - 1), library.cxx(2**31 - 1)] == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "flag"), [("windows", "/fp:precise"), ("macos", OFF)])
def test_a_plan_for_another_platform_shows_the_arithmetic(project, platform, flag):
    assert flag in tierwheel("build", project, "--dry-run", "--platform", platform).stdout
