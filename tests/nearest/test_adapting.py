import runpy
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cmkit
from cmkit_plugins.nearest.levels import Levels
from cmkit_plugins.nearest.novelty import LEVEL_LIMIT, Novelty
from cmkit_plugins.nearest.patterns import PAGE, Patterns

START = pd.Timestamp("2024", tz="UTC")


def noise(rows, signals=2, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (rows, signals))


def scan(values, learn=1000, **options):
    times = pd.date_range(START, periods=len(values), freq="s")
    frame = pd.DataFrame(values, times, list("abc"[: values.shape[1]]))
    return cmkit.scan(frame, learn, adapt=True, **options)


def alarms(result):
    machine = (episode for episode in result.episodes if episode.kind == "machine")
    return [((e.started_at - START).total_seconds(), e.top_signal) for e in machine]


def test_a_new_level_alarms_once_says_what_was_expected_and_becomes_normal():
    values = noise(3000) + 50
    values[2000:, 1] += 10
    result = scan(values)
    assert alarms(result) == [(2000, "b")]
    (episode,) = result.episodes
    assert episode.ended_at
    assert episode.evidence[0].actual > 59
    assert 49 < episode.evidence[0].expected < 51


@pytest.mark.parametrize("change", ["quieter", "rhythm"])
def test_a_new_pattern_alarms_with_no_new_value(change):
    values = noise(4000)
    if change == "quieter":
        values[3000:, 1] *= 0.05
    else:
        values[3000:, 1] = np.sort(values[3000:, 1].reshape(-1, 50)).ravel()
    row, signal = alarms(scan(values))[0]
    assert signal == "b"
    assert 3000 < row < 3130


def test_a_load_that_returns_after_hours_is_still_known():
    load = np.repeat([0, 20, 0, 20, 0, 20, 0], [501, 502, 503, 504, 12001, 700, 300])
    assert alarms(scan(noise(len(load)) + load[:, None], learn=2600)) == []


@pytest.mark.parametrize(("remember", "rows"), [("30d", [2000]), ("1h", [2000, 12000])])
def test_what_has_not_come_again_is_forgotten(remember, rows):
    values = noise(12500)
    values[[2000, 3000, 12000]] = 9
    result = scan(values, detector={"type": "nearest", "remember": remember})
    assert sorted({row // 100 * 100 for row, _ in alarms(result)}) == rows


def test_a_wild_value_does_not_blind_it():
    values = noise(3000)
    values[1500, 0] = 1e9
    values[2500:, 0] += 2
    assert [row for row, _ in alarms(scan(values))] == pytest.approx([1500, 2500], abs=3)


def test_a_signal_that_was_constant_is_watched():
    values = noise(2000) * [1, 0]
    values[1500:, 1] = 0.01
    assert alarms(scan(values)) == [(1500, "b")]


@pytest.mark.parametrize(("value", "expected"), [(3, []), (4, [(1500, "a")])])
def test_one_more_step_of_a_coarse_instrument_is_nothing_new(value, expected):
    values = np.round(2 * noise(2000))
    values[1500, 0] = value
    assert alarms(scan(values)) == expected


def test_context_never_alarms():
    values = noise(2000)
    values[1500:, 0] += 10
    assert alarms(scan(values)) == [(1500, "a")]
    assert alarms(scan(values, context=["a"])) == []


def test_a_dead_sensor_is_no_machine_fault_and_the_others_stay_watched():
    values = noise(5000)
    values[1500:4000, 0] = np.nan
    values[3000:, 1] += 10
    assert alarms(scan(values)) == [(3000, "b")]


@pytest.mark.parametrize(("window", "stride"), [(20, 1), (20, 7), (5, 5)])
def test_a_spike_between_verdicts_is_seen(window, stride):
    values = noise(2000)
    values[1501, 1] = 9
    ((row, signal),) = alarms(scan(values, window=window, stride=stride))
    assert signal == "b"
    assert 1501 <= row < 1501 + stride


@settings(max_examples=8)
@given(st.lists(st.integers(1, 2599), max_size=30))
def test_neither_blocks_nor_restarts_change_a_result(cuts):
    rows = np.round(noise(2600, 3), 1)  # many ties, and enough rows to fill the memory
    rows[700:900, 1] = np.nan
    whole = Novelty(3, 2300).push(rows)
    novelty, parts = Novelty(3, 2300), []
    for start, stop in pairwise([0, *sorted(cuts), len(rows)]):
        parts.append(novelty.push(rows[start:stop]))
        novelty = Novelty.restored({name: array.copy() for name, array in novelty.state().items()})
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), whole)


def test_the_memory_does_not_grow():
    novelty, sizes = Novelty(2, 10**6), set()
    for seed in range(4):
        novelty.push(noise(100 * PAGE, seed=seed).cumsum(axis=0))
        sizes.add(sum(array.nbytes for array in novelty.state().values()))
    assert len(sizes) == 1


def test_a_full_memory_of_levels_still_covers_all_that_it_saw():
    seen = np.sort(noise(200 * PAGE, 2), axis=0).T
    levels = Levels(2)
    for page in np.split(seen, 200, axis=1):
        levels.learn(page, horizon=1000)
    assert np.abs(levels.nearest(seen) - seen).max() < LEVEL_LIMIT / 2 * np.ptp(seen)


def test_the_nearest_pattern_is_that_of_a_plain_search():
    series = noise(64 + 12 * PAGE, 1)[:, 0].cumsum()
    stretches = np.lib.stride_tricks.sliding_window_view(series, 64)[None, 1:]
    *learned, new = np.split(stretches, 12, axis=1)
    patterns, ranges = Patterns(64, True, 1), np.ones((1, 1))
    for page in learned:
        patterns.learn(page, ranges, horizon=1000)

    examples = [s.reshape(8, 8).mean(axis=1) for page in learned[:-2] for s in page[0, 3::4]]
    for stretch, end in zip(new[0], patterns.strangeness(new, ranges)[1][0], strict=True):
        distances = [np.linalg.norm(e - stretch.reshape(8, 8).mean(axis=1)) for e in examples]
        assert end == pytest.approx(examples[np.argmin(distances)][-1], abs=2e-4)


def test_the_standard_score_on_nab(data):
    nab = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/nab.py"))
    (total,) = nab["summary"](nab["results"](data / "nab"), "sensitivity").itertuples()
    assert total.windows == 116
    assert total.score >= 75
