import email
import tracemalloc
import zipfile

import pytest
from wheel.wheelfile import WheelFile

from builder.repack import repack
from tests.support.wheels import TAG, make_wheel
from tierwheel.errors import InvalidDistribution
from tierwheel.tiers import TIER_BY_NAME
from tierwheel.wheels.marker import Marker
from tierwheel.wheels.reader import read_wheel

AVX2 = Marker(TIER_BY_NAME["avx2"], compiler="gcc 12")
WHEEL_FILE = "demo-1.0.dist-info/WHEEL"


def as_avx2(path, folder, rebuild=0):
    wheel = read_wheel(path)
    return repack(wheel, folder, wheel.name.with_tier(AVX2.tier, rebuild), AVX2)


def headers_of(path):
    with zipfile.ZipFile(path) as archive:
        return email.message_from_bytes(archive.read(WHEEL_FILE))


def test_the_name_the_wheel_file_and_the_marker_all_state_the_tier(tmp_path):
    result = as_avx2(make_wheel(tmp_path), tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == [result]
    assert result.name == f"demo-1.0-3avx2-{TAG}.whl"
    assert headers_of(result).get_all("Build") == ["3avx2"]
    assert read_wheel(result).marker == AVX2


def test_an_earlier_tier_is_replaced(tmp_path):
    result = as_avx2(make_wheel(tmp_path, tier="baseline"), tmp_path, rebuild=2)
    assert headers_of(result).get_all("Build") == ["3avx2_r02"]
    assert read_wheel(result).marker == AVX2


def test_the_build_tag_stays_a_header_after_crlf_and_a_blank_line(tmp_path):
    files = {WHEEL_FILE: f"Wheel-Version: 1.0\r\nbuild: 7\r\nTag: {TAG}\r\n\r\n"}
    headers = headers_of(as_avx2(make_wheel(tmp_path, files=files), tmp_path))
    assert headers.items() == [("Wheel-Version", "1.0"), ("Tag", TAG), ("Build", "3avx2")]


def test_record_holds_the_hash_of_every_member_and_old_signatures_go(tmp_path):
    files = {"demo/é.txt": "data", "demo-1.0.dist-info/RECORD.jws": "{}"}
    with WheelFile(as_avx2(make_wheel(tmp_path, files=files), tmp_path)) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}  # Checks each hash.
    assert contents["demo/é.txt"] == b"data"
    assert "demo-1.0.dist-info/RECORD.jws" not in contents


def test_file_modes_are_kept(tmp_path):
    wheel = make_wheel(tmp_path)
    with zipfile.ZipFile(wheel, "a") as archive:
        program = zipfile.ZipInfo("demo/program")
        program.external_attr = 0o100755 << 16
        archive.writestr(program, "#!/bin/sh\n")
    with zipfile.ZipFile(as_avx2(wheel, tmp_path)) as archive:
        assert archive.getinfo("demo/program").external_attr >> 16 == 0o100755


def test_member_order_dates_and_compression_do_not_change_the_bytes(tmp_path):
    wheel = make_wheel(tmp_path / "a", files={"demo/a.py": "a", "demo/z.py": "z"})
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(tmp_path / wheel.name, "w") as other:
        other.mkdir("demo")
        for name in reversed(source.namelist()):
            other.writestr(name, source.read(name))
    first = as_avx2(wheel, tmp_path / "first")
    second = as_avx2(tmp_path / wheel.name, tmp_path / "second")
    assert first.read_bytes() == second.read_bytes()


def test_a_large_member_is_never_held_in_memory(tmp_path):
    wheel = make_wheel(tmp_path, files={"demo/large": bytes(64 << 20)})
    tracemalloc.start()
    as_avx2(wheel, tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20


def test_a_damaged_member_leaves_nothing_behind(tmp_path):
    wheel = make_wheel(tmp_path)
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("demo/stored", "original")
    wheel.write_bytes(wheel.read_bytes().replace(b"original", b"tampered"))
    with pytest.raises(InvalidDistribution, match="is damaged"):
        as_avx2(wheel, tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []


def test_a_tier_of_another_architecture_is_refused(tmp_path):
    wheel = make_wheel(tmp_path, tag="cp311-cp311-manylinux_2_17_aarch64")
    with pytest.raises(InvalidDistribution, match="a tier of x86_64 alone"):
        as_avx2(wheel, tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []
