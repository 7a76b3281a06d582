"""PCA of Hankel columns: a linear autoencoder, with the classical T² and Q statistics."""

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from cmkit import CmkitError, Detector, Floats, Healthy, Options, Scores, State, Windows, subspace

WIDEST = 512
"""Values in one column. A wider window is rebuilt in pieces."""
ROWS_PER_VALUE = 5
"""Healthy rows that a covariance needs for each value in a column."""
MOST_COLUMNS = 10_000
KEPT_SHARE = 0.9
FLOOR = 1e-4
"""The least variance believed, so that a change of rounding cannot break an exact relation."""
RIDGE = 1e-2
CHUNK_VALUES = 1 << 16


class PcaOptions(Options):
    rank: PositiveInt | None = None
    """Components kept. By default, those that stand out from noise in the healthy data, and
    without a scorer enough to hold 90% of its variance."""


class PcaDetector(Detector):
    """Rebuilds a window from its principal components, or scores it by T² and Q."""

    config: PcaOptions
    default_scorer = None

    def fit(self, healthy: Healthy) -> None:
        signals = healthy.runs[0].shape[1]
        affordable = max(1, min(WIDEST, healthy.rows // ROWS_PER_VALUE) // signals)
        span = min(self.shape.window if healthy.scorer else self.shape.depth, affordable)
        sample = subspace.sample_windows(healthy.runs, span, MOST_COLUMNS, healthy.seed)
        columns = sample.reshape(len(sample), -1)
        covariance = columns.T @ columns / len(columns)

        context = np.tile(np.isin(np.arange(signals), healthy.context), span)
        unexplained = _remove_context(covariance, context)
        variances, directions = subspace.spectrum(unexplained.T @ covariance @ unexplained)
        # A scorer sees only what is left over, whereas T² watches every component that is kept.
        share = 0 if healthy.scorer else KEPT_SHARE
        rank = self._rank(variances[: np.count_nonzero(~context)], len(columns), share)
        components = directions[:, :rank].copy()
        self.restore(
            {
                "span": np.array(span),
                "unexplained": unexplained if context.any() else np.empty(0),
                "components": components,
                "reach": np.abs(columns @ (unexplained @ components)).max(axis=0),
                "variances": np.maximum(variances[:rank], FLOOR),
                "residual": np.array(max(variances[rank:].sum(), FLOOR)),
            }
        )

    def _rank(self, variances: Floats, count: int, share: float) -> int:
        width = len(variances)
        if self.config.rank is None:
            # Independent signals of the same power reach this by chance (Marchenko-Pastur).
            chance = variances.mean() * (1 + np.sqrt(width / count)) ** 2
            enough = np.searchsorted(variances.cumsum(), share * variances.sum()) + 1
            return min(int(max(enough, np.sum(variances > chance))), width - 1)
        if self.config.rank >= width:
            raise CmkitError(
                f"pca: rank {self.config.rank} would rebuild every fault too; "
                f"it must be below {width} for this window and these signals"
            )
        return self.config.rank

    def rebuild(self, windows: Windows) -> Floats:
        columns, judged, code = self._encode(windows.view)
        # A code free to go farther than any healthy one would copy a fault along its component.
        rebuilt = code.clip(-self.reach, self.reach) @ self.components.T
        if self.unexplained.size:
            rebuilt += columns - judged
        pieces = rebuilt.reshape(windows.size, -(-windows.length // self.span), columns.shape[1])
        return subspace.join(pieces, windows.length, self.span)

    def score(self, windows: Windows) -> Scores:
        """T² and Q over the window, each divided by its healthy mean, and averaged."""
        view = windows.view
        _, length, signals = view.shape
        blame = np.empty((len(view), signals))
        step = 1 + CHUNK_VALUES // (length * signals)
        for start in range(0, len(view), step):
            chunk = view[start : start + step]
            _, judged, code = self._encode(chunk)
            residual = judged - code @ self.components.T
            # Turned back from the code, so that T² too is a sum over the signals.
            whitened = code / np.sqrt(self.variances * len(self.variances)) @ self.components.T
            parts = (whitened**2 + residual**2 / self.residual).reshape(len(chunk), -1, signals)
            rows = parts.shape[1]
            blame[start : start + step] = np.full(rows, self.span / rows / 2) @ parts
        return Scores(blame.sum(axis=1), blame)

    def _encode(self, windows: Floats) -> tuple[Floats, Floats, Floats]:
        """(m, T, q) -> its columns, what the context does not explain of them, and their codes."""
        pieces = np.ascontiguousarray(subspace.split(windows, self.span))
        columns = pieces.reshape(-1, pieces.shape[2])
        judged = columns @ self.unexplained if self.unexplained.size else columns
        return columns, judged, judged @ self.components

    def state(self) -> State:
        return self.learned

    def restore(self, state: State) -> None:
        self.learned = state
        self.span = int(state["span"])
        self.unexplained: Floats = state["unexplained"]
        self.components: Floats = state["components"]
        self.reach: Floats = state["reach"]
        self.variances: Floats = state["variances"]
        self.residual = float(state["residual"])


def _remove_context(covariance: Floats, context: NDArray[np.bool_]) -> Floats:
    """(d, d): takes a column to what its context values do not predict, and zeroes those."""
    among = covariance[np.ix_(context, context)]
    ridge = RIDGE * np.eye(len(among))
    unexplained = np.eye(len(covariance))
    unexplained[context] = -np.linalg.solve(among + ridge, covariance[context]) * ~context
    return unexplained
