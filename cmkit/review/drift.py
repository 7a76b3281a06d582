"""Each signal's daily deviation from what was expected, with its trend and its forecast."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from cmkit.contracts.episode import Forecast
from cmkit.review import charts
from cmkit.review.charts import Json
from cmkit.review.curves import Buckets, Curve
from cmkit.review.render import number
from cmkit.times import DAY, SECOND, to_ns

LEAST_DAYS = 7
"""With fewer, the signals' own charts show as much."""


class Day(NamedTuple):
    """A row of `trend_history`. Without a trend, only the first two have values."""

    day: datetime
    deviation: float
    per_month: float | None = None
    trend_deviation: float | None = None
    limit_deviation: float | None = None
    limit_value: float | None = None
    earliest_at: datetime | None = None
    reaches_limit_at: datetime | None = None
    latest_at: datetime | None = None

    def with_trend(self, one: Forecast) -> "Day":
        deviations = one.level - one.expected, one.limit_value - one.expected
        dates = one.earliest_at, one.reaches_limit_at, one.latest_at
        return Day(self.day, self.deviation, one.per_month, *deviations, one.limit_value, *dates)


def panel(name: str, unit: str, days: Sequence[Day], tolerance: float | None) -> Json:
    """`days` are in order, and there is at least one."""
    noons = np.array([to_ns(day.day) + DAY // 2 for day in days])
    values = np.array([(day.deviation, day.trend_deviation) for day in days], float)
    buckets = Buckets.of(np.union1d(noons, noons + DAY), noons, values)
    found: Json = charts.signal_panel(name, unit, buckets.curve(0)) | {"daily": True}
    found["expected"] = _line((noons[0], 0), (noons[-1], 0))
    if tolerance:
        found["tolerance"] = [[0, tolerance]]
    if not np.isnan(values[:, 1]).all():
        found["trend"] = {"past": Curve(noons, values[:, 1], values[:, 1]).json()}
    last = days[-1]
    if last.per_month is None or last.trend_deviation is None or last.limit_deviation is None:
        return found
    rate = f"{number(abs(last.per_month), 2)} {unit}".strip()
    found["note"] = f"{'Rising' if last.per_month > 0 else 'Falling'} {rate} a month."
    limit = f"limit of {number(last.limit_value)} {unit}".strip()
    found["marks"] = [charts.mark(limit, last.limit_deviation, needed=bool(last.latest_at))]
    if last.earliest_at and last.reaches_limit_at and last.latest_at:
        first, likeliest, latest = (
            (to_ns(time), last.limit_deviation)
            for time in (last.earliest_at, last.reaches_limit_at, last.latest_at)
        )
        dates = (f"{time.day} {time:%b %Y}" for time in (last.earliest_at, last.latest_at))
        found["note"] += f" At the usual load it reaches its limit between {' and '.join(dates)}."
        ahead = _line((noons[-1], last.trend_deviation), likeliest)
        found["trend"] |= {"ahead": ahead, "due": _line(first, latest)}
    return found


def _line(*points: tuple[int, float]) -> list[list[float | None]]:
    times, values = map(np.array, zip(*points, strict=True))
    return Curve(times, 1.0 * values, 1.0 * values).json()


def rank(panel: Json) -> tuple[bool, bool, float]:
    """Forecasts first, then trends, then those that have used most of their tolerance."""
    used = abs(panel["data"][1][-1]) / panel.get("tolerance", [[0, np.inf]])[0][1]
    return "due" not in panel.get("trend", ()), "note" not in panel, -used


def extent(panels: Sequence[Json]) -> tuple[int, int]:
    """From the first day to the last date that is forecast."""
    curves = [curve for p in panels for curve in (p["data"], *p.get("trend", {}).values())]
    start, end = min(c[0][0] for c in curves), max(c[0][-1] for c in curves)
    return round(start * SECOND) - DAY, round(end * SECOND) + DAY
