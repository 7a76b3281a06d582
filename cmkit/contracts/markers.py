"""The numbers that devices and loggers send for "no value": one rule for files and all sources."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from cmkit.contracts.source import Block, Floats, SourceContext

# No measurement is this large. The largest 32-bit float (3.4e38) and SCPI's 9.9e37 lie beyond it.
_HUGE = 1e30
# Recorders write these for under and over range.
_LONG = (9999999.0, 99999999.0, 999999999.0, 9999999999.0)
# Each marker as written, and as it comes out of a 32-bit float unless that is a round setting.
_NINES = [
    (marker, float(np.float32(marker)) if marker < 0 else marker)
    for marker in (-9999.0, -9999.9, -9999.99, -99999.0, -999999.0, *_LONG, *np.negative(_LONG))
]
_NEAR = 2
"""A signal that has come within this factor of a marker can really take that value."""


class Markers:
    """Finds one signal's markers. Give it the signal's values in order, in blocks of any size."""

    def __init__(self) -> None:
        self._in_range: set[float] = set()

    def find(self, values: Floats) -> NDArray[np.bool_]:
        """values: (n,). True where a value is a marker. Only earlier values bear on that."""
        found = np.abs(values) >= _HUGE
        if not _may_have_markers(values):
            return found
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        for marker, single in _NINES:
            ends = marker / _NEAR, marker * _NEAR
            if marker not in self._in_range and low < max(ends) and high > min(ends):
                near = ~np.isin(values, _NINES) & (values > min(ends)) & (values < max(ends))
                before = ~np.logical_or.accumulate(near)
                found |= before & ((values == marker) | (values == single))
                if near.any():
                    self._in_range.add(marker)
        return found


class MarkerFilter:
    """Turns the markers in a source's blocks into bad values, and counts them."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._tags: defaultdict[str, Markers] = defaultdict(Markers)

    def apply(self, blocks: list[Block]) -> list[Block]:
        if blocks and _may_have_markers(np.concatenate([b.values for b in blocks], axis=None)):
            return [self._clean(b) if _may_have_markers(b.values) else b for b in blocks]
        return blocks

    def _clean(self, block: Block) -> Block:
        values = block.values.copy()
        for tag, column in zip(block.tags, values.T, strict=True):
            if _may_have_markers(column) and (found := self._tags[tag].find(column)).any():
                column[found] = np.nan
                self._context.count("no-value marker", int(found.sum()))
        return block._replace(values=values)


def _may_have_markers(values: Floats) -> bool:
    return bool(((values < _NINES[0][0] / _NEAR) | (values > _LONG[0] / _NEAR)).any())
