"""Gives a new trend stage the stored days, so that a config edit costs no months of trend."""

import numpy as np

from cmkit.engine.trend.drift import LONGEST
from cmkit.engine.trend.stage import Trends
from cmkit.store import Store, condition
from cmkit.store.database import driver


def refill(trends: Trends, store: Store) -> None:
    if not trends.baseline or len(trends.tracker.days):
        return
    spec = trends.spec
    with store.reading() as db:
        rows = condition.latest_days(driver(db), spec.name, trends.baseline.id, LONGEST)
    if rows := [row for row in rows if row[1] in spec.signals]:
        numbers, signals, *values = zip(*rows, strict=True)
        days, places = np.unique(numbers, return_inverse=True)
        deviations, expected = both = np.full((2, len(days), len(spec.signals)), np.nan)
        both[:, places, spec.columns(signals)] = values
        trends.tracker.refill(days, deviations, expected)
        trends.baseline_id = trends.baseline.id
