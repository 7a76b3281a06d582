"""Detectors rebuild a window or score it themselves; scorers measure; the core decides.

All arrays here are finite and standardised: each signal has had its healthy centre subtracted and
is divided by its healthy spread. Signals that were constant in learning never arrive.
Shapes: n rows, q signals, m windows, T rows in a window.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmkit.contracts.plugin import Plugin
from cmkit.contracts.source import Floats

State = dict[str, NDArray[Any]]
"""All that a fit learned, as numeric arrays. Store bytes as uint8."""


class Shape(NamedTuple):
    window: int
    """Rows judged together."""
    depth: int
    """Hankel depth: rows stacked into one column."""
    stride: int
    """Rows from one window to the next."""


class Windows(NamedTuple):
    """All windows of `length` rows, `stride` apart, in one unbroken series (n, q)."""

    series: Floats
    length: int
    stride: int = 1
    after_gap: bool = False
    """True when the first window is the first of its run."""

    @property
    def size(self) -> int:
        return max(0, (len(self.series) - self.length) // self.stride + 1)

    @property
    def view(self) -> Floats:
        """(m, T, q), read-only and not a copy."""
        row, column = self.series.strides
        shape = (self.size, self.length, self.series.shape[1])
        strides = (row * self.stride, row, column)
        return np.lib.stride_tricks.as_strided(self.series, shape, strides, writeable=False)


class Scores(NamedTuple):
    score: Floats
    """(m,), never negative; higher is more abnormal."""
    blame: Floats
    """(m, q), never negative: each signal's part in the score, on any scale."""


@dataclass(frozen=True)
class Healthy:
    """What a detector or scorer learns from."""

    runs: Sequence[Floats]
    """Unbroken stretches (n, q), in time order. Some may be shorter than a window."""
    period: float = 1.0
    """Seconds between rows."""
    context: tuple[int, ...] = ()
    """Columns that explain the others and must not raise the score themselves."""
    seed: int = 0
    scorer: str | None = None
    """The name of the scorer that will judge the rebuilt windows."""
    modes: Mapping[str, Sequence[Floats]] = field(default_factory=dict)
    """Recordings of known faults, when the user asked to train with them."""
    adapt: bool = False
    """True when the detector will go on learning, through `score_and_learn`."""
    progress: Callable[[float], None] = lambda done: None
    """Call with the share of the fit that is done, from 0 to 1."""
    resolution: Floats | float = 0.0
    """For each column: a wiggle smaller than this is rounding, or too small to matter."""

    @property
    def rows(self) -> int:
        return sum(map(len, self.runs))

    def windows(self, shape: Shape) -> list[Windows]:
        long_enough = (run for run in self.runs if len(run) >= shape.window)
        return [Windows(run, shape.window, shape.stride, True) for run in long_enough]


class Learned(Plugin):
    """What detectors and scorers share. The host sets `shape` before `fit` and before `restore`."""

    shape: Shape

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> None:
        """Undo `state` on a new object with the same config."""


class Detector(Learned, ABC):
    """Write `rebuild`, or `score`, or both. A window's result depends on that window alone."""

    default_scorer: ClassVar[str | None] = "mae"
    """The scorer to use when the user names none. None selects the detector's own `score`."""

    folds: ClassVar[int] = 5
    """How many fits may be spent on finding the limit. With 1, the only fit leaves out the last
    part of the healthy time, and the limit comes from there. With 0, the detector finds its own
    tolerances on held-out time, and scales its score so that the limit is 1."""

    hysteresis: ClassVar[float] = 0.9
    """An alarm clears once the score stays below this share of the limit."""

    residuals: ClassVar[bool] = True
    """It gets what each signal's expected value leaves, in deviations of that residual, and the
    host judges levels and slow drift, also in runs too short for a window. Unless `folds` is 0,
    the host also takes from each window as much of its mean as it tolerates, cuts off glitches
    and leaves out the context. With False, it gets the signals themselves and judges alone, as it
    always does on waveforms and with `adapt`."""

    def plan(self, healthy: Healthy, window: int | None, depth: int | None) -> Shape:
        """Choose what the user left open. The host applies the user's stride afterwards."""
        window = window or max(2 * (depth or 1), min(32, healthy.rows // 20))
        return Shape(window, depth or max(1, window // 4), 1)

    @abstractmethod
    def fit(self, healthy: Healthy) -> None: ...

    def rebuild(self, windows: Windows) -> Floats:
        """(m, T, q): each window as the model can reproduce it."""
        raise NotImplementedError

    def score(self, windows: Windows) -> Scores:
        raise NotImplementedError

    def expect(self, window: Floats) -> Floats:
        """(T, q): what a healthy machine would have shown instead of `window`, to explain it."""
        try:
            return np.array(self.rebuild(Windows(window, len(window)))[0], dtype=np.float64)
        except NotImplementedError:
            return np.zeros_like(window)


class AdaptiveDetector(Detector):
    """A detector that can go on learning, in bounded memory."""

    @abstractmethod
    def score_and_learn(self, windows: Windows) -> tuple[Scores, Floats]:
        """Score each window, then learn from it. Scores are scaled so that the limit is 1.

        Also gives (m, q): what was expected in each window's last row, before learning it.
        Only here can the series hold NaN, where a sensor is out.

        Every window arrives once and in order. Results must not depend on how the windows are
        split between calls, and `state` must hold all that has been learned.
        """


class Scorer(Learned, ABC):
    @property
    def highest(self) -> float:
        """The score that no window can exceed, once fitted. The limit is kept below it."""
        return np.inf

    def fit(self, healthy: Healthy, rebuild: Callable[[Windows], Floats]) -> None:
        """Learn what healthy differences look like, if the measure needs that."""

    @abstractmethod
    def score(self, windows: Windows, rebuilt: Floats) -> Scores:
        """Compare the windows with their rebuilt form (m, T, q)."""
