import json
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.wheels import PYTHON, make_wheel
from tierwheel.errors import InvalidDistribution
from tierwheel.tiers import TIERS
from tierwheel.wheels import archive
from tierwheel.wheels.marker import AuditRecord, InvalidMarker, Marker, Verdict, Waiver
from tierwheel.wheels.reader import read_wheel


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = make_wheel(tmp_path_factory.mktemp("sample"), tier="avx2")
    return path, path.read_bytes()


@given(st.data())
def test_a_changed_byte_is_harmless_or_refused_but_never_a_crash(sample, data):
    path, content = sample
    changed = bytearray(content)
    changed[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    path.write_bytes(changed)
    with suppress(InvalidDistribution):
        assert read_wheel(path, checksums=True).tier.name == "avx2"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"files": {"/etc/passwd": ""}}, "leaves it"),
        ({"files": {"C:\\x": ""}}, "leaves it"),
        ({"files": {"demo\\..\\..\\x": ""}}, "leaves it"),
        ({"files": {"other-1.0.dist-info/METADATA": ""}}, "2 .dist-info folders"),
        ({"requires": ["not a requirement !"]}, "invalid metadata"),
        ({"build": "1AVX_512"}, "build tag for 1AVX_512"),
        ({"tier": "avx2", "marker": {"format": 2}}, "Upgrade Tierwheel"),
        ({"tier": "avx2", "marker": {"source": "x" * 70_000}}, "above the limit"),
        ({"tier": "avx2", "tag": f"{PYTHON}-{PYTHON}-manylinux_2_17_aarch64"}, "x86_64 alone"),
    ],
)
def test_a_bad_wheel_is_refused_by_name(tmp_path, options, words):
    path = make_wheel(tmp_path, **options)
    with pytest.raises(InvalidDistribution, match=words) as refusal:
        read_wheel(path)
    assert str(refusal.value).startswith(path.name)


@pytest.mark.parametrize(
    ("limit", "words"),
    [("MAX_MEMBERS", "members; the limit"), ("MAX_UNPACKED_BYTES", "unpacks beyond")],
)
def test_an_archive_past_a_limit_is_refused(tmp_path, monkeypatch, limit, words):
    monkeypatch.setattr(archive, limit, 3)
    with pytest.raises(InvalidDistribution, match=words):
        read_wheel(make_wheel(tmp_path))


def test_a_list_of_members_past_its_limit_is_refused_unread(tmp_path):
    path = make_wheel(tmp_path, files={f"{n:060000}": "" for n in range(300)})
    with pytest.raises(InvalidDistribution, match="list of members above 16 MiB"):
        read_wheel(path)


def test_a_member_that_is_there_twice_is_refused(tmp_path):
    path = make_wheel(tmp_path, tier="baseline")
    with zipfile.ZipFile(path, "a") as opened, pytest.warns(UserWarning, match="Duplicate"):
        opened.writestr("demo-1.0.dist-info/tierwheel.json", '{"format": 1, "tier": "avx512"}')
    with pytest.raises(InvalidDistribution, match="twice"):
        read_wheel(path)


audits = st.builds(
    AuditRecord,
    st.sampled_from(Verdict),
    st.none() | st.text(),
    st.lists(st.builds(Waiver, st.text(), st.text())).map(tuple),
)
markers = st.builds(
    Marker,
    tier=st.sampled_from(TIERS),
    source=st.none() | st.text(),
    flags=st.lists(st.text()).map(tuple),
    audit=st.none() | audits,
)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["verdict", "waivers"]), inner),
    max_leaves=5,
)


@given(markers)
def test_a_marker_reads_back_as_written(marker):
    assert Marker.from_bytes(marker.to_bytes()) == marker


@given(markers, st.sampled_from(["format", "source", "flags", "audit", "later"]), json_values)
def test_a_wrong_value_in_a_marker_is_refused_or_leaves_its_tier(marker, key, value):
    with suppress(InvalidMarker):
        changed = json.dumps(marker.to_json() | {key: value}).encode()
        assert Marker.from_bytes(changed).tier == marker.tier
