"""Finds the shaft's true speed near the stated one, from its harmonics."""

import numpy as np
from numpy.typing import NDArray

from cmkit.contracts.source import Floats
from cmkit.engine.vibration.spectra import OrderSpectra, surprise

SPEED_RANGE = 0.07
"""An induction motor runs within a few percent of its nameplate, by its load."""
_MAINS_HZ = np.array([50.0, 60.0])
_MAINS_DRIFT = 0.002
_HARMONICS = np.arange(1, 11)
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
    step = waveform.resolution / (4 * _HARMONICS[-1])
    factors = np.arange(1 - SPEED_RANGE, 1 + SPEED_RANGE, step)
    harmonics = np.append(_HARMONICS, _HARMONICS[:_IN_ENVELOPE])
    orders = factors[:, None] * harmonics
    tones = waveform.pick(waveform.ratio, orders[:, :-_IN_ENVELOPE])[0]
    modulation = envelopes.pick(envelopes.ratio, orders[:, -_IN_ENVELOPE:]).mean(axis=0)
    ratio = np.hstack([tones, modulation])
    # A tone of another origin falls on some high harmonic of nearly any speed.
    weight = harmonics**-0.5 / (1 + is_mains(orders * stated, waveform.resolution * stated))
    best = int((weight * np.log(np.maximum(ratio, 1))).sum(axis=1).argmax())
    clear = harmonics[surprise(ratio[best], waveform.averages) >= _CLEAR]
    shown = ratio[best, 0] >= _ALONE or (len(clear) >= 2 and clear.min() <= 2)
    return float(factors[best]) if shown and 0 < best < len(factors) - 1 else None


def is_mains(hertz: Floats, resolution: float) -> NDArray[np.bool_]:
    """Whether each frequency may be a harmonic of the mains."""
    each = hertz[..., None]
    off = np.abs(each - np.maximum(np.rint(each / _MAINS_HZ), 1) * _MAINS_HZ)
    return np.asarray((off <= np.maximum(_MAINS_DRIFT * each, resolution / 4)).any(axis=-1))
