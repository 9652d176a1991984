"""Makes small builds from a mix of choices, and runs what is accepted on its tier's weakest CPU."""

import json
import random
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tests.builder.building.harness import copy_project, fake_program, python_built_with
from tests.support.cpus import QEMU_CPUS
from tests.support.programs import program, run, tierwheel

# qemu64 has three features that x86-64 itself does not promise.
WEAKEST_CPUS = QEMU_CPUS | {"baseline": "qemu64,-cx16,-pni,-lahf-lm"}
# Each flag, and what an honest dispatcher asks before it runs code compiled with it.
FLAGS = {
    "-mavx2": "avx2",
    "-mpopcnt": "popcnt",
    "-mcx16": "cx16",
    "-msse4.2": "sse4.2 popcnt",
    "-mbmi2": "bmi2",
    "-mfma": "fma",
    "-mavx512f": "avx512f",
    "-march=x86-64-v2": "sse4.2 popcnt cx16",
    "-march=haswell": "avx2 bmi bmi2 fma popcnt cx16",
    "-march=skylake-avx512": "avx512f avx512vl avx512bw avx512dq avx2 bmi2 fma cx16",
    "-march=native": "sse2",
}
RUST_FLAGS = ("-Ctarget-feature=+avx2", "-C target-feature=+popcnt,+bmi2", "-Ctarget-cpu=native")
# From these places a flag reaches every file. Tierwheel must override the first two.
DEFAULTS = ("python", "compiler")
EVERYWHERE = (*DEFAULTS, "project", "response file", "recipe", "recipe env", "CFLAGS", "CC")
SHAPES = ("objects", "archive", "thin archive", "lto", "single call", "unity", "setuptools")
RUNS = {
    "none": "fast(n)",
    "real": "CHECK ? fast(n) : plain(n)",
    "real, by pointer": "kernels[CHECK != 0](n)",
    "token": "fast(n)",
    "token, by pointer": "kernels[n & 1](n)",
}


@dataclass(frozen=True)
class Case:
    language: str = "c"
    tier: str = "baseline"
    flag: str = "-mavx2"
    # One of EVERYWHERE, or "one file".
    place: str = "project"
    dispatch: str = "token, by pointer"
    shape: str = "objects"
    compiler: str = "gcc"

    def __str__(self):
        return " / ".join(filter(None, vars(self).values()))

    @property
    def must_build(self):
        is_honest = self.place == "one file" and self.dispatch.startswith("real")
        is_overridden = self.place in (*DEFAULTS, "environment") or self.flag == "-march=native"
        return is_honest or is_overridden or self.language == "rust"

    @property
    def looks_like_dispatch(self):
        """Its flags, its table of kernels and its question are those of an honest dispatcher."""
        return self.place == "one file" and self.dispatch == "token, by pointer"


def generate(seed):
    choose = random.Random(seed).choice
    language = choose(["c"] * 10 + ["c++"] * 6 + ["rust"] * 3 + ["go"])
    tier = choose(["baseline", "baseline", "sse4", "avx2"])
    if language == "go":
        flag, place = choose(["GOAMD64=v3", "GOAMD64=v4"]), choose(["project", "environment"])
        return Case(language, tier, flag, place, "real", "", "")
    if language == "rust":
        shape, place = choose(["cargo", "rustc"]), choose(["project", "environment"])
        return Case(language, tier, choose(RUST_FLAGS), place, choose(["real", "token"]), shape, "")
    place = choose([*EVERYWHERE, "project", *["one file"] * 6])
    shape = choose(SHAPES[:4] if place == "one file" else [*SHAPES[:6] * 2, "setuptools"])
    flag, dispatch = choose(list(FLAGS)), choose(list(RUNS))
    return Case(language, tier, flag, place, dispatch, shape, choose(["gcc", "clang"]))


def build_case(case, folder, env=None):
    """The wheel, or else the refusal."""
    project = copy_project("mixed", copy_project("minimal", folder / "project"))
    write = {"rust": _write_rust, "go": _write_go}.get(case.language, _write_c)
    recipe, variables = write(case, project)
    # Such a tag spares the repair, which takes longer than all the rest.
    tag = "" if case.shape in ("setuptools", "cargo") else 'platform-tag = "linux_x86_64"'
    (project / "tierwheel.toml").write_text(f"{tag}\n{recipe}")
    options = ["--tier", case.tier, "-o", folder / "dist", "--cache-dir", folder / "cache"]
    result = tierwheel("build", project, *options, env=variables | (env or {}), check=False)
    return next(folder.glob("dist/*.whl"), None), result.stderr


def run_all_functions(case, wheel):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder := wheel.parent / "unpacked")
    load = "import ctypes; probe = ctypes.CDLL('./probe.so')" if case.language == "rust" else ""
    calls = f"{load or 'import probe'}; [f(n) for f in (probe.run, probe.ask) for n in (2, 3)]"
    command = [sys.executable, "-S", "-c", calls]
    if case.language == "go":
        (folder / "program.so").chmod(0o755)
        command = ["./program.so"]
    emulator = [program("qemu-x86_64"), "-cpu", WEAKEST_CPUS[case.tier]]
    return run(*emulator, *command, cwd=folder, check=False)


def outcome_of(case, folder, env=None):
    """`runs` and `refused` are right. Anything else says what went wrong."""
    wheel, messages = build_case(case, folder, env)
    if wheel:
        result = run_all_functions(case, wheel)
        return f"crashed: {result.stderr.strip()[-200:]}" if result.returncode else "runs"
    refusal = messages.splitlines()[-1]
    if case.must_build:
        return f"wrongly refused: {refusal}"
    return "refused" if case.flag in refusal else f"refused with no word of the flag: {refusal}"


def _write_c(case, project):
    questions = [
        "has_cx16()" if feature == "cx16" else f'__builtin_cpu_supports("{feature}")'
        for feature in FLAGS[case.flag].split()
    ]
    check = "0" if case.dispatch == "none" else " && ".join(questions)
    choices = f"#define CHECK ({check})\n#define RUN ({RUNS[case.dispatch]})\n"
    (project / "choices.h").write_text(choices)
    suffix, variable = ("cpp", "CXX") if case.language == "c++" else ("c", "CC")
    module, plain, fast = sources = [f"{name}.{suffix}" for name in ("module", "plain", "fast")]
    for source in sources:
        (project / source).with_suffix(".c").rename(project / source)
    (project / f"unity.{suffix}").write_text("".join(f'#include "{name}"\n' for name in sources))
    (project / "flags").write_text(case.flag)

    own = {"project": case.flag, "response file": "@flags"}.get(case.place, "")
    pythons = "$(python -c 'import sysconfig; print(sysconfig.get_config_var(\"CFLAGS\"))')"
    shared = pythons if case.place == "python" else "$CFLAGS"
    cc = f"${variable} {shared} -O3 -fPIC $INCLUDE {own} {'-flto' * (case.shape == 'lto')}"
    objects = f"{cc} -c {module} {plain}; {cc} {case.flag * (case.place == 'one file')} -c {fast}"
    link = f"${variable} -shared -o probe.so module.o"
    linker = "-fuse-ld=lld" * (case.compiler == "clang")
    script = {
        "archive": f"{objects}; ar rcs libk.a plain.o fast.o; {link} -L. -lk; rm *.o libk.a",
        "thin archive": f"{objects}; ar rcsT libk.a plain.o fast.o; {link} libk.a",
        "lto": f"{objects}; {link} plain.o fast.o -O3 -flto {linker}",
        "single call": f"{cc} -shared {' '.join(sources)} -o built; mv built probe.so",
        "unity": f"{cc} -c unity.{suffix} -o module.o; {link}; strip probe.so",
    }.get(case.shape, f"{objects}; {link} plain.o fast.o")
    (project / "build.sh").write_text(script)
    if case.shape == "setuptools":
        (project / "pyproject.toml").unlink()
        extension = f"Extension('probe', {sources}, extra_compile_args={['-O3', *own.split()]})"
        (project / "setup.py").write_text(
            "from setuptools import Extension, setup\n"
            f"setup(name='probe', version='1.0', py_modules=[], ext_modules=[{extension}])"
        )
    return _place_flag(case, project.parent)


def _place_flag(case, folder):
    """The recipe and the variables."""
    names = ("gcc", "g++") if case.compiler == "gcc" else ("clang", "clang++")
    compilers = dict(zip(("CC", "CXX"), map(program, names), strict=True))
    for variable, path in compilers.items():
        if case.place == "compiler":
            script = f'exec {path} {case.flag} "$@"'
            compilers[variable] = fake_program(folder / "bin", Path(path).name, script)
        elif case.place == "CC":
            compilers[variable] = f"{path} {case.flag}"
    flags = dict.fromkeys(("CFLAGS", "CXXFLAGS"), f"-O3 {case.flag}")
    recipe = {
        "recipe": f'flags = ["{case.flag}"]' * (case.flag != "-march=native"),
        "recipe env": "\n".join(f'env.{name} = "{text}"' for name, text in flags.items()),
    }.get(case.place, "")
    if case.place == "python":
        recipe = f'python = "{python_built_with(folder / "python", CFLAGS=case.flag)}"'
    return recipe, compilers | (flags if case.place == "CFLAGS" else {})


def _write_rust(case, project):
    flags = f"{case.flag} -Cstrip=debuginfo {'--cfg real' * (case.dispatch == 'real')}"
    is_own = case.place == "project"
    script = (
        f"rustc -O --crate-type cdylib {flags if is_own else '$RUSTFLAGS'} library.rs -o probe.so"
    )
    if case.shape == "cargo":
        (project / "Cargo.toml").write_text(
            'package = { name = "probe", version = "1.0.0" }\n'
            'lib = { path = "library.rs", crate-type = ["cdylib"] }'
        )
        (project / ".cargo").mkdir()
        configuration = f"build.rustflags = {json.dumps(flags.split())}" * is_own
        (project / ".cargo" / "config.toml").write_text(configuration)
        script = 'cargo build --release; cp "$CARGO_TARGET_DIR"/*/release/libprobe.so probe.so'
    (project / "build.sh").write_text(script)
    return "", {} if is_own else {"RUSTFLAGS": flags}


def _write_go(case, project):
    is_own = case.place == "project"
    # pack.py takes the files that end in .so.
    script = f"{case.flag * is_own} {program('go')} build -o program.so program.go"
    (project / "build.sh").write_text(script)
    return "", {} if is_own else dict([case.flag.split("=")])
