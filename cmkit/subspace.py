"""Subspace geometry: Hankel matrices, their bases, and the angles between them.

Every function takes any leading batch axes. T rows of q signals at depth L give a Hankel matrix
of d = qL rows and T - L + 1 columns. A basis is (..., d, r) with orthonormal columns; a subspace
of fewer than r dimensions has zero columns for the rest, so that one batch can mix ranks.
"""

import numpy as np

from cmkit.contracts.source import Floats

EPSILON = float(np.finfo(np.float64).eps)


def hankel(series: Floats, depth: int) -> Floats:
    """(..., T, q) -> (..., qL, T - L + 1), read-only. Column j is rows j to j + L - 1, in order.

    This is a view whenever each series is stored row after row.
    """
    *batch, length, signals = series.shape
    flat = series.reshape(*batch, length * signals)
    columns = np.lib.stride_tricks.sliding_window_view(flat, depth * signals, axis=-1)
    return columns[..., ::signals, :].mT


def hankel_covariance(series: Floats, depth: int) -> Floats:
    """(..., T, q) -> (..., qL, qL): the mean outer product of the columns, not centred."""
    columns = np.ascontiguousarray(hankel(series, depth).mT)  # BLAS cannot read overlapping rows
    return columns.mT @ columns / columns.shape[-2]


def spectrum(covariance: Floats) -> tuple[Floats, Floats]:
    """(..., d, d) -> variances (..., d), largest first and never negative, and their directions."""
    variances, directions = np.linalg.eigh(covariance)
    return np.maximum(variances[..., ::-1], 0), directions[..., ::-1]


def basis(matrix: Floats, rank: int | None = None) -> Floats:
    """(..., d, k) -> (..., d, r): the `rank` strongest directions of the columns, or all."""
    directions, strengths, _ = np.linalg.svd(matrix, full_matrices=False)
    present = strengths > strengths[..., :1] * EPSILON * max(matrix.shape[-2:])
    kept: Floats = (directions * present[..., None, :])[..., :rank]
    return kept


def hankel_basis(series: Floats, depth: int, rank: int | None = None) -> Floats:
    """(..., T, q) -> (..., qL, r): for a linear plant, its observability subspace."""
    return basis(hankel(series, depth), rank)


def principal_angles(first: Floats, second: Floats) -> Floats:
    """Bases (..., d, r) and (..., d, s) -> (..., max(r, s)) radians, smallest first.

    A dimension that only one subspace has is at a right angle; one that neither has is NaN.
    Cosines alone lose every angle below 1e-8, so the sines are found too (Bjorck and Golub, 1973).
    """
    if first.shape[-1] > second.shape[-1]:
        first, second = second, first
    width = second.shape[-1]
    first = np.pad(first, [(0, 0)] * (first.ndim - 1) + [(0, width - first.shape[-1])])
    overlap = first.mT @ second
    outside = second - first @ overlap
    # A zero column would read as a sine of 0. A row of its own turns that into 1.
    absent = np.broadcast_to(np.eye(width) * ~second.any(axis=-2)[..., None], overlap.shape)
    sines = np.linalg.svdvals(np.concatenate([outside, absent], axis=-2))[..., ::-1]
    angles = np.arctan2(sines, np.linalg.svdvals(overlap))
    dimensions = np.maximum(first.any(axis=-2).sum(axis=-1), second.any(axis=-2).sum(axis=-1))
    return np.where(np.arange(width) < dimensions[..., None], angles, np.nan)


def smallest_angle(angles: Floats) -> Floats:
    """(..., r) -> (...) radians: 0 as soon as the subspaces share one direction."""
    return np.nan_to_num(angles[..., 0])


def gap(angles: Floats) -> Floats:
    """(..., r) -> (...): the largest angle's sine; 0 is the same behaviour, 1 wholly different."""
    sine: Floats = np.sin(np.nan_to_num(angles).max(axis=-1))
    return sine


def chordal(angles: Floats) -> Floats:
    """(..., r) -> (...): the sum of the squared sines, from 0 to r."""
    total: Floats = np.nansum(np.sin(angles) ** 2, axis=-1)
    return total
