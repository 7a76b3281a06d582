"""Scores, as real rows with their time as text, so that plain SQL on them is quick."""

from collections.abc import Iterable
from sqlite3 import Connection

import numpy as np

from cmkit.contracts.source import Block, Floats, Times
from cmkit.store import bulk
from cmkit.store.column_types import stamp, stamps, unstamp
from cmkit.store.names import NameIds

TAGS = ("score", "limit")
_WORTH_FILING = 100  # rows; about a page

_PEAKS = """INSERT INTO score_hours
    SELECT asset, substr(time, 1, 13) || ':00:00.000000Z', max(score), score_limit FROM {}
    WHERE {} GROUP BY asset, substr(time, 1, 13)
    ON CONFLICT (asset, hour)
    DO UPDATE SET peak_score = excluded.peak_score, score_limit = excluded.score_limit
    WHERE excluded.peak_score > peak_score OR peak_score IS NULL"""


def append(
    db: Connection, numbers: NameIds, items: Iterable[tuple[str, Times, Floats, float | Floats]]
) -> None:
    assets: list[int] = []
    limits: list[float] = []
    small: list[tuple[Times, Floats]] = []
    for asset, times, scores, limit in items:
        each = limit.tolist() if isinstance(limit, np.ndarray) else [float(limit)] * len(times)
        if len(times) >= _WORTH_FILING:
            _file(db, numbers[asset], stamps(times), scores.tolist(), each)
        else:
            assets += [numbers[asset]] * len(times)
            limits += each
            small.append((times, scores))
    if assets:
        times, scores = map(np.concatenate, zip(*small, strict=True))
        columns = stamps(times), assets, scores.tolist(), limits
        bulk.insert_columns(db, "INSERT OR IGNORE INTO recent_scores {}", *columns)


def _file(
    db: Connection, asset: int, times: list[str], scores: list[float], limits: list[float]
) -> None:
    columns = [asset] * len(times), times, scores, limits
    bulk.insert_columns(db, "INSERT OR IGNORE INTO scores {}", *columns)
    peaks = _PEAKS.format("scores", "asset = ? AND time BETWEEN ? AND ?")
    db.execute(peaks, (asset, times[0], times[-1]))


def file_recent(db: Connection) -> None:
    db.execute(
        """INSERT OR IGNORE INTO scores
        SELECT asset, time, score, score_limit FROM recent_scores ORDER BY asset, time"""
    )
    db.execute(_PEAKS.format("recent_scores", "true"))
    db.execute("DELETE FROM recent_scores")


def read(db: Connection, asset: int, start: int, end: int) -> Block:
    """The filed scores of a stretch of time, with their limits."""
    rows = db.execute(
        "SELECT time, score, score_limit FROM scores WHERE asset = ? AND time BETWEEN ? AND ?",
        (asset, stamp(start), stamp(end)),
    ).fetchall()
    times, *values = zip(*rows, strict=True) if rows else ((), (), ())
    return Block(TAGS, unstamp(times), np.array(values, np.float64).T)
