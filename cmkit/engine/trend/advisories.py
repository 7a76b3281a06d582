"""Keeps one advisory episode for each forecast that falls within the horizon."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from cmkit.contracts.episode import Episode, Evidence, Forecast
from cmkit.engine.alarms.episodes import Episodes
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.spec import AssetSpec
from cmkit.engine.streaks import Flags
from cmkit.engine.trend.forecasts import clause
from cmkit.engine.trend.tracker import Tracker
from cmkit.times import to_datetime

_DAYS_TO_RAISE = 7
"""For which a trend must hold. Most drifts that weather causes are gone by then."""
_DAYS_TO_CLEAR = 14
_TOGETHER = timedelta(days=7)
"""Forecasts that fall due this close together are taken for one piece of wear."""
_ALIKE = 0.5
"""So are those of signals whose deviations correlate by this much from day to day."""
_LEAST_WAY = 0.4
"""Of the tolerance. Nearer to its expected value, a signal may just be wandering."""
_MOST_NAMED = 3


class Advisories(Checkpointable):
    checkpointed = ("held", "lapsed")

    def __init__(self, spec: AssetSpec, episodes: Episodes) -> None:
        self.spec, self.episodes = spec, episodes
        self.held, self.lapsed = np.zeros((2, len(spec.signals)), np.int16)
        """(q,): running days with a trend, and without a forecast that keeps an episode open."""

    def update(
        self,
        forecasts: Mapping[int, Forecast],
        judged: Flags,
        repaired: Flags,
        tracker: Tracker,
        time: int,
        model: str,
    ) -> None:
        """After a day. `forecasts` are by column; `judged` (q,) signals had values on it."""
        trending = np.zeros_like(judged)
        trending[list(forecasts)] = True
        # A day without the trend takes back two with it.
        self.held = np.clip(self.held + 3 * trending - 2 * judged, 0, _DAYS_TO_RAISE, dtype="i2")
        self.held[repaired] = 0
        members = self._revise(forecasts, judged, repaired, time)
        due = [
            (column, forecast)
            for column, forecast in forecasts.items()
            if column not in members
            and self.held[column] == _DAYS_TO_RAISE
            and self._is_within(forecast, 1)
            and _has_left_normal(forecast)
        ]
        for column, forecast in sorted(due, key=lambda item: item[1].reaches_limit_at or 0):
            self.lapsed[column] = 0
            self._raise(forecast, tracker, time, model)

    def end_all(self, time: int) -> None:
        for key in self._open():
            self.episodes.end(key, time)

    def _open(self) -> dict[str, Episode]:
        return {key: e for key, e in self.episodes.open.items() if e.kind == "trend"}

    def _revise(
        self, forecasts: Mapping[int, Forecast], judged: Flags, repaired: Flags, time: int
    ) -> set[int]:
        """-> the columns that stay in an episode."""
        members = set()
        for key, episode in self._open().items():
            kept = []
            for old in episode.forecasts:
                if old.signal not in self.spec.signals:
                    continue
                column = self.spec.signals.index(old.signal)
                new = forecasts.get(column)
                holds = new and self._still_matters(new)
                self.lapsed[column] = 0 if holds else self.lapsed[column] + judged[column]
                if self.lapsed[column] < _DAYS_TO_CLEAR and not repaired[column]:
                    kept.append(new if new and holds else old)
                    members.add(column)
            if not kept:
                self.episodes.end(key, time)
            elif tuple(kept) != episode.forecasts:
                self.episodes.revise(key, "updated", time, **self._facts(kept))
        return members

    def _raise(self, forecast: Forecast, tracker: Tracker, time: int, model: str) -> None:
        subject = f"{forecast.signal} trend"
        for key, episode in self._open().items():
            pair = self.spec.columns([episode.forecasts[0].signal, forecast.signal])
            recent = to_datetime(time) - episode.started_at <= _TOGETHER
            # The first forecast of a limit that someone has set is news in any case.
            news = _has_limit(forecast) and not any(map(_has_limit, episode.forecasts))
            if recent or key == subject or (not news and tracker.likeness(*pair) >= _ALIKE):
                facts = self._facts([*episode.forecasts, forecast])
                self.episodes.revise(key, "updated", time, **facts)
                return
        facts = self._facts([forecast]) | {"severity": "advisory", "model": model}
        self.episodes.start("trend", subject, time, **facts)

    def _still_matters(self, forecast: Forecast) -> bool:
        """With a margin, so that a date near the horizon does not come and go."""
        column = self.spec.signals.index(forecast.signal)
        past_one = not self.spec.low[column] < forecast.level < self.spec.high[column]
        past = forecast.is_past or (past_one and _has_limit(forecast))
        return self._is_within(forecast, 2) or (past and self._is_harmful(forecast))

    def _is_within(self, forecast: Forecast, horizons: int) -> bool:
        if not (forecast.reaches_limit_at and self._is_harmful(forecast)):
            return False
        seconds = (forecast.reaches_limit_at - forecast.made_at).total_seconds()
        return seconds < horizons * self.spec.settings.horizon

    def _is_harmful(self, forecast: Forecast) -> bool:
        signal = self.spec.settings.signals.get(forecast.signal)
        harmless = "down" if forecast.per_month > 0 else "up"
        return _has_limit(forecast) or not signal or signal.direction != harmless

    def _facts(self, forecasts: Sequence[Forecast]) -> dict[str, Any]:
        forecasts = sorted(forecasts, key=_has_limit, reverse=True)
        evidence = tuple(
            Evidence(
                signal=one.signal,
                unit=one.unit,
                aspect="rate" if one.signal in self.spec.traits.counters else "level",
                actual=one.level,
                expected=one.expected,
                share=1 / len(forecasts),
            )
            for one in forecasts
        )
        message = f"{self.spec.name}: {'; '.join(map(clause, forecasts[:_MOST_NAMED]))}"
        return {"message": message, "evidence": evidence, "forecasts": tuple(forecasts)}


def _has_limit(forecast: Forecast) -> bool:
    return forecast.limit_kind != "tolerance"


def _has_left_normal(forecast: Forecast) -> bool:
    way = (forecast.level - forecast.expected) / (forecast.limit_value - forecast.expected or 1)
    return _has_limit(forecast) or way >= _LEAST_WAY
