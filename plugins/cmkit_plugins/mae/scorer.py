"""Mean absolute error between a window and its rebuilt form."""

from collections.abc import Callable

import numpy as np

from cmkit import Floats, Healthy, Scorer, Scores, State, Windows


class MaeScorer(Scorer):
    """The mean absolute error of the rebuilt window, in healthy spreads."""

    def fit(self, healthy: Healthy, rebuild: Callable[[Windows], Floats]) -> None:
        judged = ~np.isin(np.arange(healthy.runs[0].shape[1]), healthy.context)
        self.weights: Floats = judged / judged.sum()

    def score(self, windows: Windows, rebuilt: Floats) -> Scores:
        error = windows.view - rebuilt
        np.abs(error, out=error)
        # A product is several times faster than a mean over a middle axis.
        blame = np.full(windows.length, 1 / windows.length) @ error * self.weights
        return Scores(blame.sum(axis=1), blame)

    def state(self) -> State:
        return {"weights": self.weights}

    def restore(self, state: State) -> None:
        self.weights = state["weights"]
