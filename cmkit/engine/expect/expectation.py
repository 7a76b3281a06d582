"""The expected value of each signal, as a function of the others.

A few signals are drivers: the context, or else those that explain the most. The others follow them
through piecewise linear curves of their present and lagged values. What those curves leave is taken
as jointly normal, so each signal can be predicted from any subset of the rest with no new fit.

All values are standardised. Shapes: n rows, q signals, d drivers, K lags, p features.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.streaks import Counts, Flags

RELATION, LEVEL = 0, 1
"""The two residuals of a signal: against the context and all other signals, and against the context
alone. The first is the finer. Only the second shows signals that go wrong together."""

_INTERPOLATION_ERROR = 0.9
"""Of its slope: how far a line may miss between two operating points. It covers a cube law."""
_EXTRAPOLATION_ERROR = 2.0
"""The same beyond the learned context, where a cube law grows steeper than it ever was."""


class Residuals(NamedTuple):
    values: Floats
    """(n, 2, q): actual less expected, by RELATION and LEVEL. NaN where it cannot be told."""
    slack: Floats
    """(n, 2, q): how wrong the expected value may be, as the conditions are unfamiliar."""

    @property
    def unexcused(self) -> Floats:
        """(n, 2, q): what is left of the residuals beyond the slack."""
        return self.values - np.minimum(np.maximum(self.values, -self.slack), self.slack)


class Expectation(NamedTuple):
    context: Counts
    drivers: Counts
    time_constants: Floats
    """(K,), in rows."""
    knots: Floats
    """(d, segments + 1)"""
    weights: Floats
    """(q + p, 2 q): from the signals and their features to both residuals."""
    offset: Floats
    precision: Floats
    """(q, q), of what the curves leave."""
    familiar: Floats
    """(2, sets, q): the range that each signal kept to. A second set is for the rows that had all
    signals, if some were often missing: only there were those learned."""
    extremes: Floats
    """(2, q): the least and the most that each showed."""
    gaps: Floats
    """(2, gaps, q): the widest stretches inside it that it never showed."""
    coldest: Floats
    """(K,): the longest stop that was learned, as `Lags` measures it."""
    sensitivity: Floats
    """(sets q + K + d, 2 q), squared: how the residuals move with each signal, lag and curve."""

    def residuals(self, values: Floats, lagged: Floats, age: int) -> Residuals:
        """values (n, q); lagged (n, 1 + K, 1 + d), from `Lags` that had seen `age` rows before.

        A missing value counts as 0 here. `without` takes it out again.
        """
        missing, width = np.isnan(values), values.shape[1]
        known = np.where(missing, 0.0, values)
        both = np.concatenate([known, features(lagged, self.knots)], 1) @ self.weights - self.offset

        low, high = self.familiar
        within = np.minimum(values - self.gaps[0, :, None], self.gaps[1, :, None] - values).max(0)
        # A driver stays unfamiliar for as long as one of its lags is.
        least, most, own = values.copy(), values.copy(), values[:, self.drivers]
        least[:, self.drivers] = np.minimum(own, lagged[:, :, 1:].min(axis=1))
        most[:, self.drivers] = np.maximum(own, lagged[:, :, 1:].max(axis=1))
        beyond = np.maximum(low - least[:, None], most[:, None] - high)
        beyond[..., self.context] *= _EXTRAPOLATION_ERROR
        strange = np.maximum(beyond, _INTERPOLATION_ERROR * within[:, None]).reshape(
            len(values), -1
        )
        unknown = np.exp(np.arange(-age, -age - len(values), -1)[:, None] / self.time_constants)
        unknown = np.maximum(unknown, lagged[:, 1:, 0] - self.coldest)
        doubt = np.concatenate([np.fmax(strange, 0), unknown, missing[:, self.drivers]], 1)
        slack = np.sqrt(doubt**2 @ self.sensitivity)
        return Residuals(both.reshape(-1, 2, width), slack.reshape(-1, 2, width))

    def through_drivers(self, wrong: Flags) -> Floats:
        """wrong (n, q) -> (n, q): how far those signals' curves can move each RELATION residual."""
        curves = self.sensitivity[len(self.sensitivity) - len(self.drivers) :, : wrong.shape[1]]
        return 2 * np.sqrt(wrong[:, self.drivers] @ curves)

    def without(self, relation: Floats, ignored: Flags) -> tuple[Floats, Floats]:
        """relation, ignored (n, q) -> each residual against the signals that are not ignored, and
        the factor that brings it back to its usual scatter. Both are (n, q)."""
        precision, own = self.precision, self.precision.diagonal()
        residual, factor = relation.copy(), np.ones_like(relation)
        for rows, out in by_pattern(ignored):
            covariance = np.linalg.inv(precision[np.ix_(out, out)])
            share, weighted = covariance @ precision[out], relation[rows] * own
            left = np.maximum(own - (share * precision[out]).sum(axis=0), 1e-9 * own)
            part = (weighted - weighted[:, out] @ share) / left
            part[:, out], left[out] = weighted[:, out] @ covariance, 1 / covariance.diagonal()
            residual[rows], factor[rows] = part, np.sqrt(left / own)
        return residual, factor

    def of_present(self, residuals: Residuals, missing: Flags) -> Residuals:
        """-> the residuals that rest on present values only, at their usual scatter."""
        relation, factor = self.without(residuals.values[:, RELATION], missing)
        values = np.stack([relation * factor, residuals.values[:, LEVEL]], axis=1)
        values[missing[:, self.context].any(axis=1), LEVEL] = np.nan
        return residuals._replace(values=np.where(missing[:, None], np.nan, values))


def features(lagged: Floats, knots: Floats) -> Floats:
    """(n, 1 + K, 1 + d) -> (n, p): how cold it is, then each driver's ramps for each lag.

    A ramp is flat outside its two knots, so no curve is extrapolated.
    """
    drivers = lagged[:, :, 1:].swapaxes(1, 2)[..., None]
    ramps = np.minimum(np.maximum(drivers, knots[:, None, :-1]), knots[:, None, 1:])
    return np.concatenate([lagged[:, 1:, 0], ramps.reshape(len(lagged), -1)], axis=1)


def by_pattern(flags: Flags) -> Iterator[tuple[Counts, Counts]]:
    """flags (n, q) -> the rows and the true columns of each pattern that has any."""
    rows = np.flatnonzero(flags.any(axis=1))
    packed = np.packbits(flags[rows], axis=1)
    if (packed == packed[:1]).all():
        groups = [rows] if len(rows) else []
    else:
        order = np.lexsort(packed.T)
        changes = np.flatnonzero((packed[order[1:]] != packed[order[:-1]]).any(axis=1))
        groups = np.split(rows[order], changes + 1)
    for group in groups:
        yield group, np.flatnonzero(flags[group[0]])
