"""Builds with --glibc. The channel cannot be reached, so each also shows that a cache suffices."""

import json
import os
import shutil
import socket
import sys
import tempfile
import zipfile
from importlib.resources import files
from pathlib import Path

import pytest

from builder.elf import read_elf
from builder.toolchain.runtimes import adapt_libraries
from tests.builder.building.channels import lend_toolchain
from tests.builder.building.harness import (
    COMPILE,
    binaries_of,
    build,
    build_one,
    copy_project,
    report_of,
    search_paths_of,
    write,
)
from tests.builder.building.test_backends import TOOLS
from tests.builder.multi.packages import LIBRARY, compiled
from tests.support.programs import needs_x86_64, program, refusal, run, tierwheel
from tierwheel.wheels.reader import read_wheel

pytestmark = [pytest.mark.slow, needs_x86_64]

# Streams, exceptions and threads each need a libstdc++ or a glibc that an old host lacks.
MODERN = """
#include <sstream>
#include <stdexcept>
#include <thread>
extern "C" int modern(void) {
    std::ostringstream text;
    int sum = 0;
    std::thread([&] { text << 4.5; }).join();
    #pragma omp parallel for reduction(+: sum) num_threads(2)
    for (int i = 0; i < 10; i++) sum += i;
    try { return std::stoi("none"); } catch (std::invalid_argument &) {}
    return sum + text.str().size();
}
"""
CALL_MODERN = "import ctypes, probe; assert ctypes.CDLL(probe.__file__).modern() == 48"
WITH_MODERN = f"$CXX -fPIC -fopenmp -c modern.cpp; $CC modern.o {COMPILE} -fopenmp -lstdc++"


@pytest.fixture(autouse=True)
def no_channel(monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("TIERWHEEL_CHANNEL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        yield


@pytest.fixture
def cache(tmp_path):
    lend_toolchain(tmp_path / "cache", "2.28")
    return tmp_path / "cache"


def under_old_loader(toolchain, wheel, code, **options):
    """As on a host with glibc 2.28 and no libstdc++. The fetched Python asks for no more."""
    (system,) = toolchain.compilers.folder.glob("*/sysroot/lib64")
    folder = Path(tempfile.mkdtemp())
    shutil.unpack_archive(wheel, folder, "zip")
    (folder / "libgcc_s.so.1").symlink_to(toolchain.compilers.folder / "lib" / "libgcc_s.so.1")
    loader = [system / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path"]
    python = toolchain.interpreter.executable
    return run(*loader, f"{system}:{folder}", python, "-c", code, cwd=folder, **options)


def licences_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        parts = (name.partition("/licenses/conda-forge/") for name in archive.namelist())
        return {name: archive.read(top + _ + name) for top, _, name in parts if name}


def test_a_fetched_python_loads_the_wheel_on_a_real_old_glibc(project, cache):
    toolchain = lend_toolchain(cache, "2.28", python="3.14")
    if not toolchain.python:
        pytest.skip("this host has Python 3.14 itself")
    (project / "modern.cpp").write_text(MODERN)
    write(project, script=WITH_MODERN)
    options = ["--glibc", "2.28", "--python", "3.14", "--test", f"python -c '{CALL_MODERN}'"]
    wheel = build_one(project, "baseline", *options)

    assert "-cp314-cp314-manylinux" in wheel.name
    under_old_loader(toolchain, wheel, CALL_MODERN)
    recorded = read_wheel(wheel).marker.toolchain
    for package in ("gcc_impl_linux-64-14.", "sysroot_linux-64-2.28-", "python-3.14."):
        assert any(name.startswith(package) for name in recorded)
    assert any(name.startswith("probe.libs/libgomp-") for name in binaries_of(wheel))
    assert any(name.startswith("libgomp/") for name in licences_in(wheel))
    exported = run(program("nm"), "-DC", "--defined-only", unpacked(wheel) / "probe.so").stdout
    assert "std::locale" not in exported

    python = toolchain.interpreter.executable
    (project / "modern.cpp").write_text("#include <dlfcn.h>\nvoid *modern = dlopen(0, 1);")
    for_this_host = build_one(project, "baseline", "--python", python, "-o", "plain")
    if "manylinux_2_34" in for_this_host.name:
        refused = under_old_loader(toolchain, for_this_host, "import probe", check=False)
        assert "GLIBC_2.34' not found" in refused.stderr


@pytest.mark.usefixtures("cache")
def test_the_fetched_ar_can_index_objects_that_were_made_for_lto(project):
    (project / "helper.c").write_text("int helper(void) { return 42; }")
    (project / "user.c").write_text("int helper(void); int use(void) { return helper(); }")
    script = f"$CC -fPIC -c helper.c; ar rcs libh.a helper.o; $CC user.c {COMPILE} libh.a"
    write(project, script=script, recipe='glibc = "2.28"\nflags = ["-flto"]')
    code = "import ctypes; print(ctypes.CDLL('./probe.so').use())"
    folder = unpacked(build_one(project, "baseline"))
    assert run(sys.executable, "-c", code, cwd=folder).stdout == "42\n"


def unpacked(wheel):
    shutil.unpack_archive(wheel, folder := Path(tempfile.mkdtemp()), "zip")
    return folder


def test_auditwheel_agrees_with_the_oldest_tag_for_cxx_openmp_and_fortran(project, cache):
    lend_toolchain(cache, "2.17")
    (project / "modern.cpp").write_text(MODERN)
    (project / "say.f90").write_text("subroutine say() bind(c)\n  print *, 42\nend subroutine\n")
    script = f"$FC -fPIC -c say.f90; {WITH_MODERN} say.o -lgfortran"
    call = f"python -c '{CALL_MODERN}; ctypes.CDLL(probe.__file__).say()'"
    wheel = build_one(write(project, script=script, recipe="glibc = 2.17"), "avx2", "--test", call)

    assert "manylinux_2_17_x86_64" in wheel.name
    shown = run(sys.executable, "-m", "auditwheel", "show", "--disable-isa-ext-check", wheel)
    assert 'platform tag: "manylinux_2_17_x86_64"' in " ".join(shown.stdout.split())
    assert any(name.startswith("probe.libs/libgfortran-") for name in binaries_of(wheel))


@pytest.mark.usefixtures("backends", "cache")
@pytest.mark.parametrize("backend", [*(name for name in TOOLS if name != "cython"), "bazel"])
def test_every_backend_builds_its_tier_with_the_fetched_compiler(backend, tmp_path, monkeypatch):
    for tool in TOOLS.get(backend, [backend]):
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(program(tool)).parent}")
    wheel = build_one(copy_project(backend, tmp_path / "project"), "avx2", "--glibc", "2.28")
    assert report_of(wheel).startswith("avx2 optimised")
    (binary,) = binaries_of(wheel).values()
    assert b"conda-forge gcc 14" in binary
    assert not search_paths_of(binary)


def test_libraries_are_copied_in_with_licences_and_the_same_bytes_come_from_another_cache(
    project, cache
):
    """Lerc is C++, uses SSE3, and needs a newer libstdc++ than RHEL 8 has."""
    toolchain = lend_toolchain(cache, "2.28", ("lerc", "zlib"), "3.14")
    (project / "use.c").write_text(
        "#include <Lerc_c_api.h>\n#include <zlib.h>\n"
        "int use(void) { unsigned size = 0; char data[4] = {1, 2, 3, 4};\n"
        "  lerc_computeCompressedSize(data, 1, 1, 2, 2, 1, 0, 0, 0, &size);\n"
        "  return size && zlibVersion()[0] == '1'; }\n"
    )
    script = f"$CC -g use.c {COMPILE} $({program('pkg-config')} --cflags --libs Lerc zlib)\n"
    script += "echo 'int use(); int main() { return !use(); }' > tool.c\n"
    script += "$CC tool.c use.c -lLerc -lz -o tool; ./tool"
    write(
        project,
        script=script,
        recipe='glibc = "2.28"\nlibraries = ["lerc", "zlib"]\npython = "3.14"',
    )
    message = refusal("build", project, "--tier", "baseline")
    assert "needs sse3" in message
    assert "was copied in" in message
    wheel = build_one(project, "sse4")

    copied = {Path(name).name.partition("-")[0] for name in binaries_of(wheel)}
    assert copied == {"probe.so", "libLerc", "libstdc++", "libz"}
    use = "import ctypes, probe; assert ctypes.CDLL(probe.__file__).use() == 1"
    if toolchain.python:
        under_old_loader(toolchain, wheel, use)
    beside_the_hosts = "import ctypes; ctypes.CDLL('libstdc++.so.6', ctypes.RTLD_GLOBAL); "
    run(toolchain.interpreter.executable, "-c", beside_the_hosts + use, cwd=unpacked(wheel))
    licences = licences_in(wheel)
    assert b"Apache License" in licences["lerc/LICENSE"]
    assert b": GPL-3.0-only WITH GCC-exception-3.1" in licences["NOTICE"]

    with tempfile.TemporaryDirectory(dir=toolchain.compilers.folder.parent.parent) as moved:
        for prefix in filter(None, (*toolchain.prefixes, toolchain.python)):
            copy = Path(moved, "toolchains", prefix.folder.name)
            shutil.copytree(prefix.folder, copy, symlinks=True, copy_function=os.link)
        again = build_one(project, "sse4", "--cache-dir", moved, "-o", "again")
    assert again.read_bytes() == wheel.read_bytes()


def test_of_what_manylinux_leaves_to_the_host_only_the_system_and_the_display_stay(tmp_path):
    policies = json.loads((files("auditwheel.policy") / "manylinux-policy.json").read_text())
    [allowed] = (p["lib_whitelist"] for p in policies if p["name"] == "manylinux_2_28")
    system = ("c", "m", "mvec", "anl", "dl", "rt", "nsl", "util", "pthread", "resolv", "gcc_s")
    display = ("X11", "Xext", "Xrender", "ICE", "SM", "GL")
    names = [name for name in allowed if name[3:].partition(".so")[0] not in system + display]
    needs = {name: compiled(LIBRARY, "baseline", f"-Wl,-soname,{name}") for name in names}
    (folder := tmp_path / "lib").mkdir()
    for name, content in needs.items():
        (folder / name).write_bytes(content)
    (folder / "libglib-2.0.so").symlink_to("libglib-2.0.so.0")
    user = folder / "libuser.so"
    user.write_bytes(compiled(LIBRARY, "baseline", "-Wl,--no-as-needed", needs=needs))
    adapt_libraries(tmp_path, Path(program("strip")))

    needed = set(read_elf(user).needed) - {"libc.so.6"}
    assert len(needed) == len(names)
    assert not needed & set(allowed)
    assert all((folder / name).exists() for name in (*needed, "libglib-2.0.so"))


@pytest.mark.usefixtures("cache")
def test_the_hosts_own_compiler_and_folders_are_passed_over(project, monkeypatch):
    monkeypatch.setenv("CC", "/no/such/compiler")
    (project / "open.c").write_text(
        "#include <dlfcn.h>\n_Static_assert(__GLIBC_MINOR__ == 28);\n"
        "void *opened(void) { return dlopen(0, 1); }"
    )
    folders = "-I/usr/include -I /usr/include/x86_64-linux-gnu -L/usr/lib/x86_64-linux-gnu"
    script = f"gcc {folders} open.c {COMPILE} -ldl -fprofile-generate"
    job = build(write(project, script=script), "--tier", "baseline", "--glibc", "2.28")["baseline"]
    assert b"GLIBC_2.34" not in binaries_of(job["wheel"])["probe.so"]
    assert b".gcda" in binaries_of(job["wheel"])["probe.so"]

    write(project, script=f"$CC -include zlib.h {COMPILE}")
    failed = tierwheel("build", project, "--tier", "baseline", "--glibc", "2.28", check=False)
    assert "to 'libraries'" in failed.stderr.splitlines()[-1]


@pytest.mark.usefixtures("cache")
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("/usr/bin/gcc -shared -fPIC new.c -o new.so; $CC", "new.so needs GLIBC_2.30"),
        ("/usr/bin/gcc -c -fPIC new.c; $CC new.o", "probe.so needs gettid"),
    ],
)
def test_code_from_the_hosts_compiler_that_needs_more_is_refused(project, script, cause):
    (project / "new.c").write_text("int gettid(void); int thread(void) { return gettid(); }")
    write(project, script=f"{script} {COMPILE}")
    message = refusal("build", project, "--tier", "baseline", "--glibc", "2.28")
    assert f"would not load on glibc 2.28: {cause}. " in message
    assert not any(Path("dist").iterdir())


@pytest.mark.usefixtures("cache")
def test_a_static_libstdcxx_does_not_excuse_code_above_the_tier(project):
    (project / "wide.cpp").write_text(
        "#include <sstream>\nstd::string wide(int number) { std::ostringstream text;\n"
        '  asm volatile("vpaddd %ymm0, %ymm0, %ymm0"); text << number; return text.str(); }'
    )
    write(project, script=f"$CXX -fPIC -c wide.cpp; $CC wide.o {COMPILE} -lstdc++")
    message = refusal("build", project, "--tier", "baseline", "--glibc", "2.28")
    assert "violates baseline: probe.so needs avx2" in message


@pytest.mark.skipif(not Path("/usr/bin/python3-config").exists(), reason="no system Python.h")
@pytest.mark.usefixtures("cache")
def test_the_systems_own_python_can_be_built_for(project):
    options = ["--glibc", "2.28", "--python", "/usr/bin/python3", "--tier", "baseline"]
    job = build(project, *options, "--test", "python -c 'import probe'")["baseline"]
    assert job["test"] in ("emulated", "native")


@pytest.mark.usefixtures("cache")
def test_c_that_older_compilers_only_warn_of_still_builds(project):
    (project / "old.c").write_text("void take(long *); void give(int *number) { take(number); }")
    (project / "take.c").write_text("void take(long *number) {}")
    write(project, script=f"$CC old.c take.c {COMPILE}")
    assert report_of(build_one(project, "avx2", "--glibc", "2.28")) == "avx2 optimised"
