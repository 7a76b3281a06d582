import numpy as np
from sklearn.neighbors import LocalOutlierFactor

from cmkit import Detector, Options, Scores, hookimpl


class LofConfig(Options):
    neighbours: int = 20
    """How many healthy windows each window is compared with."""


def features(windows):
    """(m, 2, q): each signal's mean and spread in each window."""
    return np.stack([windows.view.mean(axis=1), windows.view.std(axis=1)], axis=1)


class LofDetector(Detector):
    """scikit-learn's local outlier factor, on each window's means and spreads."""

    config: LofConfig
    default_scorer = None  # it gives its own score

    def fit(self, healthy):
        seen = np.concatenate([features(windows) for windows in healthy.windows(self.shape)])
        self.restore({"seen": seen[:: len(seen) // 5000 + 1]})

    def state(self):
        # The library's object could only be pickled. Keep what it is built from instead.
        return {"seen": self.seen}

    def restore(self, state):
        self.seen = state["seen"]
        self.model = LocalOutlierFactor(
            min(self.config.neighbours, len(self.seen) - 1), novelty=True
        )
        self.model.fit(self.seen.reshape(len(self.seen), -1))

    def score(self, windows):
        found = features(windows)
        flat = found.reshape(len(found), -1)
        nearest = self.seen[self.model.kneighbors(flat, 1, return_distance=False)[:, 0]]
        return Scores(-self.model.score_samples(flat), blame=((found - nearest) ** 2).sum(axis=1))


@hookimpl
def cmkit_detectors():
    return {"lof": LofDetector}
