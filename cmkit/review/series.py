"""One asset's chart from the store. The work is bounded, whatever stretch of time is asked for."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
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
from cmkit.times import SECOND, now, to_datetime, to_ns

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
        if self.status and self.status.state == "no-data" and 0 < silence < 7 * 24 * HOUR:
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
        bounds = self._bounds(start, end)
        within = "WHERE asset = :asset AND time BETWEEN :start AND :end"
        hours = self._hours(
            "max(peak_score) AS a, score_limit AS b", "score_hours", "asset", start, end
        )
        hourly = hours[self.asset]
        probe = f"SELECT 1 FROM scores {within} LIMIT 1 OFFSET {_MOST_SCORES}"
        fine = []
        if len(hourly.times) <= 24 or not (_by_day(start, end) or self._ask(probe, bounds)):
            row = "time || ',' || score || ',' || score_limit"
            recent = self._ask(f"SELECT group_concat({row}) FROM recent_scores {within}", bounds)
            fine = [self._peaks(start, end), _parse(recent)]
            fine += [Curve(b.times, *b.values.T) for b in old]
        both = Curve.join(fine)  # `low` holds the scores here, and `high` their limits
        peaks = _merge(Curve.of(both.times, both.low), Curve.of(hourly.times, hourly.low))
        limits = Curve.join([both, hourly])
        return charts.score_panel(peaks, Curve.of(limits.times, limits.high))

    def _peaks(self, start: int, end: int) -> Curve:
        """The highest score in each slice of the time, and its limit."""
        edges = stamps(np.linspace(start, end + 1000, POINTS + 1).astype(np.int64))
        peak = """SELECT time || ',' || max(score) || ',' || score_limit FROM scores
            WHERE asset = :asset AND time >= key AND time < value"""
        slices = {"asset": self.asset, "slices": json.dumps(dict(pairwise(edges)))}
        return _parse(self._ask(f"SELECT group_concat(({peak})) FROM json_each(:slices)", slices))

    def signals(self, start: int, end: int, old: list[Block]) -> dict[str, Curve]:
        most = _MOST_VALUES // max(len(self.units), 1)
        rows = sum(count for *_, count in samples.chunks_between(self.raw, self.asset, start, end))
        blocks = []
        if not _by_day(start, end):
            affordable = rows <= most or end - start < 24 * HOUR
            blocks = (
                old + samples.read(self.raw, self.asset, start, end, most) if affordable else old
            )
        fine = _by_signal(blocks)
        hours = self._hours("min(low) AS a, max(high) AS b", "signal_hours", "signal", start, end)
        return {
            name: _merge(Curve.join(fine[name]), hours[number_of(self.raw, name)])
            for name in self.units or fine
        }

    def _hours(
        self, pair: str, table: str, owner: str, start: int, end: int
    ) -> defaultdict[int | None, Curve]:
        """For each owner, a point in the middle of each hour; over a long time, one a day.

        A short time gets none: they would stand for data from outside it.
        """
        width = len("2026-03-02" if _by_day(start, end) else "2026-03-02T06")
        rows = self.raw.execute(
            f"""SELECT {owner}, group_concat(hour || ',' || a || ',' || b) FROM (
                SELECT {owner}, hour, {pair} FROM {table}
                WHERE asset = :asset AND hour BETWEEN :start AND :end
                GROUP BY {owner}, substr(hour, 1, {width})
            ) GROUP BY {owner}""",
            self._bounds(start - HOUR // 2, end - HOUR // 2),
        )
        curves = {
            number: _parse(text, HOUR // 2) for number, text in rows if end - start > 3 * HOUR
        }
        return defaultdict(lambda: Curve.join([]), curves)

    def _ask(self, query: str, parameters: dict[str, Any]) -> Any:
        row = self.raw.execute(query, parameters).fetchone()
        return row and row[0]

    def _bounds(self, start: int, end: int) -> dict[str, object]:
        return {"asset": self.asset, "start": stamp(start), "end": stamp(end)}


def _by_day(start: int, end: int) -> bool:
    return end - start > 180 * 24 * HOUR


def _parse(text: str | None, shift: int = 0) -> Curve:
    """Rows of time and two numbers, which SQL has joined with commas."""
    cells = text.split(",") if text else []
    first, second = np.array([cells[1::3], cells[2::3]], float)
    return Curve.join([Curve(unstamp(cells[::3]) + shift, first, second)])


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
