"""`check` and `check --fix`"""

import json
import signal

import pytest

from tests.client_plugin.environments import drives_installers, tier_in
from tests.support.cpus import emulator, needs_tier
from tests.support.programs import TIERWHEEL, program, run
from tests.support.servers import start_index
from tests.support.wheels import make_release, make_wheel

pytestmark = drives_installers

DOT_PRODUCT = """
int dot(const int *a, const int *b, int n) {
    int sum = 0;
    for (int i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}
"""
REAL_WORK = """
import ctypes, dot
numbers = (ctypes.c_int * 100)(*range(100))
print(ctypes.CDLL(dot.__path__[0] + "/dot.so").dot(numbers, numbers, 100))
"""


def report(environment, tier, *args, **options):
    result = environment.tierwheel("check", "--json", "--tier", tier, *args, check=False, **options)
    answer = json.loads(result.stdout)
    problems = {finding["name"]: finding["problem"] for finding in answer["findings"]}
    return result.returncode, problems


@pytest.fixture(scope="module")
def real_code(stocked, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dot")
    for tier, march in [("baseline", "x86-64"), ("avx2", "x86-64-v3")]:
        compiler = [program("gcc"), "-O3", f"-march={march}", "-shared", "-fPIC", "-xc", "-"]
        run(*compiler, "-o", folder / "dot.so", input=DOT_PRODUCT)
        files = {"dot/dot.so": (folder / "dot.so").read_bytes()}
        stocked.upload(make_wheel(folder, "dot", tier=tier, files=files))


@pytest.mark.usefixtures("real_code")
def test_an_avx2_environment_fails_on_an_older_cpu_and_works_after_the_fix(
    with_pip_or_uv, tmp_path
):
    environment = with_pip_or_uv
    environment.install("avx2", "dot")

    def on_nehalem(*command):
        return run(
            *emulator("sse4"), *command, env=environment.variables, check=False, cwd=tmp_path
        )

    assert on_nehalem(environment.python, "-c", REAL_WORK).returncode == -signal.SIGILL
    check = [*TIERWHEEL, "check", "--python", environment.python]
    failed = on_nehalem(*check, "--offline")
    assert failed.returncode == 1
    assert all(fact in failed.stdout for fact in ("dot 1.0", "avx2", "sse4"))
    assert f"Run: tierwheel check --fix --python {environment.python}\n" in failed.stdout
    fixed = on_nehalem(*check, "--fix")
    assert (fixed.returncode, fixed.stdout.splitlines()[0]) == (0, "dot 1.0: baseline (was avx2)")
    assert on_nehalem(environment.python, "-c", REAL_WORK).stdout == "328350\n"


@needs_tier("sse4")
def test_a_tier_baked_into_an_image_does_not_hide_an_older_cpu(with_uv, wheels):
    with_uv.put(wheels["demo-avx2"])
    env = {"TIERWHEEL_TIER": "avx2", "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2"}
    assert with_uv.tierwheel("check", env=env, check=False).returncode == 1
    assert report(with_uv, "avx2", env=env) == (0, {})


def test_no_installed_code_runs_not_even_at_start_up(with_uv, wheels, tmp_path):
    with_uv.put(wheels["demo-avx2"])
    trap = f"import os; os.mkdir({str(tmp_path / 'ran')!r})\n"
    for name in ("demo/__init__.py", "hook.pth", "sitecustomize.py"):
        (with_uv.site / name).write_text(trap)
    assert report(with_uv, "baseline") == (1, {"demo": "above"})
    assert not (tmp_path / "ran").exists()


def test_better_wheels_are_reported_without_failing_and_are_fixed(with_uv, wheels):
    with_uv.put(wheels["demo-stock"], wheels["other-baseline"], wheels["plain"])
    assert report(with_uv, "avx2", "--offline") == (0, {})
    assert report(with_uv, "avx2") == (0, {"demo": "better", "other": "better"})
    plain = with_uv.stamp("plain")
    assert report(with_uv, "avx2", "--fix") == (0, {})
    assert (with_uv.tier_of("demo"), with_uv.stamp("plain")) == ("avx2", plain)


def test_a_yanked_tier_gives_way_to_a_lower_one_and_then_to_its_rebuild(with_uv, stocked, tmp_path):
    stocked.upload(*make_release(tmp_path, "faulty"))
    with_uv.install("avx2", "faulty")
    run(*TIERWHEEL, "yank", "faulty==1.0", "--tier=avx2", "--reason=bad sums", env=stocked.env)
    result = with_uv.tierwheel("check", "--tier=avx2", check=False)
    assert (result.returncode, "bad sums" in result.stdout) == (1, True)
    with_uv.tierwheel("check", "--tier=avx2", "--fix")
    assert with_uv.tier_of("faulty") == "baseline"
    stocked.upload(make_wheel(tmp_path, "faulty", tier="avx2", build="3avx2_r02"))
    assert report(with_uv, "avx2", "--fix") == (0, {})
    assert with_uv.tier_of("faulty") == "avx2"


def test_compiled_wheels_with_no_passed_audit_are_counted(with_uv, wheels, tmp_path):
    audited = make_wheel(
        tmp_path, "audited", tier="baseline", marker={"audit": {"verdict": "clean"}}
    )
    unaudited = make_wheel(tmp_path, "other", tier="baseline", marker={"audit": None})
    with_uv.put(audited, unaudited, wheels["demo-stock"], wheels["plain"])
    found = json.loads(with_uv.tierwheel("check", "--offline", "--json").stdout)
    assert (found["packages"], found["unaudited"]) == (4, ["demo", "other"])


@pytest.mark.parametrize("damage", [b"", b"\xff\xfe{", b"[]", b'{"format": 1, "tier": 3}'])
def test_a_damaged_marker_fails_and_its_build_tag_stands_in(with_uv, wheels, damage):
    with_uv.put(wheels["demo-avx2"])
    (with_uv.site / "demo-1.0.dist-info" / "tierwheel.json").write_bytes(damage)
    assert report(with_uv, "avx2", "--offline") == (1, {"demo": "damaged"})
    assert report(with_uv, "baseline", "--offline") == (1, {"demo": "above"})


def test_a_damaged_marker_is_fixed(with_uv, wheels):
    with_uv.put(wheels["demo-avx2"])
    (with_uv.site / "demo-1.0.dist-info" / "tierwheel.json").write_text("{")
    assert report(with_uv, "avx2", "--fix") == (0, {})


def test_a_tier_newer_than_the_client_counts_as_above_and_is_fixed(with_uv, tmp_path):
    with_uv.put(make_wheel(tmp_path, "demo", tier="amx", build="5amx"))
    assert report(with_uv, "avx512", "--offline") == (1, {"demo": "above"})
    assert report(with_uv, "avx512", "--fix") == (0, {})


def test_an_index_that_is_down_fails_the_check_unless_it_is_offline(with_uv, wheels, dead_url):
    with_uv.put(wheels["demo-avx2"])
    with_uv.variables["TIERWHEEL_INDEX"] = dead_url
    for flags in (["--tier=avx2"], ["--tier=avx2", "--fix"]):
        line = with_uv.refusal("check", *flags)
        assert (dead_url in line, "--offline" in line) == (True, True)
        with_uv.tierwheel("check", *flags, "--offline")
    assert report(with_uv, "baseline") == (1, {"demo": "above"})
    line = with_uv.refusal("check", "--fix", "--tier=baseline")
    assert ("demo 1.0" in line, dead_url in line) == (True, True)
    assert with_uv.tier_of("demo") == "avx2"


def test_a_download_that_fails_leaves_the_old_package(with_pip_or_uv, tmp_path):
    baseline, avx2 = make_release(tmp_path, "spoilt", tiers=("baseline", "avx2"))
    with_pip_or_uv.put(avx2)
    with start_index(tmp_path / "store") as index:
        index.upload(baseline)
        content = baseline.read_bytes()
        files = filter(lambda path: path.is_file(), (tmp_path / "store").rglob("*"))
        [blob] = [path for path in files if path.read_bytes() == content]
        blob.write_bytes(content[::-1])
        line = with_pip_or_uv.refusal("check", "--fix", "--tier=baseline", env=index.env)
    assert "spoilt 1.0" in line
    assert with_pip_or_uv.tier_of("spoilt") == "avx2"


def test_what_conda_installed_is_left_to_conda(with_uv, wheels):
    with_uv.put(wheels["demo-stock"])
    (with_uv.site / "demo-1.0.dist-info" / "INSTALLER").write_text("conda")
    assert report(with_uv, "avx2", "--fix") == (0, {})
    assert with_uv.tier_of("demo") == "stock"


def test_a_target_folder_is_fixed_in_place_whatever_old_metadata_it_holds(
    environment_with, stocked, tmp_path
):
    environment, target = environment_with("pip"), tmp_path / "target"
    for version in ("1.0", "2.0"):
        files = {"moving/version.py": version}
        stocked.upload(*make_release(tmp_path, "moving", version, files=files))
    environment.install("avx2", "--target", target, "moving==2.0")
    environment.install("avx2", "--target", target, "--upgrade", "moving==1.0")
    assert report(environment, "baseline", "--fix", env={"PYTHONPATH": target}) == (0, {})
    assert tier_in(target, "moving") == "baseline"
    assert (target / "moving" / "version.py").read_text() == "1.0"


def test_upstreams_stock_wheel_replaces_a_tier_that_the_index_no_longer_has(with_uv, tmp_path):
    with start_index(tmp_path / "public", "--anonymous-read") as public:
        public.upload(make_wheel(tmp_path, "gone"))
        with start_index(tmp_path / "ours", "--upstream", f"{public.url}simple/") as ours:
            with_uv.put(make_wheel(tmp_path, "gone", tier="avx2"))
            assert report(with_uv, "baseline", "--fix", env=ours.env) == (0, {})
    assert with_uv.tier_of("gone") == "stock"


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_fix_that_the_installers_settings_would_send_elsewhere_fails(
    environment_with, wheels, tmp_path, installer
):
    environment, elsewhere = environment_with(installer), tmp_path / "elsewhere"
    environment.put(wheels["demo-avx2"])
    (tmp_path / "uv.toml").write_text(f'[pip]\ntarget = "{elsewhere}"\n')
    options = {"env": {"PIP_TARGET": elsewhere}, "cwd": tmp_path}
    assert "target" in environment.refusal("check", "--fix", "--tier=baseline", **options)
    assert (environment.tier_of("demo"), elsewhere.exists()) == ("avx2", False)
