"""Judges the residuals' medians at several time scales, from five rows to some hundred.

Each scale takes means of four of the faster one's blocks. The blocks are running rows, whatever
stops and gaps lie between them. Shapes: m blocks, q signals, and 2 for both residuals.
"""

from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.checkpoint import Checkpointable, Snapshot
from cmkit.engine.expect import statistics
from cmkit.engine.expect.expectation import LEVEL, RELATION, by_pattern
from cmkit.engine.expect.lags import low_pass
from cmkit.engine.streaks import Counts, Flags, fill_forward

MEDIAN_OF, BLOCK_OF = 5, 4
"""A median of five ignores a glitch of two rows."""
RATIO, SHIFT = 0, 1
"""A deviation as a share of its tolerance, and with its sign in the signal's deviations."""
_SUSPECT = 0.5
"""From this share of a tolerance on, it matters which signal broke a relation."""
_MOST_CAUSES = 2
_NEAR_TIE = 0.6
_MEMORY_ROWS, _MEMORY_WEIGHT = 128, 3
"""Between two signals that explain a broken relation about equally well, their past decides."""
_EXPLAINED = 0.7
"""A cause takes the others' deviation as its own if removing it leaves at most this share."""
_GROSS, _RECOVERY_ROWS, _RECOVERY_WIDENS = 5.0, 128.0, 2.0


class Tolerances(NamedTuple):
    levels: Floats
    """(scales, 2, q), fastest first. Infinite for context."""
    scatter: Floats
    """(q,): the standard deviation of a healthy row's RELATION residual."""
    window_limit: Floats
    """(): the limit of the detector that judges windows of those residuals."""
    window_parts: Floats
    """(q,): the limits of each signal's part in its score. Infinite if it scores each by itself."""


def running_median(blocks: Floats) -> Floats:
    """(4 + m, ...) -> (m, ...): the median of each five. NaN unless three of them have values."""
    least, most, count = np.minimum, np.maximum, len(blocks) - MEDIAN_OF + 1
    a, b, c, d, e = (blocks[start : start + count] for start in range(MEDIAN_OF))
    low, high = most(least(a, b), least(c, d)), least(most(a, b), most(c, d))
    median: Floats = most(least(low, high), least(most(low, high), e))
    if (holes := np.isnan(median)).any():
        five = np.array([part[holes] for part in (a, b, c, d, e)])
        enough = np.isnan(five).sum(axis=0) <= MEDIAN_OF // 2
        median[holes] = np.where(enough, statistics.quantiles(five, [0.49, 0.51]).mean(0), np.nan)
    return median


def block_means(blocks: Floats, tolerance: Floats) -> Floats:
    """(4 m, ...) -> (m, ...). A block counts up to `tolerance`. NaN unless half are there."""
    bounded = np.minimum(np.maximum(blocks, -tolerance), tolerance)
    groups = bounded.reshape(-1, BLOCK_OF, *blocks.shape[1:])
    present = ~np.isnan(groups)
    count = present.sum(axis=1)
    means: Floats = groups.sum(axis=1, where=present) / np.where(
        2 * count < BLOCK_OF, np.nan, count
    )
    return means


def _less(residuals: Floats, effect: Floats) -> Floats:
    """Takes an effect out, but not past 0, as the slack may have taken part of it already."""
    return residuals - np.clip(effect, np.minimum(residuals, 0), np.maximum(residuals, 0))


def _worse(one: Floats, other: Floats) -> Floats:
    """(..., 2, q) each, by RATIO and SHIFT."""
    return np.where(other[..., :1, :] > one[..., :1, :], other, one)


class Scale(Checkpointable):
    """One time scale, and through `slower` all slower ones.

    What it finds abnormal is kept from those, so a short fault clears as fast as it came. They
    hold their verdict meanwhile, so wear that only shows at some loads stays one fault.
    """

    checkpointed = ("recent", "pending", "held", "memory", "result")

    def __init__(
        self, tolerances: Floats, precision: Floats, least: Floats, block_rows: int = 1
    ) -> None:
        """tolerances (scales, 2, q); precision (q, q), as in `Expectation`.

        A deviation under `least` (q,) is not reported, but it still explains those of others.
        """
        self._least = least if least.any() else None
        self._tolerance, self._precision = tolerances[0], precision
        # What exceeds the tolerance counts by the slowest scale's, so a fault has one size at all.
        finite = np.minimum(tolerances, 1e300)
        self._steeper = finite[0] / finite[-1] - 1
        self._forgets_in = (max(1.0, _MEMORY_ROWS / block_rows),)
        self.slower: Scale | None = None
        if len(tolerances) > 1:
            self.slower = Scale(tolerances[1:], precision, least, block_rows * BLOCK_OF)
        self.recent = np.full((MEDIAN_OF - 1, *self._tolerance.shape), np.nan)
        self.pending = self.recent[:0]
        self.held = np.zeros((2, *self._tolerance.shape))
        self.memory = np.zeros((1, len(precision)))
        self.result = np.zeros((2, len(precision)))

    def step(self, blocks: Floats) -> Floats:
        """blocks (m, 2, q) -> (m, 2, q): each signal's worst deviation, as RATIO and SHIFT."""
        series = np.concatenate([self.recent, blocks])
        self.recent, median = series[len(blocks) :].copy(), running_median(series)
        # A gross fault must not weigh on the memory for long.
        bounded = np.fmin(np.maximum(blocks[:, RELATION], -5), 5)
        bounded[np.isnan(blocks[:, RELATION])] = 0
        (memory,) = low_pass(bounded, self._forgets_in, self.memory)
        self.memory = memory[-1:].copy()

        ratio, known = np.abs(median) / self._tolerance, None
        if not ratio.max() <= _SUSPECT:
            known = ~np.isnan(ratio)
            ratio[:, RELATION] = self._blame(median[:, RELATION], memory)
            blocks = self._without_abnormal(blocks, np.fmax(ratio[:, RELATION], ratio[:, LEVEL]))
            ratio += np.maximum(ratio - 1, 0) * self._steeper
        if self._least is not None:
            ratio = np.minimum(
                ratio, np.where(self._least, np.abs(median) / self._least.clip(1e-100), np.inf)
            )
        both = np.concatenate([ratio[:, None], median[:, None]], axis=1)
        if known is not None and not known.all():
            both = fill_forward(both, known[:, None], self.held)
        self.held = both[-1].copy()
        worst = _worse(both[:, :, RELATION], both[:, :, LEVEL])
        if self.slower:
            worst = _worse(worst, self._slower_results(self.slower, blocks))
        self.result = worst[-1].copy()
        return worst

    def _slower_results(self, slower: "Scale", blocks: Floats) -> Floats:
        before, blocks = len(self.pending), np.concatenate([self.pending, blocks])
        whole = len(blocks) // BLOCK_OF * BLOCK_OF
        self.pending, earlier = blocks[whole:].copy(), slower.result
        if not whole:
            return earlier
        results = np.concatenate(
            [earlier[None], slower.step(block_means(blocks[:whole], self._tolerance))]
        )
        return results[np.arange(before + 1, len(blocks) + 1) // BLOCK_OF]

    def _blame(self, median: Floats, memory: Floats) -> Floats:
        """One faulty signal breaks the relations of several. This moves their deviation to the
        likeliest cause.

        median, memory (m, q) -> (m, q), as shares of the tolerance.
        """
        tolerance, own = self._tolerance[RELATION], self._precision.diagonal()
        absent, median = np.isnan(median), np.nan_to_num(median)
        ratio = np.abs(median) / tolerance
        causes, eligible = np.zeros_like(ratio), np.tile(np.isfinite(tolerance), (len(ratio), 1))
        for _ in range(_MOST_CAUSES):
            if not len(rows := np.flatnonzero(ratio.max(axis=1) > _SUSPECT)):
                break
            evidence = np.where(eligible[rows], median[rows] ** 2 * own, -1)
            tied = evidence >= _NEAR_TIE * evidence.max(axis=1, keepdims=True)
            with_past = (median[rows] + _MEMORY_WEIGHT * memory[rows]) ** 2 * own
            cause = np.where(tied, with_past, -1).argmax(axis=1)
            eligible[rows, cause], memory = False, 0 * memory
            effect = self._effects(cause, absent[rows])
            median[rows] = _less(median[rows], median[rows, cause, None] * effect)
            left = np.abs(median[rows]) / tolerance
            worst = ratio[rows].max(axis=1)
            size = np.where(left.max(axis=1) < _EXPLAINED * worst, worst, ratio[rows, cause])
            causes[rows, cause], ratio[rows] = size, left
        blamed: Floats = np.maximum(ratio, causes)
        return blamed

    def _effects(self, causes: Counts, absent: Flags) -> Floats:
        """causes (m,), absent (m, q) -> (m, q): how far each residual moves with its cause's."""
        precision, own = self._precision, self._precision.diagonal()
        effects: Floats = precision[causes] / own
        for rows, out in by_pattern(absent):
            share = np.linalg.solve(precision[np.ix_(out, out)], precision[out])
            left = np.maximum(own - (share * precision[out]).sum(axis=0), 1e-9 * own)
            cause = causes[rows]
            reduced = precision[cause] - precision[np.ix_(cause, out)] @ share
            effects[rows] = (
                reduced * np.sqrt(own[cause] / left[cause])[:, None] / np.sqrt(own * left)
            )
        return effects

    def _without_abnormal(self, blocks: Floats, ratio: Floats) -> Floats:
        """blocks (m, 2, q), less each signal whose ratio (m, q) is over 1, and its effect."""
        blocks, abnormal = blocks.copy(), ratio > 1
        ratio = np.where(abnormal, ratio, 0)
        for _ in range(_MOST_CAUSES):
            if not len(rows := np.flatnonzero(ratio.any(axis=1))):
                break
            cause, before = ratio[rows].argmax(axis=1), blocks[rows, RELATION]
            size = np.nan_to_num(blocks[rows, RELATION, cause, None])
            blocks[rows, RELATION] = _less(before, size * self._effects(cause, np.isnan(before)))
            ratio[rows, cause] = 0
        blocks.swapaxes(1, 2)[abnormal] = np.nan
        return blocks

    def snapshot(self) -> Snapshot:
        return super().snapshot() | {"slower": self.slower and self.slower.snapshot()}

    def restore(self, saved: Snapshot) -> None:
        super().restore(saved)
        if self.slower and saved.get("slower"):
            self.slower.restore(saved["slower"])


class Recovery(Checkpointable):
    """A machine that was driven far out does not return to its old levels at once. So tolerances
    are up to three times as wide after a gross fault, for about as long as it lasted."""

    checkpointed = ("strain",)

    def __init__(self) -> None:
        self.strain = np.zeros((1, 1))

    def step(self, deviations: Floats) -> Floats:
        """(n, q) -> (n, q), as shares of the tolerance."""
        if not self.strain[0, 0] and deviations.max() <= _GROSS:
            return deviations
        gross = deviations.max(axis=1, keepdims=True) > _GROSS
        (strain,) = low_pass(1.0 * gross, (_RECOVERY_ROWS,), self.strain)
        self.strain = strain[-1:] * (strain[-1:] > 1e-12)
        return np.where(gross, deviations, deviations / (1 + _RECOVERY_WIDENS * strain))
