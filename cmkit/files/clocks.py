"""A clock reads the time of each row, from text, from numbers, or by counting rows."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cmkit.contracts.source import Times
from cmkit.errors import CmkitError
from cmkit.files import arrow, spelling
from cmkit.files.arrow import Cells, Mask
from cmkit.files.dates import DAY, ORDERS, Stamps, day_number, needs_order, split_stamps
from cmkit.files.numbers import Numbers
from cmkit.files.options import DateOrder, setting
from cmkit.files.sheet import Batch, Lines
from cmkit.files.zones import stated_offset
from cmkit.times import SECOND

_EARLIEST, _LATEST = -2.209e18, 5.68e18  # the years 1900 and 2150


class Moments(NamedTuple):
    times: Times
    known: Mask
    """False where the time cannot be read."""
    local: Mask
    """True where the time is by the wall clock, and so still needs its zone."""

    @classmethod
    def of(cls, times: Times, known: Mask, local: bool) -> "Moments":
        known = known & (times > _EARLIEST) & (times < _LATEST)
        return cls(times, known, np.full(len(times), local))


class Clock(ABC):
    columns: tuple[int, ...] = ()
    description: str
    wraps_after = 0
    """For times without a date: the nanoseconds after which they start again."""

    @abstractmethod
    def read(self, batch: Batch) -> Moments: ...


class CountingClock(Clock):
    def __init__(self, rate: float) -> None:
        self._period, self._rows = SECOND / rate, 0
        self.description = f"counted from 1970 at {rate:g} rows a second"

    def read(self, batch: Batch) -> Moments:
        rows = self._rows + np.arange(len(batch.lines))
        self._rows += len(rows)
        times = np.rint(np.minimum(rows * self._period, 2 * _LATEST / 1.5)).astype(np.int64)
        return Moments.of(times, np.ones(len(rows), bool), local=False)


class TypedClock(Clock):
    description = "as stored"

    def __init__(self, column: int) -> None:
        self.columns = (column,)

    def read(self, batch: Batch) -> Moments:
        return _typed(batch.columns[self.columns[0]])


def _typed(cells: Cells) -> Moments:
    scale = {"s": SECOND, "ms": 1_000_000, "us": 1000, "ns": 1}[cells.type.unit]
    ticks = arrow.to_numpy(cells, np.int64)
    known = (ticks > _EARLIEST / scale) & (ticks < _LATEST / scale)
    if cells.null_count:
        known &= arrow.to_mask(cells.is_valid())
    local = pa.types.is_timestamp(cells.type) and cells.type.tz is None
    return Moments.of(np.where(known, ticks, 0) * scale, known, local)


class Scale(NamedTuple):
    """How numbers stand for times."""

    tick: int
    """Nanoseconds in 1."""
    zero: int
    """The number that stands for 1970."""
    local: bool
    description: str


class NumberClock(Clock):
    def __init__(self, column: int, scale: Scale, numbers: Numbers, grain: int) -> None:
        """Times are rounded to `grain` nanoseconds, below which the numbers say nothing."""
        self.columns, self.description = (column,), scale.description
        self._scale, self._numbers, self._grain = scale, numbers, grain

    def read(self, batch: Batch) -> Moments:
        cells = batch.columns[self.columns[0]]
        tick, zero, local, _ = self._scale
        values = self._numbers.read(cells, batch.lines) - zero
        known = (values * tick > _EARLIEST) & (values * tick < _LATEST)
        whole, fraction = np.divmod(np.where(known, values, 0), 1)
        ticks = whole.astype(np.int64)
        if tick == 1:
            with suppress(pa.ArrowInvalid):  # a float does not hold all their digits
                ticks = arrow.to_numpy(cells.cast(pa.int64()), np.int64)
        rest = np.rint(fraction * tick / self._grain).astype(np.int64) * self._grain
        return Moments.of(ticks * tick + rest, known, local)


class TextClock(Clock):
    """Text from one or more columns, plus columns of hours, milliseconds and the like."""

    order: DateOrder | None = None

    def __init__(
        self, texts: Sequence[int], glue: str, dated: bool, addends: Mapping[int, int], zoned: bool
    ) -> None:
        """`addends` has the nanoseconds in 1 of each such column. `zoned`: a zone was given."""
        self.columns = (*texts, *addends)
        self._texts, self._glue, self._addends, self._zoned = texts, glue, addends, zoned
        self._pattern = spelling.STAMP if dated else spelling.TIME_OF_DAY
        self.wraps_after = 0 if dated else DAY

    @property
    def description(self) -> str:  # type: ignore[override]
        if self.wraps_after:
            return "without a date, so from 1970-01-01 on"
        return ORDERS[self.order] if self.order else "as written"

    def stamps(self, batch: Batch) -> Stamps:
        return split_stamps(self._text(batch), self._pattern)

    def read(self, batch: Batch) -> Moments:
        times, known, local = _iso(self._text(batch)) or self._spelled(batch)
        for column, tick in self._addends.items():
            values = Numbers("", None, None).read(batch.columns[column], batch.lines) * tick
            known = known & (values >= 0) & (values <= DAY)
            times = times + np.rint(np.where(known, values, 0)).astype(np.int64)
        return Moments(times, known, local)

    def _text(self, batch: Batch) -> Cells:
        columns = [batch.columns[column].cast(pa.string()) for column in self._texts]
        return columns[0] if len(columns) == 1 else arrow.join(columns, self._glue)

    def _spelled(self, batch: Batch) -> Moments:
        stamps = self.stamps(batch)

        def line(codes: Lines, code: int) -> int:
            return int(batch.lines[np.argmax(codes == code)])

        days: list[int | None] = [0] * len(stamps.dates)
        for code, text in enumerate([] if self.wraps_after else stamps.dates):
            days[code] = day_number(text, self.order or "dmy") if text else None
            if needs_order(text) and self._is_in_doubt(text, days[code]):
                raise CmkitError(
                    f"line {line(stamps.date_codes, code)}: the date {text!r} does not fit "
                    f"{ORDERS[self.order] if self.order else 'the dates before it'}; "
                    f"see {setting('date_order', 'ORDER')}"
                )
        offsets = [stated_offset(text) if text else None for text in stamps.zones]
        for code, text in enumerate(stamps.zones):
            if text and offsets[code] is None and not self._zoned:
                raise CmkitError(
                    f"line {line(stamps.zone_codes, code)}: the zone {text!r} has no single "
                    f"meaning; give {setting('timezone', 'ZONE')}"
                )
        times = np.array([day or 0 for day in days])[stamps.date_codes] * DAY + stamps.clock
        times -= np.array([offset or 0 for offset in offsets])[stamps.zone_codes]
        known = stamps.known & np.array([day is not None for day in days])[stamps.date_codes]
        local = np.array([offset is None for offset in offsets])[stamps.zone_codes]
        return Moments(times, known, local & (not self.wraps_after))

    def _is_in_doubt(self, text: str, day: int | None) -> bool:
        readings = {day_number(text, "dmy"), day_number(text, "mdy")}
        return len(readings) > 1 if self.order is None else day is None and readings != {None}


def _iso(cells: Cells) -> Moments | None:
    """The fast way, for ISO 8601 throughout."""
    first = cells[0].as_py() or ""
    found = re.fullmatch(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:[\d:.]+(Z|[+-][\d:]+)?)?", first)
    if found:
        with suppress(pa.ArrowInvalid):
            return _typed(cells.cast(pa.timestamp("ns", "UTC" if found[1] else None)))
    return None
