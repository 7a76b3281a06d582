"""A sink passes events on. The host owns the thread, the order, retries and filters."""

from abc import ABC, abstractmethod
from typing import ClassVar

from cmkit.contracts.episode import Event
from cmkit.contracts.plugin import Plugin


class Sink(Plugin, ABC):
    """Events arrive in order and at least once. On any error the host closes, waits and reopens."""

    mirrors: ClassVar[bool] = False
    """True for a sink that keeps a copy of the history: it also gets muted and `updated` events."""

    def open(self) -> None:
        """Connect, or raise with the cause."""

    @abstractmethod
    def send(self, event: Event) -> None:
        """Return only once the event is delivered; raise otherwise."""

    def close(self) -> None:
        """Let go of everything. Also called after a failed `open`."""
