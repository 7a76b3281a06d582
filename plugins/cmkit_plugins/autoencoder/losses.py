"""Principal-angle terms that can be differentiated everywhere.

The gradient of an SVD divides by the differences between singular values, so it is infinite on
a sinusoid or a flat window. These terms need no SVD: the chordal distance between two subspaces
is half the squared distance between their projectors, and a projector needs only an inverse.
"""

import torch
from torch import Tensor

SOFTNESS = 0.05
"""A direction with this share of a matrix's energy is half in its subspace."""
MOST_COLUMNS = 48
"""Evenly spaced Hankel columns that stand for all, so that long windows stay cheap."""


def spa_loss(windows: Tensor, rebuilt: Tensor, depth: int, softness: float = SOFTNESS) -> Tensor:
    """(m, T, q) twice -> the mean sum of squared sines between their Hankel subspaces."""
    step = -(-(windows.shape[1] - depth + 1) // MOST_COLUMNS)
    first, second = (
        _soft_basis(rows.unfold(1, depth, step).flatten(2), softness) for rows in (windows, rebuilt)
    )
    dimensions = (_overlap(first, first) + _overlap(second, second)) / 2
    return (dimensions - _overlap(first, second)).mean()


def mode_overlap(codes: Tensor) -> Tensor:
    """The paper's equation 11. Codes (modes, m, c) -> the mean squared cosine between the modes'
    code subspaces: 0 when all are at right angles, 1 when they coincide."""
    bases = _soft_basis(codes, SOFTNESS)
    overlaps = _overlap(bases[:, None], bases[None])
    sizes = (overlaps.diagonal() + 1e-12).sqrt()
    pairs = len(codes) * (len(codes) - 1) / 2
    return (overlaps / torch.outer(sizes, sizes)).triu(1).sum() / pairs


def _soft_basis(vectors: Tensor, softness: float) -> Tensor:
    """Rows (..., k, d) -> B of that shape, with B'B the projector onto their strong directions."""
    gram = vectors @ vectors.mT
    energy = gram.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]
    identity = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    lower = torch.linalg.cholesky(gram + softness * (energy + 1e-3) * identity)
    basis: Tensor = torch.linalg.solve_triangular(lower, vectors, upper=False)
    return basis


def _overlap(first: Tensor, second: Tensor) -> Tensor:
    """The sum of the squared cosines of the principal angles."""
    return (first @ second.mT).square().sum((-2, -1))
