"""Finds sensors that are silent, frozen or out of range, so they are not taken for the machine."""

from typing import NamedTuple

import numpy as np

from cmkit.contracts.episode import Evidence
from cmkit.contracts.source import Floats
from cmkit.engine.alarms.episodes import Episodes
from cmkit.engine.align.grid import Rows
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.learn.model import Model
from cmkit.engine.learn.roles import SignalRoles
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import Counts, Flags, Latch, streak

DELAY_SECONDS, DELAY_ROWS = 15.0, 5
"""A sensor must be bad for both of these to raise an episode, and good as long to clear it."""
_SLOW_SECONDS, _SLOW_SECONDS_IN_LEARNING = 900.0, 120.0
"""How long a signal that may be slow can take to give its first value after a start or a gap."""
_NEVER = 2**60
_UNLEARNED = SignalRoles(modelled=(), constant={}, duplicate={}, empty=(), longest_repeat={})


def frozen_after(longest_repeat: int | Counts) -> Counts:
    """The rows of one value after which a noisy signal counts as frozen."""
    return np.asarray(np.maximum(6 * longest_repeat, 12))


class Checked(NamedTuple):
    rows: Rows
    """With NaN for values out of range."""
    unusable: Flags | None = None
    """(n, q): values that no model may see. None when there are none."""
    tripped: Flags | None = None
    """(n, q): signals that froze together, which is the machine's doing."""


class Sensors(Checkpointable):
    checkpointed = ("previous", "repeats", "latch")

    def __init__(self, spec: AssetSpec, episodes: Episodes) -> None:
        self.spec, self.period, self.episodes = spec, spec.period, episodes
        self.delay = max(DELAY_ROWS, round(DELAY_SECONDS / spec.period))
        width = len(spec.signals)
        self.previous = np.full(width, np.nan)
        self.repeats = np.zeros(width, np.int64)
        self.latch = Latch(width)
        self.follow(None)

    def follow(self, model: Model | None) -> None:
        """Take from the model which signals must have values, and how long each may stand still."""
        signals = self.spec.signals
        columns = model.about.columns if model else _UNLEARNED
        longest = columns.longest_repeat
        self.expected = self.spec.declared | np.isin(signals, columns.watched)
        self.window = model.shape.window if model else 0
        usual = np.array([longest.get(name, _NEVER // 8) for name in signals])
        self.suspect_after = 2 * usual
        self.frozen_after = frozen_after(usual)
        self.rests = [(signals.index(s), at) for s, at in columns.rests.items() if s in signals]
        slow = round((_SLOW_SECONDS if model else _SLOW_SECONDS_IN_LEARNING) / self.period)
        holds = [columns.sporadic.get(name, 0) for name in signals]
        self.first_due = np.maximum(np.minimum(3 * usual, slow), holds).clip(self.delay)

    def adopt_episodes(self) -> None:
        """Make the open episodes stand until their sensors recover, whatever state was restored."""
        self.latch.hold(np.isin(self.spec.signals, list(self.episodes.open)))

    def check(self, rows: Rows, raw: Floats, run_rows: int) -> Checked:
        """For rows of a machine that has run for `run_rows` without a gap. `raw` (n, q) has the
        values out of range too."""
        values = rows.values
        same = values == np.concatenate([self.previous[None], values[:-1]])
        self.previous = values[-1].copy()
        for column, rests in self.rests:
            same[:, column] &= (values[:, [column]] != rests).all(axis=1)
        lasting = len(same) > 1 and same.any()
        repeats = streak(same, self.repeats) if lasting else (self.repeats + 1) * same
        self.repeats = repeats[-1].copy()
        missing, suspect = np.isnan(values), repeats >= self.suspect_after
        unusable = missing | suspect
        if self.latch.idle and not unusable.any():
            return Checked(rows)

        together = self._together(repeats, suspect)
        frozen = repeats >= self.frozen_after
        alone = frozen & ~together
        bad = (missing & self.expected) | alone
        run = run_rows + np.arange(1, len(values) + 1)[:, None]
        unheard = np.isnan(raw) & (streak(bad, self.latch.bad_for) >= run)
        # A frozen sensor has already served its delay.
        on = np.where(alone, 1, np.where(unheard, self.first_due, self.delay))
        self._track(rows, raw, bad, ~unusable | together, on)
        return Checked(rows, unusable & ~together, frozen & together)

    def check_stopped(self, rows: Rows, raw: Floats) -> None:
        """A stopped machine raises nothing, unless we cannot even tell that it is stopped."""
        gate = self.spec.gate_column
        bad, good = np.zeros((2, *raw.shape), np.bool_)
        bad[:, gate] = np.isnan(rows.values[:, gate])
        if not self.latch.idle or bad.any():
            good[:, gate] = ~bad[:, gate]
            unheard = np.isnan(raw) & np.isnan(self.previous)
            self._track(rows, raw, bad, good, np.where(unheard, self.first_due, self.delay))

    def _together(self, repeats: Counts, suspect: Flags) -> Flags:
        """(n, q): suspects that came to a stand at about the same time as another one."""
        together = np.zeros_like(suspect)
        columns = np.flatnonzero(suspect.any(axis=0))
        for column in columns if len(columns) > 1 else ():
            near = np.abs(repeats[:, columns] - repeats[:, [column]]) <= max(self.window, 12)
            together[:, column] = suspect[:, column] & (
                (near & suspect[:, columns]).sum(axis=1) > 1
            )
        return together

    def _track(self, rows: Rows, raw: Floats, bad: Flags, good: Flags, on: int | Counts) -> None:
        before = self.latch.active
        active = self.latch.step(bad, good, on, self.delay)
        for row, column in np.argwhere(active != np.vstack([before, active[:-1]])):
            signal, time = self.spec.signals[column], int(rows.times[row])
            if active[row, column]:
                evidence = self._evidence(column, float(raw[row, column]))
                self.episodes.start("sensor", signal, time, evidence=(evidence,))
            else:
                self.episodes.end(signal, time)

    def _evidence(self, column: int, value: float) -> Evidence:
        if np.isnan(value):
            return self.spec.evidence(column, "missing")
        end = float(np.clip(value, self.spec.least[column], self.spec.most[column]))
        if end != value:
            return self.spec.evidence(column, "range", value, end)
        return self.spec.evidence(column, "frozen", value)
