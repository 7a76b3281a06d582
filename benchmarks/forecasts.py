"""How often a forecast's range holds the true date, on a simulated filter that clogs.

python benchmarks/forecasts.py [LIVES]
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

import cmkit
from cmkit import Floats

HEALTHY, LIMIT, LEARN_DAYS = 4.0, 6.0, 30
DAY = pd.Timedelta("1D")
SHAPES: dict[str, Callable[[Floats], Floats]] = {
    "steady": lambda used: used,
    "square": lambda used: used**2,
    "exponential": lambda used: np.expm1(3 * used) / np.expm1(3),
}
"""The share of a life that is used -> the share of the way to the limit."""


def forecasts(shape: str, seed: int) -> pd.DataFrame:
    """Those of one life that were made 10 to 60 days before its end."""
    random = np.random.default_rng(seed)
    onset, life = LEARN_DAYS + random.uniform(0, 40), random.uniform(90, 330)
    days = int(onset + life)
    day = np.arange(24 * days) / 24
    load = 1 + 0.15 * np.sin(2 * np.pi * day) + np.repeat(random.uniform(-0.1, 0.1, 4 * days), 6)
    # What no signal explains: noise from hour to hour, and in every other life from day to day.
    shocks = random.normal(0, 0.03 * (seed % 2), days + 20)
    weather = np.repeat(np.convolve(shocks, 0.6 ** np.arange(21), "valid"), 24)
    noise = random.normal(0, random.uniform(0.05, 0.3), len(day)) + weather
    wear = (LIMIT - HEALTHY) * SHAPES[shape](np.maximum(day - onset, 0) / life)
    times = pd.date_range("2025", periods=len(day), freq="1h", tz="UTC")
    data = pd.DataFrame({"speed": 1400 * load, "dp": HEALTHY * load + wear + noise}, times)
    result = cmkit.scan(data, f"{LEARN_DAYS}d", context=["speed"], signals={"dp": {"high": LIMIT}})
    end = times[0] + (onset + life) * DAY
    made = result.trends[((end - result.trends["time"]) / DAY).between(10, 60)]
    first, last, made_at = made["earliest_at"], made["latest_at"], made["time"]
    facts = {"held": (first <= end) & (end <= last), "width": (last - first) / (end - made_at)}
    return pd.DataFrame(facts).assign(dated=first.notna())


if __name__ == "__main__":
    lives = int(sys.argv[1]) if sys.argv[1:] else 40
    print("wear         with a date  range holds  median width, of the time left")
    for name in SHAPES:
        table = pd.concat([forecasts(name, seed) for seed in range(lives)])
        dated = table[table["dated"]]
        figures = table["dated"].mean(), dated["held"].mean(), dated["width"].median()
        print(f"{name:<12}", *(f"{figure:<12.0%}" for figure in figures))
