"""Which open episodes people have silenced."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from cmkit.contracts.episode import Episode
from cmkit.store.tables import episodes, out_of_service
from cmkit.times import now


class Muted(NamedTuple):
    shelved: frozenset[tuple[str, ...]] = frozenset()
    """The asset, kind and subject of each."""
    out_of_service: frozenset[str] = frozenset()

    def covers(self, episode: Episode) -> bool:
        key = episode.asset, episode.kind, episode.subject
        return key in self.shelved or episode.asset in self.out_of_service


def muted_now(db: Connection) -> Muted:
    e = episodes.c
    shelved = select(e.asset, e.kind, e.subject).where(
        e.shelved_until > now(), e.ended_at.is_(None)
    )
    return Muted(
        frozenset(map(tuple, db.execute(shelved))),
        frozenset(db.scalars(select(out_of_service.c.asset))),
    )
