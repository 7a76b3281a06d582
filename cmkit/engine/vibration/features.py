"""The figures that an analyst trends, from each frame of a waveform."""

from collections.abc import Sequence

import numpy as np
import scipy  # loads its submodules on first use

from cmkit.contracts.source import Floats
from cmkit.engine.vibration.defects import SLIP, Defect, defect_names
from cmkit.engine.vibration.spectra import HANN_BINS
from cmkit.settings.units import sensor_of

VELOCITY_BAND = (10.0, 1000.0)
"""Hz: the band of ISO 20816."""
BANDS = {
    "0_300hz": (0.0, 300.0),
    "300_1000hz": (300.0, 1000.0),
    "1_3khz": (1000.0, 3000.0),
    "3_10khz": (3000.0, 10000.0),
    "over_10khz": (10000.0, np.inf),
}
_USABLE = 0.9
"""The share of the spectrum that a converter's anti-alias filter leaves."""
_ENVELOPE_FROM = 1000.0
"""Hz. Impacts ring above the tones of the shaft."""


class Features:
    """What is computed from one waveform. `units` has each feature's name, in order."""

    def __init__(
        self,
        rate: float,
        unit: str,
        defects: Sequence[Defect] = (),
        speed_doubt: float | None = None,
    ) -> None:
        """`speed_doubt` is the share by which the speed may be off; None if there is none."""
        sensor = sensor_of(unit)
        self.rate, self.sensor, self.defects, self.speed_doubt = rate, sensor, defects, speed_doubt
        self.bands = {name: band for name, band in BANDS.items() if band[0] < _USABLE * rate / 2}
        self.units = {"velocity": "mm/s"} if sensor else {}
        self.units |= {"rms": unit, "crest": "", "kurtosis": ""} | dict.fromkeys(self.bands, unit)
        if speed_doubt is not None:
            self.units |= dict.fromkeys(("1x", "2x"), "mm/s" if sensor else unit)
            self.units |= dict.fromkeys(defect_names(defects), unit)

    def of(self, samples: Floats, speed: float) -> Floats:
        """samples (n,), and the speed in Hz or NaN -> (features,). All but two are RMS values."""
        mean = samples.mean(dtype=np.float64)
        centred = (samples - mean).astype(np.float32)
        peak = float(np.abs(centred).max())
        scale = peak or 1.0
        centred /= scale  # or the fourth power of a large count would overflow
        squares = centred * centred
        variance = float(squares.mean())
        shape = (
            [variance**-0.5, float(squares @ squares) / len(squares) / variance**2]
            if peak
            else [np.nan] * 2
        )
        spectrum = scipy.fft.rfft(centred, norm="forward") * scale
        step = self.rate / len(samples)
        power = _hann_power(spectrum)
        hertz = step * np.arange(
            min(int(np.fmax(VELOCITY_BAND[1], 3 * speed) / step) + 3, len(power))
        )
        low = power[: len(hertz)]
        found = []
        if self.sensor:
            low = low * self.sensor.to_velocity(np.maximum(hertz, step)) ** 2
            found.append(_band(low, step, *VELOCITY_BAND))
        # A vibration sensor's offset is gravity or bias. That of a pressure is its level.
        found += [np.hypot(variance**0.5 * peak, 0 if self.sensor else mean), *shape]
        found += [_band(power, step, *band) for band in self.bands.values()]
        if self.speed_doubt is not None:
            found += [_line(low, step, order * speed, self.speed_doubt) for order in (1, 2)]
        if self.speed_doubt is not None and self.defects:
            envelope, doubt = self._envelope(spectrum, step), self.speed_doubt + SLIP
            found += [_line(envelope, step, d.order * speed, doubt) for d in self.defects]
        return np.array(found)

    def _envelope(self, spectrum: np.ndarray, step: float) -> Floats:
        band = spectrum[round(min(_ENVELOPE_FROM, self.rate / 8) / step) :]
        analytic = scipy.fft.ifft(
            band, scipy.fft.next_fast_len(len(spectrum), real=True), norm="forward"
        )
        lines = scipy.fft.rfft(2 * np.abs(analytic), norm="forward")
        lines[0] = 0
        return _hann_power(lines)


def _hann_power(spectrum: np.ndarray) -> Floats:
    """Each bin's part of the mean square under a Hann window, from the plain one-sided spectrum."""
    padded = np.concatenate([spectrum[1:2].conj(), spectrum, spectrum[-2:-1].conj()])
    tapered = spectrum - (padded[:-2] + padded[2:]) / 2
    power = np.abs(tapered).astype(np.float64) ** 2 * (2 / HANN_BINS)
    power[0] /= 2
    return np.asarray(power)


def _band(power: Floats, step: float, low: float, high: float) -> float:
    first, stop = (int(min(np.ceil(edge / step - 1e-6), len(power))) for edge in (low, high))
    return float(np.sqrt(power[first:stop].sum()))


def _line(power: Floats, step: float, hertz: float, doubt: float) -> float:
    """The RMS of the highest line within a share `doubt` of a frequency; 0 if out of reach."""
    if np.isnan(hertz):
        return np.nan
    if not 1 <= hertz / step < (len(power) - 2) / (1 + doubt):
        return 0.0
    first, last = (max(1, round(hertz / step * (1 + side * doubt))) for side in (-1, 1))
    return float(np.sqrt(np.convolve(power[first - 1 : last + 2], np.ones(3), "valid").max()))
