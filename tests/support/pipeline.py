"""Small plants, and ways to play them through the pipeline."""

from itertools import pairwise

import numpy as np
import pandas as pd

from cmkit.engine.learn.training import train
from cmkit.engine.results import Verdicts
from cmkit.engine.runner import Runner
from cmkit.engine.spec import AssetSpec, resolve
from cmkit.settings.asset import Settings
from cmkit.times import SECOND, to_ns

START = 1_700_000_000 * SECOND
NAMES = ("flow", "pressure", "current")


def plant(rows, seed=0):
    """(rows, 3): signals that follow one load, each with noise of its own."""
    random = np.random.default_rng(seed)
    load = np.convolve(random.normal(size=rows + 4), np.ones(5) / 5, "valid")
    return [50, 4, 20] + np.outer(load, [3, 0.3, 2]) + random.normal(size=(rows, 3)) * [1, 0.1, 0.5]


def clock(rows):
    return START + SECOND * np.arange(rows)


def frame(values, names=NAMES):
    return pd.DataFrame(values, pd.to_datetime(clock(len(values)), utc=True).rename("time"), names)


def second(moment):
    return None if moment is None else (to_ns(moment) - START) // SECOND


class Play:
    """Pushes samples through a runner, training it when it asks, and keeps all that comes out."""

    def __init__(self, names=NAMES, model=None, **settings):
        settings = Settings(**{"learn": 1000} | settings)
        spec = AssetSpec("pump", names, resolve(settings, model), {"flow": "m3/h"}, 1.0)
        self.runner = Runner(spec, model)
        self.parts, self.changes, self.states = [], [], []

    def push(self, values, times=None, cuts=()):
        times = clock(len(values)) if times is None else times
        for start, stop in pairwise([0, *sorted(cuts), len(values)]):
            self._keep(self.runner.push(times[start:stop], values[start:stop]))
        return self

    def flush(self):
        self._keep(self.runner.flush())
        return self

    def _keep(self, update):
        self.parts += update.parts
        self.changes += update.changes
        self.states += [((time - START) // SECOND, state) for time, state in update.states]
        while self.runner.wants_model:
            self.runner.use(train(self.runner.training_set()))
            self._keep(self.runner.resume())

    @property
    def verdicts(self):
        return Verdicts.join(self.parts)

    @property
    def judged(self):
        return set(((self.verdicts.times - START) // SECOND).tolist())

    @property
    def episodes(self):
        latest = {(c.episode.started_at, c.episode.subject): c.episode for c in self.changes}
        return [latest[key] for key in sorted(latest)]

    @property
    def log(self):
        """(kind, top signal, start, end) of each episode, in seconds."""
        return [
            (e.kind, e.top_signal, second(e.started_at), second(e.ended_at)) for e in self.episodes
        ]
