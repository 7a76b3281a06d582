"""Turns scores and plain limits into machine episodes: one fault, one episode."""

from typing import Any, NamedTuple

import numpy as np

from cmkit.contracts.episode import UNKNOWN, Evidence
from cmkit.contracts.source import Floats
from cmkit.engine.alarms.episodes import ChangeType, Episodes
from cmkit.engine.alarms.explain import sentence
from cmkit.engine.alarms.naming import Naming
from cmkit.engine.align.grid import Rows
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.detect.scorer import ScoredWindows, WindowScorer
from cmkit.engine.gate.run_state import Gate, RunDown
from cmkit.engine.learn.model import Model
from cmkit.engine.signals import SignalSettings
from cmkit.engine.streaks import Counts, Flags, Latch, fill_forward, stretches
from cmkit.settings.asset import Settings

MACHINE = ""
"""The subject of a machine episode."""
LIMIT_ON_ROWS, LIMIT_OFF_ROWS, LIMIT_DEADBAND = 3, 10, 0.02


class Alarmed(NamedTuple):
    active: Flags
    """(n,), for the block's rows."""
    modes: list[str]
    """For its windows; "" outside an alarm."""


class Alarm(Checkpointable):
    checkpointed = ("by_score", "by_limit", "blamed", "naming", "announced", "run_down")

    def __init__(
        self, layout: SignalSettings, settings: Settings, period: float, episodes: Episodes
    ) -> None:
        self.layout, self.settings, self.period, self.episodes = layout, settings, period, episodes
        self.by_score, self.by_limit = Latch(1), Latch(len(layout.signals))
        self.blamed = 0
        """The signal most to blame in the latest abnormal window."""
        self.run_down = RunDown(Gate(settings.running, layout.signals), period)
        self.naming = Naming()
        self.announced: list[str] = []
        bounds = np.nan_to_num([layout.low, layout.high], posinf=0, neginf=0)
        band = np.minimum(LIMIT_DEADBAND * np.abs(bounds), (layout.high - layout.low) / 10)
        self._clear_above, self._clear_below = layout.low + band[0], layout.high - band[1]

    def step(
        self, rows: Rows, judge: WindowScorer | None, judged: ScoredWindows | None
    ) -> Alarmed | None:
        """None when no row is in alarm."""
        was_scoring, was_beyond = self.by_score.active[0], self.by_limit.active
        stopping = self.run_down.step(rows.values)
        beyond = self._limits(rows.values, stopping)
        scoring = self._scores(judge, judged, stopping) if judge and judged else None
        if beyond is None and scoring is None and MACHINE not in self.episodes.open:
            return None

        active = np.full(len(rows.times), was_scoring)
        if judged and scoring is not None:
            active = np.append(was_scoring, scoring)[
                np.searchsorted(judged.ends, np.arange(len(active)), "right")
            ]
        crossings = np.empty((0, 2), np.int64)
        if beyond is not None:
            active |= beyond.any(axis=1)
            crossings = np.argwhere(beyond & ~np.vstack([was_beyond, beyond[:-1]]))

        modes = [""] * (len(judged.ends) if judged else 0)
        for start, stop in stretches(active):
            if not active[start]:
                if MACHINE in self.episodes.open:
                    self.episodes.end(MACHINE, int(rows.times[start]))
                continue
            # The first row goes alone, so that the raised episode holds nothing from later ones.
            raising = MACHINE not in self.episodes.open
            if raising:
                self.naming.begin(start)
                self.announced = []
            for begin, end in ((start, start + raising), (start + raising, stop)):
                if begin < end:
                    crossed = crossings[(crossings[:, 0] >= begin) & (crossings[:, 0] < end)]
                    limits = [self._crossing(rows.values[row, j], j) for row, j in crossed]
                    self._follow(rows, begin, end, limits, judge, judged, modes)
        self.naming.age += len(active)
        return Alarmed(active, modes)

    def pause(self) -> None:
        """The machine has stopped. What was about to raise an alarm starts over."""
        self.by_score.bad_for[:] = self.by_limit.bad_for[:] = self.run_down.lasted = 0

    def rows_to_raise(self, model: Model | None) -> int:
        """The fewest further rows after which an alarm can rise; a limit's delay at most."""
        rows = self.by_limit.rows_to_raise(self._steps(self.settings.on_delay, 1, LIMIT_ON_ROWS))
        if not model:
            return rows
        on = self._steps(self.settings.on_delay, model.shape.stride, model.delays.on)
        return min(rows, self.by_score.rows_to_raise(on))

    def _steps(self, seconds: float | None, stride: int, default: int) -> int:
        return default if seconds is None else 1 + round(seconds / self.period / stride)

    def _delays(
        self, stride: int, on: int, off: int, stopping: Flags | None
    ) -> tuple[int | Counts, int]:
        """In steps of `stride` rows: the user's delays, or else these."""
        on = self._steps(self.settings.on_delay, stride, on)
        off = self._steps(self.settings.off_delay, stride, off)
        if stopping is None:
            return on, off
        running_down = max(on, self._steps(self.run_down.seconds, stride, on))
        return np.where(stopping[:, None], running_down, on), off

    def _limits(self, values: Floats, stopping: Flags | None) -> Flags | None:
        if not self.layout.has_limits:
            return None
        bad = (values > self.layout.high) | (values < self.layout.low)
        if self.by_limit.idle and not bad.any():
            return None
        good = (values <= self._clear_below) & (values >= self._clear_above)
        return self.by_limit.step(
            bad, good, *self._delays(1, LIMIT_ON_ROWS, LIMIT_OFF_ROWS, stopping)
        )

    def _scores(
        self, judge: WindowScorer, judged: ScoredWindows, stopping: Flags | None
    ) -> Flags | None:
        model = judge.model
        bad = judged.score > model.limit
        if self.by_score.idle and not bad.any():
            return None
        on, off, hysteresis = model.delays
        good = judged.score <= hysteresis * model.limit
        blamed = fill_forward(judged.blame.argmax(axis=1), bad, self.blamed)
        self.blamed = int(blamed[-1])
        if judged.left_out is not None:
            # Losing the sensor that showed the fault is no recovery.
            good &= ~judged.left_out[np.arange(len(good)), blamed]
        stopping = None if stopping is None else stopping[judged.ends]
        delays = self._delays(model.shape.stride, on, off, stopping)
        return self.by_score.step(bad[:, None], good[:, None], *delays)[:, 0]

    def _crossing(self, value: float, column: int) -> Evidence:
        high, low = self.layout.high[column], self.layout.low[column]
        if value > high:
            return self.layout.evidence(column, "high", float(value), float(high))
        return self.layout.evidence(column, "low", float(value), float(low))

    def _follow(
        self,
        rows: Rows,
        begin: int,
        end: int,
        crossings: list[Evidence],
        judge: WindowScorer | None,
        judged: ScoredWindows | None,
        modes: list[str],
    ) -> None:
        """Raise or revise the episode with what some rows in alarm show, and fill in `modes`."""
        episode = self.episodes.open.get(MACHINE)
        earlier = episode.evidence if episode else ()
        limits = [e for e in earlier if e.aspect in ("high", "low")] + crossings
        others = tuple(e for e in earlier if e.aspect not in ("high", "low"))
        facts: dict[str, Any] = {"mode": episode.mode if episode else UNKNOWN}
        if judge and judged:
            first, last = np.searchsorted(judged.ends, [begin, end]).tolist()
            modes[first:last] = self.naming.name(judge, judged, first, last)
            facts["mode"] = self.naming.leader
            facts["candidates"] = tuple(self.naming.candidates.get(self.naming.leader, ()))
            scores = np.nan_to_num(judged.score[first:last], nan=-1.0)
            highest = episode.peak_score if episode and episode.peak_score is not None else -1.0
            if first < last and scores.max() > highest:
                peak = first + int(scores.argmax())
                facts |= {"peak_score": float(judged.score[peak]), "limit": judge.model.limit}
                if judged.score[peak] > judge.model.limit:
                    others = judge.explain(judged, peak)
        by_signal: dict[str, Evidence] = {}
        for evidence in (*limits, *others):
            by_signal.setdefault(evidence.signal, evidence)
        facts["evidence"] = tuple(by_signal.values())
        if episode and all(getattr(episode, name) == fact for name, fact in facts.items()):
            return

        named = None if facts["mode"] == UNKNOWN else facts["mode"]
        taught = judge.model.modes.taught_at(named) if judge and named else None
        facts["message"] = sentence(self.episodes.asset, facts["evidence"], named, taught)
        change: ChangeType = "updated"
        if named and named not in self.announced:
            self.announced.append(named)
            change = "named"
        time = int(rows.times[end - 1])
        if episode:
            self.episodes.revise(MACHINE, change, time, **facts)
        else:
            self.episodes.start("machine", MACHINE, time, model=judge and judge.model.id, **facts)
