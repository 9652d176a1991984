"""The cache, failures, interruptions and smoke tests."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from builder.toolchain.interpreters import find_interpreter
from tests.builder.building.harness import COMPILE, binaries_of, build, build_one, report_of, write
from tests.support.cpus import emulator, host_tier
from tests.support.programs import TIERWHEEL, needs_x86_64, refusal, tierwheel
from tierwheel.errors import TierwheelError
from tierwheel.wheels.reader import read_wheel

pytestmark = [pytest.mark.slow, needs_x86_64]


def statuses(jobs):
    return {tier: job["status"] for tier, job in jobs.items()}


def test_a_failed_tier_shows_its_log_and_only_it_is_built_again(project):
    recipe = '[[override]]\ntier = "avx2"\nflags = ["-DNOTE={}"]'
    write(project, recipe=recipe.replace("{}", "broken"))
    first = tierwheel("build", project, "--jobs", 2, "--json", check=False)

    assert first.returncode == 1
    assert "  | report.h" in first.stderr or "  | probe.c" in first.stderr
    assert first.stderr.splitlines()[-1].startswith("error: probe avx2: compiling failed")
    failed = json.loads(first.stdout)[1]
    assert "broken" in Path(failed["log"]).read_text()
    assert sorted(path.name.split("-")[2] for path in Path("dist").iterdir()) == [
        "1baseline",
        "4avx512",
    ]

    write(project, recipe=recipe.replace("{}", '\\" fixed\\"'))
    second = build(project)
    assert statuses(second) == {"baseline": "cached", "avx2": "built", "avx512": "cached"}
    assert report_of(second["avx2"]["wheel"]) == "avx2 optimised fixed"


def test_the_cache_follows_the_source_and_the_environment_and_mends_itself(project, tmp_path):
    def status(*arguments, **options):
        return build(".", "--tier", "avx2", *arguments, cwd=project, **options)["avx2"]["status"]

    assert status("-o", "first") == "built"
    assert status("-o", "second") == "cached"
    assert status(env={"LDFLAGS": "-s"}) == "built"
    assert status("--no-cache") == "built"
    for wheel in (tmp_path / "cache").rglob("*.whl"):
        wheel.write_bytes(b"damaged")
    assert status() == "built"
    with (project / "report.h").open("a") as header:
        header.write("/* changed */\n")
    assert status() == "built"


def test_a_pure_project_gives_one_plain_wheel_even_with_no_compiler(project, tmp_path):
    (project / "probe.c").unlink()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "sh").symlink_to("/bin/sh")
    write(project, script=f"echo once >> '{tmp_path}/runs'")
    for _ in range(2):
        (job,) = build(project, env={"PATH": tmp_path / "bin"}).values()
        assert job["tier"] is None
    assert [path.name for path in Path("dist").iterdir()] == ["probe-1.0-py3-none-any.whl"]
    assert read_wheel(Path(job["wheel"])).marker is None
    assert (tmp_path / "runs").read_text() == "once\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build_leaves_no_process_and_no_file(project, tmp_path, number):
    daemon = f"(setsid sleep 300 & echo $! > '{tmp_path}/daemon')"
    write(project, script=f"{daemon}; sleep 300 & echo $! > '{tmp_path}/child'; wait")
    command = [*TIERWHEEL, "build", project]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not ((tmp_path / "child").exists() and (tmp_path / "child").read_text()):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        process.send_signal(number)
        assert process.stderr.read().splitlines()[-1] == "interrupted"
    assert process.returncode == 130
    for name in ("daemon", "child"):
        assert not psutil.pid_exists(int((tmp_path / name).read_text()))
    assert not any(Path("dist").iterdir())
    assert not list(Path(os.environ["TMPDIR"]).rglob("probe.c"))


def test_a_step_can_wait_for_its_own_daemon_to_end(project):
    script = "(setsid sleep 0.2 & echo $! > pid); while kill -0 $(cat pid); do sleep 0.1; done"
    assert build(write(project, script=script), timeout=120)


def test_steps_take_placeholders_patches_and_paths_with_spaces(project, tmp_path):
    folder = tmp_path / "my recipes"
    folder.mkdir()
    (folder / "note.patch").write_text(
        '--- /dev/null\n+++ b/note.h\n@@ -0,0 +1 @@\n+#define NOTE " patched"\n'
    )
    include = "-I$(python -c 'import sysconfig; print(sysconfig.get_path(\"include\"))')"
    (folder / "compile.sh").write_text(f'INCLUDE={include}; /usr/bin/gcc "$@" {COMPILE}')
    recipe = """
        [[package]]
        source = "../project"
        tiers = ["avx2"]
        patches = ["note.patch"]
        steps = ["sh {recipe}/compile.sh {gcc_flags} -include note.h", "{python} pack.py out"]
        wheel = "out/*.whl"
    """
    write(folder, recipe=recipe)
    assert report_of(build(folder)["avx2"]["wheel"]) == "avx2 optimised patched"

    (folder / "compile.sh").write_text("true")
    write(folder, recipe=recipe.replace("pack.py out", "pack.py elsewhere"))
    assert "'out/*.whl' matches no wheel" in refusal("build", folder)


def test_config_settings_reach_the_backend(project):
    recipe = "config-settings = { EXTRA = '-DNOTE=\"_configured\"' }"
    write(project, recipe=recipe, script=f"$CC $EXTRA {COMPILE}")
    assert report_of(build_one(project, "avx2")) == "avx2 optimised_configured"


def test_the_smoke_test_runs_on_each_tiers_weakest_cpu_and_says_how(project, tmp_path):
    emulator("avx2")
    (tmp_path / "probe.py").write_text("raise SystemExit('the wheel is shadowed')")
    (tmp_path / "smoke.py").write_text(
        "import ctypes, probe\n"
        "leaf = ctypes.CDLL(None).__x86_get_cpuid_feature_leaf\n"
        "leaf.restype = ctypes.POINTER(ctypes.c_uint32 * 8)\n"
        "print(probe.report(), 'AVX2:', bool(leaf(1).contents[1] & 32))\n"
    )
    jobs = build(project, "--test", "python smoke.py >> runs")
    highest = "native" if host_tier() == "avx512" else "not run"
    assert [job["test"] for job in jobs.values()] == ["emulated", "emulated", highest]
    runs = (tmp_path / "runs").read_text().splitlines()
    assert runs[:2] == [
        "compiled for baseline optimised; AVX2: False",
        "compiled for avx2 optimised; AVX2: True",
    ]


def test_a_wheel_that_fails_its_smoke_test_is_withheld(project, tmp_path):
    def test_with(command):
        return refusal("build", project, "--tier", "baseline", "-o", "withheld", "--test", command)

    (tmp_path / "smoke.py").write_text("import probe")
    build_one(project, "baseline", "--test", "python smoke.py")
    (tmp_path / "smoke.py").write_text("import probe; raise SystemExit(probe.square(2) != 5)")
    assert "the test" in test_with("python smoke.py")
    assert "never started the Python that has the wheel" in test_with("true")
    assert not any(Path("withheld").iterdir())


def test_a_tier_is_added_to_a_published_release_and_a_rebuild_replaces_one(project, index):
    def matrix(*arguments):
        result = tierwheel(
            "build", project, "--matrix", "--skip-published", *arguments, env=index.env
        )
        return [job["tier"] for job in json.loads(result.stdout)]

    write(project, recipe='tiers = ["baseline"]\nplatform-tag = "manylinux_2_28_x86_64"')
    index.upload(build_one(project, "baseline"))
    assert matrix() == []

    write(project, recipe='tiers = ["baseline", "avx2"]')
    assert matrix() == ["avx2"]
    assert matrix("--python", "3.99") == ["baseline", "avx2"]
    added = build(project, "--skip-published", "-o", "added", env=index.env)
    assert statuses(added) == {"baseline": "published", "avx2": "built"}
    (wheel,) = Path("added").iterdir()
    assert wheel.name.endswith("-manylinux_2_28_x86_64.whl")

    assert matrix("--rebuild", 2) == ["baseline", "avx2"]
    index.upload(rebuilt := build_one(project, "baseline", "--rebuild", 2))
    assert "-1baseline_r02-" in rebuilt.name
    assert matrix("--rebuild", 2) == ["avx2"]


def test_pip_in_a_step_is_the_environments_own(project):
    recipe = 'steps = ["pip --version | grep $VIRTUAL_ENV", "pip wheel --wheel-dir dist ."]'
    wheel = build_one(write(project, recipe=recipe), "avx2")
    assert report_of(wheel) == "avx2 optimised"


def test_a_python_too_old_for_our_pip_is_built_for_and_tested(project):
    try:
        find_interpreter("3.9")
    except TierwheelError:
        pytest.skip("needs a Python 3.9")
    job = build(
        project, "--tier", "baseline", "--python", "3.9", "--test", "python -c 'import probe'"
    )
    assert "-cp39-cp39-" in job["baseline"]["wheel"]
    assert job["baseline"]["test"] in ("emulated", "native")


def test_a_recipes_accents_reach_the_build_in_an_ascii_locale(project):
    recipe = """
        env.AUTHOR = "Zoë"
        flags = ['-DNOTE=" à"']
        steps = [
            'test "$AUTHOR" = Zoë',
            'python -c "import pack; pack.build_wheel(\\"dist\\")"',
        ]
    """
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    wheel = build_one(write(project, recipe=recipe), "baseline", env=ascii_only)
    assert " à;".encode() in binaries_of(wheel)["probe.so"]
    assert '-DNOTE=" à"' in read_wheel(wheel).marker.flags
    assert "AUTHOR" in tierwheel("build", project, "--dry-run", env=ascii_only).stdout


def test_steps_find_patchelf_and_none_of_tierwheels_other_programs(project):
    steps = ["patchelf --version", "! command -v auditwheel", "python pack.py dist"]
    write(project, recipe=f"steps = {steps}")
    assert build(project, "--tier", "baseline", env={"PATH": os.defpath})
