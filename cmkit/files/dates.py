"""Dates and times of day from text, and which of a date's numbers is the day."""

import re
from contextlib import suppress
from datetime import date
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cmkit.contracts.source import Times
from cmkit.errors import CmkitError
from cmkit.files import arrow, spelling
from cmkit.files.arrow import Cells, Codes, Mask
from cmkit.files.options import DateOrder, setting
from cmkit.times import SECOND

DAY = 86400 * SECOND
YEARS = range(1900, 2150)
ORDERS: dict[DateOrder, str] = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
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


def _tidy(cells: Cells) -> Cells:
    for pattern, replacement in (
        (r"[\s\p{Z}]+", " "),
        (r"^[ '#]+|[ '#]+$", ""),
        (r"^(\d{8})(\d\d|\d{4}|\d{6})(\.\d+)?$", r"\1 \2\3"),
        (r"^(\S+) 00:00:00(?:\.0+)? (\d)", r"\1 \2"),  # a date column that was saved with a time
        (spelling.YEAR_LAST, r"\2 \1 \4 \3"),
    ):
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


class DateEvidence:
    """Gathers what a file's dates show of their order, batch after batch."""

    def __init__(self) -> None:
        self._spans: dict[str, tuple[int, int]] = {}
        """For each date, its first and last time of day."""
        self._step = 0
        self._line = 0

    def add(self, stamps: Stamps, lines: Times) -> None:
        codes, clock = stamps.date_codes[stamps.known], stamps.clock[stamps.known]
        first, last = np.full(len(stamps.dates), DAY + 1), np.full(len(stamps.dates), -1)
        np.minimum.at(first, codes, clock)
        np.maximum.at(last, codes, clock)
        for code, text in enumerate(stamps.dates):
            if last[code] >= 0 and needs_order(text):
                start, end = self._spans.get(text, (DAY, 0))
                self._spans[text] = min(start, int(first[code])), max(end, int(last[code]))
                self._line = self._line or int(lines[np.argmax(stamps.date_codes == code)])
        if not self._step and (last > first).any():
            self._step = int(np.median(np.diff(np.unique(clock))))

    def possible(self) -> list[DateOrder]:
        """The orders in which the most dates exist."""
        valid = {order: len(self._days(order)) for order in ORDERS}
        return [order for order in ORDERS if valid[order] == max(valid.values())]

    def settle(self, known_day: int | None) -> tuple[DateOrder | None, str]:
        """The order, and a doubt to tell the user of. None if it has made no difference so far.

        `known_day` is the first date as another column gives it.
        """
        orders = self.possible()
        if len(orders) == 1 or not self._spans:
            return (orders[0] if self._spans else None), ""
        example = next(iter(self._spans))
        if known_day is not None:
            near = [o for o in orders if abs((day_number(example, o) or 0) - known_day) <= 1]
            orders = near or orders
        orders = _best({order: self._unbroken_nights(order) for order in orders})
        pairs = {order: self._gaps(order).count(1) for order in orders}
        if _best(pairs) == ["ymd"]:
            return "ymd", ""
        doubt = ""
        if "ymd" in orders:
            orders.remove("ymd")
            doubt = "" if "." in example else f"the year in {example!r} was taken to come last"
        if len(orders) == 1 or "." in example:
            return orders[0], doubt
        if self._days("dmy") == self._days("mdy"):
            return None, doubt
        even = [order for order in orders if self._is_even(order)]
        if len(even) == 1:
            return even[0], doubt
        order, other = sorted(orders, key=lambda order: -pairs[order])
        if pairs[order] >= 2 and not pairs[other] and (self._step or not even):
            return order, f"{example!r} was read {ORDERS[order]}, which gives consecutive days"
        if len(even) == 2 and self._step and pairs[order] >= 2:
            return order, f"{example!r} was read {ORDERS[order]}, which gives consecutive days"
        raise CmkitError(
            f"line {self._line}: the date {example!r} may be day first or month first, and nothing "
            f"in the file settles it; give {setting('date_order', 'dmy or --date-order mdy')}"
        )

    def _days(self, order: DateOrder) -> dict[int, tuple[int, int]]:
        days = {day_number(text, order): span for text, span in self._spans.items()}
        return {day: days[day] for day in sorted(day for day in days if day is not None)}

    def _gaps(self, order: DateOrder) -> list[int]:
        return [after - before for before, after in pairwise(self._days(order))]

    def _is_even(self, order: DateOrder) -> bool:
        gaps = self._gaps(order)
        return len(gaps) > 1 and max(gaps) <= 1.15 * min(gaps)  # months differ in length

    def _unbroken_nights(self, order: DateOrder) -> int:
        """How often the rows run on through midnight at about their usual pace."""
        longest = max(3 * self._step, 600 * SECOND) if self._step else 0
        return sum(
            (after - before) * DAY + start - end <= longest
            for (before, (_, end)), (after, (start, _)) in pairwise(self._days(order).items())
        )


def _best(merits: dict[DateOrder, int]) -> list[DateOrder]:
    return [order for order, merit in merits.items() if merit == max(merits.values())]
