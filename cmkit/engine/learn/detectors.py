"""Chooses, makes and fits the detector and its scorer."""

from dataclasses import replace

from cmkit.contracts.detector import AdaptiveDetector, Detector, Healthy, Scorer, Shape
from cmkit.engine.learn.calibration import calibrate
from cmkit.engine.learn.model import Fitted
from cmkit.engine.learn.reservoir import WAVEFORM_PERIOD
from cmkit.errors import CmkitError
from cmkit.registry import Registry
from cmkit.settings.asset import Choice, Learning

MOST_HANKEL_ROWS = 4096
"""Depth times signals. Work grows with its cube."""


def with_plugins(learning: Learning) -> Learning:
    """Fill in the default detector and scorer, and check that they exist and go together."""
    usual = "nearest" if learning.adapt else "pca" if learning.scorer else "innovation"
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


def fit_detector(learning: Learning, healthy: Healthy) -> tuple[Fitted | None, Shape, float]:
    """-> the fit, its shape, and its limit at sensitivity 1. The plugins are filled in."""
    width = healthy.runs[0].shape[1]
    if width == len(healthy.context):
        return None, Shape(learning.window or 1, 1, learning.stride or 1), 1.0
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
        fitted.detector.fit(part)
        if fitted.scorer:
            fitted.scorer.fit(replace(part, progress=lambda done: None), fitted.detector.rebuild)
        return fitted

    # On residuals, runs that are too short for a window still have their levels judged.
    if learning.adapt or (
        planner.residuals and not planner.folds and healthy.period >= WAVEFORM_PERIOD
    ):
        return fit_on(healthy), shape, 1.0
    fitted, limit = calibrate(fit_on, healthy, shape, planner.folds)
    return fitted, shape, float(limit)
