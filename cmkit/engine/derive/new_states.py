"""Reports a state that learning never saw, whether or not the machine runs."""

import numpy as np

from cmkit.contracts.episode import UNKNOWN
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
        self._dropped: list[str] = []
        """Subjects whose episodes a new model has made pointless."""
        self._model = ""

    def follow(self, model: Model) -> None:
        states, self._model = model.about.traits.states, model.id
        self._known = {
            j: state.values
            for j, name in enumerate(self.spec.signals)
            if (state := states.get(name)) and not state.free and not state.is_switch
            if name not in model.about.learning.context
        }
        watched = {self.spec.signals[j] for j in self._known}
        self._dropped = [f"{name} state" for name in self.spec.signals if name not in watched]

    def step(self, rows: Rows) -> None:
        for subject in self.episodes.open.keys() & self._dropped:
            self.episodes.end(subject, int(rows.times[0]), "removed")
        self._dropped = []
        for column, known in self._known.items():
            subject = f"{self.spec.signals[column]} state"
            read = ~np.isnan(rows.values[:, column])
            if rows.filled is not None:
                read &= ~rows.filled
            times, values = rows.times[read], rows.values[read, column]
            for start, stop in stretches(values):
                value, time = float(values[start]), int(times[start])
                if value in known:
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
