"""Slides the window along the rows and scores each position with a model."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from cmkit.contracts.detector import Scores, Windows
from cmkit.contracts.episode import Evidence
from cmkit.contracts.source import Floats
from cmkit.engine.alarms.explain import compare
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.detect.fallback import Fallback, fit_fallback
from cmkit.engine.gate.sensors import Checked, frozen_after
from cmkit.engine.learn.model import Fitted, Model
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import Counts, Flags, streak, stretches

WORST = 1e12
"""In limits: the highest score, also given where the detector's is not a number."""
BROKEN_RULE = 2.0
"""In limits: the least score when a constant moves, a copy parts, or signals freeze together."""


class ScoredWindows(NamedTuple):
    """The m windows that end in one block of rows. Q counts all of the asset's signals."""

    ends: Counts
    """(m,): the block's row at which each window ends."""
    score: Floats
    """(m,); NaN where too few sensors were left to judge."""
    blame: Floats
    """(m, Q)"""
    left_out: Flags | None
    """(m, Q): signals with an unusable value in the window. None when there are none."""
    series: Floats
    """(n, Q): the block's rows, after as much history as is kept."""
    offset: int
    """Where the block starts in `series`."""
    expected: Floats | None
    """(m, q), standardised: each window's last row as a detector that adapts expected it."""


class RecentRows(Checkpointable):
    """The latest rows of the current run, which the next windows reach back into."""

    checkpointed = ("values", "clean_for", "run_rows")

    def __init__(self, width: int) -> None:
        self.values = np.empty((0, width))
        self.clean_for = np.zeros(width, np.int64)
        """(Q,): rows since each signal was last unusable."""
        self.run_rows = 0

    def restart(self) -> None:
        self.values, self.run_rows = self.values[:0], 0
        self.clean_for = np.zeros_like(self.clean_for)

    def extend(self, checked: Checked, keep: int) -> tuple[Floats, Counts | None]:
        """-> the kept and the new rows, and `clean_for` at each new row, unless all is clean."""
        values, clean_for = checked.rows.values, None
        if checked.unusable is not None:
            clean_for = streak(~checked.unusable, self.clean_for)
        elif self.clean_for.min() < min(keep, self.run_rows):
            clean_for = self.clean_for + np.arange(1, len(values) + 1)[:, None]
        self.clean_for = self.clean_for + len(values) if clean_for is None else clean_for[-1].copy()
        series = np.concatenate([self.values, values])
        self.values = series[-keep:] if len(values) < keep else series[-keep:].copy()
        self.run_rows += len(values)
        return series, clean_for


class WindowScorer(Checkpointable):
    checkpointed = ()

    def __init__(self, model: Model, spec: AssetSpec, recent: RecentRows) -> None:
        self.model, self.spec, self.recent = model, spec, recent
        self.keep = max(model.shape.window, model.modes.span if model.modes.names else 0)
        columns, context = model.about.columns, model.about.learning.context
        self.modelled = spec.columns(columns.modelled)
        self._models_all = self.modelled == list(range(len(spec.signals)))
        self._alarming = np.isin(spec.signals, columns.watched) & ~np.isin(spec.signals, context)
        self._quiet = np.flatnonzero(~self._alarming)
        self._fallback = lru_cache(maxsize=16)(partial(fit_fallback, model))

        self._constant = spec.columns(columns.constant)
        low, high = np.reshape(list(columns.constant.values()), (-1, 2)).T
        blur = 1e-6 * np.maximum(np.abs(low), np.abs(high))  # as after a trip through float32
        self._low, self._high = low - blur, high + blur
        self._copies = spec.columns(columns.duplicate)
        self._originals = spec.columns(columns.duplicate.values())
        self._parting = model.spread[[self.modelled.index(j) for j in self._originals]] / 2

    def step(self, checked: Checked) -> ScoredWindows | None:
        window, _, stride = self.model.shape
        count, seen = len(checked.rows.times), self.recent.run_rows
        series, clean_for = self.recent.extend(checked, self.keep)
        offset = len(series) - count
        # Windows end at fixed places in the run, whatever the blocks are.
        earliest = max(0, window - 1 - offset)
        first = earliest + (window - 1 - seen - earliest) % stride
        if first >= count:
            return None
        ends = np.arange(first, count, stride)
        left_out = None if clean_for is None else clean_for[ends] < window
        covered = series[offset + first + 1 - window : offset + ends[-1] + 1]
        windows = Windows(self.standardised(covered), window, stride, seen + first + 1 == window)
        scores, expected = self._score(windows, left_out)
        score, blame = self._widened(scores)
        if self._constant or self._copies or checked.tripped is not None:
            self._apply_rules(checked, series, offset, ends, score, blame)
        if left_out is not None:
            score[left_out[:, self._alarming].all(axis=1)] = np.nan
        return ScoredWindows(ends, score, blame, left_out, series, offset, expected)

    def standardised(self, series: Floats) -> Floats:
        """(n, Q) in the user's units -> (n, q) as the model sees it."""
        return self.model.standardise(series if self._models_all else series[:, self.modelled])

    def explain(self, scored: ScoredWindows, index: int, among: Flags) -> tuple[Evidence, ...]:
        """Of the signals `among` (Q,), those most to blame in a window: actual against expected."""
        stop = scored.offset + scored.ends[index] + 1
        rows = self.model.shape.window if scored.expected is None else 1
        actual = scored.series[stop - rows : stop]
        expected = actual.copy()
        expected[:, self._constant] = actual[:, self._constant].clip(self._low, self._high)
        expected[:, self._copies] = actual[:, self._originals]
        left_out = None if scored.left_out is None else scored.left_out[index, self.modelled]
        if scored.expected is not None:
            expected[:, self.modelled] = self.model.in_units(scored.expected[index])
        elif scorer := self._scorer(left_out):
            expected[:, self.modelled] = self.model.in_units(
                scorer.expect(self.standardised(actual))
            )
        blame = np.where(among, scored.blame[index], 0.0)
        shares = blame / (blame.sum() or 1.0)
        order = np.argsort(-(shares + among + self._alarming), kind="stable")[:5].tolist()
        chief = [order[0], *(column for column in order[1:] if shares[column] >= 0.05)]
        return tuple(self._evidence(j, actual[:, j], expected[:, j], shares[j]) for j in chief)

    def _evidence(self, column: int, actual: Floats, expected: Floats, share: float) -> Evidence:
        evidence = partial(self.spec.evidence, column, share=float(share))
        name, columns = self.spec.signals[column], self.model.about.columns
        if not np.isfinite(actual).all() or not np.isfinite(expected).all():
            return evidence("missing")
        if column not in self.modelled:
            worst = np.abs(actual - expected).argmax()
            usual = np.clip(expected[worst], *columns.constant.get(name, (-np.inf, np.inf)))
            return evidence("level", float(actual[worst]), float(usual))
        longest = columns.longest_repeat.get(name, len(actual))
        still = len(actual) > 2 * longest and not np.ptp(actual[-int(frozen_after(longest)) :])
        if still and actual[-1] not in columns.rests.get(name, ()):
            return evidence("frozen", float(actual[-1]))
        usual_spread = float(self.model.window_spread[self.modelled.index(column)])
        return evidence(*compare(actual, expected, usual_spread))

    def _scorer(self, left_out: Flags | None) -> Fitted | Fallback | None:
        if left_out is None or not left_out.any():
            return self.model.fitted
        return self._fallback(tuple((~left_out).tolist()))

    def _score(self, windows: Windows, left_out: Flags | None) -> tuple[Scores, Floats | None]:
        """-> the scores, and `ScoredWindows.expected`."""
        if left_out is None:
            return self._score_alike(windows, None), None
        left_out, parts = left_out[:, self.modelled], []
        for start, stop in stretches(left_out):
            rows = slice(start * windows.stride, (stop - 1) * windows.stride + windows.length)
            part = windows._replace(series=windows.series[rows])
            parts.append(self._score_alike(part, left_out[start]))
        return Scores(*map(np.concatenate, zip(*parts, strict=True))), None

    def _score_alike(self, windows: Windows, left_out: Flags | None) -> Scores:
        """Scores windows that all lack the same signals."""
        if scorer := self._scorer(left_out):
            return self._bounded(scorer(windows))
        score = np.full(windows.size, np.nan if self.model.fitted else 0.0)
        return Scores(score, np.zeros((windows.size, len(self.modelled))))

    def _bounded(self, scores: Scores) -> Scores:
        """fmin and fmax also turn NaN into the worst score, and into no blame."""
        score = np.fmin(scores.score, WORST * self.model.limit, dtype=float)
        return Scores(score, np.fmax(scores.blame, 0.0))

    def _widened(self, scores: Scores) -> Scores:
        """From the model's signals to the asset's."""
        if self._models_all and not len(self._quiet):
            return scores
        blame = np.zeros((len(scores.score), len(self.spec.signals)))
        blame[:, self.modelled] = scores.blame
        blame[:, self._quiet] = 0
        return Scores(scores.score, blame)

    def _apply_rules(
        self,
        checked: Checked,
        series: Floats,
        offset: int,
        ends: Counts,
        score: Floats,
        blame: Floats,
    ) -> None:
        # Each row counts in one verdict, so that a glitch does not last a whole window.
        reach = min(self.model.shape.stride, self.model.shape.window)
        skipped = offset + ends[0] + 1 - reach
        values = series[skipped:]
        broken = np.zeros(values.shape, np.bool_)
        constant = values[:, self._constant]
        broken[:, self._constant] = (constant < self._low) | (constant > self._high)
        apart = np.abs(values[:, self._copies] - values[:, self._originals])
        broken[:, self._copies] = apart > self._parting
        if checked.tripped is None and not broken.any():
            return
        unbroken_for = streak(~broken, np.full(values.shape[1], reach))
        broken = unbroken_for[ends + offset - skipped] < reach
        if checked.tripped is not None:
            broken |= checked.tripped[ends]
        broken &= self._alarming
        least = BROKEN_RULE * self.model.limit
        # The blame becomes each signal's own score, so that neither kind of fault hides the other.
        hit = broken.any(axis=1)
        own = score[hit, None] * blame[hit] / blame[hit].max(axis=1, keepdims=True).clip(1e-300)
        score[hit], blame[hit] = np.fmax(score[hit], least), np.fmax(own, least * broken[hit])
