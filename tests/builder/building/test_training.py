"""Profile-guided builds: what the training counts, which tiers share it, and how it fails."""

import json
import os
import re
import struct
import sysconfig
import zipfile
from pathlib import Path

import psutil
import pytest

from builder.building import guiding
from builder.building.cache import WheelCache
from builder.building.planning.jobs import plan_jobs
from builder.building.run import BuildOptions, Pipeline
from builder.environment import Environment
from builder.inputs.recipes.loader import packages_for
from builder.inputs.recipes.targets import Target
from builder.toolchain.interpreters import find_interpreter
from builder.toolchain.processes import Runner
from builder.workload import Workload
from tests.builder.building.harness import (
    COMPILE,
    binaries_of,
    build,
    build_one,
    copy_project,
    fake_program,
    report_of,
    write,
)
from tests.support.programs import needs_x86_64, program, refusal, run, tierwheel
from tests.support.services import SERVERS, load_of, write_service
from tierwheel.cpu.probes import host_tier
from tierwheel.tiers import BASELINE, parse_tier
from tierwheel.wheels.reader import read_wheel

pytestmark = [pytest.mark.slow, needs_x86_64]
needs_avx2 = pytest.mark.skipif(not host_tier().runs(parse_tier("avx2")), reason="needs AVX2")
CALLS = 54321
WORK = f"import probe\ndef work(calls={CALLS}):\n    for _ in range(calls): probe.report()\n"
TRAIN = ("--train", "python app.py")
CLANG = {"CC": "clang", "CXX": "clang++"}
BRANCH = """
static PyObject *square(PyObject *self, PyObject *number) {
    if (PyObject_IsTrue(number)) return PyNumber_Multiply(number, number);
    return PyUnicode_FromString(REPORT);
}
"""


@pytest.fixture(autouse=True)
def app(tmp_path):
    """A workload with a module beside it, which notes each of its runs."""
    (tmp_path / "work.py").write_text(WORK)
    script = tmp_path / "app.py"
    script.write_text("from work import work\nwork()\nprint(file=open('runs', 'a'))\n")
    return script


def trainings():
    return len(Path("runs").read_text())


def trained_on(jobs):
    return {tier: read_wheel(Path(job["wheel"])).marker.trained_on for tier, job in jobs.items()}


def has_counted(calls):
    """Both formats hold each counter as eight bytes."""
    (profile,) = Path("cache").glob("wheels/*/profile.zip")
    with zipfile.ZipFile(profile) as archive:
        return any(struct.pack("<Q", calls) in archive.read(name) for name in archive.namelist())


def replace_square(project, code):
    source = (project / "probe.c").read_text()
    start, end = source.index("static PyObject *square"), source.index("static PyMethodDef")
    (project / "probe.c").write_text(source[:start] + code + source[end:])


def build_here(project, tiers, **options):
    changes = {"train": "python app.py", "tiers": tuple(map(parse_tier, tiers))}
    packages = [package.with_changes(changes) for package in packages_for(str(project))]
    options = BuildOptions(Path("dist"), WheelCache(Path("cache").absolute()), **options)
    return Pipeline(options).run(plan_jobs(packages, Target.host()))


@pytest.mark.usefixtures("backends")
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("backend", ["setuptools", "cmake", "meson"])
def test_one_training_guides_each_tier_under_each_backend(backend, compiler, tmp_path):
    program(compiler), program("ninja")
    project = copy_project(backend, tmp_path / "project")
    options = ["--tier", "baseline,avx2", *TRAIN, "--json"]
    result = tierwheel("build", project, *options, env=CLANG if compiler == "clang" else {})

    jobs = {job["tier"]: job for job in json.loads(result.stdout)}
    assert trained_on(jobs) == {"baseline": "baseline", "avx2": "baseline"}
    assert trainings() == 1
    assert has_counted(CALLS)
    assert "not used" not in result.stderr
    assert len(list(Path("dist").iterdir())) == 2
    for tier, job in jobs.items():
        assert report_of(job["wheel"]) == f"{tier} optimised"
        (binary,) = binaries_of(job["wheel"]).values()
        assert b".gcda" not in binary
        assert b"__llvm_prf" not in binary


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_workload_alone_decides_the_code_also_with_lto(compiler, project):
    replace_square(project, BRANCH)
    flags = '["-O3", "-flto", "-Werror"]'
    write(project, recipe=f'flags = {flags}\nenv.CC = "{program(compiler)}"')

    def code_after(number, *options):
        command = f"python -c 'import probe; [probe.square({number}) for _ in range(9999)]'"
        (binary,) = binaries_of(
            build_one(project, "baseline", "--train", command, *options)
        ).values()
        return binary

    assert code_after(0) != code_after(1) == code_after(1, "--no-cache")


def test_the_cache_trains_again_only_for_another_command_or_file(project, app):
    assert build(project, "--tier", "baseline", *TRAIN)["baseline"]["status"] == "built"
    assert build(project, "--tier", "baseline", *TRAIN)["baseline"]["status"] == "cached"
    assert trained_on(build(project, "--tier", "avx2", *TRAIN)) == {"avx2": "baseline"}
    assert trainings() == 1

    app.write_text(app.read_text() + "work()\n")
    build_one(project, "baseline", *TRAIN)
    build_one(project, "baseline", "--train", "python app.py again")
    assert trainings() == 3
    assert trained_on(build(project, "--tier", "baseline")) == {"baseline": None}


@needs_avx2
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_tier_with_code_of_its_own_gets_its_own_training(compiler, project):
    own = "#ifdef __AVX2__\n    if (PyErr_Occurred()) return NULL;\n#endif\n    if (PyObject"
    replace_square(project, BRANCH.replace("    if (PyObject", own))
    jobs = build(project, *TRAIN, "--no-cache", env={"CC": program(compiler)})
    assert trained_on(jobs) == {"baseline": "baseline", "avx2": "avx2", "avx512": "avx2"}
    assert trainings() == 2


def test_a_tier_that_cannot_run_here_borrows_a_profile_or_goes_without(project, monkeypatch):
    monkeypatch.setattr(guiding, "host_tier", lambda: BASELINE)
    (outcome,) = build_here(project, ["avx2"])
    assert read_wheel(outcome.finished.path).marker.trained_on == "baseline"
    assert list(Path("dist").iterdir()) == [outcome.finished.path]

    script = f"cp probe.c $LEVEL.c; $CC {COMPILE.replace('probe.c', '$LEVEL.c')}"
    write(project, script=script.replace("$LEVEL", "${GOAMD64}"))
    (outcome,) = build_here(project, ["avx2"])
    assert read_wheel(outcome.finished.path).marker.trained_on == "none"


EVERY_WAY = f"""
import multiprocessing, os, signal, subprocess, sys, threading
from work import work
if __name__ == "__main__":
    work()
    threads = [threading.Thread(target=work) for _ in range(2)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            pool.map(work, [{CALLS}] * 2)
    if not (child := os.fork()):
        work(), os.kill(os.getpid(), signal.SIGTERM)
    assert os.waitpid(child, 0)[1] == signal.SIGTERM
    try:
        subprocess.run(["/no/such/program"])
    except OSError:
        subprocess.run([sys.executable, "-c", "import work; work.work()"])
    work()
    os._exit(0)
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_threads_and_children_are_counted_once_however_they_end(compiler, project, app):
    app.write_text(EVERY_WAY)
    elsewhere = {"GCOV_PREFIX": "elsewhere", "LLVM_PROFILE_FILE": "elsewhere"}
    build_one(project, "baseline", *TRAIN, env={"CC": program(compiler), **elsewhere})
    assert has_counted(10 * CALLS)


SERVICE = f"""{WORK}
at_start = in_client = lambda: work(1000)
for_request = lambda path: work({CALLS} if path == "/load" else 7)
"""


@pytest.mark.parametrize(
    ("server", "compiler"),
    [*((server, "gcc") for server in SERVERS), ("recycled workers", "clang")],
)
def test_a_service_is_trained_by_its_load_alone(server, compiler, project):
    # A worker that is recycled ends under load, and that does count.
    at_exit = "" if "recycled" in server else "import atexit; atexit.register(work, 1000)"
    write_service(project, SERVICE + at_exit)
    serve = f"PYTHONPATH={sysconfig.get_path('purelib')} python -m {SERVERS[server]}"
    write(project, recipe=f'serve = "{serve}"\ntrain = "{load_of(10)}"')
    result = tierwheel("build", project, "--tier", "baseline", env={"CC": program(compiler)})
    assert has_counted(10 * CALLS)
    assert "killed" not in result.stderr


def test_a_process_that_sends_itself_sigterm_again_as_uvicorn_does_is_counted(project, app):
    app.write_text(
        "from work import work\nfrom signal import *\nwork()\n"
        "signal(SIGTERM, signal(SIGTERM, print))\nraise_signal(SIGTERM)"
    )
    build_one(project, "baseline", "--train", "python app.py || true")
    assert has_counted(CALLS)


def test_the_wheel_is_imported_before_its_source_beside_the_script(project, tmp_path):
    (tmp_path / "probe.py").write_text("raise ImportError('this is the source')")
    build_one(project, "baseline", *TRAIN)
    assert has_counted(CALLS)


KILL = "import os, probe; os.kill(os.getpid(), 9)"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("python -c pass", "wrote no profile: it never imported the package"),
        (f"python -c '{KILL}'; true", "wrote no profile: each process .* killed by a signal"),
        (f"python -c '{KILL}'", "SIGKILL"),
        ("python -c 'import probe; exit(3)'", "exit code 3"),
        ("true", "never started the Python"),
    ],
)
def test_a_training_that_gives_no_profile_fails_once_with_its_cause(command, cause, project):
    assert re.search(cause, refusal("build", project, "--train", f"echo >> runs; {command}"))
    assert trainings() == 1
    assert not list(Path("dist").iterdir())


def test_a_killed_child_is_warned_of(project):
    options = ["--tier", "baseline", "--train", f"python -c '{KILL}'; python app.py"]
    assert (
        "1 of the training's processes were killed" in tierwheel("build", project, *options).stderr
    )


def test_a_hanging_command_is_ended_with_its_children(project):
    options = ["--train", "sleep 600 & echo $! > child; wait", "--train-timeout", "1s"]
    assert "did not end within 1 seconds" in refusal("build", project, *options)
    assert not psutil.pid_exists(int(Path("child").read_text()))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (f"cp probe.c $$.c; $CC {COMPILE.replace('probe.c', '$$.c')}", "at another path"),
        (
            f"$CC {COMPILE}; cp -n probe.so $KEPT || true; cp $KEPT probe.so",
            "still holds the instrumented code",
        ),
    ],
)
def test_a_profile_that_is_not_used_is_an_error(script, cause, project, tmp_path):
    write(project, script=script)
    message = refusal("build", project, "--tier", "baseline", *TRAIN, env={"KEPT": tmp_path / "so"})
    assert "the profile was never used" in message
    assert cause in message
    assert not list(Path("dist").iterdir())


def test_objects_in_a_random_folder_get_their_profile(project):
    compiling = '$CC -O2 -fPIC $INCLUDE -c probe.c -o "$folder/probe.o"'
    linking = '$CC -shared "$folder/probe.o" -o probe.so'
    write(project, script=f"folder=$(mktemp -d); {compiling}; {linking}")
    result = tierwheel("build", project, "--tier", "baseline", *TRAIN)
    assert "compiling with the profile" in result.stderr
    assert "profile was not used" not in result.stderr


def test_a_pure_project_needs_no_training(project):
    write(project, script="true")
    (job,) = build(project, *TRAIN).values()
    assert job["wheel"].endswith("-none-any.whl")
    assert not Path("runs").exists()


def test_another_workload_gets_the_wheel_and_its_key_counts(project, tmp_path):
    environment = Environment.create(find_interpreter(None), tmp_path / "env", Runner(Path("log")))
    trainer = Workload("python app.py", tmp_path, environment, 60, "--budget")
    failing = Workload("exit 3", tmp_path, environment, 60, "--budget")
    for _ in range(2):
        (outcome,) = build_here(project, ["baseline"], trainer=trainer, trainer_key="one")
        assert outcome.finished.trained_on == "baseline"
    assert trainings() == 1
    (outcome,) = build_here(project, ["baseline"], trainer=failing, trainer_key="another")
    assert outcome.error.returncode == 3
    assert outcome.log.exists()


def test_a_dry_run_shows_the_training_and_runs_nothing(project):
    plan = tierwheel("build", project, "--tier", "baseline", "--dry-run", *TRAIN).stdout
    places = [
        plan.index(text) for text in ("-fprofile-generate", "\npython app.py\n", "-fprofile-use")
    ]
    assert places == sorted(places)
    assert not Path("runs").exists()


def test_what_cannot_be_trained_is_refused_before_any_build(project, tmp_path):
    assert "on Windows" in refusal("build", project, *TRAIN, "--dry-run", "--platform", "windows")
    assert "a duration" in refusal("build", project, *TRAIN, "--train-timeout", "soon", exit_code=2)
    old = fake_program(
        tmp_path / "old", "gcc", 'case "$*" in *partial-training*) exit 1;; esac\nexec gcc "$@"'
    )
    assert "gcc 10 or later" in refusal("build", project, *TRAIN, env={"CC": old})
    (project / "more.cpp").touch()
    mixed = {"CC": program("clang"), "CXX": program("g++")}
    assert "one family" in refusal("build", project, *TRAIN, env=mixed)


@pytest.mark.usefixtures("backends")
def test_rust_is_trained_where_its_profile_tool_is_present(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(program('cargo')).parent}")
    major = re.search(r"LLVM version: (\d+)", run("rustc", "-vV").stdout)[1]
    merger = Path(program(f"llvm-profdata-{major}"))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{merger.parent}")
    (tmp_path / "work.py").write_text(
        "import ctypes, importlib.util\n"
        "square = ctypes.PyDLL(importlib.util.find_spec('probe').origin).square\n"
        f"def work(): [square(ctypes.py_object(2.0)) for _ in range({CALLS})]\n"
    )
    project = copy_project("setuptools-rust", tmp_path / "project")
    jobs = build(project, "--tier", "baseline", *TRAIN)
    assert trained_on(jobs) == {"baseline": "baseline"}
    assert has_counted(CALLS)


def test_a_function_with_clones_for_each_cpu_can_be_trained(project):
    clones = '__attribute__((target_clones("avx2", "default"))) static int one(void) { return 1; }'
    replace_square(project, clones + BRANCH.replace("IsTrue(number)", "IsTrue(number) * one()"))
    build_one(write(project, script=f"$CC -O0 {COMPILE} -O0"), "baseline", *TRAIN)
    assert has_counted(CALLS)


@pytest.mark.parametrize("folder", ["near", "/".join(["far" * 20] * 5)])
def test_an_object_keeps_its_counts_at_any_depth_and_however_often_it_is_made(project, folder):
    (project / "part.c").write_text(
        "int part(int n) {\n#ifdef WIDE\nif (n) n++;\n#endif\nreturn n; }"
    )
    script = f"mkdir -p {folder}; $CC -fPIC $INCLUDE -c probe.c -o {folder}/probe.o\n"
    for flag, objects, output in ("-DWIDE", f"{folder}/probe.o", "probe"), ("", "", "libpart"):
        script += f"$CC {flag} -fPIC -c part.c; $CC -shared {objects} part.o -o {output}.so\n"
    result = tierwheel("build", write(project, script=script), "--tier", "baseline", *TRAIN)
    assert "warning" not in result.stderr
    assert has_counted(CALLS)
