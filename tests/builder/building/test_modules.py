"""`build --module`: some modules are rebuilt, and all else is the stock wheel's."""

import json
import sys
import zipfile
from pathlib import Path

import pytest

from builder.elf import read_elf
from tests.builder.building.harness import (
    binaries_of,
    build,
    build_one,
    copy_project,
    pack_sdist,
    retagged,
    write,
)
from tests.support.cpus import needs_tier
from tests.support.downloads import wheelhouse
from tests.support.programs import make_environment, needs_x86_64, program, refusal, run, tierwheel
from tests.support.wheels import sha256_of
from tierwheel.wheels.reader import read_wheel

pytestmark = [pytest.mark.slow, needs_x86_64, needs_tier("avx2")]

# A file this long is no question to the compiler, so a survey does not compile it.
PADDING = f"/* {'-' * 1000} */\n"
COLD = f"{PADDING}int cold(void) {{ return 1; }}\n"
HOT = "-O2 -fPIC $INCLUDE -c probe.c\n"
SCRIPT = f"$CC {HOT}$CC -shared probe.o -o probe.so\n"
PIN = ("probe==1.0", "--module", "probe.*")


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Publishes a project's sdist, and a stock wheel that plain pip has made of it."""
    links = tmp_path / "links"
    monkeypatch.setenv("PIP_FIND_LINKS", str(links), prepend=" ")

    def publish(project, repair=False, **env):
        with (project / "probe.c").open("a") as source:
            source.write(PADDING)
        if not (project / "PKG-INFO").exists():
            (project / "PKG-INFO").write_text("Metadata-Version: 2.1\nName: probe\nVersion: 1.0\n")
        sdist = pack_sdist(project, links)
        pip = [sys.executable, "-m", "pip", "wheel", "--no-cache-dir", "--no-deps", "-w", "made"]
        run(*pip, sdist, env={"CC": "cc", **env})
        [wheel] = Path("made").iterdir()
        if repair:
            tools = {"PATH": f"{Path(program('patchelf')).parent}:/usr/bin:/bin", **env}
            run(sys.executable, "-m", "auditwheel", "repair", "-w", "whole", wheel, env=tools)
            [wheel] = Path("whole").iterdir()
        return retagged(wheel, links)

    return publish


def members_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        files = (name for name in archive.namelist() if not name.endswith("/"))
        return {name: archive.read(name) for name in files}


def changed_in(wheel, stock):
    ours, theirs = members_of(wheel), members_of(stock)
    differing = {name for name in ours | theirs if ours.get(name) != theirs.get(name)}
    return {name for name in differing if ".dist-info/" not in name}


def answer_of(wheel, code, *emulator):
    python = make_environment(Path("host").absolute())
    run(sys.executable, "-m", "pip", "--python", python, "install", "--force-reinstall", wheel)
    return run(*emulator, python, "-c", f"import probe; print({code})").stdout.strip()


def test_only_the_chosen_module_is_compiled_and_one_survey_serves_each_tier(
    project, release, tmp_path
):
    (project / "cold.c").write_text(f"#ifndef STOCK\n#error compiled\n#endif\n{COLD}")
    (project / "part.c").write_text(f"{PADDING}int part(void) {{ return 2; }}\n")
    script = (
        f"echo >> {tmp_path}/runs\n$CC $STOCK -fPIC -c cold.c; $CC -shared cold.o -o libcold.so\n"
        f"$CC -fPIC -c part.c; mkdir lib; ar rcs lib/libpart.a part.o; rm part.o\n$CC {HOT}"
        "$CC -shared probe.o -Wl,-u,part -Llib -lpart -o probe.so"
    )
    stock = release(write(project, script=script), STOCK="-DSTOCK")
    jobs = build(*PIN, "--multi")

    assert (tmp_path / "runs").read_text() == "\n\n"  # Stock's build, and the survey.
    assert changed_in(jobs["baseline"]["wheel"], stock) == set()
    for tier in ("avx2", "avx512"):
        assert changed_in(jobs[tier]["wheel"], stock) == {"probe.so"}
        assert f"compiled for {tier}".encode() in binaries_of(jobs[tier]["wheel"])["probe.so"]
    markers = {tier: read_wheel(Path(job["wheel"])).marker for tier, job in jobs.items()}
    assert {tier: marker.rebuilt for tier, marker in markers.items()} == {
        "baseline": (),
        **dict.fromkeys(("avx2", "avx512", "multi"), ("probe.so",)),
    }
    assert {marker.stock.sha256 for marker in markers.values()} == {sha256_of(stock)}
    multi = jobs["multi"]["wheel"]
    tierwheel("compare", multi)
    assert "for avx" in answer_of(multi, "probe.report()")
    old_cpu = [program("qemu-x86_64"), "-cpu", "Nehalem"]
    assert "for baseline" in answer_of(multi, "probe.report()", *old_cpu)


def test_with_no_cache_the_survey_is_made_again_and_once(project, release, tmp_path):
    release(write(project, script=f"echo >> {tmp_path}/runs\n{SCRIPT.replace('-c ', '$HID -c ')}"))
    build_one(PIN[0], "avx2", *PIN[1:])
    jobs = build(*PIN, "--tier", "sse4,avx2", "--no-cache", env={"HID": "-Wa,--defsym,seen_now=1"})
    assert (tmp_path / "runs").read_text() == "\n" * 3  # Stock's build, and two surveys.
    assert all(b"seen_now" in binaries_of(job["wheel"])["probe.so"] for job in jobs.values())


@pytest.mark.parametrize("backend", ["setuptools", "cmake", "meson"])
def test_each_backend_gives_up_its_commands(backend, backends, release, tmp_path):
    program("ninja")
    project = copy_project(backend, tmp_path / "project")
    for file in project.iterdir():
        file.write_text(file.read_text().replace("-march=native", "-Wall"))
    stock = release(project)
    train = ("--train", "python -c 'import probe; probe.square(2)'")
    wheel = build_one("probe==1.0", "avx2", "--module", "probe.*", *train)
    [module] = changed_in(wheel, stock)
    assert b"compiled for avx2" in binaries_of(wheel)[module]
    assert read_wheel(wheel).marker.trained_on == "avx2"


def test_a_build_that_runs_its_own_code_is_surveyed_for_real(project, release):
    (project / "cold.c").write_text(COLD)
    (project / "tool.c").write_text("int cold(void); int main(void) { return !cold(); }")
    stock = release(write(project, script=f"$CC -c cold.c; $CC tool.c cold.o; ./a.out\n{SCRIPT}"))
    assert changed_in(build_one(PIN[0], "avx2", *PIN[1:]), stock) == {"probe.so"}


def test_an_object_that_the_build_edits_is_never_replaced_by_an_empty_one(project, release):
    (project / "cold.c").write_text(
        COLD.replace("int cold", "__attribute__((constructor)) static int cold")
    )
    script = f"$CC -fPIC -c cold.c; ld -r cold.o -o edited.o\n{SCRIPT.rstrip()} edited.o"
    release(write(project, script=script))
    assert "probe.so" in refusal("build", *PIN, "--tier", "avx2")


def test_the_sanitizer_sees_a_file_that_is_compiled_and_linked_in_one_call(project):
    test = "python -c 'import ctypes, probe; ctypes.CDLL(probe.__file__).next(2**31 - 1)'"
    with (project / "probe.c").open("a") as source:
        source.write("int next(int number) { return number + 1; }\n")
    options = ["--tier", "baseline", "--assume-no-overflow", "--test", test]
    assert "probe.c:14" in refusal("build", project, *options)


def test_it_is_made_by_stocks_cython_though_another_is_at_hand(release, tmp_path, monkeypatch):
    old, new = wheelhouse("setuptools", "cython==3.1.4"), wheelhouse("cython>=3.2")
    project = copy_project("cython", tmp_path / "project")
    stock = release(project, PIP_FIND_LINKS=old)
    for name in ("cyprobe.c", "other.c"):
        (project / name).write_text("/* Generated by Cython 0.29.32 */\n#error stale\n")
    setup = (project / "setup.py").read_text()
    (project / "setup.py").write_text(setup.replace("cythonize([", 'cythonize(["other.pyx", '))
    pack_sdist(project, stock.parent)
    monkeypatch.setenv("PIP_FIND_LINKS", f"{old} {new} {stock.parent}")
    [module] = binaries_of(build_one("probe==1.0", "avx2", "--module", "cyprobe.*")).values()
    assert b"_cython_3_1_4" in module
    assert b"compiled for avx2" in module


@pytest.mark.parametrize(
    ("optional", "lost"),
    [
        ("int decode_more(void) { return 1; }", "decode_more"),
        ('#define MORE {"more", square, METH_O},', "probe.more"),
    ],
)
def test_a_module_that_loses_a_feature_is_refused(project, release, optional, lost):
    source = (project / "probe.c").read_text().replace("{0}", "MORE {0}")
    prelude = f"#ifdef STOCK\n{optional}\n#endif\n#ifndef MORE\n#define MORE\n#endif\n"
    (project / "probe.c").write_text(prelude + source)
    release(write(project, script=SCRIPT.replace("-c ", "$STOCK -c ")), STOCK="-DSTOCK")
    assert lost in refusal("build", *PIN, "--tier", "avx2")
    assert not any(Path("dist").iterdir())


def test_it_links_the_library_that_stock_carries_beside_it(project, release):
    (project / "cold.c").write_text(COLD)
    with (project / "probe.c").open("a") as source:
        source.write("int cold(void); int warm(void) { return cold(); }\n")
    script = (
        f"$CC -fPIC -c cold.c; $CC -shared cold.o -Wl,-soname,libcold.so -o libcold.so\n$CC {HOT}"
    )
    script += "$CC -shared probe.o -L. -Wl,--as-needed -lcold '-Wl,-rpath,$ORIGIN' -o probe.so"
    release(write(project, script=script))
    wheel = build_one(PIN[0], "avx2", *PIN[1:])
    assert answer_of(wheel, "__import__('ctypes').CDLL(probe.__file__).warm()") == "1"
    Path("probe.so").write_bytes(binaries_of(wheel)["probe.so"])
    assert read_elf(Path("probe.so")).search_path == ("$ORIGIN",)


def test_a_library_that_cannot_be_fetched_is_named_before_anything_is_compiled(
    project, release, tmp_path
):
    (tmp_path / "rare.c").write_text("int rare;")
    run("cc", "-shared", "rare.c", "-Wl,-soname,librare.so.1", "-o", "librare.so.1")
    link = f"-Wl,--no-as-needed {tmp_path}/librare.so.1; echo >> {tmp_path}/runs"
    write(project, script=f"{SCRIPT.rstrip()} {link}")
    release(project, repair=True, LD_LIBRARY_PATH=tmp_path)
    assert "librare" in refusal("build", *PIN)
    assert (tmp_path / "runs").read_text() == "\n"


def test_a_pattern_or_a_source_with_no_stock_module_is_refused(project, release):
    assert "--module" in refusal("build", project, "--module", "probe.*")
    release(write(project, script=SCRIPT))
    assert "probe.so" in refusal("build", "probe==1.0", "--module", "prove.*")


ADDING = """
static PyObject *square(PyObject *self, PyObject *number) {
    int value = PyLong_AsLong(number);
    return PyBool_FromLong(value + 1 > value && value * value);
}
"""


def test_no_overflow_is_assumed_only_where_the_work_shows_none(backends, release, tmp_path):
    project = copy_project("setuptools", tmp_path / "project")
    source = (project / "probe.c").read_text()
    start, end = source.index("static PyObject *square"), source.index("static PyMethodDef")
    (project / "probe.c").write_text(source[:start] + ADDING + source[end:])
    (project / "setup.py").write_text(
        (project / "setup.py").read_text().replace("-march=native", "-Wall")
    )
    release(project)
    options = ["build", *PIN, "--tier", "avx2", "--assume-no-overflow"]
    largest = "probe.square(2**31 - 1)"

    refusal(*options, exit_code=2)
    assert "probe.c:" in refusal(
        *options, "--test", "python -c 'import probe; probe.square(99999)'"
    )
    assert not any(Path("dist").iterdir())
    assert answer_of(build_one(PIN[0], "avx2", *PIN[1:]), largest) == "False"

    done = tierwheel(*options, "--json", "--test", "python -c 'import probe; probe.square(9)'")
    wheel = Path(json.loads(done.stdout)[0]["wheel"])
    assert read_wheel(wheel).marker.assume_no_overflow
    assert answer_of(wheel, largest) == "True"  # The compiler took the check for needless.


@pytest.mark.parametrize(
    ("body", "is_refused"),
    [
        ("assert 'avx2' not in probe.report()", True),
        ("'avx2' in probe.report() and pytest.skip('no codec')", True),
        ("assert False", False),
    ],
)
def test_only_a_test_that_stock_passes_stops_the_build(
    project, release, tmp_path, monkeypatch, body, is_refused
):
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheelhouse("pytest")), prepend=" ")
    (project / "test_it.py").write_text(f"import probe, pytest\ndef test_its_own(): {body}\n")
    release(write(project, script=SCRIPT))
    recipe = 'source = "probe==1.0"\nmodules = ["probe.*"]\npackage-tests = "test_it.py"'
    result = tierwheel("build", write(tmp_path, recipe=recipe), "--tier", "avx2", check=False)
    assert (result.returncode, "test_its_own" in result.stderr) == (is_refused, is_refused)
    assert any(Path("dist").iterdir()) != is_refused
