"""Turns a signal's trend into a forecast, and that into words."""

from datetime import datetime

import numpy as np

from cmkit.contracts.episode import Forecast, LimitAspect
from cmkit.engine.spec import AssetSpec
from cmkit.engine.trend.courses import Courses
from cmkit.times import DAY, to_datetime

MONTH = 30
_FARTHEST = 3
"""A date is given only if it is within this many times as long as the drift has been seen."""
_WIDEST = 3
"""And only if its range ends within this many times as long again."""


def forecast(
    spec: AssetSpec,
    column: int,
    courses: Courses,
    usual: tuple[float, float],
    tolerance: float,
    day: int,
) -> Forecast:
    """`usual` is the expected value at the usual load, with its variance. `day` was the last."""
    signal, slope = spec.signals[column], courses.slope
    expected, variance = usual
    noon, made = day * DAY + DAY // 2, (day + 1) * DAY
    level = expected + float(courses.course(np.array([0.5]))[0])
    kind, limit = _next_limit(spec, column, level, slope)
    if not kind:
        limit, variance = expected + np.copysign(tolerance, slope), 0.0
    dates: list[datetime | None] = [None] * 3
    if (limit - level) * slope > 0:
        days = courses.days_until(limit - expected, variance)
        if days[1] <= _FARTHEST * courses.days and days[2] <= _WIDEST * _FARTHEST * courses.days:
            dates = [to_datetime(max(noon + round(24 * d) * DAY // 24, made)) for d in days]
    return Forecast(
        signal=signal,
        unit=unit_of(spec, signal),
        made_at=to_datetime(made),
        since=to_datetime(made - courses.days * DAY),
        per_month=slope * MONTH,
        level=level,
        expected=expected,
        limit_value=limit,
        limit_kind=kind or "tolerance",
        earliest_at=dates[0],
        reaches_limit_at=dates[1],
        latest_at=dates[2],
    )


def unit_of(spec: AssetSpec, signal: str) -> str:
    return spec.evidence(spec.signals.index(signal), "level", 0.0, 0.0).unit


def _next_limit(
    spec: AssetSpec, column: int, level: float, slope: float
) -> tuple[LimitAspect | None, float]:
    """A counter's limits are on its reading and not on its rate, so they are left out."""
    found: tuple[LimitAspect | None, float] = None, np.nan
    kinds: tuple[LimitAspect, ...] = ("warn_high", "high") if slope > 0 else ("warn_low", "low")
    if spec.traits.kind(spec.signals[column]) == "level":
        for kind in kinds:
            limit = float(spec.limits[kind][column])
            if np.isfinite(limit) and not (found[1] - level) * slope > 0:
                found = kind, limit
    return found


def clause(forecast: Forecast) -> str:
    """As in "filter_dp is rising 0.3 mbar a month, and reaches 6 mbar between 12 March and …"."""
    rises = forecast.per_month > 0
    rate = f"{float(f'{abs(forecast.per_month):.2g}'):g} {forecast.unit}".strip()
    text = f"{forecast.signal} is {'rising' if rises else 'falling'} {rate} a month"
    limit = forecast.limit_value
    remark = ""
    if forecast.limit_kind == "tolerance":
        limit = round(limit, 1 - int(np.floor(np.log10(abs(limit - forecast.expected)))))
        remark = f" (the {'most' if rises else 'least'} that is normal)"
    target = f"{limit:.12g} {forecast.unit}".strip() + remark
    if not (forecast.earliest_at and forecast.latest_at):
        return f"{text}, and has passed {target}" if forecast.is_past else text
    first, last = (_date(at, forecast.made_at) for at in (forecast.earliest_at, forecast.latest_at))
    when = f"on {first}" if first == last else f"between {first} and {last}"
    return f"{text}, and reaches {target} {when}"


def _date(time: datetime, today: datetime) -> str:
    return f"{time.day} {time:%B}" + f" {time.year}" * (time.year != today.year)
