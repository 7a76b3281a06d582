"""Dates and times of day from text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from functools import lru_cache
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmkit.contracts.source import Times
from cmkit.files import arrow, spelling
from cmkit.files.arrow import Cells, Codes, Mask
from cmkit.files.options import DateOrder
from cmkit.files.zones import stated_offset
from cmkit.times import SECOND

DAY = 86400 * SECOND
YEARS = range(1900, 2150)
# Their beginnings in English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTHS = (
    "jan|jän|ene|gen", "f[eé][bv]", "m[aä]r|mrz|mrt", "a[pbv]r", "ma[yig]|mei", "jun|juin|giu",
    "jul|juil|lug", "aug|ao[uû]|ago", "se[pt]", "o[cktu]t", "nov", "d[eé][cz]|dic",
)  # fmt: skip


class Stamps(NamedTuple):
    """Time texts taken apart. Dates and zones are few, so each different one is given once."""

    dates: list[str]
    date_codes: Codes
    clock: Times
    """Nanoseconds since midnight."""
    zones: list[str]
    zone_codes: Codes
    known: Mask


def split_stamps(cells: Cells, pattern: str) -> Stamps:
    """`pattern` is `spelling.STAMP` or `spelling.TIME_OF_DAY`."""
    known = arrow.matches(cells, pattern)
    if not (known | arrow.to_mask(cells.is_null())).all():
        cells = _tidy(cells)
        known = arrow.matches(cells, pattern)
    parts = pc.extract_regex(cells, f"^(?:{pattern})$")
    part = dict(zip((field.name for field in parts.type), parts.flatten(), strict=True))
    clocks, clock_codes = arrow.distinct(part["clock"])
    dated = pattern == spelling.STAMP
    seconds = np.array([_seconds(clock, dated) for clock in clocks])[clock_codes]
    known &= seconds >= 0
    halves, half_codes = arrow.distinct(part["half"])
    half = np.array([text[:1].lower() for text in halves])[half_codes]
    twelve_hour = (half != "") & (seconds < 13 * 3600)
    seconds = np.where(twelve_hour, seconds % 43200 + 43200 * (half == "p"), seconds)
    fraction = pc.utf8_rpad(pc.utf8_slice_codeunits(part["fraction"], 0, 9), 9, "0")
    nanos = arrow.to_numpy(fraction.cast(pa.int64()), np.int64)
    # Excel shortens precise times to minutes and seconds: 14:34.5.
    short = np.array([clock.count(":") == 1 for clock in clocks])[clock_codes]
    short &= arrow.matches(part["fraction"], ".+")
    seconds = np.where(short, seconds // 60, seconds)
    dates, zones = arrow.distinct(part["date"]), arrow.distinct(part["zone"])
    return Stamps(*dates, seconds * SECOND + nanos, *zones, known & ~(short & dated))


def stated_times(texts: Sequence[str], given: DateOrder | None = None) -> Iterator[datetime | None]:
    """Each text's time, with a zone if it gives one; None where it is not clearly one time.

    They come at no regular pace, so only a date that does not exist rules an order out.
    """
    stamps = split_stamps(arrow.from_texts(texts), spelling.STAMP)
    dates, every = list(filter(None, stamps.dates)), get_args(DateOrder)
    possible = [o for o in every if all(day_number(date, o) is not None for date in dates)]
    for row in range(len(texts)):
        date, zone = stamps.dates[stamps.date_codes[row]], stamps.zones[stamps.zone_codes[row]]
        day_first = ("." in date or not needs_order(date)) and "dmy" in possible
        orders: Sequence[DateOrder] = ["dmy"] if day_first else possible or every
        orders = [given] if given and needs_order(date) else orders
        days = {day_number(date, order) for order in orders} if stamps.known[row] else set()
        offset = stated_offset(zone) if zone else None
        if len(days) != 1 or (day := days.pop()) is None or (zone and offset is None):
            yield None
            continue
        tzinfo = None if offset is None else timezone(timedelta(microseconds=offset // 1000))
        since_1970 = timedelta(days=day, microseconds=round(stamps.clock[row] / 1000))
        yield datetime(1970, 1, 1, tzinfo=tzinfo) + since_1970


def _tidy(cells: Cells) -> Cells:
    cells = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"[\s\p{Z}]+", " "))
    for pattern, replacement in spelling.REWRITES:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


@lru_cache(maxsize=1 << 17)
def _seconds(clock: str, dated: bool) -> int:
    """Since midnight, or -1. Without a date, the hours may run on."""
    numbers = re.split(r"\D", clock) if not clock.isdigit() else re.findall(r"\d\d?", clock)
    hour, minute, second = (int(number or 0) for number in [*numbers, "", ""][:3])
    total = hour * 3600 + minute * 60 + second
    return total if minute < 60 and second <= 60 and (total <= 86400 or not dated) else -1


def needs_order(text: str) -> bool:
    return bool(re.match(spelling.NUMERIC_DATE, text))


def day_number(text: str, order: DateOrder) -> int | None:
    """Days since 1970, or None if there is no such date. `order` settles what the text does not."""
    numbers = re.findall(r"\d+", text)
    if name := re.search(r"[A-Za-zÄäÉéÛû]{3,}", re.sub(r"(?<=\d)(?:st|nd|rd|th)", " ", text)):
        months = (n for n, start in enumerate(_MONTHS, 1) if re.match(start, name[0].lower()))
        numbers.insert(1, str(next(months, 0)))
        order = "ymd" if len(numbers[0]) == 4 or order == "ymd" else "dmy"
        order = "dmy" if len(numbers[-1]) == 4 else order
    elif len(numbers) == 1:
        numbers, order = [text[:4], text[4:6], text[6:]], "ymd"
    elif not needs_order(text):
        order = "ymd"
    with suppress(ValueError):
        field = dict(zip(order, numbers, strict=True))
        year = int(field["y"])
        if len(field["y"]) == 2:
            year += 2000 if year < 70 else 1900
        if year in YEARS and len(field["d"]) <= 2:
            return (date(year, int(field["m"]), int(field["d"])) - date(1970, 1, 1)).days
    return None
