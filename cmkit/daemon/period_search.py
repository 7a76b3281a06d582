"""Finds the period of an asset whose config has none, and comes to the same one as a scan."""

from collections.abc import Iterable

import numpy as np

from cmkit.config import AssetConfig
from cmkit.contracts.source import Floats, Times
from cmkit.engine.align.period import HEAD_ROWS, Head
from cmkit.engine.spec import AssetSpec, learn_seconds
from cmkit.times import SECOND

_LIVE_TIMES_A_SIGNAL, _LEAST_TIMES = 32, 4
_SAME_PERIOD = 0.02


class PeriodSearch:
    """A recording waits for its whole head. Live data cannot, so its period is checked later."""

    def __init__(self, config: AssetConfig, live: bool) -> None:
        self._config, self._live = config, live
        self._seconds = learn_seconds(config, period=1.0)  # a waveform's head is full much sooner
        self.head: list[tuple[Times, Floats]] = []
        """The rows that wait for a period."""
        self.settled = bool(config.period or config.model)
        self._due_rows, self._due_time = 0, 0
        self._spec: AssetSpec | None = None

    @property
    def newest(self) -> int | None:
        return max((int(times.max()) for times, _ in self.head), default=None)

    def add(self, signals: tuple[str, ...], times: Times, values: Floats) -> bool:
        """-> whether it is time to `conclude`."""
        self.head.append((times, values))
        head = Head.of(((own, rows[:, :0]) for own, rows in self.head), self._seconds)
        if head.complete or not self._live:
            return head.complete
        distinct = len(np.unique(head.times))
        if distinct >= _LIVE_TIMES_A_SIGNAL * len(signals):
            return True
        # Limits need the grid, and so a period, however rough.
        self._spec = self._spec or AssetSpec("", signals, self._config, period=1.0)
        return distinct >= _LEAST_TIMES and self._spec.breaches(values)

    def conclude(self) -> tuple[float, Times, Floats]:
        """-> the period, and the rows that have waited for it."""
        period = self._estimate(self.head)
        times, values = map(np.concatenate, zip(*self.head, strict=True))
        self.head = []
        return period, times, values

    def is_due(self, rows: int, times: Times) -> bool:
        """Whether to `review`, with `rows` in all: at each doubling, and when the head is over."""
        if self.settled or (rows < self._due_rows and times[-1] <= self._due_time):
            return False
        self._due_rows = 2 * rows if rows >= HEAD_ROWS else min(2 * rows, HEAD_ROWS)
        return True

    def review(self, blocks: Iterable[tuple[Times, Floats]], period: float) -> float | None:
        """blocks: the asset's first rows. -> the period that they show, if it is another."""
        found = self._estimate(blocks)
        return found if abs(found / period - 1) > _SAME_PERIOD else None

    def _estimate(self, blocks: Iterable[tuple[Times, Floats]]) -> float:
        head = Head.of(blocks, self._seconds)
        self.settled = head.complete
        self._due_time = int(head.times[0] + self._seconds * SECOND)
        return head.period
