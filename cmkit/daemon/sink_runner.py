"""Runs one sink on a thread of its own, and feeds it the outbox in order."""

import logging
import threading
import time
from contextlib import suppress

from cmkit.config import SinkConfig
from cmkit.contracts.episode import Event
from cmkit.contracts.sink import Sink
from cmkit.daemon.write_buffer import WriteBuffer
from cmkit.settings.secrets import describe

log = logging.getLogger(__name__)

_LONGEST_BACKOFF = 30.0
_HUNG_SECONDS = 60.0
_AT_ONCE = 100


class SinkRunner:
    def __init__(self, name: str, sink: Sink, config: SinkConfig, writes: WriteBuffer) -> None:
        self.name, self.config = name, config
        self.cursor = writes.store.cursor(name)
        """The last entry of the outbox that is dealt with."""
        self.delivered = self.pending = 0
        self._sink, self._writes = sink, writes
        self._missed_until = writes.store.last_pruned() if sink.mirrors else 0
        """While the cursor is below this, a mirror is sent the history. A restart begins again."""
        self._past_sent = 0
        self._error: str | None = None
        self._is_open = False
        self._busy_since: float | None = None
        self._sent_unstored: set[str] = set()
        self._woken, self._stopping = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self._run, name=name, daemon=True)

    @property
    def error(self) -> str | None:
        since = self._busy_since
        hung = since is not None and time.monotonic() - since > _HUNG_SECONDS
        return "it does not answer" if hung else self._error

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()

    def drain(self, patience: float, hurry: bool) -> None:
        """Wait until all is sent: `patience` seconds for each event, or in all if in a hurry."""
        deadline, progress = time.monotonic() + patience, (self.cursor, self._past_sent)
        self.wake()
        while self.cursor < self._missed_until or self._writes.store.outbox(self.cursor, 1):
            if (self.cursor, self._past_sent) != progress and not hurry:
                deadline, progress = time.monotonic() + patience, (self.cursor, self._past_sent)
            if time.monotonic() > deadline:
                log.warning("sink %s: some events wait in the outbox for the next run", self.name)
                return
            time.sleep(0.01)

    def _run(self) -> None:
        backoff = 0.5
        while not self._stopping.is_set():
            self._woken.clear()
            try:
                if self.cursor < self._missed_until:
                    self._send_past()
                elif not self._catch_up():
                    self._woken.wait(1)  # other processes add events too, such as `cmkit ack`
                self._error, backoff = None, 0.5
            except (Exception, SystemExit) as error:
                if (problem := describe(error)) != self._error:
                    log.warning("sink %s: %s; will try again", self.name, problem, exc_info=True)
                self._error, backoff = problem, min(2 * backoff, _LONGEST_BACKOFF)
                self._close()
                self._stopping.wait(backoff)
        self._close()

    def _send_past(self) -> None:
        entries = self._writes.store.past_events(self._past_sent, _AT_ONCE)
        self.pending = len(entries)
        for number, event in entries:
            if self._stopping.is_set():
                break
            self._send(event)
            self._past_sent, self.pending = number, self.pending - 1
        if not entries:
            log.info("sink %s: has the earlier history now", self.name)
            self.cursor = self._missed_until

    def _catch_up(self) -> bool:
        # Read before the outbox: whatever is stored meanwhile then still comes in order.
        unstored = self._writes.unstored
        entries = self._writes.store.outbox(self.cursor, _AT_ONCE)
        self.pending = len(entries)
        for number, event in entries:
            if self._stopping.is_set():
                break
            if event.id not in self._sent_unstored:
                self._send(event)
            self._sent_unstored.discard(event.id)
            self.cursor, self.pending = number, self.pending - 1
        for event in () if entries else unstored:
            if event.id not in self._sent_unstored and event.type != "updated":
                self._send(event)
                self._sent_unstored.add(event.id)
        return bool(entries)

    def _send(self, event: Event) -> None:
        if not self.config.wants(event, self._sink.mirrors):
            return
        self._busy_since = time.monotonic()
        try:
            if not self._is_open:
                self._is_open = True
                self._sink.open()
            self._sink.send(event)
        finally:
            self._busy_since = None
        self.delivered += 1

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            with suppress(Exception, SystemExit):
                self._sink.close()
