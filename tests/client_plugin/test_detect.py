"""`detect` and `url`, on this CPU, on emulated ones, and with each system's probe."""

import ctypes
import json
import platform
import sys
from types import SimpleNamespace

import pytest

from tests.client_plugin.environments import needs_linux_x86_64
from tests.client_plugin.listings import MAC_HASWELL, linux_flags, proc_cpuinfo
from tests.support.cpus import QEMU_CPUS, emulator, host_tier, needs_tier
from tests.support.programs import TIERWHEEL, refusal, run, tierwheel
from tierwheel.cpu import probes
from tierwheel.tiers import TIERS

needs_glibc_probe = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or platform.libc_ver()[1] < "2.33", reason="needs glibc 2.33"
)


def test_detect_prints_one_word():
    assert tierwheel("detect").stdout == host_tier() + "\n"


@needs_linux_x86_64
@needs_glibc_probe
@pytest.mark.parametrize("tier", QEMU_CPUS)
def test_detect_sees_the_emulated_cpu_and_not_the_real_one(tier):
    assert run(*emulator(tier), *TIERWHEEL, "detect").stdout == tier + "\n"


@needs_tier("avx2")
@needs_glibc_probe
@pytest.mark.parametrize(
    ("off", "tier"), [("FMA", "sse4"), ("BMI2", "sse4"), ("POPCNT", "baseline")]
)
def test_one_unusable_feature_costs_the_whole_tier(off, tier):
    env = {"GLIBC_TUNABLES": f"glibc.cpu.hwcaps=-{off}"}
    assert tierwheel("detect", env=env).stdout == tier + "\n"


def test_detect_and_url_load_no_slow_library():
    for command in (["detect"], ["url", "--index", "http://127.0.0.1"]):
        imports = run(sys.executable, "-X", "importtime", *TIERWHEEL[1:], *command).stderr
        loaded = {line.split()[-1] for line in imports.splitlines()}
        assert "tierwheel.cpu.probes" in loaded
        assert loaded.isdisjoint({"cpuinfo", "packaging", "urllib.request", "json"})


def test_the_flag_beats_the_variable_which_beats_the_file(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text('tier = "x86-64-v2"\n')
    env = {"TIERWHEEL_CONFIG": config}

    def answer(*args):
        report = json.loads(tierwheel("detect", "--json", *args, env=env).stdout)
        assert report["cpu_tier"] == host_tier()
        return report["tier"], report["source"]

    assert answer() == ("sse4", str(config))
    env["TIERWHEEL_TIER"] = "AVX-512"
    assert answer() == ("avx512", "TIERWHEEL_TIER")
    assert answer("--tier", "v3") == ("avx2", "--tier")


@needs_tier("sse4")
@needs_glibc_probe
def test_only_a_tier_above_the_cpu_draws_a_warning():
    assert tierwheel("detect", "--tier", "baseline").stderr == ""
    weakened = {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2", "TIERWHEEL_TIER": "avx2"}
    assert "TIERWHEEL_TIER" in tierwheel("detect", env=weakened).stderr


@needs_tier("sse4")
@needs_glibc_probe
def test_a_saved_tier_never_raises_a_host_above_its_cpu(tmp_path):
    (tmp_path / "config.toml").write_text('tier = "avx2"\n')
    env = {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2", "TIERWHEEL_CONFIG": tmp_path / "config.toml"}
    assert tierwheel("detect", env=env).stdout == "sse4\n"


def test_an_unknown_tier_names_where_it_was_set():
    line = refusal("detect", env={"TIERWHEEL_TIER": "avx3"}, exit_code=2)
    assert ("TIERWHEEL_TIER" in line, "avx3" in line) == (True, True)


def test_url_is_the_view_of_this_host_with_no_token():
    env = {"TIERWHEEL_INDEX": "https://me:secret@wheels.example.com/py/simple/"}
    url = tierwheel("url", env=env).stdout
    assert url == f"https://wheels.example.com/py/{host_tier()}/simple/\n"
    assert "TIERWHEEL_INDEX" in refusal("url", exit_code=2)


def test_glibc_is_asked_about_every_feature_of_the_table():
    asked = {feature for bits in probes.CPUID_BITS.values() for feature in bits}
    assert asked == set(TIERS[-1].features)


def test_an_avx512_cpu_is_read_from_the_active_words_alone(monkeypatch):
    # ECX of leaf 1, EBX of leaf 7 and ECX of leaf 0x80000001, of a Skylake-SP.
    registers = [[0, 0, 0x7FFEFBFF, 0], [0, 0xD39FFFFB, 0, 0], [0, 0, 0x121, 0]]

    def tier_with(active):
        def leaf(index):
            return SimpleNamespace(contents=registers[index] + active[index])

        monkeypatch.setattr(ctypes, "CDLL", lambda _: {"__x86_get_cpuid_feature_leaf": leaf})
        return detect_on(monkeypatch, "linux").tier.name

    assert tier_with(registers) == "avx512"
    assert tier_with([registers[0], [0, 0x0000FFFB, 0, 0], registers[2]]) == "avx2"


class Musl:
    def __init__(self, _):
        pass

    def __getitem__(self, symbol):
        raise AttributeError(symbol)


def detect_on(monkeypatch, system):
    chosen = probes.probes_for(system)
    with monkeypatch.context() as patch:
        patch.setattr(probes, "process_architecture", lambda: "x86_64")
        patch.setattr(probes, "probes_for", lambda _: chosen)
        return probes.detect_cpu()


def test_without_glibc_the_kernel_is_asked_and_without_that_it_is_baseline(monkeypatch, tmp_path):
    monkeypatch.setattr(ctypes, "CDLL", Musl)
    monkeypatch.setattr(probes, "PROC_CPUINFO", tmp_path / "cpuinfo")
    assert detect_on(monkeypatch, "linux").tier.name == "baseline"
    (tmp_path / "cpuinfo").write_text(proc_cpuinfo("avx512", "avx2"))
    assert detect_on(monkeypatch, "linux").tier.name == "avx2"


@pytest.mark.parametrize(("switch", "tier"), [(1, "avx512"), (0, "avx2"), (None, "avx2")])
def test_on_macos_the_kernels_switches_decide_avx512(monkeypatch, switch, tier):
    lists = dict(line.split(": ") for line in MAC_HASWELL.splitlines())
    lists["machdep.cpu.leaf7_features"] += " AVX512F AVX512DQ AVX512CD AVX512BW AVX512VL"

    def sysctl(name):
        if name in lists:
            return lists[name].encode() + b"\0"
        return b"" if switch is None else switch.to_bytes(4, "little")

    monkeypatch.setattr(probes, "sysctl", sysctl)
    assert detect_on(monkeypatch, "darwin").tier.name == tier


@pytest.mark.parametrize(
    ("state", "tier"), [(0xE7, "avx512"), (0x27, "avx2"), (0x07, "avx2"), (0x03, "sse4")]
)
def test_windows_must_enable_what_the_cpu_has(monkeypatch, state, tier):
    flags = [*linux_flags("avx512").split(), "osxsave"]
    monkeypatch.setattr(probes, "ask_py_cpuinfo", lambda: probes.feature_names(flags))
    monkeypatch.setattr(probes, "windows_saved_state", lambda: state)
    assert detect_on(monkeypatch, "win32").tier.name == tier


@pytest.mark.slow
@needs_linux_x86_64
def test_other_systems_get_the_tier_from_the_real_py_cpuinfo(monkeypatch):
    cpu = detect_on(monkeypatch, "freebsd14")
    assert (cpu.source, cpu.tier.name) == ("py-cpuinfo", host_tier())


def test_a_probe_that_never_answers_gives_baseline_and_a_warning(monkeypatch, capsys):
    monkeypatch.setattr(probes, "_CPUID_SCRIPT", "import time; time.sleep(600)")
    monkeypatch.setattr(probes, "PROBE_SECONDS", 0.1)
    assert detect_on(monkeypatch, "freebsd14").tier.name == "baseline"
    assert "TIERWHEEL_TIER" in capsys.readouterr().err


def test_arm_is_baseline(monkeypatch):
    monkeypatch.setattr("os.uname", lambda: SimpleNamespace(machine="arm64"))
    cpu = probes.detect_cpu()
    assert (cpu.architecture, cpu.tier.name) == ("aarch64", "baseline")
