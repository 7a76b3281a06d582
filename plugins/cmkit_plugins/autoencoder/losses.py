"""Principal-angle terms that can be differentiated everywhere.

The gradient of an SVD divides by the differences between singular values, so it is infinite on
a sinusoid or a flat window. A subspace depends only on the differences across its rank, and those
are softened here. The chordal distance needs no SVD: it is half the squared distance between two
projectors, and a projector needs only an inverse.
"""

import torch
from torch import Tensor

SOFTNESS = 0.05
"""A direction with this share of a matrix's energy is half in its subspace."""
NEAR_TIE = 1e-3
"""Two directions whose energies differ by this share of the whole count as tied."""
MOST_COLUMNS = 24
"""Evenly spaced Hankel columns that stand for all, so that long windows stay cheap."""


def smallest_angle(windows: Tensor, rebuilt: Tensor, depth: int, rank: int) -> Tensor:
    """The paper's SPA loss. (m, T, q) twice -> the mean smallest principal angle, in radians,
    between the strongest `rank` directions of their Hankel matrices."""
    bases = (_leading_basis(_columns(rows, depth), rank) for rows in (windows, rebuilt))
    return _sines(*bases)[..., -1].clamp(max=1 - 1e-6).asin().mean()


def chordal(windows: Tensor, rebuilt: Tensor, depth: int, softness: float = SOFTNESS) -> Tensor:
    """(m, T, q) twice -> the mean sum of squared sines between their Hankel subspaces."""
    first, second = (_soft_basis(_columns(rows, depth), softness) for rows in (windows, rebuilt))
    dimensions = (_overlap(first, first) + _overlap(second, second)) / 2
    return (dimensions - _overlap(first, second)).mean()


def mode_gap(codes: Tensor, rank: int) -> Tensor:
    """The paper's equation 11. Codes (modes, m, c) -> the mean gap between each two modes' code
    subspaces: 0 when they coincide, 1 when one has a direction at right angles to the other."""
    bases = _leading_basis(codes, rank)
    first, second = torch.triu_indices(len(codes), len(codes), 1)
    return _sines(bases[first], bases[second])[..., 0].mean()


def mode_overlap(codes: Tensor) -> Tensor:
    """Codes (modes, m, c) -> the mean squared cosine between each two modes' code subspaces:
    0 when all are at right angles, 1 when they coincide."""
    bases = _soft_basis(codes, SOFTNESS)
    overlaps = _overlap(bases[:, None], bases[None])
    sizes = (overlaps.diagonal() + 1e-12).sqrt()
    pairs = len(codes) * (len(codes) - 1) / 2
    return (overlaps / torch.outer(sizes, sizes)).triu(1).sum() / pairs


def _columns(windows: Tensor, depth: int) -> Tensor:
    """(m, T, q) -> (m, k, q * depth): Hankel columns, as rows."""
    step = -(-(windows.shape[1] - depth + 1) // MOST_COLUMNS)
    return windows.unfold(1, depth, step).flatten(2)


def _leading_basis(vectors: Tensor, rank: int) -> Tensor:
    """Rows (..., k, d) -> (..., r, d): an orthonormal basis of their strongest directions."""
    rank = max(1, min(rank, vectors.shape[-2], vectors.shape[-1] - 1))
    gram = vectors @ vectors.mT
    energies, axes = torch.linalg.eigh(gram.detach())
    strong, weak = axes[..., -rank:], axes[..., :-rank]
    # First-order perturbation: zero in value, with the gradient of the eigenvectors.
    apart = energies[..., None, -rank:] - energies[..., :-rank, None]
    tie = NEAR_TIE * (energies.sum(-1)[..., None, None] + 1e-3)
    turn = weak.mT @ (gram - gram.detach()) @ strong * apart / (apart**2 + tie**2)
    return _soft_basis((strong + weak @ turn).mT @ vectors, 1e-6)


def _sines(first: Tensor, second: Tensor) -> Tensor:
    """Bases (..., r, d) twice -> (..., r): the sines of the principal angles, largest first."""
    # A direction that `second` lacks is then at a right angle, rather than at none.
    sines: Tensor = torch.linalg.svdvals(first - first @ second.mT @ second)
    return sines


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
