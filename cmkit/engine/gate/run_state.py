"""Tells running from stopped, allowing for settling and for running down."""

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.align.grid import Rows
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.gate.stops import DEEP
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import Flags, fill_forward, streak
from cmkit.times import SECOND

_LATELY = 32
_SAG_ROWS = 4
"""A signal in the lowest quarter of its band counts as sagging for so long, despite noise."""


class Gate(Checkpointable):
    checkpointed = ("was_running", "started", "last_time")

    def __init__(self, spec: AssetSpec) -> None:
        self.follow(spec)
        self.was_running = False
        self.started = self.last_time = 0

    def follow(self, spec: AssetSpec) -> None:
        self.column, running = spec.gate_column, spec.running
        self.above = -np.inf if not running or running.above is None else running.above
        self.below = np.inf if not running or running.below is None else running.below
        self.settle = round(running.settle * SECOND) if running else 0

    def assume_settled(self, time: int) -> None:
        """For a recording that is known to begin, at `time`, long after the machine started."""
        self.was_running, self.started, self.last_time = True, time - self.settle, time

    def step(self, rows: Rows) -> Flags | None:
        """(n,): the rows in which the machine runs and has settled. None stands for all."""
        if self.column is None:
            return None
        times, level = rows.times, rows.values[:, self.column]
        running = (level > self.above) & (level < self.below)
        # The machine may have been off during a gap.
        was_running = self.was_running and not (
            rows.after_gap and times[0] - self.last_time > self.settle
        )
        if times[0] < self.last_time:  # a wrong clock was put right
            self.started += int(times[0]) - self.last_time
        self.last_time = int(times[-1])
        if was_running and times[0] - self.started >= self.settle and running.all():
            return None
        running = fill_forward(running, ~np.isnan(level), self.was_running)
        starts = running & ~np.concatenate([[was_running], running[:-1]])
        started = fill_forward(times, starts, self.started)
        self.was_running, self.started = bool(running[-1]), int(started[-1])
        settled: Flags = running & (times - started >= self.settle)
        return settled


class RunDown(Checkpointable):
    """A machine that is being stopped looks faulty until the gate closes. We cannot look ahead, so
    an alarm waits while the gate's signal heads for its threshold, for a limited time."""

    checkpointed = ("recent", "level_for", "total", "count", "was_heading", "left")

    def __init__(self, gate: Gate, spec: AssetSpec) -> None:
        self.gate, self._spec = gate, spec
        self.recent = np.full(_LATELY, np.nan)
        self.level_for = np.full(1, _SAG_ROWS)
        """Rows since any signal sagged."""
        self.was_heading, self.left = False, 0
        """`left` rows of a new run still carry the evidence of the last one's run-down."""
        self.total, self.count = 0.0, 0
        """Of the gate's margin in running rows, until its band is learned."""
        self.follow(spec)

    def follow(self, spec: AssetSpec) -> None:
        # Two rows of the slowest run-down. A smaller dip is noise, and must delay no alarm.
        self._least_drop = min(2 * spec.period / spec.run_down_seconds, 0.1)
        bands = np.array([spec.traits.stops.bands.get(name, (0, 0)) for name in spec.signals])
        self._sags_below = np.where(bands[:, 0] > 0, bands @ (0.75, 0.25), -np.inf)

    def step(self, values: Floats) -> Flags | None:
        """values (n, q) -> (n,): the rows that head for a stop. None without a gate."""
        if self.gate.column is None:
            return None
        heading = self._heading(values)
        self.was_heading = bool(heading[-1])
        heading[: self.left] = True
        self.left = max(0, self.left - len(values))
        return heading

    def _heading(self, values: Floats) -> Flags:
        gate = self.gate
        level = values[:, gate.column]
        margin = np.concatenate([self.recent, np.minimum(level - gate.above, gate.below - level)])
        self.recent = margin[-_LATELY:].copy()
        heading: Flags = margin[_LATELY:] < (1 - self._least_drop) * margin[:-_LATELY]
        if not self._spec.traits.stops.bands:
            totals = self.total + np.nancumsum(margin[_LATELY:])
            counts = self.count + np.arange(1, len(totals) + 1)
            self.total, self.count = float(totals[-1]), int(counts[-1])
            return np.asarray(heading | (margin[_LATELY:] < DEEP * totals / counts))
        # A run bit or a slow tag shows nothing of a run-down, so the other signals must.
        sagging = np.count_nonzero(values < self._sags_below, axis=1, keepdims=True)
        level_for = streak(sagging == 0, self.level_for)
        self.level_for = level_for[-1].copy()
        same = margin[_LATELY - 1 :] == margin[_LATELY - 2 : -1]
        heading |= (same[1:] | same[:-1]) & (level_for[:, 0] < _SAG_ROWS)
        return heading

    def pause(self, values: Floats) -> None:
        """values (n, q): rows that are not judged, in which the gate may have closed."""
        gate = self.gate
        if self.was_heading and self._spec.traits.stops.bands:
            level = values[:, gate.column]
            if ((level <= gate.above) | (level >= gate.below)).any():
                self.left = int(self._spec.run_down_seconds / self._spec.period)
