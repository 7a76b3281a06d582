"""Subspace principal angles between a window and its rebuilt form."""

from collections.abc import Callable
from typing import Literal, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from cmkit import CmkitError, Floats, Healthy, Options, Scorer, Scores, State, Windows, subspace

MEASURES = {"smallest": subspace.smallest_angle, "gap": subspace.gap, "chordal": subspace.chordal}
HIGHEST_RANK = 8
"""Of those that the healthy data may choose."""
LEAST_ENERGY = 1e-6
SAMPLED_WINDOWS = 64
CHUNK_VALUES = 1 << 17
"""Matrix entries worked on at once: they stay in the cache, and memory stays bounded."""


class SpaOptions(Options):
    measure: Literal["weighted", "smallest", "gap", "chordal"] = "weighted"
    """`weighted`: a chordal distance in which every direction counts by its energy.
    `smallest`: the smallest principal angle, in radians. `gap`: the sine of the largest.
    `chordal`: the sum of the squared sines. The last three cannot see amplitude."""

    rank: PositiveInt | None = None
    """Dimensions of each subspace, for all measures but `weighted`. By default, where the
    singular values of healthy windows drop most."""

    @model_validator(mode="after")
    def _rank_has_a_use(self) -> Self:
        if self.rank and self.measure == "weighted":
            raise ValueError("rank needs the measure smallest, gap or chordal")
        return self


class SpaScorer(Scorer):
    """The angles between the Hankel subspaces of a window and of its rebuilt form."""

    config: SpaOptions

    @property
    def highest(self) -> float:
        if self.config.measure == "smallest" and self._most_angles < self.rank:
            return 0.0
        bounds = {"smallest": np.pi / 2, "gap": 1.0, "chordal": float(self._most_angles)}
        return bounds.get(self.config.measure, np.inf)

    @property
    def _most_angles(self) -> int:
        """That can be open: two subspaces that fill more than half the space share the rest."""
        return min(self.rank, self.shape.depth * len(self.judged) - self.rank)

    def fit(self, healthy: Healthy, rebuild: Callable[[Windows], Floats]) -> None:
        length, depth, _ = self.shape
        self.judged = np.delete(np.arange(healthy.runs[0].shape[1]), healthy.context)
        # A subspace that fills the space is at no angle to any other.
        highest = min(depth * len(self.judged) - 1, length - depth + 1)
        needed = self.config.rank or 1
        if highest < needed:
            raise CmkitError(
                f"spa: window {length} at depth {depth} leaves no room for a subspace of rank "
                f"{needed}; use a longer window and a depth near a quarter of it"
            )
        most = 4 + min(SAMPLED_WINDOWS, 16 * CHUNK_VALUES // (length * depth * len(self.judged)))
        sample = subspace.sample_windows(healthy.runs, length, most, healthy.seed)
        energies = np.linalg.svdvals(subspace.hankel(sample[..., self.judged], depth)) ** 2
        self.usual = max(float(np.linalg.norm(energies, axis=1).mean()), LEAST_ENERGY)
        self.rank = self.config.rank or _steepest_drop(energies[:, : HIGHEST_RANK + 1])

    def score(self, windows: Windows, rebuilt: Floats) -> Scores:
        actual = windows.view
        count, length, signals = actual.shape
        if len(self.judged) < signals:
            actual, rebuilt = actual[..., self.judged], rebuilt[..., self.judged]
        step = 1 + CHUNK_VALUES // (length * min(length, self.shape.depth * signals))
        score, blame = np.empty(count), np.zeros((count, signals))
        for start in range(0, count, step):
            part = slice(start, start + step)
            score[part] = self._measure(actual[part], rebuilt[part])
        # An angle belongs to no one signal, but only a badly rebuilt signal can open it.
        error = actual - rebuilt
        blame[:, self.judged] = np.ones(length) @ np.square(error, out=error)
        return Scores(score, blame)

    def _measure(self, actual: Floats, rebuilt: Floats) -> Floats:
        depth = self.shape.depth
        if self.config.measure == "weighted":
            # Not relative to the window's own energy: a gross fault would then hide its own error.
            return subspace.weighted_chordal(actual, rebuilt, depth) / self.usual
        bases = (subspace.leading_basis(side, depth, self.rank) for side in (actual, rebuilt))
        return MEASURES[self.config.measure](subspace.principal_angles(*bases))

    def state(self) -> State:
        return {"judged": self.judged, "usual": np.array(self.usual), "rank": np.array(self.rank)}

    def restore(self, state: State) -> None:
        self.judged = state["judged"]
        self.usual, self.rank = float(state["usual"]), int(state["rank"])


def _steepest_drop(energies: Floats) -> int:
    """Energies (m, k), largest first -> the rank at which a subspace is most stable."""
    floored = energies + 1e-9 * energies[:, :1] + subspace.TINY
    drops = np.median(floored[:, :-1] / floored[:, 1:], axis=0)
    return int(drops.argmax()) + 1 if len(drops) else 1
