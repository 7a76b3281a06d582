"""Judges by similarity to what was seen before, with no model of the machine."""

from typing import Annotated

import numpy as np
from pydantic import Field

from cmkit import (
    AdaptiveDetector,
    Floats,
    Healthy,
    Options,
    Scores,
    Seconds,
    Shape,
    State,
    TooLittleDataError,
    Windows,
    subspace,
)
from cmkit_plugins.nearest.novelty import Novelty
from cmkit_plugins.nearest.patterns import rounded

WINDOW = 16
MOST_VALUES = 2**22
"""In all examples together: 32 MB."""
LEAST_HORIZON = 8192
"""Rows."""


class NearestOptions(Options):
    neighbours: Annotated[int, Field(ge=1, le=100)] = 8
    """Remembered windows averaged to rebuild one. Not used with `adapt`."""
    examples: Annotated[int, Field(ge=1, le=100_000)] = 2048
    """The most healthy windows to remember; fewer if they would exceed 32 MB. Not used with
    `adapt`."""
    remember: Seconds = 30 * 86400
    """With `adapt`: what has not come again for this much running time is new once more. It
    remembers at least 8,192 rows."""


class NearestDetector(AdaptiveDetector):
    """Rebuilds a window from the most alike healthy ones; with `adapt`, flags what is new."""

    config: NearestOptions
    residuals = False  # it tells regimes apart by their levels, which no one curve may join
    _novelty: Novelty | None = None

    def plan(self, healthy: Healthy, window: int | None, depth: int | None) -> Shape:
        # When adapting it keeps its own history, so it need not be blind after a gap.
        usual = 1 if healthy.adapt else min(WINDOW, max(2, healthy.rows // 20))
        return super().plan(healthy, window or max(usual, 2 * (depth or 0)), depth)

    def fit(self, healthy: Healthy) -> None:
        signals = healthy.runs[0].shape[1]
        if healthy.adapt:
            self._judged = np.setdiff1d(np.arange(signals), healthy.context)
            horizon = np.clip(self.config.remember / healthy.period, LEAST_HORIZON, 2**34)
            self._novelty = Novelty(len(self._judged), int(horizon))
            self._novelty.push(np.concatenate(healthy.runs)[:, self._judged])
            return
        if not healthy.windows(self.shape):
            raise TooLittleDataError(f"nearest needs {self.shape.window} rows without a gap")
        most = min(self.config.examples, max(1, MOST_VALUES // (self.shape.window * signals)))
        sample = subspace.sample_windows(healthy.runs, self.shape.window, most, healthy.seed)
        self.restore({"examples": rounded(sample.reshape(len(sample), -1))})

    def rebuild(self, windows: Windows) -> Floats:
        actual = windows.view
        queries = rounded(actual.reshape(len(actual), self._examples.shape[1]))
        rebuilt = np.empty_like(queries)
        count = min(self.config.neighbours, len(self._examples))
        batch = max(1, 2**18 // len(self._examples))
        for start in range(0, len(queries), batch):
            remoteness = self._half_power - queries[start : start + batch] @ self._examples.T
            nearest = np.argpartition(remoteness, count - 1)[:, :count]
            rebuilt[start : start + batch] = self._examples[nearest].mean(axis=1)
        return rebuilt.reshape(actual.shape)

    def score_and_learn(self, windows: Windows) -> tuple[Scores, Floats]:
        assert self._novelty, "fit with `adapt` first"
        # Windows overlap, but each row is judged and learned once.
        fresh = min(windows.stride, windows.length)
        if windows.after_gap and fresh < windows.length:
            self._novelty.push(windows.series[: windows.length - fresh, self._judged])
        actual = windows.view[:, -fresh:]
        rows = actual[..., self._judged]
        novelty, likely = self._novelty.push(rows.reshape(-1, len(self._judged)))
        worst, expected = np.zeros_like(actual[:, -1]), actual[:, -1].copy()
        worst[:, self._judged] = novelty.reshape(rows.shape).max(axis=1)
        expected[:, self._judged] = likely[fresh - 1 :: fresh]
        # The power keeps signals that are as usual out of the explanation.
        return Scores(worst.max(axis=1), worst**4), expected

    def state(self) -> State:
        if self._novelty:
            return self._novelty.state() | {"judged": self._judged}
        return {"examples": self._examples}

    def restore(self, state: State) -> None:
        if "examples" in state:
            self._examples: Floats = state["examples"]
            # Finer than any real difference: among equals the first wins, on every CPU.
            ties = np.linspace(0, 2.0**-26, len(self._examples))
            self._half_power = (self._examples**2).sum(axis=1) / 2 + ties
        else:
            self._novelty, self._judged = Novelty.restored(state), state["judged"]
