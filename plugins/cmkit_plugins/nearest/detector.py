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
    Shape,
    State,
    TooLittleDataError,
    Windows,
    subspace,
)
from cmkit_plugins.nearest.novelty import MEMORY, Novelty
from cmkit_plugins.nearest.patterns import rounded

WINDOW = 16
MOST_VALUES = 2**22
"""In all examples together: 32 MB."""


class NearestOptions(Options):
    neighbours: Annotated[int, Field(ge=1, le=100)] = 8
    """Remembered windows averaged to rebuild one. Not used with `adapt`."""
    examples: Annotated[int, Field(ge=1, le=100_000)] = 2048
    """The most healthy windows to remember; fewer if they would exceed 32 MB. Not used with
    `adapt`."""


class NearestDetector(AdaptiveDetector):
    """Rebuilds a window from the most alike healthy ones; with `adapt`, flags what is new."""

    config: NearestOptions
    _novelty: Novelty | None = None

    def plan(self, healthy: Healthy, window: int | None, depth: int | None) -> Shape:
        # When adapting it keeps its own history, so it need not be blind after a gap.
        usual = 1 if healthy.adapt else min(WINDOW, max(2, healthy.rows // 20))
        return super().plan(healthy, window or max(usual, 2 * (depth or 0)), depth)

    def fit(self, healthy: Healthy) -> None:
        signals = healthy.runs[0].shape[1]
        if healthy.adapt:
            self._novelty = Novelty(1.0 - np.isin(np.arange(signals), healthy.context))
            self._novelty.push(np.concatenate(healthy.runs)[-MEMORY:])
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
        if windows.after_gap:
            self._novelty.push(windows.series[: windows.length - fresh])
        rows = windows.view[:, -fresh:]
        novelty, expected = self._novelty.push(rows.reshape(-1, rows.shape[2]))
        blame = novelty.reshape(rows.shape).max(axis=1)
        return Scores(blame.max(axis=1), blame**4), expected.reshape(rows.shape)[:, -1]

    def state(self) -> State:
        return self._novelty.state() if self._novelty else {"examples": self._examples}

    def restore(self, state: State) -> None:
        if "examples" in state:
            self._examples: Floats = state["examples"]
            self._half_power = (self._examples**2).sum(axis=1) / 2
        else:
            self._novelty = Novelty.restored(state)
