"""Makes a sink's weekly summary when it is due, and remembers across restarts that it was sent."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta

from sqlalchemy import select

from cmkit.config import Config, SinkConfig
from cmkit.contracts.episode import Event, stable_id
from cmkit.settings.weekly import Weekly
from cmkit.store import Store, StoreUnavailableError, tables
from cmkit.store.store import set_meta
from cmkit.times import iso, now

_RETRY_AFTER = timedelta(minutes=5)
_WEEK = timedelta(weeks=1)


class WeeklySummary:
    """Used by the sink's thread only."""

    def __init__(
        self, name: str, sink: SinkConfig, store: Store, config: Callable[[], Config]
    ) -> None:
        assert sink.summary
        self._key, self._sink, self._store, self._config = f"summary {name}", sink, store, config
        self._weekly = Weekly.parse(sink.summary)
        with store.reading() as db:
            stored = db.scalar(select(tables.meta.c.value).filter_by(name=self._key))
        self._covered = datetime.fromisoformat(stored) if stored else now()
        """Up to when summaries were sent. The first is due at the next weekly time."""
        self._is_stored = bool(stored)
        self._failed_at: datetime | None = None
        self.problem: str | None = None

    def due(self) -> Event | None:
        """After an outage, one summary covers all the weeks that were missed."""
        self._remember()
        moment = now()
        due_at = self._weekly.latest(moment)
        if self._covered - moment > _WEEK:  # the clock was wrong when the last one went
            self._covered, self._is_stored = moment, False
        waits = self._failed_at and abs(moment - self._failed_at) < _RETRY_AFTER
        if due_at <= self._covered or waits:
            return None
        from cmkit.review.summary import Summary

        config, box = self._config(), self._store.box
        assets, sources = (
            [*filter(self._sink.wants_asset, n)] for n in (config.assets, config.sources)
        )
        since = min(self._covered, due_at - _WEEK)
        summary = Summary(self._store, since, assets, sources, self._weekly.zone)
        return Event(
            id=stable_id(box, self._key, iso(due_at)),
            type="summary",
            time=summary.until,
            box=box,
            asset=box,
            message=summary.text(),
            html=summary.html(),
        )

    def sent(self, event: Event) -> None:
        self._covered, self._is_stored, self.problem = event.time, False, None
        self._remember()

    def failed(self, problem: str) -> None:
        self._failed_at, self.problem = now(), f"the weekly summary is not sent yet: {problem}"

    def _remember(self) -> None:
        if not self._is_stored:
            with suppress(StoreUnavailableError):
                with self._store.writing() as db:
                    set_meta(db, self._key, iso(self._covered))
                self._is_stored = True
