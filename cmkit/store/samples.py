"""Raw input rows, kept as the bytes of their arrays: a row per value would cost 50 times more."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from operator import itemgetter
from sqlite3 import Connection

import numpy as np

from cmkit.contracts.source import Block, Floats, Times
from cmkit.store import bulk
from cmkit.store.column_types import stamps
from cmkit.store.names import NameIds, TagLists, Tags
from cmkit.times import SECOND

HOUR = 3600 * SECOND
_WORTH_A_CHUNK = 1024  # values; two pages, beside which the index's page is a small cost
_LARGEST_CHUNK = 32768

_RECENT = """SELECT asset, group_concat(position), group_concat(tags), group_concat(length(times)),
    group_concat(hex(times), ''), group_concat(hex(readings), '') FROM recent_samples"""
_OUTLINE = """INSERT INTO signal_hours {} ON CONFLICT (asset, hour, signal)
    DO UPDATE SET low = min(low, excluded.low), high = max(high, excluded.high)
    WHERE excluded.low < low OR excluded.high > high"""


def pack(block: Block) -> tuple[bytes, bytes]:
    return np.asarray(block.times, "<i8").tobytes(), np.asarray(block.values, "<f8").tobytes()


def unpack(tags: Tags, times: bytes | memoryview, readings: bytes | memoryview) -> Block:
    ns = np.frombuffer(times, "<i8")
    return Block(tags, ns, np.frombuffer(readings, "<f8").reshape(len(ns), len(tags)))


def between(block: Block, start: int, end: int) -> Block:
    inside = (block.times >= start) & (block.times <= end)
    return block if inside.all() else Block(block.tags, block.times[inside], block.values[inside])


def append(db: Connection, numbers: NameIds, items: Iterable[tuple[str, int, Block]]) -> None:
    small, large = [], []
    for asset, position, block in items:
        if block.values.size >= _WORTH_A_CHUNK:
            large.append((numbers[asset], position, block))
        elif len(block.times):
            small.append((numbers[asset], position, numbers[block.tags], *pack(block)))
    bulk.insert(db, "INSERT INTO recent_samples {}", small)
    _file(db, numbers, large)


def rename(db: Connection, numbers: NameIds, asset: str, names: Mapping[str, str]) -> None:
    """Give an asset's stored signals new names. Two may trade theirs."""
    tag_lists, number = TagLists(db), numbers[asset]
    own_episodes = "episode_id IN (SELECT id FROM cmkit_episodes WHERE asset = ?)"
    for table, own, key in (
        ("chunks", "asset = ?", number),
        ("recent_samples", "asset = ?", number),
        ("thinned", "asset = ?", number),
        ("kept", own_episodes, asset),
    ):
        query = f"SELECT DISTINCT tags FROM {table} WHERE {own} AND tags IS NOT NULL"
        for (old,) in db.execute(query, (key,)).fetchall():
            new = numbers[tuple(names.get(tag, tag) for tag in tag_lists[old])]
            db.execute(f"UPDATE {table} SET tags = ? WHERE {own} AND tags = ?", (-new, key, old))
        db.execute(f"UPDATE {table} SET tags = -tags WHERE {own} AND tags < 0", (key,))
    for table in ("signal_hours", "condition_hours", "trend_days"):
        move = f"UPDATE OR REPLACE {table} SET signal = ? WHERE asset = ? AND signal = ?"
        db.executemany(move, [(-numbers[new], number, numbers[old]) for old, new in names.items()])
        db.executemany(move, [(numbers[new], number, -numbers[new]) for new in names.values()])


def file_recent(db: Connection, numbers: NameIds) -> None:
    """Join each asset's recent rows into chunks."""
    tag_lists = TagLists(db)
    assets = db.execute(f"{_RECENT} GROUP BY asset").fetchall()
    _file(db, numbers, [(a, *run) for a, *joined in assets for run in _runs(tag_lists, *joined)])
    db.execute("DELETE FROM recent_samples")


def _runs(tag_lists: TagLists, *joined: str) -> Iterator[tuple[int, Block]]:
    """One asset's row of `_RECENT` -> a block for each run of writes with the same tags."""
    positions, tags, sizes = (np.fromstring(text, np.int64, sep=",") for text in joined[:3])
    times, readings = (memoryview(bytes.fromhex(text)) for text in joined[3:])
    breaks = (positions[1:] != positions[:-1] + sizes[:-1] // 8) | (tags[1:] != tags[:-1])
    for first, end in pairwise([0, *(np.flatnonzero(breaks) + 1), len(tags)]):
        names, size = tag_lists[int(tags[first])], int(sizes[first:end].sum())
        yield int(positions[first]), unpack(names, times[:size], readings[: size * len(names)])
        times, readings = times[size:], readings[size * len(names) :]


def _file(db: Connection, numbers: NameIds, blocks: list[tuple[int, int, Block]]) -> None:
    chunks, outlines = [], []
    for asset, position, (tags, times, values) in blocks:
        step = max(1, _LARGEST_CHUNK // (len(tags) + 1))
        for start in range(0, len(times), step):
            part = Block(tags, times[start : start + step], values[start : start + step])
            extent = len(part.times), int(part.times.min()), int(part.times.max())
            chunks.append((None, asset, position + start, *extent, numbers[tags], *pack(part)))
        outlines += _outline(asset, [numbers[tag] for tag in tags], times, values)
    bulk.insert(db, "INSERT INTO chunks {}", chunks)
    bulk.insert(db, _OUTLINE, outlines)


def _outline(
    asset: int, signals: list[int], times: Times, values: Floats
) -> list[tuple[int, str, int, float, float]]:
    """Each hour's extremes, which show a signal's course long after its raw rows are gone."""
    hours = times // HOUR
    starts = np.flatnonzero(np.concatenate(([True], hours[1:] != hours[:-1])))
    lows, highs = (pick.reduceat(values, starts).tolist() for pick in (np.fmin, np.fmax))
    return [
        (asset, hour, signal, low, high)
        for hour, *extremes in zip(stamps(hours[starts] * HOUR), lows, highs, strict=True)
        for signal, low, high in zip(signals, *extremes, strict=True)
        if not math.isnan(low)
    ]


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
    found, *joined = db.execute(f"{_RECENT} WHERE asset = ?", (asset,)).fetchone()
    return list(_runs(TagLists(db), *joined)) if found else []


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
