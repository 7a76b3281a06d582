"""One asset's chart from the store. The work is bounded, whatever stretch of time is asked for."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, select

from cmkit.contracts.episode import Episode
from cmkit.contracts.source import Block, Floats, Times
from cmkit.review import charts, faults
from cmkit.review.charts import POINTS, Curve, Json
from cmkit.store import history, kept, samples
from cmkit.store import tables as t
from cmkit.store.column_types import stamp, stamps, unstamp
from cmkit.store.database import driver
from cmkit.store.names import number_of
from cmkit.store.samples import HOUR
from cmkit.times import SECOND, now, to_datetime, to_ns

MOST_SIGNALS = 64
_DAY = 24 * HOUR
_MOST_VALUES = 1_500_000  # raw ones read for one chart
_MOST_SCORES = 200_000
_MOST_BANDS = 2000
_MOST_KEPT = 5  # episodes in view whose kept data is read
_IN_HOURS = "FROM {} WHERE asset = :asset AND hour >= key AND hour < value"


def asset_chart(
    db: Connection,
    asset: str,
    start: int | None = None,
    end: int | None = None,
    span: float | None = None,
    episode_id: int | None = None,
) -> Json:
    """From `start` to `end`; else around the episode; else the last `span` seconds, or all."""
    reader = _Reader(db, asset)
    episode = history.episode_of(db, history.find(db, episode_id)) if episode_id else None
    first, last = reader.extent()
    if start is None or end is None:
        start, end = max(first, last - round(span * SECOND)) if span else first, last
        if episode:
            start, end = reader.around(episode, last)
    end = max(end, start + 1000)
    wanted = faults.Filter([asset], since=to_datetime(start), until=to_datetime(end))
    episodes = faults.find(db, wanted, _MOST_BANDS).all()
    bands = charts.state_bands(reader.states(start, end), end)
    bands += [charts.episode_band(e.id, e, end, f"episode/{e.id}") for e in episodes]
    near = [e.id for e in episodes] if len(episodes) <= _MOST_KEPT else []
    old = [kept.read(reader.raw, number) for number in {*near, episode_id or 0}]
    old_samples, old_scores = (
        [samples.between(block, start, end) for pair in old for block in pair[part]]
        for part in (0, 1)
    )
    panels = [reader.scores(start, end, old_scores)]
    curves = reader.signals(start, end, old_samples)
    names = charts.blamed_first(curves, [episode] if episode else [])
    panels += [
        charts.signal_panel(name, reader.units.get(name, ""), curves[name], episode)
        for name in names[:MOST_SIGNALS]
    ]
    return charts.chart(start, end, panels, bands) | {"hidden": len(names[MOST_SIGNALS:])}


class _Reader:
    """Uses the finest data that is there and affordable, and hourly extremes for the rest."""

    def __init__(self, db: Connection, asset: str) -> None:
        self.db, self.raw = db, driver(db)
        self.asset = number_of(self.raw, asset)
        self.status: Row[Any] | None = db.execute(
            select(t.status).filter_by(asset=self.asset)
        ).first()
        self.units: dict[str, str] = self.status.units if self.status else {}

    def extent(self) -> tuple[int, int]:
        found = self.raw.execute(
            """SELECT (SELECT min(time) FROM states WHERE asset = :asset),
            (SELECT min(time) FROM scores WHERE asset = :asset),
            (SELECT max(time) FROM scores WHERE asset = :asset),
            (SELECT last_data_at FROM status WHERE asset = :asset)""",
            {"asset": self.asset},
        ).fetchone()
        times = unstamp([time for time in found if time]).tolist() or [0]
        silence = to_ns(now()) - max(times)
        if self.status and self.status.state == "no-data" and 0 < silence < 7 * _DAY:
            return min(times), max(times) + silence  # so that the gap shows; not for a recording
        return min(times), max(times)

    def around(self, episode: Episode, newest: int) -> tuple[int, int]:
        started = to_ns(episode.started_at)
        ended = to_ns(episode.ended_at) if episode.ended_at else max(newest, started)
        margin = max((ended - started) // 2, kept.margin(self.raw, self.asset) // 3)
        return started - margin, max(min(ended + margin, newest), ended)

    def states(self, start: int, end: int) -> list[tuple[int, str]]:
        rows = self.raw.execute(
            """SELECT time, state FROM states WHERE asset = :asset AND time <= :end
            AND time >= coalesce(
                (SELECT max(time) FROM states WHERE asset = :asset AND time <= :start), '')
            ORDER BY time DESC LIMIT :most""",
            {"asset": self.asset, "start": stamp(start), "end": stamp(end), "most": _MOST_BANDS},
        ).fetchall()[::-1]
        times = unstamp([time for time, _ in rows]).tolist()
        return [(time, state) for time, (_, state) in zip(times, rows, strict=True)]

    def scores(self, start: int, end: int, old: list[Block]) -> Json:
        bounds = {"asset": self.asset, "start": stamp(start), "end": stamp(end)}
        within = "WHERE asset = :asset AND time BETWEEN :start AND :end"
        peak = f"SELECT hour || ',' || max(peak_score) || ',' || score_limit {_IN_HOURS}"
        hourly = _curve(self._sliced(peak.format("score_hours"), _hours(start, end)), HOUR // 2)
        row = "time || ',' || score || ',' || score_limit"
        fine = [
            _curve(self._ask(f"SELECT group_concat({row}) FROM recent_scores {within}", bounds))
        ]
        probe = f"SELECT 1 FROM scores {within} LIMIT 1 OFFSET {_MOST_SCORES}"
        detailed = end - start <= _DAY or not (_is_long(start, end) or self._ask(probe, bounds))
        if detailed:
            peak = """SELECT time || ',' || max(score) || ',' || score_limit FROM scores
                WHERE asset = :asset AND time >= key AND time < value"""
            edges = np.linspace(start, end + 1000, POINTS + 1).astype(np.int64)
            fine += [_curve(self._sliced(peak, edges)), *(Curve(b.times, *b.values.T) for b in old)]
        both = Curve.join(fine)  # `low` holds the scores here, and `high` their limits
        peaks = _merge(Curve.of(both.times, both.low), Curve.of(hourly.times, hourly.low), detailed)
        limits = Curve.join([both, hourly])
        return charts.score_panel(peaks, Curve.of(limits.times, limits.high))

    def signals(self, start: int, end: int, old: list[Block]) -> dict[str, Curve]:
        most = _MOST_VALUES // max(len(self.units), 1)
        rows = sum(count for *_, count in samples.chunks_between(self.raw, self.asset, start, end))
        detailed = end - start < _DAY or (rows <= most and not _is_long(start, end))
        if detailed:
            blocks = samples.read(self.raw, self.asset, start, end, most)
        else:
            blocks = [
                samples.between(b, start, end) for _, b in samples.recent(self.raw, self.asset)
            ]
        fine = _by_signal(old + blocks)
        extremes = f"""SELECT group_concat(point) FROM (
            SELECT hour || ',' || min(low) || ',' || max(high) || ',' || signal AS point
            {_IN_HOURS.format("signal_hours")} GROUP BY signal)"""
        times, (low, high, signal) = _parse(self._sliced(extremes, _hours(start, end)), 3)
        hourly = Curve(times + HOUR // 2, low, high)
        return {
            name: _merge(
                Curve.join(fine[name]),
                Curve.join([hourly.pick(signal == number_of(self.raw, name))]),
                detailed,
            )
            for name in self.units or fine
        }

    def _sliced(self, query: str, edges: Times) -> str | None:
        """The answers for each slice of time, from `key` up to `value`, joined with commas."""
        slices = {"asset": self.asset, "slices": json.dumps(dict(pairwise(stamps(edges))))}
        return self._ask(f"SELECT group_concat(({query})) FROM json_each(:slices)", slices)

    def _ask(self, query: str, parameters: dict[str, Any]) -> str | None:
        row = self.raw.execute(query, parameters).fetchone()
        return str(row[0]) if row and row[0] else None


def _is_long(start: int, end: int) -> bool:
    return end - start > POINTS * HOUR


def _hours(start: int, end: int) -> Times:
    """Edges around whole hours. A short time gets none: they would stand for data outside it."""
    first, last = (start + HOUR // 2) // HOUR, (end + HOUR // 2) // HOUR
    slices = min(last - first, POINTS) if end - start > 3 * HOUR else 0
    return np.linspace(first, last, slices + 1).astype(np.int64) * HOUR


def _parse(text: str | None, numbers: int) -> tuple[Times, Floats]:
    """Rows of a time and some numbers, which SQL has joined with commas. -> (n,), (numbers, n)"""
    cells, width = text.split(",") if text else [], numbers + 1
    return unstamp(cells[::width]), np.array([cells[i::width] for i in range(1, width)], float)


def _curve(text: str | None, shift: int = 0) -> Curve:
    times, values = _parse(text, 2)
    return Curve.join([Curve(times + shift, *values)])


def _by_signal(blocks: Iterable[Block]) -> defaultdict[str, list[Curve]]:
    alike: defaultdict[Sequence[str], list[Block]] = defaultdict(list)
    for block in blocks:
        alike[block.tags].append(block)
    curves = defaultdict(list)
    for tags, group in alike.items():
        times = np.concatenate([block.times for block in group])
        values = np.concatenate([block.values for block in group])
        for name, column in zip(tags, values.T, strict=True):
            curves[name].append(Curve.of(times, column))
    return curves


def _merge(fine: Curve, hourly: Curve, detailed: bool) -> Curve:
    """Hourly points fill in where there are no fine ones, or everywhere if only some were read."""
    low, high = (np.searchsorted(fine.times, hourly.times + s * HOUR // 2) for s in (-1, 1))
    filler = hourly.pick((low == high) | (not detailed)).reduced()
    detail = fine.reduced()
    # A break in one of the two is no break where the other has points.
    return Curve.join([_bridged(detail, filler), _bridged(filler, detail)])


def _bridged(curve: Curve, other: Curve) -> Curve:
    breaks = np.flatnonzero(np.isnan(curve.high))
    real = other.times[~np.isnan(other.high)]
    before, after = (np.searchsorted(real, curve.times[breaks + side]) for side in (-1, 1))
    return curve.pick(np.delete(np.arange(len(curve.times)), breaks[before < after]))
