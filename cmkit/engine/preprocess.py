"""The stages before any model: puts samples on the grid, and splits the rows by run state."""

from collections.abc import Iterator
from typing import NamedTuple

from cmkit.contracts.source import Floats, Times
from cmkit.engine.align.grid import Aligner, Rows
from cmkit.engine.align.sporadic import Sporadic
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.gate.run_state import Gate, RunDown
from cmkit.engine.learn.model import Model
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import Flags, stretches

_MOST_VALUES = 2**18
"""Larger blocks are worked through in parts, to bound memory."""


class Segment(NamedTuple):
    """Consecutive rows with one run state. A run is running rows without a gap or a stop."""

    rows: Rows
    """With NaN for values outside the instrument's range."""
    raw: Floats
    """(n, q), with those values."""
    running: bool
    run_rows: int
    """How many rows of the same run came before."""
    stopping: Flags | None
    """(n,): running rows that head for a stop. None without a gate."""
    ended: int
    """The length of the run that ended just before these rows, or 0."""
    run_down: int
    """How many of that run's last rows were its run-down."""


class Preprocessor(Checkpointable):
    """`align` and `segments` are separate, as rows may have to wait between them for a model."""

    checkpointed = ("aligner", "sporadic", "gate", "run_down", "run_rows", "interrupted")

    def __init__(self, spec: AssetSpec) -> None:
        self.spec = spec
        self.aligner = Aligner(spec.period, spec.settings.lateness, spec.holds)
        self.sporadic = Sporadic(spec.signals)
        self.gate = Gate(spec)
        self.run_down = RunDown(self.gate, spec)
        self.run_rows = 0
        self.interrupted = False

    def follow(self, model: Model) -> None:
        self.sporadic.follow(model.about.columns.sporadic)

    def align(self, times: Times, values: Floats) -> Iterator[Rows]:
        """times (n,), values (n, q) in order of arrival -> the grid's rows that are now settled."""
        step = max(1, _MOST_VALUES // len(self.spec.signals))
        for start in range(0, len(times), step):
            yield from self.aligner.push(times[start : start + step], values[start : start + step])

    def segments(self, aligned: Rows) -> Iterator[Segment]:
        raw = self.sporadic.step(aligned)
        rows = self.spec.in_range(raw)
        running = self.gate.step(rows)
        if running is None:
            yield self._segment(rows, raw.values, True)
            return
        for start, stop in stretches(running):
            yield self._segment(rows.cut(start, stop), raw.values[start:stop], running[start])

    def interrupt(self) -> None:
        """The next rows do not continue the run."""
        self.interrupted = True

    def next_recording(self) -> None:
        """Take the next samples as another recording, whatever their times."""
        self.aligner = Aligner(self.spec.period, self.spec.settings.lateness, self.spec.holds)
        self.sporadic.forget_values()
        self.gate = Gate(self.spec)
        self.interrupt()

    def _segment(self, rows: Rows, raw: Floats, running: bool) -> Segment:
        broken, self.interrupted = rows.after_gap or self.interrupted, False
        ended = self.run_rows if broken or not running else 0
        before = self.run_rows - ended
        if running:
            self.run_rows = before + len(raw)
            return Segment(rows, raw, True, before, self.run_down.step(rows.values), ended, 0)
        self.run_rows, run_down = 0, self.run_down.end()
        return Segment(rows, raw, False, 0, None, ended, 0 if broken else min(run_down, ended // 4))
