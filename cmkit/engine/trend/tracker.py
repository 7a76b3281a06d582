"""Keeps each signal's daily deviations, and says after each day which ones are on a trend."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.streaks import Counts, Flags
from cmkit.engine.trend.courses import Courses, fit_courses
from cmkit.engine.trend.drift import LEAST_DAYS, LONGEST, RESOLUTION, Drift, find_drifts
from cmkit.engine.trend.means import medians

_USUAL_DAYS = 56
"""Running days whose mean load is the usual one: whole weeks, and less than a season."""
_NOISE_DAYS = 30
_OUTLIER = 4.0
"""Standard deviations."""
_REPAIR_DAYS = 3
_REPAIR_SHARE = 1 / 3
"""Of a trend's drift, what a repair takes back at least."""


class Findings(NamedTuple):
    trends: dict[int, Courses]
    """By column."""
    repaired: Flags
    """(q,): the signals whose trend has just been taken back."""


class Tracker(Checkpointable):
    checkpointed = ("days", "deviations", "expected", "levels", "margins")

    def __init__(self, width: int) -> None:
        self.days = np.empty(0, np.int32)
        """(n,): the latest days with a value, as days since 1970."""
        self.deviations = np.empty((0, width), np.float32)
        """(n, q), with NaN for outliers and before a signal's last repair."""
        self.expected = np.empty((0, width), np.float32)
        """The daily means of the last few of them."""
        self.levels, self.margins = np.full((2, _REPAIR_DAYS, width), np.nan, np.float32)
        """Of each of the last days: where its latest trend stood, and the change that undoes it."""

    def add(
        self,
        day: int,
        deviation: Floats,
        expected: Floats,
        tolerance: Floats,
        is_own: Callable[[Drift], bool],
    ) -> Findings:
        """One day's median deviation (q,), mean expected value (q,), and the tolerance (q,).

        `is_own` tells whether a drift is more than the effect of another signal's.
        """
        earlier = int(np.searchsorted(self.days, day))  # a wrong clock may have left later days
        self.days = np.append(self.days[:earlier], np.int32(day))[-LONGEST:]
        self.deviations = _appended(self.deviations[:earlier], deviation, LONGEST)
        self.expected = _appended(self.expected, expected, _USUAL_DAYS)
        repaired = self._restart_repaired()
        trends = dict(self._trends(tolerance, is_own)) if len(self.days) >= LEAST_DAYS else {}
        level, margin = self.levels[-1].copy(), self.margins[-1].copy()
        for column, courses in trends.items():
            first, level[column] = courses.course(np.array([1.0 - courses.days, 0.0]))
            least = max(_REPAIR_SHARE * abs(level[column] - first), _OUTLIER * courses.scatter)
            margin[column] = np.copysign(least, courses.slope)
        self.levels = _appended(self.levels, level, _REPAIR_DAYS)
        self.margins = _appended(self.margins, margin, _REPAIR_DAYS)
        return Findings(trends, repaired)

    def refill(self, days: Counts, deviations: Floats, expected: Floats) -> None:
        """Start from earlier days (n,), in order, with their values (n, q)."""
        self.days = days[-LONGEST:].astype(np.int32)
        self.deviations = deviations[-LONGEST:].astype(np.float32)
        self.expected = expected[-_USUAL_DAYS:].astype(np.float32)

    def usual(self, column: int) -> tuple[float, float]:
        """The signal's expected value at the usual load, and the variance of that estimate."""
        values = self.expected[:, column].astype(np.float64)
        values = values[~np.isnan(values)]
        return float(values.mean()), float(values.var() / len(values))

    def expected_slope(self, column: int) -> float:
        """By how much the signal's expected value has lately changed per day."""
        values = self.expected[-len(self.days) :, column].astype(np.float64)
        known = ~np.isnan(values)
        days = self.days[-len(values) :][known]
        days = days - days.sum() / max(len(days), 1)
        return float(days @ values[known] / max(days @ days, 1))

    def likeness(self, first: int, second: int) -> float:
        """From 0 to 1: how closely two signals' deviations move together from day to day."""
        steps = np.diff(self.deviations[:, [first, second]].astype(np.float64), axis=0)
        steps = steps[~np.isnan(steps).any(axis=1)]
        if len(steps) < LEAST_DAYS or not np.all(steps.std(axis=0)):
            return 0.0
        return abs(float(np.corrcoef(steps.T).min()))

    def _trends(
        self, tolerance: Floats, is_own: Callable[[Drift], bool]
    ) -> Iterator[tuple[int, Courses]]:
        calendar = self._calendar(self._without_outliers())
        for drift in find_drifts(calendar, tolerance):
            j = drift.column
            if np.isnan(self.deviations[-1, j]) or not is_own(drift):
                continue
            if courses := fit_courses(calendar[:, j], drift.span, RESOLUTION * tolerance[j]):
                yield j, courses

    def _restart_repaired(self) -> Flags:
        undone = (self.levels[0] - self.deviations[-_REPAIR_DAYS:]) / self.margins[0]
        repaired: Flags = (undone > 1).all(axis=0)
        if repaired.any():
            self.deviations[:-_REPAIR_DAYS, repaired] = self.levels[:, repaired] = np.nan
        return repaired

    def _without_outliers(self) -> Floats:
        """A day is judged among five. The last two may yet prove to be a step, and so are kept."""
        deviations = self.deviations.astype(np.float64)
        noise = 1.48 * medians(np.abs(np.diff(deviations[-_NOISE_DAYS:], axis=0)))
        outliers = np.abs(deviations[-3:] - medians(deviations[-5:])) > _OUTLIER * noise
        deviations[-3:][outliers] = self.deviations[-3, outliers[0]] = np.nan
        return deviations

    def _calendar(self, deviations: Floats) -> Floats:
        """(n, q) -> (LONGEST, q), with a row for every day up to the latest."""
        rows = self.days - self.days[-1] + LONGEST - 1
        calendar = np.full((LONGEST, deviations.shape[1]), np.nan)
        calendar[rows[rows >= 0]] = deviations[rows >= 0]
        return calendar


def _appended(rows: np.ndarray, row: Floats, most: int) -> np.ndarray:
    return np.concatenate([rows[1 - most :], row[None]], dtype=np.float32)
