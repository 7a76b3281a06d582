"""The templates that the page and the report share. Everything in them is escaped."""

import math
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from cmkit.review.spectra import plots
from cmkit.times import iso

STATIC = Path(__file__).with_name("static")


def number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return ""
    return f"{float(f'{value:.{digits}g}'):.12g}" if math.isfinite(value) else "∞"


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
templates.filters.update(iso=iso, number=number, duration=duration, plots=plots)
templates.filters.update(without_asset=without_asset, undated=undated)
