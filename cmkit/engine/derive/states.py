"""Recognises signals that name a state, in words or in numbers."""

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.contracts.states import is_state_code
from cmkit.engine.traits import State

_MOST_NUMBERS = 12
"""A signal with more distinct numbers is taken for a measurement."""
_LEAST_DWELL = 5
"""Rows that a state usually lasts. A coarse measurement flickers between its values."""
_SMALL = 16
"""Enumerations start at 0 or 1, and stay below this."""


def learn_state(
    values: Floats, seen: tuple[float, ...] | None, others: Floats, *, declared: bool = False
) -> State | None:
    """values (n,): one signal in order, beside the `others` (n, k). `seen` has its distinct values
    over all of learning, or is None if they were too many. None if it is not a state."""
    good = ~np.isnan(values)
    values, others = values[good], others[good]
    edges = np.flatnonzero(np.diff(values, prepend=np.nan, append=np.nan))
    visited = values[edges[:-1]]
    coded = is_state_code(values)
    words = bool(is_state_code(seen or values).any() and (coded | np.isin(values, (0, 1))).all())
    if not (words or declared):
        numbers = np.array(seen or ())
        if not 1 < len(numbers) <= _MOST_NUMBERS or (numbers % 1).any():
            return None
        lasts = np.median(np.diff(edges)) >= _LEAST_DWELL
        if not lasts or not _are_codes(numbers, visited) or _sets_level(values, others):
            return None
    # The share of visits that were a state's only one estimates how often the next will be new.
    once = np.count_nonzero(np.unique(visited, return_counts=True)[1] == 1)
    free = seen is None or (once >= 6 and once > len(visited) / 2)
    return State(values=() if free or not seen else seen, words=words, free=bool(free))


def _are_codes(numbers: Floats, visited: Floats) -> bool:
    """A measurement passes through its values in order, and a set point keeps to round ones."""
    if len(numbers) == 2:
        return bool(0 <= numbers[0] <= 1 and numbers[1] < _SMALL)
    skips = np.abs(np.diff(np.searchsorted(numbers, visited))) > 1
    return bool(skips.any() and skips.mean() > 0.1 and numbers[0] >= 0)


def _sets_level(values: Floats, others: Floats) -> bool:
    """Whether another signal is proportional to it, as to a set point with three values or more."""
    if len(np.unique(values)) < 3:
        return False
    for other in others.T:
        both = ~np.isnan(other)
        varies = both.any() and np.ptp(other[both]) and np.ptp(values[both])
        if varies and abs(np.corrcoef(values[both], other[both])[0, 1]) > 0.9:
            return True
    return False
