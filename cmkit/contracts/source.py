"""A source talks to a device in plain blocking code. The host owns threads, retries and health."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cmkit.contracts.plugin import Options, Plugin
from cmkit.times import SECOND, to_ns

Floats = NDArray[np.float64]
Times = NDArray[np.int64]


class Reading(NamedTuple):
    """One value. Give None for a value of bad quality."""

    tag: str
    time: datetime
    value: float | None


class Block(NamedTuple):
    """Many rows at once: the fast way, for files, busy brokers and waveforms.

    times: (n,) nanoseconds since 1970 UTC. values: (n, len(tags)); NaN where a value is absent or
    of bad quality.
    """

    tags: tuple[str, ...]
    times: Times
    values: Floats

    @classmethod
    def waveform(cls, tag: str, start: datetime, rate: float, samples: ArrayLike) -> Self:
        """samples: (n,), taken `rate` times a second from `start` on."""
        values = np.asarray(samples, dtype=np.float64).reshape(-1, 1)
        offsets = np.rint(np.arange(len(values)) * (SECOND / rate)).astype(np.int64)
        return cls((tag,), to_ns(start) + offsets, values)

    def columns(self, tags: Sequence[str]) -> Floats:
        """(n, len(tags)), with NaN for a tag that it lacks."""
        if tuple(tags) == self.tags:
            return self.values
        padded = np.column_stack([self.values, np.full(len(self.times), np.nan)])
        return padded[:, [self.tags.index(tag) if tag in self.tags else -1 for tag in tags]]


class Receipt(NamedTuple):
    """Asks the host to call `confirm` once everything handed over before it is safely stored.

    The call comes on the source's own thread, between reads, and never after `close`. Set `urgent`
    when the device sends nothing more until then: the host then commits at once.
    """

    confirm: Callable[[], object]
    urgent: bool = False


class Tag(NamedTuple):
    """One line of `cmkit browse`."""

    tag: str
    name: str = ""
    unit: str = ""
    value: float | None = None


class EndOfData(Exception):
    """Raised by `read` when a finite source, such as a file, has no more."""


@dataclass
class SourceContext:
    """What the host tells a source, and where the source reports trouble that it survives."""

    name: str = "source"
    tags: Mapping[str, float | None] = field(default_factory=dict)
    """The wanted tags, each with its asset's period in seconds if known. Empty means all."""
    assets: Sequence[tuple[str, ...]] = ()
    """The wanted tags again, grouped by asset."""
    folder: Path | None = None
    """A folder of the source's own that outlives restarts. It may not exist yet."""
    since: datetime | None = None
    """The host has all data up to here. A source that can deliver again starts at this time."""
    since_of: Mapping[str, datetime | None] = field(default_factory=dict)
    """The same for each tag, as it stood at the start. None for the tags of a new asset."""
    until: datetime | None = None
    """Set when only the past is wanted, for an asset's `history`. The source may end there."""
    history: float = 0.0
    """While `since` is None: the seconds of past data that the assets would like to learn from."""
    probing: bool = False
    """True under `check` and `browse`: leave alone whatever a running daemon relies on."""
    units: dict[str, str] = field(default_factory=dict)
    """Filled by the source where the device knows a tag's unit."""
    counts: Counter[str] = field(default_factory=Counter)
    problems: dict[str, str] = field(default_factory=dict)

    def count(self, reason: str, how_many: int = 1) -> None:
        """Count rejected input. `reason` becomes a metric label, so keep to a few fixed words."""
        self.counts[reason] += how_many

    def report(self, subject: str, problem: str | None) -> None:
        """Show a standing problem, such as a missing tag, in the status. None withdraws it."""
        if problem is None:
            self.problems.pop(subject, None)
        elif self.problems.get(subject) != problem:
            self.problems[subject] = problem
            logging.getLogger("cmkit.source").warning("%s: %s: %s", self.name, subject, problem)


class Source(Plugin, ABC):
    """On any error the host calls `close`, waits, and calls `open` again on the same object."""

    live: bool = True
    """False for recordings: their times are not checked against the clock, silence is no fault,
    and an error ends the source instead of being retried."""

    fixed_tags: bool = False
    """True when every block has the same tags, as a file has: an asset may then take them all."""

    def __init__(self, config: Options | None = None, context: SourceContext | None = None) -> None:
        super().__init__(config)
        self.context = context or SourceContext()

    def open(self) -> None:
        """Connect, or raise with the cause."""

    @abstractmethod
    def read(self, timeout: float) -> Iterable[Reading | Block | Receipt]:
        """Return what is new, within about `timeout` seconds. Raise if the link is down."""

    def close(self) -> None:
        """Let go of everything. Also called after a failed `open`."""

    def browse(self) -> Iterable[Tag]:
        """List the device's tags, after `open`. Without it, `cmkit browse` listens for a while."""
        raise NotImplementedError
