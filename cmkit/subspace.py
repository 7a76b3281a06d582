"""Subspace geometry: Hankel matrices, their bases, and the angles between them.

`...` stands for any leading batch axes. T rows of q signals at depth L give a Hankel matrix
of d = qL rows and T - L + 1 columns. A basis is (..., d, r) with orthonormal columns; a subspace
of fewer than r dimensions has zero columns for the rest, so that one batch can mix ranks.
"""

from collections.abc import Sequence

import numpy as np

from cmkit.contracts.source import Floats

EPSILON = float(np.finfo(np.float64).eps)
TINY = float(np.finfo(np.float64).tiny)
MOST_SQUARINGS, LEFT_OVER, PRODUCTS = 40, 0.1, 10
"""Square until the other eigenvalues add up to a tenth of the first; each product then gains
a digit."""


def hankel(series: Floats, depth: int) -> Floats:
    """(..., T, q) -> (..., qL, T - L + 1), read-only. Column j is rows j to j + L - 1, in order.

    This is a view whenever each series is stored row after row.
    """
    *batch, length, signals = series.shape
    flat = series.reshape(*batch, length * signals)
    columns = np.lib.stride_tricks.sliding_window_view(flat, depth * signals, axis=-1)
    return columns[..., ::signals, :].mT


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


def leading_basis(windows: Floats, depth: int, rank: int) -> Floats:
    """(m, T, q) -> (m, qL, rank): as `hankel_basis`, but several times faster for a small rank.

    The span is right within 1e-6 rad wherever singular values `rank` and `rank + 1` differ by 1%.
    Directions are peeled one by one from the smaller Gram matrix. That squares the rounding
    error, so a nearly rank-deficient matrix gets an SVD after all.
    """
    tall = _is_tall(windows, depth)
    gram = _products(windows, windows, depth).copy() if tall else _outer(windows, depth)
    least = 1e-6 * _trace(gram) + TINY
    directions = np.empty((len(gram), gram.shape[1], rank))
    for index in range(rank):
        direction = directions[:, :, index] = _strongest(gram)
        image = np.vecdot(gram, direction[:, None])
        strength = np.maximum(np.vecdot(image, direction), least)
        if index + 1 < rank:
            gram -= np.einsum("mi,mj->mij", image, image / strength[:, None])
    deficient = strength <= least
    bases = _unit(_columns(windows, depth).mT @ directions) if tall else directions
    if deficient.any():
        bases[deficient] = hankel_basis(windows[deficient], depth, rank)
    return bases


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
    present = np.asarray(second.any(axis=-2))
    absent = np.broadcast_to(np.eye(width) * ~present[..., None], overlap.shape)
    sines = np.linalg.svdvals(np.concatenate([outside, absent], axis=-2))[..., ::-1]
    angles = np.arctan2(sines, np.linalg.svdvals(overlap))
    dimensions = np.maximum(np.sum(first.any(axis=-2), -1), np.sum(present, -1))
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


def weighted_chordal(first: Floats, second: Floats, depth: int) -> Floats:
    """Windows (m, T, q) twice -> (m,): the Frobenius norm of H1H1' - H2H2'. It needs no rank.

    With energies a and b of their singular directions, its square is
    sum(a²) + sum(b²) - 2 sum(ab cos²): twice the chordal distance when every energy is 1 or 0.
    Rounding leaves an error below 1e-7 of the larger matrix's norm.
    """
    if _is_tall(first, depth):
        pairs = ((first, first), (second, second), (first, second))
        own, other, shared = (_energy(_products(*pair, depth)) for pair in pairs)
        return np.sqrt(np.maximum(own + other - 2 * shared, 0))
    return np.sqrt(_energy(_outer(first, depth) - _outer(second, depth)))


def _is_tall(windows: Floats, depth: int) -> bool:
    _, length, signals = windows.shape
    return bool(signals * depth > length - depth + 1)


def _columns(series: Floats, depth: int) -> Floats:
    """H', as a copy: BLAS cannot read rows that overlap."""
    return np.ascontiguousarray(hankel(series, depth).mT)


def _outer(series: Floats, depth: int) -> Floats:
    """HH'."""
    columns = _columns(series, depth)
    return columns.mT @ columns


def _products(first: Floats, second: Floats, depth: int) -> Floats:
    """H1'H2, (m, k, k). Each entry sums `depth` products of rows along a diagonal, which takes
    about a quarter of the work of multiplying the Hankel matrices."""
    rows = first @ second.mT
    count, length, _ = rows.shape
    sums = _sliding_sums(rows.ravel(), depth, length + 1)
    side = length - depth + 1
    return np.ndarray((count, side, side), sums.dtype, sums, strides=rows.strides)


def _sliding_sums(flat: Floats, terms: int, step: int) -> Floats:
    """flat[i] + flat[i + step] + ... over that many terms, by doubling."""
    if terms == 1:
        return flat
    half, shift = _sliding_sums(flat, terms // 2, step), terms // 2 * step
    sums = half[:-shift] + half[shift:]
    return sums[:-step] + flat[(terms - 1) * step :] if terms % 2 else sums


def _strongest(gram: Floats) -> Floats:
    """(m, n, n) -> (m, n): the leading eigenvector. Squaring soon parts it from a near tie."""
    powers = gram / (np.sqrt(_energy(gram)) + TINY)[:, None, None]
    pending, power = np.arange(len(gram)), powers
    for _ in range(MOST_SQUARINGS):
        mixed = _trace(power) > 1 + LEFT_OVER
        if not mixed.all():
            powers[pending[~mixed]] = power[~mixed]
            pending, power = pending[mixed], power[mixed]
        if not len(pending):
            break
        power = power @ power
        power *= 1 / np.sqrt(_energy(power))[:, None, None]
    powers[pending] = power
    vector = powers[np.arange(len(gram)), :, np.einsum("mii->mi", powers).argmax(axis=1), None]
    for _ in range(PRODUCTS):
        vector = powers @ vector
    return _unit(vector)[..., 0]


def _unit(columns: Floats) -> Floats:
    lengths: Floats = np.sqrt(np.vecdot(columns.mT, columns.mT))
    return columns / (lengths[:, None] + TINY)


def _trace(square: Floats) -> Floats:
    total: Floats = np.einsum("mii->m", square)
    return total


def _energy(matrices: Floats) -> Floats:
    total: Floats = np.vecdot(matrices, matrices).sum(axis=1)
    return total
