"""Which part of a command's output is its answer."""

from itertools import cycle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.bench.answers import RightAnswer
from builder.bench.readings import read
from builder.workload import Run


def reading(text):
    return read(Run(2, text if isinstance(text, bytes) else text.encode()))


def answer_from(*outputs):
    """Stock prints these in turn. It has run twice."""
    runs = map(reading, cycle(outputs))
    answer = RightAnswer("stock", lambda: next(runs), 1e-5)
    answer.learn(next(runs))
    answer.learn(next(runs))
    return answer


@pytest.mark.parametrize(
    ("stock", "right", "wrong"),
    [
        (["cat\n"], "cat\r\n", "dog\n"),
        (["sum 7\n"], "sum 7", "sum 8"),
        (["1.0000000"], "1.0000001", "1.001"),
        (["1e-05 2.5"], "1.000001e-05 2.5", "1e-05 nan"),
        (["1000000000"], "1000000000", "1000000001"),
        (["a\nb"], "a\nb", "b\na"),
        (["a\nb"], "a\nb", "a\nb\nc"),
        (["digest 9f3a"], "digest 9f3a", "digest 9f3b"),
        # What varies between stock's runs, also within the answer's line.
        (["7 at 812/s", "7 at 790/s"], "7 at 2000/s", "8 at 812/s"),
        (["in /tmp/abc\n7", "in /tmp/xyz\n7"], "in /tmp/klm\n7", "in /tmp/abc\n8"),
        (["wait\nsum 7", "wait\nwait\nsum 7"], "sum 7\nwait", "wait\nwait"),
        # A rounded time, which was the same in each of them.
        (["sum 7\ntook 1.2s"], "sum 7\ntook 0.4s", "sum 8\ntook 1.2s"),
        (["7 in 1.2 s"], "7 in 450 ms", "8 in 1.2 s"),
        (["elapsed: 2\n7"], "elapsed: 1\n7", "elapsed: 2\n8"),
        (['{"seconds": 9, "sum": 7}'], '{"seconds": 3, "sum": 7}', '{"seconds": 9, "sum": 8}'),
        # That is longer than the run took, so it was computed.
        (["the trip takes 95 s"], "the trip takes 95 s", "the trip takes 96 s"),
        # The minute changes only after the second run.
        (["12:30 7", "12:30 7", "12:31 7"], "12:31 7", "12:31 8"),
    ],
)
def test_output_is_compared_where_stock_agrees_with_itself(stock, right, wrong):
    answer = answer_from(*stock)
    assert answer.difference(reading(right)) is None
    assert answer.difference(reading(wrong))
    assert answer.compared == "output"


@pytest.mark.parametrize(
    "stock", [[""], ["\n\n"], ["took 1.2s"], ['{"seconds": 1}'], ["0.1", "0.2"], ["abc", "xyz"]]
)
def test_output_that_says_nothing_steady_is_no_answer(stock):
    assert answer_from(*stock).compared == "nothing"


@pytest.mark.parametrize(
    ("stock", "right", "wrong"),
    [
        ([b"sum 7"], b"sum 7", b"sum 8"),
        ([b"sum 7"], b"sum 7", None),
        ([b"0.5"], b"0.5000001", b"0.51"),
        ([b"at 12:30:01\nsum 7", b"at 12:30:02\nsum 7"], b"at 12:30:09\nsum 7", b"at 1:2:3\nsum 8"),
        ([b"\0 1s"], b"\0 1s", b"\0 2s"),
    ],
)
def test_a_written_file_is_compared_in_the_same_way(stock, right, wrong, tmp_path):
    def writing(content):
        (file := tmp_path / "out").write_bytes(content or b"")
        return read(Run(2, b"", written=lambda: [file] if content else []))

    runs = map(writing, cycle(stock))
    answer = RightAnswer("stock", lambda: next(runs), 1e-5)
    answer.learn(next(runs))
    assert answer.difference(writing(right)) is None
    assert answer.difference(writing(wrong))
    assert answer.compared == "output"


def test_a_file_that_is_appended_to_is_no_answer(tmp_path):
    def appending():
        with (tmp_path / "log").open("a") as log:
            log.write("sum 7\n")
        return read(Run(2, b"", written=lambda: [tmp_path / "log"]))

    answer = RightAnswer("stock", appending, 1e-5)
    answer.learn(appending())
    assert answer.difference(appending()) is None
    assert answer.compared == "nothing"


def test_a_result_alone_counts_where_there_is_one():
    answer = answer_from('note 1\n{"result": 7}')
    assert answer.compared == "result"
    assert answer.difference(reading('note 2\n{"result": 7}')) is None
    assert answer.difference(reading("note 1"))


def test_one_byte_in_the_middle_of_a_long_output_counts():
    body = b"a row of 12345\n" * 50_000
    answer = answer_from(body + b"rate 1", body + b"rate 22")
    assert answer.difference(reading(body + b"rate 333")) is None
    assert answer.difference(reading(body[:400_000] + b"?" + body[400_001:] + b"rate 1"))


@given(st.binary() | st.text().map(str.encode), st.integers(0))
def test_any_output_agrees_with_itself_and_not_with_another_count(text, count):
    answer = answer_from(text + b"\ncount %d" % count)
    assert answer.difference(reading(text + b"\ncount %d" % count)) is None
    assert 0 < len(answer.difference(reading(text + b"\ncount %d" % (count + 1)))) < 250
