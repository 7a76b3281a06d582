"""Proposes an asset's settings from a recording: kinds, the run gate and the context."""

import re
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats
from cmkit.engine.gate.on_off import differ
from cmkit.engine.learn.training import TrainingSet
from cmkit.engine.recognition import recognise, recognises
from cmkit.settings.asset import Running, SignalKind

_SURROUNDINGS = re.compile(
    r"(?<![a-z])(amb(ient)?|out(door|side)|weather|humidity|irradiance|wind ?_?speed|"
    r"set ?_?point|sp|demand|recipe|aussen\w*|soll\w*)(?![a-z])"
)
_LOAD = re.compile(r"(?<![a-z])(speed|rpm|load|throughput|drehzahl)(?![a-z])")
_LEAST_DRIVE = 0.1
"""A load explains at least this share of what is new in the other signals, on average."""
_IDLE = 0.01
"""As a share of its highest values: a load below this is none."""


class Proposal(NamedTuple):
    kinds: dict[str, SignalKind]
    running: Running | None = None
    recognised: bool = False
    """Learning would find this gate by itself."""
    running_share: float = 1.0
    context: tuple[str, ...] = ()


def propose(recording: TrainingSet) -> Proposal:
    prepared, traits = recognise(recording)
    signals = recording.signals
    kinds = {name: traits.kind(name) for name in signals}
    if not recognises(recording.learning, recording.period) or not prepared.runs:
        return Proposal(kinds)
    rows = np.concatenate(prepared.runs)
    levels = {
        name: rows[:, j]
        for j, name in enumerate(signals)
        if kinds[name] == "level" and np.fmin.reduce(rows[:, j]) < np.fmax.reduce(rows[:, j])
    }
    words = {name: re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower() for name in levels}
    context = [name for name in levels if _SURROUNDINGS.search(words[name])]
    machine = {name: values for name, values in levels.items() if name not in context}
    drives = _drives(machine)
    context += [name for name in machine if _LOAD.search(words[name])] or [
        name for name in list(drives)[:1] if len(machine) > 2 and drives[name] >= _LEAST_DRIVE
    ]
    running = traits.running or next(filter(None, (_idle(name, levels) for name in drives)), None)
    share = 1.0
    if running and recording.overview:
        level = np.concatenate(recording.overview.runs())[:, signals.index(running.signal)]
        share = float(np.mean(level > (running.above or 0)))
    context = context if len(context) < len(levels) else []
    return Proposal(kinds, running, bool(traits.running), share, tuple(context))


def is_named_like_context(name: str) -> bool:
    return bool(_SURROUNDINGS.search(name.lower()) or _LOAD.search(name.lower()))


def _drives(signals: dict[str, Floats]) -> dict[str, float]:
    """How much each signal explains of what the others' own past does not. Most first."""
    if len(signals) < 2:
        return dict.fromkeys(signals, 0.0)
    rows = np.column_stack(list(signals.values()))
    rows = np.nan_to_num((rows - np.nanmean(rows, axis=0)) / np.nanstd(rows, axis=0))
    now, before = rows[1:], rows[:-1]
    # Partial correlations of x (rows) with y (columns), given y's previous value.
    together, lagged = now.T @ now / len(now), now.T @ before / len(now)
    memory = np.diag(lagged)
    unexplained = np.maximum((1 - lagged**2) * (1 - memory**2), 1e-9)
    explained = np.minimum((together - lagged * memory) ** 2 / unexplained, 1)
    np.fill_diagonal(explained, 0)
    means = explained.sum(axis=1) / (len(signals) - 1)
    return dict(sorted(zip(signals, means.tolist(), strict=True), key=lambda pair: -pair[1]))


def _idle(name: str, levels: dict[str, Floats]) -> Running | None:
    """A gate on a load that drifts down to nothing and stays there, as a turbine's does."""
    load = levels[name]
    least, top = np.nanquantile(load, [0.01, 0.99])
    on, off = load > _IDLE * top, load <= _IDLE * top
    drifts = np.mean(on & (load < 10 * _IDLE * top)) > 0.02
    if least < -2 * _IDLE * top or not drifts or not 0.03 < off.mean() < 0.6:
        return None
    others = [values for other, values in levels.items() if other != name]
    if not any(differ(x[on & ~np.isnan(x)], x[off & ~np.isnan(x)]) for x in others):
        return None
    return Running(signal=name, above=float(f"{_IDLE * top:.1g}"))
