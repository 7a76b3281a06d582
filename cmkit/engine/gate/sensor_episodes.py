"""Turns bad values into sensor episodes: one for a dropout, however many signals it takes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cmkit.contracts.episode import Episode, Evidence
from cmkit.contracts.source import Times
from cmkit.engine.alarms.episodes import Episodes
from cmkit.engine.alarms.explain import sentence
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import Counts, Flags, streak
from cmkit.times import SECOND, to_ns

DELAY_SECONDS, DELAY_ROWS = 15.0, 5
"""A sensor must be bad for both of these to raise an episode, and good as long to clear it."""
_RELAPSE_DELAYS = 200
"""A sensor that fails again within so many delays is flaky, and takes longer to clear."""
_TOGETHER: dict[tuple[str, float | None], str] = {
    ("missing", None): "have no good value",
    ("frozen", None): "are frozen",
    ("code", 0): "all read 0",
}


class SensorEpisodes(Checkpointable):
    """An episode's subject is the first signal that failed, and its evidence names all that are."""

    checkpointed = (
        "active",
        "bad_for",
        "good_for",
        "quiet_for",
        "clear_after",
        "cleared_at",
        "idle",
    )

    def __init__(self, spec: AssetSpec, episodes: Episodes) -> None:
        self.spec, self.episodes = spec, episodes
        self.delay = max(DELAY_ROWS, round(DELAY_SECONDS / spec.period))
        self._period = spec.period * SECOND
        width = len(spec.signals)
        self.active = np.zeros(width, np.bool_)
        self.bad_for, self.good_for, self.quiet_for, self.cleared_at = np.zeros(
            (4, width), np.int64
        )
        self.clear_after = np.full(width, self.delay)
        self.idle = True
        """No signal is bad, so a caller may skip `step` for rows that are all good."""

    def adopt(self) -> None:
        """Make the open episodes stand until their sensors recover, whatever state was restored."""
        self.active = np.array([bool(self.episode_of(name)) for name in self.spec.signals])
        self.idle = self.idle and not self.active.any()

    def episode_of(self, signal: str) -> Episode | None:
        for episode in self.episodes.open.values():
            named = [e.signal for e in episode.evidence if e.aspect != "period"]
            if episode.kind == "sensor" and signal in (named or [episode.subject]):
                return episode
        return None

    def aspect_of(self, signal: str) -> str | None:
        episode = self.episode_of(signal)
        return (
            next((e.aspect for e in episode.evidence if e.signal == signal), None)
            if episode
            else None
        )

    def step(
        self,
        times: Times,
        bad: Flags,
        good: Flags,
        raise_after: Counts,
        lag: Counts,
        describe: Callable[[int, int], Evidence],
    ) -> None:
        """bad, good, raise_after (n, q). lag (q,): the rows by which each signal may show a common
        failure later than the others. `describe` takes a row and a column."""
        bad_for, good_for = streak(bad, self.bad_for), streak(good, self.good_for)
        raising, row = bad_for >= raise_after, 0
        # A lapse too brief to raise an episode does not prolong one.
        quiet_for = streak(~raising, self.quiet_for)
        self.quiet_for = quiet_for[-1].copy()
        quiet_for *= good_for >= self.delay
        while row < len(times):
            due = np.where(self.active, quiet_for[row:] >= self.clear_after, raising[row:])
            ahead = int(due.any(axis=1).argmax())
            if not due[ahead].any():
                break
            row += ahead
            time = int(times[row])
            self._clear(np.flatnonzero(due[ahead] & self.active), time)
            if len(failed := np.flatnonzero(due[ahead] & raising[row])):
                self._raise(
                    failed, [describe(row, int(j)) for j in failed], lag[failed].max(), time
                )
            row += 1
        self.bad_for, self.good_for = bad_for[-1].copy(), good_for[-1].copy()
        self.idle = not (self.active.any() or self.bad_for.any())

    def reword(self, evidence: Evidence, time: int) -> None:
        """A signal that is still bad is now so in another way."""
        if (episode := self.episode_of(evidence.signal)) and to_ns(episode.started_at) < time:
            now = [evidence if e.signal == evidence.signal else e for e in episode.evidence]
            self._revise(episode, now, time)

    def _raise(self, columns: Counts, evidence: list[Evidence], lag: int, time: int) -> None:
        self.active[columns] = True
        since = np.rint((time - self.cleared_at[columns]) / self._period).astype(np.int64)
        longer = 2 * (since + self.clear_after[columns])
        relapse = (self.cleared_at[columns] != 0) & (since < _RELAPSE_DELAYS * self.delay)
        self.clear_after[columns] = np.where(
            relapse, np.minimum(longer, 2 * _RELAPSE_DELAYS * self.delay), self.delay
        )
        for subject, episode in self.episodes.open.items():
            recent = time - to_ns(episode.started_at) <= (lag + 2 * self.delay) * self._period
            own = subject == evidence[0].signal
            if episode.kind == "sensor" and subject in self.spec.signals and (recent or own):
                self._revise(episode, [*episode.evidence, *evidence], time)
                return
        facts: dict[str, Any] = {"evidence": tuple(evidence), "message": self._message(evidence)}
        self.episodes.start("sensor", evidence[0].signal, time, **facts)

    def _clear(self, columns: Counts, time: int) -> None:
        self.active[columns], self.cleared_at[columns] = False, time
        failed = {name for name, on in zip(self.spec.signals, self.active, strict=True) if on}
        found = (self.episode_of(self.spec.signals[j]) for j in columns)
        for episode in {e.subject: e for e in found if e}.values():
            if left := [e for e in episode.evidence if e.signal in failed]:
                self._revise(episode, left, time)
            else:
                self.episodes.end(episode.subject, time)

    def _revise(self, episode: Episode, evidence: list[Evidence], time: int) -> None:
        if tuple(evidence) != episode.evidence:
            message = self._message(evidence)
            self.episodes.revise(
                episode.subject, "updated", time, evidence=tuple(evidence), message=message
            )

    def _message(self, evidence: list[Evidence]) -> str:
        asset, count = self.episodes.asset, len(evidence)
        names = [e.signal for e in evidence[:3]] + [f"{count - 3} more"] * (count > 3)
        listed = f"{asset}: {', '.join(names[:-1])} and {names[-1]}"
        ways = {(e.aspect, e.actual if e.aspect == "code" else None) for e in evidence}
        if count > 1 and len(ways) == 1 and (way := _TOGETHER.get(ways.pop())):
            return f"{listed} {way}"
        return f"{listed} have failed" if count > 3 else sentence(asset, evidence)
