"""`doctor`, on a host and on a wheel."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.tags import compatible_tags, cpython_tags, mac_platforms

from client_plugin.cpu.choice import TierChoice
from client_plugin.cpu.diagnosis import Surroundings, likely_causes
from client_plugin.wheel_fit import Machine, misfits
from tests.client_plugin.environments import needs_linux_x86_64
from tests.client_plugin.listings import proc_cpuinfo
from tests.support.cpus import emulator, host_tier, needs_tier
from tests.support.programs import TIERWHEEL, refusal, run, tierwheel
from tests.support.wheels import make_wheel
from tierwheel.cpu.listing import parse_listing
from tierwheel.tiers import BASELINE
from tierwheel.wheels.name import WheelName

pytestmark = pytest.mark.slow


def cpu_of(tier):
    return parse_listing(proc_cpuinfo(tier), "glibc")


def host_with(platforms, abi="cp311"):
    version = (3, int(abi[3:5]))
    tags = [*cpython_tags(version, [abi], platforms), *compatible_tags(version, abi[:5], platforms)]
    return Machine(tags, f"3.{version[1]}.2", TierChoice(cpu_of("avx2").tier, cpu_of("avx2")))


GLIBC_2_28 = ["linux_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(28, 4, -1))]
HOSTS = {
    "linux": host_with([*GLIBC_2_28, "manylinux2014_x86_64"]),
    "free-threaded": host_with(GLIBC_2_28, "cp313t"),
    "alpine": host_with(["musllinux_1_2_x86_64", "linux_x86_64"]),
    "high-sierra": host_with(list(mac_platforms((10, 13), "x86_64"))),
    "windows": host_with(["win_amd64"]),
}
CASES = [
    ("linux", "cp312-cp312-manylinux2014_x86_64", "python", "3.12, and this is CPython 3.11"),
    ("linux", "cp312-abi3-linux_x86_64", "python", "CPython 3.12 or later"),
    ("linux", "py2-none-any", "python", "for Python 2,"),
    ("linux", "cp311-cp311d-linux_x86_64", "abi", "the debug ABI cp311d"),
    ("free-threaded", "cp39-abi3-linux_x86_64", "abi", "this has the free-threaded ABI"),
    ("linux", "cp311-cp311-manylinux2014_aarch64", "architecture", "for aarch64"),
    ("linux", "cp311-cp311-manylinux_2_34_x86_64", "glibc", "or later, and this is glibc 2.28"),
    ("alpine", "cp311-cp311-manylinux2014_x86_64", "system", "this is Linux with musl"),
    ("high-sierra", "cp311-cp311-macosx_10_14_x86_64", "macos", "and this is macOS 10.13"),
    ("high-sierra", "cp311-cp311-win_amd64", "system", "for Windows, and this is macOS"),
    ("windows", "cp311-cp311-win32", "architecture", "for i686"),
    ("linux", "4avx512-cp311-cp311-linux_x86_64", "tier", "this CPU is avx2 (no avx512f"),
    ("linux", "py2.py3-none-win32.manylinux_2_31_x86_64", "glibc", "2.31"),
]


@pytest.mark.parametrize(("host", "tags", "aspect", "words"), CASES)
def test_the_one_thing_that_does_not_fit_is_named(host, tags, aspect, words):
    name = WheelName.parse(f"demo-1.0-{tags}.whl")
    [misfit] = misfits(name, name.claim.tier or BASELINE, "", HOSTS[host])
    assert misfit.aspect == aspect
    assert words in misfit.message


@given(st.sampled_from(list(HOSTS.values())), st.data())
def test_there_is_a_reason_exactly_when_an_installer_would_refuse(host, data):
    parts = zip(*(case[1].split("-")[-3:] for case in CASES), strict=True)
    tag = "-".join(data.draw(st.sampled_from(choices)) for choices in parts)
    name = WheelName.parse(f"demo-1.0-{tag}.whl")
    assert bool(misfits(name, BASELINE, "", host)) == name.tags.isdisjoint(host.tags)


@needs_linux_x86_64
def test_a_real_wheel_is_judged_by_its_marker_and_metadata_too(tmp_path):
    fitting = make_wheel(tmp_path, tier="avx2")
    assert tierwheel("doctor", fitting, "--tier=avx2").stdout == f"{fitting.name} fits\n"
    wheel = make_wheel(tmp_path, tier="avx512", metadata="Requires-Python: <3.6\n")
    result = tierwheel("doctor", wheel, "--tier=avx2", "--json", check=False)
    aspects = [reason["aspect"] for reason in json.loads(result.stdout)["reasons"]]
    assert (result.returncode, aspects) == (1, ["python", "tier"])


def test_a_damaged_or_misnamed_wheel_is_refused(tmp_path):
    wheel = make_wheel(tmp_path)
    wheel.write_bytes(wheel.read_bytes()[:100])
    assert "is damaged" in refusal("doctor", wheel)
    assert "not a wheel's name" in refusal("doctor", "demo-1.0-py3-none-any (1).whl")


def test_a_working_index_and_token_are_shown(stocked):
    report = json.loads(tierwheel("doctor", "--json", env=stocked.env).stdout)
    assert (report["tier"], report["index"]["token"]["scope"]) == (host_tier(), "admin")
    assert "tests: admin on *; never expires" in tierwheel("doctor", env=stocked.env).stdout


def test_a_failing_index_still_leaves_the_cpu_explained(stocked, dead_url):
    for url, cause in [(stocked.url, "needs a token"), (dead_url, "cannot reach")]:
        result = tierwheel("doctor", "--index", url, check=False)
        assert result.returncode == 1
        assert cause in result.stdout
        assert f"Tier      {host_tier()}" in result.stdout


@needs_tier("avx2")
def test_an_emulator_is_named_with_the_features_that_it_hides():
    output = run(*emulator("sse4"), *TIERWHEEL, "doctor").stdout
    assert "avx2 also needs avx, avx2, bmi1" in output
    assert "an emulator" in output


@pytest.mark.parametrize(
    ("around", "cause"),
    [
        (Surroundings(model="QEMU Virtual CPU version 2.5+"), "generic CPU model"),
        (Surroundings(kernel_features={"hypervisor"}), "virtual machine"),
        (Surroundings(under_rosetta=True), "Rosetta"),
        (
            Surroundings("", cpu_of("avx2").features, False, "glibc.cpu.hwcaps=-AVX2"),
            "GLIBC_TUNABLES",
        ),
    ],
)
def test_the_likely_cause_of_a_low_tier_is_named(around, cause):
    [found] = likely_causes(cpu_of("sse4"), around)
    assert cause in found
    assert likely_causes(cpu_of("avx512"), around) == []


def test_an_old_cpu_on_bare_metal_needs_no_excuse():
    assert likely_causes(cpu_of("sse4"), Surroundings("Xeon X5570", cpu_of("sse4").features)) == []
