"""Subspace geometry: Hankel matrices, their bases, and the angles between them.

Every function takes any leading batch axes. T rows of q signals at depth L give a Hankel matrix
of d = qL rows and T - L + 1 columns. A basis is (..., d, r) with orthonormal columns; a subspace
of fewer than r dimensions has zero columns for the rest, so that one batch can mix ranks.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from cmkit.contracts.source import Floats

EPSILON = float(np.finfo(np.float64).eps)
TINY = float(np.finfo(np.float64).tiny)
SETTLED = 1e-7
"""Radians that a subspace may still move in its last step."""
MOST_STEPS = 40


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


def sample_windows(runs: Sequence[Floats], length: int, most: int, seed: int) -> Floats:
    """Runs (n, q) -> (m, length, q): every window in time order, or `most` drawn at random."""
    ends = np.cumsum([len(run) for run in runs])
    starts = np.concatenate(
        [np.arange(end - len(run), end - length + 1) for run, end in zip(runs, ends, strict=True)]
    )
    if len(starts) > most:
        starts = np.sort(np.random.default_rng(seed).choice(starts, most, replace=False))
    windows: Floats = np.concatenate(runs)[starts[:, None] + np.arange(length)]
    return windows


def split(windows: Floats, span: int) -> Floats:
    """(m, T, q) -> (m, pieces, span * q). The last piece overlaps if `span` does not divide T."""
    count, length, signals = windows.shape
    if length % span:
        windows = np.concatenate([windows[:, : length - length % span], windows[:, -span:]], axis=1)
    return windows.reshape(count, windows.shape[1] // span, span * signals)


def join(pieces: Floats, length: int, span: int) -> Floats:
    """Undo `split`: (m, pieces, span * q) -> (m, length, q)."""
    count, number, width = pieces.shape
    rows = pieces.reshape(count, number * span, width // span)
    if rest := length % span:
        return np.concatenate([rows[:, : length - rest], rows[:, -rest:]], axis=1)
    return rows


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


def leading_basis(matrix: Floats, rank: int) -> Floats:
    """(m, d, k) -> (m, d, rank): what `basis` spans, within 1e-6 rad, but faster for a small rank.

    Subspace iteration settles in a few steps where the singular values drop after `rank`. Each
    matrix stops by itself, and one that is nearly rank-deficient or does not settle gets an SVD.
    """
    tall = matrix.shape[1] > matrix.shape[2]
    gram = matrix.mT @ matrix if tall else matrix @ matrix.mT
    gram /= np.einsum("mii->m", gram)[:, None, None] + TINY
    power = gram @ gram
    found = np.zeros((len(gram), rank, gram.shape[1]))
    rows = _orthonormal(_generic_rows(rank, gram.shape[1]) @ power @ power)
    pending, settled = np.arange(len(gram)), np.zeros(len(gram), dtype=bool)
    for _ in range(MOST_STEPS):
        grown = rows @ power
        before, rows = rows, _orthonormal(grown @ power)
        moved = rows - rows @ before.mT @ before
        done = _energy(moved) < SETTLED**2
        if done.any():
            found[pending[done]] = rows[done]
            # Squaring buries a direction this weak in rounding error.
            settled[pending[done]] = np.vecdot(grown, rows)[done].min(axis=1) > 1e-9
            pending, rows, power = pending[~done], rows[~done], power[~done]
        if not len(pending):
            break
    bases = (_orthonormal(found @ matrix.mT) if tall else found).mT
    bases[~settled] = basis(matrix[~settled], rank)
    return bases


@cache
def _generic_rows(count: int, length: int) -> Floats:
    return np.random.default_rng(0).normal(size=(count, length))


def _orthonormal(rows: Floats) -> Floats:
    """Gram-Schmidt on (m, r, n), in place: LAPACK's overhead per matrix would cost more."""
    for index in range(rows.shape[1]):
        row, later = rows[:, index : index + 1], rows[:, index + 1 :]
        row /= np.sqrt(np.vecdot(row, row))[..., None] + TINY
        later -= np.vecdot(later, row)[..., None] * row
    return rows


def _energy(matrix: Floats) -> Floats:
    flat = matrix.reshape(*matrix.shape[:-2], matrix.shape[-2] * matrix.shape[-1])
    total: Floats = np.vecdot(flat, flat)
    return total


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


def weighted_angle(first: Floats, second: Floats, anchor: float = 0) -> Floats:
    """Matrices (..., d, k) -> (...) radians between their covariances, which needs no rank.

    The cosine is the sum of the squared cosines between all their singular directions, each
    weighted by the energy of both. For r equally strong directions it is 1 - chordal / r.
    Both get one more direction, the same, of energy `anchor`. Beside it weak matrices are alike
    and amplitude counts; without it only shape does.
    """
    if first.shape[-2] > first.shape[-1]:
        own, other = first.mT @ first, second.mT @ second
        shared = _energy(first.mT @ second)
    else:
        own, other = first @ first.mT, second @ second.mT
        shared = np.vecdot(own, other).sum(axis=-1)
    extra = anchor**2 + TINY
    cosine = (shared + extra) / (np.sqrt(_energy(own) + extra) * np.sqrt(_energy(other) + extra))
    angle: Floats = np.arccos(np.minimum(cosine, 1))
    return angle
