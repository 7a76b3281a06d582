"""What people do to episodes and assets. The commands and the page both come here."""

import re
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection, Row, func, select

from cmkit.contracts.episode import EventType, Review, Verdict
from cmkit.errors import CmkitError
from cmkit.store import history, shelving
from cmkit.store.lifecycle import act, announce, is_serviced, release, title
from cmkit.store.store import Store
from cmkit.store.tables import episodes, names, status
from cmkit.times import iso, now

LONGEST_SHELF = timedelta(days=90)
LONGEST_NAME, LONGEST_NOTE = 100, 4000

# Control codes would steer a terminal, and bytes that a shell left undecoded cannot be stored.
_UNFIT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


class Actions:
    """What one person can do. Each call is one transaction, and needs no running daemon.

    A note, name or work order of None stays as it is; an empty one is removed.
    """

    def __init__(self, store: Store, actor: str) -> None:
        self.store = store
        self.actor = _text("your name", actor, LONGEST_NAME) or ""
        if not self.actor:
            raise CmkitError("your name is empty")

    def acknowledge(
        self, episode_id: int, note: str | None = None, work_order: str | None = None
    ) -> str:
        """Like every action, returns a sentence that says what was done."""
        order = _text("the work order", work_order, LONGEST_NAME)
        with self.store.writing() as db:
            row = history.find(db, episode_id)
            if row.acknowledged_at and note is None and work_order is None:
                return f"{title(row)} was already acknowledged by {row.acknowledged_by}"
            deed = "acknowledged" + f", work order {order}," * bool(order)
            changes = self._seen(row) | ({} if work_order is None else {"work_order": order})
            return self._change(db, row, "acknowledged", deed, note, **changes)

    def record_work_order(self, episode_id: int, number: str) -> None:
        """An order that a sink opened. It acknowledges nothing, and replaces no other order."""
        order = _text("the work order", number[:LONGEST_NAME], LONGEST_NAME)
        with self.store.writing() as db:
            if not (row := history.find(db, episode_id)).work_order:
                deed = f"got work order {order}, opened"
                self._change(db, row, "work-order", deed, None, work_order=order)

    def note(self, episode_id: int, note: str) -> str:
        with self.store.writing() as db:
            deed = "noted" if _note(note) else "had its note removed"
            return self._change(db, history.find(db, episode_id), "noted", deed, note)

    def shelve(self, episode_id: int, until: datetime, note: str | None = None) -> str:
        if not now() < until <= now() + LONGEST_SHELF:
            raise CmkitError(
                f"shelving must end in the future, within {LONGEST_SHELF.days} days; "
                "for longer, take the asset out of service"
            )
        with self.store.writing() as db:
            row = history.find(db, episode_id)
            deed = f"shelved until {iso(until.replace(microsecond=0))}"
            for other in shelving.repeats(db, row, now()):
                self._change(db, other, "shelved", deed, None, True, shelved_until=until)
            shelving.remember(db, row.id, history.episode_of(db, row))
            return self._change(db, row, "shelved", deed, note, shelved_until=until)

    def unshelve(self, episode_id: int, note: str | None = None) -> str:
        with self.store.writing() as db:
            row = history.find(db, episode_id)
            if not row.shelved_until:
                raise CmkitError(f"{title(row)} is not shelved")
            deed = self._signed("unshelved", note)
            for other in shelving.repeats(db, row, now()):
                release(db, other, "unshelved", self.actor, deed, bool(other.ended_at))
            return release(db, row, "unshelved", self.actor, deed)

    def name(self, episode_id: int, name: str) -> str:
        """Naming acknowledges too. `cmkit.review.verdicts` checks the name, and teaches it."""
        with self.store.writing() as db:
            row = history.find(db, episode_id)
            if (row.fault_name or "") == name:
                return f"{title(row)} " + (f'is named "{name}"' if name else "has no name")
            changes = self._seen(row) | {"fault_name": name or None}
            deed = f'named "{name}"' if name else "had its name removed"
            return self._change(db, row, "named", deed, None, **changes)

    def close(
        self,
        episode_id: int,
        verdict: Verdict,
        name: str | None = None,
        note: str | None = None,
        work_order: str | None = None,
    ) -> str:
        """Closing acknowledges too, and ends a shelving. Closing again corrects the verdict."""
        order = _text("the work order", work_order, LONGEST_NAME)
        deed = f"closed as {verdict.replace('-', ' ')}"
        deed += f' ("{name}")' * bool(name) + f", work order {order}," * bool(order)
        with self.store.writing() as db:
            row = history.find(db, episode_id)
            changes = self._seen(row) | {
                "closed_at": now(),
                "verdict": verdict,
                "shelved_until": None,
                "fault_name": row.fault_name if name is None else name or None,
                "work_order": row.work_order if work_order is None else order,
            }
            return self._change(db, row, "closed", deed, note, **changes)

    def record_learning(self, episode_id: int, outcome: str) -> None:
        """Log what a name or a verdict has done to the models."""
        with self.store.writing() as db:
            act(db, history.find(db, episode_id), "learned", self.actor, outcome, False, {})

    def take_out_of_service(self, asset: str, note: str | None = None) -> str:
        """Its episodes are still recorded, but no longer announced."""
        with self.store.writing() as db:
            if is_serviced(db, asset):
                return f"{asset} is already out of service"
            return self._change_service(db, asset, "out-of-service", "taken out of service", note)

    def return_to_service(self, asset: str, note: str | None = None) -> str:
        """Alarms that still stand are announced."""
        with self.store.writing() as db:
            if not is_serviced(db, asset):
                _require_asset(db, asset)
                return f"{asset} is already in service"
            done = self._change_service(db, asset, "in-service", "returned to service", note)
            deed = f"back in service by {self.actor}"
            for row in db.execute(select(episodes).filter_by(asset=asset, ended_at=None)).all():
                release(db, row, "in-service", self.actor, deed)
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
        message = f"{title(row)} {self._signed(deed, note)}"
        changes["note"] = row.note if note is None else _note(note)
        return act(db, row, kind, self.actor, message, muted, changes)

    def _change_service(
        self, db: Connection, asset: str, kind: EventType, deed: str, note: str | None
    ) -> str:
        _require_asset(db, asset)
        message = f"{asset}: {self._signed(deed, note)}"
        about = {"asset": asset, "review": Review(note=_note(note)), "message": message}
        announce(db, kind, self.actor, about | {"box": self.store.box})
        return message


def _require_asset(db: Connection, asset: str) -> None:
    watched = select(func.count()).where(names.c.name == asset, names.c.id == status.c.asset)
    if not (db.scalar(watched) or db.scalar(select(episodes.c.id).filter_by(asset=asset).limit(1))):
        raise CmkitError(f"there is no asset {asset!r}; `cmkit status` lists them")


def _text(what: str, text: str | None, longest: int) -> str | None:
    text = _UNFIT.sub("\ufffd", (text or "").strip())
    if len(text) > longest:
        raise CmkitError(f"{what} is longer than {longest} characters")
    return text or None


def _note(text: str | None) -> str | None:
    return _text("the note", text, LONGEST_NOTE)
