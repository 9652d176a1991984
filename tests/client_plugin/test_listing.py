"""`detect --cpuinfo`"""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.client_plugin.environments import needs_linux_x86_64
from tests.client_plugin.listings import MAC_HASWELL, MAC_ROSETTA, linux_flags, proc_cpuinfo
from tests.support.cpus import LINUX_FLAGS, TIER_NAMES, host_tier
from tests.support.programs import program, refusal, run, tierwheel
from tierwheel.cpu.listing import UnreadableListing, parse_listing

WRAPPED = textwrap.fill(linux_flags("avx512"), 40, subsequent_indent=" " * 12)
AVX512_SWITCHES = "".join(
    f"hw.optional.avx512{part}: 1\n" for part in ("f", "bw", "cd", "dq", "vl")
)


@pytest.mark.parametrize(
    ("text", "tier"),
    [
        *((proc_cpuinfo(tier, tier), tier) for tier in TIER_NAMES),
        (proc_cpuinfo("avx512", "avx2", "avx512"), "avx2"),
        (f"Architecture: x86_64\n  Flags:  {WRAPPED}\nVirtualization: VT-x\n", "avx512"),
        (f"Architektur: x86_64\nMarkierungen: {linux_flags('avx2')}\n", "avx2"),
        (linux_flags("avx2"), "avx2"),
        (MAC_HASWELL, "avx2"),
        (MAC_HASWELL.replace(": ", " = "), "avx2"),
        (MAC_HASWELL + AVX512_SWITCHES, "avx512"),
        (MAC_HASWELL + "hw.optional.avx2_0: 0\n", "sse4"),
        (MAC_ROSETTA, "sse4"),
    ],
    ids=lambda value: value[:20],
)
def test_each_kind_of_listing_gives_its_tier(text, tier):
    assert parse_listing(text, "node").tier.name == tier


@pytest.mark.parametrize(
    "text",
    [
        "processor : 0\nFeatures : fp asimd evtstrm aes\nCPU architecture: 8\n",
        "Architecture: aarch64\nFlags: fp asimd\n",
        "hw.optional.arm64: 1\nmachdep.cpu.brand_string: Apple M2\n",
    ],
)
def test_an_arm_listing_is_baseline(text):
    cpu = parse_listing(text, "node")
    assert (cpu.architecture, cpu.tier.name) == ("aarch64", "baseline")


@given(st.data(), st.sampled_from(TIER_NAMES[1:]))
def test_a_missing_flag_costs_its_tier_and_all_above(data, tier):
    missing = data.draw(st.sampled_from(LINUX_FLAGS[tier].split()))
    flags = data.draw(st.permutations([f for f in linux_flags("avx512").split() if f != missing]))
    found = parse_listing(f"flags : {' '.join(flags)}", "node").tier.name
    assert found == TIER_NAMES[TIER_NAMES.index(tier) - 1]


@given(st.sampled_from(TIER_NAMES), st.integers(20, 200), st.sampled_from(["", " " * 8]))
def test_flags_may_be_wrapped_in_the_middle_of_a_word(tier, width, indent):
    line = f"Flags:  {linux_flags(tier)}"
    rows = [line[start : start + width].rstrip() for start in range(0, len(line), width)]
    assert parse_listing(f"\n{indent}".join(rows), "node").tier.name == tier


@given(st.text())
def test_text_that_is_no_listing_is_never_baseline(text):
    with pytest.raises(UnreadableListing):
        parse_listing(text, "node")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_listing_may_be_saved_on_windows(tmp_path, encoding):
    (tmp_path / "cpu.txt").write_text(proc_cpuinfo("avx512"), encoding, newline="\r\n")
    result = tierwheel("detect", "--cpuinfo", tmp_path / "cpu.txt", env={"TIERWHEEL_TIER": "sse4"})
    assert (result.stdout, result.stderr) == ("avx512\n", "")


@needs_linux_x86_64
def test_the_real_listings_of_this_host_agree():
    assert tierwheel("detect", "--cpuinfo", "/proc/cpuinfo").stdout.strip() == host_tier()
    listing = run(program("lscpu")).stdout
    assert tierwheel("detect", "--cpuinfo", "-", input=listing).stdout.strip() == host_tier()


@pytest.mark.parametrize(
    "text", ["", "Architecture: x86_64\nCPU(s): 2\n", "flags :\n", "flags: fpu"]
)
def test_a_listing_with_no_flags_is_an_error(text):
    assert "lscpu" in refusal("detect", "--cpuinfo", "-", input=text)


def test_a_missing_or_endless_file_is_refused(tmp_path):
    assert "none" in refusal("detect", "--cpuinfo", tmp_path / "none")
    assert "16 MiB" in refusal("detect", "--cpuinfo", "/dev/zero")
