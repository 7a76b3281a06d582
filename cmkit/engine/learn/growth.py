"""Lets a baseline grow: collects the rows that proved healthy, and says when to fit again.

Each period of growth teaches how the signals follow the conditions in it. The level that they
keep stays that of the first baseline, so wear is not learned.
"""

from dataclasses import replace

import numpy as np

from cmkit.engine.alarms.machine import Alarmed
from cmkit.engine.checkpoint import Checkpointable, Snapshot
from cmkit.engine.learn.conditions import Conditions
from cmkit.engine.learn.model import Model
from cmkit.engine.learn.reservoir import Reservoir
from cmkit.engine.learn.tolerances import youth
from cmkit.engine.learn.training import LEAST_ROWS, TrainingSet, relearning
from cmkit.engine.preprocess import Segment
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import Flags, stretches

_SHORTEST, _LONGEST = 86400.0, 14 * 86400.0
"""Seconds of running in the first periods: as long as learning took, within these."""
_LONGER_EVERY = 4
"""After this many periods, the next ones are longer by the first one's length."""
MOST_PERIODS = 16
"""The model keeps the rows of this many. Then the oldest goes."""
_PIECES, _PIECE_ROWS = 16, 128
_BEFORE_ALARM = 6
_UNFAMILIAR_SHARE = 0.02
"""Once all seasons were seen, only a period with this many unfamiliar rows is learned."""


def can_grow(model: Model) -> bool:
    return bool(model.tolerances and model.fitted)


class Growth(Checkpointable):
    checkpointed = (
        "reservoir",
        "until_check",
        "unfamiliar",
        "unwatched_for",
        "due",
        "model_id",
    )

    def __init__(self, spec: AssetSpec, model: Model) -> None:
        self.spec, self.model, self.model_id = spec, model, model.id
        about, self._conditions = model.about, Conditions(model, spec)
        first = np.clip(about.learned_rows * about.period, _SHORTEST, _LONGEST) / about.period
        self._period_rows = max(LEAST_ROWS, round(first)) * (1 + about.growths // _LONGER_EVERY)
        self._check_rows = min(self._period_rows, max(LEAST_ROWS, about.learned_rows))
        self._unwatched = [j for j, s in enumerate(spec.signals) if s not in about.columns.watched]
        self.restart()

    def restart(self) -> None:
        self.reservoir = Reservoir(len(self.spec.signals), _PIECE_ROWS, _PIECES)
        self.until_check, self.unfamiliar, self.due = self._check_rows, 0, False
        self.unwatched_for = np.zeros(len(self._unwatched), np.int64)
        """Rows with a value, for each signal that the model lacks."""

    def restore(self, saved: Snapshot) -> None:
        """The rows were healthy by one baseline, and say nothing for another."""
        if saved["model_id"] == self.model_id:
            super().restore(saved)

    @property
    def rows_left(self) -> int:
        """Until it next decides, or 0 while a new fit is due."""
        return 0 if self.due else self.until_check

    def step(self, segment: Segment, unusable: Flags | None, alarmed: Alarmed | None) -> None:
        """For running rows, once they are scored."""
        values = segment.derived
        if unusable is not None:
            values = np.where(unusable, np.nan, values)
        if self.spec.has_limits:
            values = np.where(
                np.isnan(self.spec.within_limits(segment.rows.values)), np.nan, values
            )
        if alarmed:
            values = np.where(alarmed.active[:, None], np.nan, values)
        if self.spec.settings.exclude:
            values = np.where(self.spec.excluded(segment.rows.times)[:, None], np.nan, values)
        if not segment.run_rows:
            self.reservoir.end_run()
        usable = np.isfinite(values).sum(axis=1) > 0
        for start, stop in stretches(usable):
            if usable[start]:
                times = segment.rows.times[start:stop]
                self.reservoir.add(times, values[start:stop], segment.idle * (not start))
            else:
                # A fault was there for some rows before its alarm rose.
                self.reservoir.end_run(less=_BEFORE_ALARM)
        self.unfamiliar += int(self._conditions.unfamiliar(values).any(axis=1).sum())
        if self._unwatched:
            self.unwatched_for += (~np.isnan(values[:, self._unwatched])).sum(axis=0)
        self.until_check -= len(values)
        if self.until_check <= 0 and not self.due:
            self._decide()

    def _decide(self) -> None:
        rows, returned = self.reservoir.rows, self.unwatched_for.max(initial=0)
        self.until_check = self._check_rows
        if returned >= max(self._check_rows, rows) / 2:
            self.due = True
        elif rows >= self._period_rows:
            self.due = (
                youth(self.model.about.span) > 0.05 or self.unfamiliar >= _UNFAMILIAR_SHARE * rows
            )
            if not self.due:
                self.restart()

    def training_set(self) -> TrainingSet:
        spec, about = self.spec, self.model.about
        runs, origins = self.reservoir.runs(about.growths + 1)
        new = TrainingSet(spec.signals, runs, about.period, units=spec.units, origins=origins)
        both = relearning(self.model, replace(new, described=spec.settings.signals))
        kept = [
            place
            for place, origin in enumerate(both.origins)
            if not 0 < origin.period <= about.growths + 1 - MOST_PERIODS
        ]
        return replace(
            both,
            runs=[both.runs[place] for place in kept],
            origins=[both.origins[place] for place in kept],
            rows=about.learned_rows + about.grown_rows + self.reservoir.rows,
            parent=self.model,
        )
