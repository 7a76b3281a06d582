"""Column types that mean the same in every database, and times in SQLite's text form."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from sqlalchemy import DateTime, Dialect, String, TypeDecorator, Unicode, UnicodeText
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine

from cmkit.contracts.source import Times


def stamps(times: Times) -> list[str]:
    """ISO 8601 of one fixed width, so that text order is time order."""
    micros = (times // 1000).astype("datetime64[us]")
    return np.datetime_as_string(micros, timezone="UTC").tolist()  # type: ignore[no-any-return]


def stamp(ns: int) -> str:
    return stamps(np.array([ns], np.int64))[0]


def unstamp(texts: Sequence[str]) -> Times:
    return np.array([text[:-1] for text in texts], "datetime64[ns]").view(np.int64)


class Time(TypeDecorator[datetime]):
    """UTC. SQLAlchemy's own type would drop a time's offset on SQLite without converting."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        if dialect.name in ("mysql", "mariadb"):
            from sqlalchemy.dialects.mysql import DATETIME

            return DATETIME(fsp=6)  # its default drops the fraction of a second
        return String() if dialect.name == "sqlite" else DateTime(timezone=True)

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | str | None:
        if value is None:
            return None
        utc = value.astimezone(UTC)
        if dialect.name != "sqlite":
            return utc
        return utc.isoformat(timespec="microseconds").replace("+00:00", "Z")

    def process_result_value(self, value: Any, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        time: datetime = datetime.fromisoformat(value) if isinstance(value, str) else value
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


class Words(TypeDecorator[str]):
    """Users' text. PostgreSQL refuses NUL, and one refused event would hold up all later ones."""

    impl = UnicodeText
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        indexes_text = dialect.name in ("sqlite", "postgresql")
        return UnicodeText() if indexes_text or not self.length else Unicode(self.length)

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd")


class Now(FunctionElement[datetime]):
    """The database's clock, comparable with a `Time`."""

    type = Time()
    inherit_cache = True


# On MySQL and SQL Server, CURRENT_TIMESTAMP is local time without its offset.
_CLOCKS = {
    "sqlite": "strftime('%Y-%m-%dT%H:%M:%f000Z', 'now')",
    "mysql": "UTC_TIMESTAMP(6)",
    "mariadb": "UTC_TIMESTAMP(6)",
    "mssql": "SYSDATETIMEOFFSET()",
}


@compiles(Now)
def _now(element: Now, compiler: SQLCompiler, **options: Any) -> str:
    return _CLOCKS.get(compiler.dialect.name, "CURRENT_TIMESTAMP")
