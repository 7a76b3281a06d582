"""Estimates the period from the start of the data, alike for a scan and for the daemon."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats, Times
from cmkit.engine.align.grid import estimate_period
from cmkit.times import SECOND

HEAD_ROWS = 32768


class Head(NamedTuple):
    """The first rows of an asset, but none from beyond the time that is learned."""

    times: Times
    values: Floats
    complete: bool
    """Whether later rows would leave it as it is."""

    @classmethod
    def of(
        cls, blocks: Iterable[tuple[Times, Floats]], seconds: float | None, rows: int | None = None
    ) -> "Head":
        rows, parts, count = min(rows or HEAD_ROWS, HEAD_ROWS), [], 0
        for block in blocks:
            parts.append(block)
            if (count := count + len(block[0])) >= rows:
                break
        times, values = (np.concatenate(part)[:rows] for part in zip(*parts, strict=True))
        beyond = times - times[0] > (seconds or np.inf) * SECOND
        ends = np.flatnonzero(beyond[1:] & beyond[:-1])  # a single row may have a wrong time
        end = max(int(ends[0]), 2) if len(ends) else len(times)
        return cls(times[:end], values[:end], bool(len(ends)) or count >= rows)

    @property
    def period(self) -> float:
        return estimate_period(self.times, self.values)
