"""Finds the faults inside the learning time, which would hide their own return.

What happened once or twice is left out. What keeps coming back is how the machine behaves.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.detect.levels import MEDIAN_OF, running_median
from cmkit.engine.expect import statistics
from cmkit.engine.expect.expectation import LEVEL, RELATION
from cmkit.engine.streaks import Counts, Flags

_RARE = 0.005
_RECURRING = 8
_PARTS = 16
_ABNORMAL = 4.0
"""Times the peak that most parts of the learning time stay under."""
_GROSS = 4.0
"""Times that again: such faults are left out even if there were several."""
_TRANSIENT, _FAR = 64, 1.5
"""Rows, and deviations."""
_MOST_FAULTS, _MOST_SHARE = 2, 0.3


class Excursion(NamedTuple):
    rows: slice
    column: int
    size: float
    """In units of what counts as abnormal."""


def wild_values(rows: Floats) -> Flags:
    """rows (n, q) -> (n, q): rare values a whole range from the rest, which spoil any fit."""
    low, high = statistics.quantiles(statistics.thinned(rows), [_RARE, 1 - _RARE])
    reach = np.where(high > low, high - low, np.inf)
    wild: Flags = (rows < low - reach) | (rows > high + reach)
    for column in np.flatnonzero(wild.any(axis=0)):
        lasting = [e for e in _events(wild[:, column], 1) if len(e) > MEDIAN_OF // 2]
        wild[:, column] &= len(lasting) < _RECURRING
    return wild


def excursions(residuals: Floats, least: Floats) -> list[Excursion]:
    """residuals (n, 2, q), held out; least (q,): a smaller one is never abnormal. Largest first."""
    found, by_level = (_rare(residuals[:, view], least) for view in (RELATION, LEVEL))
    # Signals that change their level together are at another operating point.
    for event in by_level:
        start, stop = event.rows.start, event.rows.stop
        together = {e.column for e in by_level if e.rows.start < stop and start < e.rows.stop}
        if len(together) <= max(1, len(least) // 4):
            found.append(event)
    if covered(found, len(residuals)).mean() > _MOST_SHARE:
        return []
    return sorted(found, key=lambda event: -event.size)


def _rare(residuals: Floats, least: Floats) -> list[Excursion]:
    medians = running_median(residuals)
    size = np.nan_to_num(np.abs(medians - statistics.quantiles(medians, [0.5])))
    peaks = np.array([part.max(axis=0) for part in np.array_split(size, _PARTS)])
    size /= _ABNORMAL * np.maximum(np.quantile(peaks, 0.6, axis=0), least)
    found = []
    for column in np.flatnonzero((size > 1).any(axis=0)).tolist():
        events = [
            Excursion(slice(e[0], e[-1] + MEDIAN_OF + 2), column, float(size[e, column].max()))
            for e in _events(size[:, column] > 1, len(size) // (2 * _PARTS))
        ]
        events.sort(key=lambda event: -event.size)
        if len(events) < _RECURRING and events[-1].size > _GROSS:
            found += events
            continue
        recurring = events[_MOST_FAULTS].size if len(events) > _MOST_FAULTS else 0.0
        found += [event for event in events[:_MOST_FAULTS] if event.size > 2 * recurring]
    return found


def gross(found: list[Excursion]) -> list[Excursion]:
    return [event for event in found if event.size > _GROSS]


def apart_from_load_changes(found: list[Excursion], rows: Floats) -> list[Excursion]:
    """Drops the moderate ones that leave most of the standardised signals (n, q) at a new level."""
    level = running_median(rows)

    def changed_load(event: Excursion) -> bool:
        before, after = max(0, event.rows.start - _TRANSIENT), event.rows.stop
        if after >= len(level):
            return False
        moved = np.abs(level[after] - level[before]) > _FAR
        return bool(moved.sum() > max(1, len(moved) / 2))

    return [event for event in found if event.size > _GROSS or not changed_load(event)]


def covered(found: list[Excursion], count: int) -> Flags:
    flags = np.zeros(count, np.bool_)
    for event in found:
        flags[event.rows] = True
    return flags


def _events(flags: Flags, apart: int) -> Iterator[Counts]:
    """The true rows, in groups that are more than `apart` rows from each other."""
    rows = np.flatnonzero(flags)
    yield from np.split(rows, np.flatnonzero(np.diff(rows) > apart) + 1)
