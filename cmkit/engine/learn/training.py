"""Makes a model from a healthy sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cmkit.contracts.detector import AdaptiveDetector, Detector, Healthy, Scorer, Shape
from cmkit.contracts.source import Floats
from cmkit.engine.learn.calibration import calibrate, standardisation
from cmkit.engine.learn.model import Description, Fitted, Model, context_columns, standardised
from cmkit.engine.learn.overview import Overview
from cmkit.engine.learn.roles import SignalRoles, assign_roles, complete_runs
from cmkit.engine.modes.library import ModeLibrary
from cmkit.engine.recognition import recognise
from cmkit.engine.traits import Traits
from cmkit.errors import CmkitError, TooLittleDataError
from cmkit.registry import Registry
from cmkit.settings.asset import Choice, Learning, Signal

LEAST_ROWS = 30
MOST_HANKEL_ROWS = 4096
"""Depth times signals. Work grows with its cube."""


@dataclass(frozen=True)
class TrainingSet:
    """All that training needs. Runs are (n, q) in the signals' own units, NaN where missing."""

    signals: tuple[str, ...]
    runs: Sequence[Floats]
    period: float
    learning: Learning = field(default_factory=Learning)
    units: Mapping[str, str] = field(default_factory=dict)
    extremes: tuple[Floats, Floats] | None = None
    """The least and the most of each signal, if `runs` are only a sample of what was seen."""
    rows: int | None = None
    """How many rows were seen, in that case."""
    sporadic: Mapping[str, int] = field(default_factory=dict)
    """The rows for which a value was held, for each tag that is sent only when it changes."""
    faults: Mapping[str, Sequence[Floats]] = field(default_factory=dict)
    described: Mapping[str, Signal] = field(default_factory=dict)
    overview: Overview | None = None
    """Of all that was seen, stops included. Default: of `runs`."""
    traits: Traits | None = None
    """Set if `runs` are derived already."""


def train(
    training_set: TrainingSet, progress: Callable[[float], None] = lambda done: None
) -> Model:
    learning = with_plugins(training_set.learning)
    training_set, traits = recognise(training_set)
    columns = _columns(training_set, learning)
    indexes = [training_set.signals.index(name) for name in columns.modelled]
    sample = complete_runs([run[:, indexes] for run in training_set.runs])
    rows = np.concatenate(sample)
    centre, spread = standardisation(rows) if indexes else (np.zeros(0), np.zeros(0))
    spread = np.where(spread > 0, spread, 1.0)

    def prepared(runs: Sequence[Floats]) -> list[Floats]:
        return [standardised(run, centre, spread) for run in complete_runs(runs)]

    healthy = Healthy(
        prepared(sample),
        training_set.period,
        context_columns(learning, columns.modelled),
        learning.seed,
        learning.scorer.type if learning.scorer else None,
        {
            name: prepared([r[:, indexes] for r in runs])
            for name, runs in training_set.faults.items()
        },
        learning.adapt,
        progress,
    )
    fitted, shape, limit = fit(learning, healthy)
    about = Description(
        signals=training_set.signals,
        units={
            name: training_set.units[name]
            for name in training_set.signals
            if training_set.units.get(name)
        },
        period=training_set.period,
        learning=learning,
        shape=shape,
        limit=limit,
        columns=columns,
        learned_rows=training_set.rows or len(rows),
        traits=traits,
    )
    apart = healthy.windows(shape._replace(stride=shape.window))
    spreads = [windows.view.std(axis=1) * spread for windows in apart] or [spread[None]]
    window_spread = np.median(np.concatenate(spreads), axis=0)
    modes = ModeLibrary(shape)
    return Model(about, centre, spread, window_spread, fitted, modes, lambda: sample)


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


def fit(learning: Learning, healthy: Healthy) -> tuple[Fitted | None, Shape, float]:
    """Plan the shape, fit, and find the limit. `learning` has its plugins filled in."""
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

    if learning.adapt:
        return fit_on(healthy), shape, 1 / learning.sensitivity
    fitted, limit = calibrate(fit_on, healthy, shape, planner.folds, learning.sensitivity)
    return fitted, shape, float(limit)


def _columns(training_set: TrainingSet, learning: Learning) -> SignalRoles:
    rows = np.concatenate([np.empty((0, len(training_set.signals))), *training_set.runs])
    usable = int((~np.isnan(rows)).any(axis=1).sum())
    if usable < LEAST_ROWS:
        when = f" while the machine runs ({learning.running})" if learning.running else ""
        raise TooLittleDataError(
            f"learning needs at least {max(LEAST_ROWS, 4 * (learning.window or 0))} rows with "
            f"values{when}, and has {usable}; a few hundred give a better model"
        )
    low, high = training_set.extremes or (np.fmin.reduce(rows), np.fmax.reduce(rows))
    columns = assign_roles(
        training_set.signals, training_set.runs, low, high, training_set.sporadic
    )
    if not set(columns.watched) - set(learning.context):
        raise CmkitError("no signal is left to watch: each one is context or has too few values")
    if learning.adapt:
        # It learns a new level by itself, and sees a short standstill as one more odd shape.
        modelled = (*columns.modelled, *columns.constant)
        repeats = {name: max(rows, 16) for name, rows in columns.longest_repeat.items()}
        changes = {"modelled": modelled, "constant": {}, "longest_repeat": repeats}
        return columns.model_copy(update=changes)
    return columns
