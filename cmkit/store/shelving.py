"""What a shelving covers: the alarm as the person saw it, and its repeats.

Without the repeats, a chattering alarm would be back in a minute.
"""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from cmkit.contracts.episode import Episode, at_least
from cmkit.store import history
from cmkit.store.tables import episodes, shelves

_e = episodes.c
_ALIKE = (
    _e.shelved_until > bindparam("after"),
    _e.asset.concat("") == bindparam("asset"),  # so that SQLite uses the index of shelved ones
    _e.kind == bindparam("kind"),
    _e.subject == bindparam("subject"),
)
_SEEN = select(shelves, _e.shelved_until).where(shelves.c.episode_id == _e.id, *_ALIKE)
_SHELVED = select(episodes).where(*_ALIKE)


def remember(db: Connection, episode_id: int, episode: Episode) -> None:
    forget(db, episode_id)
    seen = {e.signal: e.deviation for e in episode.chief_evidence} or {"": None}
    common = {"episode_id": episode_id, "severity": episode.severity}
    db.execute(shelves.insert(), [common | {"signal": s, "deviation": d} for s, d in seen.items()])


def forget(db: Connection, episode_id: int) -> bool:
    """Returns whether a person had shelved this very episode, and not one that it repeats."""
    return bool(db.execute(shelves.delete().filter_by(episode_id=episode_id)).rowcount)


def covered_until(db: Connection, episode: Episode, after: datetime) -> datetime | None:
    """The end of the longest shelving that covers an episode."""
    rows = db.execute(_SEEN, _alike(episode, after))
    return max((seen.shelved_until for seen in rows if _covers(seen, episode)), default=None)


def repeats(db: Connection, row: Row[Any], after: datetime) -> list[Row[Any]]:
    """The other shelved episodes of the same alarm."""
    signals = {e.signal for e in history.episode_of(db, row).chief_evidence}
    return [
        other
        for other in db.execute(_SHELVED, _alike(row, after)).all()
        if other.id != row.id
        and (
            other.top_signal == row.top_signal
            or other.top_signal in signals
            or row.top_signal in {e.signal for e in history.episode_of(db, other).chief_evidence}
        )
    ]


def _alike(alarm: Episode | Row[Any], after: datetime) -> dict[str, Any]:
    return {"asset": alarm.asset, "kind": alarm.kind, "subject": alarm.subject, "after": after}


def _covers(seen: Row[Any], episode: Episode) -> bool:
    if seen.signal != (episode.top_signal or "") or seen.severity not in at_least(episode.severity):
        return False
    return not any(
        e.outgrows(seen.deviation) for e in episode.evidence[:1] if episode.kind == "machine"
    )
