"""Unbroken stretches of raw rows that outlive the rest, so that months can be learned again.

Time is cut into slots, and each has a fixed rank. Those ranked below 1 are kept, and for room the
highest ranks go first. What is left is thus always spread evenly over the whole time.
"""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Block, Floats, Times
from cmkit.store import samples
from cmkit.store.column_types import stamp
from cmkit.store.names import TagLists
from cmkit.times import DAY, SECOND

SLOT_ROWS = 512
"""Several of the longest windows that a detector chooses by itself."""
ROWS_A_DAY = 1024
"""A month then holds as many rows as training takes."""
_LEAD = 3600 * SECOND
"""The longest time for which a slow signal's value stays valid by default."""
_MOST_BYTES = 8_000_000  # of a slot, when data comes much faster than the period says
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # its multiples spread evenly, and lock onto no cycle


class Slots(NamedTuple):
    length: int
    """In nanoseconds."""
    share: float
    """Of the slots, those that are kept."""

    @classmethod
    def of(cls, db: Connection, asset: int | None) -> "Slots":
        row = db.execute("SELECT period_s FROM status WHERE asset = ?", (asset,)).fetchone()
        period = min(((row and row[0]) or 1.0) * SECOND, DAY)
        return cls(round(SLOT_ROWS * period), min(1.0, ROWS_A_DAY * period / DAY))

    def ranks(self, times: Times) -> Floats:
        """(n,): of the slot that each time is in."""
        return (times // self.length).astype(np.uint64) * _GOLDEN / 2.0**64 / self.share


def keep(db: Connection, asset: int, chunk_id: int, first: int, last: int) -> None:
    """Copy what is worth keeping from a chunk with the times `first` to `last`."""
    slots = Slots.of(db, asset)
    count = (last + _LEAD) // slots.length - first // slots.length + 1
    if count < SLOT_ROWS and slots.ranks(first + slots.length * np.arange(count)).min() >= 1:
        return
    (tags,) = db.execute("SELECT tags FROM chunks WHERE id = ?", (chunk_id,)).fetchone()
    block = samples.chunk(db, TagLists(db), chunk_id)
    assert block
    starts = np.unique(block.times // slots.length) * slots.length
    ahead = starts[-1] + slots.length * np.arange(1, min(_LEAD // slots.length + 2, SLOT_ROWS))
    starts = np.concatenate([starts, ahead])
    size = "SELECT total(bytes) FROM thinned WHERE asset = ? AND slot_ns = ?"
    for start, rank in zip(starts.tolist(), slots.ranks(starts).tolist(), strict=True):
        if rank < 1 and db.execute(size, (asset, start)).fetchone()[0] < _MOST_BYTES:
            for part in _lead_in(block, start), _inside(block, start, slots.length):
                if len(part.times):
                    data = samples.pack(part)
                    row = asset, start, rank, sum(map(len, data)), tags, *data
                    db.execute("INSERT INTO thinned VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)


def _inside(block: Block, start: int, length: int) -> Block:
    return samples.between(block, start, start + length - 1)


def _lead_in(block: Block, start: int) -> Block:
    """One row of the latest values before a slot, in which a slow signal may have none."""
    tags, times, values = samples.between(block, start - _LEAD, start - 1)
    if not np.isnan(block.values).any() or not len(times):
        return Block(tags, times[:0], values[:0])
    latest = len(times) - 1 - np.isnan(values[::-1]).argmin(axis=0)
    return Block(tags, times[-1:], values[latest, np.arange(len(tags))][None])


def slots_between(db: Connection, asset: int | None, start: int, end: int) -> list[int]:
    """The starts of the kept slots that reach into a stretch of time, in order."""
    query = """SELECT DISTINCT slot_ns FROM thinned WHERE asset = ? AND slot_ns BETWEEN ? AND ?
        ORDER BY slot_ns"""
    earliest = start - Slots.of(db, asset).length
    return [slot for (slot,) in db.execute(query, (asset, earliest, end))]


def highest_rank(db: Connection, asset: int | None) -> float:
    """Near 1 unless slots were dropped for room."""
    query = "SELECT coalesce(max(rank), 1) FROM thinned WHERE asset = ?"
    return float(db.execute(query, (asset,)).fetchone()[0])


def read(db: Connection, asset: int | None, slot: int) -> list[Block]:
    """A slot's rows. The first has the latest earlier value of each signal that it lacks."""
    tag_lists = TagLists(db)
    query = "SELECT tags, times, readings FROM thinned WHERE asset = ? AND slot_ns = ? ORDER BY id"
    parts = [samples.unpack(tag_lists[n], *data) for n, *data in db.execute(query, (asset, slot))]
    blocks = [part for part in parts if part.times[0] >= slot]
    if blocks:
        tags, times, values = blocks[0]
        blocks[0] = Block(tags, times, values := values.copy())
        for lead in reversed(parts):
            if lead.times[0] < slot and lead.tags == tags:
                values[0] = np.where(np.isnan(values[0]), lead.values[0], values[0])
    return blocks


def was_running(db: Connection, asset: int | None, time: int) -> bool:
    """Whether the machine ran, and had settled, at that time."""
    query = "SELECT state FROM states WHERE asset = ? AND time <= ? ORDER BY time DESC LIMIT 1"
    row = db.execute(query, (asset, stamp(time))).fetchone()
    return bool(row) and row[0] not in ("stopped", "no-data")


def drop_before(db: Connection, asset: int, time: int) -> None:
    earliest = time - Slots.of(db, asset).length
    db.execute("DELETE FROM thinned WHERE asset = ? AND slot_ns < ?", (asset, earliest))


def drop_for_room(db: Connection, most_bytes: int) -> Iterator[None]:
    """Thins all assets alike, a slot a step, until they take no more than `most_bytes`."""
    (held,) = db.execute("SELECT total(bytes) FROM thinned").fetchone()
    highest = """SELECT rank, asset, total(bytes) FROM thinned
        WHERE rank = (SELECT max(rank) FROM thinned) GROUP BY asset LIMIT 1"""
    while held > most_bytes:
        *slot, size = db.execute(highest).fetchone()
        db.execute("DELETE FROM thinned WHERE rank = ? AND asset = ?", slot)
        held -= size
        yield
