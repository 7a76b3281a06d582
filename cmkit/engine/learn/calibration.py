"""Sets the limit from healthy time that the fit has not seen."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cmkit.contracts.detector import Healthy, Scores, Shape, Windows
from cmkit.contracts.source import Floats
from cmkit.errors import CmkitError, TooLittleDataError

Scoring = TypeVar("Scoring", bound=Callable[[Windows], Scores])

HELD_OUT_ALONE = 0.25
"""The share of the healthy time that is kept from the only fit."""
MARGIN, PART_MARGIN = 2.0, 4.0
"""A limit on residuals is this many times as far from the usual score as learning went. One
signal's part has a longer tail than the sum, and each signal is one more chance to cross it."""
LASTING = 3
"""Windows in a row for which a healthy score must last to count, as it must to raise an alarm."""
FEW_WINDOWS = 2.0
"""With only this many independent windows, the margin is doubled."""
_LEAST_MARGIN, _LEAST_LIMIT = 1.15, 1e-6
SATURATED = 0.98
"""Of its highest value: a score that healthy windows take this far leaves no room for a fault."""


def standardisation(rows: Floats) -> tuple[Floats, Floats]:
    """Each column's centre and spread, for rows (n, q). Only a constant column has spread 0."""
    if not rows.shape[1]:
        return np.zeros(0), np.zeros(0)
    low, high = np.nanquantile(rows, [0.03, 0.97], axis=0)
    tamed = np.where(high > low, np.clip(rows, low, high), rows)
    return np.nanmean(tamed, axis=0), np.nanstd(tamed, axis=0)


def calibrate(
    fit: Callable[[Healthy], Scoring],
    healthy: Healthy,
    shape: Shape,
    folds: int,
) -> tuple[Scoring, float]:
    """Fit a detector of the signals themselves, and find its limit.

    `folds` is as in `Detector.folds`. The healthy time may hold spikes or a brief fault.
    """
    runs = _usable_runs(healthy, shape, folds)
    if not folds:
        return fit(healthy), 1.0
    fitted, spans = _held_out(fit, replace(healthy, runs=_without_outliers(runs)), shape, folds)
    scores = [span.score for span in spans]
    return fitted, _within_range(_limit(scores), np.concatenate(scores), fitted)


def calibrate_on_residuals(
    fit: Callable[[Healthy], Scoring], healthy: Healthy, shape: Shape, folds: int
) -> tuple[Scoring, float, Floats]:
    """-> the fit, the limit of its score, and the limits (q,) of each signal's part in that.

    Faults have been taken out of the residuals, so all that is left must stay below the limits.
    """
    runs = _usable_runs(healthy, shape, folds)
    fitted, spans = _held_out(fit, replace(healthy, runs=runs), shape, folds)
    if folds == 1:  # little was held out, and the rest may hold rarer healthy moments
        spans = list(map(fitted, healthy.windows(shape)))
    scores = Scores(*map(np.concatenate, zip(*spans, strict=True)))
    both = np.column_stack([scores.score, parts(scores)])
    lasting = sliding_window_view(both, min(LASTING, len(both)), axis=0).min(axis=-1)
    usual, seen = np.median(both, axis=0), lasting.max(axis=0)
    independent = 1 + len(both) * shape.stride / shape.window
    margin = np.r_[MARGIN, [PART_MARGIN] * len(seen[1:])] * (1 + FEW_WINDOWS / independent)
    limits = np.maximum(usual + (seen - usual) * margin, _LEAST_MARGIN * seen)
    # A signal that is rebuilt almost exactly must still add something to the score.
    by_signal = np.maximum(limits[1:], limits[0] / len(limits[1:])).clip(_LEAST_LIMIT)
    return fitted, _within_range(max(limits[0], _LEAST_LIMIT), scores.score, fitted), by_signal


def parts(scores: Scores) -> Floats:
    """(m, q): the score, shared out by blame."""
    shares: Floats = scores.blame / scores.blame.sum(axis=1, keepdims=True).clip(1e-300)
    return scores.score[:, None] * shares


def _usable_runs(healthy: Healthy, shape: Shape, folds: int) -> list[Floats]:
    runs = [windows.series for windows in healthy.windows(shape)]
    rows, needed = sum(map(len, runs)), 4 * shape.window if folds else 2 * shape.window + 8
    if rows < needed:
        raise TooLittleDataError(
            f"learning needs at least {needed} healthy rows in unbroken stretches of "
            f"{shape.window} or more, and has {rows}"
        )
    return runs


def _held_out(
    fit: Callable[[Healthy], Scoring], healthy: Healthy, shape: Shape, folds: int
) -> tuple[Scoring, list[Scores]]:
    """-> the final fit, and the scores of each span by a fit that has not seen it."""
    runs, rows = healthy.runs, healthy.rows
    folds = min(folds, rows // shape.window)
    spans = _held_out_spans(runs, shape.window, folds)
    fits = len(spans) + (folds > 1)

    def fit_on(step: int, kept: list[Floats]) -> Scoring:
        def progress(done: float) -> None:
            healthy.progress((step + done) / fits)

        return fit(replace(healthy, runs=kept, progress=progress))

    scores = []
    for step, (first, end) in enumerate(spans):
        fitted = fit_on(step, _between(runs, 0, first) + _between(runs, end, rows))
        held_out = replace(healthy, runs=_between(runs, first, end)).windows(shape)
        scores.append(Scores(*map(np.concatenate, zip(*map(fitted, held_out), strict=True))))
    if not all(np.isfinite(span.score).all() for span in scores):
        raise CmkitError("the detector gave scores that are not finite on healthy data")
    return (fit_on(len(spans), list(runs)) if folds > 1 else fitted), scores


def _within_range(limit: float, healthy_scores: Floats, fitted: object) -> float:
    """At most halfway from the healthy scores to the highest that the scorer can give."""
    seen, highest = float(healthy_scores.max()), getattr(fitted, "highest", np.inf)
    if seen >= SATURATED * highest:
        raise CmkitError(
            f"healthy windows already score {seen:.3g} of the scorer's highest {highest:.3g}, so "
            "it could never alarm; choose a measure without a highest value, or another scorer"
        )
    return float(min(limit, (seen + highest) / 2))


def _limit(scores: list[Floats]) -> float:
    """From each held-out span's scores."""

    def beyond_tail(spans: list[Floats]) -> float:
        middle, high = np.quantile(np.concatenate(spans), [0.5, 0.98])
        # Six standard deviations if scores were normal, and more for a longer tail.
        return float(max(high + 2 * (high - middle), _LEAST_MARGIN * high, _LEAST_LIMIT))

    *others, worst = sorted(scores, key=lambda span: float(np.quantile(span, 0.98)))
    # One span that would be in alarm by all the others held a fault or something unique.
    if len(others) > 2 and np.quantile(worst, 0.98) > beyond_tail(others):
        return beyond_tail(others)
    return beyond_tail(scores)


def _without_outliers(runs: list[Floats]) -> list[Floats]:
    """Rare values a whole range outside the range of the rest become that range's end."""
    low, high = np.quantile(np.concatenate(runs), [0.005, 0.995], axis=0)
    reach = np.where(high > low, high - low, np.inf)
    inside = [run.clip(low, high) for run in runs]
    return [np.where(abs(a - b) > reach, b, a) for a, b in zip(runs, inside, strict=True)]


def _held_out_spans(runs: Sequence[Floats], window: int, folds: int) -> list[tuple[int, int]]:
    """Ranges of rows, counted through all runs. Each holds a whole window."""
    ends = np.cumsum([0, *map(len, runs)])
    shares = [1 - HELD_OUT_ALONE, 1] if folds == 1 else np.linspace(0, 1, folds + 1)
    edges = set()
    for edge in np.rint(np.multiply(shares, ends[-1])):
        # A cut less than a window from a run's end would leave a useless piece.
        nearest = ends[np.abs(ends - edge).argmin()]
        edges.add(int(nearest if abs(nearest - edge) < window else edge))
    return list(pairwise(sorted(edges)))


def _between(runs: Sequence[Floats], first: int, end: int) -> list[Floats]:
    """The rows from `first` to `end`, counted through all runs."""
    starts = np.cumsum([0, *map(len, runs[:-1])])
    parts = (r[max(first - at, 0) : max(end - at, 0)] for r, at in zip(runs, starts, strict=True))
    return [part for part in parts if len(part)]
