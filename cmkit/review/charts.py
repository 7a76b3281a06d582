"""Panels and bands, in the form that `static/plot.js` draws. The page and the report share them."""

from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlencode

import numpy as np

from cmkit.contracts.episode import Episode, Evidence
from cmkit.contracts.states import is_state_code, state_word
from cmkit.review.curves import Buckets, Curve
from cmkit.times import SECOND, to_ns

Json = dict[str, Any]


def score_panel(scores: Buckets) -> Json:
    """`scores` has the score and its limit."""
    times, _, peaks = scores.curve(0).json()
    limit = scores.curve(1).json()
    return {"name": "Score", "score": True, "data": [times, peaks, peaks], "limit": limit}


def signal_panel(name: str, unit: str, curve: Curve) -> Json:
    panel: Json = {"name": name, "unit": unit, "marks": []}
    values = np.concatenate([curve.low, curve.high])
    if is_state_code(values).any():
        codes = np.unique(values[~np.isnan(values)])
        panel["words"] = [state_word(code) or f"state {n}" for n, code in enumerate(codes, 1)]
        low, high = (np.searchsorted(codes, part) + 0 * part for part in (curve.low, curve.high))
        curve = Curve(curve.times, low, high)
    return panel | {"data": curve.json()}


def mark(label: str, value: float, kind: str = "limit", needed: bool = True) -> Json:
    """A level line. Unless it is `needed`, it shows only where the signal comes near it."""
    return {"label": label, "value": value, "kind": kind, "needed": needed}


def evidence_marks(panel: Json, episode: Episode, newest: int) -> list[Json]:
    """The limit that was crossed. Without an expected curve, also the level expected meanwhile."""
    marks = []
    for e in episode.evidence:
        if e.signal != panel["name"] or e.expected is None or "words" in panel:
            continue
        if e.is_limit and e.aspect != "diagnosed":
            marks.append(mark(limit_label(e.aspect), e.expected))
        elif e.aspect == "level" and "expected" not in panel and episode.kind == "machine":
            start, end = extent(episode, newest)
            during = {"start": start / SECOND, "end": end / SECOND}
            marks.append(mark("expected", e.expected, "expected") | during)
    return marks


def limit_label(aspect: str) -> str:
    return "warning" if aspect.startswith("warn") else "limit"


def in_order(signals: Iterable[str], *first: str) -> list[str]:
    places = {name: place for place, name in enumerate(dict.fromkeys(first))}
    return sorted(signals, key=lambda signal: places.get(signal, len(places)))


def extent(episode: Any, newest: int) -> tuple[int, int]:
    """Of an `Episode` or a row of `fault_history`. One that lasts reaches to the newest data."""
    started = to_ns(episode.started_at)
    return started, to_ns(episode.ended_at) if episode.ended_at else max(newest, started)


def around(episode: Episode, newest: int, least_margin: int) -> tuple[int, int]:
    started, ended = extent(episode, newest)
    margin = max((ended - started) // 2, least_margin)
    return started - margin, max(min(ended + margin, newest), ended)


def state_bands(changes: Sequence[tuple[int, str]], newest: int) -> list[Json]:
    """Where the asset was learning, stopped or without data."""
    ends = [time for time, _ in changes[1:]] + [newest]
    return [
        _band(state, start, stop)
        for (start, state), stop in zip(changes, ends, strict=False)
        if state not in ("normal", "alarm") and stop > start
    ]


def episode_band(
    number: int, episode: Any, evidence: Iterable[Evidence], newest: int, link: str
) -> Json:
    about = {"id": number, "link": link, "signals": [e.signal for e in evidence]}
    return _band(episode.kind, *extent(episode, newest)) | about


def asset_link(name: str) -> str:
    return f"asset?{urlencode({'name': name})}"


def _band(kind: str, start: int, end: int) -> Json:
    return {"kind": kind, "start": start / SECOND, "end": end / SECOND}


def chart(start: int, end: int, panels: list[Json], bands: list[Json], **more: Any) -> Json:
    return {"start": start / SECOND, "end": end / SECOND, "panels": panels, "bands": bands} | more
