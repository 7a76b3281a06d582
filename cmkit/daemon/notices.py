"""The episodes that the daemon raises itself, by the box's clock, for one asset or source."""

from typing import Any

from cmkit.contracts.episode import Episode, Kind
from cmkit.daemon.box_clock import BoxClock
from cmkit.daemon.write_buffer import WriteBuffer
from cmkit.engine.alarms.episodes import Episodes


class Notices:
    def __init__(self, name: str, writes: WriteBuffer, clock: BoxClock) -> None:
        self._episodes, self._writes, self._clock = Episodes(name), writes, clock
        self.open: dict[str, Episode] = self._episodes.open

    def start(self, kind: Kind, subject: str, text: str, **facts: Any) -> None:
        """Does nothing if the subject has an open episode."""
        if subject not in self.open:
            message = f"{self._episodes.asset}: {text}"
            self._episodes.start(kind, subject, self._clock.now(), message=message, **facts)
            self._writes.record(self._episodes.take_changes())

    def end(self, *subjects: str) -> None:
        for subject in self.open.keys() & subjects:
            self._episodes.end(subject, self._clock.now())
            self._writes.record(self._episodes.take_changes())

    def report(self, kind: Kind, subject: str, text: str) -> None:
        """Put on record something that is over at once."""
        self.start(kind, subject, text, severity="advisory")
        self.end(subject)
