"""The stored samples of a long time: the thinned ones, and then the recent ones."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import numpy as np

from cmkit.baselines.comparison import stored_faults
from cmkit.contracts.source import Block
from cmkit.engine.learn.learner import Collector
from cmkit.engine.streaks import stretches
from cmkit.store import Store, samples, thinned
from cmkit.store.database import driver
from cmkit.store.names import number_of
from cmkit.times import DAY, SECOND, spell_duration, to_datetime, to_ns

_ENOUGH_ROWS = 50_000
"""Twice what training takes. Over a short time, the recent samples are thinned only to this."""


class LongSample:
    """Reads an asset's samples from `start` to `end`, and tells what it found."""

    def __init__(self, store: Store, asset: str, start: int, end: int) -> None:
        self._store, self._asset, self._start, self._end = store, asset, start, end
        with store.reading() as db:
            raw = driver(db)
            self._number = number = number_of(raw, asset)
            self._slots = thinned.Slots.of(raw, number)
            self._kept = thinned.slots_between(raw, number, start, end)
            self._highest_rank = thinned.highest_rank(raw, number)
            newest = raw.execute("SELECT max(last_ns) FROM chunks WHERE asset = ?", (number,))
            self._newest = min(newest.fetchone()[0] or end, end)
        self._faults = [
            (episode_id, to_ns(episode.started_at), to_ns(episode.ended_at))
            for episode_id, episode, _ in stored_faults(store, asset)
            if episode.ended_at and start <= to_ns(episode.started_at) <= end
        ]
        self.first: int | None = None
        self.last = self.rows = 0
        self._thinned_until = 0

    def add_to(self, collector: Collector) -> None:
        for (start, _), group in groupby(self._by_recording(), itemgetter(0)):
            with self._store.reading() as db:
                settled = thinned.was_running(driver(db), self._number, start)
            blocks = ((b.times, b.columns(collector.spec.signals)) for _, b in group)
            collector.add(blocks, start if settled else None)

    @property
    def span(self) -> str:
        return f"samples from {_minute(self.first or 0)} to {_minute(self.last)}"

    def notes(self) -> list[str]:
        text = f"read {self.rows} {self.span} (UTC)"
        if self._thinned_until and self._slots.share * self._highest_rank < 0.9:
            length = spell_duration(self._slots.length / SECOND)
            text += f", as stretches of {length} spread over that time"
        notes = [text]
        missing = (self.first or 0) - self._start
        if missing > (self.last - self._start) / 10:
            asked = f"the first {spell_duration(missing / SECOND)} of the time asked for"
            notes.append(f"no samples are kept from {asked}")
        if self._faults:
            numbers = ", ".join(str(episode_id) for episode_id, _, _ in self._faults)
            notes.append(f"left out the time of each confirmed or named fault: episode {numbers}")
        return notes

    def _by_recording(self) -> Iterator[tuple[tuple[int, int], Block]]:
        """Each block after the first time and the number of its unbroken recording."""
        recording, slot = (0, 0), None
        for block in self._thinned_blocks():
            for _, began, ended in self._faults:
                block = _select(block, (block.times < began) | (block.times > ended))
            if len(times := block.times):
                if slot is None or (self._kept and times[0] // self._slots.length > slot + 1):
                    recording = int(times[0]), recording[1] + 1
                slot = times.max() // self._slots.length
                self.first = min(self.first or int(times[0]), int(times.min()))
                self.last, self.rows = max(self.last, int(times.max())), self.rows + len(times)
                yield recording, block

    def _thinned_blocks(self) -> Iterator[Block]:
        for slot in self._kept:
            with self._store.reading() as db:
                blocks = thinned.read(driver(db), self._number, slot)
            for block in blocks:
                if len((inside := samples.between(block, self._start, self._end)).times):
                    self._thinned_until = int(inside.times[-1])
                    yield inside
        recent = self._store.samples(self._asset, self._start, self._end)
        if not self._thinned_until:
            yield from recent
            return
        # In full, the last few days would outweigh all the months before them.
        days = max(self._newest - self._kept[0], 1) / DAY
        highest = max(self._highest_rank, _ENOUGH_ROWS / thinned.ROWS_A_DAY / days)
        for block in recent:
            chosen = self._slots.ranks(block.times) <= highest
            for start, stop in stretches(chosen):
                if chosen[start]:
                    yield _select(block, slice(start, stop))


def _select(block: Block, rows: slice | np.ndarray) -> Block:
    return Block(block.tags, block.times[rows], block.values[rows])


def _minute(time: int) -> str:
    return f"{to_datetime(time):%Y-%m-%d %H:%M}"
