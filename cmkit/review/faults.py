"""The fault list, as the command and the page filter and export it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from itertools import islice
from typing import IO, Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, CursorResult, Double, Row, or_, select

from cmkit.contracts.episode import Severity, at_least
from cmkit.errors import CmkitError, suggestion
from cmkit.store.views import VIEWS
from cmkit.times import iso, now, parse_duration

HISTORY = VIEWS["fault_history"]


@dataclass(frozen=True)
class Filter:
    """Empty means any. An episode matches the times if some of it lies between them."""

    assets: Sequence[str] = ()
    kinds: Sequence[str] = ()
    states: Sequence[str] = ()
    """States, `open` (it has not ended) or `attention` (it waits to be acknowledged)."""
    since: datetime | None = None
    until: datetime | None = None
    severity: Severity | None = None
    """This or worse."""

    def conditions(self) -> Iterable[ColumnElement[bool]]:
        c = HISTORY.c
        if self.assets:
            yield c.asset.in_(self.assets)
        if self.kinds:
            yield c.kind.in_(self.kinds)
        if self.severity:
            yield c.severity.in_(at_least(self.severity))
        if self.states:
            groups: dict[str, ColumnElement[bool]] = {
                "open": c.ended_at.is_(None),
                "attention": c.state.in_(("unacknowledged", "recovered")),
            }
            yield or_(*(groups.get(state, c.state == state) for state in self.states))
        if self.since:
            yield c.ended_at.is_(None) | (c.ended_at >= self.since)
        if self.until:
            yield c.started_at <= self.until


def assets_like(db: Connection, patterns: Sequence[str], configured: Sequence[str]) -> list[str]:
    """`*` stands for any text. A mistyped name must not read as an asset without faults."""
    if not patterns:
        return []
    known, found = sorted({*configured, *db.scalars(select(HISTORY.c.asset).distinct())}), []
    for pattern in patterns:
        glob = re.sub(r"([\[?])", r"[\1]", pattern)
        if not (names := [name for name in known if fnmatchcase(name, glob)]):
            raise CmkitError(f"no asset is named {pattern!r}{suggestion(pattern, known)}")
        found += names
    return found


def find(
    db: Connection, wanted: Filter, limit: int | None = None, skip: int = 0
) -> CursorResult[Any]:
    """Rows of `fault_history`, newest first."""
    query = select(HISTORY).where(*wanted.conditions())
    newest_first = query.order_by(HISTORY.c.started_at.desc(), HISTORY.c.id.desc())
    return db.execute(newest_first.limit(limit).offset(skip))


def parse_moment(text: str, ahead: bool = False) -> datetime:
    """An ISO 8601 time (UTC unless it has a zone), or a duration before now or `ahead` of it."""
    try:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            return now() + timedelta(seconds=parse_duration(text)) * (1 if ahead else -1)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise CmkitError(
            f'{text!r} is neither a time, as in "2026-03-02T06:00", nor a duration, as in "7d"'
        ) from None


def plain(value: Any) -> Any:
    return iso(value) if isinstance(value, datetime) else value


def write_csv(stream: IO[bytes], rows: Iterable[Row[Any]]) -> None:
    from cmkit.files import CsvWriter

    stream.write("\ufeff".encode())  # without it, Excel misreads "°C"
    writer, rest = CsvWriter(stream, HISTORY.c.keys()), iter(rows)
    while some := list(islice(rest, 10_000)):
        writer.write(
            [
                np.array(cells, float)
                if isinstance(column.type, Double)
                else ["" if cell is None else str(plain(cell)) for cell in cells]
                for column, cells in zip(HISTORY.c, zip(*some, strict=True), strict=True)
            ]
        )
