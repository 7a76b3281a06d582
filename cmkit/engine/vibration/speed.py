"""Finds the shaft's true speed near the stated one, from its harmonics."""

import numpy as np
import scipy  # loads its submodules on first use
from numpy.typing import NDArray

from cmkit.contracts.source import Floats
from cmkit.engine.vibration.spectra import OrderSpectra, surprise

SPEED_RANGE = 0.07
"""An induction motor runs within a few percent of its nameplate, by its load."""
_MAINS_HZ = np.array([50.0, 60.0])
_MAINS_DRIFT = 0.002
_HARMONICS = np.arange(1, 11)
_STEPS = 40
"""Of the search, to a bin at 1x: four to a bin at the highest harmonic."""
_IN_ENVELOPE = 4
"""Once-a-turn modulation has few harmonics."""
_CLEAR = 8.0
"""The surprise of a line that noise does not explain."""
_ALONE = 100.0
"""A line at 1x this far over the floor needs no second."""


def refine_speed(waveform: OrderSpectra, envelopes: OrderSpectra, stated: float) -> float | None:
    """-> true over `stated` speed (in Hz), or None if the spectra do not show the shaft."""
    if waveform.resolution > SPEED_RANGE:
        return None
    step = waveform.resolution / _STEPS
    factors = np.arange(1 - SPEED_RANGE, 1 + SPEED_RANGE, step)
    harmonics = np.append(_HARMONICS, _HARMONICS[:_IN_ENVELOPE])
    orders = factors[:, None] * harmonics
    tones = waveform.pick(waveform.ratio, orders[:, :-_IN_ENVELOPE])[0]
    modulation = envelopes.pick(envelopes.ratio, orders[:, -_IN_ENVELOPE:]).mean(axis=0)
    ratio = np.hstack([tones, modulation])
    hum = is_mains(orders * stated, waveform.resolution * stated)
    # A tone of another origin falls on some high harmonic of nearly any speed.
    lines = harmonics**-0.5 * np.log(np.maximum(ratio, 1))
    height, score = lines.sum(axis=1), (lines / (1 + hum)).sum(axis=1)
    # Hum proves no speed, but a synchronous machine may well turn as stated.
    telling = ~hum | (np.abs(factors - 1) <= _MAINS_DRIFT)[:, None]
    clear = surprise(ratio, waveform.averages) >= _CLEAR
    shown = (clear & telling)[:, harmonics <= 2].any(axis=1)
    shown &= (clear.sum(axis=1) >= 2) | (ratio[:, 0] >= _ALONE)
    # Not the flank of a line.
    shown &= height == scipy.ndimage.maximum_filter1d(height, _STEPS + 1)
    shown[[0, -1]] = False
    if not shown.any():
        return None
    best = int(np.where(shown, score, -1).argmax())
    # The noise at absent harmonics pulls the peak aside, so the clear ones alone place it.
    own = clear[best] & ~is_mains(orders[best] * stated, 6 * waveform.resolution * stated)
    near = slice(max(0, best - _STEPS // 4), best + _STEPS // 4 + 1)
    fit = np.log(ratio[near][:, own]).sum(axis=1)
    return float(factors[near][fit.argmax()] if own.any() else factors[best])


def is_mains(hertz: Floats, resolution: float) -> NDArray[np.bool_]:
    """Whether each frequency may be a harmonic of the mains."""
    each = hertz[..., None]
    off = np.abs(each - np.maximum(np.rint(each / _MAINS_HZ), 1) * _MAINS_HZ)
    return np.asarray((off <= np.maximum(_MAINS_DRIFT * each, resolution / 4)).any(axis=-1))
