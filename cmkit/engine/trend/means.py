"""Sums rows by the hour, and hours by the day. Both are UTC."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats, Times
from cmkit.engine.checkpoint import Checkpointable
from cmkit.times import DAY

HOUR = DAY // 24


class Hours(NamedTuple):
    """Means of the judged rows of h hours. Arrays are (h, q), with NaN where there were none."""

    starts: Times
    actual: Floats
    expected: Floats
    seconds: Floats
    """For which each signal was judged."""


class Day(NamedTuple):
    number: int
    """Days since 1970."""
    deviation: Floats
    """(q,): the median of its hours, which a fault of a few hours does not move."""
    expected: Floats
    """(q,): their mean."""
    known_at: int
    """The time of the first row after it."""


class Means(Checkpointable):
    """An hour or a day is over once a row of another has come."""

    checkpointed = ("hour", "sums", "deviations", "expected")

    def __init__(self, width: int) -> None:
        self.hour = 0
        self.sums = np.zeros((3, width))
        """Of the open hour: actual values, expected values and rows."""
        self.deviations = np.empty((0, width), np.float32)
        """Of the open day's hours."""
        self.expected = np.zeros(width)
        """Their sum."""

    def is_within_hour(self, times: Times) -> bool:
        return bool(times[0] // HOUR == self.hour == times[-1] // HOUR)

    def add(
        self, times: Times, actual: Floats, expected: Floats, scale: Floats, row_seconds: float
    ) -> tuple[list[Hours], list[Day]]:
        """times (n,) in order, values (n, q) with NaN where not judged -> what is now over.

        The means are multiplied by `scale` (q,).
        """
        known = np.isfinite(actual - expected)
        if known.all():
            parts = actual, expected, known
        else:
            parts = np.where(known, actual, 0), np.where(known, expected, 0), known
        if self.is_within_hour(times):
            for total, part in zip(self.sums, parts, strict=True):
                total += part[0] if len(part) == 1 else part.sum(axis=0)
            return [], []
        firsts = first_of_each_hour(times)
        sums = np.stack([np.add.reduceat(p, firsts, dtype=np.float64) for p in parts], axis=1)
        if times[0] // HOUR == self.hour:
            self.sums, sums, firsts = self.sums + sums[0], sums[1:], firsts[1:]
        hours = np.concatenate([[self.hour], times[firsts] // HOUR])
        over = np.concatenate([self.sums[None], sums[:-1]])
        self.hour, self.sums = int(hours[-1]), sums[-1].copy()
        rows = over[:, 2]
        each = scale / np.where(rows, rows, np.nan)
        means = Hours(hours[:-1] * HOUR, over[:, 0] * each, over[:, 1] * each, rows * row_seconds)
        days = list(self._days(means, hours // 24, times[firsts]))
        judged = rows.any(axis=1)
        return [Hours._make(part[judged] for part in means)] if judged.any() else [], days

    def forget_day(self) -> None:
        self.deviations, self.expected = self.deviations[:0], np.zeros_like(self.expected)

    def _days(self, means: Hours, days: Times, known_at: Times) -> Iterator[Day]:
        """days (h + 1,): of each hour, and of the open one."""
        ends = (np.flatnonzero(np.diff(days)) + 1).tolist()
        deviations = (means.actual - means.expected).astype(np.float32)
        expected = np.nan_to_num(means.expected)
        for start, stop in pairwise([0, *ends, None]):
            self.deviations = np.concatenate([self.deviations, deviations[start:stop]])
            self.expected = self.expected + expected[start:stop].sum(axis=0)
            if stop:
                if (counts := (~np.isnan(self.deviations)).sum(axis=0)).any():
                    mean = self.expected / np.where(counts, counts, np.nan)
                    deviation = medians(self.deviations.astype(np.float64))
                    yield Day(int(days[start]), deviation, mean, int(known_at[stop - 1]))
                self.forget_day()


def first_of_each_hour(times: Times) -> Times:
    """times (n,) -> the rows that begin an hour."""
    hours = times // HOUR
    return np.flatnonzero(np.diff(hours, prepend=hours[0] - 1))


def medians(values: Floats) -> Floats:
    """(n, q) -> (q,), without the NaN. On few rows it is much quicker than `np.nanmedian`."""
    ordered, columns = np.sort(values, axis=0), np.arange(values.shape[1])
    counts = (~np.isnan(values)).sum(axis=0)
    middle: Floats = (ordered[(counts - 1) // 2, columns] + ordered[counts // 2, columns]) / 2
    return middle
