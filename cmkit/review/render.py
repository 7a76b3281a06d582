"""The templates that the page and the report share. Everything in them is escaped."""

import math
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cmkit.engine.trend.forecasts import clause
from cmkit.review.spectra import plots
from cmkit.times import is_undated, iso

STATIC = Path(__file__).with_name("static")
STYLES = ("uplot/uPlot.min.css", "style.css", "charts.css")
SCRIPTS = ("uplot/uPlot.iife.min.js", "times.js", "axes.js", "plot.js", "view.js", "charts.js")
"""Those that draw charts."""


def static_text(*names: str) -> str:
    return "\n".join((STATIC / name).read_text("utf-8") for name in names)


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return ""
    return f"{float(f'{value:.{digits}g}'):.12g}" if math.isfinite(value) else "∞"


def apart(value: float | None, other: float | None) -> str:
    """With enough digits to show by how much it differs from `other`."""
    if not value or other is None or not 0 < (distance := abs(value - other)) < math.inf:
        return number(value)
    return number(value, min(max(4, 2 + int(math.log10(abs(value) / distance))), 12))


def duration(seconds: float) -> str:
    for size, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{number(seconds, 2 if seconds < 10 else 3)} s"


def undated(message: str) -> str:
    """Without the day on which its fault was taught: that is in UTC, and the page is not."""
    return re.sub(r", as on \d+ \w+ \d{4}$", "", message)


def without_asset(message: str, asset: str) -> str:
    return undated(message).removeprefix(f"{asset}: ")


templates = Environment(
    loader=PackageLoader("cmkit.review"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters.update(iso=iso, number=number, duration=duration, plots=plots, apart=apart)
templates.filters.update(without_asset=without_asset, undated=undated, is_undated=is_undated)
templates.filters.update(clause=clause)
templates.globals.update(STYLES=STYLES, SCRIPTS=SCRIPTS)
