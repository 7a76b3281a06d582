"""Many rows in few statements.

The driver lets go of Python's lock at every step, and beside a busy thread waits up to 5 ms to get
it back. So bulk paths insert many rows a step, and read them joined into one with `group_concat`.
"""

from collections.abc import Sequence
from itertools import chain
from sqlite3 import SQLITE_LIMIT_VARIABLE_NUMBER, Connection
from typing import Any

_ROWS_A_STEP = (512, 32, 4, 1)  # few sizes, so that the driver's statement cache holds them


def insert(db: Connection, statement: str, rows: Sequence[Sequence[Any]]) -> None:
    """`statement` has `{}` in place of the VALUES list."""
    if rows:
        _insert(db, statement, len(rows[0]), list(chain.from_iterable(rows)))


def insert_columns(db: Connection, statement: str, *columns: Sequence[Any]) -> None:
    values: list[Any] = [None] * (len(columns) * len(columns[0]))
    for place, column in enumerate(columns):
        values[place :: len(columns)] = column
    _insert(db, statement, len(columns), values)


def _insert(db: Connection, statement: str, width: int, values: list[Any]) -> None:
    row, done = f"({','.join('?' * width)})", 0
    most = db.getlimit(SQLITE_LIMIT_VARIABLE_NUMBER) // width  # 999 variables before SQLite 3.32
    for count in (min(size, most) for size in _ROWS_A_STEP):
        step = count * width
        if starts := range(done, len(values) - step + 1, step):
            sized = statement.format("VALUES " + ",".join([row] * count))
            db.executemany(sized, (values[start : start + step] for start in starts))
            done = starts[-1] + step
