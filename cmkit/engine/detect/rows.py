"""Scores standardised rows with a model: their expected values, levels and windows."""

from typing import NamedTuple

import numpy as np

from cmkit.contracts.detector import Scores, Windows
from cmkit.contracts.source import Floats
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.detect.bounds import Bounds, FeatureRules
from cmkit.engine.detect.levelling import glitches
from cmkit.engine.detect.levels import RATIO, SHIFT, Recovery, Scale
from cmkit.engine.expect.expectation import LEVEL, RELATION
from cmkit.engine.expect.stage import Expected, ExpectStage
from cmkit.engine.learn.calibration import parts
from cmkit.engine.learn.model import Model
from cmkit.engine.streaks import Counts, Flags, fill_forward, streak

WORST = 1e12
"""In limits: the highest score, also given where the detector's is not a number."""


class RowScores(NamedTuple):
    """The m verdicts on a block of n rows."""

    ends: Counts
    """(m,): the row of each."""
    score: Floats
    blame: Floats
    """(m, q)"""
    expected: Floats | None
    """(k + n, q): the block's rows after up to a window of earlier ones, as a healthy machine would
    have shown them. None for waveforms."""
    shift: Floats | None = None
    """(m, q): how far each signal's level is off. 0 where its blame is for a window instead."""


class RowScorer(Checkpointable):
    """With tolerances, each row gets a verdict on the levels of the residuals, and the detector
    judges windows of them. Without, it judges windows of the rows themselves."""

    checkpointed = (
        "expect",
        "scale",
        "recovery",
        "features",
        "inputs",
        "expected",
        "present_for",
        "by_window",
        "window_age",
        "primed",
    )
    restores_partly = True

    def __init__(self, model: Model, bounds: Bounds | None = None) -> None:
        self.model, width = model, len(model.centre)
        self._least = bounds.least if bounds else np.zeros(width)
        self.features = FeatureRules(bounds, model) if bounds and bounds.is_feature.any() else None
        self.expect = ExpectStage(model.expectation) if model.expectation else None
        self.scale: Scale | None = None
        self.recovery, self._fitted = Recovery(), model.fitted
        if model.expectation and model.tolerances:
            levels = np.minimum(model.tolerances.levels, bounds.most if bounds else np.inf)
            levels = np.maximum(
                levels * model.limit, self._least * bounds.is_feature if bounds else 0
            )
            self.scale = Scale(levels, model.expectation.precision, self._least)
            drift = np.maximum(levels[0, RELATION], self._least) / model.tolerances.scatter
            self._fitted = model.fitted and model.fitted.allowing(drift)
        self.inputs, self.expected = np.empty((2, 0, width))
        """The latest rows of the run: as the detector takes them, and as they were expected."""
        self.present_for = np.zeros(width, np.int64)
        self.by_window = np.zeros(width)
        """Each signal's latest score from the detector."""
        self.window_age = np.zeros(width, np.int64)
        self._held_rows = 2 * model.shape.window + model.shape.stride
        self.primed = False
        """Whether it has had any rows."""

    def step(self, values: Floats, run_rows: int, idle: float = 0.0) -> RowScores:
        """values (n, q), with NaN where missing, come after `run_rows` of the same run. Before a
        new run, the machine stood still for `idle` rows."""
        self.primed = True
        if not run_rows:
            self.inputs, self.expected = self.inputs[:0], self.expected[:0]
        expected = self.expect.step(values, idle) if self.expect else None
        if expected and self.scale:
            return self._with_levels(self.scale, values, expected, run_rows)
        healthy = expected.values(expected.missing)[0] if expected else None
        missing = np.isnan(values)
        inputs = np.where(missing, 0.0 if healthy is None else healthy, values)
        ends, windows, broken = self._windows(inputs, missing, run_rows)
        score, blame = self._score(windows) if len(ends) else (np.empty(0), inputs[:0])
        if broken is not None and broken.any():
            most, blame = blame.max(axis=1), blame * ~broken
            score = score * np.where(most > 0, blame.max(axis=1) / most.clip(1e-300), 1)
        return RowScores(ends, score, blame, None if healthy is None else self._keep(healthy))

    def prime(self, values: Floats, run_rows: int) -> None:
        """Take in the latest of the run's `run_rows` rows, which came before the model."""
        self.step(values, run_rows - len(values))

    def take_over(self, earlier: "RowScorer") -> None:
        """Go on from the scorer of the baseline that this one grew from, so no evidence is lost."""
        saved = earlier.snapshot()
        mine, theirs = self.model.expectation, earlier.model.expectation
        assert mine and theirs
        same_lags = len(mine.time_constants) == len(theirs.time_constants)
        if not same_lags or not np.array_equal(mine.drivers, theirs.drivers):
            del saved["expect"]
        self.restore(saved)

    def _with_levels(
        self, scale: Scale, values: Floats, expected: Expected, run_rows: int
    ) -> RowScores:
        model, missing = self.model, expected.missing
        assert model.tolerances
        deviations = scale.step(expected.residuals.unexcused)
        if self.features:
            deviations = self.features.step(values, deviations)
        levels = self.recovery.step(deviations[:, RATIO])
        # An abnormal signal tells nothing of what the others should be.
        abnormal = levels > 1
        # In unfamiliar context the model's own error would pass for a changed pattern.
        unknown = missing | (expected.residuals.slack[:, LEVEL] > model.tolerances.scatter)
        if abnormal.any():  # so would the error that a faulty driver passes on
            worst = levels == levels.max(axis=1, keepdims=True)
            reach = expected.expectation.through_drivers(abnormal & worst)
            levels = np.where(~worst & (np.abs(deviations[:, SHIFT]) < reach), 0, levels)
            unknown |= ~worst & (reach > model.tolerances.scatter)
        if self._fitted and self._fitted.drift is not None:
            abnormal |= glitches(expected.relation / model.tolerances.scatter, self._fitted.drift)
        healthy, residual = expected.values(missing | abnormal)
        residual = np.where(abnormal, expected.residuals.values[:, RELATION], residual)
        inputs = np.where(missing, 0.0, residual / model.tolerances.scatter)
        by_window = self._held_scores(*self._windows(inputs, unknown, run_rows), len(inputs))

        stride = model.cadence.stride
        ends = np.arange(-(run_rows + 1) % stride, len(inputs), stride)
        levels = levels * model.limit
        blame, shift = (
            np.maximum(levels, by_window)[ends],
            deviations[:, SHIFT] * (levels >= by_window),
        )
        blame[missing[ends]] = 0
        return RowScores(ends, blame.max(axis=1), blame, self._keep(healthy), shift[ends])

    def _held_scores(
        self, ends: Counts, windows: Windows, broken: Flags | None, count: int
    ) -> Floats:
        """-> (count, q): at each row, each signal's score in its latest whole window."""
        rows, tolerances = np.arange(count), self.model.tolerances
        own, ended = self.by_window[None], -self.window_age[None]
        if len(ends):
            assert tolerances
            score, blame = self._score(windows)
            shares = blame / blame.max(axis=1, keepdims=True).clip(1e-300)
            new = shares * (score[:, None] / tolerances.window_limit)
            if np.isfinite(tolerances.window_parts).any():
                new = np.maximum(new, parts(Scores(score, blame)) / tolerances.window_parts)
            if self._least.any():
                new *= np.ptp(windows.view, axis=1) * tolerances.scatter >= 2 * self._least
            if self.features:
                new *= self.features.by_window
            at = np.broadcast_to(ends[:, None], new.shape)
            if broken is not None:
                new, at = fill_forward(new, ~broken, own), fill_forward(at, ~broken, ended)
            own, ended = np.concatenate([own, new]), np.concatenate([ended, at])
        self.by_window, self.window_age = own[-1].copy(), count - ended[-1]
        latest = np.searchsorted(ends, rows, "right")
        # A score outlasts a stop, but a machine whose runs are short must be able to recover.
        held: Floats = own[latest] * (rows[:, None] - ended[latest] <= self._held_rows)
        return held

    def _windows(
        self, inputs: Floats, missing: Flags | None, run_rows: int
    ) -> tuple[Counts, Windows, Flags | None]:
        """-> the rows (m,) at which a window ends, those windows, and (m, q) the signals that
        lack a value in each, unless none does."""
        window, _, stride = self.model.shape
        offset, series = len(self.inputs), np.concatenate([self.inputs, inputs])
        self.inputs = series[max(0, len(series) - window + 1) :].copy()
        # Windows end at fixed places in the run, whatever the blocks are.
        earliest = max(0, window - 1 - offset)
        first = earliest + (window - 1 - run_rows - earliest) % stride
        ends, broken = np.arange(first, len(inputs), stride), None
        if missing is not None and (
            missing.any() or self.present_for.min(initial=window) < min(window, offset)
        ):
            present_for = streak(~missing, self.present_for)
            self.present_for, broken = present_for[-1].copy(), present_for[ends] < window
        else:
            self.present_for = self.present_for + len(inputs)
        covered = (
            series[offset + first + 1 - window : offset + ends[-1] + 1] if len(ends) else series
        )
        return ends, Windows(covered, window, stride, run_rows + first + 1 == window), broken

    def _score(self, windows: Windows) -> Scores:
        if not self._fitted:
            return Scores(np.zeros(windows.size), np.zeros((windows.size, len(self._least))))
        return self._bounded(self._fitted(windows))

    def _bounded(self, scores: Scores) -> Scores:
        """fmin and fmax also turn NaN into the worst score, and into no blame."""
        score = np.fmin(scores.score, WORST * self.model.limit, dtype=float)
        return Scores(score, np.fmax(scores.blame, 0.0))

    def _keep(self, healthy: Floats) -> Floats:
        series = np.concatenate([self.expected, healthy])
        self.expected = series[-self.model.shape.window :].copy()
        return series
