"""Events into the fault tables, and episodes out of them, in any database."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Integer, Row, bindparam, literal_column, select

from cmkit.contracts.episode import Candidate, Episode, Event, Evidence, Forecast, Review
from cmkit.errors import CmkitError
from cmkit.store.tables import candidates, episodes, events, evidence, forecasts, out_of_service

_EVENT = select(events.c.id).where(events.c.id == bindparam("id"))
_BY_UID = select(episodes).where(episodes.c.uid == bindparam("uid"))
_UPDATE = episodes.update().where(episodes.c.id == bindparam("episode"))
_FORGET_UPDATES = events.delete().filter_by(episode_id=bindparam("episode"), action="updated")
SETTLING = {"acknowledged_at", "acknowledged_by", "shelved_until", "closed_at", "verdict"}
"""The fields of a review that stop an episode from waiting for a person. Escalation resets them."""
_PARTS = {
    part: part.delete().where(part.c.episode_id == bindparam("id"))
    for part in (evidence, candidates, forecasts)
}


def is_known(db: Connection, event: Event) -> bool:
    """Whether it was applied before, or is replayed news of an episode that has since ended."""
    if db.scalar(_EVENT, {"id": event.id}):
        return True
    reopens = event.episode and not event.episode.ended_at
    return bool(reopens and (stored := row_of(db, event)) and stored.ended_at)


def row_of(db: Connection, event: Event) -> Row[Any] | None:
    return db.execute(_BY_UID, {"uid": event.episode_uid}).first()


def record(db: Connection, event: Event, new_id: int | None = None) -> None:
    """Apply an event that is not yet known. The database numbers an episode without `new_id`."""
    episode_id = None
    if event.episode:
        episode_id = _save_episode(db, event, event.episode, new_id)
    elif event.type in ("out-of-service", "in-service"):
        _save_service(db, event)
    row = {
        "id": event.id,
        "box": event.box,
        "asset": event.asset,
        "episode_id": episode_id,
        "action": event.type,
        "time": event.time,
        "actor": event.actor,
        "message": event.message if event.actor or event.type == "escalated" else None,
    }
    db.execute(events.insert(), row)
    if event.type == "cleared":  # from now on its end marks them as known
        db.execute(_FORGET_UPDATES, {"episode": episode_id})


def _save_episode(db: Connection, event: Event, episode: Episode, new_id: int | None) -> int:
    def since_start(time: datetime | None) -> float | None:
        return None if time is None else (time - episode.started_at).total_seconds()

    values = episode.model_dump(exclude={"limit", "evidence", "candidates", "forecasts"}) | {
        "box": event.box,
        "started_unix": episode.started_at.timestamp(),
        "duration_s": since_start(episode.ended_at),
        "score_limit": episode.limit,
        "top_signal": episode.top_signal,
    }
    stored = row_of(db, event)
    # While the box's disk is out, its alarms come without a review, which must not erase one.
    whole = event.actor or not stored
    if whole or event.type == "escalated":
        values |= event.review.model_dump(include=None if whole else SETTLING)
        values["acknowledged_after_s"] = since_start(event.review.acknowledged_at)
    if stored:
        episode_id: int = stored.id
        if event.type in ("unshelved", "in-service") and not (event.muted or episode.ended_at):
            values["muted"] = False
        elif event.type == "escalated":
            values["muted"] = event.muted
        db.execute(_UPDATE, values | {"episode": episode_id})
        for delete in _PARTS.values():
            db.execute(delete, {"id": episode_id})
    else:
        values |= {"uid": event.episode_uid, "local_id": event.episode_id, "muted": event.muted}
        added = db.execute(episodes.insert(), values | ({"id": new_id} if new_id else {}))
        episode_id = next(iter(added.inserted_primary_key or ()))
    parts = episode.evidence, episode.candidates, episode.forecasts
    for part, items in zip(_PARTS, parts, strict=True):
        rows = [
            item.model_dump() | {"episode_id": episode_id, "place": place}
            for place, item in enumerate(items, 1)
        ]
        if rows:
            db.execute(part.insert(), rows)
    return episode_id


def _save_service(db: Connection, event: Event) -> None:
    key = {"box": event.box, "asset": event.asset}
    db.execute(out_of_service.delete().filter_by(**key))
    if event.type == "out-of-service":
        details = {"since": event.time, "actor": event.actor, "note": event.review.note}
        db.execute(out_of_service.insert(), key | details)


def past(db: Connection, after: int, limit: int) -> list[tuple[int, Event]]:
    """A box's events in order, numbered. Each carries its episode as it stands now."""
    number = literal_column("rowid", Integer)
    query = select(number, events).where(number > after).order_by(number).limit(limit)
    found = []
    for old in db.execute(query).all():
        about = {"type": old.action, "message": old.message or ""}
        if old.episode_id:
            row = find(db, old.episode_id)
            about |= standing(db, row) | {"muted": row.muted}
        found.append((old.rowid, Event(**old._asdict() | about)))
    return found


def standing(db: Connection, row: Row[Any]) -> dict[str, Any]:
    """The fields of an event that describe an episode."""
    return {
        "box": row.box,
        "asset": row.asset,
        "episode_id": row.id,
        "episode_uid": row.uid,
        "episode": episode_of(db, row),
        "review": review_of(row),
    }


def find(db: Connection, episode_id: int) -> Row[Any]:
    fits = 0 <= episode_id < 2**63
    if not fits or not (row := db.execute(select(episodes).filter_by(id=episode_id)).first()):
        raise CmkitError(f"there is no episode {episode_id}; `cmkit faults` lists them")
    return row


def episode_of(db: Connection, row: Row[Any]) -> Episode:
    signals, modes, trends = (
        db.execute(select(part).filter_by(episode_id=row.id).order_by(part.c.place)).mappings()
        for part in _PARTS
    )
    return Episode(
        **row._asdict(),
        limit=row.score_limit,
        evidence=tuple(map(Evidence.model_validate, signals)),
        candidates=tuple(map(Candidate.model_validate, modes)),
        forecasts=tuple(map(Forecast.model_validate, trends)),
    )


def review_of(row: Row[Any]) -> Review:
    return Review(**row._asdict())
