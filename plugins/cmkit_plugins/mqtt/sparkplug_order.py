"""Puts a Sparkplug node's messages back in order, as a cluster of brokers may swap them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

_SEQUENCE = 256
_HALF = _SEQUENCE // 2  # beyond this, ahead cannot be told from behind


class Numbered(NamedTuple):
    kind: str
    owner: str
    payload: Any
    arrived: float
    """Seconds on a monotonic clock."""

    @property
    def sent(self) -> float:
        """Seconds on the node's clock, or 0. Some nodes date only their metrics."""
        stamps = (metric.timestamp for metric in self.payload.metrics)
        return float(self.payload.timestamp or next(stamps, 0)) / 1000


class Reorder:
    """Yields messages in sequence, and None for each gap that was not filled in time."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._last: int | None = None
        self._given_up: set[int] = set()
        self.waiting: dict[int, Numbered] = {}

    def add(self, message: Numbered) -> Iterator[Numbered | None]:
        payload = message.payload
        seq = payload.seq % _SEQUENCE
        if not payload.HasField("seq"):
            yield message
        elif message.kind == "NBIRTH":
            # Those that were sent after the birth have overtaken it.
            later = {n: m for n, m in self.waiting.items() if m.sent >= message.sent > 0}
            self.waiting = {n: m for n, m in self.waiting.items() if n not in later}
            yield from self.drain()
            self._last, self._given_up, self.waiting = seq, set(), later
            yield message
        elif self._last is None or self._ahead(seq) <= 1:
            self._advance(seq)
            yield message
        elif seq in self._given_up and self._ahead(seq) > _HALF:
            self._given_up.remove(seq)  # too late: it would undo newer values
        else:
            self.waiting[seq] = message
        yield from self.due(message.arrived)

    def due(self, now: float) -> Iterator[Numbered | None]:
        while self.waiting and (self._next_is_here() or self._overdue(now)):
            yield from self._release()

    def drain(self) -> Iterator[Numbered | None]:
        while self.waiting:
            yield from self._release()

    def _release(self) -> Iterator[Numbered | None]:
        seq = min(self.waiting, key=self._ahead)
        if (ahead := self._ahead(seq)) > 1:
            self._given_up.update((seq - back) % _SEQUENCE for back in range(1, ahead))
            yield None
        self._advance(seq)
        yield self.waiting.pop(seq)

    def _advance(self, seq: int) -> None:
        self._last = seq
        self._given_up.discard(seq)

    def _ahead(self, seq: int) -> int:
        return (seq - (self._last or 0)) % _SEQUENCE

    def _next_is_here(self) -> bool:
        return ((self._last or 0) + 1) % _SEQUENCE in self.waiting

    def _overdue(self, now: float) -> bool:
        """By our clock or, in a backlog, by the node's."""
        first, last = next(iter(self.waiting.values())), next(reversed(self.waiting.values()))
        waited = max(now - first.arrived, last.sent - first.sent if first.sent else 0)
        return waited >= self._timeout or len(self.waiting) >= _HALF - 1
