"""The data around episodes, which outlives the other samples and scores of its time."""

from sqlite3 import Connection

from cmkit.contracts.source import Block
from cmkit.store import samples, scores
from cmkit.store.column_types import stamp, unstamp
from cmkit.store.names import TagLists
from cmkit.times import SECOND

_MARGIN_PERIODS = 600  # kept before the start and after the end
_LONGEST = 6  # margins kept from the start on
_MOST_BYTES = 32_000_000  # an episode's share, when data comes much faster than the period says


def margin(db: Connection, asset: int | None) -> int:
    """In nanoseconds; at least a second, which a waveform needs."""
    row = db.execute("SELECT period_s FROM status WHERE asset = ?", (asset,)).fetchone()
    period = (row and row[0]) or 1.0
    return round(min(max(_MARGIN_PERIODS * period, 1), 90 * 86400) * SECOND)


def window(started: int, ended: int | None, margin: int) -> tuple[int, int]:
    latest = started + _LONGEST * margin
    return started - margin, latest if ended is None else min(ended + margin, latest)


def windows(db: Connection, asset: int, start: int, end: int) -> list[tuple[int, int, int]]:
    """(episode id, from, to) for each episode whose kept time reaches into a stretch."""
    around = margin(db, asset)
    rows = db.execute(
        """SELECT id, started_at, ended_at FROM cmkit_episodes
        WHERE asset = (SELECT name FROM names WHERE id = ?) AND kind != 'connection'
        AND started_at BETWEEN ? AND ?""",
        (asset, stamp(start - _LONGEST * around), stamp(end + around)),
    ).fetchall()
    found = []
    for episode_id, *times in rows:
        started, *ended = unstamp([time for time in times if time]).tolist()
        first, last = window(started, min(ended, default=None), around)
        if last >= start:
            found.append((episode_id, first, last))
    return found


def keep(db: Connection, episode_id: int, tags: int | None, block: Block) -> None:
    """`tags` is None for scores."""
    size = "SELECT total(length(times) + length(readings)) FROM kept WHERE episode_id = ?"
    if len(block.times) and db.execute(size, (episode_id,)).fetchone()[0] < _MOST_BYTES:
        row = (episode_id, tags, *samples.pack(block))
        db.execute("INSERT INTO kept VALUES (NULL, ?, ?, ?, ?)", row)


def read(db: Connection, episode_id: int) -> tuple[list[Block], list[Block]]:
    """The samples and the scores that were moved here."""
    tag_lists = TagLists(db)
    query = "SELECT tags, times, readings FROM kept WHERE episode_id = ? ORDER BY id"
    rows = db.execute(query, (episode_id,)).fetchall()
    return (
        [samples.unpack(tag_lists[tags], *data) for tags, *data in rows if tags],
        [samples.unpack(scores.TAGS, *data) for tags, *data in rows if not tags],
    )
