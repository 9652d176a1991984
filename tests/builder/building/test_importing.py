"""A wheel is withheld if one of its modules cannot be imported, and could be without us."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from builder.building.portability.contents import modules_in
from tests.builder.building.harness import COMPILE, build, pack_sdist, write
from tests.support.cpus import host_tier
from tests.support.programs import needs_x86_64, program, refusal, run, tierwheel
from tests.support.wheels import make_wheel

pytestmark = needs_x86_64
NO_REPAIR = 'platform-tag = "linux_x86_64"\n'


def on_import(project, statement, recipe=""):
    """Its module runs a C statement as it is imported."""
    source = project / "probe.c"
    start = "PyMODINIT_FUNC PyInit_probe(void) {"
    source.write_text(source.read_text().replace(start, f"{start}\n{statement}\n"))
    return write(project, recipe=NO_REPAIR + recipe)


def outcomes(*arguments, **options):
    result = tierwheel("build", *arguments, "--json", check=False, **options)
    return {job["tier"]: job for job in json.loads(result.stdout)}, result.stderr


def test_modules_are_told_from_libraries(tmp_path):
    files = {
        "a/_fast.cpython-311-x86_64-linux-gnu.so": b"\x7fELF",
        "a/b/__init__.abi3.so": b"\x7fELF",
        "a/bare.so": b"\x7fELF PyInit_bare",
        "a/win.cp311-win_amd64.pyd": b"MZ".ljust(60) + b"\x40\0\0\0PE\0\0",
        "demo-1.0.data/platlib/top.abi3.so": b"\x7fELF",
        "demo-1.0.data/data/kept.abi3.so": b"\x7fELF",
        "a/libhelper.so": b"\x7fELF",
        "demo.libs/libz-0123abcd.so": b"\x7fELF",
    }
    found = modules_in(make_wheel(tmp_path, files=files))
    assert sorted(found) == ["a._fast", "a.b", "a.bare", "a.win", "top"]
    assert found["top"] == "top.abi3.so"


@pytest.mark.slow
def test_a_symbol_that_our_flags_lose_is_found_in_a_tier_that_cannot_run_too(project):
    statement = "#ifdef LOSE\n{ void helper(void); helper(); }\n#endif"
    on_import(project, statement, 'flags = ["-DLOSE"]')
    jobs, _ = outcomes(project, "--tier", "baseline,avx512")
    assert [job["status"] for job in jobs.values()] == ["failed", "failed"]
    assert all("undefined symbol: helper" in job["error"] for job in jobs.values())
    assert "--allow-import-failure" in jobs["baseline"]["error"]
    assert "exit code" not in jobs["baseline"]["error"], "the plain build must have worked"
    assert not any(Path("dist").iterdir())
    allowed = build(project, "--tier", "baseline", "--allow-import-failure")["baseline"]
    assert (allowed["status"], allowed["imported"]) == ("cached", None)


@pytest.mark.slow
def test_a_crash_withholds_the_tiers_that_could_not_be_tried_too(project):
    on_import(project, "#ifdef CRASH\nabort();\n#endif", 'env.CFLAGS = "-DCRASH"')
    jobs, _ = outcomes(write(project, script=f"$CC $CFLAGS {COMPILE}"), "--tier", "baseline,avx512")
    assert "SIGABRT" in jobs["baseline"]["error"]
    assert jobs["avx512"]["status"] == "failed"
    assert not any(Path("dist").iterdir())


@pytest.mark.slow
def test_a_module_that_no_build_can_import_here_is_not_held_against_ours(project):
    on_import(project, 'PyErr_SetString(PyExc_ImportError, "no GPU"); return NULL;')
    for status in ("built", "cached"):
        jobs, messages = outcomes(project, "--tier", "baseline")
        assert (jobs["baseline"]["status"], jobs["baseline"]["imported"]) == (status, False)
        assert "no GPU" in messages
    assert "compiling" not in messages


@pytest.mark.slow
def test_dependencies_are_installed_if_the_import_needs_them(project, tmp_path):
    on_import(project, 'if (!PyImport_ImportModule("needed")) return NULL;')
    backend = project / "pack.py"
    backend.write_text(backend.read_text().replace("1.0\\n", "1.0\\nRequires-Dist: needed\\n", 1))
    jobs, messages = outcomes(project, "--tier", "baseline")
    assert (jobs["baseline"]["status"], jobs["baseline"]["imported"]) == ("built", False)
    assert "dependencies" in messages

    make_wheel(tmp_path, "needed", files={"needed.py": ""})
    assert build(project, "--tier", "baseline", env={"PIP_FIND_LINKS": tmp_path})["baseline"][
        "imported"
    ]


@pytest.mark.slow
def test_the_stock_wheel_spares_a_plain_build(project, tmp_path):
    on_import(project, "#ifndef STOCK\nabort();\n#endif")
    (project / "tierwheel.toml").unlink()
    pack_sdist(project, links := tmp_path / "links")
    stock = write(shutil.copytree(project, tmp_path / "stock"), script=f"cc -DSTOCK {COMPILE}")
    run(sys.executable, "-c", f"import pack; pack.build_wheel('{links}')", cwd=stock)
    jobs, messages = outcomes("probe==1.0", "--tier", "baseline", env={"PIP_FIND_LINKS": links})
    assert "stock" in jobs["baseline"]["error"]
    assert "plain build" not in messages


@pytest.mark.slow
def test_fast_math_that_gets_past_the_wrapper_and_into_the_process_is_refused(project):
    gcc = program("gcc")
    flush = f"$(case '{{gcc_flags}}' in *fast-math*) {gcc} -print-file-name=crtfastmath.o;; esac)"
    include = "-I$(python -c \"import sysconfig as s; print(s.get_path('include'))\")"
    steps = [f"{gcc} {flush} {COMPILE.replace('$INCLUDE', include)}", "python pack.py dist"]
    write(project, recipe=f'{NO_REPAIR}flags = ["-ffast-math"]\nsteps = {json.dumps(steps)}')
    assert "subnormal" in refusal("build", project, "--tier", "baseline")


@pytest.mark.slow
def test_each_tier_that_this_cpu_runs_is_imported(project):
    jobs = build(write(project, recipe=NO_REPAIR), "--tier", "baseline,avx512")
    assert [job["imported"] for job in jobs.values()] == [True, host_tier() == "avx512"]
