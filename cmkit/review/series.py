"""One asset's series from the store. The work is bounded, whatever stretch of time is asked for."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, select

from cmkit.contracts.source import Block, Floats, Times
from cmkit.engine.streaks import Flags
from cmkit.review.curves import HOUR, Buckets, even_edges
from cmkit.store import kept, samples, thinned
from cmkit.store import tables as t
from cmkit.store.column_types import stamp, stamps, unstamp
from cmkit.store.database import driver
from cmkit.store.names import TagLists, number_of
from cmkit.times import DAY, SECOND, now, to_ns

_MOST_VALUES = 6_000_000  # raw ones read for one chart: a day of 64 signals at 1 Hz
MOST_BANDS = 2000
_MOST_SCORES = 200_000
_LONGEST_SILENCE = 7 * DAY  # a longer one is the end of a recording


class Series:
    """Uses the finest data that is there and affordable, and hourly values for the rest."""

    def __init__(self, db: Connection, asset: str) -> None:
        self.name, self.raw = asset, driver(db)
        self.number = number_of(self.raw, asset)
        self.status: Row[Any] | None = db.execute(
            select(t.status).filter_by(asset=self.number)
        ).first()
        self.units: dict[str, str] = self.status.units if self.status else self._past_signals()
        self.period = round(((self.status and self.status.period_s) or 1.0) * SECOND)
        self.first, self.last = self._extent()
        """Of its data."""
        self.newest, silence = self.last, to_ns(now()) - self.last
        """Up to when anything is known: while data is missing, up to now."""
        if self.status and self.status.state == "no-data" and 0 < silence < _LONGEST_SILENCE:
            self.newest += silence

    def _past_signals(self) -> dict[str, str]:
        """Of an asset that has left the config."""
        query = """SELECT name FROM signal_hours JOIN names ON id = signal WHERE asset = :asset
            AND hour = (SELECT max(hour) FROM signal_hours WHERE asset = :asset)"""
        filed = [name for (name,) in self.raw.execute(query, {"asset": self.number})]
        recent = (tag for _, block in samples.recent(self.raw, self.number) for tag in block.tags)
        return dict.fromkeys([*filed, *recent], "")

    def _extent(self) -> tuple[int, int]:
        found = self.raw.execute(
            """SELECT (SELECT min(time) FROM states WHERE asset = :asset),
            (SELECT min(time) FROM scores WHERE asset = :asset),
            (SELECT max(time) FROM scores WHERE asset = :asset),
            (SELECT last_data_at FROM status WHERE asset = :asset)""",
            {"asset": self.number},
        ).fetchone()
        times = unstamp([time for time in found if time]).tolist() or [0]
        return min(times), max(times)

    def states(self, start: int, end: int) -> list[tuple[int, str]]:
        rows = self.raw.execute(
            """SELECT time, state FROM states WHERE asset = :asset AND time <= :end
            AND time >= coalesce(
                (SELECT max(time) FROM states WHERE asset = :asset AND time <= :start), '')
            ORDER BY time DESC LIMIT :most""",
            {"asset": self.number, "start": stamp(start), "end": stamp(end), "most": MOST_BANDS},
        ).fetchall()[::-1]
        times = unstamp([time for time, _ in rows]).tolist()
        return [(time, state) for time, (_, state) in zip(times, rows, strict=True)]

    def margin(self) -> int:
        return kept.margin(self.raw, self.number)


class Window:
    """A stretch of one asset's time, cut into buckets."""

    def __init__(self, series: Series, start: int, end: int, episodes: Sequence[int] = ()) -> None:
        """The data that was kept with `episodes` is used where the rest has aged out."""
        self.series, self.start, self.end = series, start, end
        self._raw, self._asset = series.raw, series.number
        self.edges = even_edges(start, end)
        self.is_long = bool(self.edges[1] - self.edges[0] >= HOUR)
        middles = self.edges[:-1] + np.diff(self.edges) // 2
        self._middles = middles.clip(start, max(start, min(end, series.last)))
        self._kept = [kept.read(self._raw, number) for number in episodes]
        self.notes: list[str] = []

    def rows(self, lead: int = 0) -> int:
        """How many raw ones there are, from `lead` nanoseconds before the start on."""
        chunks = samples.chunks_between(self._raw, self._asset, self.start - lead, self.end)
        return sum(count for *_, count in chunks)

    def blocks(self, lead: int = 0) -> Iterator[Block]:
        """Those rows, one chunk in memory at a time."""
        start, tag_lists = self.start - lead, TagLists(self._raw)
        old = sorted((b for blocks, _ in self._kept for b in blocks), key=lambda b: b.times[0])
        yield from (samples.between(block, start, self.end) for block in old)
        for _, number, _ in samples.chunks_between(self._raw, self._asset, start, self.end):
            if block := samples.chunk(self._raw, tag_lists, number):
                yield samples.between(block, start, self.end)
        yield from self._recent(start)

    def _recent(self, start: int) -> Iterator[Block]:
        for _, block in samples.recent(self._raw, self._asset):
            yield samples.between(block, start, self.end)

    def signals(self, names: Sequence[str], share: float = 1.0) -> Buckets:
        """`share` is its part of what one chart may read."""
        most_values = share * _MOST_VALUES
        buckets = Buckets(self.edges, len(names))
        detailed = not self.is_long and self.rows() * len(self.series.units) <= most_values
        for block in self.blocks() if detailed else self._recent(self.start):
            buckets.add(block.times, block.columns(names))
        aged = self.aged_out()
        coarse = aged if detailed else self._without_detail(None, [])
        low, high = self.hourly("signal_hours", ("min(low)", "max(high)"), names, coarse)
        buckets.fill(coarse, self._middles, low, high)
        if not self.is_long and self.series.period < HOUR and not np.isnan(high[coarse]).all():
            why = "Samples have aged out here" if aged.any() else "Zoom in for the samples"
            self.notes.append(f"{why}. Flat stretches show each hour's lowest and highest value.")
        return buckets

    def scores(self) -> Buckets:
        """The score and its limit."""
        buckets = Buckets(self.edges, 2)
        bounds = {"asset": self._asset, "start": stamp(self.start), "end": stamp(self.end)}
        within = "WHERE asset = :asset AND time BETWEEN :start AND :end"
        row = "time || ',' || {} || ',' || score_limit"
        recent = f"SELECT group_concat({row.format('score')}) FROM recent_scores {within}"
        buckets.add(*_parse(self._ask(recent, bounds), 2))
        probe = f"SELECT 1 FROM scores {within} LIMIT 1 OFFSET {_MOST_SCORES}"
        oldest = None
        if self.end - self.start <= DAY or not (self.is_long or self._ask(probe, bounds)):
            peak = f"""SELECT {row.format("max(score)")} FROM scores
                WHERE asset = :asset AND time >= key AND time < value"""
            edges = np.unique(self.edges.clip(self.start, self.end + 1000))
            buckets.add(*_parse(self._sliced(peak, edges), 2))
            for block in (block for _, blocks in self._kept for block in blocks):
                buckets.add(*samples.between(block, self.start, self.end)[1:])
            first = self._ask("SELECT min(time) FROM scores WHERE asset = :asset", bounds)
            oldest = int(unstamp([first])[0]) if first else self.series.last
            oldest -= oldest % HOUR  # the first hour's own peak is no older score
        coarse = self._without_detail(oldest, [blocks for _, blocks in self._kept])
        hourly = self.hourly("score_hours", ("max(peak_score)", "score_limit"), None, coarse)
        self.fill(buckets, coarse, np.hstack(tuple(hourly)))
        return buckets

    def hourly(
        self, table: str, aggregates: Sequence[str], names: Sequence[str] | None, where: Flags
    ) -> Floats:
        """(2, buckets, names): two aggregates of a table of hours, at least in the buckets `where`.

        `names` is None for a table without signals.
        """
        numbers = [number_of(self._raw, name) or -1 for name in names or ()]
        hours, wanted = self._middles // HOUR * HOUR, np.flatnonzero(where)
        edges = self.edges if self.is_long else np.arange(hours[0], hours[-1] + HOUR + 1, HOUR)
        places = np.searchsorted(edges, self._middles, "right") - 1
        found = np.full((2, len(edges), 1 if names is None else len(names)), np.nan)
        if len(wanted) and found.size:
            first, second = aggregates
            signal = "0" if names is None else "signal"
            chosen = f"AND +signal IN ({', '.join(map(str, numbers))}) GROUP BY signal"
            query = f"""SELECT group_concat(point) FROM (
                SELECT hour || ',' || ({first}) || ',' || ({second}) || ',' || {signal} AS point
                FROM {table} WHERE asset = :asset AND hour >= key AND hour < value
                {"" if names is None else chosen})"""
            needed = edges[places[wanted[0]] : places[wanted[-1]] + 2]
            times, values = _parse(self._sliced(query, needed), 3)
            columns = (values[:, 2:] == (numbers or [0])).argmax(axis=1)
            found[:, np.searchsorted(edges, times, "right") - 1, columns] = values[:, :2].T
        return found[:, places]

    def fill(self, buckets: Buckets, where: Flags, values: Floats) -> None:
        """values (buckets, k), from `hourly`. None is put after the newest data."""
        buckets.fill(where & self._without_detail(None, []), self._middles, values, values)

    def aged_out(self) -> Flags:
        """(buckets,): those whose raw samples are no longer kept."""
        return self._without_detail(self._oldest_sample(), [blocks for blocks, _ in self._kept])

    def was_running(self, time: int) -> bool:
        return thinned.was_running(self._raw, self._asset, int(time))

    def _without_detail(self, oldest: int | None, kept_blocks: list[list[Block]]) -> Flags:
        """(buckets,): those before `oldest` that no kept data covers. With None, all with data."""
        starts, ends = self.edges[:-1], self.edges[1:]
        if oldest is None:
            return np.asarray(starts <= self.series.last)
        aged: Flags = ends <= oldest
        for blocks in filter(None, kept_blocks):
            aged &= (ends <= blocks[0].times.min()) | (starts > blocks[-1].times.max())
        return aged

    def _oldest_sample(self) -> int:
        """The time before which raw samples have aged out, if any have."""
        query = "SELECT position, first_ns FROM chunks WHERE asset = ? ORDER BY position LIMIT 1"
        recent = [(at, b.times.min()) for at, b in samples.recent(self._raw, self._asset)]
        filed = self._raw.execute(query, (self._asset,)).fetchall()
        position, time = min([*filed, *recent], default=(1, self.series.last))
        return int(time) if position else min(self.start, int(self.edges[0]))

    def _sliced(self, query: str, edges: Times) -> str | None:
        """The answers for each slice of time, from `key` up to `value`, joined with commas."""
        slices = {"asset": self._asset, "slices": json.dumps(dict(pairwise(stamps(edges))))}
        return self._ask(f"SELECT group_concat(({query})) FROM json_each(:slices)", slices)

    def _ask(self, query: str, parameters: dict[str, Any]) -> str | None:
        row = self._raw.execute(query, parameters).fetchone()
        return str(row[0]) if row and row[0] else None


def _parse(text: str | None, numbers: int) -> tuple[Times, Floats]:
    """Rows of a time and some numbers, which SQL has joined with commas. -> (n,), (n, numbers)"""
    cells, width = text.split(",") if text else [], numbers + 1
    return unstamp(cells[::width]), np.array([cells[i::width] for i in range(1, width)], float).T
