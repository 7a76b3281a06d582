"""A signature says how a stretch of data differs from healthy data, whatever the severity.

In coordinates where healthy Hankel columns have unit variance, a fault moves their mean and adds
or removes energy in some directions. The signature is that subspace, with each direction weighted
by the logarithm of its energy. Severity mostly scales it, so signatures are compared by angle.
Shapes: q signals, d = q * depth directions. A signature is a symmetric (d + 1, d + 1) matrix.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cmkit.contracts.source import Floats
from cmkit.subspace import hankel, principal_angles, spectrum

Stored = NDArray[np.float32]
"""Signatures as a library keeps them."""

NOISE_FLOOR = 1e-3
"""Added to each healthy variance: near-exact relations break on a mere change of rounding."""
QUIETEST = 1e-2
"""A direction that falls silent counts as this share of its healthy energy."""
BRIEF = 32
"""Rows within which a change is no drift."""
CHANCE = 3
"""Standard deviations that healthy data reaches now and then."""
IMPULSE_ROWS = 1024
"""Fewer rows do not show the shape of a distribution."""
NORMAL_MEDIAN = 0.6745
"""The median absolute deviation of a normal distribution, in standard deviations."""
IMPULSE_KNEE, IMPULSE_WEIGHT = 0.2, 0.6
"""Whether a fault knocks says more than how hard, so impulsiveness is compressed past the knee."""
REMAINDER = 0.3
"""With less than this share of its norm left on the remaining signals, a signature is noise."""


class Signature(NamedTuple):
    matrix: Floats
    """Of unit norm, or all zero if the stretch cannot be told from healthy data."""
    strictness: float
    """From 1 up: what its distances are multiplied by."""
    impulsiveness: float
    """0 for normal noise, and more for knocks, which no covariance shows. NaN: not measured."""

    def distance_to(self, other: "Signature") -> float:
        cosine = np.asarray(np.vdot(self.matrix, other.matrix), np.float64)
        strictness = np.minimum(self.strictness, other.strictness)
        return float(distance(cosine, strictness, self.impulsiveness - other.impulsiveness))


class Reference(NamedTuple):
    """Healthy Hankel columns: their mean (d,), and the matrix (d, d) that whitens them."""

    depth: int
    mean: Floats
    whitener: Floats
    steadiness: Floats
    """(q,), up to 1: low for a signal that drifts when healthy, and so says little of a fault."""

    @classmethod
    def fit(cls, runs: Sequence[Floats], depth: int) -> Self:
        """runs: (n, q) each, at least `depth` long."""
        mean, covariance = moments(runs, depth)
        rows = np.concatenate(runs)
        rows = rows @ _whitener(moments([rows], 1)[1])
        parts = np.array_split(rows, max(1, len(rows) // BRIEF))
        within = np.mean([part.var(axis=0) for part in parts], axis=0)
        steadiness = np.sqrt((within + QUIETEST) / (rows.var(axis=0) + QUIETEST))
        return cls(depth, mean, _whitener(covariance), steadiness)

    def of_signals(self, columns: Sequence[int]) -> "Reference":
        """What `fit` gives for these signals alone."""
        places = self._places(columns)
        root = np.linalg.inv(self.whitener)[places]
        covariance = root @ root.T - NOISE_FLOOR * np.eye(len(places))
        steadiness = self.steadiness[list(columns)]
        return Reference(self.depth, self.mean[places], _whitener(covariance), steadiness)

    def projection(self, columns: Sequence[int]) -> Floats:
        """(d' + 1, d + 1): takes signatures to those of `of_signals(columns)`, in `projected`.

        Whitening mixes the signals, so it is not enough to leave out the others' directions.
        """
        fewer = self.of_signals(columns)
        matrix = np.zeros((len(fewer.mean) + 1, len(self.mean) + 1))
        matrix[:-1, :-1] = fewer.whitener @ np.linalg.inv(self.whitener)[self._places(columns)]
        matrix[-1, -1] = 1
        return fewer._trust[:, None] * matrix / self._trust

    def _places(self, columns: Sequence[int]) -> NDArray[np.int64]:
        return np.arange(len(self.mean)).reshape(self.depth, -1)[:, columns].ravel()

    @property
    def _trust(self) -> Floats:
        return np.append(np.tile(self.steadiness, self.depth), 1)

    def signature(self, stretch: Floats) -> Signature:
        """stretch: (n, q), with n at least the depth."""
        mean, covariance = moments([stretch], self.depth)
        size, columns = len(mean), len(stretch) - self.depth + 1
        whitened = self.whitener @ (covariance + NOISE_FLOOR * np.eye(size)) @ self.whitener
        energies, directions = spectrum(whitened)

        # So few columns scatter healthy energies between these bounds (Marchenko and Pastur).
        scatter = np.sqrt(size / columns)
        least, most = max(0, 1 - scatter) ** 2, (1 + scatter) ** 2
        weights = np.log((energies + QUIETEST) / (np.clip(energies, least, most) + QUIETEST))
        # The lower bound is often 0, but a whole signal that goes quiet can still be seen.
        loudness = whitened.diagonal().reshape(self.depth, -1).mean(axis=0).clip(0)
        quiet = np.minimum(0, np.log(loudness + QUIETEST) + CHANCE * np.sqrt(2 / columns))
        energy = directions * weights @ directions.T + np.diag(np.tile(quiet, self.depth))

        shift = self.whitener @ (mean - self.mean)
        level = _unit(np.arcsinh(shift / CHANCE)) * np.log(max(1, (1 + shift @ shift) / most))

        # A gain common to all directions is mostly severity, so it counts as one direction only.
        common = energy.trace() / size
        matrix = np.empty((size + 1, size + 1))
        matrix[:-1, :-1] = energy - common * np.eye(size)
        matrix[-1, :-1] = matrix[:-1, -1] = level / np.sqrt(2)
        matrix[-1, -1] = common
        matrix *= np.outer(self._trust, self._trust)

        # A well-measured signature must match more closely. So must one that reshapes a whole
        # spectrum, as bearing faults do, since all of those look partly alike.
        precision, breadth = max(0, 1 - scatter), weights.std()
        strictness = 1 + 0.55 * precision * max(0.8, breadth)
        return Signature(_unit(matrix), strictness, _impulsiveness(stretch, loudness))


def moments(runs: Sequence[Floats], depth: int) -> tuple[Floats, Floats]:
    """The mean (d,) and covariance (d, d) of the Hankel columns of all runs."""
    origin = runs[0].mean(axis=0)  # a large shift would otherwise swamp the covariance
    width, lags = len(origin), np.arange(depth)
    count, total, products = 0, np.zeros(width * depth), np.zeros((width * depth,) * 2)
    for run in runs:
        # With zeros around the run the products depend on the lag alone, which is `depth` times
        # less work. The columns that reach into those zeros are then taken out again.
        rows, zeros = run - origin, np.zeros((depth, width))
        lagged = np.array([rows[: len(rows) - lag].T @ rows[lag:] for lag in lags])
        blocks = np.concatenate([lagged[:0:-1].mT, lagged])[lags - lags[:, None] + depth - 1]
        ends = np.concatenate([rows[len(rows) - depth + 1 :], zeros, rows[: depth - 1]])
        partial = np.ascontiguousarray(hankel(ends, depth))
        count += len(rows) - depth + 1
        total += np.tile(rows.sum(axis=0), depth) - partial.sum(axis=1)
        products += blocks.swapaxes(1, 2).reshape(products.shape) - partial @ partial.T
    mean = total / count
    return mean + np.tile(origin, depth), products / count - np.outer(mean, mean)


def distance(cosines: Floats, strictness: Floats, impulse_gap: float) -> Floats:
    """The share of one signature that another leaves unexplained: 1 or more if nothing is alike."""
    sines = np.sqrt(1 - np.clip(cosines, 0, 1) ** 2)
    gap = 0.0 if np.isnan(impulse_gap) else IMPULSE_WEIGHT * impulse_gap
    distances: Floats = np.hypot(sines * strictness, gap)
    return distances


def projected(signatures: Stored, projection: Floats) -> Stored:
    """Signatures (k, ., .) as fewer signals would show them. All zero where little is left."""
    left = projection @ signatures @ projection.T
    return np.array([_unit(m) * (np.linalg.norm(m) >= REMAINDER) for m in left], np.float32)


def rearranged(signatures: Stored, columns: Sequence[int], width: int, depth: int) -> Stored:
    """Signatures (k, ., .) of `width` signals, for these columns of them (-1: none) and `depth`."""
    size = signatures.shape[-1] - 1
    wanted = np.tile(columns, depth)
    places = np.repeat(np.arange(depth), len(columns)) * width + wanted
    known = np.append((wanted >= 0) & (places < size), True)
    places = np.append(places, size) * known
    chosen = signatures[:, places[:, None], places] * np.outer(known, known)
    return np.array([_unit(matrix) for matrix in chosen], np.float32)


def angles_between(first: Floats, second: Floats, rank: int = 3) -> Floats:
    """The principal angles, in degrees, between the strongest directions of two signatures."""
    return np.degrees(principal_angles(_strongest(first, rank), _strongest(second, rank)))


def _impulsiveness(stretch: Floats, loudness: Floats) -> float:
    """Of the signals that are at least twice as loud as when healthy; loudness is (q,)."""
    loud = np.flatnonzero(loudness >= 2)
    if len(stretch) < IMPULSE_ROWS or not len(loud):
        return np.nan
    rows = stretch[:, loud] - stretch[:, loud].mean(axis=0)
    spread, typical = rows.std(axis=0), np.median(np.abs(rows), axis=0) / NORMAL_MEDIAN
    if not typical.all():
        return np.nan
    each = np.arcsinh(np.log(spread / typical) / IMPULSE_KNEE)
    return float(np.average(each, weights=loudness[loud]))


def _whitener(covariance: Floats) -> Floats:
    """The symmetric one keeps each axis tied to its signal, so that assets can be compared."""
    variances, directions = spectrum(covariance)
    whitener: Floats = directions / np.sqrt(variances + NOISE_FLOOR) @ directions.T
    return whitener


def _strongest(signature: Floats, rank: int) -> Floats:
    weights, directions = np.linalg.eigh(signature)
    return directions[:, np.argsort(-np.abs(weights))[:rank]]


def _unit(array: Floats) -> Floats:
    return array / (np.linalg.norm(array) or 1)
