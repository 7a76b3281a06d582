"""Brings the rows of an asset's several sources together in order of time.

In normal running nothing is held: the asset's `lateness` covers the sources' small delays. After
an outage each source delivers its backlog at its own pace, and the quickest would make all the
others late. So rows that run ahead of the clock wait for the slowest source, and so do receipts.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from cmkit.config import AssetConfig
from cmkit.contracts.source import Block, Floats, Receipt, Times
from cmkit.daemon.asset import Asset
from cmkit.daemon.routing import Router, interleave
from cmkit.engine.spec import lateness_of
from cmkit.times import SECOND

_LONGEST_WAIT = 30 * SECOND
"""For a live source that does not catch up."""
_MOST_HELD_VALUES = 2**20
_CONTEXT_LASTS = 3600 * SECOND
_NEVER, _EVER = -(2**62), 2**62


@dataclass
class _Input:
    """One source of one asset."""

    router: Router
    live: bool = True
    held: list[tuple[Times, Floats]] = field(default_factory=list)
    first: int = _NEVER
    newest: int = _NEVER
    lead: int = _NEVER
    """Its newest time less the monotonic clock's, when it last gained on that clock."""
    gained_at: int = 0
    awaited: bool = True
    ended: bool = False
    stopped: bool = False


class Merge:
    """Of one asset."""

    def __init__(
        self,
        asset: Asset,
        config: AssetConfig,
        signals: Sequence[str],
        take: Callable[[Times, Floats, bool], None],
        finish: Callable[[], None],
    ) -> None:
        """`signals` are the columns that `take` is given, and `config` speaks of those."""
        self.asset, self._config, self._signals = asset, config, signals
        self._take, self._finish = take, finish
        self.inputs = {
            source: _Input(Router({asset.name: config.tags_for(source, signals)}))
            for source in config.sources
        }
        self._released = asset.newest
        self._begin = _NEVER
        """A new asset begins where all its sources have data."""
        self._credit, self._looked_at = 0, time.monotonic_ns()
        """How far the asset's time may move on without waiting. It grows with the clock."""
        self._holding_since: int | None = None
        self._latest: dict[int, tuple[int, int]] = {}
        """For each column: its newest time, and the step to it."""

    def add(self, source: str, blocks: list[Block], live: bool) -> None:
        own, now = self.inputs[source], time.monotonic_ns()
        own.live, own.ended = live, False
        for _, times, values in own.router.route(blocks, sort=True):
            own.held.append((times, values))
            own.first = int(times[0]) if own.first == _NEVER else own.first
            if (newest := int(times[-1])) > own.newest:
                own.newest, own.awaited = newest, True
                if newest - now > own.lead + SECOND:
                    own.lead, own.gained_at = newest - now, now

    def release(self, everything: bool = False) -> None:
        inputs, now = self.inputs.values(), time.monotonic_ns()
        live = any(one.live for one in inputs)
        lateness = self._lateness()
        self._credit = min(self._credit + now - self._looked_at, round(0.6 * lateness))
        self._looked_at = now
        if not any(one.held for one in inputs):
            return
        self._holding_since = self._holding_since or now
        for one in inputs:
            if one.live and now - max(one.gained_at, self._holding_since) > min(
                lateness, _LONGEST_WAIT
            ):
                one.awaited, one.lead = False, _NEVER
        common = min((one.newest for one in inputs if one.awaited and not one.ended), default=_EVER)
        until = max(common, self._released + self._credit if live and self._released else _NEVER)
        if everything or (
            live and any(self._size(one) > 4 * _MOST_HELD_VALUES for one in inputs if one.live)
        ):
            until = _EVER
        if self._released is None and live and until > _NEVER:
            self._begin = max(one.first for one in inputs)
        times, values = self._due(until)
        if len(times):
            used = max(0, int(times[-1]) - max(common, self._released or common))
            self._credit = max(0, self._credit - used)
            self._released = max(self._released or _NEVER, int(times[-1]))
            self._take(*(self._in_time(times, values) if live else (times, values)), live)
        if not any(one.held for one in inputs):
            self._holding_since = None

    def end(self, source: str) -> None:
        self.inputs[source].ended = True
        self.release()
        if all(one.ended for one in self.inputs.values()):
            self._finish()

    def is_full(self, source: str) -> bool:
        return self.asset.wants_model or self._size(self.inputs[source]) > _MOST_HELD_VALUES

    def _lateness(self) -> int:
        period = self.asset.runner.spec.period if self.asset.runner else 0.0
        return max(round((lateness_of(self._config, period) or 0) * SECOND), SECOND)

    @staticmethod
    def _size(one: _Input) -> int:
        return sum(values.size for _, values in one.held)

    def _due(self, until: int) -> tuple[Times, Floats]:
        every = list(range(len(self._signals)))
        parts = [(every, np.empty(0, np.int64), np.empty((0, len(every))))]
        for one in self.inputs.values():
            held, one.held = one.held, []
            for times, values in held:
                count = int(np.searchsorted(times, until, "right"))
                parts += [(every, times[:count], values[:count])] if count else []
                one.held += [(times[count:], values[count:])] if count < len(times) else []
        return interleave(parts, len(every))

    def _in_time(self, times: Times, values: Floats) -> tuple[Times, Floats]:
        """A slow signal often comes long after its time, yet its value is still the present one."""
        floor = max(self.asset.floor or _NEVER, self._begin)
        present = np.full((1, values.shape[1]), np.nan)
        for column in range(values.shape[1]):
            if not len(rows := np.flatnonzero(~np.isnan(values[:, column]))):
                continue
            latest, (before, step) = int(times[rows[-1]]), self._latest.get(column, (None, 0))
            before = int(times[rows[-2]]) if len(rows) > 1 else before
            if before is None or latest > before:
                self._latest[column] = latest, step = latest, latest - (before or latest)
            if latest < floor <= latest + self._lifetime(column, step):
                present[0, column], values[rows, column] = values[rows[-1], column], np.nan
        keep = (times >= self._begin) & ((times >= floor) | ~np.isnan(values).all(axis=1))
        times, values = times[keep], values[keep]
        if np.isnan(present).all():
            return times, values
        moment = max(floor, self.asset.newest or _NEVER, *times[-1:].tolist()) + 1
        return np.append(times, moment), np.vstack([values, present])

    def _lifetime(self, column: int, step: int) -> int:
        name, config = self._signals[column], self._config
        given = config.signals[name].hold * SECOND if name in config.signals else 0
        slow = step > self._lateness() or not step
        usual = (
            _CONTEXT_LASTS if name in config.context and not step else min(3 * step, _CONTEXT_LASTS)
        )
        return round(max(given, usual * slow))


class Merger:
    """All assets that have several sources."""

    def __init__(self) -> None:
        self._on: defaultdict[str, dict[str, Merge]] = defaultdict(dict)
        self._receipts: defaultdict[str, list[Receipt]] = defaultdict(list)

    def enter(self, merge: Merge) -> None:
        for source in merge.inputs:
            self._on[source][merge.asset.name] = merge

    def leave(self, asset: str) -> None:
        """Hands over what it holds, as a source that goes on running will not send it again."""
        merges = [own.pop(asset) for own in self._on.values() if asset in own]
        for merge in merges[:1]:
            merge.release(everything=not all(one.stopped for one in merge.inputs.values()))

    def assets_on(self, source: str) -> list[Asset]:
        return [merge.asset for merge in self._on[source].values()]

    def add(
        self, source: str, blocks: list[Block], live: bool, receipts: Sequence[Receipt], last: bool
    ) -> list[Receipt]:
        """Call at every tick. -> the source's receipts that no held row came before."""
        merges = self._on[source].values()
        for merge in merges:
            merge.add(source, blocks, live)
            merge.inputs[source].stopped = last
            merge.release()
        self._receipts[source] += receipts
        if any(merge.inputs[source].held for merge in merges):
            if last:
                self._receipts.pop(source)  # so that the source delivers those rows again
            return []
        return self._receipts.pop(source)

    def end(self, source: str) -> None:
        for merge in self._on[source].values():
            merge.end(source)

    def is_full(self, source: str) -> bool:
        """Whether a recording should wait."""
        return any(merge.is_full(source) for merge in self._on[source].values())
