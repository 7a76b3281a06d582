"""One asset's chart from the store. The work is bounded, whatever stretch of time is asked for."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, select

from cmkit.contracts.episode import Episode
from cmkit.contracts.source import Block
from cmkit.review import charts, faults
from cmkit.review.charts import POINTS, Curve, Json
from cmkit.store import history, kept, samples
from cmkit.store import tables as t
from cmkit.store.columns import stamp, stamps, unstamp
from cmkit.store.database import driver
from cmkit.store.names import number_of
from cmkit.store.samples import HOUR
from cmkit.times import SECOND, to_datetime, to_ns

MOST_SIGNALS = 64
_MOST_VALUES = 1_500_000  # raw ones read for one chart
_MOST_SCORES = 200_000
_MOST_BANDS = 2000
_MOST_KEPT = 5  # episodes in view whose kept data is read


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
    panels = [reader.scores(start, end, [block for _, blocks in old for block in blocks])]
    curves = reader.signals(start, end, [block for blocks, _ in old for block in blocks])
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
        within = "WHERE asset = :asset AND time BETWEEN :start AND :end"
        fine = [
            self._joined("time, score, score_limit", f"recent_scores {within}", start, end),
            *(samples.between(block, start, end) for block in old),
        ]
        probe = f"(SELECT 1 FROM scores {within} LIMIT 1 OFFSET {_MOST_SCORES})"
        too_many = self.raw.execute(f"SELECT {probe}", self._bounds(start, end)).fetchone()[0]
        hours = self._hours("peak_score, score_limit", "score_hours", start, end)
        if too_many and len(hours.times) > 24:
            fine = []
        else:
            fine.append(self._peaks(start, end))
        peaks, limits = (
            Curve.join([Curve.of(b.times, b.values[:, column]) for b in fine]) for column in (0, 1)
        )
        merged = _merge(peaks, Curve.of(hours.times, hours.values[:, 0]))
        limits = Curve.join([limits, Curve.of(hours.times, hours.values[:, 1])])
        return charts.score_panel(merged, limits)

    def _peaks(self, start: int, end: int) -> Block:
        """The highest score in each slice of the time."""
        edges = stamps(np.linspace(start, end + 1000, POINTS + 1).astype(np.int64))
        slices = json.dumps(dict(zip(edges, edges[1:], strict=False)))
        peak = """SELECT time || ',' || min(max(score), 1e300) || ',' || score_limit FROM scores
            WHERE asset = ? AND time >= key AND time < value"""
        query = f"SELECT group_concat(({peak})) FROM json_each(?)"
        return _parse(self.raw.execute(query, (self.asset, slices)).fetchone()[0])

    def signals(self, start: int, end: int, old: list[Block]) -> dict[str, Curve]:
        most = _MOST_VALUES // max(len(self.units), 1)
        rows = sum(count for *_, count in samples.chunks_between(self.raw, self.asset, start, end))
        blocks = [samples.between(block, start, end) for block in old]
        if rows <= most or end - start < 24 * HOUR:
            blocks += samples.read(self.raw, self.asset, start, end, most)
        fine = _by_signal(blocks)
        curves = {}
        for name in self.units or fine:
            signal = f"AND signal = {number_of(self.raw, name) or 0}"
            times, extremes = self._hours("low, high", "signal_hours", start, end, signal)[1:]
            curves[name] = _merge(Curve.join(fine[name]), Curve(times, *extremes.T))
        return curves

    def _hours(self, columns: str, table: str, start: int, end: int, also: str = "") -> Block:
        source = f"{table} WHERE asset = :asset AND hour BETWEEN :start AND :end {also}"
        block = self._joined(f"hour, {columns}", source, start - HOUR // 2, end - HOUR // 2)
        return block._replace(times=block.times + HOUR // 2)

    def _joined(self, columns: str, source: str, start: int, end: int) -> Block:
        row = columns.replace(",", " || ',' ||")
        query = f"SELECT group_concat({row}) FROM {source}"
        return _parse(self.raw.execute(query, self._bounds(start, end)).fetchone()[0])

    def _bounds(self, start: int, end: int) -> dict[str, object]:
        return {"asset": self.asset, "start": stamp(start), "end": stamp(end)}


def _parse(text: str | None) -> Block:
    """ "time,a,b,time,a,b" -> a block of two columns."""
    cells = text.split(",") if text else []
    return Block(("a", "b"), unstamp(cells[::3]), np.array([cells[1::3], cells[2::3]], float).T)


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


def _merge(fine: Curve, hourly: Curve) -> Curve:
    """Hourly points fill in wherever there are no fine ones."""
    low, high = (np.searchsorted(fine.times, hourly.times + s * HOUR // 2) for s in (-1, 1))
    filler = hourly.pick(low == high).reduced()
    detail = fine.reduced()
    # A break in one of the two is no break where the other has points.
    return Curve.join([_bridged(detail, filler), _bridged(filler, detail)])


def _bridged(curve: Curve, other: Curve) -> Curve:
    breaks = np.flatnonzero(np.isnan(curve.high))
    real = other.times[~np.isnan(other.high)]
    before, after = (np.searchsorted(real, curve.times[breaks + side]) for side in (-1, 1))
    return curve.pick(np.delete(np.arange(len(curve.times)), breaks[before < after]))
