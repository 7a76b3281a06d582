"""A signal is expected from the others, so its drift also shows in their deviations."""

from collections.abc import Callable

import numpy as np

from cmkit.contracts.source import Floats

_NEAR_TIE = 0.5
_LEAST_LEFT = 0.5
"""Of a signal's slope: what must be left of it once the effects of likelier causes are out."""


def is_cause(
    column: int, slopes: Floats, precision: Floats, preference: Callable[[int], tuple[bool, float]]
) -> bool:
    """Whether a signal drifts of itself. slopes (Q,) are over one span; precision (Q, Q).

    Between signals that explain the drift about equally well, the highest `preference` wins.
    """
    left, own = slopes.copy(), precision.diagonal()
    while left[column] / slopes[column] >= _LEAST_LEFT:
        evidence = left**2 * own
        tied = np.flatnonzero(evidence >= _NEAR_TIE * evidence.max()).tolist()
        if (cause := max(tied, key=preference)) == column:
            return True
        effects = left[cause] * precision[cause] / own
        left -= np.clip(effects, np.minimum(left, 0), np.maximum(left, 0))
        left[cause] = 0
    return False
