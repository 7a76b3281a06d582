"""What the trend stage needs to know of a model, in the asset's columns and the user's units."""

from typing import NamedTuple, Self

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.learn.model import Model
from cmkit.engine.spec import AssetSpec

_NORMAL_DEVIATIONS = 3.0
"""Of a residual: the tolerance where a detector has none in the signal's unit."""


class Baseline(NamedTuple):
    id: str
    """Of the first model of its line. A refit keeps it, and so keeps the trends."""
    tolerance: Floats
    """(Q,): the lasting deviation that alarms. NaN for context, which has no trends."""
    precision: Floats
    """(Q, Q): the inverse of the residuals' covariance, which tells how they share a drift."""
    scale: Floats
    """(Q,): brings a counter's step per row to its rate per hour."""

    @classmethod
    def of(cls, model: Model, spec: AssetSpec) -> Self:
        about, width = model.about, len(spec.signals)
        scale = np.where(np.isin(spec.signals, list(about.traits.counters)), 3600 / spec.period, 1)
        tolerance, precision = np.full(width, np.nan), np.eye(width)
        if model.expectation:
            columns = spec.columns(about.columns.modelled)
            spread = model.spread * scale[columns]
            own = model.expectation.precision / np.outer(spread, spread)
            precision[np.ix_(columns, columns)] = own
            for name, j in zip(about.columns.modelled, columns, strict=True):
                if name in about.detectable:
                    tolerance[j] = about.detectable[name][1] * scale[j]
                elif not about.detectable and name not in about.learning.context:
                    tolerance[j] = _NORMAL_DEVIATIONS / np.sqrt(precision[j, j])
            _add_computed(tolerance, model, spec)
        tolerance = np.maximum(tolerance, spec.least_change * scale)
        return cls(about.root or model.id, tolerance, precision, scale)


def _add_computed(tolerance: Floats, model: Model, spec: AssetSpec) -> None:
    """A computed signal's tolerance is the most that the tolerance of one input moves it."""
    centre = np.full(len(tolerance), np.nan)
    centre[spec.columns(model.about.columns.modelled)] = model.centre
    for column, inputs in spec.computed.inputs.items():
        are_levels = all(spec.traits.kind(spec.signals[j]) == "level" for j in inputs)
        if are_levels and spec.signals[column] not in model.about.learning.context:
            rows = np.tile(centre, (1 + len(inputs), 1))
            rows[1 + np.arange(len(inputs)), inputs] += tolerance[inputs]
            usual, *moved = spec.computed.filled(rows)[:, column]
            tolerance[column] = np.fmax.reduce(np.abs(moved - usual)) or np.nan
