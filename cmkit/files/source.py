"""What sources that play a recording share."""

from collections.abc import Iterable, Iterator

import numpy as np

from cmkit.contracts.source import Block, EndOfData, Source, Tag
from cmkit.errors import CmkitError, suggestion
from cmkit.files.table import Table
from cmkit.times import to_ns


class TableSource(Source):
    """A subclass opens a table and hands it to `play`."""

    live = False
    fixed_tags = True

    def play(self, table: Table) -> None:
        """Start at `context.since`, with the tags that the assets want."""
        self.table = table
        self.context.units.update(table.units)
        self.context.report("file", "; ".join(table.warnings) or None)
        known = table.names
        for tag in self.context.tags:
            problem = None if tag in known else f"not in the file{suggestion(tag, known)}"
            if problem and not (self.live or self.context.probing or self.context.until):
                raise CmkitError(f"{tag!r} is {problem}")
            self.context.report(tag, problem)
        tags = [tag for tag in self.context.tags or table.signals if tag in known]
        self._blocks = self._since_start(table.blocks(tags))

    def read(self, timeout: float) -> Iterable[Block]:
        for block in self._blocks:
            return [block]
        raise EndOfData

    def browse(self) -> Iterable[Tag]:
        latest = np.full(len(self.table.signals), np.nan)
        for _, _, values in self.table.blocks():
            rows = len(values) - 1 - np.argmax(~np.isnan(values[::-1]), axis=0)
            last = values[rows, np.arange(len(latest))]
            latest = np.where(np.isnan(last), latest, last)
        pairs = zip(self.table.signals, latest.tolist(), strict=True)
        return [Tag(name, name, self.table.units.get(name, ""), value) for name, value in pairs]

    def _since_start(self, blocks: Iterator[Block]) -> Iterator[Block]:
        start = to_ns(self.context.since) if self.context.since else None
        for tags, times, values in blocks:
            new = slice(None) if start is None else times >= start
            if len(times[new]):
                yield Block(tags, times[new], values[new])
