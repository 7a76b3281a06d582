"""The rebuild error, with each direction weighted by how little it varies in health."""

from collections.abc import Callable

import numpy as np
from pydantic import Field

from cmkit import Floats, Healthy, Options, Scorer, Scores, State, Windows, subspace

WIDEST = 256
"""Values whitened together."""
ROWS_PER_VALUE = 8
"""Healthy rows that an inverse covariance needs for each of those values."""
MOST_VALUES = 4_000_000
"""In the sample of healthy windows."""


class MahalanobisOptions(Options):
    floor: float = Field(0.01, gt=0, allow_inf_nan=False)
    """Variance added to every direction, as a share of the mean healthy error variance. Without
    it, a mere change of rounding breaks the near-exact relations between signals."""


class MahalanobisScorer(Scorer):
    """The root mean square Mahalanobis distance of the error, `depth` rows at a time."""

    config: MahalanobisOptions

    def fit(self, healthy: Healthy, rebuild: Callable[[Windows], Floats]) -> None:
        length, signals = self.shape.window, healthy.runs[0].shape[1]
        self.judged = np.delete(np.arange(signals), healthy.context)
        affordable = min(WIDEST, healthy.rows // ROWS_PER_VALUE) // len(self.judged)
        span = max(1, min(self.shape.depth, affordable))
        most = max(1, MOST_VALUES // (length * signals))
        sample = subspace.sample_windows(healthy.runs, length, most, healthy.seed)
        error = sample - rebuild(Windows(sample.reshape(-1, signals), length, length))
        columns = subspace.split(error[..., self.judged], span).reshape(-1, span * len(self.judged))
        covariance = columns.T @ columns / len(columns)
        floor = max(self.config.floor * covariance.diagonal().mean(), 1e-8)
        self.precision = np.linalg.inv(covariance + floor * np.eye(len(covariance)))

    def score(self, windows: Windows, rebuilt: Floats) -> Scores:
        width, signals = len(self.precision), len(self.judged)
        pieces = subspace.split((windows.view - rebuilt)[..., self.judged], width // signals)
        weighted = (pieces.reshape(-1, width) @ self.precision).reshape(pieces.shape)
        squared = np.vecdot(pieces, weighted).mean(axis=1) / width
        # What correcting one value alone would take off the distance. Unlike its term in the sum,
        # this is largest for the faulty sensor, however closely the others follow it in health.
        relief = (weighted**2 / self.precision.diagonal()).sum(axis=1)
        blame = np.zeros((windows.size, windows.series.shape[1]))
        blame[:, self.judged] = relief.reshape(-1, width // signals, signals).sum(axis=1)
        return Scores(np.sqrt(np.maximum(squared, 0)), blame)

    def state(self) -> State:
        return {"judged": self.judged, "precision": self.precision}

    def restore(self, state: State) -> None:
        self.judged, self.precision = state["judged"], state["precision"]
