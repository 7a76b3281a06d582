"""The periodic work on the database, in slices short enough to run between the daemon's writes."""

import contextlib
import shutil
import sqlite3
import time
from collections.abc import Collection
from pathlib import Path

from cmkit.store import samples, scores
from cmkit.store.names import NameIds
from cmkit.store.retention import Retention
from cmkit.store.sweep import Sweep, size

RESERVE = 16_000_000  # bytes; on a full disk SQLite cannot even delete
RESERVE_FILE = "reserve"
_SLICE = 0.05  # seconds
_SLICE_WHEN_FULL = 0.5
_FILE_EVERY = 300  # seconds
_FILE_ROWS, _FILE_BYTES = 40_000, 6_000_000  # filing takes five times that much memory
_WAITING = """SELECT (SELECT count(*) FROM recent_scores), count(*), total(length(readings))
    FROM recent_samples"""


class Upkeep:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.reserve = folder / RESERVE_FILE
        self._filed_at = -float(_FILE_EVERY)
        self._to_age: list[int] = []

    def file_recent(self, db: sqlite3.Connection, numbers: NameIds) -> None:
        samples.file_recent(db, numbers)
        scores.file_recent(db)
        self._filed_at = time.monotonic()

    def run(
        self, db: sqlite3.Connection, numbers: NameIds, retention: Retention, now: int
    ) -> dict[str, int]:
        used, allocated = size(db)
        disk = shutil.disk_usage(self.folder)
        reserve = min(RESERVE, disk.total // 8)
        # On a disk that is nearly full the file must stop growing, whatever the cap allows.
        room = max(disk.free - (reserve if self.reserve.exists() else reserve // 2), 0)
        cap = min(int(retention.max_size), allocated + room)
        target = cap - min(cap // 10, 2 * RESERVE)  # for the log, and writes until the next slice
        score_rows, sample_rows, sample_bytes = db.execute(_WAITING).fetchone()
        due = time.monotonic() - self._filed_at > _FILE_EVERY or sample_bytes >= _FILE_BYTES
        if due or max(score_rows, sample_rows) >= min(_FILE_ROWS, cap // 2000):
            self.file_recent(db, numbers)

        sweep, start = Sweep(db), time.monotonic()
        if not self._to_age:
            query = "SELECT asset FROM checkpoints UNION SELECT asset FROM status"
            self._to_age = [asset for (asset,) in db.execute(query)]
        for _ in range(min(len(self._to_age), 100)):
            if not sweep.age(self._to_age[-1], retention, now, start + _SLICE):
                break
            self._to_age.pop()
        sweep.shrink(target, start + (_SLICE_WHEN_FULL if used > cap else 2 * _SLICE))
        if allocated > retention.max_size:  # the cap was lowered, or a burst overshot it
            for _ in range(1000):  # the driver takes only the pragma's first step, of one page
                db.execute("PRAGMA incremental_vacuum(1)")
        if disk.free > 4 * reserve and not (
            self.reserve.exists() and self.reserve.stat().st_size >= reserve
        ):
            with contextlib.suppress(OSError):
                self.reserve.write_bytes(bytes(reserve))
        return dict(sweep.dropped)


def prune_outbox(db: sqlite3.Connection, sinks: Collection[str]) -> None:
    """Remove what every sink has delivered."""
    cursors = dict(db.execute("SELECT sink, seq FROM cursors"))
    delivered = min((cursors.get(sink, 0) for sink in sinks), default=2**62)
    oldest = "SELECT seq FROM outbox WHERE seq <= ? ORDER BY seq LIMIT 5000"
    db.execute(f"DELETE FROM outbox WHERE seq IN ({oldest})", (delivered,))
