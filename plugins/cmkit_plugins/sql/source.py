"""Polls a table of samples, such as a historian's."""

import threading
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, TypeVar
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import Field, field_validator
from sqlalchemy import text

from cmkit import Block, EndOfData, Floats, Options, Seconds, Source, SourceContext, Tag, Times
from cmkit.times import SECOND, to_ns
from cmkit_plugins.sql.connection import DatabaseOptions
from cmkit_plugins.sql.query import Page, Query
from cmkit_plugins.sql.samples import samples
from cmkit_plugins.sql.time_column import NO_TIME

_PAST = 90 * 86400.0
_PAST_WHEN_PROBING = 86400.0
_REST_PER_QUERY = 5  # a slow query is not repeated at once: the database has other work
_MOST_BROWSED_PAGES, _MOST_SUGGESTED = 20, 10_000

T = TypeVar("T")


class SqlSourceConfig(DatabaseOptions):
    query: str
    """A SELECT of the rows after `:since`, in order of time. It gives `time`, `tag` and `value`,
    or the time and a column for each tag; and perhaps `quality`."""
    poll: Annotated[Seconds, Field(gt=0)] = 5
    """How often to ask for new rows."""
    late: Seconds = 300
    """How far behind the newest row another may be when it is written."""
    past: Annotated[Seconds, Field(gt=0)] | None = None
    """How far back a new asset starts. Default: 90 days, or what learning needs."""
    timezone: ZoneInfo | None = None
    """The zone of times that name none. Otherwise UTC."""
    good_quality: tuple[str | int, ...] = ()
    """The values of `quality` that mean good. Default: 192, true, and "Good..."."""
    follow: bool = True
    """False ends the source after the last row."""

    @field_validator("query")
    @classmethod
    def _takes_since(cls, query: str) -> str:
        if set(text(query).compile().params) != {"since"}:
            raise ValueError('it needs :since and no other parameter, as in "WHERE time > :since"')
        return query


@dataclass(eq=False)
class _Scan:
    """Tags that are read together. Those of a new asset catch up in a scan of their own."""

    starts: dict[str, int]
    """Where each tag is wanted from. Empty for all tags."""
    position: int
    pages: Generator[Page, None, None] | None = None
    found: bool = False
    due: float = 0.0
    busy: float = 0.0


class SqlSource(Source):
    """Samples from any SQL database, in long or wide form. It only reads."""

    config: SqlSourceConfig
    fixed_tags = True

    def __init__(self, config: Options | None = None, context: SourceContext | None = None) -> None:
        super().__init__(config, context)
        self.live = self.config.follow and self.context.until is None
        self._good = {str(label).lower() for label in self.config.good_quality}
        self._scans: list[_Scan] = []
        self._sent: dict[str, Times] = {}
        """Each tag's latest times, which the next poll will bring again."""
        self._other_tags: set[str] = set()
        self._counted_until = 0
        self._query: Query | None = None
        self._fetch: tuple[_Scan, Future[Page | None]] | None = None

    def open(self) -> None:
        self._query = Query(self.config.address, self.config.query, self.config.timezone)
        self._scans = self._scans or self._plan()
        with self.config.plain_errors():
            self._query.connect()

    def read(self, timeout: float) -> Iterable[Block]:
        if not self._scans:
            raise EndOfData
        if not self._fetch:
            scan = min(self._scans, key=lambda scan: scan.due)
            if (rest := scan.due - time.monotonic()) > 0:
                time.sleep(min(rest, timeout))
                return []
            self._fetch = scan, _in_background(lambda: self._next_page(scan))
        scan, fetch = self._fetch
        if not wait([fetch], timeout).done:
            return []
        self._fetch, scan.due = None, time.monotonic()
        with self.config.plain_errors():
            page = fetch.result()
        if page is None:
            self._end_pass(scan)
            return []
        return self._new_samples(scan, page)

    def close(self) -> None:
        query, opened = self._query, [scan.pages for scan in self._scans if scan.pages]
        fetch, self._fetch, self._query = self._fetch, None, None
        self._scans = [_Scan(scan.starts, scan.position, found=scan.found) for scan in self._scans]

        def let_go(_: object = None) -> None:
            for pages in opened:
                pages.close()
            if query:
                query.close()

        if fetch:
            fetch[1].add_done_callback(let_go)
        else:
            let_go()

    def browse(self) -> Iterable[Tag]:
        latest: dict[str, float] = {}
        self.live, pages = False, 0
        while self._scans and pages < _MOST_BROWSED_PAGES:
            blocks = list(self.read(1))
            latest |= {block.tags[0]: float(block.values[-1, 0]) for block in blocks}
            pages += bool(blocks)
        return [Tag(tag, value=None if np.isnan(v) else v) for tag, v in sorted(latest.items())]

    def _plan(self) -> list[_Scan]:
        context = self.context
        past = self.config.past or max(_PAST, context.history)
        past = min(past, _PAST_WHEN_PROBING) if context.probing else past
        new = max(time.time_ns() - round(past * SECOND), 0) if self.config.follow else 0
        if not context.tags:
            return [_Scan({}, to_ns(context.since) if context.since else new)]
        known = {tag: context.since_of.get(tag, context.since) for tag in context.tags}
        starts = {tag: to_ns(since) if since else 0 for tag, since in known.items()}
        recent = max(starts.values()) - round(self.config.late * SECOND)
        parts = [
            {tag: start for tag, start in starts.items() if (start >= recent) == is_recent}
            for is_recent in (True, False)
        ]
        return [_Scan(part, min(at or new for at in part.values())) for part in parts if part]

    def _next_page(self, scan: _Scan) -> Page | None:
        assert self._query
        began = time.monotonic()
        if not scan.pages:
            scan.pages, scan.busy = self._query.pages(scan.position), 0.0
        page = next(scan.pages, None)
        scan.busy += time.monotonic() - began
        return page

    def _new_samples(self, scan: _Scan, page: Page) -> list[Block]:
        blocks = []
        until = to_ns(self.context.until) if self.context.until else 2**62
        for tag, times, values in samples(page, self._good, self.context):
            if not scan.starts or tag in scan.starts:
                wanted = (times >= max(scan.position, scan.starts.get(tag, 0))) & (times < until)
                blocks += self._unsent(tag, times[wanted], values[wanted], scan.position)
            elif len(self._other_tags) < _MOST_SUGGESTED:
                self._other_tags.add(tag)
        # A row from a wrong clock must not carry the position past the rows that are yet to come.
        newest = int(page.times[page.times <= time.time_ns()].max(initial=0))
        if newest > self._counted_until and (timeless := int((page.times == NO_TIME).sum())):
            self.context.count("unclear time", timeless)
        self._counted_until = max(self._counted_until, newest)
        scan.position = max(scan.position, newest - round(self.config.late * SECOND))
        scan.found |= newest > 0
        return blocks

    def _unsent(self, tag: str, times: Times, values: Floats, position: int) -> list[Block]:
        sent = self._sent.get(tag, times[:0])
        times, first = np.unique(times, return_index=True)
        new = ~np.isin(times, sent, assume_unique=True)
        if not new.any():
            return []
        self._sent[tag] = np.concatenate([sent[sent >= position], times[new]])
        self.context.report(tag, None)
        return [Block((tag,), times[new], values[first[new], None])]

    def _end_pass(self, scan: _Scan) -> None:
        scan.pages = None
        is_new = not any(scan.starts.values()) and (bool(scan.starts) or not self.context.since)
        if is_new and not scan.found and scan.position and not self.config.past:
            scan.position = 0  # the table ends long ago, so take what there is
            return
        for tag in scan.starts:
            if not (scan.starts[tag] or tag in self._sent or tag in self.context.problems):
                self.context.report(tag, f"the query gives no such tag{self._hint(tag)}")
        scan.due = time.monotonic() + max(self.config.poll, _REST_PER_QUERY * min(scan.busy, 10))
        if not self.live:
            self._scans.remove(scan)
        elif scan is not (first := self._scans[0]) and not first.pages:
            self._scans.remove(scan)
            first.starts = {tag: max(start, first.position) for tag, start in first.starts.items()}
            first.starts |= scan.starts
            if scan.found:
                first.position = min(first.position, scan.position)

    def _hint(self, tag: str) -> str:
        if close := get_close_matches(tag, self._other_tags, 1):
            return f"; did you mean {close[0]!r}?"
        return "" if self._other_tags else "; in long form, name its columns time, tag and value"


def _in_background(work: Callable[[], T]) -> Future[T]:
    """A query may take longer than `read` has. An executor's thread would hold up the exit."""
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="sql", daemon=True).start()
    return future
