"""What glibc's loader makes of a multi wheel, on emulated CPUs."""

import os
import shutil
import sys

import pytest

from builder.elf import read_elf
from tests.builder.building.channels import lend_toolchain
from tests.builder.multi.packages import (
    EXTENSION,
    LIBRARY,
    MODULE,
    TIERS,
    compiled,
    evaluate,
    members_of,
    module,
    with_module,
)
from tests.support.cpus import emulator, host_tier, needs_tier
from tests.support.downloads import tool
from tests.support.programs import ROOT, needs_x86_64, program, run
from tierwheel.errors import TierwheelError

pytestmark = [pytest.mark.slow, needs_x86_64]

CORE = "from demo import _core; _core.tier()"
BESIDE = "-Wl,-rpath,$ORIGIN"
TEXT = (
    "import ctypes; text = lambda function: ctypes.CFUNCTYPE(ctypes.c_char_p)(function)().decode()"
)


def on_both(folder, code):
    return [evaluate(folder, code, cpu) for cpu in ("baseline", "avx2")]


def binaries_under(folder):
    return [path for path in folder.glob("demo*/**/*") if path.is_file() and read_elf(path)]


def by_ctypes(path, function="tier"):
    return f"text(({function!r}, ctypes.CDLL({path!r})))"


def test_each_cpu_gets_the_highest_tier_that_it_runs(install, tmp_path):
    install(with_module, tiers=TIERS)
    found = [evaluate(tmp_path, CORE, cpu) for cpu in ("baseline", "sse4", "avx2", None)]
    assert found == ["baseline", "baseline", "avx2", host_tier().replace("sse4", "baseline")]


@needs_tier("avx2")
def test_a_tunable_forces_a_lower_tier(install, tmp_path):
    install(with_module, tiers=TIERS)
    assert evaluate(tmp_path, CORE, GLIBC_TUNABLES="glibc.cpu.hwcaps=-AVX512F") == "avx2"
    assert evaluate(tmp_path, CORE, GLIBC_TUNABLES="glibc.cpu.hwcaps=-AVX2") == "baseline"


def test_python_sees_the_package_s_own_modules_at_their_own_paths(install, tmp_path):
    install(lambda tier: {"demo/_core.abi3.so": module(tier)})
    code = "import pkgutil, demo._core; [m.name for m in pkgutil.iter_modules(demo.__path__)]"
    assert evaluate(tmp_path, f"{code} + [demo._core.__file__]") == [
        "_core",
        str(tmp_path / "demo/_core.abi3.so"),
    ]


def test_two_packages_with_one_module_name_each_get_their_own_code(install, tmp_path):
    for name in ("one", "two"):
        install(lambda tier, n=name: {f"{n}/_core{EXTENSION}": module(tier, f"{n} {tier}")}, name)
    code = "import one._core, two._core; [one._core.tier(), two._core.tier()]"
    assert evaluate(tmp_path, code, "avx2") == ["one avx2", "two avx2"]


def test_a_library_is_one_copy_to_ctypes_under_each_name_and_to_the_module(install, tmp_path):
    counter = LIBRARY.replace("return", "return ++calls &&").replace("volatile", "int calls; ", 1)

    def files(tier):
        library = compiled(counter, tier, "-Wl,-soname,libcount.so.1")
        needs = {"libcount.so.1": library}
        # The module is the same in every tier, and finds the library in another folder.
        user = compiled(MODULE, "baseline", f"{BESIDE}/lib", needs=needs, label="any")
        return {"demo/lib/libcount.so": library, "demo/lib/libcount.so.1": library} | {
            f"demo/_core{EXTENSION}": user
        }

    combined = install(files)
    calls = "ctypes.c_int.in_dll(ctypes.CDLL('demo/lib/libcount.so'), 'calls').value"
    code = f"import ctypes, demo._core; [demo._core.tier(), {calls}]"
    assert on_both(tmp_path, code) == [["baseline", 1], ["avx2", 1]]
    assert sum("hwcaps" in name for name in members_of(combined.path)) == 1


def test_a_library_that_is_loaded_first_by_its_path_serves_a_module_with_no_search_path(
    install, tmp_path
):
    def files(tier):
        library = compiled(LIBRARY, tier, "-Wl,-soname,libfirst.so")
        user = compiled(MODULE, tier, needs={"libfirst.so": library})
        return {"demo/libfirst.so": library, f"demo/_core{EXTENSION}": user}

    install(files)
    code = f"import ctypes; ctypes.CDLL('demo/libfirst.so'); {CORE}"
    assert on_both(tmp_path, code) == ["baseline", "avx2"]


def with_copied_libraries(*outer_options, keep=()):
    def files(tier):
        inner_name, outer_name = (f"lib{n}-{len(tier):08}.so.2" for n in ("inner", "outer"))
        versioned = ("-Wl,--default-symver", f"-Wl,-soname,{inner_name}")
        inner = compiled(LIBRARY, tier, "-Dtier=inner", *(versioned[bool(keep) :]))
        source = "const char *inner(void); const char *tier(void) { return inner(); }"
        options = (f"-Wl,-soname,{outer_name}", *outer_options)
        outer = compiled(source, tier, *options, needs={inner_name: inner})
        # With no path of its own, the outer library inherits this one.
        inherited = ("-Wl,--disable-new-dtags", f"{BESIDE}/../demo.libs")
        return {
            f"demo.libs/{inner_name}": inner,
            f"demo.libs/{outer_name}": outer,
            f"demo/_core{EXTENSION}": compiled(MODULE, tier, *inherited, needs={outer_name: outer}),
        }

    return files


@pytest.mark.parametrize("keep", [[], ["libinner*"]])
def test_copied_libraries_with_another_hash_in_each_tier_find_each_other(install, tmp_path, keep):
    install(with_copied_libraries(keep=keep), keep_baseline=keep)
    assert on_both(tmp_path, CORE) == ["baseline", "baseline" if keep else "avx2"]


def with_a_library_for_avx2_alone(tier):
    if tier == "baseline":
        return with_module(tier)
    needs = {"libextra.so": compiled(LIBRARY, tier)}
    user = compiled(MODULE, tier, BESIDE, needs=needs)
    return {"demo/libextra.so": needs["libextra.so"], f"demo/_core{EXTENSION}": user}


def test_a_library_that_one_tier_alone_needs_goes_with_that_tier(install, tmp_path):
    install(with_a_library_for_avx2_alone)
    assert on_both(tmp_path, CORE) == ["baseline", "avx2"]


def test_a_tier_is_refused_if_it_needs_what_a_kept_library_lacks(install):
    with pytest.raises(TierwheelError, match=r"needs demo/libextra\.so, which baseline lacks"):
        install(with_a_library_for_avx2_alone, keep_baseline=["libextra.so"])

    def files(tier):
        needs = {"libk.so": compiled(LIBRARY, tier, f"-Dtier=for_{tier}")}
        source = f"int for_{tier}(void); int use(void) {{ return for_{tier}(); }}"
        user = compiled(source, tier, BESIDE, needs=needs)
        return {"demo/libk.so": needs["libk.so"], "demo/libuser.so": user}

    with pytest.raises(TierwheelError, match=r"libuser\.so would not load: it needs for_avx2"):
        install(files, keep_baseline=["libk.so"])


def test_a_program_finds_its_library_and_both_run_baseline_s_code(install, tmp_path):
    source = '#include <stdio.h>\nchar *tier(void); int main() { printf(TIER " %s", tier()); }'

    def files(tier):
        needs = {"libk.so": compiled(LIBRARY, tier, "-Wl,-soname,libk.so,--default-symver")}
        tool = compiled(source, tier, "-pie", BESIDE, needs=needs)
        return {"demo/libk.so": needs["libk.so"], "demo/tool": tool}

    assert "a program" in install(files).kept["demo/tool"]
    (tmp_path / "demo/tool").chmod(0o755)
    ran = run(*emulator("avx2"), tmp_path / "demo/tool")
    assert (ran.stdout, "version" in ran.stderr) == ("baseline baseline", False)


def test_a_library_with_a_header_can_still_be_linked_against(install, tmp_path):
    def files(tier):
        public = {"demo/include/k.h": "char *tier(void);", "demo/libk.so": compiled(LIBRARY, tier)}
        return with_module(tier) | public

    assert "link against" in install(files).kept["demo/libk.so"]
    needs = {"libk.so": (tmp_path / "demo/libk.so").read_bytes()}
    assert compiled("char *tier(void); int main() { tier(); }", "baseline", "-pie", needs=needs)
    install(files, allow_move=["libk.so"])
    assert evaluate(tmp_path, f"{TEXT}; {by_ctypes('demo/libk.so')}", "avx2") == "avx2"


HEADERS = "#define _GNU_SOURCE\n" + "".join(
    f"#include <{name}.h>\n" for name in ("dlfcn", "link", "stdio")
)
FINDING_ITSELF = {
    "dladdr": "Dl_info i; dladdr(where, &i); return i.dli_fname;",
    "dlinfo": "static char p[4096]; dlinfo(dlopen(0, 2), RTLD_DI_ORIGIN, p); return p;",
    "dl_iterate_phdr": "return (char *)(long)dl_iterate_phdr(0, 0);",
    "/proc/self/maps": 'return (char *)fopen("/proc/self/maps", "r");',
    "$ORIGIN": 'return dlopen("$ORIGIN/plugin.so", RTLD_NOW);',
}


@pytest.mark.parametrize("means", FINDING_ITSELF)
def test_a_library_that_asks_where_it_lies_stays_there(install, tmp_path, means):
    source = f"{HEADERS}{LIBRARY}const char *where(void) {{ {FINDING_ITSELF[means]} }}"
    combined = install(lambda tier: with_module(tier) | {"demo/libd.so": compiled(source, tier)})
    assert f"it uses {means}" in combined.kept["demo/libd.so"]
    assert (tmp_path / "demo/libd.so").read_bytes() == compiled(source, "baseline")


def test_a_library_that_needs_another_by_a_path_from_itself_stays_too(install, tmp_path):
    needs = {"libk.so": compiled(LIBRARY, "baseline", "-Wl,-soname,$ORIGIN/libk.so")}
    source = "char *tier(void); char *use(void) { return *TIER ? tier() : TIER; } char *at = TIER;"

    def files(tier):
        user = compiled(source, tier, needs=needs)
        return with_module(tier) | {"demo/libk.so": needs["libk.so"], "demo/libd.so": user}

    assert "$ORIGIN" in install(files).kept["demo/libd.so"]
    assert evaluate(tmp_path, f"{TEXT}; {by_ctypes('demo/libd.so', 'use')}", "avx2") == "baseline"


def test_a_library_that_has_another_ask_for_it_stays_too(install, tmp_path):
    asking = HEADERS + "const char *of(void *at) { Dl_info i; dladdr(at, &i); return i.dli_fname; }"
    source = LIBRARY + "char *of(void *); char *where(void) { return of(where); }"

    def files(tier):
        needs = {"libask.so": compiled(asking, "baseline")}
        user = compiled(source, tier, BESIDE, needs=needs)
        return with_module(tier) | {"demo/libask.so": needs["libask.so"], "demo/libd.so": user}

    install(files)
    code = f"{TEXT}; {by_ctypes('demo/libd.so', 'where')}"
    assert evaluate(tmp_path, code, "avx2") == "demo/libd.so"


def test_a_rust_library_moves_though_its_backtraces_list_what_is_loaded(install, tmp_path):
    source = ROOT / "tests/builder/multi/library.rs"

    def files(tier):
        cpu = {"baseline": "x86-64", "avx2": "x86-64-v3"}[tier]
        options = ("--crate-type=cdylib", "-O", "-Cstrip=symbols", f"-Ctarget-cpu={cpu}")
        run(program("rustc"), *options, source, "-o", tmp_path / "rust.so")
        return {"demo/librust.so": (tmp_path / "rust.so").read_bytes()}

    assert install(files).kept == {}
    assert on_both(tmp_path, f"{TEXT}; {by_ctypes('demo/librust.so')}") == ["baseline", "avx2"]


def test_auditwheel_accepts_the_wheel_and_its_files_may_be_stripped_or_links(install, tmp_path):
    wheel = install(with_module).path
    assert "manylinux" in run(sys.executable, "-m", "auditwheel", "show", wheel).stdout
    for number, library in enumerate(binaries_under(tmp_path)):
        assert run(program("strip"), library).stderr == ""
        library.symlink_to(shutil.move(library, tmp_path / f"stored-{number}"))
    assert evaluate(tmp_path, CORE, "avx2") == "avx2"


def test_only_the_chosen_copy_s_constructors_run(install, tmp_path):
    source = "#include <stdio.h>\n__attribute__((constructor)) void hello(void) { puts(TIER); }"
    install(lambda tier: {"demo/libk.so": compiled(source, tier)})
    load = (sys.executable, "-c", "import ctypes; ctypes.CDLL('demo/libk.so')")
    for cpu in ("baseline", "avx2"):
        assert run(*emulator(cpu), *load, cwd=tmp_path).stdout == f"{cpu}\n"


def test_a_search_for_plugins_finds_each_once(install, tmp_path):
    install(lambda tier: {"demo/plugins/libk.so": compiled(LIBRARY, tier)})
    plugins = tmp_path / "demo/plugins"
    assert list(plugins.rglob("*")) == list(tmp_path.rglob("*.so*")) == [plugins / "libk.so"]


def test_a_library_under_the_wheel_s_data_folder_has_its_copies_there(install, tmp_path):
    install(lambda tier: {"demo-1.0.data/data/lib/libk.so": compiled(LIBRARY, tier)})
    (tmp_path / "demo-1.0.data/data").rename(tmp_path / "prefix")
    assert on_both(tmp_path, f"{TEXT}; {by_ctypes('prefix/lib/libk.so')}") == ["baseline", "avx2"]


def test_a_symbol_that_a_moved_library_would_lose_to_a_kept_one_is_refused(install):
    def files(tier):
        needs = {"libfirst.so": compiled(LIBRARY, tier)}
        needs["libsecond.so"] = compiled(LIBRARY, "baseline", label="second")
        user = compiled(MODULE, tier, BESIDE, "-Wl,--no-as-needed", needs=needs)
        return {f"demo/{name}": data for name, data in (needs | {"_core.so": user}).items()}

    with pytest.raises(TierwheelError, match=r"libfirst\.so and demo/libsecond\.so"):
        install(files)


@pytest.mark.parametrize(("glibc", "gets"), [("2.17", "baseline"), ("2.28", "avx2")])
def test_an_old_loader_finds_symbols_with_versions_behind_stubs(install, tmp_path, glibc, gets):
    """Both are Red Hat's, and its 2.28 searches the hwcaps folders."""
    toolchain = lend_toolchain(tmp_path / "cache", glibc).compilers.folder
    (system,) = toolchain.glob("*/sysroot/lib64")
    source = """#include <dlfcn.h>\n#include <stdio.h>\nint main(int n, char **paths) {
        void *library = dlopen(paths[1], RTLD_LAZY);
        return puts(library ? ((char *(*)(void))dlsym(library, "tier"))() : dlerror()) < 0; }"""
    run(toolchain / "bin/gcc", "-xc", "-", "-ldl", "-o", tmp_path / "load", input=source)
    install(with_copied_libraries())
    loader = [system / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", system]
    ran = run(*emulator("avx2"), *loader, tmp_path / "load", tmp_path / f"demo/_core{EXTENSION}")
    assert ran.stdout == f"{gets}\n"


FREEZERS = {
    "pyinstaller": (["--distpath", "frozen", "app.py"], "frozen/app/app"),
    "cxfreeze": (["--script", "app.py", "--target-dir", "frozen"], "frozen/app"),
}


@needs_tier("avx2")
@pytest.mark.parametrize("freezer", FREEZERS)
def test_an_application_that_is_frozen_on_a_new_cpu_runs_on_an_old_one(install, tmp_path, freezer):
    install(with_copied_libraries(BESIDE))
    (tmp_path / "app.py").write_text("from demo import _core\nprint(_core.tier())\n")
    tools, (arguments, frozen) = tool("pyinstaller", "cx_Freeze"), FREEZERS[freezer]
    search = {"PATH": f"{tools}:{os.environ['PATH']}", "PYTHONPATH": tmp_path}
    run(tools / freezer, *arguments, cwd=tmp_path, env=search)
    for folder in ("demo", "demo.libs", "demo.tiers"):
        shutil.rmtree(tmp_path / folder)
    # PyInstaller's launcher starts itself again, and so would leave an emulator.
    old_cpu = {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-SSE4_2"}
    assert run(tmp_path / frozen, env=old_cpu).stdout == "baseline\n"
