"""Made-up episodes, samples and scores for tests of the store and what reads it."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import numpy as np

from cmkit import Block, Episode, Event, Evidence
from cmkit.contracts.episode import stable_id
from cmkit.store import AssetStatus, Batch
from cmkit.times import SECOND, to_ns

START = datetime(2026, 3, 2, tzinfo=UTC)
T0 = to_ns(START)
SIGNALS = ("vibration", "current")
UNITS = {"vibration": "mm/s", "current": "A"}


def at(seconds):
    return START + timedelta(seconds=seconds)


def event(number, start, end=None, *, asset="pump-101", box="box", **details):
    """The event that raises an episode or, given an end, clears it. Times are in seconds."""
    fields = {
        "kind": "machine",
        "message": f"{asset}: vibration 4.8 mm/s, expected 2.3",
        "peak_score": 9.0,
        "limit": 3.0,
        "mode": "unknown",
        "evidence": (
            Evidence(signal="vibration", unit="mm/s", aspect="level", actual=4.8, expected=2.3),
        ),
    } | details
    episode = Episode(asset=asset, started_at=at(start), ended_at=end and at(end), **fields)
    kind, uid = "cleared" if end else "raised", stable_id(box, asset, episode.kind, start)
    return Event(
        id=stable_id(uid, kind),
        type=kind,
        time=at(end or start),
        box=box,
        episode_id=number,
        episode_uid=uid,
        asset=asset,
        episode=episode,
        message=episode.message,
    )


def level(signal, actual, expected=2.3):
    """Evidence for `event`."""
    return (Evidence(signal=signal, aspect="level", actual=actual, expected=expected),)


def escalation(number, start, time, **details):
    raised = event(number, start, escalated_at=at(time), **details)
    return raised.model_copy(
        update={"id": stable_id(raised.id, time), "type": "escalated", "time": at(time)}
    )


def rows(first, count):
    """One a second; each value gives away its row."""
    numbers = np.arange(first, first + count)
    return Block(SIGNALS, T0 + numbers * SECOND, np.column_stack([numbers, -numbers]) * 1.0)


def feed(store, first, count, asset="pump-101", checkpoint=True):
    """Write samples with their scores and status, as the daemon does."""
    block = rows(first, count)
    status = AssetStatus(
        "normal", block.times[-1], 1.0, 3.0, signals=SIGNALS, units=UNITS, period=1.0
    )
    store.write(
        Batch(
            samples=[(asset, first, block)],
            scores=[(asset, block.times, block.values[:, 0] / 7, 3.0)],
            status={asset: status},
            checkpoints={asset: (first + count, b"state")} if checkpoint else {},
            health={},
        )
    )


def sql(store, query, *parameters):
    """Ask as a user does: with a plain connection."""
    with closing(sqlite3.connect(store.path)) as db:
        return db.execute(query, parameters).fetchall()
