"""Keeps the fault views up to date in another database, which many boxes may share."""

from cmkit import Event, Sink
from cmkit.store import Mirror
from cmkit_plugins.sql.connection import DatabaseOptions


class SqlSink(Sink):
    """Copies the fault history to a central database."""

    config: DatabaseOptions
    mirrors = True
    _mirror: Mirror | None = None

    def open(self) -> None:
        self._mirror = Mirror(self.config.address)
        with self.config.plain_errors():
            self._mirror.open()

    def send(self, event: Event) -> None:
        assert self._mirror
        if event.type != "test":  # connecting was the test; the history stays true
            with self.config.plain_errors():
                self._mirror.apply(event)

    def close(self) -> None:
        if self._mirror:
            self._mirror.close()
