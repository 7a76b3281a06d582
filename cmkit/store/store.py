"""The database on the box: everything that must outlive the daemon."""

import heapq
import json
import secrets
import socket
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

import numpy as np
from sqlalchemy import URL, Connection, func, select

from cmkit.contracts.episode import Episode, Event, Review
from cmkit.contracts.source import Block
from cmkit.store import (
    bulk,
    condition,
    history,
    kept,
    lifecycle,
    models,
    samples,
    scores,
    waveforms,
)
from cmkit.store import tables as t
from cmkit.store.batch import AssetStatus, Batch
from cmkit.store.column_types import stamp, stamps
from cmkit.store.database import (
    PATIENCE,
    StoreUnavailableError,
    driver,
    sqlite_engine,
    transaction,
    upgrade,
)
from cmkit.store.models import ModelRecord
from cmkit.store.names import NameIds, TagLists, number_of
from cmkit.store.retention import Retention
from cmkit.store.upkeep import Upkeep, prune_outbox
from cmkit.times import now, to_ns

_DAEMON_PATIENCE = 1.0  # seconds; it keeps its batch and has other work to do


class Store:
    """Usable from several threads and processes. Only the daemon calls `write` and `maintain`."""

    def __init__(self, state_dir: Path, box: str | None = None) -> None:
        self.folder = Path(state_dir)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path = self.folder / "cmkit.db"
        self._engine = sqlite_engine(URL.create("sqlite", database=str(self.path)))
        self._numbers = NameIds()
        self._upkeep = Upkeep(self.folder)
        self._lock = threading.Lock()
        upgrade(self._engine, on_box=True)
        self.box = self._name_box(box)

    def close(self) -> None:
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reading(self) -> AbstractContextManager[Connection]:
        """Keep it short: the write-ahead log grows for as long as a read lasts."""
        return transaction(self._engine)

    def writing(self) -> AbstractContextManager[Connection]:
        return transaction(self._engine, PATIENCE)

    def write(self, batch: Batch) -> None:
        """One durable transaction, or `StoreUnavailableError` within about a second."""
        with self._daemon_writing() as db:
            raw, numbers = driver(db), self._numbers
            for asset, names in batch.renames.items():
                samples.rename(raw, numbers, asset, names)
            samples.append(raw, numbers, batch.samples)
            scores.append(raw, numbers, batch.scores)
            waveforms.append(raw, numbers, batch.waveforms)
            condition.append_hours(raw, numbers, batch.condition)
            condition.append_days(raw, numbers, batch.trends)
            for event in batch.events:
                lifecycle.publish(db, event)
            void = [(numbers[asset], stamp(at)) for asset, at in batch.went_back.items()]
            raw.executemany("DELETE FROM states WHERE asset = ? AND time >= ?", void)
            _replace(raw, "states", [(numbers[a], stamp(at), s) for a, at, s in batch.states])
            _replace(raw, "status", _status_rows(numbers, batch.status))
            marks = [(numbers[a], int(at), state) for a, (at, state) in batch.checkpoints.items()]
            _replace(raw, "checkpoints", marks)
            _replace(raw, "cursors", list(batch.cursors.items()))
            if batch.health is not None:
                set_meta(db, "health", batch.health)

    def maintain(
        self, retention: Retention, sinks: Collection[str], now_ns: int | None = None
    ) -> dict[str, int]:
        """One short slice of upkeep. Returns how much was dropped, by reason.

        `now_ns` is the time by a trusted clock. Nothing ages by a later one.
        """
        with self._daemon_writing() as db:
            lifecycle.release_expired(db)
            prune_outbox(driver(db), sinks)
            return self._upkeep.run(driver(db), self._numbers, retention, now_ns or to_ns(now()))

    def keep_assets(self, assets: Collection[str]) -> None:
        """Stop showing assets that have left the config. Their history stays."""
        with self._daemon_writing() as db:
            wanted = json.dumps([self._numbers[asset] for asset in assets])
            delete = "DELETE FROM status WHERE asset NOT IN (SELECT value FROM json_each(?))"
            driver(db).execute(delete, (wanted,))

    @contextmanager
    def _daemon_writing(self) -> Iterator[Connection]:
        with self._lock:
            try:
                with transaction(self._engine, _DAEMON_PATIENCE) as db:
                    self._numbers.db = driver(db)
                    yield db
            except BaseException as error:
                self._numbers.clear()  # the newest ones were rolled back
                if getattr(error.__cause__, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                    self._make_room()
                raise

    def _make_room(self) -> None:
        self._upkeep.reserve.unlink(missing_ok=True)
        with suppress(sqlite3.Error), closing(sqlite3.connect(self.path, timeout=0)) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    # What the daemon resumes from

    def checkpoint(self, asset: str) -> tuple[int, bytes] | None:
        with self.reading() as db:
            raw = driver(db)
            query = "SELECT position, state FROM checkpoints WHERE asset = ?"
            return raw.execute(query, (number_of(raw, asset),)).fetchone()  # type: ignore[no-any-return]

    def rows_stored(self, asset: str, at_least: int) -> int:
        """The position of the asset's next row."""
        ends = (at + len(block.times) for at, block in self.samples_from(asset, at_least))
        return max(ends, default=at_least)

    def machine_alarms(self, asset: str) -> list[tuple[int | None, int, int | None]]:
        """The id, start and end of each of the asset's machine episodes."""
        own = t.episodes.c
        query = select(own.id, own.started_at, own.ended_at).filter_by(asset=asset, kind="machine")
        with self.reading() as db:
            return [(n, to_ns(start), end and to_ns(end)) for n, start, end in db.execute(query)]

    def samples_from(self, asset: str, position: int) -> Iterator[tuple[int, Block]]:
        """(position, rows) in order, beginning with the row at `position`."""
        with self.reading() as db:
            waiting = driver(db).execute("SELECT count(*) FROM recent_samples").fetchone()[0]
        if waiting > 1000:  # each asset of a restart would search through those of all the others
            with suppress(StoreUnavailableError), self._daemon_writing() as db:
                samples.file_recent(driver(db), self._numbers)
        for at, block in self._stream(asset, samples.chunks_from, position):
            if (skip := max(position - at, 0)) < len(block.times):
                yield at + skip, Block(block.tags, block.times[skip:], block.values[skip:])

    def samples(self, asset: str, start_ns: int, end_ns: int) -> Iterator[Block]:
        """Raw rows in order of arrival. Both ends are included."""
        for _, block in self._stream(asset, samples.chunks_between, start_ns, end_ns):
            if len((inside := samples.between(block, start_ns, end_ns)).times):
                yield inside

    def _stream(
        self, asset: str, find_chunks: Callable[..., list[list[int]]], *bounds: int
    ) -> Iterator[tuple[int, Block]]:
        """A read per chunk, since the caller may take long over each."""
        with self.reading() as db:
            number = number_of(driver(db), asset)
            chunks = find_chunks(driver(db), number, *bounds)
            recent = samples.recent(driver(db), number)

        def filed() -> Iterator[tuple[int, Block]]:
            for position, chunk_id, _ in chunks:
                with self.reading() as db:
                    block = samples.chunk(driver(db), TagLists(driver(db)), chunk_id)
                if block:
                    yield position, block

        return heapq.merge(filed(), recent, key=itemgetter(0))

    def open_episodes(self) -> list[tuple[int, str, Episode]]:
        with self.reading() as db:
            rows = db.execute(select(t.episodes).filter_by(ended_at=None).order_by("id")).all()
            return [(row.id, row.uid, history.episode_of(db, row)) for row in rows]

    def last_episode_id(self) -> int:
        skipped = select(t.meta.c.value).filter_by(name="last episode")
        with self.reading() as db:
            return max(db.scalar(select(func.max(t.episodes.c.id))) or 0, db.scalar(skipped) or 0)

    def outbox(self, after_seq: int, limit: int) -> list[tuple[int, Event]]:
        query = select(t.outbox).where(t.outbox.c.seq > after_seq).order_by("seq").limit(limit)
        with self.reading() as db:
            return [(seq, Event.model_validate_json(event)) for seq, event in db.execute(query)]

    def last_pruned(self) -> int:
        """The newest entry that the outbox no longer holds."""
        query = """SELECT coalesce((SELECT min(seq) - 1 FROM outbox),
            (SELECT seq FROM sqlite_sequence WHERE name = 'outbox'), 0)"""
        with self.reading() as db:
            return int(db.exec_driver_sql(query).scalar_one())

    def past_events(self, after: int, limit: int) -> list[tuple[int, Event]]:
        """All that has happened, numbered apart from the outbox, which may repeat some of it."""
        with self.reading() as db:
            return history.past(db, after, limit)

    def cursor(self, sink: str) -> int:
        with self.reading() as db:
            return db.scalar(select(t.cursors.c.seq).filter_by(sink=sink)) or 0

    def health(self) -> dict[str, Any] | None:
        with self.reading() as db:
            query = select(t.meta.c.value).filter_by(name="health")
            found: dict[str, Any] | None = db.scalar(query)
            return found

    # Episodes

    def episode(self, episode_id: int) -> tuple[Episode, Review]:
        with self.reading() as db:
            row = history.find(db, episode_id)
            return history.episode_of(db, row), history.review_of(row)

    def labelled_episodes(self, asset: str) -> list[tuple[int, Episode, Review]]:
        """The asset's episodes that have a name or a verdict, oldest first."""
        labelled = t.episodes.c.fault_name.is_not(None) | t.episodes.c.verdict.is_not(None)
        query = select(t.episodes).filter_by(asset=asset).where(labelled).order_by("id")
        with self.reading() as db:
            rows = db.execute(query).all()
            return [(row.id, history.episode_of(db, row), history.review_of(row)) for row in rows]

    def episode_data(self, episode_id: int) -> list[Block]:
        """Raw rows from 600 periods before its start to 600 after its end; 4,200 at most."""
        with self.reading() as db:
            row, raw = history.find(db, episode_id), driver(db)
            asset = number_of(raw, row.asset)
            ended = to_ns(row.ended_at) if row.ended_at else None
            window = kept.window(to_ns(row.started_at), ended, kept.margin(raw, asset))
            return kept.read(raw, episode_id)[0] + samples.read(raw, asset, *window)

    # Models

    def add_model(
        self, asset: str, model_id: str, file: str, summary: dict[str, Any], role: str
    ) -> None:
        """`role` is "active" or "candidate". Adding an id again renews its file and summary."""
        with self.writing() as db:
            models.add(db, asset, model_id, file, summary)
            if role == "active":
                models.activate(db, asset, model_id, "cmkit")

    def activate_model(self, asset: str, model_id: str, actor: str) -> None:
        """The model that was active becomes "retired"."""
        with self.writing() as db:
            models.activate(db, asset, model_id, actor)

    def models(self, asset: str) -> list[ModelRecord]:
        """Oldest first."""
        with self.reading() as db:
            return models.of(db, asset)

    def active_models(self) -> dict[str, str]:
        """Each asset's model file."""
        with self.reading() as db:
            return models.active_files(db)

    def _name_box(self, wanted: str | None) -> str:
        query = select(t.meta.c.value).filter_by(name="box")
        with self.reading() as db:
            stored: str | None = db.scalar(query)
        if stored and wanted in (None, stored):
            return stored
        with self.writing() as db:
            # Cloned boxes often share a host name.
            box = wanted or db.scalar(query) or f"{socket.gethostname()}-{secrets.token_hex(3)}"
            set_meta(db, "box", box)
            for table in (t.episodes, t.out_of_service):
                db.execute(table.update().values(box=box))
            return box


def set_meta(db: Connection, name: str, value: object) -> None:
    row = {"name": name, "value": value, "written_at": now()}
    db.execute(t.meta.insert().prefix_with("OR REPLACE"), row)


def _replace(db: sqlite3.Connection, table: str, rows: list[tuple[Any, ...]]) -> None:
    bulk.insert(db, f"REPLACE INTO {table} {{}}", rows)


def _status_rows(numbers: NameIds, status: dict[str, AssetStatus]) -> list[tuple[Any, ...]]:
    times = stamps(np.array([s.last_data or 0 for s in status.values()], np.int64))
    return [
        (
            numbers[asset],
            s.state,
            None if s.last_data is None else time,
            # The driver would store some of NumPy's numbers as bytes.
            *(x if x is None else float(x) for x in (s.score, s.limit, s.progress)),
            s.model,
            s.period and float(s.period),
            s.note,
            json.dumps({signal: s.units.get(signal, "") for signal in s.signals}),
        )
        for (asset, s), time in zip(status.items(), times, strict=True)
    ]
