"""Finds the signals whose daily deviations drift, and for how long they have."""

from functools import cache
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats

LONGEST = 180
"""Days that a trend looks back."""
LEAST_DAYS = 14
"""With values. Weather and production plans explain most shorter drifts."""
_SPANS = np.unique(np.geomspace(LEAST_DAYS, LONGEST, 12).round().astype(np.int64))
_SIGNIFICANCE = 6.0
"""Standard errors. It is high, as every signal is tested over a dozen spans every day."""
_LEAST_DRIFT = 0.25
"""Of the tolerance, within a season. A healthy signal wanders by about that much."""
_SEASON = 90
_MOST_MEMORY = 0.9
RESOLUTION = 1e-3
"""Of the tolerance: the least scatter that a fit is credited with."""


class Drift(NamedTuple):
    column: int
    span: int
    """The days over which it is clearest."""
    slopes: Floats
    """(q,): every signal's change per day over that span, or 0 if it has too few values."""


def find_drifts(deviations: Floats, tolerance: Floats) -> list[Drift]:
    """deviations (LONGEST, q): a row a calendar day, NaN without a value. tolerance (q,)."""
    known = ~np.isnan(deviations)
    y = np.where(known, deviations, 0.0)
    paired = known & np.roll(known, 1, axis=0)
    paired[0] = False
    steps = np.where(paired, y - np.roll(y, 1, axis=0), 0.0)
    inside, by_day, by_day_squared = _weights()
    n, sum_y, sum_yy, pairs, sum_steps, sum_squared_steps = inside @ np.stack(
        [known, y, y * y, paired, steps, steps * steps]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        sum_x = by_day @ known
        xx = by_day_squared @ known - sum_x**2 / n
        slope = (by_day @ y - sum_x * sum_y / n) / xx
        scatter = np.maximum(sum_yy - sum_y**2 / n - slope**2 * xx, 0) / (n - 2)
        scatter += (RESOLUTION * tolerance) ** 2
        roughness = (sum_squared_steps - 2 * slope * sum_steps) / pairs + slope**2
        independent = independent_share(np.nan_to_num(1 - roughness / (2 * scatter)), n)
        clarity = np.abs(slope) * np.sqrt(xx * independent / scatter)
        days = np.sqrt(12 * xx / n)
        least = _LEAST_DRIFT * tolerance * np.sqrt(np.maximum(_SEASON / days, 1))
        clarity[~((n >= LEAST_DAYS) & (np.abs(slope) * days >= least))] = 0
    columns = np.flatnonzero(clarity.max(axis=0) >= _SIGNIFICANCE).tolist()
    slope[~(n >= LEAST_DAYS)] = 0
    clearest = clarity.argmax(axis=0)
    return [Drift(j, int(_SPANS[clearest[j]]), slope[clearest[j]]) for j in columns]


def independent_share(memory: Floats, days: Floats | int) -> Floats:
    """What one of `days` counts for, if the errors of a fit correlate by `memory` from day to day.

    The fit itself absorbs some of that correlation, which is put back (Marriott and Pope, 1954).
    """
    memory = np.clip(memory + (2 + 4 * memory) / days, 0, _MOST_MEMORY)
    return (1 - memory) / (1 + memory)


@cache
def _weights() -> Floats:
    """(3, spans, LONGEST): 1, the day and its square within each span. Today is day 0."""
    day = np.arange(1.0 - LONGEST, 1)
    inside = day > -_SPANS[:, None]
    return np.stack([inside, inside * day, inside * day**2])
