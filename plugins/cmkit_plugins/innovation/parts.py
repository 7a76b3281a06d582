"""A window is cut into parts, and each part of each channel gives a level and a spread."""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from cmkit import Floats, Shape

from .channels import INNOVATION, SHARED_LAGS

LEVEL, SPREAD = range(2)
PART_ROWS, SPREAD_PARTS, MOST_PARTS = 16, 4, 6
_VALUES_AT_ONCE = 2**16


class Parts(NamedTuple):
    number: int
    rows: int

    @classmethod
    def of(cls, shape: Shape) -> Self:
        rows = shape.window - shape.depth + 1
        number = min(max(rows // PART_ROWS, SPREAD_PARTS), MOST_PARTS, max(rows // 6, 1))
        return cls(number, rows // number)

    def every(self, channels: Floats, hop: int) -> Floats:
        """(4 q, n) -> (2, 4, q, m), for the parts that begin every `hop` rows."""
        count = (channels.shape[1] - self.rows) // hop + 1
        return self._summarise(channels, 1, count, hop)

    def of_windows(self, channels: Floats, count: int, stride: int) -> Floats:
        """(4 q, n) -> (2, 4, q, m): the first part of `count` windows, then the second, and on."""
        return self._summarise(channels, self.number, count, stride)

    def by_window(self, features: Floats, apart: int) -> Floats:
        """(..., m) -> (..., parts, windows), as a view."""
        features, size = np.ascontiguousarray(features), features.itemsize
        shape = *features.shape[:-1], self.number, features.shape[-1] - (self.number - 1) * apart
        strides = *features.strides[:-1], apart * size, size
        return np.ndarray(shape, features.dtype, features, 0, strides)

    def _summarise(self, channels: Floats, number: int, count: int, hop: int) -> Floats:
        """For `count` sets, `hop` rows apart, of `number` parts each -> (2, 4, q, number count)"""
        channels, size, rows = np.ascontiguousarray(channels), channels.itemsize, self.rows
        shape = len(channels), number, count, rows
        strides = channels.strides[0], rows * size, hop * size, size
        parts = np.ndarray(shape, channels.dtype, channels, 0, strides)
        summary = np.empty((2, 4, len(channels) // 4, number, count))
        step = max(1, _VALUES_AT_ONCE * count // parts.size)
        for start in range(0, count, step):
            ordered = parts[:, :, start : start + step].copy()
            ordered.sort()
            both = _weights(rows) @ ordered.reshape(4, -1, rows).mT
            summary[..., start : start + step] = both.swapaxes(0, 1).reshape(*summary.shape[:4], -1)
        return summary.reshape(2, 4, -1, number * count)


def lasting_level(deviations: Floats, scatter: Floats) -> Floats:
    """(..., parts, m) -> (..., m): the mean deviation, unless the parts disagree beyond chance."""
    span = deviations.max(axis=-2) - deviations.min(axis=-2)
    mean = np.abs(deviations.sum(axis=-2)) / deviations.shape[-2]
    level: Floats = mean - np.maximum(span - 4 * scatter, 0)
    return level


def lasting_spread(deviations: Floats) -> Floats:
    """(..., parts, m) -> (..., m): how far the latest parts all deviate the same way."""
    latest = deviations[..., -SPREAD_PARTS:, :]
    # By chance, a log spread falls further than it rises.
    least: Floats = np.maximum(latest.min(axis=-2), -0.8 * latest.max(axis=-2))
    return least


@cache
def _weights(rows: int) -> Floats:
    """(4, 2, rows): on sorted values, these estimate a normal sample's mean and deviation.

    They leave out the extremes, so that a glitch or a held sample changes nothing.
    """
    trim = min(SHARED_LAGS, rows // 3)
    kept = np.zeros(rows)
    kept[trim : rows - trim] = 1
    normal = kept * [NormalDist().inv_cdf((rank + 0.5) / rows) for rank in range(rows)]
    weights = np.tile([kept / kept.sum(), normal / (normal @ normal or 1)], (4, 1, 1))
    # A step in a signal is a single large innovation, which must count.
    weights[INNOVATION, LEVEL] = 1 / rows
    return weights
