"""Compares what was raised with what was wrong. Times are nanoseconds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from statistics import median
from typing import NamedTuple

import numpy as np

from cmkit.contracts.episode import AssetState
from cmkit.contracts.source import Times
from cmkit.engine.streaks import Flags
from cmkit.evaluation.truth import Span
from cmkit.times import SECOND

MONTH = 30 * 86400
END = 2**63 - 1


class Conduct(NamedTuple):
    """What a detector did on one recording."""

    states: Sequence[tuple[int, AssetState]]
    """Each change of state."""
    episodes: Sequence[Span]
    """Of every kind, each with its first and last moment."""


@dataclass(frozen=True)
class Grade:
    """Counts for one detector. Add two to pool their recordings."""

    faults: int = 0
    delays: tuple[float, ...] = ()
    """For each caught fault, seconds from its start to the alarm; negative for an early one."""
    false_episodes: int = 0
    running_seconds: float = 0.0
    faulty_rows: int = 0
    found_rows: int = 0
    healthy_rows: int = 0
    false_rows: int = 0
    blind_rows: int = 0
    """Rows that could not be judged. They are also counted as faulty or healthy."""

    def __add__(self, other: "Grade") -> "Grade":
        return Grade(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    @property
    def caught(self) -> int:
        return len(self.delays)

    @property
    def median_delay(self) -> float | None:
        return median(self.delays) if self.delays else None

    @property
    def false_per_month(self) -> float | None:
        return _share(self.false_episodes * MONTH, self.running_seconds)

    @property
    def found_rate(self) -> float | None:
        return _share(self.found_rows, self.faulty_rows)

    @property
    def false_rate(self) -> float | None:
        return _share(self.false_rows, self.healthy_rows)

    @property
    def blind_rate(self) -> float | None:
        return _share(self.blind_rows, self.faulty_rows + self.healthy_rows)

    @property
    def f1(self) -> float | None:
        if not self.faulty_rows:
            return None
        return 2 * self.found_rows / (self.found_rows + self.false_rows + self.faulty_rows)

    def as_dict(self) -> dict[str, object]:
        derived = [name for name, value in vars(Grade).items() if isinstance(value, property)]
        return {name: getattr(self, name) for name in (*vars(self), *derived)}


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


@dataclass(frozen=True)
class Exam:
    """One recording's known faults, and the part of it that is graded."""

    faults: Sequence[Span]
    """In order of their starts."""
    start: int
    end: int
    period: float
    early: int = 0
    """An alarm this long before a fault is a warning of it."""

    def grade(self, conduct: Conduct, row_times: Iterable[Times]) -> Grade:
        faults = [
            (first, last)
            for first, last in self.faults
            if last >= self.start and first - self.early <= self.end
        ]
        widened = [(first - self.early, last) for first, last in faults]
        # A plain limit or a dead sensor can open an episode while the model is still learning.
        episodes = sorted((max(a, self.start), b) for a, b in conduct.episodes if b >= self.start)
        starts, reach = _edges(episodes)
        delays = []
        for (first, _), (opens, closes) in zip(faults, widened, strict=True):
            earliest = int(np.searchsorted(reach, opens))
            if earliest < len(starts) and starts[earliest] <= closes:
                seen = max(int(starts[earliest]), opens)
                delays.append((seen - max(first, self.start)) / SECOND)
        return Grade(
            faults=len(faults),
            delays=tuple(delays),
            false_episodes=int(np.count_nonzero(~_within(starts, widened))),
            running_seconds=self._running_seconds(conduct),
            **self._count_rows(conduct, row_times, faults, widened),
        )

    def _running_seconds(self, conduct: Conduct) -> float:
        """Time spent watching: neither stopped, nor in a gap."""
        changes = [*(time for time, _ in conduct.states), self.end + round(self.period * SECOND)]
        lengths = np.diff(np.maximum(changes, self.start))
        watching = [state in ("normal", "alarm") for _, state in conduct.states]
        return float(lengths[watching].sum()) / SECOND

    def _count_rows(
        self,
        conduct: Conduct,
        row_times: Iterable[Times],
        faults: Sequence[Span],
        widened: Sequence[Span],
    ) -> Counter[str]:
        changes = np.array([time for time, _ in conduct.states], np.int64)
        states = np.array(["no-data", *(state for _, state in conduct.states)])
        counts: Counter[str] = Counter()
        for times in row_times:
            times = times[times >= self.start]
            state = states[np.searchsorted(changes, times, "right")]
            running, alarm = state != "stopped", state == "alarm"
            faulty, healthy = running & _within(times, faults), running & ~_within(times, widened)
            kinds = {
                "faulty_rows": faulty,
                "found_rows": faulty & alarm,
                "healthy_rows": healthy,
                "false_rows": healthy & alarm,
                "blind_rows": (faulty | healthy) & (state == "no-data"),
            }
            counts.update({name: int(rows.sum()) for name, rows in kinds.items()})
        return counts


def _edges(spans: Sequence[Span]) -> tuple[Times, Times]:
    """Sorted spans -> their starts, and the latest end of each and all before it."""
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    return starts, np.maximum.accumulate(ends)


def _within(times: Times, spans: Sequence[Span]) -> Flags:
    starts, reach = _edges(spans)
    return times <= np.append(-END, reach)[np.searchsorted(starts, times, "right")]
