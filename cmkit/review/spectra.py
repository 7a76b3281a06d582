"""Draws the spectra of a diagnosis as SVG, for `cmkit diagnose --report` and an episode's page."""

from typing import NamedTuple

import numpy as np

from cmkit.contracts.spectra import Curve, Spectra

_HARMONICS = range(1, 5)
_DECADES = 4


class Guide(NamedTuple):
    """A vertical line. Places are in percent of the plot."""

    place: float
    label: str
    style: str
    row: int = 0


class Plot(NamedTuple):
    title: str
    detail: str
    points: str
    x_ticks: list[tuple[float, float]]
    y_ticks: list[tuple[float, float]]
    """Each as (place, value)."""
    guides: list[Guide]


def plots(spectra: Spectra) -> list[Plot]:
    (low, high), speed = spectra.band, spectra.rpm / 60
    unit = f"{spectra.unit} RMS".strip()
    defects = [
        (
            harmonic * mark.hertz,
            f"{mark.label} {mark.hertz:.4g} Hz" * (harmonic == 1),
            f"part-{row % 4}" + " found" * mark.found,
            row % 4,
        )
        for row, mark in enumerate(spectra.marks)
        for harmonic in _HARMONICS
    ]
    shaft = [(n * speed, f"{n}x", "shaft", 0) for n in range(1, 11)]
    band = (
        f"of {low:.0f} to {high:.0f} Hz, in % of the mean; defect frequencies and their harmonics"
    )
    return [
        _plot("Envelope spectrum", band, spectra.envelope, defects),
        _plot("Shaft harmonics", f"{unit}, at {spectra.rpm:.5g} rpm", spectra.low_spectrum, shaft),
        _plot("Spectrum", unit, spectra.spectrum, [], logarithmic=True),
    ]


def _plot(
    title: str,
    detail: str,
    curve: Curve,
    guides: list[tuple[float, str, str, int]],
    logarithmic: bool = False,
) -> Plot:
    values = np.array(curve.values or (0.0,))
    hertz = curve.start + curve.step * np.arange(len(values))
    width, peak = hertz[-1] or 1.0, values.max() or 1.0
    if logarithmic:
        top = np.ceil(np.log10(peak))
        heights = 1 + np.maximum(np.log10(np.maximum(values, 1e-300)) - top, -_DECADES) / _DECADES
        y_ticks = [(100 * n / _DECADES, 10 ** (top - n)) for n in range(_DECADES + 1)]
    else:
        top = peak * (1.1 + 0.13 * len({row for *_, row in guides}))  # room for the labels
        heights = values / top
        y_ticks = [(100 - 100 * tick / top, tick) for tick in _ticks(top, 4)]
    points = zip(100 * hertz / width, 100 - 100 * heights, strict=True)
    return Plot(
        title,
        detail,
        " ".join(f"{x:.2f},{y:.1f}" for x, y in points),
        [(100 * tick / width, tick) for tick in _ticks(0.96 * width, 8)],
        y_ticks,
        [Guide(100 * at / width, *rest) for at, *rest in guides if at < width],  # type: ignore[arg-type]
    )


def _ticks(top: float, most: int) -> list[float]:
    power = 10 ** np.floor(np.log10(top / most))
    step = next(power * factor for factor in (1, 2, 5, 10) if top / (power * factor) <= most)
    return [float(tick) for tick in np.arange(0, top, step)]
