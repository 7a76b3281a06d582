"""One waveform of a running asset: features from each frame, and a diagnosis now and then."""

from collections import deque
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats, Times
from cmkit.contracts.spectra import Spectra
from cmkit.engine.vibration import shaft
from cmkit.engine.vibration.diagnosis import LEAST_TURNS, MOST_TURNS, Diagnosis, diagnose
from cmkit.engine.vibration.findings import Finding
from cmkit.engine.vibration.framing import MOST_SAMPLES, Frame, Framer
from cmkit.engine.vibration.signals import features_of
from cmkit.engine.vibration.spectra import Frames
from cmkit.settings.asset import Signal
from cmkit.settings.vibration import Layout, Waveform
from cmkit.times import SECOND

_QUICK_TURNS, _FULL_TURNS = 24, 100
"""In a diagnosis. The quick one serves bursts, which are far apart, and the first looks at a
new level."""
_MOST_FRAMES = 32
_REST = 20 * SECOND
"""Between diagnoses of a continuous waveform, which cost ten times as much as its features."""
_FOLLOW_UPS = 4
"""Diagnoses without a rest after the findings or the level have changed."""
_JUMP = 1.5


class Report(NamedTuple):
    """The outcome of one diagnosis."""

    time: int
    signal: str
    findings: list[Finding]
    level: float
    """The waveform's standard deviation."""
    turning: bool
    """Whether the shaft was seen to turn."""
    spectra: Spectra | None = None
    """Only while the findings are news."""


class Channel:
    def __init__(self, layout: Layout, waveform: Waveform, given: Signal) -> None:
        self.waveform, self.given = waveform, given
        stride = round(layout.period * waveform.rate)
        self.framer = Framer(waveform.rate, waveform.size, stride)
        self.features = features_of(layout, waveform)
        self.latest: Diagnosis | None = None
        self._diagnoses, self._tachometer = bool(layout.speed), isinstance(layout.speed, str)
        self._pool: deque[tuple[Frame, Floats]] = deque(maxlen=_MOST_FRAMES)
        self._rest = range(0)
        self._follow_ups, self._first_looks = _FOLLOW_UPS, _FOLLOW_UPS
        self._level = 0.0

    def frames(self, times: Times, values: Floats) -> list[Frame]:
        """times and values (n,), NaN where absent."""
        least, most = self.given.range or (-1e30, 1e30)
        good = (values >= least) & (values <= most)
        return self.framer.push(*((times, values) if good.all() else (times[good], values[good])))

    def step(self, frame: Frame, speed: Floats) -> tuple[Floats, Report | None]:
        """speed (k,) through the frame, in Hz -> its features, all NaN if the sensor is dead."""
        if not np.ptp(frame.samples):
            return np.full(len(self.features.units), np.nan), None
        features = self.features.of(frame.samples, float(speed.mean()))
        usable = speed.min() > 0 and speed.max() < self.waveform.rate / 6
        if not (self._diagnoses and usable and len(frame.samples) == self.waveform.size):
            return features, None
        level = float(frame.samples.std())
        if self._level and level > _JUMP * self._level:
            self._rest, self._level = range(0), level
            self._follow_ups = self._first_looks = _FOLLOW_UPS
        if frame.end in self._rest:
            return features, None
        self._pool.append((frame, speed))
        frames = self._pooled()
        return features, frames and self._diagnose(frames, frame.end, level)

    def _pooled(self) -> Frames | None:
        """The pool as one long frame or as bursts, once it holds enough revolutions."""
        rate, size = self.waveform.rate, self.waveform.size
        continuous = self.framer.stride == size
        if continuous and len(self._pool) > 1:
            (before, _), (last, _) = self._pool[-2], self._pool[-1]
            while len(self._pool) > 1 and not 0 < last.start - before.end < 2 * SECOND / rate:
                self._pool.popleft()
        speeds = np.array([speed for _, speed in self._pool])
        turns = float(speeds.mean(axis=1).sum()) * size / rate
        wanted = _FULL_TURNS if continuous and not self._first_looks else _QUICK_TURNS
        if turns < wanted and len(speeds) < min(_MOST_FRAMES, MOST_SAMPLES // size):
            return None
        samples = np.array([frame.samples for frame, _ in self._pool])
        self._pool.clear()
        if continuous:
            samples, speeds = samples.reshape(1, -1), speeds.reshape(1, -1)
        frames = Frames(samples, rate, speeds)
        if (share := MOST_TURNS / frames.turns) < 1:
            parts = (part[:, : int(np.ceil(share * part.shape[1]))] for part in (samples, speeds))
            frames = Frames(next(parts), rate, next(parts))
        return frames if frames.turns >= LEAST_TURNS else None

    def _diagnose(self, frames: Frames, time: int, level: float) -> Report:
        rough = self.given.zones[0] if self.given.zones else shaft.ROUGH
        found = diagnose(
            frames,
            self.features.defects,
            self.waveform.unit,
            tachometer=self._tachometer,
            rough=rough if self.features.sensor else np.inf,
        )
        before = {finding.fault for finding in self.latest.findings} if self.latest else set()
        changed = before != {finding.fault for finding in found.findings}
        self._follow_ups = _FOLLOW_UPS if changed else max(0, self._follow_ups - 1)
        self._first_looks = max(0, self._first_looks - 1)
        self._rest = range(time, time + _REST * (not self._follow_ups))
        self.latest, self._level, signal = found, level, self.waveform.signal
        spectra = found.spectra(signal) if found.findings and self._follow_ups else None
        turning = found.speed_found or self._tachometer
        return Report(time, signal, found.findings, level, turning, spectra)
