"""Decides an asset's state: learning, normal, alarm, stopped or no-data."""

import numpy as np

from cmkit.contracts.episode import AssetState
from cmkit.engine.alarms.machine import Alarmed
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.detect.scorer import ScoredWindows
from cmkit.engine.learn.model import Model
from cmkit.engine.preprocess import Segment
from cmkit.engine.streaks import Counts, fill_forward, stretches
from cmkit.times import SECOND

_STATES: tuple[AssetState, ...] = ("no-data", "normal", "alarm", "learning", "stopped")
_NO_DATA, _NORMAL, _ALARM, _LEARNING, _STOPPED = range(len(_STATES))


class StateTracker(Checkpointable):
    checkpointed = ("state", "last_time", "scoring", "short_runs")

    def __init__(self, period: float) -> None:
        self._period = round(period * SECOND)
        self.state: AssetState = "no-data"
        self.last_time = 0
        """Of the latest row."""
        self.scoring = False
        """Whether the latest window could be scored."""
        self.short_runs = 0
        """How many runs in a row were ended by a gap before their first window was full."""
        self._changes: list[tuple[int, AssetState]] = []

    def stopped(self, segment: Segment, gate: int | None) -> None:
        self._begin(segment)
        unknown = np.isnan(segment.rows.values[:, gate])
        self._enter_each(segment, np.where(unknown, _NO_DATA, _STOPPED))

    def running(
        self,
        segment: Segment,
        model: Model | None,
        scored: ScoredWindows | None,
        alarmed: Alarmed | None,
    ) -> None:
        values = segment.rows.values
        if segment.rows.after_gap:
            short = model and 0 < segment.ended < model.shape.window
            self.short_runs = self.short_runs + 1 if short else 0
        self._begin(segment)
        steady = self.state == "normal" and self.scoring and not alarmed
        if steady and (not scored or scored.left_out is None) and not np.isnan(values).any():
            return
        codes = np.full(len(values), _LEARNING)
        if model:
            could, known = np.zeros((2, len(values)), np.bool_)
            if scored:
                could[scored.ends], known[scored.ends] = ~np.isnan(scored.score), True
            could = fill_forward(could, known, self.scoring)
            self.scoring = bool(could[-1])
            codes = np.where(could, _NORMAL, _NO_DATA)
        if alarmed:
            codes[alarmed.active] = _ALARM
        codes[np.isnan(values).all(axis=1)] = _NO_DATA
        self._enter_each(segment, codes)

    def take_changes(self) -> list[tuple[int, AssetState]]:
        changes, self._changes = self._changes, []
        return changes

    def _begin(self, segment: Segment) -> None:
        if segment.rows.after_gap:
            self._enter("no-data", self.last_time + self._period)
        if segment.ended:
            self.scoring = False
        self.last_time = int(segment.rows.times[-1])

    def _enter_each(self, segment: Segment, codes: Counts) -> None:
        for start, _ in stretches(codes):
            self._enter(_STATES[codes[start]], int(segment.rows.times[start]))

    def _enter(self, state: AssetState, time: int) -> None:
        if state != self.state:
            self.state = state
            self._changes.append((time, state))
