"""Each signal's rate, gaps, bad values and flat stretches, and whether it is fit to learn from."""

import hashlib
import re
from dataclasses import dataclass, field

import numpy as np

from cmkit.contracts.source import Floats, Times
from cmkit.engine.align.grid import MAX_MISSED, estimate_period
from cmkit.engine.learn.training import LEAST_ROWS
from cmkit.errors import TooLittleDataError
from cmkit.files.spelling import words
from cmkit.files.table import Table
from cmkit.times import SECOND, spell_duration

_TIMES_FOR_PERIOD = 10_000
_LABEL = r"(?:is )?(?:anomaly|labels?|class|target|fault|failure|change ?point)(?: \w+)?"


@dataclass
class Findings:
    """Of one signal. Durations are in seconds."""

    name: str
    period: float | None
    """None with values at fewer than two times."""
    count: int = 0
    moments: int = 0
    """Different times that have a value."""
    low: float = np.inf
    high: float = -np.inf
    gaps: int = 0
    longest_gap: float = 0.0
    changes: int = 0
    longest_flat: float = 0.0
    copy_of: str | None = None
    _last: tuple[int, float] | None = None
    _flat_since: int = 0
    digest: "hashlib.blake2b" = field(default_factory=hashlib.blake2b)

    def add(self, times: Times, values: Floats) -> None:
        """The next good values, in time order."""
        self.digest.update(np.column_stack([times.view(np.float64), values]).data)
        self.count += len(times)
        self.low, self.high = min(self.low, values.min()), max(self.high, values.max())
        if self._last is None:
            self._last, self._flat_since, self.moments = (times[0], values[0]), times[0], 1
        steps = np.diff(times, prepend=self._last[0]) / SECOND
        self.moments += int(np.count_nonzero(steps))
        gaps = steps > (MAX_MISSED + 1.5) * (self.period or np.inf)
        self.gaps += int(gaps.sum())
        self.longest_gap = steps[gaps].max(initial=self.longest_gap)
        changed = np.diff(values, prepend=self._last[1]) != 0
        self.changes += int(changed.sum())
        since = np.maximum.accumulate(np.where(changed | gaps, times, self._flat_since))
        self.longest_flat = max(self.longest_flat, (times - since).max() / SECOND)
        self._last, self._flat_since = (times[-1], values[-1]), since[-1]

    @property
    def problem(self) -> str | None:
        """What rules it out for learning."""
        if self.moments < LEAST_ROWS:
            return f"it has values at {self.moments} times, and learning needs {LEAST_ROWS}"
        if re.fullmatch(_LABEL, words(self.name)) and self.changes < self.count / 10:
            return "it looks like a label; leave it out with --ignore"
        return None

    def verdict(self, span: float) -> str:
        """Whether it is fit to learn from. `span` is the length of the whole recording."""
        if self.problem or not self.period:
            return f"no: {self.problem}"
        if self.low == self.high:
            return "constant: any other value will count as a fault"
        if self.copy_of:
            return f"adds nothing: it is a copy of {self.copy_of}"
        if self.moments < 16 * self.gaps:
            return "no: it has too many gaps; try a longer --period"
        usual_flat = self.period * self.count / (self.changes + 1)
        if self.changes > LEAST_ROWS and self.longest_flat > 50 * usual_flat:
            return f"doubtful: it stands still for {spell_duration(self.longest_flat)}"
        if (share := self.moments * self.period / span) < 0.5:
            return f"doubtful: it covers only {share:.0%} of the time"
        return "yes"


@dataclass
class Inspection:
    signals: list[Findings]
    start: int
    end: int

    @property
    def span(self) -> float:
        return (self.end - self.start) / SECOND


def inspect_table(table: Table) -> Inspection:
    table.sort()
    by_name = {name: Findings(name, period) for name, period in _periods(table).items()}
    for name, times, values in table.samples():
        if name in by_name:
            by_name[name].add(times, values)
    signals = list(by_name.values())
    ends = [int(times[end]) for _, times, _ in table.blocks([]) for end in (0, -1)]
    originals: dict[bytes, str] = {}
    for findings in signals:
        original = originals.setdefault(findings.digest.digest(), findings.name)
        findings.copy_of = None if original == findings.name else original
    return Inspection(signals, ends[0], ends[-1])


def _periods(table: Table) -> dict[str, float | None]:
    heads = {name: np.empty(0, np.int64) for name in table.signals}
    for name, times, _ in table.samples():
        if name in heads and (wanted := _TIMES_FOR_PERIOD - len(heads[name])):
            heads[name] = np.concatenate([heads[name], times[:wanted]])

    def period(times: Times) -> float | None:
        try:
            return estimate_period(times)
        except TooLittleDataError:
            return None

    return {name: period(head) for name, head in heads.items()}
