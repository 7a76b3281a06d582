"""A model: what was learned of one healthy machine, and how it scores standardised windows."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from cmkit.contracts.detector import Detector, Healthy, Scorer, Scores, Shape, Windows
from cmkit.contracts.episode import Record
from cmkit.contracts.source import Floats
from cmkit.engine.learn.roles import SignalRoles
from cmkit.engine.modes.library import ModeLibrary
from cmkit.engine.traits import Traits
from cmkit.errors import CmkitError
from cmkit.settings.asset import Learning
from cmkit.times import spell_duration

FARTHEST = 1e6
"""Standardised values are cut off here, so that no square of them overflows."""


class Delays(NamedTuple):
    on: int
    """Raise after this many windows in a row with score > limit."""
    off: int
    """Clear after this many windows in a row with score <= hysteresis * limit."""
    hysteresis: float


@dataclass(frozen=True)
class Fitted:
    """A detector with its scorer."""

    detector: Detector
    scorer: Scorer | None

    def __call__(self, windows: Windows) -> Scores:
        """Scores in batches small enough to stay in the processor's cache."""
        per_window = windows.length if self.scorer else windows.stride
        batch = max(16, 2**17 // (per_window * windows.series.shape[1]))
        if windows.size <= batch:
            return self._score(windows)
        length, step = (batch - 1) * windows.stride + windows.length, batch * windows.stride
        starts = range(0, windows.size * windows.stride, step)
        parts = [
            self._score(windows._replace(series=windows.series[s : s + length])) for s in starts
        ]
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def expect(self, window: Floats) -> Floats:
        return self.detector.expect(window)

    def _score(self, windows: Windows) -> Scores:
        try:
            if self.scorer:
                return self.scorer.score(windows, self.detector.rebuild(windows))
            return self.detector.score(windows)
        except NotImplementedError:
            remedy = "cannot be used with a scorer" if self.scorer else "needs a scorer"
            raise CmkitError(f"the detector {type(self.detector).__name__} {remedy}") from None


class Description(Record):
    """The part of a model that is stored as text."""

    signals: tuple[str, ...]
    units: dict[str, str]
    period: float
    learning: Learning
    """With the detector and the scorer filled in."""
    shape: Shape
    limit: float
    columns: SignalRoles
    learned_rows: int
    traits: Traits = Traits()

    def notes(self) -> list[str]:
        """What a user should know of how the signals are watched."""
        unjudged = self.traits.unjudged
        constant = {s: band for s, band in self.columns.constant.items() if s not in unjudged}
        return self.traits.notes() + self.columns.model_copy(update={"constant": constant}).notes()

    def summary(self) -> str:
        method = " + ".join(c.type for c in (self.learning.detector, self.learning.scorer) if c)
        signals = len(self.columns.watched)
        return (
            f"learned {self.learned_rows} rows of {signals} signal{'s' * (signals != 1)}, "
            f"{spell_duration(self.period)} apart ({method}, window {self.shape.window})"
        )


@dataclass(frozen=True)
class Model:
    about: Description
    centre: Floats
    """(q,), like `spread`, for the modelled signals."""
    spread: Floats
    window_spread: Floats
    """(q,): the standard deviation within a typical healthy window."""
    fitted: Fitted | None
    """None when every signal was constant."""
    modes: ModeLibrary
    load_sample: Callable[[], Sequence[Floats]]
    """Gives the healthy runs of the modelled signals in their own units. It may read a file."""

    @cached_property
    def id(self) -> str:
        """Names the baseline: teaching a mode or moving the sensitivity does not change it."""
        left_out: dict[str, Any] = {
            "limit": True,
            "learning": {"sensitivity"} | (set() if self.about.learning.layout else {"layout"}),
        }
        if self.about.traits == Traits():  # as in models from before there were any
            left_out["traits"] = True
        text = self.about.model_dump_json(exclude=left_out)
        digest = hashlib.blake2b(text.encode(), digest_size=6)
        digest.update(self.centre.tobytes())
        return digest.hexdigest()

    @cached_property
    def delays(self) -> Delays:
        """The alarm's defaults."""
        window, _, stride = self.shape
        if self.about.learning.adapt:
            # What it has seen once soon stops being strange, so it cannot wait for a streak.
            return Delays(on=1, off=max(window, 30), hysteresis=1.0)
        # A longer window sees fainter faults, whose scores hover around the limit for longer.
        off = max(6, (window // stride - 40) // 4)
        return Delays(3, off, (self.fitted.detector if self.fitted else Detector).hysteresis)

    @property
    def signals(self) -> tuple[str, ...]:
        return self.about.signals

    @property
    def shape(self) -> Shape:
        return self.about.shape

    @property
    def limit(self) -> float:
        return self.about.limit

    @property
    def healthy(self) -> Healthy:
        """The sample that it learned from, standardised."""
        runs = [self.standardise(run) for run in self.load_sample()]
        context = context_columns(self.about.learning, self.about.columns.modelled)
        return Healthy(runs, self.about.period, context, self.about.learning.seed)

    def with_sensitivity(self, sensitivity: float) -> Self:
        if sensitivity == self.about.learning.sensitivity:
            return self
        learning = self.about.learning.model_copy(update={"sensitivity": sensitivity})
        limit = self.limit * (self.about.learning.sensitivity / sensitivity)
        about = self.about.model_copy(update={"learning": learning, "limit": limit})
        return replace(self, about=about)

    def standardise(self, values: Floats) -> Floats:
        """values (n, q): the modelled signals, in their own units."""
        return standardised(values, self.centre, self.spread)

    def in_units(self, standardised: Floats) -> Floats:
        return standardised * self.spread + self.centre


def standardised(values: Floats, centre: Floats, spread: Floats) -> Floats:
    with np.errstate(over="ignore"):
        scaled = (values - centre) / spread
    return np.minimum(np.maximum(scaled, -FARTHEST, out=scaled), FARTHEST, out=scaled)


def context_columns(learning: Learning, signals: Sequence[str]) -> tuple[int, ...]:
    return tuple(j for j, name in enumerate(signals) if name in learning.context)
