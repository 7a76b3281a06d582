"""The expect stage: follows the drivers' lags, and gives each row's residuals."""

from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.expect.expectation import LEVEL, RELATION, Expectation, Residuals
from cmkit.engine.expect.lags import Lags
from cmkit.engine.streaks import Flags

_REMEMBERED = 3.0
"""Deviations beyond its learned range up to which the lags follow a context signal."""


class Expected(NamedTuple):
    """For n standardised rows of q signals."""

    expectation: Expectation
    actual: Floats
    """(n, q), with 0 for a missing value."""
    missing: Flags
    relation: Floats
    """(n, q): the RELATION residuals of `actual`."""
    residuals: Residuals
    """Those that rest on present values only."""

    def values(self, ignored: Flags) -> tuple[Floats, Floats]:
        """-> (n, q) each: every signal's expected value, going by those that are not `ignored`
        (n, q); and its residual, at the usual scatter. Context is expected as it is."""
        residual = scaled = self.relation
        if ignored.any():
            residual, factor = self.expectation.without(residual, ignored)
            scaled = residual * factor
        (least, most), context = self.expectation.extremes, self.expectation.context
        # Only unfamiliar context can make a healthy machine show what it never has.
        beyond = self.residuals.slack[:, LEVEL]
        expected = np.minimum(np.maximum(self.actual - residual, least - beyond), most + beyond)
        if len(context):
            given = np.where(
                self.missing[:, context], expected[:, context], self.actual[:, context]
            )
            expected[:, context] = given
        return expected, scaled


class ExpectStage(Checkpointable):
    checkpointed = ("lags",)

    def __init__(self, expectation: Expectation) -> None:
        self.expectation = expectation
        self.lags = Lags(tuple(expectation.time_constants.tolist()), len(expectation.drivers))
        reach = _REMEMBERED * np.isin(expectation.drivers, expectation.context)
        self._least, self._most = expectation.knots[:, 0] - reach, expectation.knots[:, -1] + reach

    def step(self, values: Floats, idle: float) -> Expected:
        """values (n, q): standardised running rows, after a stop of `idle` rows."""
        expectation, lags, age = self.expectation, self.lags, self.lags.age
        if idle:
            lags.rest(idle)
        # Cut off at the learned range, so that the lags soon recover from a wild value.
        drivers = np.minimum(np.maximum(values[:, expectation.drivers], self._least), self._most)
        residuals = expectation.residuals(values, lags.step(drivers), age)
        relation, missing = residuals.values[:, RELATION], np.isnan(values)
        if missing.any():
            values, residuals = np.nan_to_num(values), expectation.of_present(residuals, missing)
        return Expected(expectation, values, missing, relation, residuals)
