"""Tells whether a history holds averages or snapshots, by how rough the live samples are.

Snapshots of the live data, a period apart, differ as much as the rows of a history of snapshots.
If they differ much more, the history was averaged. What the other signals explain is taken out
first, since a changing load would hide the noise.
"""

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.streaks import Flags

_ROUGHER = 2.5
"""The ratio of variances from which a signal counts as averaged. Chance seldom gives it."""
_PERIODS = 15
"""The verdict is final after so many, so that a later fault cannot change it."""
_LEAST_ROWS = 30
_KEPT = 0.8  # the calmest share of steps; starts and changes of load are not noise
_RIDGE = 1e-6


class Averaging(Checkpointable):
    checkpointed = ("weights", "usual", "ratios")

    def __init__(self, width: int) -> None:
        self.weights = np.eye(width)
        """(q, q): steps @ weights is what the other signals do not explain of each."""
        self.usual = np.full(width, np.nan)
        """(q,): the history's roughness; NaN where it has none."""
        self.ratios = np.empty((0, width))
        """The live data's roughness over that, for each period so far."""

    def learn(self, steps: Floats) -> None:
        """steps (n, q): changes from one running row of the history to the next."""
        known = np.flatnonzero(np.isfinite(steps).sum(axis=0) >= max(_LEAST_ROWS, len(steps) / 2))
        steps = steps[:, known][np.isfinite(steps[:, known]).all(axis=1)]
        if len(steps) < _LEAST_ROWS or not (moving := steps.any(axis=0)).any():
            return
        known, steps = known[moving], steps[:, moving]
        weights = np.eye(len(known))
        if len(steps) >= 10 * len(known):  # with fewer, the fit would explain the noise too
            spread = np.sqrt(np.mean(steps**2, axis=0))
            scaled = steps / spread
            precision = np.linalg.inv(scaled.T @ scaled / len(steps) + _RIDGE * weights)
            weights = precision / spread[:, None]
        self.weights[np.ix_(known, known)] = weights
        roughness = _roughness(steps @ weights)
        self.usual[known] = np.where(roughness > 0, roughness, np.nan)

    @property
    def settled(self) -> bool:
        return len(self.ratios) >= _PERIODS or not np.isfinite(self.usual).any()

    def observe(self, steps: Floats) -> None:
        """steps (n, q): each live sample of one period, less the sample a period before it."""
        ratios = _roughness(np.nan_to_num(steps) @ self.weights) / self.usual
        self.ratios = np.vstack([self.ratios, ratios])

    @property
    def averaged(self) -> Flags:
        """(q,). True until it is known, since less noise than was learned is the lesser harm."""
        if not len(self.ratios):
            return np.ones(len(self.usual), np.bool_)
        rougher: Flags = np.median(self.ratios, axis=0) > _ROUGHER
        # A historian treats its tags alike, though a smooth signal does not show it.
        return rougher | bool(3 * rougher.sum() > np.isfinite(self.usual).sum())


def _roughness(steps: Floats) -> Floats:
    """steps (n, q) -> (q,): the mean square of the smaller ones."""
    squares = np.sort(steps**2, axis=0)[: max(1, round(_KEPT * len(steps)))]
    return np.asarray(squares.mean(axis=0))
