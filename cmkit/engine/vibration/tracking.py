"""Follows the shaft's speed through a frame."""

import numpy as np

from cmkit.contracts.source import Floats, Times

_SPEED_STEPS = 32


def speed_through(speed: float | tuple[Times, Floats], start: int, end: int) -> Floats:
    """rpm, fixed or as a signal -> revolutions a second, at even steps from `start` to `end`.

    Only the signal's samples up to `end` count, and it is NaN if there are none.
    """
    if not isinstance(speed, tuple):
        return np.array([speed / 60])
    times, rpm = speed
    first, stop = np.searchsorted(times, [start, end], "right")
    if not stop:
        return np.full(_SPEED_STEPS, np.nan)
    known = slice(max(0, first - 1), stop)
    # The mean within each step, so that a noisy tachometer does not jitter the angle.
    fine = np.linspace(0, end - start, 16 * _SPEED_STEPS)
    through = np.interp(fine, times[known] - start, np.abs(rpm[known]))
    return np.asarray(through.reshape(_SPEED_STEPS, -1).mean(axis=1) / 60)
