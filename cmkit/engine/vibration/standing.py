"""Decides from the diagnoses of an asset's waveforms which faults stand, row by row."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from cmkit.contracts.episode import Evidence
from cmkit.contracts.source import Floats, Times
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.vibration.channel import Report
from cmkit.engine.vibration.signals import fault_signals
from cmkit.settings.vibration import Layout

_TO_CONFIRM, _AMONG = 3, 5
_TO_CLEAR = 12
"""Diagnoses in a row without it. A defect's lines come and go with the load and the oil film."""
_STANDSTILL = 20.0
"""A waveform that is this many times quieter than the fault was may be of a stopped machine."""


class StandingFaults(Checkpointable):
    """A fault is known by the feature that shows it, as in `accel_bpfo`."""

    checkpointed = ("waiting", "recent", "standing", "messages")

    def __init__(self, layout: Layout | None, signals: Sequence[str]) -> None:
        self._shown_by = {key: n for key, n in fault_signals(layout).items() if n in signals}
        self.faults = {feature: fault for (_, fault), feature in self._shown_by.items()}
        self.waiting: list[list[Any]] = []
        """Reports that came ahead of their rows: time, signal, level, turning, and each finding."""
        self.recent: dict[str, list[bool]] = {}
        self.standing: dict[str, list[float]] = {}
        """The dB over the floor and the waveform's level when each was confirmed."""
        self.messages: dict[str, str] = {}

    def add(self, reports: Iterable[Report]) -> None:
        for time, signal, findings, level, turning, _ in reports:
            found = {f.fault: [max(1.0, round(f.over_floor)), f.message] for f in findings}
            self.waiting.append([time, signal, level, turning, found])

    def step(self, times: Times, running: bool) -> Floats | None:
        """times (n,) -> (n, faults): dB over the floor while each stands, else -1."""
        if not self.faults:
            return None
        heights = np.tile(self._heights(), (len(times), 1))
        due = list(takewhile(lambda report: report[0] <= times[-1], self.waiting))
        del self.waiting[: len(due)]
        for time, *report in due if running else ():
            self._count(*report)
            heights[np.searchsorted(times, time) :] = self._heights()
        return heights

    def mode(self, evidence: Iterable[Evidence]) -> str | None:
        """The first fault that was diagnosed among an episode's evidence."""
        return next((self.faults.get(e.signal) for e in evidence if e.aspect == "diagnosed"), None)

    def message(self, evidence: Evidence) -> str | None:
        """Known by its height, since a block may confirm a fault more than once."""
        key = f"{evidence.signal} {evidence.actual or 0:g}"
        return self.messages.get(key) if evidence.aspect == "diagnosed" else None

    def adopt(self, evidence: Evidence) -> None:
        """An open episode's fault stands until it is seen to be gone."""
        if evidence.aspect == "diagnosed":
            self.standing.setdefault(evidence.signal, [evidence.actual or 1.0, 0.0])

    def _heights(self) -> Floats:
        return np.array([self.standing.get(feature, [-1.0])[0] for feature in self.faults])

    def _count(
        self, signal: str, level: float, turning: bool, found: dict[str, tuple[float, str]]
    ) -> None:
        for (own, fault), feature in self._shown_by.items():
            if own != signal:
                continue
            stands = self.standing.get(feature)
            if stands and not (fault in found or turning or level * _STANDSTILL > stands[1]):
                continue
            recent = self.recent[feature] = [*self.recent.get(feature, []), fault in found]
            del recent[:-_TO_CLEAR]
            if stands and len(recent) == _TO_CLEAR and not any(recent):
                del self.standing[feature]
            elif not stands and fault in found and sum(recent[-_AMONG:]) >= _TO_CONFIRM:
                height, message = found[fault]
                self.standing[feature] = [height, level]
                self.messages.setdefault(f"{feature} {height:g}", f"{signal}: {message}")
