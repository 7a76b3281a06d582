"""Reports a state that learning never saw, whether or not the machine runs."""

import numpy as np

from cmkit.contracts.episode import UNKNOWN
from cmkit.contracts.states import is_state_code
from cmkit.engine.alarms.episodes import Episodes
from cmkit.engine.align.grid import Rows
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.learn.model import Model
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import stretches
from cmkit.times import SECOND

_NEWS_AFTER = 7 * 86400 * SECOND
"""A state that was reported is reported again only after it has been absent for this long."""
_MOST_REMEMBERED = 64


class NewStates(Checkpointable):
    checkpointed = ("last_seen",)

    def __init__(self, spec: AssetSpec, episodes: Episodes) -> None:
        self.spec, self.episodes = spec, episodes
        self.last_seen: dict[str, int] = {}
        """The time at which each new state of each signal last showed."""
        self._known: dict[int, tuple[float, ...]] = {}
        self._switches: set[str] = set()
        self._dropped: list[str] = []
        """Subjects whose episodes a new model has made pointless."""
        self._model = ""

    def follow(self, model: Model) -> None:
        traits, self._model = model.about.traits, model.id
        self._known, self._switches = {}, traits.switches
        for j, name in enumerate(self.spec.signals):
            state = traits.states.get(name)
            judged = not state.free if state else name in self._switches
            if judged and name not in model.about.learning.context:
                self._known[j] = state.values if state else ()
        watched = {self.spec.signals[j] for j in self._known}
        self._dropped = [f"{name} state" for name in self.spec.signals if name not in watched]

    def step(self, rows: Rows) -> None:
        while self._dropped:
            if (subject := self._dropped.pop()) in self.episodes.open:
                self.episodes.end(subject, int(rows.times[0]), "removed")
        for column, known in self._known.items():
            signal = self.spec.signals[column]
            subject, is_switch = f"{signal} state", signal in self._switches
            if (
                is_switch
                and subject not in self.episodes.open
                and not (rows.values[:, column] < 0).any()
            ):
                continue
            read = ~np.isnan(rows.values[:, column])
            if rows.filled is not None:
                read &= ~rows.filled
            times, values = rows.times[read], rows.values[read, column]
            for start, stop in stretches(values):
                value, time = float(values[start]), int(times[start])
                if value in known or (is_switch and not is_state_code(value)):
                    if subject in self.episodes.open:
                        self.episodes.end(subject, time)
                    continue
                key = f"{column} {value}"
                last = self.last_seen.pop(key, None)
                self.last_seen[key] = int(times[stop - 1])
                if len(self.last_seen) > _MOST_REMEMBERED:
                    del self.last_seen[next(iter(self.last_seen))]
                if subject not in self.episodes.open and (not last or time - last > _NEWS_AFTER):
                    evidence = (self.spec.evidence(column, "state", value),)
                    self.episodes.start(
                        "machine", subject, time, evidence=evidence, mode=UNKNOWN, model=self._model
                    )
