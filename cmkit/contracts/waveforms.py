"""Join the arrays that a device sends, one timestamp each, into evenly sampled signals."""

import numpy as np
from numpy.typing import ArrayLike

from cmkit.contracts.source import Block, SourceContext
from cmkit.times import SECOND


class Waveforms:
    """An array holds consecutive samples, one period of its asset apart."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._runs: dict[str, tuple[int, int]] = {}  # tag: (start in ns, samples since then)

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
                self._context.report(tag, "is an array: set its asset's period to the sample rate")
            return [Block((tag,), np.array([start]), values[:1, None])]
        step = period * SECOND
        origin, done = self._runs.get(tag, (start, 0))
        # Timestamps are far coarser than samples: taken literally, each join would be a gap.
        if abs(origin + round(done * step) - start) > max(values.size * step / 10, SECOND / 1000):
            origin, done = start, 0
        self._runs[tag] = origin, done + values.size
        offsets = np.rint(np.arange(done, done + values.size) * step).astype(np.int64)
        return [Block((tag,), origin + offsets, values[:, None])]
