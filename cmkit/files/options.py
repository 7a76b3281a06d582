"""What a user can say about a file when the file itself does not."""

import re
from datetime import UTC, timedelta, timezone, tzinfo
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, field_validator

from cmkit.contracts.plugin import Options
from cmkit.times import parse_duration

DateOrder = Literal["dmy", "mdy", "ymd"]
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d", "excel"]


def _hertz(value: object) -> object:
    if isinstance(value, str) and re.search(r"[a-zA-Z]\s*$", value):
        period = parse_duration(value)
        return 1 / period if period else 0
    return value


def find_zone(name: str) -> tzinfo:
    """The zone that "Europe/Berlin", "UTC" or an offset such as "GMT+01:00" stands for."""
    if name.upper() in ("Z", "UTC", "GMT"):
        return UTC
    if found := re.fullmatch(r"(?i:UTC|GMT)? ?([+-])([01]?\d)(?::?([0-5]\d))?", name):
        offset = timedelta(hours=int(found[2]), minutes=int(found[3] or 0))
        return timezone(-offset if found[1] == "-" else offset)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone such as Europe/Berlin or +01:00") from None


class ReadOptions(Options):
    timezone: str | None = None
    """The zone of times that name none, such as "Europe/Berlin" or "+01:00". Otherwise UTC."""
    ignore: tuple[str, ...] = ()
    """Columns or tags to leave out, such as labels."""
    rate: Annotated[float, BeforeValidator(_hertz), Field(ge=1e-8, le=1e9)] | None = None
    """Rows a second, for a file with no time column: 100, "25.6kHz", or a period as in "3min"."""
    date_order: DateOrder | None = None
    """The order of day, month and year, where the file does not settle it."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file does not settle it."""
    time_column: str | None = None
    """The column that holds the time."""
    time_unit: TimeUnit | None = None
    """The unit of times that are plain numbers; "excel" for a spreadsheet's serial days."""
    tag_column: str | None = None
    """The column that says which signal or machine a row belongs to."""
    good_quality: tuple[str, ...] = ()
    """The values of the quality column that mean good."""
    sheet: str | None = None
    """A workbook's sheet (otherwise the largest), a TDMS group or a MATLAB variable."""
    encoding: str | None = None
    """For text that is not UTF-8, UTF-16 or Western Windows, as in "cp1251" or "shift_jis"."""

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding") from None
        return name

    @field_validator("timezone")
    @classmethod
    def _zone_exists(cls, name: str | None) -> str | None:
        if name is not None:
            find_zone(name)
        return name


def setting(name: str, value: str) -> str:
    """How a message names an option, which is both a flag and a config key."""
    return f"--{name.replace('_', '-')} {value} (in a config: {name})"
