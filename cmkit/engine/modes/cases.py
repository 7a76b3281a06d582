"""The taught cases of fault modes, and the choice of the modes that fit a signature."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.modes.signature import Signature, Stored, distance

FITS = 0.8
"""A mode with one case fits a signature that is nearer than this."""
ALIKE = 0.5
"""Two recordings of one fault may lie this far apart, so no mode's radius shrinks below it."""
SCATTERS = 1.5
"""A mode's radius is at least this many times the usual distance between its own cases."""
TIE = 0.97
"""The nearest mode must be within this share of the runner-up's distance, or chance decides."""
MOST_NAMES = 3
"""A longer list of possible faults tells a person nothing."""


class Case(NamedTuple):
    """What one recording or episode showed of a mode."""

    mode: str
    source: str
    """Teaching from the same source again replaces the case."""
    time: int
    """When the fault happened, in nanoseconds."""
    signatures: Stored
    """(k, d + 1, d + 1): of the whole fault, then of stretches as it began and went on."""
    strictness: Floats
    """(k,)"""
    impulsiveness: Floats
    """(2,): the least and the most in any stretch; NaN if it was not measured."""

    @property
    def whole(self) -> Signature:
        matrix = self.signatures[0].astype(np.float64)
        return Signature(matrix, self.strictness[0], float(self.impulsiveness.mean()))

    def distances(self, signature: Signature) -> Floats:
        """(k,): to each of its signatures."""
        flat = self.signatures.reshape(len(self.signatures), -1)
        cosines = flat @ signature.matrix.astype(np.float32).ravel()
        strictness = np.minimum(self.strictness, signature.strictness)
        least, most = self.impulsiveness - signature.impulsiveness
        return distance(cosines.astype(np.float64), strictness, max(least, -most, 0))


class Modes:
    """How wide each mode is and which ones overlap, as their own cases show."""

    def __init__(self, cases: Sequence[Case], healthy: Case | None) -> None:
        self.cases, self._healthy = cases, healthy
        self.names = tuple(dict.fromkeys(case.mode for case in cases))
        self.members = [np.flatnonzero([c.mode == name for c in cases]) for name in self.names]
        wholes = (case.whole for case in cases)
        apart = np.array([self._to_cases(whole) for whole in wholes])
        self.apart = np.minimum(apart, apart.T)
        """(n, n): from the whole of one case to the nearest signature of another."""
        np.fill_diagonal(self.apart, np.inf)
        to_modes = np.array([self.apart[own].min(axis=0) for own in self.members])
        self._between = np.array([to_modes[:, own].min(axis=1) for own in self.members])
        to_own = [np.median(to_modes[i, own]) for i, own in enumerate(self.members)]
        self._scatter = np.nan_to_num(to_own, posinf=0)
        # Each further case is one more chance for a stranger to come near, and makes it likelier
        # that a true repeat comes nearer still. So cases that agree narrow their mode.
        narrowed = ALIKE + (FITS - ALIKE) / np.sqrt([len(own) for own in self.members])
        self._radius = np.clip(SCATTERS * self._scatter, narrowed, FITS)

    def fitting(self, signature: Signature) -> tuple[str, ...]:
        """The nearest mode if it fits, and then those that cannot be ruled out beside it."""
        to_cases = self._to_cases(signature)
        distances = np.array([to_cases[own].min() for own in self.members])
        best, fits = int(distances.argmin()), distances < self._radius
        nearest = distances[best]
        # The mode with the most cases tends to be nearest, by up to the scatter of its cases.
        rivals = (
            (TIE * distances <= nearest)
            | (fits & (distances < np.hypot(nearest, self._scatter[best])))
            | ((self._between[best] < ALIKE) & (distances < np.hypot(nearest, FITS)))
        )
        if not fits[best] or rivals.sum() > MOST_NAMES:
            return ()
        # Running at one steady load has a signature too, and the cases taught there share it.
        if self._healthy and self._healthy.distances(signature).min() < nearest:
            return ()
        return tuple(self.names[i] for i in np.argsort(distances, kind="stable") if rivals[i])

    def _to_cases(self, signature: Signature) -> Floats:
        return np.array([case.distances(signature).min() for case in self.cases])
