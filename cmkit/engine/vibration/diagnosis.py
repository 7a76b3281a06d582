"""Names what is wrong with a rotating machine from one waveform, with nothing learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cmkit.contracts.spectra import Curve, Mark, Spectra
from cmkit.engine.vibration import shaft
from cmkit.engine.vibration.defects import Defect, Match, Search, highest_order
from cmkit.engine.vibration.findings import Finding
from cmkit.engine.vibration.spectra import (
    Frames,
    OrderSpectra,
    amplitude_spectrum,
    bands,
    envelope_spectra,
    waveform_spectrum,
)
from cmkit.engine.vibration.speed import refine_speed
from cmkit.settings.units import sensor_of

MOST_TURNS = 200
"""Revolutions in one diagnosis. More would blur with the speed, and show sound parts too."""
LEAST_TURNS = 2
"""With fewer, the defect frequencies cannot be told from each other."""
_POINTS = 1200
"""Of a drawn spectrum."""


class Diagnosis(NamedTuple):
    findings: list[Finding]
    """Bearing defects, strongest first, and then a fault of the shaft."""
    rpm: float
    speed_found: bool
    """Whether the waveform showed the speed."""
    frames: Frames
    waveform: OrderSpectra
    envelopes: OrderSpectra
    band: int
    defects: Sequence[Defect]
    unit: str

    def spectra(self, signal: str) -> Spectra:
        """What an analyst would look at, reduced for drawing."""
        speed, top = self.rpm / 60, highest_order(self.defects)
        low, high = bands(self.frames, top)[self.band]
        seen = min(top, self.envelopes.usable[self.band])
        envelope = np.sqrt(2 * self.envelopes.power[self.band, : int(seen / self.envelopes.step)])
        orders = np.sqrt(self.waveform.power[0, : int(top / self.waveform.step)])
        found = {finding.fault: finding.order for finding in self.findings}
        nearest = {
            fault: min(
                (d for d in self.defects if d.fault == fault),
                key=lambda d: abs(d.order - at),
                default=None,
            )
            for fault, at in found.items()
        }
        return Spectra(
            signal=signal,
            unit=self.unit,
            rpm=self.rpm,
            findings=tuple(finding.message for finding in self.findings),
            band=(low, high),
            spectrum=_reduced(amplitude_spectrum(self.frames), 1 / self.frames.seconds),
            low_spectrum=_reduced(orders, self.waveform.step * speed),
            envelope=_reduced(100 * envelope, self.envelopes.step * speed),
            marks=tuple(
                Mark(label=d.label, hertz=speed * (found[d.fault] if hit else d.order), found=hit)
                for d in self.defects
                for hit in [nearest.get(d.fault) is d]
            ),
        )


def diagnose(
    frames: Frames,
    defects: Sequence[Defect],
    unit: str = "",
    *,
    tachometer: bool = False,
    rough: float = shaft.ROUGH,
) -> Diagnosis:
    """`tachometer`: the speed of `frames` was measured. `rough`: see `shaft.ROUGH`."""
    top = highest_order(defects)
    waveform = waveform_spectrum(frames, top)
    whitened = envelope_spectra(frames, top, keep_tones=False)
    found = refine_speed(waveform, whitened, frames.mean_speed)
    factor = found or 1.0
    waveform, envelopes = waveform.at_speed(factor), whitened.at_speed(factor)
    speed = frames.mean_speed * factor

    matches: list[Match] = []
    if defects:
        with_tones = envelope_spectra(frames, top, keep_tones=True).at_speed(factor)
        matches = Search(envelopes, with_tones, speed, bool(found or tachometer)).matches(defects)
    findings = [match.finding for match in matches]
    variance = float(frames.samples.var(axis=1).mean())
    if found and (more := shaft.shaft_finding(waveform, speed, sensor_of(unit), variance, rough)):
        findings.append(more)
    envelopes, band = (matches[0].view.spectra, matches[0].band) if matches else (envelopes, 0)
    return Diagnosis(
        findings, 60 * speed, bool(found), frames, waveform, envelopes, band, defects, unit
    )


def _reduced(values: np.ndarray, step: float) -> Curve:
    """Keeps the highest of each few points, so that no line is lost."""
    each = -(-len(values) // _POINTS) or 1
    peaks = np.maximum.reduceat(values, np.arange(0, len(values), each)) if len(values) else values
    return Curve(
        start=step * (each - 1) / 2,
        step=step * each,
        values=tuple(float(f"{peak:.3g}") for peak in peaks),
    )
