"""The stage before all others: rows with waveforms in, slow rows with their features out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats, Times
from cmkit.engine.vibration.channel import Channel, Report
from cmkit.engine.vibration.framing import Frame
from cmkit.engine.vibration.signals import input_signals, slow_signals
from cmkit.engine.vibration.tracking import speed_through
from cmkit.errors import CmkitError, suggestion
from cmkit.settings.asset import Settings, Signal
from cmkit.times import SECOND

_STEPS = 32
"""Of a process signal's history, to a frame."""
_HISTORY = 4096
_NEVER = -(2**61)


class Reduced(NamedTuple):
    times: Times
    values: Floats
    """(n, signals)."""
    reports: list[Report]
    frames: list[tuple[int, Frame]]
    """Each with the place of its channel."""


class History:
    """The recent samples of a process signal, at most one to a step."""

    def __init__(self, step: int) -> None:
        self.step = step
        self.times, self.values = np.empty(0, np.int64), np.empty(0)

    def add(self, times: Times, values: Floats) -> None:
        good = np.isfinite(values)
        times, values = times[good], values[good]
        if not len(times):
            return
        # A clock that was set back starts the history anew.
        kept = slice(-_HISTORY, None) if (self.times[-1:] <= times[0]).all() else slice(0)
        steps = np.append(self.times[kept][-1:], times) // self.step
        new = np.append(True, steps[1:] > np.maximum.accumulate(steps)[:-1])[-len(times) :]
        self.times = np.append(self.times[kept], times[new])
        self.values = np.append(self.values[kept], values[new])

    def first_after(self, time: int) -> int:
        place = self.times.searchsorted(time, "right")
        return int(self.times[place]) if place < len(self.times) else -_NEVER

    def latest(self, after: int, until: int) -> float:
        place = self.times.searchsorted(until, "right") - 1
        return float(self.values[place]) if place >= 0 and self.times[place] > after else np.nan


class WaveformStage:
    """A row joins one frame of each waveform to the process signals as they then were. While no
    waveform comes, the process signals go on alone, once a period."""

    def __init__(self, settings: Settings, inputs: Sequence[str]) -> None:
        """`settings` have a layout, and still speak of the waveforms."""
        layout = settings.layout
        assert layout
        if missing := [name for name in input_signals(layout, ()) if name not in inputs]:
            raise CmkitError(
                f"the signal {missing[0]!r} is missing{suggestion(missing[0], inputs)}"
            )
        self.layout, self.inputs = layout, tuple(inputs)
        self.signals = slow_signals(layout, inputs)
        self.channels = [
            Channel(layout, waveform, settings.signals.get(waveform.signal) or Signal())
            for waveform in layout.waveforms
        ]
        self._edges = np.cumsum([0, *(len(channel.features.units) for channel in self.channels)])
        self._period = round(layout.period * SECOND)
        step = min(round(w.size / w.rate * SECOND) for w in layout.waveforms) // _STEPS
        self._process = {name: History(step) for name in self.signals[self._edges[-1] :]}
        self._parts: dict[int, Floats] = {}
        """The features of the row that is being put together, by channel."""
        self._time = self._last = _NEVER
        """Of that row, and of the last one given out."""
        self._owed: list[str] = []
        """The process signals that the last row had no fresh value of."""
        self._rows: list[tuple[int, Floats]] = []

    def push(self, times: Times, values: Floats) -> Reduced:
        """times (n,), values (n, inputs), NaN where absent."""
        columns = dict(zip(self.inputs, values.T, strict=True))
        for name, history in self._process.items():
            history.add(times, columns[name])
        frames = [
            (place, frame)
            for place, channel in enumerate(self.channels)
            for frame in channel.frames(times, columns[channel.waveform.signal])
        ]
        return self._reduce(frames, int(times.max()) if len(times) else _NEVER)

    def finish(self) -> Reduced:
        """No more data will come."""
        frames = [(place, f) for place, c in enumerate(self.channels) for f in c.framer.end_run()]
        return self._reduce(frames, -_NEVER // 2)

    def _reduce(self, frames: list[tuple[int, Frame]], newest: int) -> Reduced:
        reports = []
        frames.sort(key=lambda item: item[1].end)
        for place, frame in frames:
            self._advance(frame.end)
            if place in self._parts:
                self._give_out()
            self._time = max(frame.end, self._time) if self._parts else frame.end
            self._parts[place], report = self.channels[place].step(frame, self._speed(frame))
            reports += [report] if report else []
            if len(self._parts) == len(self.channels):
                self._give_out()
        self._advance(newest)
        rows, self._rows = self._rows, []
        times = np.array([time for time, _ in rows], np.int64)
        values = np.array([row for _, row in rows]).reshape(len(rows), len(self.signals))
        return Reduced(times, values, reports, frames)

    def _speed(self, frame: Frame) -> Floats:
        speed = self.layout.speed or np.nan
        if isinstance(speed, str):
            history = self._process[speed]
            return speed_through((history.times, history.values), frame.start, frame.end)
        return speed_through(speed, frame.start, frame.end)

    def _advance(self, now: int) -> None:
        """Give out what was due before `now`, for lack of a frame."""
        if self._parts and now > self._time + self._period:
            self._give_out()
        while self._process and not self._parts:
            half = self._last + self._period // 2
            owed = sorted((self._process[n].first_after(self._last), n) for n in self._owed)
            if owed and owed[0][0] <= min(half, now - 1):
                time = owed[0][0]
                names = [name for at, name in owed if at == time]
                self._owed = [name for name in self._owed if name not in names]
                self._rows.append((time, self._row(time, names)))
                continue
            time = min(h.first_after(half + self._period) for h in self._process.values())
            if time >= now:
                return
            self._rows.append((time, self._row(time, list(self._process))))
            self._last, self._owed = max(self._last + self._period, time - 2 * self._period), []

    def _give_out(self) -> None:
        row = self._row(self._time, list(self._process))
        for place, features in self._parts.items():
            row[self._edges[place] : self._edges[place + 1]] = features
        self._rows.append((self._time, row))
        fresh = np.isfinite(row[self._edges[-1] :])
        self._owed = [name for name, has in zip(self._process, fresh, strict=True) if not has]
        self._parts, self._last = {}, self._time

    def _row(self, time: int, names: list[str]) -> Floats:
        row = np.full(len(self.signals), np.nan)
        since = time - self._period // 2 if self._parts else time - self._period
        for column, (name, history) in enumerate(self._process.items(), self._edges[-1]):
            if name in names:
                row[column] = history.latest(since, time)
        return row
