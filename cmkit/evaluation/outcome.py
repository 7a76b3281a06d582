"""What a person would have seen of one run of the pipeline. Times are nanoseconds."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from cmkit.batch.replay import Replay
from cmkit.contracts.episode import AssetState, Episode
from cmkit.contracts.source import Times
from cmkit.engine.results import Update
from cmkit.evaluation.truth import END, Span
from cmkit.times import SECOND, to_ns

ANNOUNCED = ("raised", "escalated")
"""The changes of an episode that call for a person."""


class Announcement(NamedTuple):
    time: int
    signals: frozenset[str] = frozenset()
    """Those that its sentence blamed at that time."""


class Alarm(NamedTuple):
    """An episode of any kind."""

    span: Span
    announcements: Sequence[Announcement]
    """When it was raised, and each time that it was escalated."""
    signals: frozenset[str] = frozenset()
    """Those that its sentence blamed in the end."""


class Outcome(NamedTuple):
    states: Sequence[tuple[int, AssetState]]
    """Each change of state."""
    alarms: Sequence[Alarm]
    judged: Sequence[Span] = ((0, END),)
    """In order: the times for which there was a verdict."""


def outcome_of(updates: Iterable[Update]) -> Outcome:
    states: list[tuple[int, AssetState]] = []
    alarms: dict[tuple[str, str, datetime], Alarm] = {}
    for update in updates:
        states += update.states
        for change in update.changes:
            episode = change.episode
            key = (episode.kind, episode.subject, episode.started_at)
            said = list(alarms[key].announcements) if key in alarms else []
            if change.type in ANNOUNCED or not said:
                said.append(Announcement(change.time, _blamed(episode)))
            # An episode's end is the first moment without it.
            last = to_ns(episode.ended_at) - 1 if episode.ended_at else END
            if episode.kind == "trend":  # it is news, but puts no row in alarm
                last = said[0].time
            alarms[key] = Alarm((said[0].time, last), said, _blamed(episode))
    return Outcome(states, list(alarms.values()))


def play(replay: Replay) -> Outcome:
    """Run a replay to its end."""
    judged: list[Span] = []

    def updates() -> Iterable[Update]:
        for update in replay:
            if model := replay.runner.model:
                period = round(replay.runner.spec.period * SECOND)
                judged.extend(_covered(update.verdicts.times, period, model.cadence.stride))
            yield update

    return outcome_of(updates())._replace(judged=judged)


def _blamed(episode: Episode) -> frozenset[str]:
    return frozenset(evidence.signal for evidence in episode.chief_evidence)


def _covered(verdicts: Times, period: int, stride: int) -> list[Span]:
    """A verdict holds until the next is due, and for samples that came up to half a step early."""
    if not len(verdicts):
        return []
    firsts, lasts = verdicts - period // 2, verdicts + stride * period - 1
    apart = firsts[1:] > lasts[:-1]
    return list(zip(firsts[np.r_[True, apart]], lasts[np.r_[apart, True]], strict=True))


class RunningTime:
    """A clock that advances only while the machine is watched: not in learning, stops or gaps."""

    def __init__(self, states: Sequence[tuple[int, AssetState]], start: int, end: int) -> None:
        self._changes = np.clip([start, *(time for time, _ in states), end], start, end)
        lengths, shown = np.diff(self._changes), np.array(["", *(state for _, state in states)])
        self._watching = np.isin(shown, ("normal", "alarm"))
        self._before = np.cumsum(np.r_[0, lengths * self._watching])
        self.total = int(self._before[-1])
        self.in_alarm = int(lengths[shown == "alarm"].sum())

    def at(self, times: Times) -> Times:
        """How much running time had passed at each of these times."""
        times = np.clip(times, self._changes[0], self._changes[-1])
        part = np.searchsorted(self._changes[:-1], times, "right") - 1
        passed: Times = self._before[part] + (times - self._changes[part]) * self._watching[part]
        return passed

    def when(self, passed: int) -> int:
        """The time at which this much running time had passed."""
        part = np.searchsorted(self._before[:-1], passed, "right") - 1
        return int(self._changes[part] + passed - self._before[part])
