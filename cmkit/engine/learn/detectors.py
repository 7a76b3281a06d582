"""Chooses, makes and fits the detector and its scorer."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cmkit.contracts.detector import AdaptiveDetector, Detector, Healthy, Scorer, Shape
from cmkit.contracts.source import Floats
from cmkit.engine.detect.levelling import levelled_run
from cmkit.engine.learn.calibration import calibrate, calibrate_on_residuals
from cmkit.engine.learn.model import Fitted
from cmkit.errors import CmkitError
from cmkit.registry import Registry
from cmkit.settings.asset import Choice, Learning

MOST_HANKEL_ROWS = 4096
"""Depth times signals. Work grows with its cube."""
DEFAULT_DETECTOR = "innovation"


def with_plugins(learning: Learning) -> Learning:
    """Fill in the default detector and scorer, and check that they exist and go together."""
    usual = "nearest" if learning.adapt else "pca" if learning.scorer else DEFAULT_DETECTOR
    chosen = learning.detector or Choice(type=usual)
    detector = Registry.installed().load("detector", chosen.type)
    scorer = learning.scorer
    if learning.adapt and not issubclass(detector, AdaptiveDetector):
        raise CmkitError(f"the detector {chosen.type} cannot adapt; `nearest` can")
    if learning.adapt and scorer:
        raise CmkitError("a detector that adapts gives its own score; leave out the scorer")
    if scorer and detector.rebuild is Detector.rebuild:
        raise CmkitError(f"the detector {chosen.type} gives its own score; leave out the scorer")
    if not scorer and not learning.adapt and detector.default_scorer:
        scorer = Choice(type=detector.default_scorer)
    complete = learning.model_copy(update={"detector": chosen, "scorer": scorer})
    unfitted(complete, Shape(1, 1, 1))
    return complete


def unfitted(learning: Learning, shape: Shape) -> Fitted:
    assert learning.detector
    create = Registry.installed().create
    detector: Detector = create("detector", learning.detector.type, learning.detector.options)
    detector.shape = shape
    if not learning.scorer:
        return Fitted(detector, None)
    scorer: Scorer = create("scorer", learning.scorer.type, learning.scorer.options)
    scorer.shape = shape
    return Fitted(detector, scorer)


class Calibrated(NamedTuple):
    fitted: Fitted | None
    shape: Shape
    limit: float = 1.0
    """At sensitivity 1."""
    by_signal: Floats | float = np.inf
    """(q,): the limits of each signal's part in the score."""


def fit_detector(
    learning: Learning, healthy: Healthy, drift: Floats | None, earlier: Fitted | None = None
) -> Calibrated:
    """`drift` is as in `Fitted`, and None unless `healthy` holds residuals. `earlier` is the fit
    of the baseline that grows."""
    if earlier and drift is not None and earlier.detector.folds == 1:
        # It is too slow to train again, or lacks torch here. Only its limits follow the growth.
        kept, shape = earlier.allowing(drift), earlier.detector.shape
        _, limit, by_signal = calibrate_on_residuals(lambda _: kept, healthy, shape, folds=2)
        return Calibrated(kept, shape, limit, by_signal)
    width = healthy.runs[0].shape[1]
    if width == len(healthy.context):
        return Calibrated(None, Shape(learning.window or 1, 1, learning.stride or 1))
    planner = unfitted(learning, Shape(1, 1, 1)).detector
    shape = planner.plan(healthy, learning.window, learning.depth)
    shape = Shape(*map(int, shape._replace(stride=learning.stride or shape.stride)))
    if shape.depth * width > MOST_HANKEL_ROWS:
        raise CmkitError(
            f"{width} signals at depth {shape.depth} exceed the limit of {MOST_HANKEL_ROWS} "
            "Hankel rows; lower the depth or split the signals into several assets"
        )

    def fit_on(part: Healthy) -> Fitted:
        fitted = unfitted(learning, shape)
        if drift is not None and planner.folds:
            part = _as_shown(part, shape)
        fitted.detector.fit(part)
        if fitted.scorer:
            fitted.scorer.fit(replace(part, progress=lambda done: None), fitted.detector.rebuild)
        return fitted if drift is None else fitted.allowing(drift)

    # On residuals, runs that are too short for a window still have their levels judged.
    if learning.adapt or (drift is not None and not planner.folds):
        return Calibrated(fit_on(healthy), shape)
    if drift is None:
        fitted, limit = calibrate(fit_on, healthy, shape, planner.folds)
        return Calibrated(fitted, shape, limit)
    fitted, limit, by_signal = calibrate_on_residuals(fit_on, healthy, shape, planner.folds)
    return Calibrated(fitted, shape, limit, by_signal)


def _as_shown(residuals: Healthy, shape: Shape) -> Healthy:
    """What a detector is to learn from: levelled like its windows, and without the context."""

    def judged(run: Floats) -> Floats:
        return np.delete(run, residuals.context, axis=1)

    runs = [levelled_run(judged(each.series), shape.window) for each in residuals.windows(shape)]
    modes = {name: list(map(judged, own)) for name, own in residuals.modes.items()}
    resolution = judged(np.broadcast_to(residuals.resolution, (1, residuals.runs[0].shape[1])))[0]
    return replace(residuals, runs=runs, context=(), modes=modes, resolution=resolution)
