"""Events that a sink's cursor has passed, though not every recipient has them."""

import logging
import time
from typing import Any, NamedTuple

from cmkit.contracts.episode import Event

log = logging.getLogger(__name__)

_FIRST_WAIT, _LONGEST_WAIT = 30.0, 3600.0
_RETRY_SECONDS = 86400.0  # outlasts greylisting and a full mailbox; a later alarm is stale
_SHOW_SECONDS = 7 * 86400.0  # so that a weekly look at the status finds it
_MOST_RETRIED, _MOST_SHOWN = 1000, 5


class _Retry(NamedTuple):
    event: Event
    since: float
    due: float


class Undelivered:
    """Changed by the sink's thread only. `recent` and `notes` are safe on any."""

    def __init__(self, sink: str, stored_health: dict[str, Any] | None) -> None:
        self.set_aside = 0
        self._sink = sink
        self._retries: dict[str, _Retry] = {}
        before = (stored_health or {}).get("sinks", {}).get(sink, {})
        self._shown: list[dict[str, Any]] = before.get("undelivered", [])

    def recent(self) -> list[dict[str, Any]]:
        return [entry for entry in self._shown if time.time() - entry["at"] < _SHOW_SECONDS]

    def notes(self) -> list[str]:
        return [entry["note"] for entry in self.recent()]

    def give_up(self, event: Event, cause: str) -> None:
        self.set_aside += 1
        self._retries.pop(event.id, None)
        self._show(event, f"was set aside: {cause}")

    def retry_later(self, event: Event, cause: str) -> None:
        now = time.monotonic()
        if not (earlier := self._retries.get(event.id)):
            self._show(event, f"has not reached everyone: {cause}")
        since = earlier.since if earlier else now
        if now - since > _RETRY_SECONDS or (not earlier and len(self._retries) >= _MOST_RETRIED):
            self.give_up(event, cause)
        else:
            wait = min(max(now - since, _FIRST_WAIT), _LONGEST_WAIT)
            self._retries[event.id] = _Retry(event, since, now + wait)

    def next_due(self) -> Event | None:
        now = time.monotonic()
        return next((retry.event for retry in self._retries.values() if retry.due <= now), None)

    def forget(self, event: Event) -> None:
        self._retries.pop(event.id, None)
        self._shown = [entry for entry in self._shown if entry["id"] != event.id]

    def _show(self, event: Event, fate: str) -> None:
        about = f"episode {event.episode_id} of {event.asset}" if event.episode else event.asset
        note = f'the event "{event.type}" of {about} {fate}'
        log.warning("sink %s: %s", self._sink, note)
        others = [entry for entry in self._shown if entry["id"] != event.id]
        self._shown = [*others, {"id": event.id, "at": time.time(), "note": note}][-_MOST_SHOWN:]
