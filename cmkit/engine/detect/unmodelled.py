"""Plain rules for the signals that no model is needed for: constants, and copies of others."""

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.learn.model import Model
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import Counts, Flags, streak

BROKEN_RULE = 2.0
"""In limits: the least score when a constant moves, a copy parts, or signals freeze together."""


class Unmodelled:
    def __init__(self, model: Model, spec: AssetSpec) -> None:
        roles = model.about.columns
        self._constant = spec.columns(roles.constant)
        low, high = np.reshape(list(roles.constant.values()), (-1, 2)).T
        blur = 1e-6 * np.maximum(np.abs(low), np.abs(high))  # as after a trip through float32
        blur = np.maximum(blur, spec.least_change[self._constant])
        self._low, self._high = low - blur, high + blur
        self._copies = spec.columns(roles.duplicate)
        self._originals = spec.columns(roles.duplicate.values())
        spreads = model.spread[[roles.modelled.index(name) for name in roles.duplicate.values()]]
        self._parting = np.maximum(spreads / 2, spec.least_change[self._copies])
        # Each row counts in one verdict, so that a glitch does not last a whole window.
        self._reach = min(model.cadence.stride, model.cadence.window)

    def broken(self, series: Floats, ends: Counts) -> Flags | None:
        """series (n, Q) -> (m, Q), for the verdicts at its rows `ends`. None if no rule is."""
        if not self._constant and not self._copies:
            return None
        skipped = max(0, ends[0] + 1 - self._reach)
        values = series[skipped:]
        broken = np.zeros(values.shape, np.bool_)
        constant = values[:, self._constant]
        broken[:, self._constant] = (constant < self._low) | (constant > self._high)
        apart = np.abs(values[:, self._copies] - values[:, self._originals])
        broken[:, self._copies] = apart > self._parting
        if not broken.any():
            return None
        unbroken_for = streak(~broken, np.full(values.shape[1], self._reach))
        found: Flags = unbroken_for[ends - skipped] < self._reach
        return found

    def expected(self, actual: Floats) -> Floats:
        """(n, Q) -> the same, with what the rules expect in their columns."""
        expected = actual.copy()
        expected[:, self._constant] = actual[:, self._constant].clip(self._low, self._high)
        expected[:, self._copies] = actual[:, self._originals]
        return expected
