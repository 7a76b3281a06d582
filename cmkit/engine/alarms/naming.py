"""Settles on a fault name for an episode, from the names that its windows got."""

from dataclasses import dataclass, field

import numpy as np

from cmkit.contracts.episode import UNKNOWN, Candidate
from cmkit.engine.detect.scorer import ScoredWindows, WindowScorer


@dataclass
class Naming:
    age: int = 0
    """Rows from the start of the alarm to the start of the current block."""
    votes: dict[str, int] = field(default_factory=dict)
    candidates: dict[str, list[Candidate]] = field(default_factory=dict)
    leader: str = UNKNOWN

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
        starts = np.maximum(ends - library.span, max(onset, 0))
        holes = np.concatenate([[0], np.cumsum(np.isnan(series).any(axis=1))])
        whole = holes[ends] == holes[starts]
        onsets = np.full(np.count_nonzero(whole), onset)
        found = iter(
            library.name(np.nan_to_num(series), ends[whole], onsets) if len(onsets) else ()
        )
        names = [next(found) if usable else UNKNOWN for usable in whole]

        for index in np.flatnonzero(whole & (scored.score[first:last] > scorer.model.limit)):
            name = names[index]
            self.votes[name] = votes = self.votes.get(name, 0) + 1
            if votes.bit_count() == 1:  # ranking is costly, so it is renewed ever more rarely
                self.candidates[name] = library.rank(series[starts[index] : ends[index]])[:3]
            if self._weight(name) > self._weight(self.leader):
                self.leader = name
        return names

    def _weight(self, name: str) -> float:
        # The first windows are partly healthy and fit no mode, so "unknown" counts half.
        return self.votes.get(name, 0) / (2 if name == UNKNOWN else 1)
