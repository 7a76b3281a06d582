"""Keeps an asset watched while some of its sensors are out, with a model of the others."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cmkit.contracts.detector import Scores, Windows
from cmkit.contracts.source import Floats
from cmkit.engine.learn.model import Fitted, Model, context_columns
from cmkit.engine.learn.training import fit, with_plugins
from cmkit.engine.streaks import Flags
from cmkit.errors import TooLittleDataError
from cmkit.settings.asset import Learning


class Fallback(NamedTuple):
    """The default detector, fitted to the kept signals. It takes and gives all of the model's."""

    fitted: Fitted
    kept: Flags
    scale: float
    """Brings its scores to the model's limit."""

    def __call__(self, windows: Windows) -> Scores:
        scores = self.fitted(windows._replace(series=windows.series[:, self.kept]))
        blame = np.zeros((len(scores.score), len(self.kept)))
        blame[:, self.kept] = scores.blame
        return Scores(scores.score * self.scale, blame)

    def expect(self, window: Floats) -> Floats:
        expected = window.copy()
        expected[:, self.kept] = self.fitted.expect(window[:, self.kept])
        return expected


def fit_fallback(model: Model, kept: tuple[bool, ...]) -> Fallback | None:
    """None when the kept signals give nothing to judge by."""
    if not any(kept):
        return None
    about, healthy, mask = model.about, model.healthy, np.array(kept)
    learning = Learning(
        window=about.shape.window,
        stride=about.shape.stride,
        seed=about.learning.seed,
        sensitivity=about.learning.sensitivity,
    )
    names = [name for name, keep in zip(about.columns.modelled, kept, strict=True) if keep]
    runs = [run[:, mask] for run in healthy.runs]
    part = replace(healthy, runs=runs, context=context_columns(about.learning, names))
    try:
        fitted, _, limit = fit(with_plugins(learning), part)
    except TooLittleDataError:
        return None
    return Fallback(fitted, mask, about.limit / limit) if fitted else None
