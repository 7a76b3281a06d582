"""A memory of stretches of all signals together. Shapes: m stretches, q signals."""

from collections.abc import Callable

import numpy as np

from cmkit import Floats

STEP = 4
"""Rows from one remembered stretch to the next."""
EXAMPLES = 512
"""Stretches remembered."""
USUAL_EXAMPLES = 1024
"""About how many stretches the usual distance is averaged over."""
POINTS = 8
"""Numbers that describe one signal in one stretch."""
RESOLUTION = 2.0**-12


def rounded(values: Floats) -> Floats:
    """Products of these add up exactly, so BLAS finds the same neighbour in any size of batch."""
    return np.rint(values / RESOLUTION) * RESOLUTION


def outline(stretches: Floats) -> Floats:
    """(m, q, rows) -> (m, q, POINTS): the mean of each part."""
    parts = stretches.reshape(*stretches.shape[:2], POINTS, -1)
    means: Floats = parts.sum(axis=-1) / parts.shape[-1]
    return means


def distribution(stretches: Floats) -> Floats:
    """(m, q, rows) -> (m, q, POINTS): quantiles, from the least value to the most."""
    ranks = np.rint(np.arange(POINTS) * (stretches.shape[-1] - 1) / (POINTS - 1)).astype(int)
    return np.sort(stretches)[..., ranks]


class Patterns:
    """Stretches of `length` rows, as `describe` sees them, and how far apart they usually are."""

    def __init__(self, length: int, describe: Callable[[Floats], Floats], signals: int) -> None:
        self.length, self._describe = length, describe
        self.usual = np.zeros((2, signals))
        """Fading sums of squared distances, and of their number."""
        self._examples = np.empty((0, signals, POINTS))
        self._power = np.empty((0, signals))
        self._overlapping = length // STEP

    def strangeness(self, stretches: Floats, floor: Floats) -> tuple[Floats, Floats]:
        """-> (m, q): the distance to the nearest example, in usual distances, and where that ends.

        The first is 1 where it cannot be told yet. `floor` (q,) is the least usual distance.
        """
        distance, nearest = self._nearest(stretches)
        ratio = distance / self._usual_distance(floor)
        return np.where(np.isnan(ratio), 1.0, ratio), nearest[..., -1]

    def measure(self, stretches: Floats, floor: Floats) -> None:
        """Count these stretches in the usual distance."""
        if len(self._examples) < 2 * self._overlapping:
            return  # among so few examples every stretch is far from all others
        # The cap keeps one wild value from making all later ones look usual.
        distance, cap = self._nearest(stretches)[0], 10 * self._usual_distance(floor)
        distance = np.where(distance > cap, cap, distance)
        sums = np.nansum(distance**2, axis=0), (~np.isnan(distance)).sum(axis=0)
        self.usual = self.usual * (1 - len(stretches) / USUAL_EXAMPLES) + sums

    def remember(self, stretches: Floats) -> None:
        points, known = self._points(stretches)
        points = points[known.any(axis=1)]
        self._examples = np.concatenate([self._examples, points])[-EXAMPLES:]
        self._power = np.concatenate([self._power, (points**2).sum(axis=-1)])[-EXAMPLES:]

    def _usual_distance(self, floor: Floats) -> Floats:
        squares, count = self.usual
        distance: Floats = np.sqrt(squares / np.where(count > 0, count, np.nan)) + floor
        return distance

    def _points(self, stretches: Floats) -> tuple[Floats, Floats]:
        """-> the descriptions, zero for a signal with a missing value, and (m, q) 1 for others."""
        points = rounded(self._describe(stretches[..., -self.length :]))
        missing = np.isnan(points.sum(axis=-1))
        points[missing] = 0
        return points, 1.0 - missing

    def _nearest(self, stretches: Floats) -> tuple[Floats, Floats]:
        points, known = self._points(stretches)
        # A stretch is no evidence that the stretches which share its rows are normal.
        count = len(self._examples) - self._overlapping
        if count <= 0:
            return np.full(known.shape, np.nan), points
        examples = self._examples[:count]
        products = points.reshape(len(points), -1) @ examples.reshape(count, -1).T
        nearest = examples[(known @ self._power[:count].T - 2 * products).argmin(axis=1)]
        distance = np.sqrt(((points - nearest) ** 2).sum(axis=-1) / POINTS)
        return np.where(known, distance, np.nan), nearest
