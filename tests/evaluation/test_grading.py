from datetime import UTC

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmkit.evaluation import Grade
from cmkit.evaluation.grading import Conduct, Exam
from cmkit.evaluation.truth import labelled_spans, spans
from cmkit.files import frame_table
from cmkit.times import SECOND

STATES = {".": "normal", "A": "alarm", "s": "stopped", "?": "no-data"}


def stretches(text, mark):
    edges = np.flatnonzero(np.diff([0, *(c == mark for c in text), 0])) * SECOND
    return [(int(first), int(stop) - 1) for first, stop in edges.reshape(-1, 2)]


def grade(truth, shown, early=0, start=0, blocks=1):
    """One character a second."""
    times = np.arange(len(truth)) * SECOND
    exam = Exam(stretches(truth, "F"), start * SECOND, int(times[-1]), 1.0, early * SECOND)
    states = [(int(time), STATES[c]) for time, c in zip(times, shown, strict=True)]
    return exam.grade(Conduct(states, stretches(shown, "A")), np.array_split(times, blocks))


def test_a_shift_log():
    found = grade(
        "....FFFF....FFF.....FF..",
        ".A....AAAA.......ss?????",
    )
    assert (found.faults, found.delays, found.false_episodes) == (3, (2.0,), 1)
    assert (found.faulty_rows, found.found_rows, found.blind_rows) == (9, 2, 5)
    assert (found.healthy_rows, found.false_rows, found.running_seconds) == (13, 3, 17)
    assert found.false_per_month == pytest.approx(30 * 86400 / 17)
    assert found.f1 == pytest.approx(4 / 14)


@pytest.mark.parametrize(
    ("early", "delays", "false_episodes", "false_rows"),
    [(0, (), 1, 2), (3, (-3.0,), 1, 1), (4, (-4.0,), 0, 0)],
)
def test_a_warning_counts_only_within_the_allowance(early, delays, false_episodes, false_rows):
    found = grade("......F.", "..AA....", early)
    assert (found.delays, found.false_episodes) == (delays, false_episodes)
    assert found.false_rows == false_rows


def test_the_learned_part_is_not_graded():
    found = grade("FF...FFFF.", "A......A..", start=6)
    assert (found.faults, found.delays, found.false_episodes) == (1, (1.0,), 0)
    assert (found.faulty_rows, found.healthy_rows, found.running_seconds) == (3, 1, 4)


def test_rates_of_nothing_are_absent_rather_than_perfect():
    assert {Grade().f1, Grade().found_rate, Grade().false_per_month, Grade().median_delay} == {None}


@given(st.lists(st.tuples(st.sampled_from("F."), st.sampled_from(".As?")), min_size=3))
def test_counts_agree_with_plain_loops(rows):
    truth, shown = map("".join, zip(*rows, strict=True))
    found = grade(truth, shown, blocks=3)
    assert found.found_rows == rows.count(("F", "A"))
    assert found.false_rows == rows.count((".", "A"))
    assert found.faulty_rows + found.healthy_rows == len(rows) - shown.count("s")
    faults, alarms = stretches(truth, "F"), stretches(shown, "A")
    assert found.caught == sum(any(a <= q and p <= b for a, b in alarms) for p, q in faults)
    assert found.false_episodes == sum(truth[first // SECOND] == "." for first, _ in alarms)


def test_an_empty_label_continues_the_last_one():
    times = pd.date_range("2024", periods=7, freq="s")
    table = frame_table(pd.DataFrame({"bad": [np.nan, 0, 2, np.nan, 0, 1, 1]}, times))
    (first, last), (again, never) = labelled_spans(table, "bad")
    assert (first, last + 1, again) == tuple(times.as_unit("ns").asi8[[2, 4, 5]])
    assert never > times[-1].value


def test_faults_are_sorted_and_a_repeated_one_counts_once():
    later = ("1970-01-01T01:00:05+01:00", "1970-01-01T00:00:06")
    assert spans([later, (1, 2), later], UTC) == [(1, 2), (5 * SECOND, 6 * SECOND)]
