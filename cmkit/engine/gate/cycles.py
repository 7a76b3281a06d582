"""Watches the rhythm of an on/off signal: short cycling, a changed duty, and never stopping."""

from typing import Any

import numpy as np

from cmkit.contracts.episode import UNKNOWN, Aspect, Evidence
from cmkit.engine.alarms.episodes import Episodes
from cmkit.engine.alarms.explain import sentence
from cmkit.engine.align.grid import Rows
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.gate.on_off import CYCLES_JUDGED
from cmkit.engine.learn.model import Model
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import stretches
from cmkit.engine.traits import Cycles

SUBJECT = "on/off cycle"
_CYCLES_TO_CLEAR = 3


class CycleWatch(Checkpointable):
    """A cycle is a time off and the time on after it. A long stop alone is never a fault."""

    checkpointed = ("on", "lasted", "whole", "last_off", "latest", "normal_for")

    def __init__(self, spec: AssetSpec, episodes: Episodes) -> None:
        self.spec, self.episodes = spec, episodes
        self._cycles: Cycles | None = None
        self._model = ""
        self._forget()

    def follow(self, model: Model) -> None:
        cycles = model.about.traits.cycles
        cycles = cycles if cycles and cycles.signal in self.spec.signals else None
        if cycles != self._cycles:
            self._forget()
        self._cycles, self._model = cycles, model.id

    def _forget(self) -> None:
        self.on, self.lasted = False, 0
        self.whole = False
        """Whether the present time on or off was seen from its beginning."""
        self.last_off = 0
        self.latest = np.empty((0, 2))
        """Seconds off and on of the latest cycles."""
        self.normal_for = 0

    def step(self, rows: Rows) -> None:
        if not (cycles := self._cycles):
            if self._model and SUBJECT in self.episodes.open:
                self.episodes.end(SUBJECT, int(rows.times[0]), "removed")
            return
        level = rows.values[:, self.spec.signals.index(cycles.signal)]
        if rows.after_gap:
            self.whole, self.last_off, self.lasted = False, 0, self.lasted * self.on
        longest = int((cycles.longest_on or 0) / self.spec.period)
        codes = np.where(np.isnan(level), -1, level > cycles.threshold)
        for start, stop in stretches(codes):
            if codes[start] < 0:
                self.whole, self.last_off = False, 0
                continue
            if codes[start] != self.on:
                self._switch(cycles, int(rows.times[start]), bool(self.lasted))
            if self.on and cycles.longest_on and 0 <= longest - self.lasted < stop - start:
                time = int(rows.times[start + longest - self.lasted])
                self._report(cycles, time, "on-time", cycles.longest_on, cycles.usual_on)
            self.lasted += stop - start

    def _switch(self, cycles: Cycles, time: int, seen: bool) -> None:
        if self.on and self.whole and self.last_off:
            cycle = np.array([self.last_off, self.lasted]) * self.spec.period
            self.latest = np.vstack([self.latest, cycle])[-CYCLES_JUDGED:]
            self._judge(cycles, time)
        self.last_off = self.lasted if self.whole and not self.on else 0
        self.on, self.lasted, self.whole = not self.on, 0, seen

    def _judge(self, cycles: Cycles, time: int) -> None:
        off, on = self.latest.T
        length, ratio = float(np.median(off + on)), float(np.median(on / off))
        usual = cycles.usual_on + cycles.usual_off
        enough = len(on) == CYCLES_JUDGED
        if enough and length < cycles.shortest_cycle:
            self._report(cycles, time, "cycle", length, usual)
        elif enough and cycles.ratio and not cycles.ratio[0] <= ratio <= cycles.ratio[1]:
            self._report(cycles, time, "duty", ratio / (1 + ratio), cycles.usual_on / usual)
        elif on[-1] <= (cycles.longest_on or np.inf):
            self.normal_for += 1
            if self.normal_for >= _CYCLES_TO_CLEAR and SUBJECT in self.episodes.open:
                self.episodes.end(SUBJECT, time)

    def _report(
        self, cycles: Cycles, time: int, aspect: Aspect, actual: float, expected: float
    ) -> None:
        self.normal_for = 0
        evidence = self.spec.evidence(
            self.spec.signals.index(cycles.signal), aspect, actual, expected
        )
        if not (episode := self.episodes.open.get(SUBJECT)):
            facts: dict[str, Any] = {"evidence": (evidence,), "mode": UNKNOWN, "model": self._model}
            self.episodes.start("machine", SUBJECT, time, **facts)
        elif _size(evidence) > 1.1 * _size(episode.evidence[0]):
            message = sentence(self.episodes.asset, [evidence])
            self.episodes.revise(SUBJECT, "updated", time, evidence=(evidence,), message=message)


def _size(evidence: Evidence) -> float:
    """The factor between what is and what is usual."""
    ratio = (evidence.actual or 1.0) / (evidence.expected or 1.0)
    return max(ratio, 1 / ratio)
