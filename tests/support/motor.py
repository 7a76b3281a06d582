"""A motor whose winding follows the cube of its load, with a lag."""

import numpy as np
import pandas as pd
from scipy import signal

DAY = 144
"""Rows, ten minutes apart."""


def motor(days, seed=0, more_load=0.0, ambient=None):
    """`more_load` and `ambient` are numbers, or have one for each row."""
    random, rows = np.random.default_rng(seed), days * DAY
    load = np.repeat(random.uniform(0.4, 0.9, rows // 12), 12) + more_load
    if ambient is None:
        ambient = 15 + 4 * np.sin(2 * np.pi * np.arange(rows) / DAY)
    heat = signal.lfilter([0.3], [1, -0.7], load**3, zi=[0.7 * load[0] ** 3])[0]
    values = {
        "load": 100 * load + random.normal(0, 0.2, rows),
        "ambient": ambient + random.normal(0, 0.1, rows),
        "current": 5 + 40 * load + random.normal(0, 0.3, rows),
        "winding": ambient + 20 + 60 * heat + random.normal(0, 0.3, rows),
        "vibration": 1 + 2 * load + random.normal(0, 0.05, rows),
    }
    return pd.DataFrame(values, pd.date_range("2025", periods=rows, freq="10min", tz="UTC"))


def raised(data, signal_name, start, stop, by):
    """A copy of `data` with a fault over these rows."""
    faulty = data.copy()
    faulty.iloc[start:stop, data.columns.get_loc(signal_name)] += by
    return faulty


def faults(result, data):
    """(signal, first row) of each machine episode."""
    machine = (episode for episode in result.episodes if episode.kind == "machine")
    return [(e.top_signal, int(data.index.searchsorted(e.started_at))) for e in machine]
