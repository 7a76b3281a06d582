"""Runs a sink's display on a thread of its own, so that no undelivered event holds it up."""

import logging
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from math import isnan
from typing import NamedTuple

from sqlalchemy.exc import SQLAlchemyError

from cmkit.config import SinkConfig, file_name
from cmkit.contracts.display import Condition, Display
from cmkit.contracts.episode import SEVERITIES, Episode
from cmkit.settings.secrets import describe
from cmkit.store import AssetStatus, Store
from cmkit.store.muted import Muted, muted_now

log = logging.getLogger(__name__)

_LONGEST_BACKOFF = 10.0
_HUNG_SECONDS = 60.0


class Snapshot(NamedTuple):
    """What the main loop knows at one moment."""

    assets: Mapping[str, AssetStatus]
    open_episodes: Sequence[Episode]
    assets_of_source: Mapping[str, Sequence[str]]


def conditions(snapshot: Snapshot, config: SinkConfig, muted: Muted) -> list[Condition]:
    """For the assets that pass the sink's filters. A lost connection counts for all that use it."""
    own = defaultdict(list)
    for episode in filter(config.wants_episode, snapshot.open_episodes):
        lost = episode.kind == "connection"
        for name in snapshot.assets_of_source.get(episode.asset, ()) if lost else [episode.asset]:
            own[name].append(episode)
    return [
        _condition(name, status, own.get(name, ()), muted)
        for name, status in snapshot.assets.items()
        if config.wants_asset(name)
    ]


def _condition(
    name: str, status: AssetStatus, episodes: Sequence[Episode], muted: Muted
) -> Condition:
    def rank(episode: Episode) -> tuple[bool, int, bool, datetime]:
        severity = SEVERITIES.index(episode.severity)
        return not muted.covers(episode), severity, episode.kind == "machine", episode.started_at

    score = status.score if status.state in ("normal", "alarm") else None
    score = None if score is None or isnan(score) else min(float(score), sys.float_info.max)
    serviced = name in muted.out_of_service
    plain = Condition(name, status.state, score, status.limit, message=status.note, muted=serviced)
    if not episodes:
        return plain
    worst = max(episodes, key=rank)
    return plain._replace(
        severity=worst.severity,
        signal=worst.top_signal,
        message=worst.message,
        muted=serviced or muted.covers(worst),
    )


class DisplayRunner:
    def __init__(self, name: str, display: Display, config: SinkConfig, store: Store) -> None:
        self._name, self._display, self._config, self._store = name, display, config, store
        self._offered: Snapshot | None = None
        self._muted = Muted()
        self._error: str | None = None
        self._is_open = False
        self._busy_since: float | None = None
        self._woken, self._stopping = threading.Event(), threading.Event()
        self.thread = threading.Thread(target=self._run, name=f"{name} display", daemon=True)

    @property
    def error(self) -> str | None:
        since = self._busy_since
        hung = since is not None and time.monotonic() - since > _HUNG_SECONDS
        return "it does not answer" if hung else self._error

    def offer(self, snapshot: Snapshot) -> None:
        """Replaces one that is still waiting."""
        self._offered = snapshot
        self._woken.set()

    def stop(self) -> None:
        self._stopping.set()
        self._woken.set()

    def _run(self) -> None:
        backoff, shown, last = 0.5, None, False
        while not last:
            self._woken.wait()
            self._woken.clear()
            last, snapshot = self._stopping.is_set(), self._offered
            if snapshot is None or snapshot is shown:
                continue
            try:
                self._show(shown := snapshot)
                self._error, backoff = None, 0.5
            except (Exception, SystemExit) as error:
                if (problem := describe(error)) != self._error:
                    log.warning("sink %s: %s; will try again", self._name, problem, exc_info=True)
                self._error, backoff = problem, min(2 * backoff, _LONGEST_BACKOFF)
                self._close()
                last = self._stopping.wait(backoff)
        self._close()

    def _show(self, snapshot: Snapshot) -> None:
        # An alarm must show even while the store is out.
        with suppress(SQLAlchemyError), self._store.reading() as db:
            self._muted = muted_now(db)
        self._busy_since = time.monotonic()
        try:
            if not self._is_open:
                self._is_open = True
                self._display.open(self._store.folder / "sinks" / file_name(self._name))
            self._display.show(conditions(snapshot, self._config, self._muted))
        finally:
            self._busy_since = None

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            with suppress(Exception, SystemExit):
                self._display.close()
