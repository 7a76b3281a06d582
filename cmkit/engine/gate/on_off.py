"""Recognises a machine that switches on and off, and learns its rhythm."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cmkit.contracts.source import Floats
from cmkit.engine.streaks import Flags, fill_forward, stretches
from cmkit.engine.traits import LEAST_CHANGE, Cycles

CYCLES_JUDGED = 5
"""The rhythm is the median of so many cycles, so that a weekend or a jog does not count."""
_OFF, _ON = 0.1, 0.35
"""As shares of its running level: a signal is off below the first and on above the second."""
_LEAST_ROWS = 5
_LEAST_RUNNING = 60
"""Rows, without which a gate would leave too little to learn from."""
_EVEN = 0.5
"""The most scatter, as the standard deviation of logarithms, of lengths that count as even."""
_HALF_A_DAY = 43200.0
"""A longer cycle that no timer keeps follows shifts or the weather, and so does its duty."""


class Switch(NamedTuple):
    """A signal with two levels and little between."""

    column: int
    threshold: float
    goes_off: bool
    """Its lower level is about 0."""
    on: Flags
    """(n,)"""
    between: float
    """The share of rows that are at neither level."""


def find_switches(rows: Floats, columns: Sequence[int]) -> list[Switch]:
    """rows (n, q) -> the switches among `columns`, those that say most plainly "off" first."""
    found = [switch for j in columns if (switch := _switch(rows[:, j], j))]
    return sorted(found, key=lambda s: (not s.goes_off, s.between, -s.on.sum()))


def _switch(values: Floats, column: int) -> Switch | None:
    known = values[~np.isnan(values)]
    if len(known) < max(_LEAST_RUNNING, len(values) / 2):
        return None
    bottom, top = np.quantile(known, [0.005, 0.995])
    if top <= bottom:
        return None
    goes_off = bool(abs(bottom) < _OFF * top)
    if goes_off:
        level = np.median(known[known > _OFF * top])
        low, high = _OFF * level, _ON * level
        threshold = float(f"{1.5 * low:.2g}") if np.ptp(known[known > low]) else level / 2
    else:
        low, threshold, high = bottom + np.array([1, 1.5, 2]) / 3 * (top - bottom)
    below, above = np.count_nonzero(known <= low), np.count_nonzero(known >= high)
    between = len(known) - below - above
    if below < _LEAST_ROWS or between > min(above / 20, below / 3):
        return None
    on = fill_forward(values > threshold, ~np.isnan(values), known[0] > threshold)
    # Single rows at 0 are a sensor that drops out, and single rows above it are events.
    for state in (False, True):
        if (
            np.median([stop - start for start, stop in stretches(on) if on[start] == state] or [0])
            < 3
        ):
            return None
    return Switch(column, float(threshold), goes_off, on, between / len(known))


def stops_machine(
    switch: Switch, switches: Sequence[Switch], rows: Floats, others: Sequence[int]
) -> bool:
    """Whether the whole machine stands while the switch is off, and not just a fan or a valve."""
    if not switch.goes_off or switch.on.sum() < _LEAST_RUNNING:
        return False
    on, off = switch.on, ~switch.on
    reacting = 1
    for values in rows[:, [j for j in others if j != switch.column]].T:
        while_on, while_off = (values[part & ~np.isnan(values)] for part in (on, off))
        if min(len(while_on), len(while_off)) < _LEAST_ROWS:
            continue
        if np.quantile(np.abs(while_on), 0.5) < _OFF * np.quantile(np.abs(while_off), 0.75):
            return False  # something else works then, such as a standby pump
        steps = np.diff(values, prepend=np.nan)
        rising, falling = (steps[part & ~np.isnan(steps)] for part in (on, off))
        reacting += differ(while_on, while_off) or differ(rising, falling)
    # Another drive that mostly runs meanwhile shows that only a part of the machine is off.
    busy = [s for s in switches if s.goes_off and np.mean(s.on[off]) > 0.5]
    return 2 * reacting >= len({*others, switch.column}) and not busy


def differ(first: Floats, second: Floats) -> bool:
    """Whether the middle halves of two samples do not overlap."""
    if not len(first) or not len(second):
        return False
    (low, high), (other_low, other_high) = (np.quantile(x, [0.25, 0.75]) for x in (first, second))
    return bool(low > other_high or other_low > high)


def learn_cycles(
    signal: str, switch: Switch, lengths: Sequence[int], seconds: float, *, is_gate: bool
) -> Cycles | None:
    """`lengths` are those of the unbroken stretches in the switch's rows, `seconds` apart."""
    pairs, longest = [], 0
    for on in np.split(switch.on, np.cumsum(lengths)[:-1]):
        spans = [(stop - start, on[start]) for start, stop in stretches(on)]
        longest = max([longest, *(rows for rows, is_on in spans if is_on)])
        whole = spans[1:-1]
        pairs += [(a[0], b[0]) for a, b in pairwise(whole) if b[1]]
    if len(pairs) < (2 if is_gate else 8):
        return None
    off_rows, on_rows = np.array(pairs, float).T
    shortest, scatter = np.median(pairs, axis=0).min(), np.log(pairs).std(axis=0).max()
    # Two operating points are a rhythm only if they alternate often, and evenly.
    if shortest < 3 or (not is_gate and scatter > _EVEN):
        return None
    follows_demand = np.median(on_rows + off_rows) * seconds > _HALF_A_DAY and scatter > _EVEN / 5
    doubt = 1 + 4 / len(pairs)  # few cycles show little of how much they vary

    def band(values: Floats) -> tuple[float, float]:
        logs = np.log(values)
        medians = np.median(sliding_window_view(logs, min(CYCLES_JUDGED, len(logs))), axis=1)
        margin = doubt * max(np.log(LEAST_CHANGE), 1.5 * logs.std(), 2 / shortest)
        return float(np.exp(medians.min() - margin)), float(np.exp(medians.max() + margin))

    return Cycles(
        signal=signal,
        threshold=switch.threshold,
        usual_on=np.median(on_rows) * seconds,
        usual_off=np.median(off_rows) * seconds,
        longest_on=longest * seconds * max(2, np.exp(2 * np.log(on_rows).std())) ** doubt,
        shortest_cycle=band(on_rows + off_rows)[0] * seconds,
        ratio=None if follows_demand else band(on_rows / off_rows),
    )
