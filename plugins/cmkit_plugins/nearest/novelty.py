"""How new each row of a stream is, against a bounded memory of the rows before it.

Two questions are asked of each signal. Level: how far is its value from any that it has had?
Pattern: how far are its latest rows from the most alike stretch in memory, compared with how far
they usually are? Shapes: n rows, q signals. NaN stands for a missing value.
"""

import numpy as np

from cmkit import Floats, State, Windows
from cmkit_plugins.nearest.levels import Levels
from cmkit_plugins.nearest.patterns import PAGE, Patterns

KNEE = 8.0
"""Beyond this many healthy spreads the scale is logarithmic, so a wild value cannot blind it."""
VIEWS = {"short": (64, True), "long": (128, True), "sorted": (64, False)}
LONGEST = max(length for length, _ in VIEWS.values())
LEVEL_LIMIT = 0.04
"""A value is new when this share of the signal's range lies between it and any other."""
PATTERN_LIMIT = 1.9
"""A stretch is new when it is this many times further than usual from any other."""
LEVEL_MARGIN, PATTERN_MARGIN = 0.05, 0.4
"""Added to the limits for each e-fold more signals, since each has its own chance to stray."""


class Novelty:
    def __init__(self, signals: int, horizon: int) -> None:
        """What has not come again for `horizon` rows is forgotten."""
        self._horizon = horizon
        self._level_limit = LEVEL_LIMIT + LEVEL_MARGIN * np.log(signals)
        self._pattern_limit = PATTERN_LIMIT + PATTERN_MARGIN * np.log(signals)
        self._recent = np.full((signals, LONGEST - 1), np.nan)
        """The page so far, after as many rows as its first stretch reaches back to."""
        self._levels = Levels(signals)
        self._patterns = {name: Patterns(*view, signals) for name, view in VIEWS.items()}

    def push(self, rows: Floats) -> tuple[Floats, Floats]:
        """Judge rows (n, q), then learn them. -> their novelty, limit 1, and what was expected."""
        values = KNEE * np.arcsinh(np.ascontiguousarray(rows.T) / KNEE)
        novelty, expected = np.empty(values.shape), np.empty(values.shape)
        start = 0
        while start < len(rows):
            part = slice(start, min(len(rows), start + PAGE + LONGEST - 1 - self._recent.shape[1]))
            self._recent = np.concatenate([self._recent, values[:, part]], axis=1)
            page = Windows(self._recent.T, LONGEST).view.transpose(2, 0, 1)
            novelty[:, part], expected[:, part] = self._judge(page[:, start - part.stop :])
            if page.shape[1] == PAGE:
                self._learn(page)
            start = part.stop
        return novelty.T, KNEE * np.sinh(expected.T / KNEE)

    def _judge(self, stretches: Floats) -> tuple[Floats, Floats]:
        """(q, n, LONGEST) -> (q, n) twice"""
        values, ranges = stretches[..., -1], self._levels.ranges
        nearest = self._levels.nearest(values)
        # The next step of a coarse instrument is nothing new.
        tolerance = np.maximum(ranges * self._level_limit, 1.5 * self._levels.steps)
        level = np.abs(values - nearest) / tolerance
        (short, end), (long, _), (spread, _) = (
            patterns.strangeness(stretches, ranges) for patterns in self._patterns.values()
        )
        # A geometric mean needs the views to agree; the offset denies one exact match a veto.
        agreed = np.cbrt((short + 0.1) * (long + 0.1) * (spread + 0.1))
        # A signal that has gone quiet has a common outline: only its sorted values show it.
        pattern = np.maximum(agreed, spread / 2) / self._pattern_limit
        novelty = np.where(np.isnan(values), 0.0, np.fmax(level, pattern))
        return novelty, np.where(level > 1, nearest, end)

    def _learn(self, page: Floats) -> None:
        for patterns in self._patterns.values():
            patterns.learn(page, self._levels.ranges, self._horizon // PAGE)
        self._levels.learn(page[..., -1], self._horizon // PAGE)
        self._recent = self._recent[:, PAGE:]

    def state(self) -> State:
        state = {"horizon": np.array(self._horizon), "recent": self._recent}
        for name, memory in self._memories().items():
            state |= {f"{name}.{key}": array for key, array in memory.state().items()}
        return state

    @classmethod
    def restored(cls, state: State) -> "Novelty":
        novelty = cls(len(state["recent"]), int(state["horizon"]))
        novelty._recent = np.ascontiguousarray(state["recent"])
        for name, memory in novelty._memories().items():
            memory.restore({key: state[f"{name}.{key}"] for key in memory.state()})
        return novelty

    def _memories(self) -> dict[str, Levels | Patterns]:
        return {"levels": self._levels, **self._patterns}
