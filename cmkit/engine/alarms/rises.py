"""Notices when a signal's score reaches a new height, and how long it took to get there."""

from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.streaks import Counts, Flags, running_max, streak

STEPS = 2.0 ** (np.arange(-2, 41) / 2)
"""Scores, in limits, from a half to a million. Two steps up is twice as high."""
JUMP = 2
"""A score that doubles within this many windows has risen suddenly."""
GROSS = 4.0
"""In limits: a score this high leaves no doubt of which signal is at fault."""
_MOST_VALUES = 2**18


class Rise(NamedTuple):
    """A signal has held a higher step, or has crossed a plain limit."""

    row: int
    column: int
    height: float
    """In limits of the model; 0 for a plain limit."""
    took: int
    """Rows since its score was last at most half as high."""
    sudden: bool
    first: bool
    """Whether it is the first since the signal's alarm came on."""
    lasting: bool = True
    """Whether the signal has been over the limit for longer than an onset."""


class Heights(NamedTuple):
    """(m, Q) each."""

    held: Counts
    """How many steps from the limit up each signal has been above for the on-delay."""
    took: Counts
    """Windows since it was at most half as high."""
    over_for: Counts
    """Windows in a row over the limit."""
    before: Counts
    """The most that it held in earlier windows, since its alarm came on."""


class HeightTracker(Checkpointable):
    checkpointed = ("above_for", "highest")

    def __init__(self, width: int) -> None:
        self.above_for = np.zeros((width, 0), np.int64)
        """(Q, steps in use): windows in a row above each step."""
        self.highest = np.zeros(width, np.int64)

    def step(self, scores: Floats, active: Flags, on: int | Counts) -> Heights:
        """scores (m, Q) in limits; active (m, Q); on: the on-delay, or (m, 1) of them."""
        above = np.searchsorted(STEPS, scores)
        columns, steps = np.flatnonzero(above.any(axis=0)), int(above.max())
        held, took, over_for = np.zeros((3, *scores.shape), np.int64)
        carry = np.zeros((len(columns), steps), np.int64)
        known = self.above_for[columns, :steps]
        carry[:, : known.shape[1]] = known
        delays = np.broadcast_to(on, (len(scores), 1))
        at_once = max(1, _MOST_VALUES // (carry.size or 1))
        for start in range(0, len(scores) if steps else 0, at_once):
            part = slice(start, start + at_once)
            flags = above[part, columns, None] > np.arange(steps)
            above_for = streak(flags.reshape(len(flags), -1), carry.ravel()).reshape(flags.shape)
            count = (above_for[..., 2:] >= delays[part, None]).sum(axis=2)
            half = np.maximum(count - 1, 0)[..., None]
            held[part, columns] = count
            took[part, columns] = np.take_along_axis(above_for, half, 2)[..., 0]
            over_for[part, columns] = above_for[..., 2:3].sum(axis=2)
            carry = above_for[-1]
        self.above_for = np.zeros((scores.shape[1], steps), np.int64)
        self.above_for[columns] = carry
        held *= active
        highest = running_max(held, ~active, self.highest).astype(np.int64)
        before, self.highest = np.vstack([self.highest, highest[:-1]]), highest[-1].copy()
        return Heights(held, took, over_for, before)

    def forget(self) -> None:
        self.above_for = self.above_for[:, :0]


def height(held: int) -> float:
    return float(STEPS[held + 1])
