"""Settles on a fault name for an episode, from the names that its windows got."""

from dataclasses import dataclass, field

import numpy as np

from cmkit.contracts.episode import UNKNOWN, Candidate
from cmkit.engine.detect.scorer import ScoredWindows, WindowScorer

_BETWEEN = "\n"
"""Parts the modes in a key. No name holds it."""


@dataclass
class Naming:
    age: int = 0
    """Rows from the start of the alarm to the start of the current block."""
    votes: dict[str, int] = field(default_factory=dict)
    candidates: dict[str, list[Candidate]] = field(default_factory=dict)
    leader: str = UNKNOWN
    """The key with the most votes: a mode, the modes that fit alike, or "unknown"."""

    @property
    def modes(self) -> list[str]:
        """Those that the episode looks like."""
        return [] if self.leader == UNKNOWN else self.leader.split(_BETWEEN)

    @property
    def mode(self) -> str:
        return _single(self.leader)

    def name(self, scorer: WindowScorer, scored: ScoredWindows, first: int, last: int) -> list[str]:
        """Name the windows from `first` up to `last`, and count their votes."""
        library = scorer.model.modes
        if not library.names or first == last:
            return [UNKNOWN] * (last - first)
        series = scorer.standardised(scored.series)
        ends = scored.offset + scored.ends[first:last] + 1
        onset = scored.offset + 1 - self.age - library.lead
        onset = max(onset, len(series) - scorer.recent.run_rows)
        if scored.offset < library.span - 1:  # the history is short, as after a new mode
            onset = max(onset, 0)
        fitting = library.fitting(series, ends, np.full(len(ends), onset))
        keys = [_BETWEEN.join(sorted(modes)) or UNKNOWN for modes in fitting]

        for index in np.flatnonzero(scored.score[first:last] > scorer.model.limit):
            key, end = keys[index], ends[index]
            self.votes[key] = votes = self.votes.get(key, 0) + 1
            if votes.bit_count() == 1:  # ranking is costly, so it is renewed ever more rarely
                self.candidates[key] = library.rank(series[max(onset, 0) : end])
            if self._weight(key) > self._weight(self.leader):
                self.leader = key
        return list(map(_single, keys))

    def _weight(self, name: str) -> float:
        # The first windows are partly healthy and fit no mode, so "unknown" counts half.
        return self.votes.get(name, 0) / (2 if name == UNKNOWN else 1)


def _single(key: str) -> str:
    return UNKNOWN if _BETWEEN in key else key
