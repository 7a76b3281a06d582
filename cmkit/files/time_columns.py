"""Find the columns that hold the time, and the clock that reads them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cmkit.contracts.source import Floats
from cmkit.errors import CmkitError
from cmkit.files import arrow, spelling
from cmkit.files.clocks import Clock, CountingClock, NumberClock, Scale, TextClock, TypedClock
from cmkit.files.dates import DAY, DateEvidence, day_number
from cmkit.files.numbers import Numbers
from cmkit.files.options import DateOrder, ReadOptions, setting
from cmkit.files.sheet import Sheet
from cmkit.times import SECOND

_TICKS = {"ns": 1, "us": 1000, "ms": 10**6, "s": SECOND, "min": 60 * SECOND, "h": 3600 * SECOND}
_TICKS["d"] = DAY
_UNIT_WORDS = {
    "ns": "ns|nano(?:s|seconds?)",
    "us": "[uµμ]s|usec|micro(?:s|seconds?)",
    "ms": "ms|msecs?|milli(?:s|tm|seconds?)?",
    "s": "s|secs?|seconds?|sekunden?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?|stunden?",
    "d": "d|days?",
}
_SERIAL = Scale(DAY, 25569, True, "a spreadsheet's serial days")
_SERIAL_RANGE = 29221, 69807  # the years 1980 to 2090
_EPOCH_RANGE = 6.3e8, 3.2e9  # 1990 to 2071, in seconds
_LABVIEW = Scale(SECOND, 2082844800, False, "seconds since 1904, as LabVIEW counts")
_COMPACT = (
    r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:(?:[01]\d|2[0-3])(?:[0-5]\d){0,2})?"
)


class Choice(NamedTuple):
    """Columns that together give a time. Lower ranks are better."""

    rank: int
    columns: tuple[int, ...]


_DATED, _NUMBER, _UNDATED = range(3)


class TimeColumns:
    def __init__(self, sheet: Sheet, free: list[int], options: ReadOptions) -> None:
        """`free` are the columns that the user has not left out."""
        self._sheet, self._free, self._options = sheet, free, options
        self._named = sheet.column(options.time_column) if options.time_column else None
        self._choices = list(self._find())
        self.all = {column for choice in self._choices for column in choice.columns}
        """Every column that holds a time, used or not."""

    def clocks(self) -> list[Clock]:
        """One clock, or one for each signal where each has a time column of its own."""
        if self._options.rate:
            return [CountingClock(self._options.rate)]
        choices = [c for c in self._choices if self._named in (None, *c.columns)]
        if not choices:
            raise CmkitError(
                f"none of the columns {self._sheet.quote(self._free[:8])} holds times; give "
                f"{setting('rate', 'HZ')} or {setting('time_column', 'COLUMN')}"
            )
        best = min(choices, key=self._demerit)
        rivals = sorted((c for c in choices if c.rank == best.rank), key=lambda c: c.columns)
        return [self._clock(c) for c in (rivals if self._take_turns(rivals) else [best])]

    def _find(self) -> Iterator[Choice]:
        sheet = self._sheet
        dates = [column for column in self._free if self._holds_dates(column)]
        times = [c for c in self._free if sheet.kinds[c] == "time" and c not in dates]
        for column in dates:
            partner = min(times, key=lambda other: abs(other - column - 0.1), default=None)
            if partner is not None and self._is_at_midnight(column):
                times.remove(partner)
                yield Choice(_DATED, (column, *self._with_half(partner)))
            else:
                yield Choice(_DATED, (column,))
        parts = [self._called(name) for name in ("year|yyyy|yr", "month|mo", "day|dd")]
        if not dates and all(parts):
            yield Choice(_DATED, tuple(part[0] for part in parts))
        yield from (Choice(_UNDATED, self._with_half(column)) for column in times)
        for column in self._free:
            if (
                column not in dates
                and sheet.kinds[column] == "number"
                and self._counts_time(column)
            ):
                yield Choice(_NUMBER, (column,))

    def _called(self, pattern: str) -> list[int]:
        names = self._sheet.names
        found = (c for c in self._free if re.fullmatch(pattern, spelling.words(names[c])))
        return [column for column in found if self._sheet.kinds[column] == "number"]

    def _holds_dates(self, column: int) -> bool:
        sheet = self._sheet
        if sheet.kinds[column] == "time":
            examples = sheet.examples(column)
            undated = [text for text in examples if re.fullmatch(spelling.TIME_OF_DAY, text)]
            return 2 * len(undated) <= len(examples)
        named = spelling.suggests_time(sheet.names[column]) or column in (0, self._named)
        if sheet.kinds[column] != "number" or not named or self._options.time_unit:
            return False
        return all(re.fullmatch(_COMPACT, text) for text in sheet.examples(column) or [""])

    def _is_at_midnight(self, column: int) -> bool:
        clocks = (re.search(r"(\d\d?:\d\d\S*)", text) for text in self._sheet.examples(column))
        return all(not clock or not clock[1].strip("0:.") for clock in clocks)

    def _with_half(self, column: int) -> tuple[int, ...]:
        """The column, and the next if that one says AM or PM."""
        after = self._sheet.examples(column + 1) if column + 1 in self._free else []
        halves = after and {text.upper() for text in after} <= {"AM", "PM"}
        return (column, column + 1) if halves else (column,)

    def _values(self, column: int) -> Floats:
        sample = self._sheet.sample
        values = self._numbers().read(sample.columns[column], sample.lines)
        return values[~np.isnan(values)]

    def _numbers(self) -> Numbers:
        usual = "." if self._sheet.separator == "," else ","
        return Numbers("", self._options.decimal, usual if self._sheet.separator == ";" else None)

    def _counts_time(self, column: int) -> bool:
        name = self._sheet.names[column]
        if column == self._named or pa.types.is_duration(self._sheet.sample.columns[column].type):
            return True
        if not (named := spelling.suggests_time(name)) and column != 0:
            return False
        values = self._values(column)
        if not len(values):
            return False
        steps = np.diff(values)
        onward = steps.any() and min((steps < 0).sum(), (steps > 0).sum()) <= 0.05 * len(steps)
        if _epoch(float(np.median(values))):
            return bool(named or onward)
        return spelling.is_time_name(name) or bool(named and onward)

    def _demerit(self, choice: Choice) -> tuple[bool, int, bool, bool, int]:
        sheet, first = self._sheet, choice.columns[0]
        different = max(len(sheet.sample.columns[c].unique()) for c in choice.columns)
        stands_still = different == 1 and len(sheet.sample.lines) > 1 and not self._addends(choice)
        in_utc = "utc" in sheet.names[first].lower()
        named = spelling.is_time_name(sheet.names[first])
        return stands_still, choice.rank, not in_utc, not named, -different

    def _take_turns(self, choices: list[Choice]) -> bool:
        """Whether each time is followed by as many columns of its own."""
        starts = [min(choice.columns) for choice in choices]
        ends = [*starts[1:], max(self._free) + 1]
        kinds = self._sheet.kinds
        counts = {
            sum(kinds[c] == "number" and c not in self.all for c in range(start, end))
            for start, end in zip(starts, ends, strict=True)
        }
        alike = len({end - start for start, end in zip(starts[:-1], ends, strict=False)}) == 1
        return (
            len(choices) > 1
            and alike
            and starts[0] <= 1
            and min(counts) >= (len(choices) < 3)
            and max(counts) > 0
        )

    def _addends(self, choice: Choice) -> dict[int, int]:
        """Columns of hours to go with a date, and of milliseconds to go with a time."""
        units = ["ms"]
        if all(map(self._is_at_midnight, choice.columns)):
            units = ["h", "min", "s", "ms"]
        found = {}
        for unit in units:
            for column in self._called(f"(?:time )?(?:{_UNIT_WORDS[unit]})")[:1]:
                values = self._values(column)
                if len(self._sheet.names[column]) > 1 and ((values >= 0) & (values < 1000)).all():
                    found[column] = _TICKS[unit]
        return found

    def _clock(self, choice: Choice) -> Clock:
        sheet, first = self._sheet, choice.columns[0]
        stored = sheet.sample.columns[first].type
        addends = {} if choice.rank == _NUMBER else self._addends(choice)
        self.all |= set(addends)
        typed = pa.types.is_timestamp(stored) or pa.types.is_duration(stored)
        if typed and len(choice.columns) == 1 and not addends:
            return TypedClock(first)
        if choice.rank == _NUMBER:
            return self._number_clock(first)
        glue = "-" if sheet.kinds[choice.columns[-1]] == "number" else " "
        zoned = self._options.timezone is not None
        clock = TextClock(choice.columns, glue, choice.rank == _DATED, addends, zoned)
        if choice.rank == _DATED:
            clock.order = self._options.date_order or self._date_order(clock)
        elif all(re.fullmatch(r"\d\d:\d\d[.,]\d+", text) for text in sheet.examples(first)):
            clock.wraps_after = _TICKS["h"]
        return clock

    def _date_order(self, clock: TextClock) -> DateOrder | None:
        sheet = self._sheet
        examples = sheet.examples(clock.columns[0])
        if not any(re.search(rf"(?<![\d:]){spelling.NUMERIC_DATE}", text) for text in examples):
            return None
        hint = re.search(r"(?i)\b(dd?|mm?|yy)[-/.](dd?|mm?)[-/.](yy|dd|jj)", sheet.title)
        stated: dict[str, DateOrder] = {"d": "dmy", "m": "mdy", "y": "ymd"}
        evidence = DateEvidence()
        for batch in sheet.batches():
            evidence.add(clock.stamps(batch), batch.lines)
            if len(evidence.possible()) == 1:
                break
        if hint and stated[hint[1][0].lower()] in evidence.possible():
            return stated[hint[1][0].lower()]
        order, doubt = evidence.settle(self._first_day(clock))
        if doubt:
            sheet.account.warn(f"{doubt}; if not, give {setting('date_order', 'ORDER')}")
        return order

    def _first_day(self, clock: Clock) -> int | None:
        """The first date, where another column gives it beyond doubt."""
        for rank, (column, *_) in self._choices:
            if rank == _DATED and column not in clock.columns:
                if found := re.match(r"\d{4}-\d\d-\d\d", [*self._sheet.examples(column), ""][0]):
                    return day_number(found[0], "ymd")
            elif rank == _NUMBER and len(values := self._values(column)):
                if scale := _epoch(values[0]):
                    return int((values[0] - scale.zero) * scale.tick // DAY)
                for serial in (values[0], values[0] / 1e6):  # WinCC counts millionths of a day
                    if _SERIAL_RANGE[0] < serial < _SERIAL_RANGE[1]:
                        return int(serial) - _SERIAL.zero
        return None

    def _number_clock(self, column: int) -> Clock:
        values = self._values(column)
        if not len(values):
            raise CmkitError(f"the column {self._sheet.quote([column])} holds no times")
        scale = self._scale(column, values)
        # A float keeps 15 digits, and a spreadsheet keeps milliseconds.
        blur = float(np.abs(values).max()) * scale.tick * 2.3e-16
        grain = int(10 ** np.ceil(np.log10(min(max(blur, 1), 1e6))))
        if scale is _SERIAL:
            decimals = max(
                len(text.replace(",", ".").partition(".")[2])
                for text in self._sheet.examples(column)
            )
            grain = 10**6 if decimals > 8 else SECOND
        return NumberClock(column, scale, self._numbers(), grain)

    def _scale(self, column: int, values: Floats) -> Scale:
        sheet, typical = self._sheet, float(np.median(values))
        label = " ".join(re.findall(r"[^\W_]+", f"{sheet.names[column]} {sheet.units[column]}"))
        label = f"{label} {spelling.words(sheet.names[column])}".lower()
        named = (unit for unit, word in _UNIT_WORDS.items() if re.search(rf"\b(?:{word})\b", label))
        unit = self._options.time_unit or next(named, None)
        serial = _SERIAL_RANGE[0] < values.min() and values.max() < _SERIAL_RANGE[1]
        if unit == "excel" or (serial and unit in (None, "d") and not self._options.time_unit):
            # Times of day are odd fractions of a day, while elapsed seconds are round.
            odd = (np.abs(values * 1e4 - np.rint(values * 1e4)) > 1e-3).any()
            if unit or "dat" in label or (odd and (np.abs(np.diff(values)) < 1).all()):
                return _SERIAL
            raise CmkitError(
                f"line {sheet.sample.lines[0]}: the time {values[0]:g} may be seconds or a "
                f"spreadsheet's date; give {setting('time_unit', 's or --time-unit excel')}"
            )
        if not self._options.time_unit and (scale := _epoch(typical)):
            if unit is None or _TICKS[unit] == scale.tick or values.min() > 1e11:
                return scale
        if unit is None:
            flag = setting("time_unit", "UNIT")
            sheet.account.warn(f"{sheet.quote([column])} was read as seconds; if not, give {flag}")
        return Scale(_TICKS[unit or "s"], 0, False, f"{unit or 's'} from 1970 on")


def _epoch(number: float) -> Scale | None:
    """The count since a well-known date that puts the number in our time."""
    for unit in ("s", "ms", "us", "ns"):
        if _EPOCH_RANGE[0] < number * _TICKS[unit] / SECOND < _EPOCH_RANGE[1]:
            return Scale(_TICKS[unit], 0, False, f"{unit} since 1970")
    return _LABVIEW if _EPOCH_RANGE[1] <= number < 4.3e9 else None
