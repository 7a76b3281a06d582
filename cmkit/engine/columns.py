"""Sorts the signals by what learning showed: modelled, constant, duplicate or empty."""

from collections.abc import Sequence

import numpy as np

from cmkit.contracts.episode import Record
from cmkit.contracts.source import Floats
from cmkit.engine.streaks import stretches


class Columns(Record):
    modelled: tuple[str, ...]
    """The signals that the detector sees, in its order."""
    constant: dict[str, tuple[float, float]]
    """The least and the most that each showed. Leaving that band is abnormal."""
    duplicate: dict[str, str]
    """The signal that each one copied. Parting from it is abnormal."""
    empty: tuple[str, ...]
    longest_repeat: dict[str, int]
    """For each noisy signal, the most rows for which it kept one value. Only these can freeze."""

    @property
    def watched(self) -> tuple[str, ...]:
        return (*self.modelled, *self.constant, *self.duplicate)

    def notes(self) -> list[str]:
        return [
            *(f"{name} had too few values to learn and is not watched" for name in self.empty),
            *(
                f"{name} was constant at {low:g}; leaving that value is abnormal"
                if low == high
                else f"{name} hardly ever changed; leaving {low:g} to {high:g} is abnormal"
                for name, (low, high) in self.constant.items()
            ),
            *(
                f"{name} duplicates {original}; parting from it is abnormal"
                for name, original in self.duplicate.items()
            ),
        ]


def sort_columns(
    signals: Sequence[str], runs: Sequence[Floats], low: Floats, high: Floats
) -> Columns:
    """runs: (n, q) each, with NaN where missing. low, high (q,): extremes over all of learning."""
    rows = np.concatenate(runs)
    present = ~np.isnan(rows)
    least, most = np.fmin.reduce(rows), np.fmax.reduce(rows)
    flat = np.flatnonzero(most - least <= 1e-12 * np.abs(most)).tolist()
    varying = [j for j in range(len(signals)) if present[:, j].any() and j not in flat]
    while varying and present[:, varying].all(axis=1).sum() < present.any(axis=1).sum() / 2:
        varying.remove(min(varying, key=lambda j: present[:, j].sum()))
    complete = rows[present[:, varying].all(axis=1)]

    originals: dict[bytes, int] = {}
    original = {j: originals.setdefault(complete[:, j].tobytes(), j) for j in varying}
    modelled = list(originals.values())
    repeats = {signals[j]: _longest_repeat(complete[:, j]) for j in varying}
    return Columns(
        modelled=tuple(signals[j] for j in modelled),
        constant={signals[j]: (float(low[j]), float(high[j])) for j in flat},
        duplicate={signals[j]: signals[k] for j, k in original.items() if j != k},
        empty=tuple(name for j, name in enumerate(signals) if j not in varying and j not in flat),
        longest_repeat={name: repeat for name, repeat in repeats.items() if repeat},
    )


def complete_runs(runs: Sequence[Floats]) -> list[Floats]:
    """Cut runs (n, q) where any signal is missing, and leave those rows out."""
    pieces = []
    for run in runs:
        whole = np.isnan(run).sum(axis=1) == 0
        pieces += [run[start:stop] for start, stop in stretches(whole) if whole[start]]
    return pieces


def _longest_repeat(values: Floats) -> int | None:
    """None for a signal that may rightly stand still, such as a setpoint or an on/off state."""
    lengths = np.diff(np.flatnonzero(np.diff(values, prepend=np.nan, append=np.nan)))
    noisy = lengths.mean() <= 10 and lengths.max() <= min(256, max(2, len(values) / 20))
    return int(lengths.max()) if noisy and len(np.unique(values)) > 2 else None
