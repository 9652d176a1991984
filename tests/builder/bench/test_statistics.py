"""The speed-up, its interval and the rule for stopping, on seeded timings."""

import math
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builder.bench import measure
from builder.bench.answers import RightAnswer
from builder.bench.readings import Reading
from builder.bench.rounds import Rounds
from builder.bench.speedups import FEWEST_ROUNDS, MIN_ROUNDS, compare, critical_rank_sum, is_precise
from builder.toolchain.processes import CommandFailed
from builder.workload import Run


def reading(seconds, result=1):
    return Reading(Run(1, b"", "output"), seconds, result)


def rounds_of(names, run, setting=()):
    return Rounds(names, {setting: RightAnswer(names[0], None, 0)}, run)


def quiet(generator):
    return generator.lognormvariate(0, 0.02)


def busy(generator):
    """One run in five shares its core, and takes up to three times as long."""
    stall = generator.uniform(1.3, 3) if generator.random() < 0.2 else 1
    return generator.lognormvariate(0, 0.08) * stall


def simulate(seconds, noise, seed, count=None):
    """The machine also drifts, by a factor of two over some hundred runs."""
    generator, order = random.Random(seed), []
    random.seed(seed)

    def run(name, setting):
        order.append(name)
        return reading(seconds[name] * noise(generator) * (1.5 + math.sin(len(order) / 30) / 2))

    measure.run_rounds(rounds := rounds_of(list(seconds), run), count)
    return rounds, order


@pytest.mark.parametrize("noise", [quiet, busy])
@pytest.mark.parametrize(
    ("seconds", "verdict"), [(1, "no clear difference"), (1.2, "slower"), (1 / 1.2, "faster")]
)
def test_the_verdict_is_right_in_19_runs_of_20(noise, seconds, verdict):
    runs = (simulate({"a": 1, "b": seconds}, noise, seed)[0] for seed in range(60))
    assert Counter(rounds.comparisons("b")[0].verdict for rounds in runs)[verdict] >= 57


def test_the_interval_holds_the_true_speedup():
    generator, held = random.Random(1), 0
    for _ in range(1000):
        own, other = ([scale * busy(generator) for _ in range(15)] for scale in (1, 2))
        found = compare(own, "other", other)
        held += found.low <= 2 <= found.high
    assert 985 <= held < 1000


@pytest.mark.parametrize("noise", [quiet, busy])
@pytest.mark.parametrize("rounds", range(FEWEST_ROUNDS, MIN_ROUNDS))
def test_the_interval_of_a_few_rounds_holds_it_too(rounds, noise):
    generator, held = random.Random(rounds), 0
    for _ in range(1000):
        own, other = ([scale * noise(generator) for _ in range(rounds)] for scale in (1, 2))
        found = compare(own, "other", other)
        held += found.low <= 2 <= found.high
    assert 980 <= held < 1000


def test_the_critical_value_is_safe_and_close_to_the_exact_one():
    ways = [1]
    for rank in range(1, 101):
        ways = [a + b for a, b in zip(ways + [0] * rank, [0] * rank + ways, strict=True)]
        if rank >= MIN_ROUNDS:
            assert 0.003 < 2 * sum(ways[: critical_rank_sum(rank) + 1]) / 2**rank <= 0.01


@given(st.lists(st.tuples(*[st.floats(1e-9, 1e9)] * 2), min_size=MIN_ROUNDS, max_size=30))
def test_swapping_the_builds_inverts_the_figures(pairs):
    first, second = zip(*pairs, strict=True)
    forward, backward = compare(first, "a", second), compare(second, "a", first)
    assert forward.speedup * backward.speedup == pytest.approx(1, rel=2e-3)
    assert forward.low * backward.high == pytest.approx(1, rel=2e-3)


def test_a_few_stalled_rounds_ask_for_more_rounds_and_do_not_move_the_speedup():
    found = compare([1.0] * 13 + [50.0] * 2, "other", [2.0] * 15)
    assert (found.speedup, is_precise(found)) == (2, False)
    assert compare([1.0] * 23 + [50.0] * 2, "other", [2.0] * 25).verdict == "faster"


@pytest.mark.parametrize("seconds", [0.98, 1.02])
def test_a_steady_two_percent_is_no_clear_difference(seconds):
    assert compare([seconds] * 15, "other", [1.0] * 15).verdict == "no clear difference"


def test_each_round_runs_every_build_once_in_a_changing_order():
    _, order = simulate({"a": 1, "b": 1, "c": 1}, quiet, 0, count=20)
    warm_up, *rounds = (tuple(order[start : start + 3]) for start in range(0, len(order), 3))
    assert (warm_up, len(rounds)) == (("a", "b", "c"), 20)
    assert all(sorted(each) == ["a", "b", "c"] for each in rounds)
    assert len(set(rounds)) > 3


def test_the_warm_up_does_not_count():
    times = iter([100.0] + [1.0] * 5 + [3.0] * 5)
    rounds = rounds_of(["a"], lambda *_: reading(next(times)))
    rounds.warm_up()
    rounds.run(10)
    assert rounds.timings("a")[0].median_seconds == 2


def test_a_noisy_machine_gets_more_rounds():
    counts = [simulate({"a": 1, "b": 1}, noise, 0)[0].count for noise in (quiet, busy)]
    assert counts[0] == 15 < counts[1]


def test_patience_ends_with_a_warning(monkeypatch, capsys):
    monkeypatch.setattr(measure, "PATIENCE_SECONDS", -1)
    assert simulate({"a": 1, "b": 1}, busy, 0)[0].count == 15
    assert "the timings are noisy" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (reading(None), "printed no `seconds`"),
        (reading(1, 2), "gave another result"),
    ],
)
def test_a_command_that_changes_its_ways_is_refused(later, message):
    readings = iter([reading(1), later])
    rounds = rounds_of(["baseline"], lambda *_: next(readings), (("N", "1"),))
    rounds.warm_up()
    with pytest.raises(
        CommandFailed, match=f"on baseline with N=1, the command {message}"
    ) as caught:
        rounds.run(10)
    assert caught.value.tail == "output"
