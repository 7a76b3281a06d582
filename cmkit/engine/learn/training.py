"""Makes a model from a healthy sample."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cmkit.contracts.detector import Shape
from cmkit.contracts.source import Floats
from cmkit.engine.expect import statistics
from cmkit.engine.expect.sample import Origin, Sample
from cmkit.engine.learn.calibration import standardisation
from cmkit.engine.learn.detectors import with_plugins
from cmkit.engine.learn.fitting import fit_model, on_residuals
from cmkit.engine.learn.model import Description, Model
from cmkit.engine.learn.outliers import wild_values
from cmkit.engine.learn.overview import Overview
from cmkit.engine.learn.roles import SignalRoles, assign_roles
from cmkit.engine.recognition import recognise
from cmkit.engine.traits import Traits
from cmkit.errors import CmkitError, TooLittleDataError
from cmkit.settings.asset import Learning, Signal
from cmkit.times import SECOND

LEAST_ROWS = 30
LEAST_FRAMES = 16
"""Fewer will do for a waveform's features, since each row sums up many samples."""
_LEAST_COMPLETE = 256
"""Rows that have all signals, from which a signal that is often missing can be learned."""
_MOST_IDLE = 3
"""Rows count as spread over at most this many times their running time."""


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
    origins: Sequence[Origin] = ()
    """One for each run, if they are known."""
    parent: Model | None = None
    """The baseline that is to grow. `runs` include its sample."""

    @property
    def sample(self) -> Sample:
        return Sample.of(self.runs, self.origins)


def train(
    training_set: TrainingSet, progress: Callable[[float], None] = lambda done: None
) -> Model:
    learning = with_plugins(training_set.learning)
    training_set, traits = recognise(training_set)
    roles, parent = _columns(training_set, learning), training_set.parent
    columns = [training_set.signals.index(name) for name in roles.modelled]
    sample = training_set.sample.with_columns(columns)
    if on_residuals(learning, training_set.period):
        wild = wild_values(sample.rows) & ~sample.accepted[:, None]
        sample = sample._replace(rows=np.where(wild, np.nan, sample.rows))
    # A baseline that grows keeps its scale, in which its modes and the evidence so far are given.
    same_signals = parent if parent and parent.about.columns.modelled == roles.modelled else None
    centre, spread = (
        (same_signals.centre, same_signals.spread) if same_signals else standardisation(sample.rows)
    )
    rows = training_set.rows or len(sample.rows)
    running, times = rows * training_set.period, sample.times(training_set.period)
    about = Description(
        signals=training_set.signals,
        units={s: training_set.units[s] for s in training_set.signals if training_set.units.get(s)},
        period=training_set.period,
        learning=learning,
        shape=Shape(1, 1, 1),
        limit=1.0,
        columns=roles,
        learned_rows=parent.about.learned_rows if parent else rows,
        grown_rows=rows - parent.about.learned_rows if parent else 0,
        traits=traits,
        span=float(np.clip(np.ptp(times) / SECOND, running, _MOST_IDLE * running)),
        left_out=parent.about.left_out if parent else (),
        parent=parent.id if parent else None,
        root=(parent.about.root or parent.id) if parent else None,
        growths=parent.about.growths + 1 if parent else 0,
    )
    faults = {name: [run[:, columns] for run in runs] for name, runs in training_set.faults.items()}
    spread = np.where(spread > 0, spread, 1.0)
    earlier = same_signals.fitted if same_signals else None
    model = fit_model(about, centre, spread, sample, faults, progress, earlier)
    if same_signals:
        model = replace(model, modes=same_signals.modes)
    text = model.about.model_dump_json(
        exclude={"limit": True, "detectable": True, "learning": {"sensitivity"}}
    )
    return replace(model, id=model_id(text.encode(), centre))


def model_id(description: bytes, centre: Floats) -> str:
    return hashlib.blake2b(description + centre.tobytes(), digest_size=6).hexdigest()


def relearning(model: Model, extra: TrainingSet, copies: int = 1) -> TrainingSet:
    """What `model` learned from, and the derived rows `extra` after it. With 2, also before it."""
    roles, signals = model.about.columns, extra.signals
    sources = {name: name for name in roles.modelled} | roles.duplicate
    places = [roles.modelled.index(sources[s]) if s in sources else -1 for s in signals]
    known, added = model.load_sample().with_columns(places), extra.sample
    constant = {signals.index(s): band for s, band in roles.constant.items() if s in signals}
    for column, (low, _) in constant.items():
        known.rows[:, column] = low
    parts = [added, known, added][-1 - copies :]
    least, most = statistics.quantiles(np.concatenate([known.rows, added.rows]), [0, 1])
    for column, (_, high) in constant.items():
        most[column] = max(high, most[column])
    return replace(
        extra,
        runs=[run for part in parts for run in part.runs],
        origins=[origin for part in parts for origin in part.origins],
        learning=model.about.learning,
        extremes=(least, most),
        rows=model.about.learned_rows + (extra.rows or 0),
        sporadic=roles.sporadic,
        traits=model.about.traits,
    )


def _columns(training_set: TrainingSet, learning: Learning) -> SignalRoles:
    rows = np.concatenate([np.empty((0, len(training_set.signals))), *training_set.runs])
    usable = int((~np.isnan(rows)).any(axis=1).sum())
    if usable < (LEAST_FRAMES if learning.layout else LEAST_ROWS):
        when = f" while the machine runs ({learning.running})" if learning.running else ""
        raise TooLittleDataError(
            f"learning needs at least {max(LEAST_ROWS, 4 * (learning.window or 0))} rows with "
            f"values{when}, and has {usable}; a few hundred give a better model"
        )
    low, high = training_set.extremes or (np.fmin.reduce(rows), np.fmax.reduce(rows))
    # Windows need complete rows. Residuals can be fitted around missing values.
    complete = min(
        usable / 2, _LEAST_COMPLETE if on_residuals(learning, training_set.period) else usable
    )
    columns = assign_roles(training_set.signals, rows, low, high, training_set.sporadic, complete)
    if not set(columns.watched) - set(learning.context):
        raise CmkitError("no signal is left to watch: each one is context or has too few values")
    if learning.adapt:
        # It learns a new level by itself, and sees a short standstill as one more odd shape.
        modelled = (*columns.modelled, *columns.constant)
        repeats = {name: max(rows, 16) for name, rows in columns.longest_repeat.items()}
        changes = {"modelled": modelled, "constant": {}, "longest_repeat": repeats}
        return columns.model_copy(update=changes)
    return columns
