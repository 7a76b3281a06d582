"""A signature says how a stretch of data differs from healthy data, whatever the severity.

In coordinates where healthy Hankel columns have unit variance, a fault moves their mean and adds
or removes energy in some directions. The signature is that subspace, with each direction weighted
by the logarithm of its energy. Severity mostly scales it, so signatures are compared by angle.
Shapes: q signals, d = q * depth directions. A signature is a symmetric (d + 1, d + 1) matrix.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.subspace import hankel, principal_angles, spectrum

NOISE_FLOOR = 1e-3
"""Added to each healthy variance: near-exact relations break on a mere change of rounding."""
QUIETEST = 1e-2
"""A direction that falls silent counts as this share of its healthy energy."""
CHUNK = 4096
"""Hankel columns copied at a time."""


class Signature(NamedTuple):
    matrix: Floats
    """Of unit norm, or all zero if the stretch cannot be told from healthy data."""
    breadth: float
    """How far the typical direction has moved. Zero unless most directions have."""


class Healthiness(NamedTuple):
    """The coordinates in which healthy Hankel columns have zero mean and unit variance."""

    depth: int
    mean: Floats
    whitener: Floats

    @classmethod
    def fit(cls, runs: Sequence[Floats], depth: int) -> Self:
        mean, covariance = moments(runs, depth)
        variances, directions = spectrum(covariance)
        # The symmetric root keeps each axis tied to its signal, so that assets can be compared.
        return cls(depth, mean, directions / np.sqrt(variances + NOISE_FLOOR) @ directions.T)

    def signature(self, stretch: Floats) -> Signature:
        """stretch: (n, q), with n at least the depth."""
        mean, covariance = moments([stretch], self.depth)
        size, columns = len(mean), len(stretch) - self.depth + 1
        floored = covariance + NOISE_FLOOR * np.eye(size)
        energies, directions = spectrum(self.whitener @ floored @ self.whitener)

        # So few columns scatter healthy energies between these bounds (Marchenko and Pastur).
        scatter = np.sqrt(size / columns)
        least, most = max(0, 1 - scatter) ** 2, (1 + scatter) ** 2
        weights = np.log((energies + QUIETEST) / (np.clip(energies, least, most) + QUIETEST))

        shift = self.whitener @ (mean - self.mean)
        level = _unit(np.arcsinh(shift)) * np.log(max(1, (1 + shift @ shift) / most))

        # A gain common to all directions is mostly severity, so it counts as one direction only.
        common = weights.mean()
        matrix = np.empty((size + 1, size + 1))
        matrix[:-1, :-1] = directions * (weights - common) @ directions.T
        matrix[-1, :-1] = matrix[:-1, -1] = level / np.sqrt(2)
        matrix[-1, -1] = common
        return Signature(_unit(matrix), float(np.median(np.abs(weights - np.median(weights)))))


def moments(runs: Sequence[Floats], depth: int) -> tuple[Floats, Floats]:
    """The mean (d,) and covariance (d, d) of the Hankel columns of all runs."""
    origin = runs[0].mean(axis=0)  # a large shift would otherwise swamp the covariance
    size = len(origin) * depth
    count, total, products = 0, np.zeros(size), np.zeros((size, size))
    for run in runs:
        for start in range(0, len(run) - depth + 1, CHUNK):
            piece = run[start : start + CHUNK + depth - 1] - origin
            columns = np.ascontiguousarray(hankel(piece, depth).T)
            count += len(columns)
            total += columns.sum(axis=0)
            products += columns.T @ columns
    mean = total / count
    return mean + np.tile(origin, depth), products / count - np.outer(mean, mean)


def distance(cosines: Floats, breadth: Floats | float) -> Floats:
    """From 0 to 1: the share of a signature that another leaves unexplained.

    Faults that disturb most directions, as in a vibration spectrum, all look partly alike, so the
    same share counts for more among them.
    """
    sines = np.sqrt(1 - np.clip(cosines, 0, 1) ** 2)
    return np.minimum(1, sines * np.maximum(1, breadth))


def angles_between(first: Floats, second: Floats, rank: int = 3) -> Floats:
    """The principal angles, in degrees, between the strongest directions of two signatures."""
    return np.degrees(principal_angles(_strongest(first, rank), _strongest(second, rank)))


def _strongest(signature: Floats, rank: int) -> Floats:
    weights, directions = np.linalg.eigh(signature)
    return directions[:, np.argsort(-np.abs(weights))[:rank]]


def _unit(array: Floats) -> Floats:
    return array / (np.linalg.norm(array) or 1)
