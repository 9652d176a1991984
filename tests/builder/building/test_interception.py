"""The ways in which a build could get around the tier's flags."""

import os
import sys
import zipfile
from pathlib import Path

import pytest

from tests.builder.building.harness import (
    COMPILE,
    build,
    build_one,
    fake_program,
    report_of,
    write,
)
from tests.support.cpus import emulator, host_tier
from tests.support.programs import needs_x86_64, program, refusal, run, tierwheel
from tests.support.wheels import make_sdist
from tierwheel.wheels.reader import read_wheel

pytestmark = [pytest.mark.slow, needs_x86_64]


@pytest.mark.parametrize(
    ("tier", "script"),
    [
        ("baseline", f'echo \'"-march=native" {COMPILE}\' | sed "s|.INCLUDE|$INCLUDE|" >a; cc @a'),
        ("avx2", f"x86_64-linux-gnu-gcc {COMPILE} -march=nocona"),
    ],
    ids=["native in a response file", "a lower -march and a compiler by its full name"],
)
def test_the_tier_wins(project, tier, script):
    assert report_of(build_one(write(project, script=script), tier)) == f"{tier} optimised"


def test_an_absolute_cc_with_its_own_arguments_is_wrapped(project):
    env = {"CC": f"{program('clang')} -march=native -DNOTE='\" by clang\"'"}
    wheel = build_one(project, "baseline", env=env)
    assert report_of(wheel) == "baseline optimised by clang"
    assert read_wheel(wheel).marker.compiler.startswith("clang ")


def test_a_compiler_too_old_for_psabi_levels_gets_single_flags(project, tmp_path):
    script = f"""case "$*" in *x86-64-v*) echo 'error: bad value' >&2; exit 1;; esac
exec {program("gcc")} "$@" """
    old = fake_program(tmp_path / "bin", "gcc", script)
    wheel = build_one(project, "avx512", env={"CC": old, "CXX": old})
    assert report_of(wheel) == "avx512 optimised"
    assert {"-march=x86-64", "-mfma", "-mavx512vl"} <= set(read_wheel(wheel).marker.flags)


@pytest.mark.parametrize("how", ["in the build", "in CC", "on PATH"])
def test_ccache_never_hands_a_tiers_objects_to_another_build(project, tmp_path, how):
    ccache, gcc = program("ccache"), program("gcc")
    launcher = "ccache " if how == "in the build" else ""
    compile_only = "-O2 -fPIC $INCLUDE -c probe.c"
    write(project, script=f"{launcher}$CC {compile_only}; $CC -shared probe.o -o probe.so")
    env = {"CCACHE_DIR": tmp_path / "ccache", "CC": f"ccache {gcc}" if how == "in CC" else "gcc"}
    if how == "on PATH":
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin" / "gcc").symlink_to(ccache)
        env["PATH"] = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    for tier, job in build(project, "--tier", "baseline,avx2", env=env).items():
        assert report_of(job["wheel"]) == f"{tier} optimised"
    assert any((tmp_path / "ccache").rglob("*R")) == (how != "in the build")


def test_a_wheel_that_the_flags_never_reached_is_an_error(project):
    trial = "echo 'int x;' > conftest.c; $CC -c conftest.c"
    write(project, script=f"{trial}; {program('gcc')} {COMPILE}")
    assert "never reached the compiler of probe.so" in refusal("build", project, "--tier", "avx2")
    assert not any(Path("dist").iterdir())


def test_an_optional_extension_that_failed_is_not_passed_off_as_pure(project):
    write(project, script=f"$CC -include missing.h {COMPILE} || true")
    assert "optional extension" in refusal("build", project, "--tier", "avx2")


def test_objects_of_an_earlier_build_are_not_reused(project):
    (project / "probe.o").write_text("stale")
    script = "test -e probe.o || $CC -O2 -fPIC $INCLUDE -c probe.c; $CC -shared probe.o -o probe.so"
    assert report_of(build_one(write(project, script=script), "avx2")) == "avx2 optimised"
    assert (project / "probe.o").read_text() == "stale"
    assert not (project / "probe.so").exists()


def test_build_requirements_see_no_tier_and_the_build_sees_no_shared_cache(project, tmp_path):
    backend = (project / "pack.py").read_text().replace("probe", "helper")
    seen = tmp_path / "seen by the requirement"
    files = {
        "pyproject.toml": (project / "pyproject.toml").read_text().replace("probe", "helper"),
        "pack.py": backend,
        "build.sh": f"${{CC:-cc}} -dM -E - </dev/null > '{seen}'; env >> '{seen}'",
    }
    make_sdist(tmp_path / "links", "helper", files=files)
    recipe = 'requires = ["helper"]\nenv = { CFLAGS = "-O2 {gcc_flags}" }'
    script = f"$CC {COMPILE}; env > '{tmp_path}/seen by the build'"
    env = {"PIP_FIND_LINKS": tmp_path / "links", "TIERWHEEL_TOKEN": "secret"}
    env |= {"TIERWHEEL_ID_TOKEN": "secret", "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "secret"}
    build_one(write(project, recipe=recipe, script=script), "avx2", env=env)

    assert "__SSE2__" in seen.read_text()
    assert "__AVX2__" not in seen.read_text()
    assert "x86-64-v3" not in seen.read_text()
    lines = (tmp_path / "seen by the build").read_text().splitlines()
    variables = dict(line.partition("=")[::2] for line in lines)
    assert variables["CFLAGS"].startswith("-O2 -march=x86-64-v3 -ffp-contract=off")
    assert Path(variables["PIP_CACHE_DIR"]).is_relative_to(os.environ["TMPDIR"])
    assert "TIERWHEEL_TOKEN" not in variables
    assert "_ID_TOKEN" not in str(variables)


def test_an_older_cpu_gets_an_import_error_in_place_of_a_crash(project, tmp_path):
    with zipfile.ZipFile(build_one(project, "avx2")) as archive:
        archive.extractall(tmp_path)
    code = "import probe; print(probe.square(3))"
    assert run(*emulator("avx2"), sys.executable, "-c", code).stdout == "12.0\n"
    older = run(*emulator("sse4"), sys.executable, "-c", code, check=False)
    assert "ImportError" in older.stderr
    assert "ISA level is lower than required" in older.stderr


def test_a_linker_that_cannot_write_the_isa_note_still_links(project):
    write(project, script=f"$CC -fuse-ld=gold {COMPILE}")
    assert report_of(build_one(project, "avx2")) == "avx2 optimised"


@pytest.mark.skipif(host_tier() == "avx512", reason="needs a CPU without AVX-512")
def test_a_build_that_runs_its_own_tier_code_asks_for_a_capable_host(project):
    (project / "tool.c").write_text('int main() { __asm__("vpxord %zmm1, %zmm1, %zmm1"); }')
    write(project, script="$CC tool.c -o tool; ./tool")
    result = tierwheel("build", project, "--tier", "avx512", check=False)
    assert result.returncode == 1
    assert result.stderr.endswith("Build that tier on a host that can run it\n")


def test_a_violation_is_refused_until_waived_and_the_waiver_compiles_nothing(project):
    write(project, script=f"$CC -mavx2 {COMPILE}")
    assert "violates baseline" in refusal("build", project, "--tier", "baseline")
    assert not any(Path("dist").iterdir())

    by_flag = build(project, "--tier", "baseline", "--waive", "probe.so=by flag")["baseline"]
    assert by_flag["status"] == "cached"
    assert read_wheel(Path(by_flag["wheel"])).marker.audit.waivers[0].reason == "by flag"
    write(project, recipe='waivers = { "probe.so" = "by recipe" }')
    by_recipe = build(project, "--tier", "baseline")["baseline"]
    assert by_recipe["status"] == "cached"
    assert read_wheel(Path(by_recipe["wheel"])).marker.audit.waivers[0].reason == "by recipe"


def test_steps_that_lose_the_flags_get_a_warning(project):
    include = "$(python -c 'import sysconfig; print(sysconfig.get_path(\"include\"))')"
    compiling = f"{program('gcc')} {COMPILE}".replace("$INCLUDE", f"-I{include}")
    recipe = f"steps = ['echo {{gcc_flags}}', '''{compiling} ''', 'python pack.py dist']"
    result = tierwheel("build", write(project, recipe=recipe), "--tier", "avx2")
    assert "the flags changed nothing" in result.stderr


def test_a_workspace_with_spaces_in_its_path_still_gets_the_flags(project, tmp_path):
    (tmp_path / "large disk").mkdir()
    write(project, script=f"$CC {COMPILE}")
    wheel = build_one(project, "avx2", env={"TMPDIR": tmp_path / "large disk"})
    assert report_of(wheel) == "avx2 optimised"
