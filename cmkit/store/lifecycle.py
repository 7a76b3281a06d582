"""The life of an alarm, modelled on ISA-18.2. The commands and the page both come here.

Every change is an event: it is applied to the fault tables and put in the outbox together.
"""

from __future__ import annotations

import re
import uuid
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Row, bindparam, func, select

from cmkit.contracts.episode import Event, EventType, Review, Verdict
from cmkit.errors import CmkitError
from cmkit.store import history
from cmkit.store.tables import episodes, names, out_of_service, outbox, status
from cmkit.times import iso, now

if TYPE_CHECKING:
    from cmkit.store.store import Store

LONGEST_SHELF = timedelta(days=90)
LONGEST_NAME, LONGEST_NOTE = 100, 4000

# Control codes would steer a terminal, and bytes that a shell left undecoded cannot be stored.
_UNFIT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")
_e = episodes.c
_SERVICED = select(out_of_service.c.since).where(out_of_service.c.asset == bindparam("asset"))
# Shelving covers an alarm's repeats too: a chattering one would otherwise be back in a minute.
_SHELF = select(episodes).where(
    _e.shelved_until > bindparam("after"),
    _e.asset.concat("") == bindparam("asset"),  # so that SQLite uses the index of shelved ones
    _e.kind == bindparam("kind"),
    _e.subject == bindparam("subject"),
)


def publish(db: Connection, event: Event) -> None:
    """Store an event from the pipeline, with what people have said so far. A repeat is skipped."""
    if history.is_known(db, event):
        return
    known: dict[str, Any] = {}
    if stored := history.row_of(db, event):
        # Whoever heard of an alarm also hears of its end, even if it was shelved since.
        known = {
            "review": history.review_of(stored),
            "muted": stored.muted,
            "episode_id": stored.id,
        }
    elif episode := event.episode:
        shelved = _shelved_like(db, episode, now())
        review = Review(shelved_until=max((row.shelved_until for row in shelved), default=None))
        known = {"review": review, "muted": bool(shelved) or _is_serviced(db, event.asset)}
    _emit(db, event.model_copy(update=known))


def release_expired(db: Connection) -> None:
    for row in db.execute(select(episodes).where(_e.shelved_until <= now())).all():
        _release(db, row, "unshelved", "cmkit", "shelving ran out", quietly=bool(row.ended_at))


class Actions:
    """What one person can do. Each call is one transaction, and needs no running daemon."""

    def __init__(self, store: Store, actor: str) -> None:
        self.store = store
        self.actor = _text("your name", actor, LONGEST_NAME) or ""
        if not self.actor:
            raise CmkitError("your name is empty")

    def acknowledge(self, episode_id: int, note: str | None = None) -> str:
        """Like every action, returns a sentence that says what was done."""
        with self.store.writing() as db:
            row = history.find(db, episode_id)
            if row.acknowledged_at and not note:
                return f"{_title(row)} was already acknowledged by {row.acknowledged_by}"
            return self._change(db, row, "acknowledged", "acknowledged", note, **self._seen(row))

    def shelve(self, episode_id: int, until: datetime, note: str | None = None) -> str:
        if not now() < until <= now() + LONGEST_SHELF:
            raise CmkitError(
                f"shelving must end in the future, within {LONGEST_SHELF.days} days; "
                "for longer, take the asset out of service"
            )
        with self.store.writing() as db:
            row = history.find(db, episode_id)
            deed = f"shelved until {iso(until.replace(microsecond=0))}"
            for other in _shelved_like(db, row, now()):
                if other.id != row.id:
                    self._change(db, other, "shelved", deed, None, True, shelved_until=until)
            return self._change(db, row, "shelved", deed, note, shelved_until=until)

    def unshelve(self, episode_id: int, note: str | None = None) -> str:
        with self.store.writing() as db:
            row = history.find(db, episode_id)
            if not row.shelved_until:
                raise CmkitError(f"{_title(row)} is not shelved")
            deed = self._signed("unshelved", note)
            for other in _shelved_like(db, row, now()):
                if other.id != row.id:
                    _release(db, other, "unshelved", self.actor, deed, bool(other.ended_at))
            return _release(db, row, "unshelved", self.actor, deed)

    def name(self, episode_id: int, name: str) -> str:
        """Naming acknowledges too. `cmkit.review.verdicts` checks the name, and teaches it."""
        with self.store.writing() as db:
            row = history.find(db, episode_id)
            if row.fault_name == name:
                return f'{_title(row)} is named "{name}"'
            changes = self._seen(row) | {"fault_name": name}
            return self._change(db, row, "named", f'named "{name}"', None, **changes)

    def close(
        self,
        episode_id: int,
        verdict: Verdict,
        name: str | None = None,
        note: str | None = None,
        work_order: str | None = None,
    ) -> str:
        """Closing acknowledges too. Closing again corrects the verdict."""
        order = _text("the work order", work_order, LONGEST_NAME)
        deed = f"closed as {verdict.replace('-', ' ')}"
        deed += f' ("{name}")' * bool(name) + f", work order {order}," * bool(order)
        with self.store.writing() as db:
            row = history.find(db, episode_id)
            changes = self._seen(row) | {
                "closed_at": now(),
                "verdict": verdict,
                "fault_name": name or row.fault_name,
                "work_order": order or row.work_order,
            }
            return self._change(db, row, "closed", deed, note, **changes)

    def take_out_of_service(self, asset: str, note: str | None = None) -> str:
        """Its episodes are still recorded, but no longer announced."""
        with self.store.writing() as db:
            if _is_serviced(db, asset):
                return f"{asset} is already out of service"
            return self._change_service(db, asset, "out-of-service", "taken out of service", note)

    def return_to_service(self, asset: str, note: str | None = None) -> str:
        """Alarms that still stand are announced."""
        with self.store.writing() as db:
            if not _is_serviced(db, asset):
                _require_asset(db, asset)
                return f"{asset} is already in service"
            done = self._change_service(db, asset, "in-service", "returned to service", note)
            deed = f"back in service by {self.actor}"
            for row in db.execute(select(episodes).filter_by(asset=asset, ended_at=None)).all():
                _release(db, row, "in-service", self.actor, deed)
            return done

    def _signed(self, deed: str, note: str | None) -> str:
        return f"{deed} by {self.actor}" + (f": {text}" if (text := _note(note)) else "")

    def _seen(self, row: Row[Any]) -> dict[str, Any]:
        first = {"acknowledged_at": now(), "acknowledged_by": self.actor}
        return {} if row.acknowledged_at else first

    def _change(
        self,
        db: Connection,
        row: Row[Any],
        kind: EventType,
        deed: str,
        note: str | None,
        muted: bool = False,
        /,
        **changes: Any,
    ) -> str:
        message = f"{_title(row)} {self._signed(deed, note)}"
        changes["note"] = _note(note) or row.note
        return _act(db, row, kind, self.actor, message, muted, changes)

    def _change_service(
        self, db: Connection, asset: str, kind: EventType, deed: str, note: str | None
    ) -> str:
        _require_asset(db, asset)
        message = f"{asset}: {self._signed(deed, note)}"
        about = {"asset": asset, "review": Review(note=_note(note)), "message": message}
        _emit(db, _new_event(kind, self.actor, about | {"box": self.store.box}))
        return message


def _release(
    db: Connection,
    row: Row[Any],
    kind: EventType,
    actor: str,
    deed: str,
    quietly: bool = False,
) -> str:
    """Lift one reason for silence. A fault that still stands is announced unless another holds."""
    shelved_until = None if kind == "unshelved" else row.shelved_until
    muted = quietly or bool(shelved_until) or _is_serviced(db, row.asset)
    message = f"{_title(row)} {deed}" + f"; still in alarm: {row.message}" * (not row.ended_at)
    return _act(db, row, kind, actor, message, muted, {"shelved_until": shelved_until})


def _act(
    db: Connection,
    row: Row[Any],
    kind: EventType,
    actor: str,
    message: str,
    muted: bool,
    changes: dict[str, Any],
) -> str:
    about = {"review": Review(**row._asdict() | changes), "message": message, "muted": muted}
    _emit(db, _new_event(kind, actor, history.standing(db, row) | about))
    return message


def _new_event(kind: EventType, actor: str, about: dict[str, Any]) -> Event:
    return Event(id=uuid.uuid4().hex, type=kind, time=now(), actor=actor, **about)


def _emit(db: Connection, event: Event) -> None:
    history.record(db, event, event.episode_id)
    db.execute(outbox.insert(), {"event": event.model_dump_json()})


def _shelved_like(db: Connection, alarm: Any, after: datetime) -> list[Row[Any]]:
    same = {"asset": alarm.asset, "kind": alarm.kind, "subject": alarm.subject, "after": after}
    return list(db.execute(_SHELF, same))


def _is_serviced(db: Connection, asset: str) -> bool:
    return db.scalar(_SERVICED, {"asset": asset}) is not None


def _require_asset(db: Connection, asset: str) -> None:
    watched = select(func.count()).where(names.c.name == asset, names.c.id == status.c.asset)
    if not (db.scalar(watched) or db.scalar(select(_e.id).filter_by(asset=asset).limit(1))):
        raise CmkitError(f"there is no asset {asset!r}; `cmkit status` lists them")


def _title(row: Row[Any]) -> str:
    return f"{row.asset}: episode {row.id}"


def _text(what: str, text: str | None, longest: int) -> str | None:
    text = _UNFIT.sub("\ufffd", (text or "").strip())
    if len(text) > longest:
        raise CmkitError(f"{what} is longer than {longest} characters")
    return text or None


def _note(text: str | None) -> str | None:
    return _text("the note", text, LONGEST_NOTE)
