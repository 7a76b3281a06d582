"""How new each row of a stream is, against a bounded memory of the rows before it.

Two questions are asked of each signal. Level: how far is its value from any that it has had?
Pattern: how far are its latest rows from the most alike stretch in memory, compared with how far
they usually are? Shapes: n rows, q signals. NaN stands for a missing value.
"""

import numpy as np

from cmkit import Floats, State, Windows
from cmkit_plugins.nearest.patterns import EXAMPLES, STEP, Patterns, distribution, outline

PAGE = 32
"""Rows enter the memory a page at a time, so a whole page can be judged in one step."""
MEMORY = 8192
"""Rows remembered."""
KNEE = 8.0
"""Beyond this many healthy spreads the scale is logarithmic, so a wild value cannot blind it."""
VIEWS = ((64, outline), (128, outline), (64, distribution))
LONGEST = max(length for length, _ in VIEWS)
LEVEL_LIMIT = 0.04
"""A value is new when this share of the signal's range lies between it and any other."""
PATTERN_LIMIT = 2.0
"""A stretch is new when it is this many times further than usual from any other."""
LEVEL_MARGIN, PATTERN_MARGIN = 0.05, 0.15
"""Added to the limits for each e-fold more signals, since each has its own chance to stray."""


class Levels:
    """The values that each signal has had."""

    def __init__(self, rows: Floats) -> None:
        self._sorted = np.ascontiguousarray(rows.T, dtype=np.float32).copy()
        self._sorted.sort()
        self._signals = np.arange(rows.shape[1])
        known = np.array([values.searchsorted(np.float32(np.inf)) for values in self._sorted])
        self._last = np.maximum(known - 1, 0)
        outliers = known // 1000
        low, high = self._at(outliers), self._at(self._last - outliers)
        self.range = np.nan_to_num(high - low) + 1e-3

    def nearest(self, rows: Floats) -> Floats:
        """(n, q) -> (n, q)"""
        columns = rows.T.astype(np.float32)
        places = np.array([*map(np.ndarray.searchsorted, self._sorted, columns)]).T
        below = self._at(np.maximum(places - 1, 0))
        above = self._at(np.minimum(places, self._last))
        return np.where(rows - below < above - rows, below, above)

    def _at(self, places: np.ndarray) -> Floats:
        return self._sorted[self._signals, places].astype(np.float64)


class Novelty:
    def __init__(self, judged: Floats) -> None:
        """`judged` (q,) is 0 for context signals and 1 for the others."""
        signals, chances = len(judged), np.log(judged.sum())
        self._judged = judged
        self._level_limit = LEVEL_LIMIT + LEVEL_MARGIN * chances
        self._pattern_limit = PATTERN_LIMIT + PATTERN_MARGIN * chances
        self._rows = np.full((LONGEST, signals), np.nan, np.float32)
        self._page = self._rows[:0]
        self._levels = Levels(self._rows)
        self._patterns = [Patterns(length, describe, signals) for length, describe in VIEWS]

    def push(self, rows: Floats) -> tuple[Floats, Floats]:
        """Judge rows (n, q), then learn them. -> novelty, with a limit of 1, and what was expected."""
        squashed = (KNEE * np.arcsinh(rows / KNEE)).astype(np.float32)
        novelty, expected = np.empty(rows.shape), np.empty(rows.shape)
        start = 0
        while start < len(rows):
            part = slice(start, start + PAGE - len(self._page))
            self._page = np.concatenate([self._page, squashed[part]])
            stretches = _stretches(np.concatenate([self._rows[1 - LONGEST :], self._page]))
            novelty[part], expected[part] = self._judge(stretches[-len(squashed[part]) :])
            if len(self._page) == PAGE:
                self._learn(stretches[STEP - 1 :: STEP])
            start = part.stop
        return novelty, KNEE * np.sinh(expected / KNEE)

    def _judge(self, stretches: Floats) -> tuple[Floats, Floats]:
        rows = stretches[..., -1]
        nearest = self._levels.nearest(rows)
        level = np.abs(rows - nearest) / (self._levels.range * self._level_limit)
        floor = self._levels.range / 1000
        ratios, ends = zip(*(p.strangeness(stretches, floor) for p in self._patterns), strict=True)
        # A geometric mean needs the views to agree; the offset denies one exact match a veto.
        pattern = np.prod(np.add(ratios, 0.1), axis=0) ** (1 / len(ratios)) / self._pattern_limit
        novelty = np.where(np.isnan(rows), 0.0, np.fmax(level, pattern)) * self._judged
        return novelty, np.where(level > 1, nearest, ends[0])

    def _learn(self, stretches: Floats) -> None:
        for patterns in self._patterns:
            patterns.measure(stretches, self._levels.range / 1000)
            patterns.remember(stretches)
        self._rows = np.concatenate([self._rows[PAGE - MEMORY :], self._page])
        self._page = self._page[:0]
        self._levels = Levels(self._rows)

    def state(self) -> State:
        usual = np.array([patterns.usual for patterns in self._patterns])
        return {"judged": self._judged, "rows": self._rows, "page": self._page, "usual": usual}

    @classmethod
    def restored(cls, state: State) -> "Novelty":
        novelty = cls(state["judged"])
        novelty._rows, novelty._page = state["rows"], state["page"]
        novelty._levels = Levels(novelty._rows)
        stretches = _stretches(novelty._rows)[::STEP][-EXAMPLES:]
        for patterns, usual in zip(novelty._patterns, state["usual"], strict=True):
            patterns.usual = usual
            patterns.remember(stretches)
        return novelty


def _stretches(rows: Floats) -> Floats:
    """(n, q) -> (n - LONGEST + 1, q, LONGEST), a view with each signal's values side by side."""
    by_signal = np.asfortranarray(rows, dtype=np.float64)
    return Windows(by_signal, LONGEST).view.transpose(0, 2, 1)
