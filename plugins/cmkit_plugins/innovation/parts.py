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
        return _summarise(_slide(channels, 0, (1, 0), (count, hop), (self.rows, 1)))

    def of_windows(self, channels: Floats, count: int, stride: int) -> tuple[Floats, int]:
        """For the last `count` windows -> (2, 4, q, m), and how far apart a window's parts are."""
        first = channels.shape[1] - (count - 1) * stride - self.number * self.rows
        if stride == 1 and count > self.rows:
            # Each part belongs to several windows, and is summarised only once.
            return self.every(channels[:, first:], 1), self.rows
        axes = (self.number, self.rows), (count, stride), (self.rows, 1)
        return _summarise(_slide(channels, first, *axes)), count

    def by_window(self, features: Floats, apart: int) -> Floats:
        """(..., m) -> (..., parts, windows), as a view."""
        count = features.shape[-1] - (self.number - 1) * apart
        return _slide(features, 0, (self.number, apart), (count, 1))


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


def _slide(values: Floats, first: int, *axes: tuple[int, int]) -> Floats:
    """A view in which the last axis, from `first` on, becomes `axes` of (count, step)."""
    values, size = np.ascontiguousarray(values), values.itemsize
    shape = (*values.shape[:-1], *[count for count, _ in axes])
    strides = (*values.strides[:-1], *[step * size for _, step in axes])
    return np.ndarray(shape, values.dtype, values, first * size, strides)


def _summarise(parts: Floats) -> Floats:
    """(4 q, k, m, rows) -> (2, 4, q, k m)"""
    channels, number, count, rows = parts.shape
    summary = np.empty((2, 4, channels // 4, number, count))
    step = max(1, _VALUES_AT_ONCE * count // parts.size)
    for start in range(0, count, step):
        ordered = parts[:, :, start : start + step].copy()
        ordered.sort()
        both = _weights(rows) @ ordered.reshape(4, -1, rows).mT
        summary[..., start : start + step] = both.swapaxes(0, 1).reshape(*summary.shape[:4], -1)
    return summary.reshape(2, 4, -1, number * count)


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
