"""Each signal's actual and expected value by the hour, and its trend by the day."""

import math
from collections.abc import Iterable, Iterator
from datetime import datetime
from sqlite3 import Connection

import numpy as np

from cmkit.contracts.episode import Forecast
from cmkit.store import bulk
from cmkit.store.batch import ConditionDay, ConditionHours
from cmkit.store.column_types import stamp, stamps, unstamp
from cmkit.store.names import NameIds, number_of
from cmkit.times import DAY, to_ns

TABLES = {"condition_hours": "hour", "trend_days": "day"}
"""With their time columns."""


def append_hours(db: Connection, numbers: NameIds, items: Iterable[ConditionHours]) -> None:
    rows: list[tuple[object, ...]] = []
    for asset, signals, starts, actual, expected, seconds in items:
        hours, judged = stamps(starts), np.nonzero(seconds)
        values = (part[judged].tolist() for part in (actual, expected, seconds))
        for hour, column, *facts in zip(*judged, *values, strict=True):
            rows.append((numbers[asset], hours[hour], numbers[signals[column]], *facts))
    bulk.insert(db, "REPLACE INTO condition_hours {}", rows)


def append_days(db: Connection, numbers: NameIds, items: Iterable[ConditionDay]) -> None:
    rows = []
    for asset, signals, start, deviations, expected, baseline, forecasts in items:
        day, by_signal = stamp(start), {forecast.signal: forecast for forecast in forecasts}
        for signal, *values in zip(signals, deviations.tolist(), expected.tolist(), strict=True):
            if not math.isnan(values[0]):
                key = numbers[asset], day, numbers[signal]
                rows.append((*key, *values, baseline, *_trend(by_signal.get(signal))))
    bulk.insert(db, "REPLACE INTO trend_days {}", rows)


def latest_days(
    db: Connection, asset: str, baseline: str, most: int
) -> list[tuple[int, str, float, float]]:
    """(day since 1970, signal, deviation, expected) for the `most` days up to the latest stored."""
    query = """SELECT CAST(julianday(day) - 2440587.5 AS INTEGER), name, deviation, expected
        FROM trend_days JOIN names ON id = signal WHERE asset = :asset AND baseline = :baseline
        AND day > (SELECT date(max(day), :back) FROM trend_days WHERE asset = :asset)"""
    given = {"asset": number_of(db, asset), "baseline": baseline, "back": f"-{most} days"}
    return db.execute(query, given).fetchall()


def _trend(one: Forecast | None) -> tuple[object, ...]:
    if not one:
        return (None,) * 8
    times = one.since, one.earliest_at, one.reaches_limit_at, one.latest_at
    deviations = one.level - one.expected, one.limit_value - one.expected
    return one.per_month, *deviations, one.limit_value, *map(_stamp, times)


def _stamp(time: datetime | None) -> str | None:
    return stamp(to_ns(time)) if time else None


def drop_before(db: Connection, asset: int, cutoff: int) -> None:
    for table, time in TABLES.items():
        db.execute(f"DELETE FROM {table} WHERE asset = ? AND {time} < ?", (asset, stamp(cutoff)))


def drop_for_room(db: Connection) -> Iterator[None]:
    """The oldest week of an asset a step: all hours first, and then the days."""
    for table, time in TABLES.items():
        oldest = f"SELECT min({time}) FROM {table} AS own WHERE own.asset = names.id"
        query = f"SELECT ({oldest}) AS first, id FROM names WHERE first IS NOT NULL ORDER BY first"
        while firsts := db.execute(query).fetchall():
            cutoff = stamp(int(unstamp([firsts[0][0]])[0]) + 7 * DAY)
            for first, asset in firsts:
                if first < cutoff:
                    delete = f"DELETE FROM {table} WHERE asset = ? AND {time} < ?"
                    db.execute(delete, (asset, cutoff))
                    yield
