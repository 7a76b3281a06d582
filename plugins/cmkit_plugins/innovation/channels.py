"""Linear filters that turn each signal into four channels, fitted to the Hankel covariance.

Whatever the context signals explain is taken out of every channel first.
"""

from collections.abc import Sequence
from itertools import pairwise, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmkit import Floats

VALUE, RELATION, INNOVATION, STEP = range(4)
"""The signal; what the others do not explain; what its own past does not; its change per row."""

FOLDS = 5
RIDGE = 1e-4
"""Noise added to every standardised signal, so that no relation is taken as exact."""
SHARED_LAGS = 2
"""Rows of one signal that explain another. A glitch spoils as many, and a part trims them."""
DEEP_GAIN = 2
"""A signal is predicted from more than its last row if that divides the error variance by this."""

Flags = NDArray[np.bool_]


class Channels(NamedTuple):
    """For Hankel columns of p = depth * q values, oldest row first."""

    weights: Floats
    """(4 q, p)"""
    offset: Floats
    """(4 q, 1)"""

    def __call__(self, series: Floats) -> Floats:
        """(n, q) -> (4 q, n - depth + 1)"""
        depth = self.weights.shape[1] // series.shape[1]
        return self.weights @ _hankel(series, depth).T - self.offset

    def gains(self) -> Floats:
        """(q, q): how far the level of each other signal (column) moves a relation (row)."""
        width = len(self.weights) // 4
        summed = self.weights.reshape(4, width, -1, width)[RELATION].sum(axis=1)
        gains: Floats = np.abs(summed) * (1 - np.eye(width))
        return gains


def fit_channels(
    runs: Sequence[Floats], depth: int, context: list[int], drifting: Flags
) -> tuple[Channels, Floats, Flags]:
    """-> the channels; their values (4 q, n) on all runs, each from a fit that did not see it;
    and which of those n are free of outliers."""
    # Single precision halves the memory. The sums of products are taken in double.
    columns = np.concatenate([_hankel(run.astype(np.float32), depth) for run in runs])
    usual = _usual(columns)
    mean = columns.mean(axis=0, where=usual[:, None], dtype=np.float64)
    folds = list(starmap(slice, pairwise(len(columns) * np.arange(FOLDS + 1) // FOLDS)))
    products = [(rows := columns[fold][usual[fold]] - mean).T @ rows for fold in folds]
    total, count = np.sum(products, axis=0), int(usual.sum())
    held_out: Floats = np.empty((4 * len(drifting), len(columns)), np.float32)
    for fold, product in zip(folds, products, strict=True):
        weights = _weights(total - product, count - int(usual[fold].sum()), context, drifting)
        held_out[:, fold] = weights @ (columns[fold] - mean).T
    weights = _weights(total, count, context, drifting)
    return Channels(weights, weights @ mean[:, None]), held_out, usual


def _hankel(series: Floats, depth: int) -> Floats:
    """(n, q) -> (n - depth + 1, depth * q)"""
    series, width = np.ascontiguousarray(series), series.shape[1]
    shape = (len(series) - depth + 1, depth * width)
    steps = (width * series.itemsize, series.itemsize)
    return np.ndarray(shape, series.dtype, series, 0, steps).copy()


def _usual(columns: Floats) -> Flags:
    """(n,): False for outliers, which lie a whole range outside the range of the rest."""
    low, high = np.quantile(columns[:: 1 + len(columns) // 4096], [0.05, 0.95], axis=0)
    inside = ((columns >= 2 * low - high) & (columns <= 2 * high - low)) | (high == low)
    usual: Flags = inside.all(axis=1)
    return usual if usual.mean() > 0.5 else np.ones_like(usual)


def _weights(products: Floats, count: int, context: list[int], drifting: Flags) -> Floats:
    """`products` (p, p) are summed over `count` Hankel columns."""
    covariance, size, width = products / count, len(products), len(drifting)
    depth, identity = size // width, np.eye(size)
    lags = identity.reshape(depth, width, size)

    given = lags[-SHARED_LAGS:, context].reshape(-1, size)
    noisy = covariance + RIDGE * identity
    explained = np.linalg.solve(given @ noisy @ given.T, given @ noisy).T @ given
    unexplained = (identity - explained) * ~np.isin(np.arange(size) % width, context)[:, None]
    covariance = unexplained @ covariance @ unexplained.T + RIDGE * identity

    near = min(depth, SHARED_LAGS) * width
    # With hardly more rows than weights, a plain regression would fit the noise.
    shrinkage = 0.1 * min(near / count, 1) ** 4
    shrunk = covariance[-near:, -near:] + shrinkage * np.eye(near)
    precision = np.linalg.inv(shrunk).astype(np.float64, copy=False)
    relation = np.zeros((width, size))
    relation[:, -near:] = np.einsum(
        "ja,ajp->jp", _own_inverse(precision, width), precision.reshape(-1, width, near)
    )
    innovation = np.einsum("ja,ajp->jp", _predictors(covariance, drifting), lags)
    step = lags[-1] - lags[-min(depth, 2)]
    weights: Floats = np.concatenate([lags[-1], relation, innovation, step]) @ unexplained
    weights[context] = lags[-1, context]
    return weights


def _predictors(covariance: Floats, drifting: Flags) -> Floats:
    """(q, depth): the weights on a signal's own rows that give its prediction error."""
    width = len(drifting)
    deep = _own_inverse(covariance, width)
    if deep.shape[1] == 1:
        return np.ones_like(deep)
    shallow = np.zeros_like(deep)
    shallow[:, -2:] = _own_inverse(covariance[-2 * width :, -2 * width :], width)
    # Learning has not seen where a drifting signal settles, so it is judged by its changes.
    shallow[drifting, -2] = -shallow[drifting, -1]
    # The last weight is one over the error's variance.
    use_deep = (deep[:, -1] > DEEP_GAIN * shallow[:, -1]) & ~drifting
    chosen = np.where(use_deep[:, None], deep, shallow)
    return chosen / chosen[:, -1:]


def _own_inverse(matrix: Floats, width: int) -> Floats:
    """(q, lags): the last row of the inverse of each signal's own block."""
    blocks = np.einsum("ajbj->jab", matrix.reshape(2 * (len(matrix) // width, width)))
    return np.linalg.inv(blocks)[:, -1]
