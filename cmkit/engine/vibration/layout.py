"""Decides which signals are waveforms and how they are framed, from the start of the data."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats, Times
from cmkit.engine.align.grid import estimate_period
from cmkit.engine.learn.reservoir import WAVEFORM_PERIOD
from cmkit.engine.learn.training import LEAST_FRAMES
from cmkit.engine.vibration.framing import (
    LEAST_RATE,
    LEAST_SAMPLES,
    MOST_SAMPLES,
    oscillates,
    run_edges,
)
from cmkit.errors import CmkitError
from cmkit.settings.asset import Settings, Signal
from cmkit.settings.units import sensor_of
from cmkit.settings.vibration import Layout, Waveform
from cmkit.times import SECOND

LONGEST_BURST = 12.0
"""Seconds. A waveform that goes on for longer is continuous."""
_BURSTS_TO_SEE = 3
"""The first may have lost its start, and the last its end."""
_WEEK, _MINUTE = 7 * 86400.0, 60.0
_ENOUGH_FRAMES = 64
"""To learn from."""
_FRAME_SECONDS, _FRAME_TURNS, _LONGEST_FRAME = 1.0, 10, 10.0
_MOST_BURSTS = 16
_TO_TELL_PERIOD = 32
_MOST_SLOW_ROWS = 100_000
_WINDOW_KEYS = ("detector", "scorer", "window", "depth", "stride", "adapt")

_Series = Mapping[str, tuple[Times, Floats]]


class Sampling(NamedTuple):
    rate: float
    burst: int | None
    """Samples in one, unless the waveform is continuous."""
    every: float
    """Seconds from one burst to the next."""


def may_have_features(settings: Settings) -> bool:
    """False where the settings alone say that nothing is a waveform, or that it is judged raw."""
    if settings.asks_for_features:
        return True
    chose_windows = any(getattr(settings, key) for key in _WINDOW_KEYS)
    fast = settings.period is None or settings.period < WAVEFORM_PERIOD
    return fast and not chose_windows and (settings.learn or _MINUTE) >= _MINUTE


class Head:
    """Collects an asset's first rows, until more would not change the layout."""

    def __init__(self, signals: Sequence[str], settings: Settings) -> None:
        self.signals, self.settings = tuple(signals), settings
        self.blocks: list[tuple[Times, Floats]] = []
        self.is_enough = False
        self._counts = np.zeros(len(signals), np.int64)
        self._slow = np.zeros(len(signals), np.bool_)
        self._column, self._period = 0, 0.0
        """Of the first signal that was seen to be fast."""
        self._times: list[Times] = []

    @property
    def has_waveform(self) -> bool:
        return bool(self._period)

    @property
    def is_fast(self) -> bool:
        return self.settings.asks_for_features or self.has_waveform

    def add(self, times: Times, values: Floats) -> None:
        self.blocks.append((times, values))
        self._counts += np.count_nonzero(~np.isnan(values), axis=0)
        if not self._period:
            self._look_for_waveform()
        elif len(own := times[~np.isnan(values[:, self._column])]):
            self._times.append(own)
        else:
            return
        if self._period:
            lengths = np.diff(run_edges(np.concatenate(self._times), 1 / self._period))
            longest = min(LONGEST_BURST, self.settings.learn or np.inf)
            self.is_enough = (
                lengths.max() * self._period >= longest or len(lengths) >= _BURSTS_TO_SEE
            )

    def _look_for_waveform(self) -> None:
        """Where one is asked for, process signals may come for long before its first burst."""
        asked = self.settings.asks_for_features or bool(self.settings.period)
        counts = self._counts * ~self._slow
        if counts.max() >= (LEAST_SAMPLES if asked else _TO_TELL_PERIOD):
            column = int(counts.argmax())
            own = [times[~np.isnan(values[:, column])] for times, values in self.blocks]
            first = np.concatenate(own)[:4096]
            period = estimate_period(first) if np.ptp(first) else np.inf
            if _is_fast(period, self.settings):
                self._column, self._period, self._times = column, period, own
            self._slow[column] = True
        given_up = self._slow.all() or self._counts.max() > _MOST_SLOW_ROWS
        self.is_enough = bool(given_up if asked else self._slow.any())

    def plan(self, units: Mapping[str, str], learn: float | None) -> Layout | None:
        """`learn`: the seconds to learn from, if known. None: there are no features to make."""
        if not (self.blocks and self.is_fast):
            return None
        times, values = (np.concatenate(part) for part in zip(*self.blocks, strict=True))
        series = {
            name: (times[good], column[good])
            for name, column in zip(self.signals, values.T, strict=True)
            if (good := np.isfinite(column)).any()
        }
        return _plan(series, units, self.settings, learn)


def _plan(
    head: _Series, units: Mapping[str, str], settings: Settings, learn: float | None
) -> Layout | None:
    units = {**units, **{name: s.unit for name, s in settings.signals.items() if s.unit}}
    found = _waveforms(head, units, settings)
    if not found:
        if settings.asks_for_features:
            raise CmkitError(
                f"no signal is a waveform of {LEAST_RATE:g} Hz or more, which `speed`, `bearing` "
                "and `zones` are for; if one is, give it its `rate`"
            )
        return None
    frame = _FRAME_SECONDS
    if isinstance(settings.speed, float):
        frame = float(np.clip(np.ceil(_FRAME_TURNS * 60 / settings.speed), frame, _LONGEST_FRAME))
    if learn and settings.asks_for_features:
        shortest = max(4 * LEAST_SAMPLES / sampling.rate for sampling in found.values())
        frame = min(frame, max(shortest, learn / _ENOUGH_FRAMES))
    period = min(sampling.every if sampling.burst else frame for sampling in found.values())
    if settings.period and settings.period > 1 / LEAST_RATE:
        period, frame = settings.period, min(settings.period, _LONGEST_FRAME)
    waveforms = tuple(
        Waveform(signal=name, rate=rate, size=size, unit=units.get(name, ""))
        for name, (rate, burst, _) in found.items()
        for size in [min(burst or round(frame * rate), round(period * rate), MOST_SAMPLES)]
    )
    if (size := min(waveform.size for waveform in waveforms)) < LEAST_SAMPLES:
        if not settings.asks_for_features:
            return None
        raise CmkitError(
            f"a waveform needs {LEAST_SAMPLES} samples in a row and period, not {size}"
        )
    usual = _WEEK
    if not settings.asks_for_features:
        if learn and learn < max(_MINUTE, LEAST_FRAMES * period):
            return None
        frames = _MINUTE * waveforms[0].rate / waveforms[0].size
        usual = period * max(frames, _ENOUGH_FRAMES)
    speed, bearing = settings.speed, settings.bearing
    return Layout(waveforms=waveforms, period=period, learn=usual, speed=speed, bearing=bearing)


def _waveforms(head: _Series, units: Mapping[str, str], settings: Settings) -> dict[str, Sampling]:
    """Those with a `rate`; else the fast ones that have a vibration's unit, or that oscillate."""
    fast = {
        name: sampling
        for name, (times, _) in head.items()
        if name not in (settings.speed, *settings.context)
        and (sampling := _sampling(times, settings.signals.get(name) or Signal(), settings))
    }
    if declared := {name: s.rate for name, s in settings.signals.items() if s.rate}:
        like = next((fast[name] for name in declared if name in fast), Sampling(0, None, 0))
        return {name: fast.get(name) or like._replace(rate=rate) for name, rate in declared.items()}
    swinging = [name for name in fast if oscillates(head[name][1])]
    # A level such as a temperature may be sampled as fast, with a little noise.
    wide = [name for name in swinging if head[name][1].std() > abs(head[name][1].mean()) / 50]
    chosen = {*(wide or swinging), *(name for name in fast if sensor_of(units.get(name, "")))}
    found = {name: sampling for name, sampling in fast.items() if name in chosen}
    if found:  # A channel may be silent at first.
        silent = (n for n in settings.signals if n not in head and settings.signals[n].zones)
        found |= dict.fromkeys(silent, next(iter(found.values())))
    return found


def _sampling(times: Times, signal: Signal, settings: Settings) -> Sampling | None:
    if len(times) < LEAST_SAMPLES:
        return None
    period = 1 / signal.rate if signal.rate else estimate_period(times[:32768])
    if not signal.rate and settings.period and abs(settings.period / period - 1) < 0.05:
        period = settings.period
    if not _is_fast(period, settings):
        return None
    edges = np.array(run_edges(times, 1 / period)[: _MOST_BURSTS + 1])
    lengths, starts = np.diff(edges), times[edges[:-1]]
    if len(lengths) < 2 or lengths.max() * period >= LONGEST_BURST:
        return Sampling(1 / period, None, 0.0)
    whole = slice(1, None) if len(lengths) > 2 else slice(None)
    burst = int(np.quantile(lengths[whole][:-1], 0.5, method="lower"))
    every = float(f"{np.median(np.diff(starts[whole])) / SECOND:.3g}")
    # Dropouts in a continuous waveform leave most of it there.
    is_burst = burst * period < max(every / 2, _FRAME_SECONDS) and every > 0
    return Sampling(1 / period, burst if is_burst else None, every)


def _is_fast(period: float, settings: Settings) -> bool:
    return period <= 1 / LEAST_RATE if settings.asks_for_features else period < WAVEFORM_PERIOD
