"""Sorts the signals by what learning showed: modelled, constant, duplicate or empty."""

from collections.abc import Mapping, Sequence

import numpy as np

from cmkit.contracts.episode import Record
from cmkit.contracts.source import Floats
from cmkit.engine.streaks import stretches

MOST_RESTS = 3
_FOR_EVER = 2**60


class SignalRoles(Record):
    modelled: tuple[str, ...]
    """The signals that the detector sees, in its order."""
    constant: dict[str, tuple[float, float]]
    """The least and the most that each showed. Leaving that band is abnormal."""
    duplicate: dict[str, str]
    """The signal that each one copied. Parting from it is abnormal."""
    empty: tuple[str, ...]
    longest_repeat: dict[str, int]
    """For each noisy signal, the most rows for which it kept one value. Only these can freeze."""
    rests: dict[str, tuple[float, ...]] = {}
    """Values at which a noisy signal stood for long, as at a stop. It is not frozen at these."""
    sporadic: dict[str, int] = {}
    """For each tag that is sent only when it changes, the rows for which its value holds."""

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
            *(f"{name} was often silent; its last value then holds" for name in self.sporadic),
        ]


def assign_roles(
    signals: Sequence[str],
    rows: Floats,
    low: Floats,
    high: Floats,
    sporadic: Mapping[str, int],
    least_complete: float,
) -> SignalRoles:
    """rows (n, q), with NaN where missing. low, high (q,): extremes over all of learning.

    The emptiest signals are given up until `least_complete` rows have all the others.
    """
    present = ~np.isnan(rows)
    least, most = np.fmin.reduce(rows), np.fmax.reduce(rows)
    flat = np.flatnonzero(most - least <= 1e-12 * np.abs(most)).tolist()
    varying = [j for j in range(len(signals)) if present[:, j].any() and j not in flat]
    while varying and present[:, varying].all(axis=1).sum() < least_complete:
        varying.remove(min(varying, key=lambda j: present[:, j].sum()))
    complete = rows[present[:, varying].all(axis=1)]

    originals: dict[bytes, int] = {}
    original = {j: originals.setdefault(complete[:, j].tobytes(), j) for j in varying}
    modelled = list(originals.values())
    noisy = {signals[j]: found for j in varying if (found := _standstills(rows[present[:, j], j]))}
    sent_once = {signals[j]: _FOR_EVER for j in flat if present[:, j].mean() < 0.5}
    return SignalRoles(
        modelled=tuple(signals[j] for j in modelled),
        constant={signals[j]: (float(low[j]), float(high[j])) for j in flat},
        duplicate={signals[j]: signals[k] for j, k in original.items() if j != k},
        empty=tuple(name for j, name in enumerate(signals) if j not in varying and j not in flat),
        longest_repeat={name: longest for name, (longest, _) in noisy.items()},
        rests={name: rests for name, (_, rests) in noisy.items() if rests},
        sporadic={**sporadic, **sent_once},
    )


def complete_runs(runs: Sequence[Floats]) -> list[Floats]:
    """Cut runs (n, q) where any signal is missing, and leave those rows out."""
    pieces = []
    for run in runs:
        whole = np.isnan(run).sum(axis=1) == 0
        pieces += [run[start:stop] for start, stop in stretches(whole) if whole[start]]
    return pieces


def _standstills(values: Floats) -> tuple[int, tuple[float, ...]] | None:
    """-> a noisy signal's longest repeat, and its rests, which do not count for that.

    None for a signal that may rightly stand still, such as a setpoint or an on/off state.
    """
    edges = np.flatnonzero(np.diff(values, prepend=np.nan, append=np.nan))
    lengths, levels = np.diff(edges), values[edges[:-1]]
    long = lengths > min(256, max(2, len(values) / 20))
    rests = np.unique(levels[long])
    if lengths.mean() > 10 or len(np.unique(levels)) <= 2 + len(rests) or len(rests) > MOST_RESTS:
        return None
    longest = int(lengths[~long].max())
    # A coarse signal has standstills of all lengths, and its longest are no rests.
    if (lengths[long] < 10 * longest).any():
        return None
    # One that often stood at an end of its range, as at no load, may stay there for any time.
    ends = [end for end in (levels.min(), levels.max()) if np.sum(lengths[levels == end] > 2) > 2]
    return longest, tuple(np.union1d(rests, ends).tolist())
