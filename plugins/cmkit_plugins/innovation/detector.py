"""The default detector: judges what the recent past and the other signals cannot explain."""

import numpy as np

from cmkit import Detector, Floats, Healthy, Scores, Shape, State, Windows


class InnovationDetector(Detector):
    """Predicts each signal from the recent past and the other signals, and judges the errors."""

    default_scorer = None

    def plan(self, healthy: Healthy, window: int | None, depth: int | None) -> Shape:
        if healthy.period < 1e-3:
            window = window or 2048
            return Shape(window, depth or min(16, window), window)
        window = window or max(depth or 1, min(16, max(4, healthy.rows // 10)))
        return Shape(window, depth or min(3, window), 1)

    def _stack(self, series: Floats) -> Floats:
        view = Windows(series, self.shape.depth).view
        return view.reshape(len(view), -1)

    def fit(self, healthy: Healthy) -> None:
        rows = np.vstack([self._stack(r) for r in healthy.runs if len(r) >= self.shape.depth])
        q = healthy.runs[0].shape[1]
        self.mean = rows.mean(0)
        centred = rows - self.mean
        precision = np.linalg.inv(centred.T @ centred / len(rows) + 1e-3 * np.eye(rows.shape[1]))
        self.weights = precision[:, -q:] / np.sqrt(np.diag(precision)[-q:])
        self.weights[:, list(healthy.context)] = 0

    def score(self, windows: Windows) -> Scores:
        errors = (self._stack(windows.series) - self.mean) @ self.weights
        length = windows.length - self.shape.depth + 1
        blame = Windows(errors**2, length, windows.stride).view.mean(1)
        return Scores(np.sqrt(blame.max(1)), blame)

    def state(self) -> State:
        return {"mean": self.mean, "weights": self.weights}

    def restore(self, state: State) -> None:
        self.mean, self.weights = state["mean"], state["weights"]
