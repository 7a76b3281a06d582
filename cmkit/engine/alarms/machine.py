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
from cmkit.engine.learn.model import Model
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import Counts, Flags, Latch, fill_forward, stretches

MACHINE = ""
"""The subject of a machine episode."""
LIMIT_ON_ROWS, LIMIT_OFF_ROWS, LIMIT_DEADBAND = 3, 10, 0.02


class Alarmed(NamedTuple):
    active: Flags
    """(n,), for the block's rows."""
    modes: list[str]
    """For its windows; "" outside an alarm."""


class Alarm(Checkpointable):
    checkpointed = ("by_score", "by_limit", "blamed", "naming", "announced")

    def __init__(self, spec: AssetSpec, episodes: Episodes) -> None:
        self.spec, self.episodes = spec, episodes
        self.settings, self.period = spec.settings, spec.period
        self.by_score, self.by_limit = Latch(1), Latch(len(spec.signals))
        self.blamed = 0
        """The signal most to blame in the latest abnormal window."""
        self.naming = Naming()
        self.announced: list[str] = []
        bounds = np.nan_to_num([spec.low, spec.high], posinf=0, neginf=0)
        band = np.minimum(LIMIT_DEADBAND * np.abs(bounds), (spec.high - spec.low) / 10)
        self._clear_above, self._clear_below = spec.low + band[0], spec.high - band[1]

    def adopt_episodes(self) -> None:
        """Make an open episode stand until it is seen to be over, whatever state was restored."""
        episode = self.episodes.open.get(MACHINE)
        if episode and not self.by_score.active.any() and not self.by_limit.active.any():
            crossed = [e.signal for e in episode.evidence if e.aspect in ("high", "low")]
            self.by_limit.hold(np.isin(self.spec.signals, crossed))
            self.by_score.hold(np.array([episode.peak_score is not None or not crossed]))

    def step(
        self,
        rows: Rows,
        stopping: Flags | None,
        scorer: WindowScorer | None,
        scored: ScoredWindows | None,
    ) -> Alarmed | None:
        """stopping (n,): rows that head for a stop. None when no row is in alarm."""
        was_scoring, was_beyond = self.by_score.active[0], self.by_limit.active
        beyond = self._limits(rows.values, stopping)
        scoring = self._scores(scorer, scored, stopping) if scorer and scored else None
        if beyond is None and scoring is None and MACHINE not in self.episodes.open:
            return None

        active = np.full(len(rows.times), was_scoring)
        if scored and scoring is not None:
            active = np.append(was_scoring, scoring)[
                np.searchsorted(scored.ends, np.arange(len(active)), "right")
            ]
        crossings = np.empty((0, 2), np.int64)
        if beyond is not None:
            active |= beyond.any(axis=1)
            crossings = np.argwhere(beyond & ~np.vstack([was_beyond, beyond[:-1]]))

        modes = [""] * (len(scored.ends) if scored else 0)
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
                    self._follow(rows, begin, end, limits, scorer, scored, modes)
        self.naming.age += len(active)
        return Alarmed(active, modes)

    def pause(self) -> None:
        """The machine has stopped. What was about to raise an alarm starts over."""
        self.by_score.bad_for[:] = self.by_limit.bad_for[:] = 0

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
        running_down = max(on, self._steps(self.spec.run_down_seconds, stride, on))
        return np.where(stopping[:, None], running_down, on), off

    def _limits(self, values: Floats, stopping: Flags | None) -> Flags | None:
        if not self.spec.has_limits:
            return None
        bad = (values > self.spec.high) | (values < self.spec.low)
        if self.by_limit.idle and not bad.any():
            return None
        good = (values <= self._clear_below) & (values >= self._clear_above)
        return self.by_limit.step(
            bad, good, *self._delays(1, LIMIT_ON_ROWS, LIMIT_OFF_ROWS, stopping)
        )

    def _scores(
        self, scorer: WindowScorer, scored: ScoredWindows, stopping: Flags | None
    ) -> Flags | None:
        model = scorer.model
        bad = scored.score > model.limit
        if self.by_score.idle and not bad.any():
            return None
        on, off, hysteresis = model.delays
        good = scored.score <= hysteresis * model.limit
        blamed = fill_forward(scored.blame.argmax(axis=1), bad, self.blamed)
        self.blamed = int(blamed[-1])
        if scored.left_out is not None:
            # Losing the sensor that showed the fault is no recovery.
            good &= ~scored.left_out[np.arange(len(good)), blamed]
        stopping = None if stopping is None else stopping[scored.ends]
        delays = self._delays(model.shape.stride, on, off, stopping)
        return self.by_score.step(bad[:, None], good[:, None], *delays)[:, 0]

    def _crossing(self, value: float, column: int) -> Evidence:
        high, low = self.spec.high[column], self.spec.low[column]
        if value > high:
            return self.spec.evidence(column, "high", float(value), float(high))
        return self.spec.evidence(column, "low", float(value), float(low))

    def _follow(
        self,
        rows: Rows,
        begin: int,
        end: int,
        crossings: list[Evidence],
        scorer: WindowScorer | None,
        scored: ScoredWindows | None,
        modes: list[str],
    ) -> None:
        """Raise or revise the episode with what some rows in alarm show, and fill in `modes`."""
        episode = self.episodes.open.get(MACHINE)
        earlier = episode.evidence if episode else ()
        limits = [e for e in earlier if e.aspect in ("high", "low")] + crossings
        others = tuple(e for e in earlier if e.aspect not in ("high", "low"))
        facts: dict[str, Any] = {"mode": episode.mode if episode else UNKNOWN}
        if scorer and scored:
            first, last = np.searchsorted(scored.ends, [begin, end]).tolist()
            modes[first:last] = self.naming.name(scorer, scored, first, last)
            facts["mode"] = self.naming.leader
            facts["candidates"] = tuple(self.naming.candidates.get(self.naming.leader, ()))
            scores = np.nan_to_num(scored.score[first:last], nan=-1.0)
            highest = episode.peak_score if episode and episode.peak_score is not None else -1.0
            if first < last and scores.max() > highest:
                peak = first + int(scores.argmax())
                facts |= {"peak_score": float(scored.score[peak]), "limit": scorer.model.limit}
                if scored.score[peak] > scorer.model.limit:
                    others = scorer.explain(scored, peak, np.ones(len(self.spec.signals), bool))
        by_signal: dict[str, Evidence] = {}
        for evidence in (*limits, *others):
            by_signal.setdefault(evidence.signal, evidence)
        facts["evidence"] = tuple(by_signal.values())
        if episode and all(getattr(episode, name) == fact for name, fact in facts.items()):
            return

        named = None if facts["mode"] == UNKNOWN else facts["mode"]
        taught = scorer.model.modes.taught_at(named) if scorer and named else None
        facts["message"] = sentence(self.episodes.asset, facts["evidence"], named, taught)
        change: ChangeType = "updated"
        if named and named not in self.announced:
            self.announced.append(named)
            change = "named"
        time = int(rows.times[end - 1])
        if episode:
            self.episodes.revise(MACHINE, change, time, **facts)
        else:
            self.episodes.start("machine", MACHINE, time, model=scorer and scorer.model.id, **facts)
