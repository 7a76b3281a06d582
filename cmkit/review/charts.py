"""Series cut down to what a screen can show, in the form that `static/charts.js` draws."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cmkit.contracts.episode import Episode
from cmkit.contracts.source import Floats, Times
from cmkit.times import SECOND, to_ns

POINTS = 900
_GAP = 10  # usual steps without a point, after which the line breaks

Json = dict[str, Any]


class Curve(NamedTuple):
    """Each point spans `low` to `high`, so no spike is lost when points are merged."""

    times: Times
    low: Floats
    high: Floats

    @classmethod
    def of(cls, times: Times, values: Floats) -> "Curve":
        return cls(times, values, values)

    @classmethod
    def join(cls, curves: Sequence["Curve"]) -> "Curve":
        if not curves:
            return cls.of(np.empty(0, np.int64), np.empty(0))
        joined = cls(*map(np.concatenate, zip(*curves, strict=True)))
        if (joined.times[1:] >= joined.times[:-1]).all():
            return joined
        return joined.pick(np.argsort(joined.times, kind="stable"))

    def pick(self, which: Any) -> "Curve":
        return Curve(self.times[which], self.low[which], self.high[which])

    def reduced(self, points: int = POINTS) -> "Curve":
        """About `points` at most, with a NaN point in each gap. The times must be sorted."""
        good = np.isfinite(self.low) & np.isfinite(self.high)
        times, low, high = self if good.all() else self.pick(good)
        if len(times) > points:
            edges = np.linspace(0, times[-1] - times[0], points, endpoint=False).astype(np.int64)
            starts = np.unique(np.searchsorted(times, times[0] + edges))
            times = times[starts]
            low, high = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
        steps = np.diff(times)
        gaps = np.flatnonzero(steps > _GAP * np.median(steps)) if len(steps) else steps
        return Curve(
            np.insert(times, gaps + 1, times[gaps] + steps[gaps] // 2),
            np.insert(low, gaps + 1, np.nan),
            np.insert(high, gaps + 1, np.nan),
        )

    def json(self) -> list[list[float | None]]:
        return [(self.times / SECOND).tolist(), _short(self.low), _short(self.high)]


def _short(values: Floats) -> list[float | None]:
    return [float(f"{value:.7g}") if value == value else None for value in values.tolist()]


def score_panel(peaks: Curve, limits: Curve) -> Json:
    """The limit is given at the times of the peaks, which `reduced` has been through."""
    times, _, high = peaks.json()
    at = np.searchsorted(limits.times, peaks.times).clip(max=max(len(limits.times) - 1, 0))
    return {"name": "Score", "score": True, "data": [times, high, _short(limits.high[at])]}


def signal_panel(name: str, unit: str, curve: Curve, episode: Episode | None = None) -> Json:
    """With an episode that blames the signal, the value that was expected is marked."""
    panel: Json = {"name": name, "unit": unit, "data": curve.json()}
    for evidence in episode.evidence if episode else ():
        label = {"level": "expected", "high": "limit", "low": "limit"}.get(evidence.aspect)
        if evidence.signal == name and label and evidence.expected is not None:
            panel["mark"] = {"label": label, "value": evidence.expected}
    return panel


def blamed_first(signals: Iterable[str], episodes: Iterable[Episode]) -> list[str]:
    blame: dict[str, float] = {}
    for episode in episodes:
        for evidence in episode.evidence:
            blame[evidence.signal] = blame.get(evidence.signal, 0) + evidence.share
    return sorted(signals, key=lambda signal: -blame.get(signal, -1))


def state_bands(changes: Sequence[tuple[int, str]], end: int) -> list[Json]:
    """Where the asset was learning, stopped or without data."""
    ends = [time for time, _ in changes[1:]] + [end]
    return [
        band(state, start, stop)
        for (start, state), stop in zip(changes, ends, strict=False)
        if state not in ("normal", "alarm") and stop > start
    ]


def episode_band(number: int, episode: Any, end: int, link: str) -> Json:
    """`episode` is an `Episode` or a row of `fault_history`."""
    stop = to_ns(episode.ended_at) if episode.ended_at else end
    return band(episode.kind, to_ns(episode.started_at), stop) | {"id": number, "link": link}


def band(kind: str, start: int, end: int) -> Json:
    return {"kind": kind, "start": start / SECOND, "end": end / SECOND}


def chart(start: int, end: int, panels: list[Json], bands: list[Json]) -> Json:
    return {"start": start / SECOND, "end": end / SECOND, "panels": panels, "bands": bands}
