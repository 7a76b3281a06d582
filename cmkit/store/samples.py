"""Raw input rows, kept as the bytes of their arrays: a row per value would cost 50 times more."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from sqlite3 import Connection

import numpy as np

from cmkit.contracts.source import Block
from cmkit.store.columns import stamps
from cmkit.store.names import Numbers, TagLists, Tags
from cmkit.times import SECOND

HOUR = 3600 * SECOND
_WORTH_A_CHUNK = 1024  # values; two pages, beside which the index's page is a small cost
_LARGEST_CHUNK = 32768

Piece = tuple[int, int, bytes, bytes]  # position, number of the tags, times, readings


def pack(block: Block) -> tuple[bytes, bytes]:
    return np.asarray(block.times, "<i8").tobytes(), np.asarray(block.values, "<f8").tobytes()


def unpack(tags: Tags, times: bytes, readings: bytes) -> Block:
    ns = np.frombuffer(times, "<i8")
    return Block(tags, ns, np.frombuffer(readings, "<f8").reshape(len(ns), len(tags)))


def between(block: Block, start: int, end: int) -> Block:
    inside = (block.times >= start) & (block.times <= end)
    return block if inside.all() else Block(block.tags, block.times[inside], block.values[inside])


def append(db: Connection, numbers: Numbers, items: Iterable[tuple[str, int, Block]]) -> None:
    small = []
    for asset, position, block in items:
        if block.values.size >= _WORTH_A_CHUNK:
            _file(db, numbers, numbers[asset], position, block)
        elif len(block.times):
            small.append((numbers[asset], position, numbers[block.tags], *pack(block)))
    db.executemany("INSERT INTO recent_samples VALUES (?, ?, ?, ?, ?)", small)


def file_recent(db: Connection, numbers: Numbers) -> None:
    """Join each asset's recent rows into chunks."""
    tag_lists = TagLists(db)
    rows = db.execute("SELECT * FROM recent_samples").fetchall()
    rows.sort(key=itemgetter(0))
    for asset, own in groupby(rows, itemgetter(0)):
        for position, block in _joined([row[1:] for row in own], tag_lists):
            _file(db, numbers, asset, position, block)
    db.execute("DELETE FROM recent_samples")


def _joined(pieces: list[Piece], tag_lists: TagLists) -> Iterator[tuple[int, Block]]:
    """Pieces that follow each other with the same tags become one block."""
    runs: list[list[Piece]] = []
    expected = None
    for piece in pieces:
        position, tags, times, _ = piece
        if (position, tags) != expected:
            runs.append([])
        runs[-1].append(piece)
        expected = (position + len(times) // 8, tags)
    for run in runs:
        positions, numbers, all_times, readings = zip(*run, strict=True)
        yield positions[0], unpack(tag_lists[numbers[0]], b"".join(all_times), b"".join(readings))


def _file(db: Connection, numbers: Numbers, asset: int, position: int, block: Block) -> None:
    step = max(1, _LARGEST_CHUNK // (len(block.tags) + 1))
    for start in range(0, len(block.times), step):
        part = Block(block.tags, *(array[start : start + step] for array in block[1:]))
        extent = len(part.times), int(part.times.min()), int(part.times.max())
        db.execute(
            "INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
            (asset, position + start, *extent, numbers[block.tags], *pack(part)),
        )
    _outline(db, asset, [numbers[tag] for tag in block.tags], block)


def _outline(db: Connection, asset: int, signals: list[int], block: Block) -> None:
    """Each hour's extremes, which show a signal's course long after its raw rows are gone."""
    hours = block.times // HOUR
    starts = np.flatnonzero(np.concatenate(([True], hours[1:] != hours[:-1])))
    lows = np.fmin.reduceat(block.values, starts).tolist()
    highs = np.fmax.reduceat(block.values, starts).tolist()
    db.executemany(
        """INSERT INTO signal_hours VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (asset, hour, signal)
        DO UPDATE SET low = min(low, excluded.low), high = max(high, excluded.high)
        WHERE excluded.low < low OR excluded.high > high""",
        [
            (asset, hour, signal, low, high)
            for hour, *extremes in zip(stamps(hours[starts] * HOUR), lows, highs, strict=True)
            for signal, low, high in zip(signals, *extremes, strict=True)
            if low == low  # not NaN
        ],
    )


def chunks_between(db: Connection, asset: int | None, start: int, end: int) -> list[list[int]]:
    """[position, id, rows] of the chunks that reach into a stretch of time, in order."""
    return db.execute(
        """SELECT position, id, count FROM chunks
        WHERE asset = ? AND last_ns >= ? AND first_ns <= ? ORDER BY position""",
        (asset, start, end),
    ).fetchall()


def chunks_from(db: Connection, asset: int | None, position: int) -> list[list[int]]:
    return db.execute(
        """SELECT position, id, count FROM chunks
        WHERE asset = ? AND position + count > ? ORDER BY position""",
        (asset, position),
    ).fetchall()


def chunk(db: Connection, tag_lists: TagLists, chunk_id: int) -> Block | None:
    """None if retention has dropped it meanwhile."""
    query = "SELECT tags, times, readings FROM chunks WHERE id = ?"
    row = db.execute(query, (chunk_id,)).fetchone()
    return unpack(tag_lists[row[0]], row[1], row[2]) if row else None


def recent(db: Connection, asset: int | None) -> list[tuple[int, Block]]:
    query = "SELECT position, tags, times, readings FROM recent_samples WHERE asset = ?"
    return list(_joined(db.execute(query, (asset,)).fetchall(), TagLists(db)))


def read(
    db: Connection, asset: int | None, start: int, end: int, most_rows: int | None = None
) -> list[Block]:
    """In order of arrival. Past `most_rows`, only evenly spaced chunks are read."""
    chunks, tag_lists = chunks_between(db, asset, start, end), TagLists(db)
    if most_rows:
        chunks = chunks[:: 1 + sum(rows for _, _, rows in chunks) // most_rows]
    placed = [(position, chunk(db, tag_lists, number)) for position, number, _ in chunks]
    placed += recent(db, asset)
    blocks = (between(b, start, end) for _, b in sorted(placed, key=itemgetter(0)) if b)
    return [block for block in blocks if len(block.times)]
