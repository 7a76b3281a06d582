"""Says so when the daemon is blind. With the clock check, its only use of the wall clock."""

import time
from collections.abc import Mapping

import numpy as np

from cmkit.contracts.episode import AssetState, Episode, Kind
from cmkit.contracts.source import Floats, Times
from cmkit.daemon.asset import Asset
from cmkit.daemon.source_runner import SourceRunner
from cmkit.daemon.write_buffer import WriteBuffer
from cmkit.engine.alarms.episodes import Episodes
from cmkit.engine.learn.reservoir import WAVEFORM_PERIOD
from cmkit.times import SECOND, spell_duration

LINK, SILENCE, DETECTOR = "(link)", "(all signals)", "(detector)"
"""The subjects of the episodes that are raised here."""

DOWN_SECONDS, UP_SECONDS, HUNG_SECONDS = 5.0, 3.0, 20.0
_EARLIEST = 631_152_000 * SECOND  # 1990: a clock that was never set is at 1970 or 1980
_DAY, _MINUTE = 86400 * SECOND, 60 * SECOND


class LivenessMonitor:
    """For one source and its assets."""

    def __init__(self, source: str, assets: Mapping[str, Asset], writes: WriteBuffer) -> None:
        self._source, self._assets, self._writes = source, assets, writes
        self._link = Episodes(source)
        self._books = {name: Episodes(name) for name in assets}
        self._heard = dict.fromkeys(assets, time.monotonic())
        self._span = dict.fromkeys(assets, 0.0)
        """How much data time the latest delivery covered: a sender that batches is not silent."""
        self._any_heard = 0.0
        self._trouble_since: float | None = None
        self.blind: dict[str, tuple[int, AssetState] | None] = {}
        """For each asset that is not watched now: since when, and its state until then."""

    def adopt(self, episode: Episode) -> bool:
        """Take over an episode that was open before the restart, if it is one of ours."""
        if episode.kind == "connection":
            book = self._link if episode.asset == self._source else None
        else:
            book = (
                self._books.get(episode.asset) if episode.subject in (SILENCE, DETECTOR) else None
            )
        if book:
            book.open[episode.subject] = episode
        return book is not None

    def plausible(self, asset: Asset, times: Times, values: Floats) -> tuple[Times, Floats]:
        """Leave out rows from a wrong clock. `times` are in order.

        One row from the future would make all that follow it late. So beyond the next minute, time
        may only move on in small steps, unless the asset has been silent.
        """
        now = time.time_ns()
        if times[0] >= _EARLIEST and times[-1] <= now + _MINUTE:
            return times, values
        first, last = np.searchsorted(times, [_EARLIEST, now + _DAY])
        steps = np.diff(times[first:last], prepend=asset.newest or now)
        leaps = (steps > max(_MINUTE, self.patience(asset) * SECOND)) & (
            times[first:last] > now + _MINUTE
        )
        leaps[:1] &= asset.newest is not None and asset.name not in self.blind
        last = first + leaps.argmax() if leaps.any() else last
        asset.dropped["clock"] += len(times) - int(last - first)
        return times[first:last], values[first:last]

    def hear(self, name: str, span: float) -> None:
        self._any_heard = self._heard[name] = time.monotonic()
        self._span[name] = span
        if self._books[name].open:
            self._clear(self._books[name], SILENCE)
            asset = self._assets[name]
            if asset.score is not None or not asset.model_file:
                self._clear(self._books[name], DETECTOR)
        if self._link.open:
            self._clear(self._link, SILENCE)

    def wake(self, name: str) -> None:
        """Call before new rows go in. If they leave a gap, the pipeline records that again."""
        if name in self.blind and (before := self.blind.pop(name)):
            self._writes.batch.states.append((name, *before))

    def nothing_comes(self) -> None:
        """No asset counts as watched until it has new data."""
        for name in self._assets:
            self._go_blind(name)

    def cannot_judge(self, name: str, problem: str) -> None:
        self._go_blind(name)
        self._raise(self._books[name], "sensor", DETECTOR, f"is not watched: {problem}")

    def problems(self) -> list[str]:
        books = (self._link, *(self._books[name] for name in self.blind))
        return [episode.message for book in books for episode in book.open.values()][:50]

    def why_blind(self, name: str) -> str:
        episodes = (*self._books[name].open.values(), *self._link.open.values())
        return "; ".join(episode.message.removeprefix(f"{name}: ") for episode in episodes)

    def patience(self, asset: Asset) -> float:
        config, runner = asset.config, asset.runner
        period = runner.spec.period if runner else 60.0
        hold = max((signal.hold for signal in config.signals.values()), default=0.0)
        least = 900.0 if period < WAVEFORM_PERIOD else 20.0
        return config.silence or max(least, 5 * period, hold, min(3 * self._span[asset.name], 900))

    def look(self, reader: SourceRunner) -> None:
        now, problem = time.monotonic(), link_problem(reader)
        if problem:
            self._trouble_since = self._trouble_since or now
            if now - self._trouble_since >= DOWN_SECONDS:
                if not self._link.open:
                    self._raise(self._link, "connection", LINK, f"connection lost: {problem}")
                self.nothing_comes()
            return
        up_since = reader.up_since or now
        if now - up_since >= UP_SECONDS:
            self._trouble_since = None
            self._clear(self._link, LINK)

        for name, asset in self._assets.items():
            silent_for = now - max(self._heard[name], up_since)
            if silent_for < 20 and not asset.config.silence:
                continue  # the usual case, and cheaper to tell than the patience
            if silent_for < (patience := self.patience(asset)):
                continue
            self._go_blind(name)
            stopped = asset.runner and asset.runner.state == "stopped"
            if stopped or self._books[name].open or self._link.open:
                continue
            rejected = f" (left out: {_counts(asset.dropped)})" if asset.dropped else ""
            text = f"no new data for {spell_duration(patience)}{rejected}"
            if now - self._any_heard > patience / 2:
                self._raise(self._link, "connection", SILENCE, f"connected, but {text}")
            else:
                self._raise(self._books[name], "sensor", SILENCE, text)

    def _go_blind(self, name: str) -> None:
        if name in self.blind:
            return
        self.blind[name] = None
        if (runner := self._assets[name].runner) and runner.state != "no-data":
            since = runner.states.last_time + round(runner.preprocessor.aligner.period)
            self.blind[name] = since, runner.state
            self._writes.batch.states.append((name, since, "no-data"))

    def _raise(self, book: Episodes, kind: Kind, subject: str, text: str) -> None:
        if subject not in book.open:
            book.start(kind, subject, time.time_ns(), message=f"{book.asset}: {text}")
            self._writes.record(book.take_changes())

    def _clear(self, book: Episodes, *subjects: str) -> None:
        for subject in book.open.keys() & subjects:
            book.end(subject, time.time_ns())
            self._writes.record(book.take_changes())


def link_problem(reader: SourceRunner) -> str | None:
    if reader.source.live and stuck_for(reader) > HUNG_SECONDS:
        return "the source does not answer"
    return reader.error or (None if reader.up_since or reader.finished else "not connected yet")


def stuck_for(reader: SourceRunner) -> float:
    since = reader.busy_since
    return 0.0 if since is None else time.monotonic() - since


def _counts(dropped: Mapping[str, int]) -> str:
    words = {"clock": "with an absurd time", "late": "late"}
    return ", ".join(f"{count} {words.get(why, why)}" for why, count in dropped.items())
