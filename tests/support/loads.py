"""A pump that works at three loads, so that no flat line says what is healthy."""

import numpy as np
import pandas as pd


def pump(days, minutes=10, seed=0, start="2026-01-05"):
    random = np.random.default_rng(seed)
    times = pd.date_range(start, periods=days * 1440 // minutes, freq=f"{minutes}min", name="time")
    load = np.repeat(random.choice([40.0, 70, 100], len(times) // 24 + 1), 24)[: len(times)]
    load += random.normal(0, 1, len(times))
    healthy = np.column_stack([load, 1 + 0.04 * load, 10 + 0.3 * load, 1 + 0.03 * load])
    values = healthy + random.normal(0, [0, 0.05, 0.2, 0.03], healthy.shape)
    return pd.DataFrame(values, times, ["load", "vibration", "current", "filter_dp"]).round(3)


def worn(days=90, **how):
    """Its filter clogs from day 40 on, and it shakes for the last 30 rows but 60."""
    frame = pump(days, **how)
    day = (frame.index - frame.index[0]) / pd.Timedelta(days=1)
    frame["filter_dp"] += 0.012 * np.maximum(day - 40, 0)
    frame.iloc[-90:-60, 1] += 1.0
    return frame
