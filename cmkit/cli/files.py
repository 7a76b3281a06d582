"""`cmkit inspect` and `cmkit init`, and the flags of every command that reads a data file."""

import functools
from collections.abc import Callable
from typing import Any

import click

_FLAGS: dict[str, dict[str, Any]] = {
    "ignore": {
        "metavar": "COLUMN",
        "multiple": True,
        "help": "Leave out a column, such as a label. Repeat it, or separate names by commas.",
    },
    "timezone": {
        "metavar": "ZONE",
        "help": "Zone of times that name none, as in Europe/Berlin or +01:00.  [default: UTC]",
    },
    "rate": {"metavar": "HZ", "help": "For a file without times: 100, 25.6kHz, or as in 3min."},
    "date_order": {
        "type": click.Choice(["dmy", "mdy", "ymd"]),
        "help": "Order of day, month and year, where the file does not settle it.",
    },
    "decimal": {"metavar": "MARK", "help": "Decimal mark, where the file does not settle it."},
    "time_column": {"metavar": "COLUMN", "help": "The column that holds the time."},
    "time_unit": {
        "metavar": "UNIT",
        "help": "Unit of times that are numbers: ns, us, ms, s, min, h, d or excel.",
    },
    "tag_column": {"metavar": "COLUMN", "help": "The column that names each row's signal."},
    "good_quality": {
        "metavar": "VALUE",
        "multiple": True,
        "help": "A value of the quality column that means good. Can be repeated.",
    },
    "sheet": {"metavar": "NAME", "help": "Sheet of a workbook.  [default: the longest]"},
    "encoding": {"metavar": "NAME", "help": "For text not in UTF-8, UTF-16 or Windows-1252."},
}


def reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the reader's flags to a command, which gets them as `reading: ReadOptions`."""

    @functools.wraps(command)
    def with_reading(*args: Any, **flags: Any) -> Any:
        from pydantic import ValidationError

        from cmkit.files import ReadOptions

        try:
            reading = ReadOptions(**{name: flags.pop(name) for name in _FLAGS})
        except ValidationError as error:
            first = error.errors()[0]
            flag = "--" + str(first["loc"][0]).replace("_", "-")
            problem = first["msg"].removeprefix("Value error, ")
            raise click.BadParameter(problem, param_hint=flag) from None
        return command(*args, reading=reading, **flags)

    for name, settings in reversed(_FLAGS.items()):
        click.option(f"--{name.replace('_', '-')}", **settings)(with_reading)
    return with_reading
