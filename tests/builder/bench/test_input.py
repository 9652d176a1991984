"""What `bench` reads: a command's last line, its result, --vary and the choice of wheels."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.tags import parse_tag

from builder.bench.agreement import difference
from builder.bench.readings import MAX_LINE_BYTES, read
from builder.bench.releases import releases_among
from builder.bench.variations import parse_variations
from builder.dist import collect
from builder.toolchain.processes import CommandFailed
from builder.workload import Run
from tests.support.wheels import TAG, make_release, make_wheel
from tierwheel.errors import TierwheelError, UsageError

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def parse_last_line(output):
    reading = read(Run(1, output))
    return reading.own_seconds, reading.result


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (b'loading\n{"seconds": 1.5, "result": [1]}\n', (1.5, [1])),
        (b'\xef\xbb\xbf{"seconds": 2}\r\n\r\n', (2, None)),
        (b'\xff 50%\r  {"Seconds": 1e-3, "note": 1}', (0.001, None)),
        (b'{"result": "a"}', (None, "a")),
        (b"", (None, None)),
        (b"1.5", (None, None)),
        (b"seconds: 3", (None, None)),
        (b'{"seconds": 1}\ndone', (None, None)),
        (b"[" * 100_000, (None, None)),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_only_a_last_line_of_json_gives_a_time_or_result(output, expected):
    assert parse_last_line(output) == expected


@pytest.mark.parametrize(
    "figure", ["0", "-1", "NaN", "Infinity", "1e999", '"1.5"', "null", "true", "[1]", "9" * 400]
)
def test_seconds_that_are_no_positive_number_are_refused(figure):
    with pytest.raises(CommandFailed, match="no valid `seconds`"):
        parse_last_line(b'{"seconds": %s}' % figure.encode())


@pytest.mark.parametrize(
    "output",
    [b"{'seconds': 1.5}", b'{"seconds": 1,5}', b'{\n "seconds": 1.5\n}\n', b'..{"seconds": 1}'],
)
def test_a_garbled_figure_does_not_fall_back_on_the_wall_clock(output):
    with pytest.raises(CommandFailed, match="is not JSON"):
        parse_last_line(output)


def test_a_last_line_past_the_limit_is_refused():
    with pytest.raises(CommandFailed, match="more than 4 MiB"):
        parse_last_line(b"1" * MAX_LINE_BYTES + b"1\n")


@given(st.binary(), st.floats(1e-9, 1e9), JSON_VALUES)
def test_a_last_line_is_read_whatever_came_before_it(before, seconds, result):
    line = json.dumps({"seconds": seconds, "result": result})
    found_seconds, found = parse_last_line(before + b"\n" + line.encode())
    assert (found_seconds, json.dumps(found)) == (seconds, json.dumps(result))


@given(JSON_VALUES.filter(lambda value: type(value) not in (int, float) or not 0 < value < 1e10))
def test_any_other_value_for_seconds_is_refused(value):
    with pytest.raises(CommandFailed, match="`seconds`"):
        parse_last_line(json.dumps({"seconds": value}).encode())


@pytest.mark.parametrize(
    ("found", "expected", "message"),
    [
        (1.000001, 1, None),
        (1e-17, 0.0, None),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, None),
        (1.001, 1.0, "result is 1.001, not 1.0"),
        (2e-8, 1e-8, "result is 2e-08, not 1e-08"),
        (10**12 + 1, 10**12, "result is 1000000000001, not 1000000000000"),
        (float("nan"), 1.0, "result is NaN, not 1.0"),
        (True, 1, "result is true, not 1"),
        (None, 0, "result is null, not 0"),
        ([1], [1, 2], "result has 1 items, not 2"),
        ({"a": [1, 5, 6]}, {"a": [1, 2, 3]}, "result['a'][1] is 5, not 2"),
        ({"a": 1}, {"b": 1}, 'result is {"a": 1}, not {"b": 1}'),
        (10**400, 1.0, f"result is 1{'0' * 56}..., not 1.0"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_results_agree_within_the_tolerance(found, expected, message):
    assert difference(found, expected, 1e-5) == message


@given(JSON_VALUES, JSON_VALUES)
def test_a_result_agrees_with_itself_and_a_difference_is_short(one, other):
    assert difference(one, json.loads(json.dumps(one)), 0) is None
    assert len(difference(one, other, 0) or "") < 200


def test_vary_gives_every_combination_once():
    assert parse_variations(["A = 1, 2,1,", "B=x", "B=y"]) == [
        (("A", a), ("B", b)) for a in "12" for b in "xy"
    ]


@pytest.mark.parametrize(
    "typed",
    [
        ["A"],
        ["A="],
        ["=1"],
        ["A B=1"],
        ["A=\x1b"],
        ["A=" + "1" * 65],
        [f"{n}=1,2" for n in "ABCDEF"],
    ],
)
def test_a_bad_variation_is_refused(typed):
    with pytest.raises(UsageError, match="--vary"):
        parse_variations(typed)


def test_the_wheels_are_the_last_rebuilds_for_this_python(tmp_path):
    baseline, _ = make_release(tmp_path, tiers=["baseline", "avx2"])
    rebuilt = make_wheel(tmp_path, tier="avx2", build="3avx2_r02")
    stock = make_wheel(tmp_path)
    make_release(tmp_path, tag="cp39-cp39-win_amd64")
    [release] = releases_among(collect([tmp_path]), list(parse_tag(TAG)))
    assert [file.path for file in release.tiers.values()] == [baseline, rebuilt]
    assert release.unmarked.path == stock


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no wheel here has a tier"),
        ({"tier": "avx2", "tag": "cp39-cp39-win_amd64"}, "--python"),
    ],
)
def test_a_folder_with_nothing_to_measure_is_refused(tmp_path, options, message):
    make_wheel(tmp_path, **options)
    with pytest.raises(TierwheelError, match=message):
        releases_among(collect([tmp_path]), list(parse_tag(TAG)))
