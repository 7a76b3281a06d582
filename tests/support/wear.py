"""Simulated wear, and a trend stage that is fed with it directly."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cmkit.engine.alarms.episodes import Episodes
from cmkit.engine.spec import AssetSpec
from cmkit.engine.trend.baseline import Baseline
from cmkit.engine.trend.means import HOUR
from cmkit.engine.trend.stage import Trends
from cmkit.settings.asset import Settings
from cmkit.times import DAY

START = int(np.datetime64("2025-01-01", "ns").astype(np.int64))
SHAPES = {
    "steady": lambda used: used,
    "square": lambda used: used**2,
    "exponential": lambda used: np.expm1(3 * used) / np.expm1(3),
}
"""The share of a life that is used -> the share of the way to the limit."""


def days(count):
    """The day of each hour."""
    return np.arange(24 * count) / 24


def ramp(day, begins, a_day):
    return np.maximum(day - begins, 0) * a_day


class Seen(NamedTuple):
    hours: list
    days: list
    changes: list

    def slopes(self, signal="dp"):
        """By day; NaN without a trend."""
        slopes = np.full((self.days[-1].start - START) // DAY + 1, np.nan)
        for day in self.days:
            for forecast in day.forecasts:
                if forecast.signal == signal:
                    slopes[(day.start - START) // DAY] = forecast.per_month
        return slopes

    def told(self):
        """(type, day) of each change that people hear of."""
        return [(c.type, (c.time - START) // DAY) for c in self.changes if c.type != "updated"]


class Rig:
    """A filter's pressure drop and other signals. 4 is healthy at the usual load."""

    def __init__(self, names=("dp",), tolerance=0.5, **settings):
        spec = AssetSpec("fan", names, Settings(**settings), dict.fromkeys(names, "mbar"), 3600)
        self.episodes = Episodes("fan")
        self.stage = Trends(spec, self.episodes)
        ones = np.ones(len(names))
        self.stage.baseline = Baseline("first", tolerance * ones, np.diag(ones), ones)
        self.seen = Seen([], [], [])

    def play(self, day, deviation, noise=0.1, seed=0, cuts=(), rows=slice(None)):
        """day (n,), deviation (n,) or (n, q); NaN while it stands still."""
        deviation = np.reshape(deviation, (len(day), -1))
        times = START + np.rint(day * 24 * 60).astype(np.int64) * (HOUR // 60)
        expected = 4 + np.sin(2 * np.pi * day)[:, None] + 0 * deviation
        actual = (
            expected + deviation + np.random.default_rng(seed).normal(0, noise, deviation.shape)
        )
        parts = (np.split(part[rows], cuts) for part in (times, actual, expected))
        for block in zip(*parts, strict=True):
            hours, concluded = self.stage.add(*block)
            self.seen.hours.extend(hours)
            self.seen.days.extend(concluded)
            self.seen.changes.extend(self.episodes.take_changes())
        return self.seen


def fan(count, wear, seed=0):
    """`count` days at 30 minutes. `filter_dp` is 4 at the usual load, plus `wear(day)`."""
    random, day = np.random.default_rng(seed), np.arange(48 * count) / 48
    load = (
        1 + 0.15 * np.sin(2 * np.pi * day) + np.repeat(random.uniform(-0.05, 0.05, 4 * count), 12)
    )
    values = {
        "speed": 1400 * load + random.normal(0, 3, len(day)),
        "flow": 90 * load + random.normal(0, 1, len(day)),
        "current": 20 * load**2 + random.normal(0, 0.2, len(day)),
        "filter_dp": 4 * load + wear(day) + random.normal(0, 0.1, len(day)),
    }
    times = pd.date_range("2025", periods=len(day), freq="30min", tz="UTC", name="time")
    return pd.DataFrame(values, times)
