"""`Result.trends`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cmkit.engine.trend.stage import TrendDay

if TYPE_CHECKING:
    import pandas as pd


def trend_table(signals: Sequence[str], days: Sequence[TrendDay]) -> "pd.DataFrame":
    import pandas as pd

    days = list({day.start: day for day in days}.values())  # a clock may have stepped back
    deviations = np.reshape([day.deviations for day in days], (len(days), len(signals)))
    rows, columns = np.nonzero(~np.isnan(deviations))
    by_place = {(row, f.signal): f for row, day in enumerate(days) for f in day.forecasts}
    names = [signals[column] for column in columns.tolist()]
    found = [by_place.get(place) for place in zip(rows.tolist(), names, strict=True)]
    starts = np.array([day.start for day in days], "M8[ns]")
    table = {
        "time": pd.DatetimeIndex(starts[rows], tz="UTC"),
        "signal": names,
        "deviation": deviations[rows, columns],
        "per_month": np.array([one and one.per_month for one in found], np.float64),
    }
    for name in ("reaches_limit_at", "earliest_at", "latest_at"):
        dates = [one and getattr(one, name) for one in found]
        table[name] = pd.DatetimeIndex(dates, dtype="datetime64[ns, UTC]")
    table["limit_value"] = np.array([one and one.limit_value for one in found], np.float64)
    return pd.DataFrame(table)
