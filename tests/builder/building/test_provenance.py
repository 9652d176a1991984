"""What the builder saw decides what counts as dispatch, and explains each refusal."""

import os
import shlex
import zipfile
from pathlib import Path

import pytest

from tests.builder.building.generated import Case, build_case, generate, outcome_of
from tests.builder.building.harness import (
    COMPILE,
    binaries_of,
    build,
    build_one,
    copy_project,
    fake_program,
    pack_sdist,
    python_built_with,
    report_of,
    write,
)
from tests.support.downloads import tool
from tests.support.programs import needs_x86_64, program, refusal, run, tierwheel

pytestmark = [pytest.mark.slow, needs_x86_64]
NO_REPAIR = 'platform-tag = "linux_x86_64"\n'


@pytest.fixture
def asking(project):
    """Its one question to the CPU guards nothing, and its kernels are called by pointer."""
    copy_project("mixed", project)
    choices = '#define CHECK __builtin_cpu_supports("avx2")\n#define RUN kernels[n & 1](n)\n'
    (project / "choices.h").write_text(choices)
    return write(project, recipe=NO_REPAIR)


@pytest.mark.parametrize(
    "case",
    [
        Case(shape="setuptools"),
        Case(flag="-mcx16", shape="unity", language="c++"),
        Case(flag="-mpopcnt", shape="single call", place="response file"),
        Case(flag="-march=haswell", shape="lto", dispatch="real", compiler="clang"),
    ],
    ids=str,
)
@pytest.mark.usefixtures("backends")
def test_a_flag_on_a_whole_extension_is_refused_by_name(case, tmp_path):
    wheel, messages = build_case(case, tmp_path)
    assert not wheel
    assert f"all of it was compiled with {case.flag} from the project's build" in messages


@pytest.mark.parametrize(
    "case",
    [
        Case(place="one file", dispatch="real", shape="archive"),
        Case(place="one file", dispatch="real, by pointer", shape="thin archive"),
        Case(place="python", flag="-march=x86-64-v2", shape="setuptools"),
        Case(place="compiler", flag="-march=x86-64-v2"),
        Case(place="compiler", flag="-msse4.2"),
        Case("rust", flag="-Ctarget-feature=+avx2", dispatch="token", shape="cargo"),
        Case("rust", flag="-C target-feature=+avx2", dispatch="token", shape="rustc"),
    ],
    ids=str,
)
@pytest.mark.usefixtures("backends")
def test_dispatch_builds_and_raised_defaults_are_overridden(case, tmp_path):
    assert outcome_of(case, tmp_path) == "runs"


def test_a_flag_on_one_file_is_refused_until_waived_if_no_check_is_proved_to_guard_it(asking):
    script = """$CC -O3 -fPIC -mavx2 -c fast.c
        $CC -O3 -fPIC -shared $INCLUDE module.c plain.c fast.o -o probe.so"""
    message = refusal("build", write(asking, script=script), "--tier", "baseline")
    assert all(fact in message for fact in ("fast.c", "-mavx2"))
    waiver = shlex.split(message[message.index("--waive") :])[:2]
    assert build(asking, "--tier", "baseline", *waiver)["baseline"]["status"] == "cached"


@pytest.mark.parametrize(
    "link",
    [
        "ld -r plain.o fast.o -o both.o; $CC -shared module.o both.o -o probe.so",
        "/usr/bin/cc -shared module.o plain.o fast.o -o probe.so",
    ],
    ids=["merged first", "past the wrapper"],
)
def test_raised_code_is_not_lost_sight_of_on_its_way_into_a_binary(asking, link):
    script = f"$CC -O3 -fPIC -mavx2 -c fast.c; $CC -fPIC $INCLUDE -c module.c plain.c; {link}"
    message = refusal("build", write(asking, script=script), "--tier", "baseline")
    assert all(fact in message for fact in ("fast.c", "-mavx2", "--waive"))


def test_a_right_check_proves_nothing_if_other_code_takes_from_the_same_table(asking):
    module = asking / "module.c"
    module.write_text(
        module.read_text().replace("FromLong(CHECK)", "FromLong(kernels[!!CHECK](1))")
    )
    script = """$CC -O3 -fPIC -mavx2 -c fast.c
        $CC -O3 -fPIC -shared $INCLUDE module.c plain.c fast.o -o probe.so"""
    assert "--waive" in refusal("build", write(asking, script=script), "--tier", "baseline")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("backends")
def test_a_generated_build_runs_or_is_refused_for_its_flag(seed, tmp_path):
    assert outcome_of(generate(seed), tmp_path) in ("runs", "refused")


def test_a_flag_on_the_modules_own_file_is_refused_until_waived(asking):
    script = """$CC -O3 -fPIC -c plain.c; $CC -O3 -fPIC $INCLUDE $SIMD -c module.c fast.c
        $CC -shared module.o plain.o fast.o -o probe.so"""
    write(asking, script=script, recipe=NO_REPAIR + 'env.SIMD = "-mavx2"')
    message = refusal("build", asking, "--tier", "baseline")
    assert all(fact in message for fact in ("module.c", "-mavx2 from SIMD", "--waive"))
    waived = build(asking, "--tier", "baseline", "--waive", "probe.so=checked by its callers")
    assert waived["baseline"]["status"] == "cached"


def test_a_module_that_python_chooses_may_be_above_the_tier_throughout(asking):
    backend = (asking / "pack.py").read_text()
    chooser = repr("if cpu_has('avx2'):\n    import probe")
    (asking / "pack.py").write_text(backend.replace('.py": ""', f'.py": {chooser}'))
    write(
        asking, script="$CC -O3 -mavx2 -fPIC -shared $INCLUDE module.c plain.c fast.c -o probe.so"
    )
    assert build(asking, "--tier", "baseline")["baseline"]["audit"] == "dispatches"


def test_a_whole_extensions_flag_is_not_blamed_for_the_code_of_a_dispatched_file(asking):
    """Haswell has a few sets beyond avx2, which a compiler never uses unasked."""
    choices = '#define CHECK __builtin_cpu_supports("avx512f")\n#define RUN kernels[!!CHECK](n)\n'
    (asking / "choices.h").write_text(choices)
    script = """CC="$CC -O3 -fPIC -march=haswell"; $CC -mavx512f -c fast.c
        $CC -shared $INCLUDE module.c plain.c fast.o -o probe.so"""
    assert build(write(asking, script=script), "--tier", "avx2")["avx2"]["audit"] == "dispatches"


def test_the_audits_refusal_names_the_file_that_got_the_flag(tmp_path):
    _, messages = build_case(Case(place="one file", dispatch="none"), tmp_path)
    assert "compiled fast.c with -mavx2 from the project's build" in messages


def test_a_flag_that_a_build_picks_out_of_pythons_settings_is_traced_there(project, tmp_path):
    python = python_built_with(tmp_path / "python", CFLAGS="-mavx2", CC="-mfma")
    flags = "import sysconfig; print(sysconfig.get_config_var('CFLAGS').split()[-1])"
    write(project, script=f'$CC $(python -c "{flags}") {COMPILE}', recipe=NO_REPAIR)
    message = refusal("build", project, "--tier", "baseline", "--python", python)
    assert "compiled with -mavx2 from Python's own settings" in message


def test_a_compiler_that_cannot_be_held_to_the_tier_is_refused(project, tmp_path):
    gcc = fake_program(tmp_path / "bin", "gcc", f'exec {program("gcc")} "$@" -mpopcnt')
    message = refusal("build", project, "--tier", "baseline", env={"CC": gcc})
    assert f"{gcc} turns on POPCNT whatever flags" in message


def test_zig_is_said_to_be_unsupported(project):
    zig = f"{tool('ziglang==0.17.1') / 'python'} -m ziglang cc"
    assert "is zig cc, which is not supported" in refusal("build", project, env={"CC": zig})


@pytest.mark.parametrize("tier", ["baseline", "avx2"])
def test_go_gets_the_tiers_highest_level_that_does_not_fuse(tier, tmp_path):
    wheel, _ = build_case(Case("go", tier, "GOAMD64=v3", "environment"), tmp_path)
    with zipfile.ZipFile(wheel) as archive:
        Path(archive.extract("program.so")).chmod(0o755)
    level = {"baseline": 1, "avx2": 2}[tier]
    assert f"GOAMD64=v{level}" in run(program("go"), "version", "-m", "program.so").stdout


def test_a_go_level_that_the_project_sets_is_refused_by_name(tmp_path):
    _, messages = build_case(Case("go", "baseline", "GOAMD64=v3", "project"), tmp_path)
    assert "program.so has GOAMD64=v3 from the project's build" in messages


@pytest.fixture
def stale(project):
    """Its report comes from libk.a, which an earlier `make` compiled for avx2."""
    (project / "report.h").rename(project / "level.h")
    (project / "report.h").write_text("const char *level(void);\n#define REPORT level()\n")
    (project / "k.c").write_text('#include "level.h"\nconst char *level(void) { return REPORT; }')
    rule = "libk.a: k.c\n\t$(CC) $(CFLAGS) -O2 -fPIC -c k.c\n\tar rcs libk.a k.o\n"
    (project / "Makefile").write_text(rule)
    run(program("make"), "CFLAGS=-mavx2", cwd=project)
    return write(project, recipe=NO_REPAIR)


@pytest.mark.parametrize("is_sdist", [False, True], ids=["folder", "sdist"])
def test_make_rebuilds_an_archive_of_an_earlier_build(stale, is_sdist, tmp_path):
    os.utime(stale / "k.c", (1e9, 1e9))
    write(stale, script=f"make; $CC {COMPILE} libk.a")
    source = pack_sdist(stale, tmp_path / "sdists") if is_sdist else stale
    result = tierwheel("build", source, "--tier", "baseline")
    assert report_of(next(Path("dist").iterdir())) == "baseline optimised"
    assert "libk.a" not in result.stderr


def test_archives_and_objects_that_are_not_rebuilt_are_named_every_time(stale, tmp_path):
    (stale / "extra.c").write_text("int extra;")
    run(program("gcc"), "-fPIC", "-c", stale / "extra.c", "-o", outside := tmp_path / "extra.o")
    write(stale, script=f"mkdir lib; cp libk.a lib; $CC {COMPILE} -L lib -lk {outside}")
    for _ in ("built", "cached"):
        warnings = tierwheel("build", stale, "--tier", "avx2").stderr
        assert f"links {outside}, lib/libk.a, which this job did not compile" in warnings


def test_an_archive_that_violates_the_tier_is_named_as_the_cause(asking):
    run(program("gcc"), "-O3", "-mavx2", "-fPIC", "-c", "fast.c", cwd=asking)
    run("ar", "rcs", "libfast.a", "fast.o", cwd=asking)
    (asking / "choices.h").write_text("#define CHECK 0\n#define RUN fast(n)\n")
    write(asking, script="$CC -fPIC -shared $INCLUDE module.c plain.c libfast.a -o probe.so")
    message = refusal("build", asking, "--tier", "baseline")
    assert "It links libfast.a, which this job did not compile" in message


def test_a_library_that_repair_copies_in_is_traced_too(asking):
    script = """mkdir lib; echo 'int q(void) { return __builtin_cpu_supports("avx2"); }' > q.c
        echo 'long fast(unsigned long), (*volatile chosen)(unsigned long) = fast;' >> q.c
        $CC -O3 -mavx2 -fPIC -shared fast.c q.c -o lib/libfast.so
        $CC -fPIC -shared $INCLUDE module.c plain.c -Llib -lfast -Wl,-rpath,$PWD/lib -o probe.so"""
    message = refusal("build", write(asking, script=script, recipe=""), "--tier", "baseline")
    assert "probe.libs/libfast-" in message
    assert "-mavx2 from the project's build" in message


def test_a_flag_that_changes_no_instruction_is_no_reason_to_refuse(project):
    wheel = build_one(write(project, script=f"$CC -mcx16 {COMPILE}", recipe=NO_REPAIR), "baseline")
    assert list(binaries_of(wheel)) == ["probe.so"]
