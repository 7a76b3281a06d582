"""Snapshots of raw waveforms: those around an episode, and occasional others."""

from collections.abc import Iterable, Iterator
from sqlite3 import Connection

import numpy as np

from cmkit.contracts.spectra import Spectra
from cmkit.store import bulk
from cmkit.store.batch import WaveformSnapshot
from cmkit.store.column_types import stamp
from cmkit.store.names import NameIds, number_of
from cmkit.times import SECOND

KEPT_DAYS = 90
"""For a snapshot that belongs to no episode."""


def append(db: Connection, numbers: NameIds, snapshots: Iterable[WaveformSnapshot]) -> None:
    rows = []
    for asset, signal, time, episode, rate, samples, spectra in snapshots:
        packed = np.asarray(samples, "<f4").tobytes(), spectra and spectra.model_dump_json()
        rows.append((None, numbers[asset], signal, stamp(time), episode, rate, *packed))
        if episode is None:
            db.execute(
                """DELETE FROM waveforms
                WHERE episode_id IS NULL AND asset = ? AND signal = ? AND time < ?""",
                (numbers[asset], signal, stamp(time - KEPT_DAYS * 86400 * SECOND)),
            )
    bulk.insert(db, "INSERT INTO waveforms {}", rows)


def spectra_of(db: Connection, episode_id: int) -> list[Spectra]:
    """The latest of each waveform that show a fault, or else just the latest."""
    query = "SELECT spectra FROM waveforms WHERE episode_id = ? AND spectra NOT NULL ORDER BY id"
    every = [Spectra.model_validate_json(text) for (text,) in db.execute(query, (episode_id,))]
    every.sort(key=lambda spectra: bool(spectra.findings))
    return list({spectra.signal: spectra for spectra in every}.values())


def latest_spectra(db: Connection, asset: str) -> list[Spectra]:
    """Of each of an asset's waveforms."""
    query = """SELECT spectra FROM waveforms WHERE id IN (SELECT max(id) FROM waveforms
        WHERE asset = ? AND spectra NOT NULL GROUP BY signal) ORDER BY signal"""
    rows = db.execute(query, (number_of(db, asset),))
    return [Spectra.model_validate_json(text) for (text,) in rows]


def drop_for_room(db: Connection, of_episodes: bool) -> Iterator[None]:
    """Oldest first, one at each step. Those of an episode with a name or a verdict stay."""
    unlabelled = "IN (SELECT id FROM cmkit_episodes WHERE fault_name IS NULL AND verdict IS NULL)"
    oldest = (
        f"SELECT min(id) FROM waveforms WHERE episode_id {unlabelled if of_episodes else 'IS NULL'}"
    )
    while db.execute(f"DELETE FROM waveforms WHERE id = ({oldest})").rowcount:
        yield
