"""The derive stage: counters become rates, angles continuous, and states numbers in order."""

from collections.abc import Collection, Sequence

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.contracts.states import is_state_code
from cmkit.engine.checkpoint import Checkpointable, Snapshot
from cmkit.engine.derive.angles import Unwrapping
from cmkit.engine.derive.counters import Rate
from cmkit.engine.traits import Traits


class Derivation(Checkpointable):
    """A signal that is not judged becomes 0, so that it is still missed when it has no value."""

    checkpointed = ("angles",)

    def __init__(self, signals: Sequence[str], traits: Traits, context: Collection[str]) -> None:
        """States in `context` are numbered, so that they can explain the other signals."""
        self.angles = Unwrapping(signals, traits.angles)
        self._rates: dict[int, Rate] = {}
        self._numbered: dict[int, Floats] = {}
        self._zeroed: list[int] = []
        unjudged = traits.unjudged
        for j, name in enumerate(signals):
            state = traits.states.get(name)
            if name in traits.computed and name in context:
                continue
            if name in unjudged and name in context and state and not state.free:
                self._numbered[j] = np.array(state.values)
            elif name in unjudged:
                self._zeroed.append(j)
            elif name in traits.counters:
                self._rates[j] = Rate(traits.counters[name])
        self._form = [self.angles.columns, [[j, r.counter.span] for j, r in self._rates.items()]]
        """A checkpoint of another form is that of another model."""
        self._switches = np.isin(signals, list(traits.switches))
        self._has_switches = bool(self._switches.any())
        self._replaces = bool(self._rates or self._numbered or self._zeroed)

    def step(self, values: Floats, starts_run: bool) -> Floats:
        """values (n, q): NaN where bad -> (n, q). So is a word in a switch, or an unknown rate."""
        values = self.angles.step(values)
        if self._has_switches and (words := is_state_code(values) & self._switches).any():
            values = np.where(words, np.nan, values)
        if not self._replaces:
            return values
        derived = values.copy()
        derived[:, self._zeroed] = 0
        for j, rate in self._rates.items():
            derived[:, j] = rate.step(values[:, j], starts_run)
        for j, known in self._numbered.items():
            which = values[:, [j]] == known
            derived[:, j] = np.where(which.any(axis=1), which.argmax(axis=1), len(known))
        return np.where(np.isnan(values), np.nan, derived)

    def snapshot(self) -> Snapshot:
        rates = [rate.snapshot() for rate in self._rates.values()]
        return super().snapshot() | {"rates": rates, "form": self._form}

    def restore(self, saved: Snapshot) -> None:
        if saved.get("form") == self._form:
            super().restore(saved)
            for rate, state in zip(self._rates.values(), saved["rates"], strict=True):
                rate.restore(state)
