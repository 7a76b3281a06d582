"""The one pipeline: align, gate, check the sensors, then learn or judge, then alarm."""

from collections import deque
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from cmkit.contracts.episode import AssetState
from cmkit.contracts.source import Floats, Times
from cmkit.engine.alarms.episodes import Episodes
from cmkit.engine.alarms.machine import Alarm, Alarmed
from cmkit.engine.align.grid import Aligner, Rows
from cmkit.engine.align.sporadic import Sporadic
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.detect.scorer import ScoredWindows, Tail, WindowScorer
from cmkit.engine.gate.run_state import Gate
from cmkit.engine.gate.sensors import Sensors
from cmkit.engine.learn.model import Model
from cmkit.engine.learn.reservoir import WAVEFORM_PERIOD, Reservoir
from cmkit.engine.learn.training import TrainingSet
from cmkit.engine.results import Update, Verdicts
from cmkit.engine.signals import SignalSettings
from cmkit.engine.streaks import fill_forward, stretches
from cmkit.errors import CmkitError
from cmkit.settings.asset import Settings

_STATES: tuple[AssetState, ...] = ("no-data", "normal", "alarm", "learning")
_MOST_VALUES = 2**18
"""Larger blocks are worked through in parts, to bound memory."""


class Runner(Checkpointable):
    """Watches one asset. Its results do not depend on how the samples were cut into blocks.

    It does not train. Once `ready_to_train`, it holds new rows back until the caller has made a
    model from `lesson()` and passed it to `use`, or has called `learn_longer`.
    """

    checkpointed = (
        *("aligner", "sporadic", "gate", "sensors", "tail", "alarm", "episodes", "sample"),
        *("learn_longer_by", "state", "sighted", "last_time", "gaps_in_vain"),
    )

    def __init__(
        self,
        asset: str,
        signals: Sequence[str],
        period: float,
        settings: Settings,
        units: Mapping[str, str] | None = None,
    ) -> None:
        self.signals, self.period, self.settings = tuple(signals), period, settings
        self.layout = SignalSettings(self.signals, settings, units or {})
        self.episodes = Episodes(asset)
        self.aligner = Aligner(period, settings.lateness, self.layout.holds)
        self.sporadic = Sporadic(self.signals)
        self.gate = Gate(settings.running, self.signals)
        self.sensors = Sensors(self.layout, period, self.episodes)
        self.sample = Reservoir(len(signals), period, settings.window)
        self.tail = Tail(len(signals))
        self.judge: WindowScorer | None = None
        self.alarm = Alarm(self.layout, settings, period, self.episodes)
        self.backlog: deque[Rows] = deque()
        usual = 60 if period < WAVEFORM_PERIOD else 7 * 86400
        self._learn_rows = max(1, round((settings.learn or usual) / period))
        self.learn_longer_by = 0
        self.state: AssetState = "no-data"
        self.sighted = False
        """Whether the latest window could be judged."""
        self.last_time = 0
        self.gaps_in_vain = 0
        """How many gaps in a row came before a window was full."""

    @classmethod
    def of(
        cls,
        model: Model,
        asset: str,
        signals: Sequence[str],
        settings: Settings,
        units: Mapping[str, str] | None = None,
    ) -> Self:
        """A monitor that starts trained. The model supplies the period and the run gate."""
        running = settings.running or model.about.learning.running
        settings = settings.model_copy(update={"running": running})
        runner = cls(asset, signals, settings.period or model.about.period, settings, units)
        runner.use(model)
        return runner

    @property
    def model(self) -> Model | None:
        return self.judge.model if self.judge else None

    @property
    def rows_to_learn(self) -> int:
        return (
            0 if self.judge else max(0, self._learn_rows + self.learn_longer_by - self.sample.rows)
        )

    @property
    def seconds_to_learn(self) -> float:
        return self.rows_to_learn * self.period

    @property
    def backlog_size(self) -> int:
        """In values, counting each block's own weight too."""
        return sum(rows.values.size + 50 for rows in self.backlog)

    @property
    def ready_to_train(self) -> bool:
        return not self.judge and not self.rows_to_learn

    @property
    def decisive_time(self) -> int:
        """No sample before this time can raise a machine alarm."""
        rows = self.alarm.rows_to_raise(self.model) - bool(self.aligner.waiting)
        return (self.aligner.newest or 0) + int((rows - 0.5) * self.aligner.period)

    def push(self, times: Times, values: Floats) -> Update:
        """times (n,) in nanoseconds; values (n, signals), NaN where absent or bad."""
        step = max(1, _MOST_VALUES // len(self.signals))
        for start in range(0, len(times), step):
            self.backlog += self.aligner.push(
                times[start : start + step], values[start : start + step]
            )
        return self.resume()

    def flush(self) -> Update:
        """Stop waiting for late samples, as at the end of a file. Open episodes stay open."""
        self.backlog += self.aligner.flush()
        return self.resume()

    def end_recording(self) -> Update:
        """Flush, and take the next samples as another recording, whatever their times."""
        update = self.flush()
        self._end_run()
        self.aligner = Aligner(self.period, self.settings.lateness, self.layout.holds)
        self.sporadic.forget_values()
        self.gate = Gate(self.settings.running, self.signals)
        return update

    def resume(self) -> Update:
        """Work through the rows that were held back."""
        update = Update()
        while self.backlog and not self.ready_to_train:
            rows = self.backlog.popleft()
            if not self.judge and len(rows.times) > (room := self.rows_to_learn):
                self.backlog.appendleft(rows.cut(room))
                rows = rows.cut(0, room)
            self._step(rows, update)
        update.changes = self.episodes.take_changes()
        return update

    def drop_backlog(self) -> int:
        """Give up the rows that were held back, which leaves a gap. Returns how many."""
        count = sum(len(rows.times) for rows in self.backlog)
        self.backlog.clear()
        self._end_run()
        return count

    def training_set(self) -> TrainingSet:
        sample = self.sample
        return TrainingSet(
            self.signals,
            sample.runs(),
            self.period,
            self.settings.learning,
            self.layout.units,
            (sample.low, sample.high),
            sample.rows,
            self.sporadic.learned,
        )

    def use(self, model: Model) -> None:
        if missing := [name for name in model.about.columns.watched if name not in self.signals]:
            raise CmkitError(f"the model needs the signals {', '.join(map(repr, missing))}")
        if abs(model.about.period / self.period - 1) > 0.05:
            raise CmkitError(
                f"the model learned a sample every {model.about.period:g} s, not {self.period:g} s"
            )
        if "sensitivity" in self.settings.model_fields_set:
            model = model.with_sensitivity(self.settings.sensitivity)
        if model.about.learning.adapt:
            # The caller's model stays as it is, and teaching a mode forgets nothing.
            current = self.model if self.model and self.model.id == model.id else model
            model = replace(model, fitted=deepcopy(current.fitted))
        self.layout.units = model.about.units | self.layout.units
        self.judge = WindowScorer(model, self.layout, self.tail)
        self.sporadic.follow(model.about.columns.sporadic)
        self.sensors.follow(model)
        self.sample = Reservoir(len(self.signals), self.period, None)

    def learn_longer(self) -> None:
        self.learn_longer_by = round(1.25 * self.sample.rows) + 1 - self._learn_rows

    def memory(self) -> dict[str, Any]:
        model = self.model
        adapted = model.fitted if model and model.about.learning.adapt else None
        return super().memory() | {"adapted": adapted and adapted.detector.state()}

    def recall(self, memory: dict[str, Any]) -> None:
        """Call `use` first, if there was a model."""
        super().recall(memory)
        if memory["adapted"] and self.model and self.model.fitted:
            self.model.fitted.detector.restore(memory["adapted"])

    def _step(self, raw: Rows, update: Update) -> None:
        if raw.after_gap:
            in_vain = self.judge and 0 < self.tail.run_rows < self.judge.model.shape.window
            self.gaps_in_vain = self.gaps_in_vain + 1 if in_vain else 0
            self._end_run()
            self._enter("no-data", self.last_time + round(self.aligner.period), update)
        self.last_time = int(raw.times[-1])
        raw = self.sporadic.step(raw)
        rows = self.sensors.in_range(raw)
        running = self.gate.step(rows)
        if running is None:
            self._watch(rows, raw.values, update)
            return
        for start, stop in stretches(running):
            watch = self._watch if running[start] else self._idle
            watch(rows.cut(start, stop), raw.values[start:stop], update)

    def _idle(self, rows: Rows, raw: Floats, update: Update) -> None:
        assert self.gate.column is not None
        # A run-down would blunt the model. It is learned only if an alarm cannot wait it out.
        run_down = self.alarm.run_down
        if run_down.lasted * self.period <= run_down.seconds:
            self.sample.forget(min(run_down.lasted, self.tail.run_rows // 4))
        self._end_run()
        self.alarm.pause()
        self.sensors.check_stopped(rows, raw, self.gate.column)
        unknown = np.isnan(rows.values[:, self.gate.column])
        for start, _ in stretches(unknown):
            self._enter("no-data" if unknown[start] else "stopped", int(rows.times[start]), update)

    def _watch(self, rows: Rows, raw: Floats, update: Update) -> None:
        checked = self.sensors.check(rows, raw, self.tail.run_rows)
        judged = None
        if self.judge:
            judged = self.judge.step(checked)
        else:
            self.sample.add(self.layout.within_limits(rows.values))
            self.tail.extend(checked, self.sample.piece_rows)
        alarmed = self.alarm.step(rows, self.judge, judged)
        if judged:
            update.parts.append(self._verdicts(rows, judged, alarmed))
        steady = alarmed is None and checked.unusable is None
        if steady and self.state == "normal" and (not judged or judged.left_out is None):
            return
        self._note_states(rows, judged, alarmed, update)

    def _verdicts(self, rows: Rows, judged: ScoredWindows, alarmed: Alarmed | None) -> Verdicts:
        assert self.judge
        count = len(judged.ends)
        verdicts = Verdicts(
            rows.times[judged.ends],
            judged.score,
            np.full(count, self.judge.model.limit),
            alarmed.active[judged.ends] if alarmed else np.zeros(count, np.bool_),
            alarmed.modes if alarmed else [""] * count,
            judged.blame.argmax(axis=1),
        )
        if rows.filled is None and judged.left_out is None:
            return verdicts
        shown = ~np.isnan(judged.score)
        if rows.filled is not None:
            shown &= ~rows.filled[judged.ends]
        return verdicts.select(shown)

    def _note_states(
        self, rows: Rows, judged: ScoredWindows | None, alarmed: Alarmed | None, update: Update
    ) -> None:
        sighted = np.isfinite(rows.values).sum(axis=1) > 0
        if self.judge:
            could, known = np.zeros((2, len(sighted)), np.bool_)
            if judged:
                could[judged.ends], known[judged.ends] = ~np.isnan(judged.score), True
            could = fill_forward(could, known, self.sighted)
            self.sighted = bool(could[-1])
        codes = (
            could.astype(int) if self.judge else np.full(len(sighted), _STATES.index("learning"))
        )
        if alarmed:
            codes[alarmed.active] = _STATES.index("alarm")
        codes *= sighted
        for start, _ in stretches(codes):
            self._enter(_STATES[codes[start]], int(rows.times[start]), update)

    def _enter(self, state: AssetState, time: int, update: Update) -> None:
        if state != self.state:
            self.state = state
            update.states.append((time, state))

    def _end_run(self) -> None:
        if self.tail.run_rows:
            self.tail.restart()
            self.sample.end_run()
            self.sighted = False
