"""The life of an alarm, modelled on ISA-18.2: when it is announced, and when it waits for a person.

Every change is an event: it is applied to the fault tables and put in the outbox together.
"""

import uuid
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from cmkit.contracts.episode import Episode, Event, EventType, Review
from cmkit.store import history, shelving
from cmkit.store.tables import episodes, out_of_service, outbox
from cmkit.times import now

_SERVICED = select(out_of_service.c.since).where(out_of_service.c.asset == bindparam("asset"))


def publish(db: Connection, event: Event) -> None:
    """Store an event from the pipeline, with what people have said so far. A repeat is skipped."""
    if history.is_known(db, event):
        return
    known: dict[str, Any] = {}
    if stored := history.row_of(db, event):
        # Whoever heard of an alarm also hears of its end, even if it was shelved since.
        review = history.review_of(stored)
        known = {"review": review, "muted": stored.muted, "episode_id": stored.id}
        if event.episode and event.type == "escalated":
            shelved_itself = shelving.forget(db, stored.id)
            known |= _unseen(db, event.episode, review, stored.muted and not shelved_itself)
    elif event.episode:
        known = _unseen(db, event.episode, Review(), may_be_repeat=True)
        known["muted"] |= event.muted
    _emit(db, event.model_copy(update=known))


def _unseen(
    db: Connection, episode: Episode, review: Review, may_be_repeat: bool
) -> dict[str, Any]:
    """The `review` and `muted` of an episode that is new or has escalated."""
    until = shelving.covered_until(db, episode, now()) if may_be_repeat else None
    reset = dict.fromkeys(history.SETTLING) | {"shelved_until": until}
    muted = bool(until) or is_serviced(db, episode.asset)
    return {"review": review.model_copy(update=reset), "muted": muted}


def release_expired(db: Connection) -> None:
    for row in db.execute(select(episodes).where(episodes.c.shelved_until <= now())).all():
        release(db, row, "unshelved", "cmkit", "shelving ran out", quietly=bool(row.ended_at))


def release(
    db: Connection, row: Row[Any], kind: EventType, actor: str, deed: str, quietly: bool = False
) -> str:
    """Lift one reason for silence. A fault that still stands is announced unless another holds."""
    shelved_until = None if kind == "unshelved" else row.shelved_until
    muted = quietly or bool(shelved_until) or is_serviced(db, row.asset)
    message = f"{title(row)} {deed}" + f"; still in alarm: {row.message}" * (not row.ended_at)
    return act(db, row, kind, actor, message, muted, {"shelved_until": shelved_until})


def act(
    db: Connection,
    row: Row[Any],
    kind: EventType,
    actor: str,
    message: str,
    muted: bool,
    changes: dict[str, Any],
) -> str:
    """Change an episode's review."""
    review = Review(**row._asdict() | changes)
    if row.shelved_until and not review.shelved_until:
        shelving.forget(db, row.id)
    about = {"review": review, "message": message, "muted": muted}
    announce(db, kind, actor, history.standing(db, row) | about)
    return message


def announce(db: Connection, kind: EventType, actor: str, about: dict[str, Any]) -> None:
    _emit(db, Event(id=uuid.uuid4().hex, type=kind, time=now(), actor=actor, **about))


def _emit(db: Connection, event: Event) -> None:
    if event.episode:
        named = event.episode.named(event.review.fault_name)
        message = named.message if event.message == event.episode.message else event.message
        event = event.model_copy(update={"episode": named, "message": message})
    history.record(db, event, event.episode_id)
    db.execute(outbox.insert(), {"event": event.model_dump_json()})


def is_serviced(db: Connection, asset: str) -> bool:
    return db.scalar(_SERVICED, {"asset": asset}) is not None


def title(row: Row[Any]) -> str:
    return f"{row.asset}: episode {row.id}"
