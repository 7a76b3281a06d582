"""Series cut down to what a screen can show, without losing a spike or inventing a gap."""

from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats, Times
from cmkit.engine.streaks import Flags
from cmkit.times import SECOND

POINTS = 900
HOUR = 3600 * SECOND
_GAP = 10  # usual steps without a point, after which the line breaks
_MICROSECOND = 1000  # the finest time that the store can be asked for


class Curve(NamedTuple):
    """Each point spans `low` to `high`. A NaN point stands in each gap."""

    times: Times
    low: Floats
    high: Floats

    def json(self) -> list[list[float | None]]:
        digits = _digits(self.high[~np.isnan(self.high)])
        low, high = (
            [float(f"{v:.{digits}g}") if v == v else None for v in values.tolist()]
            for values in (self.low, self.high)
        )
        return [(self.times / SECOND).tolist(), low, high]


def _digits(values: Floats) -> int:
    """Enough to show how the values differ, however far from zero they lie."""
    if not len(values):
        return 0
    usual = np.median(values)
    spread = np.median(np.abs(values - usual)) or np.ptp(values)
    if not spread:
        return 12
    return min(15, 5 + int(np.log10(max(abs(usual) / spread, 1))))


def even_edges(start: int, end: int, count: int = POINTS) -> Times:
    """Of about `count` buckets. They keep their places while a view moves on with the clock."""
    unit = HOUR if end - start > count * HOUR else _MICROSECOND
    units = max(1, -((start - end) // (count * unit)))
    step = 1 << max(units.bit_length() - 4, 0)  # so that a growing view seldom changes its width
    width = -(-units // step) * step * unit
    return np.arange(start // width, end // width + 2) * width


class Buckets:
    """The extremes of k series in each of b stretches of time."""

    def __init__(self, edges: Times, series: int) -> None:
        """edges (b + 1,), rising."""
        self.edges = edges
        self.times = edges[1:].copy()
        """(b,): of each bucket's first row."""
        self.low, self.high = np.full((2, len(edges) - 1, series), np.nan)

    @classmethod
    def of(cls, edges: Times, times: Times, values: Floats) -> "Buckets":
        buckets = cls(edges, values.shape[1])
        buckets.add(times, values)
        return buckets

    def add(self, times: Times, values: Floats) -> None:
        """times (n,) in any order, values (n, k). Rows outside the edges are left out."""
        if (times[1:] < times[:-1]).any():
            order = np.argsort(times, kind="stable")
            times, values = times[order], values[order]
        bounds = np.searchsorted(times, self.edges)
        if len(at := np.flatnonzero(np.diff(bounds))):
            values, starts = values[: bounds[-1]], bounds[at]
            self.low[at] = np.fmin(self.low[at], np.fmin.reduceat(values, starts))
            self.high[at] = np.fmax(self.high[at], np.fmax.reduceat(values, starts))
            self.times[at] = np.minimum(self.times[at], times[starts])

    def fill(self, where: Flags, times: Times, low: Floats, high: Floats) -> None:
        """Widen the buckets `where` (b,) to low and high (b, k), which hold at `times` (b,)."""
        self.low[where] = np.fmin(self.low, low)[where]
        self.high[where] = np.fmax(self.high, high)[where]
        self.times[where] = np.minimum(self.times, times)[where]

    def curve(self, column: int) -> Curve:
        low, high = self.low[:, column], self.high[:, column]
        at = np.flatnonzero(np.isfinite(low) & np.isfinite(high))
        times, gaps = self.times[at], at[:0]
        if len(steps := np.diff(times).astype(np.float64)):
            widths, padded = np.diff(self.edges)[at], np.pad(steps, 2)
            # Three long steps in a row are a slower rate, and no gaps.
            threes = np.minimum.reduce([padded[:-2], padded[1:-1], padded[2:]])
            rate = np.maximum.reduce([threes[:-2], threes[1:-1], threes[2:]])
            usual = np.maximum.reduce([rate, widths[:-1], widths[1:]]).clip(np.median(steps))
            gaps = np.flatnonzero(steps > _GAP * usual)
        return Curve(
            np.insert(times, gaps + 1, times[gaps] // 2 + times[gaps + 1] // 2),
            np.insert(low[at], gaps + 1, np.nan),
            np.insert(high[at], gaps + 1, np.nan),
        )
