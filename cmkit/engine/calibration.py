"""Sets the limit from healthy time that the fit has not seen, and the alarm's default delays."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from cmkit.contracts.detector import Healthy, Scores, Shape, Windows
from cmkit.contracts.source import Floats
from cmkit.errors import CmkitError, TooLittleDataError

Judge = TypeVar("Judge", bound=Callable[[Windows], Scores])

HELD_OUT_ALONE = 0.25
"""The share of the healthy time that is kept from the only fit."""


class Delays(NamedTuple):
    on: int
    """Raise after this many windows in a row with score > limit."""
    off: int
    """Clear after this many windows in a row with score <= hysteresis * limit."""
    hysteresis: float


def default_delays(shape: Shape) -> Delays:
    return Delays(on=3, off=max(3, shape.window // shape.stride // 4), hysteresis=0.9)


def standardisation(rows: Floats) -> tuple[Floats, Floats]:
    """Each column's centre and spread, for rows (n, q). Only a constant column has spread 0."""
    low, high = np.quantile(rows, [0.01, 0.99], axis=0)
    tamed = np.where(high > low, np.clip(rows, low, high), rows)
    return tamed.mean(axis=0), tamed.std(axis=0)


def calibrate(
    fit: Callable[[Healthy], Judge],
    healthy: Healthy,
    shape: Shape,
    folds: int,
    sensitivity: float = 1.0,
) -> tuple[Judge, float]:
    """Fit a judge and find its limit. `folds` fits each leave out one part of the time."""
    runs = [run for run in healthy.runs if len(run) >= shape.window]
    rows = sum(map(len, runs))
    needed = 4 * shape.window
    if rows < needed:
        raise TooLittleDataError(
            f"learning needs at least {needed} healthy rows in unbroken stretches of "
            f"{shape.window} or more, and has {rows}"
        )
    folds = min(folds, rows // shape.window)
    if folds == 1:
        edges = [round(rows * (1 - HELD_OUT_ALONE)), rows]
    else:
        edges = [rows * fold // folds for fold in range(folds + 1)]
    fits = 1 if folds == 1 else folds + 1

    def fit_on(step: int, kept: list[Floats]) -> Judge:
        return fit(
            replace(healthy, runs=kept, progress=lambda d: healthy.progress((step + d) / fits))
        )

    scores = []
    for step in range(len(edges) - 1):
        first, end = edges[step : step + 2]
        judge = fit_on(step, _between(runs, 0, first) + _between(runs, end, rows))
        held_out = replace(healthy, runs=_between(runs, first, end))
        scores += [judge(windows).score for windows in held_out.windows(shape)]
    if not scores:
        raise TooLittleDataError(f"learning needs at least {2 * rows} healthy rows, and has {rows}")
    if folds > 1:
        judge = fit_on(folds, runs)
    pooled = np.concatenate(scores)
    if not np.isfinite(pooled).all():
        raise CmkitError("the detector gave scores that are not finite on healthy data")
    middle, high = np.quantile(pooled, [0.5, 0.98])
    return judge, max(float(high + 1.5 * (high - middle)), 1e-6) / sensitivity


def _between(runs: list[Floats], first: int, end: int) -> list[Floats]:
    """The rows from `first` to `end`, counted through all runs."""
    starts = np.cumsum([0, *map(len, runs)])
    parts = (
        run[max(first - at, 0) : max(end - at, 0)] for run, at in zip(runs, starts, strict=False)
    )
    return [part for part in parts if len(part)]
