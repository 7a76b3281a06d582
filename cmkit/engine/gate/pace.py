"""Reports samples that come far less often than `period` says."""

from cmkit.engine.alarms.episodes import Episodes
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.preprocess import Segment
from cmkit.engine.spec import AssetSpec
from cmkit.times import SECOND

SUBJECT = "sample period"
_LONE = 3
"""The tags of one sample may come a little apart, and fill this many rows."""
_ROWS = 20
"""So many lone rows in a row raise the episode, and so many without a gap clear it."""


class PaceCheck(Checkpointable):
    checkpointed = ("lone_rows", "first_time", "unbroken")

    def __init__(self, spec: AssetSpec, episodes: Episodes) -> None:
        self.spec, self.episodes = spec, episodes
        self.lone_rows = self.first_time = self.unbroken = 0

    def step(self, segment: Segment) -> None:
        times = segment.rows.times
        if segment.rows.after_gap:
            if not 0 < self.unbroken <= _LONE:
                self.lone_rows, self.first_time = 0, int(times[0])
            self.lone_rows, self.unbroken = self.lone_rows + 1, 0
            if self.lone_rows > _ROWS and SUBJECT not in self.episodes.open:
                apart = (int(times[0]) - self.first_time) / (self.lone_rows - 1) / SECOND
                evidence = self.spec.evidence(0, "period", apart, self.spec.period)
                self.episodes.start("sensor", SUBJECT, int(times[0]), evidence=(evidence,))
        if 0 <= _ROWS - self.unbroken < len(times) and SUBJECT in self.episodes.open:
            self.episodes.end(SUBJECT, int(times[_ROWS - self.unbroken]))
        self.unbroken += len(times)
