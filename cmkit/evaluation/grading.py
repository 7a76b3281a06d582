"""Compares what was raised with what was wrong. Times are nanoseconds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from statistics import median
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Times
from cmkit.engine.streaks import Counts, Flags
from cmkit.evaluation.chance import catches_by_chance
from cmkit.evaluation.outcome import Alarm, Outcome, RunningTime
from cmkit.evaluation.truth import END, KnownFault, Signals, Span
from cmkit.times import SECOND

MONTH = 30 * 86400


@dataclass(frozen=True)
class Grade:
    """Counts for one detector. Add two to pool their recordings."""

    faults: int = 0
    delays: tuple[float, ...] = ()
    """For each caught fault, seconds from its start to the alarm; negative for an early one."""
    already_in_alarm: int = 0
    """Faults that were not caught, but came under an episode that had begun before."""
    chance: tuple[float, ...] = (1.0,)
    """How likely the same alarms, shifted in time, are to catch 0, 1, 2... of the faults."""
    false_episodes: int = 0
    running_seconds: float = 0.0
    alarm_seconds: float = 0.0
    running_rows: int = 0
    faulty_rows: int = 0
    found_rows: int = 0
    healthy_rows: int = 0
    false_rows: int = 0
    blind_rows: int = 0
    """Rows without a verdict, in alarm or not."""

    def __add__(self, other: "Grade") -> "Grade":
        sums = {f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)}
        sums["chance"] = tuple(np.convolve(self.chance, other.chance).tolist())
        return Grade(**sums)

    @property
    def caught(self) -> int:
        return len(self.delays)

    @property
    def caught_by_chance(self) -> float:
        """The mean over all shifts."""
        return sum(count * share for count, share in enumerate(self.chance))

    @property
    def p_value(self) -> float:
        """The share of shifts that catch at least as many."""
        return min(1.0, float(sum(self.chance[self.caught :])))

    @property
    def alarm_rate(self) -> float | None:
        return _share(self.alarm_seconds, self.running_seconds)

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
        return _share(self.blind_rows, self.running_rows)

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
class Grader:
    """One recording's known faults, and the part of it that is graded."""

    known: Sequence[KnownFault]
    """In order of their starts."""
    start: int
    end: int
    """The time of the last row."""
    period: float
    early: int = 0
    """An alarm this long before a fault is a warning of it."""

    @cached_property
    def faults(self) -> list[KnownFault]:
        return [f for f in self.known if f.last >= self.start and f.first - self.early <= self.end]

    def running_time(self, outcome: Outcome) -> RunningTime:
        return RunningTime(outcome.states, self.start, self.end + round(self.period * SECOND))

    def grade(self, outcome: Outcome, row_times: Iterable[Times]) -> Grade:
        clock = self.running_time(outcome)
        # A plain limit or a dead sensor can open an episode while the model is still learning.
        alarms = sorted(
            (a for a in outcome.alarms if a.span[1] >= self.start), key=lambda a: a.span
        )
        fitting = {s: _Fitting.of(alarms, s, self.start) for s in {f.signals for f in self.faults}}
        delays, shifted, standing = [], [], 0
        explained = np.zeros(len(alarms), np.bool_)
        for fault in self.faults:
            opens, (times, owners, spans) = fault.first - self.early, fitting[fault.signals]
            first, stop = np.searchsorted(times, [opens, fault.last + 1])
            if first < stop:
                delays.append((int(times[first]) - max(fault.first, self.start)) / SECOND)
            else:
                standing += bool(_within(np.array([opens]), spans)[0])
            explained[owners[first:stop]] = True
            begins, ends = clock.at(np.array([opens, fault.last + 1])).tolist()
            shifted.append((begins, ends, clock.at(times)))
        return Grade(
            faults=len(self.faults),
            delays=tuple(delays),
            already_in_alarm=standing,
            chance=catches_by_chance(shifted, clock.total),
            false_episodes=int(np.count_nonzero(~explained)),
            running_seconds=clock.total / SECOND,
            alarm_seconds=clock.in_alarm / SECOND,
            **self._count_rows(outcome, row_times, fitting),
        )

    def _count_rows(
        self, outcome: Outcome, row_times: Iterable[Times], fitting: dict[Signals, "_Fitting"]
    ) -> Counter[str]:
        changes = np.array([time for time, _ in outcome.states], np.int64)
        states = np.array(["no-data", *(state for _, state in outcome.states)])
        widened = [(fault.first - self.early, fault.last) for fault in self.faults]
        spans = {s: [(f.first, f.last) for f in self.faults if f.signals == s] for s in fitting}
        counts: Counter[str] = Counter()
        for times in row_times:
            times = times[times >= self.start]
            state = states[np.searchsorted(changes, times, "right")]
            running, alarm = state != "stopped", state == "alarm"
            blind = (state == "no-data") | ~_within(times, outcome.judged)
            faulty, blamed = np.zeros((2, len(times)), np.bool_)
            for signals, own in spans.items():
                during = running & _within(times, own)
                faulty |= during
                blamed |= during & _within(times, fitting[signals].spans)
            healthy = running & ~_within(times, widened)
            kinds = {
                "running_rows": running,
                "faulty_rows": faulty,
                "found_rows": blamed & alarm & ~blind,
                "healthy_rows": healthy,
                "false_rows": healthy & alarm,
                "blind_rows": running & blind,
            }
            counts.update({name: int(rows.sum()) for name, rows in kinds.items()})
        return counts


class _Fitting(NamedTuple):
    """The announcements that blame one of a fault's signals, in time order."""

    times: Times
    owners: Counts
    """The alarm that each belongs to."""
    spans: list[Span]
    """From each to the end of its alarm."""

    @classmethod
    def of(cls, alarms: Sequence[Alarm], signals: Signals, start: int) -> "_Fitting":
        found = sorted(
            (max(said.time, start), owner)
            for owner, alarm in enumerate(alarms)
            for said in alarm.announcements
            if not signals or signals & said.signals
        )
        times, owners = np.array(found, np.int64).reshape(-1, 2).T
        return cls(times, owners, [(time, alarms[owner].span[1]) for time, owner in found])


def _edges(spans: Sequence[Span]) -> tuple[Times, Times]:
    """Sorted spans -> their starts, and the latest end of each and all before it."""
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    return starts, np.maximum.accumulate(ends)


def _within(times: Times, spans: Sequence[Span]) -> Flags:
    starts, reach = _edges(spans)
    return times <= np.append(-END, reach)[np.searchsorted(starts, times, "right")]
