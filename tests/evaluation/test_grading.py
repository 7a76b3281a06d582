from datetime import UTC

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmkit import CmkitError
from cmkit.evaluation import Grade
from cmkit.evaluation.grading import Grader
from cmkit.evaluation.outcome import Alarm, Announcement, Outcome
from cmkit.evaluation.truth import KnownFault, known_faults, labelled_faults
from cmkit.files import frame_table
from cmkit.times import SECOND

STATES = {".": "normal", "A": "alarm", "s": "stopped", "?": "no-data"}


def stretches(text, mark):
    edges = np.flatnonzero(np.diff([0, *(c == mark for c in text), 0])) * SECOND
    return [(int(first), int(stop) - 1) for first, stop in edges.reshape(-1, 2)]


def grade(truth, shown, early=0, start=0, blocks=1):
    """One character a second."""
    times = np.arange(len(truth)) * SECOND
    faults = [KnownFault(*span) for span in stretches(truth, "F")]
    grader = Grader(faults, start * SECOND, int(times[-1]), 1.0, early * SECOND)
    states = [(int(time), STATES[c]) for time, c in zip(times, shown, strict=True)]
    alarms = [Alarm(span, [Announcement(span[0])]) for span in stretches(shown, "A")]
    return grader.grade(Outcome(states, alarms), np.array_split(times, blocks))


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
    [(0, (), 1, 2), (3, (), 1, 1), (4, (-4.0,), 0, 0)],
)
def test_a_warning_counts_only_within_the_allowance(early, delays, false_episodes, false_rows):
    found = grade("......F.", "..AA....", early)
    assert (found.delays, found.false_episodes) == (delays, false_episodes)
    assert found.false_rows == false_rows


def test_a_standing_episode_catches_nothing_new():
    found = grade("..FF....FF....FF", "...AAAAAAAAAAAAA", early=1)
    assert (found.caught, found.already_in_alarm, found.false_episodes) == (1, 2, 0)
    assert found.alarm_rate == 13 / 16


def test_an_escalation_is_news_and_only_the_named_signals_count():
    said = [Announcement(1, frozenset(["winding"])), Announcement(5, frozenset(["oil"]))]
    outcome = Outcome([(0, "normal"), (1, "alarm")], [Alarm((1, 9), said)])

    def graded(*fault):
        return Grader([KnownFault(*fault)], 0, 9, 1e-9).grade(outcome, [np.arange(10)])

    assert graded(0, 3).caught == graded(0, 3, frozenset(["winding", "oil"])).caught == 1
    wrong = graded(0, 3, frozenset(["oil"]))
    assert (wrong.caught, wrong.found_rows, wrong.false_episodes) == (0, 0, 1)
    later = graded(3, 7, frozenset(["oil"]))
    assert (later.delays, later.found_rows, later.false_episodes) == ((2e-9,), 3, 0)


@given(st.lists(st.tuples(st.sampled_from("F.."), st.sampled_from("..A")), min_size=3, max_size=30))
def test_chance_agrees_with_trying_every_shift(rows):
    truth, shown = map("".join, zip(*rows, strict=True))
    begun = [first // SECOND for first, _ in stretches(shown, "A")]
    faults = [range(a // SECOND, b // SECOND + 1) for a, b in stretches(truth, "F")]
    counts = [
        sum(any((row + shift) % len(rows) in fault for row in begun) for fault in faults)
        for shift in range(len(rows))
    ]
    found = grade(truth, shown)
    assert found.chance == pytest.approx(np.bincount(counts) / len(rows))
    assert found.p_value == pytest.approx(np.mean(np.array(counts) >= counts[0]))
    assert (found + found).caught_by_chance == pytest.approx(2 * np.mean(counts))


def test_chance_shifts_no_alarm_into_a_stop():
    assert grade("FF........", ".A..ssssss").caught_by_chance == 0.5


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
    assert found.caught == sum(any(p <= a <= q for a, _ in alarms) for p, q in faults)
    assert found.false_episodes == sum(truth[first // SECOND] == "." for first, _ in alarms)


def test_an_empty_label_continues_the_last_one():
    times = pd.date_range("2024", periods=7, freq="s")
    table = frame_table(pd.DataFrame({"bad": [np.nan, 0, 2, np.nan, 0, 1, 1]}, times))
    (first, last, _), (again, never, _) = labelled_faults(table, "bad")
    assert (first, last + 1, again) == tuple(times.as_unit("ns").asi8[[2, 4, 5]])
    assert never > times[-1].value


def test_faults_are_sorted_and_a_repeated_one_counts_once():
    later = ("1970-01-01T01:00:05+01:00", "1970-01-01T00:00:06")
    found = known_faults([later, (1, 2), later], UTC, [])
    assert found == [KnownFault(1, 2), KnownFault(5 * SECOND, 6 * SECOND)]


@pytest.mark.parametrize(
    ("named", "meant"),
    [
        ("", []),
        ("oil, hot", ["oil, hot"]),
        ("gen 1; flow [l/s]", ["gen 1", "flow [l/s]"]),
        ("gen*|", ["gen 1", "gen 2"]),
        (["oil, hot", "*[l/s]"], ["oil, hot", "flow [l/s]"]),
    ],
)
def test_signals_are_named_by_list_or_pattern(named, meant):
    signals = ["gen 1", "gen 2", "oil, hot", "flow [l/s]"]
    assert known_faults([(1, 2, named)], UTC, signals)[0].signals == set(meant)
    with pytest.raises(CmkitError, match="no signal 'gen1'; did you mean 'gen 1'"):
        known_faults([(1, 2, "gen1")], UTC, signals)
