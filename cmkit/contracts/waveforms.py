"""Join the arrays that a device sends, one timestamp each, into evenly sampled signals."""

from collections import Counter

import numpy as np
from numpy.typing import ArrayLike

from cmkit.contracts.source import Block, SourceContext
from cmkit.times import SECOND

_MOST_OVERLAPS = 3
"""In a row. A single one may be a message that was sent again."""


class Waveforms:
    """An array holds consecutive samples, one period of its asset apart."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._runs: dict[str, tuple[int, int]] = {}  # tag: (start in ns, samples since then)
        self._overlaps: Counter[str] = Counter()

    def blocks(self, tag: str, start: int, samples: ArrayLike) -> list[Block]:
        """samples: (n,), the first taken at `start` (ns). Anything else is counted and dropped."""
        try:
            values = np.array(samples, dtype=np.float64)
        except (TypeError, ValueError, OverflowError):
            values = np.empty(0)
        if values.ndim != 1 or not values.size:
            self._context.count("not a waveform")
            return []
        period = self._context.tags.get(tag)
        if period is None:
            if tag in self._context.tags:
                self._context.report(tag, "is an array: give its signal a `rate`, the sample rate")
            return [Block((tag,), np.array([start]), values[:1, None])]
        step = period * SECOND
        origin, done = self._runs.get(tag, (start, 0))
        lead = origin + round(done * step) - start
        self._check_overlap(tag, lead > values.size * step / 3)
        # Timestamps are far coarser than samples: taken literally, each join would be a gap.
        if abs(lead) > max(values.size * step / 10, SECOND / 1000):
            origin, done = start, 0
        self._runs[tag] = origin, done + values.size
        offsets = np.rint(np.arange(done, done + values.size) * step).astype(np.int64)
        return [Block((tag,), origin + offsets, values[:, None])]

    def _check_overlap(self, tag: str, overlaps: bool) -> None:
        """Arrays that come faster than their samples could be taken are something else."""
        if overlaps:
            self._overlaps[tag] += 1
            if self._overlaps[tag] == _MOST_OVERLAPS and tag in self._context.tags:
                problem = "its arrays overlap in time: is it a waveform, sampled once a period?"
                self._context.report(tag, problem)
        elif self._overlaps.pop(tag, 0) >= _MOST_OVERLAPS:
            self._context.report(tag, None)
