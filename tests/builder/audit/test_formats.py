"""Windows and macOS binaries, other architectures, and files that are damaged."""

import random
import struct

import pytest

from tests.builder.audit.corpus import MODULE, V3, Toolchain, audit, check, dispatch, kernel, module
from tests.support.programs import program
from tierwheel.tiers import BASELINE

pytestmark = pytest.mark.slow

WINDOWS = {"tag": "cp311-cp311-win_amd64"}
CASES = [
    ([kernel("work")], "clean"),
    ([kernel("work", V3)], "violates"),
    (dispatch("CPUID"), "dispatches"),
    (dispatch("POINTER"), "dispatches"),
    (dispatch("REMEMBERED"), "dispatches"),
    ([check("STRAY_IN_LOOP"), kernel("stray", V3)], "violates"),
]


def macos(version="11_0", architecture="x86_64"):
    return {"tag": f"cp311-cp311-macosx_{version}_{architecture}"}


def universal(*slices):
    header, body = struct.pack(">II", 0xCAFEBABE, len(slices)), b""
    for content in slices:
        kind = struct.unpack_from("<II", content, 4)
        header += struct.pack(">5I", *kind, 16384 + len(body), len(content), 14)
        body += content + bytes(-len(content) % 16384)
    return header.ljust(16384, b"\0") + body


@pytest.fixture(scope="module")
def arm_slice(apple, tmp_path_factory):
    arm = Toolchain(tmp_path_factory.mktemp("arm"), *apple.command, "--target=arm64-apple-macos11")
    return arm.library([kernel("work", "-march=armv8-a")]).read_bytes()


@pytest.fixture(scope="module")
def samples(gcc, mingw, apple):
    parts = [check("STRAY_IN_LOOP"), kernel("stray", V3)]
    return {
        "demo/elf.so": gcc.library([module(), *parts], "-s").read_bytes(),
        "demo/pe.dll": mingw.library(parts, "-s", name="pe.dll").read_bytes(),
        "demo/macho.dylib": apple.library(parts).read_bytes(),
    }


@pytest.mark.parametrize(("parts", "verdict"), CASES)
def test_a_pe_file_is_judged(mingw, tmp_path, parts, verdict):
    binary = mingw.library(parts, "-s", name="native.dll")
    assert audit(tmp_path, {"demo/native.pyd": binary}, **WINDOWS).verdict == verdict


@pytest.mark.parametrize(("parts", "verdict"), CASES)
def test_a_mach_o_file_is_judged_alone_or_as_a_slice(apple, arm_slice, tmp_path, parts, verdict):
    program("ld.lld")
    thin = apple.library(parts).read_bytes()
    assert audit(tmp_path, {MODULE: thin}, **macos()).verdict == verdict
    both = {MODULE: universal(arm_slice, thin)}
    assert audit(tmp_path, both, **macos(architecture="universal2")).verdict == verdict


def test_evidence_names_the_function_in_every_format(samples, tmp_path):
    found = audit(tmp_path, samples).violations
    assert {(each.file, each.function) for each in found} == {(name, "stray") for name in samples}


def test_what_every_mac_of_a_version_has_is_baseline_there(apple, tmp_path):
    files = {MODULE: apple.library([kernel("work", "-march=penryn")])}
    assert audit(tmp_path, files, **macos("10_12")).verdict == "clean"
    assert audit(tmp_path, files, **macos("10_9")).verdict == "violates"


def test_another_architecture_is_not_audited(gcc, mingw, arm_slice, samples, tmp_path):
    elf, pe = bytearray(samples["demo/elf.so"]), bytearray(samples["demo/pe.dll"])
    struct.pack_into("<H", elf, 18, 183)
    struct.pack_into("<H", pe, pe.index(b"PE\0\0") + 4, 0xAA64)
    for content in (elf, pe, arm_slice):
        found = audit(tmp_path, {MODULE: bytes(content)})
        assert (found.verdict, found.needs) == ("not audited", None)
        assert "another architecture" in found.notes[0]


def test_a_violation_outranks_a_file_that_cannot_be_judged(samples, arm_slice, tmp_path):
    assert audit(tmp_path, samples | {"demo/arm.so": arm_slice}).verdict == "violates"


@pytest.mark.parametrize("share", [0, 0.001, 0.01, 0.1, 0.5, 0.9])
def test_a_cut_off_binary_is_not_audited(samples, tmp_path, share):
    cut = {name: content[: int(len(content) * share)] for name, content in samples.items()}
    assert [file.verdict(BASELINE) for file in audit(tmp_path, cut).files] == ["not audited"] * 3


def test_a_packed_binary_is_not_audited(gcc, samples, tmp_path):
    upx = samples["demo/elf.so"][:0x300] + b"UPX!" + samples["demo/elf.so"][0x304:]
    assert "packed" in audit(tmp_path, {MODULE: upx}).notes[0]

    noise = tmp_path / "noise"
    noise.write_bytes(random.Random(1).randbytes(100_000))
    part = ("instruction.c", "-DNAME=work", f'-DINSTRUCTION=".incbin \\"{noise}\\""')
    assert "packed" in audit(tmp_path, {MODULE: gcc.library([part])}).notes[0]


def test_an_instruction_newer_than_the_decoder_is_never_clean(gcc, tmp_path):
    apx_add = ("instruction.c", "-DNAME=work", '-DINSTRUCTION=".byte 0xd5, 0x58, 0x01, 0xc8"')
    found = audit(tmp_path, {MODULE: gcc.library([module(), apx_add])}, "avx512")
    assert found.verdict == "not audited"
    assert "the decoder does not know" in found.notes[0]


def test_damage_anywhere_gives_a_verdict_and_no_crash(samples, tmp_path):
    choices = random.Random(4)
    verdicts = set()
    for _ in range(50):
        damaged = {name: bytearray(content) for name, content in samples.items()}
        for content in damaged.values():
            for _ in range(choices.choice([1, 4, 30])):
                place = choices.randrange(4, choices.choice([700, 2000, len(content)]))
                content[place] = choices.choice([0, 0x7F, 0xFF, choices.randrange(256)])
        found = audit(tmp_path, {name: bytes(content) for name, content in damaged.items()})
        verdicts |= {file.verdict(found.tier) for file in found.files}
    assert verdicts >= {"violates", "not audited"}


def test_files_that_nothing_can_load_are_not_binaries(gcc, tmp_path):
    files = {
        "demo/kernel.o": gcc.compile(kernel("work", V3)),
        "demo/libdemo.so": b"INPUT(libdemo.so.1)\n",
        "demo/MZ.txt": b"MZ is Mozambique's code. " * 10,
        "demo/Main.class": b"\xca\xfe\xba\xbe\0\0\0\x41" + bytes(100),
    }
    found = audit(tmp_path, files)
    assert (found.verdict, found.files) == ("clean", ())
