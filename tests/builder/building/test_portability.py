"""Wheels that work away from the machine that built them."""

import sys
import zipfile
from pathlib import Path

import pytest
from wheel.wheelfile import WheelFile

from tests.builder.building.harness import (
    COMPILE,
    binaries_of,
    build,
    build_one,
    search_paths_of,
    write,
)
from tests.support.programs import needs_x86_64, refusal, run

pytestmark = [pytest.mark.slow, needs_x86_64]
# glibc 2.25 added it.
NEWER_SYMBOL = (
    "int getentropy(void *, unsigned long); int newer(void *p) { return getentropy(p, 1); }"
)
HELPER = "mkdir lib; echo 'int helper;' > helper.c; $CC -shared helper.c -o lib/libhelper.so\n"
LINK_HELPER = f"$CC {COMPILE} -Llib -Wl,--no-as-needed -lhelper"


def test_all_tiers_carry_the_tag_of_the_most_demanding(project):
    (project / "newer.c").write_text(f"#ifdef __AVX2__\n{NEWER_SYMBOL}\n#endif\n")
    jobs = build(write(project, script=f"$CC newer.c {COMPILE}"), "--tier", "baseline,avx2")
    for job in jobs.values():
        assert job["wheel"].endswith("-manylinux_2_26_x86_64.whl")
        with WheelFile(job["wheel"]) as archive:
            lines = archive.read("probe-1.0.dist-info/WHEEL").decode().splitlines()
        assert [line[-22:] for line in lines if "Tag" in line] == ["-manylinux_2_26_x86_64"]


def test_a_tag_that_would_be_untrue_is_refused_with_the_reason(project):
    # These need GCC_3.0 and GLIBCXX_3.4, which every host has.
    older = "void _Unwind_Resume(), _ZdlPv(); void older() { _ZdlPv(); _Unwind_Resume(); }"
    (project / "newer.c").write_text(NEWER_SYMBOL + older)
    write(
        project,
        script=f"$CC newer.c {COMPILE} -lstdc++",
        recipe='platform-tag = "manylinux2014_x86_64"',
    )
    message = refusal("build", project, "--tier", "avx2")
    assert "cannot honestly carry manylinux2014_x86_64: probe.so needs GLIBC_2.25. " in message
    assert message.endswith("or build with --glibc 2.17")

    write(project, recipe='platform-tag = "manylinux_2_28_x86_64"')
    job = build(project, "--tier", "avx2")["avx2"]
    assert job["status"] == "cached"
    assert job["wheel"].endswith("-manylinux_2_28_x86_64.whl")


def test_a_library_is_copied_in_and_found_relative_to_the_wheel(project, tmp_path):
    wheel = build_one(
        write(project, script=f"{HELPER}{LINK_HELPER} -Wl,-rpath,$PWD/lib"), "baseline"
    )
    assert search_paths_of(binaries_of(wheel)["probe.so"]) == ["$ORIGIN/probe.libs"]
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    assert run(sys.executable, "-c", "import probe; print(probe.square(2))").stdout == "6.0\n"


@pytest.mark.parametrize(
    ("given", "kept"), [("/opt/builder", []), ("/opt/builder:$ORIGIN", ["$ORIGIN"])]
)
def test_no_path_of_the_build_machine_is_left(project, given, kept):
    wheel = build_one(write(project, script=f"$CC -g {COMPILE} '-Wl,-rpath,{given}'"), "baseline")
    content = binaries_of(wheel)["probe.so"]
    assert search_paths_of(content) == kept
    assert b"/opt/builder" not in content
    assert b"tierwheel-" not in content


def test_a_failed_repair_does_not_cost_the_compilation(project, tmp_path):
    write(project, script=f"{HELPER}{LINK_HELPER}; echo once >> '{tmp_path}/runs'")
    assert "making the wheel portable failed" in refusal("build", project, "--tier", "baseline")
    assert not any(Path("dist").iterdir())

    wheel = build_one(write(project, recipe='repair-exclude = ["libhelper.so"]'), "baseline")
    assert list(binaries_of(wheel)) == ["probe.so"]
    assert (tmp_path / "runs").read_text() == "once\n"


def test_a_bare_linux_tag_copies_nothing_in_and_still_loses_the_runpath(project):
    script = f"{HELPER}{LINK_HELPER} -Wl,-rpath,$PWD/lib"
    wheel = build_one(write(project, script=script, recipe='platform-tag = "linux_x86_64"'), "avx2")
    assert wheel.name.endswith("-linux_x86_64.whl")
    assert [search_paths_of(content) for content in binaries_of(wheel).values()] == [[]]
