"""A list of events, such as a maintenance log. Unlike in a recording, no row may be lost."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import NamedTuple

from cmkit.errors import CmkitError, blamed_on
from cmkit.files import arrow, spelling
from cmkit.files.date_order import ORDERS
from cmkit.files.dates import day_number, split_stamps
from cmkit.files.header import Row, split
from cmkit.files.options import DateOrder
from cmkit.files.text import find_encoding
from cmkit.files.zones import stated_offset

MOST_BYTES = 10_000_000


class ListedEvent(NamedTuple):
    """Its times have a zone only if the list gives one."""

    line: int
    start: datetime
    end: datetime
    file: str
    signals: str


def read_event_list(path: Path) -> list[ListedEvent]:
    """From the columns `start`, and optionally `end`, `file` and `signals`."""
    with blamed_on(path):
        if path.stat().st_size > MOST_BYTES:
            raise CmkitError(f"a list of events may have at most {MOST_BYTES // 10**6} MB")
        with path.open("rb") as file:
            text = path.read_text(find_encoding(file), "replace").lstrip("\ufeff")
        names, rows = _table(text.split("\n"))
        records = [dict(zip(names, row.cells, strict=False)) for row in rows]
        starts = [record.get("start", "") for record in records]
        ends = [record.get("end") or start for record, start in zip(records, starts, strict=True)]
        lines = [row.line + 1 for row in rows]
        times = list(_times(starts + ends, lines * 2)) if rows else []
    files = [record.get("file", "") for record in records]
    signals = [record.get("signals") or record.get("signal", "") for record in records]
    if names[-1] in ("signal", "signals"):  # typed by hand, a list of them spills into more cells
        signals = [",".join(filter(None, row.cells[len(names) - 1 :])) for row in rows]
    return list(map(ListedEvent, lines, times, times[len(rows) :], files, signals))


def _table(lines: Sequence[str]) -> tuple[list[str], list[Row]]:
    for index, line in enumerate(lines[:100]):
        for separator in sorted(",;\t|", key=line.count, reverse=True):
            names = [spelling.words(cell) for cell in next(split([line], separator)).cells]
            if "start" in names:
                rows = (row for row in split(lines, separator) if row.line > index)
                return names, [row for row in rows if any(row.cells)]
    raise CmkitError("a line must name the columns, as in: start,end,file")


def _times(texts: list[str], lines: list[int]) -> Iterator[datetime]:
    """Events come at no regular pace, so only a date that does not exist rules an order out."""
    stamps = split_stamps(arrow.from_texts(texts), spelling.STAMP)
    dates = list(filter(None, stamps.dates))
    possible = [o for o in ORDERS if all(day_number(date, o) is not None for date in dates)]
    for row, text in enumerate(texts):
        date, zone = stamps.dates[stamps.date_codes[row]], stamps.zones[stamps.zone_codes[row]]
        orders: list[DateOrder] = ["dmy"] if "." in date and "dmy" in possible else possible
        days = (
            {day_number(date, order) for order in orders or ORDERS} if stamps.known[row] else set()
        )
        offset = stated_offset(zone) if zone else None
        if len(days) != 1 or (day := days.pop()) is None or (zone and offset is None):
            raise CmkitError(
                f"line {lines[row]}: {text!r} is not clearly one time; write it as 2024-03-01T12:00"
            )
        tzinfo = None if offset is None else timezone(timedelta(microseconds=offset // 1000))
        since_1970 = timedelta(days=day, microseconds=int(stamps.clock[row]) // 1000)
        yield datetime(1970, 1, 1, tzinfo=tzinfo) + since_1970
