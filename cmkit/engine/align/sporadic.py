"""Learns which tags are sent only when they change, and holds their values in between."""

from collections.abc import Mapping

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.align.grid import Rows
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.streaks import Counts, Flags, fill_forward, streak

_LEAST_LAPSES, _MOST_CHANGES_A_LAPSE, _MARGIN = 3, 100, 6


class Sporadic(Checkpointable):
    """A lapse is a silence that outlasted the grid's own hold, and then ended. A broken sensor has
    few of them beside its changes of value; a tag that is reported by exception has many."""

    checkpointed = ("last", "silent_for", "lapses", "changes", "longest")

    def __init__(self, signals: tuple[str, ...]) -> None:
        self.signals = signals
        self.last = np.full(len(signals), np.nan)
        self.silent_for, self.lapses, self.changes, self.longest = np.zeros(
            (4, len(signals)), np.int64
        )
        self._learning = True
        self._holds: Counts | None = None

    @property
    def learned(self) -> dict[str, int]:
        """For each such tag, the rows for which its value holds."""
        holds = _holds(self.lapses, self.changes, self.longest).tolist()
        return {name: rows for name, rows in zip(self.signals, holds, strict=True) if rows}

    def follow(self, learned: Mapping[str, int]) -> None:
        """Stop learning, and go by a model's holds."""
        self._learning = False
        self._holds = np.array([learned.get(s, 0) for s in self.signals]) if learned else None

    def forget_values(self) -> None:
        self.last = np.full(len(self.signals), np.nan)

    def step(self, rows: Rows) -> Rows:
        if not self._learning and self._holds is None:
            return rows
        values, missing = rows.values, np.isnan(rows.values)
        if not missing.any() and not self.silent_for.any():
            if self._learning:
                self.changes = self.changes + _changed(values, self.last).sum(axis=0)
            self.last = values[-1].copy()
            return rows
        silent_for = streak(missing, self.silent_for)
        known = fill_forward(values, ~missing, self.last)
        holds = self._learn(known, silent_for) if self._holds is None else self._holds
        self.last, self.silent_for = known[-1].copy(), silent_for[-1].copy()
        return rows._replace(values=np.where(silent_for <= holds, known, np.nan))

    def _learn(self, known: Floats, silent_for: Counts) -> Counts:
        """(n, q) each -> the holds as they stand at each row."""
        had_value = ~np.isnan(np.vstack([self.last, known[:-1]]))
        ended = np.vstack([self.silent_for, silent_for[:-1]]) * (had_value & (silent_for == 0))
        lapses = self.lapses + np.cumsum(ended > 0, axis=0)
        changes = self.changes + np.cumsum(_changed(known, self.last), axis=0)
        longest = np.maximum(self.longest, np.maximum.accumulate(ended))
        self.lapses, self.changes, self.longest = (x[-1].copy() for x in (lapses, changes, longest))
        return _holds(lapses, changes, longest)


def _changed(values: Floats, before: Floats) -> Flags:
    earlier = np.concatenate([before[None], values[:-1]])
    changed: Flags = (values > earlier) | (values < earlier)
    return changed


def _holds(lapses: Counts, changes: Counts, longest: Counts) -> Counts:
    sporadic = (lapses >= _LEAST_LAPSES) & (changes <= _MOST_CHANGES_A_LAPSE * lapses)
    return np.where(sporadic, _MARGIN * longest, 0)
