"""The long history of each signal's condition: its age, its size and its names."""

import numpy as np

from cmkit.store import AssetStatus, Batch, Retention
from cmkit.store.batch import ConditionDay, ConditionHours
from cmkit.times import DAY
from support.history import SIGNALS, T0, sql

SPAN = "SELECT count(*), min({0}), max({0}) FROM {1}"


def record(store, days):
    """`current` is not judged at night."""
    starts = T0 + np.arange(24 * days) * (DAY // 24)
    seconds = np.column_stack([np.full(len(starts), 3600.0), 1800.0 * (starts % DAY >= DAY / 2)])
    expected = np.where(seconds > 0, [2.0, 40.0], np.nan)
    daily = np.array([0.5, np.nan]), np.array([2.0, np.nan]), "first", ()
    store.write(
        Batch(
            scores=[("pump", starts[-1:], np.ones(1), 3.0)],
            status={"pump": AssetStatus("normal", starts[-1], period=3600.0)},
            condition=[ConditionHours("pump", SIGNALS, starts, expected + 0.5, expected, seconds)],
            trends=[ConditionDay("pump", SIGNALS, int(day), *daily) for day in starts[::24]],
        )
    )


def settle(store, **retention):
    for _ in range(30):
        store.maintain(Retention(**retention), [], 2**62)


def test_it_outlasts_the_scores_and_ages_by_its_own_setting(store):
    record(store, 1100)
    settle(store)
    query = "SELECT signal, count(*), avg(deviation), avg(running_s) FROM condition_history"
    assert sql(store, f"{query} GROUP BY 1") == [
        ("current", 12 * 1100, 0.5, 1800),
        ("vibration", 24 * 1100, 0.5, 3600),
    ]
    settle(store, condition="100d")
    assert sql(store, "SELECT count(*) FROM trend_history") == [(100,)]
    assert sql(store, "SELECT count(DISTINCT hour) FROM condition_history") == [(2401,)]


def test_the_cap_takes_the_oldest_hours_and_leaves_the_days(store):
    record(store, 1100)
    [(count, first, last)] = sql(store, SPAN.format("hour", "condition_history"))
    settle(store, max_size="1.5MB")
    [(fewer, later, same)] = sql(store, SPAN.format("hour", "condition_history"))
    assert 0 < fewer < count and later > first and same == last
    assert sql(store, "SELECT count(*) FROM trend_history") == [(1100,)]
    assert sql(store, "PRAGMA page_count")[0][0] * 4096 <= 1.5e6


def test_a_renamed_signal_keeps_its_history(store):
    record(store, 2)
    store.write(Batch(renames={"pump": {"vibration": "current", "current": "amps"}}))
    found = sql(store, "SELECT DISTINCT signal, expected FROM condition_history ORDER BY 1")
    assert found == [("amps", 40), ("current", 2)]
    assert sql(store, "SELECT DISTINCT signal FROM trend_history") == [("current",)]
