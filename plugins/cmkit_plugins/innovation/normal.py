"""Learns what the parts of a healthy window look like."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cmkit import Floats, Healthy, Shape

from .channels import INNOVATION, RELATION, STEP, VALUE, Channels, fit_channels
from .parts import LEVEL, SPREAD, Parts
from .points import operating_points
from .tolerance import MARGIN, Habits, habits, independent_samples, shift_tolerance, tame

DRIFTING = 10
"""A signal drifts if learning held fewer independent samples of it than this."""
LEAST_NOISE_CHANGE = 1.5
"""However steady the noise was, it may change by this factor."""


class Normal(NamedTuple):
    floor: Floats
    """(q, 1): a spread below this is rounding."""
    centre: Floats
    """(2, 4, q, 1): the healthy level and log spread of each channel."""
    scatter: Floats
    """(2, q, 1): of the levels of VALUE and RELATION."""
    inverse_tolerance: Floats
    """(9, q, 1): by view; 0 for context."""
    seen: Floats
    """(q, 1): how far each signal's level went from its centre."""
    drift: Floats
    """(q, 1): how much further it may wander before that counts against its relation."""
    gains: Floats
    """(q, q): how far the level of each other signal (column) moves a relation (row)."""
    points: Floats
    radius: Floats
    context: NDArray[np.int64]


def learn(healthy: Healthy, shape: Shape) -> tuple[Channels, Normal]:
    runs = [windows.series for windows in healthy.windows(shape)]
    rows, parts, context = np.concatenate(runs), Parts.of(shape), list(healthy.context)
    width, hop = rows.shape[1], max(1, parts.rows // 8, len(rows) // 4096)
    hop = next(size for size in range(min(hop, parts.rows), 0, -1) if parts.rows % size == 0)
    drifting = independent_samples(rows[:: 1 + len(rows) // 4096].T) < DRIFTING
    channels, held_out, usual = fit_channels(runs, shape.depth, context, drifting)
    # Outliers give way to the last usual row.
    stand_ins = np.maximum.accumulate(np.where(usual, np.arange(len(usual)), usual.argmax()))
    without_outliers = held_out if usual.all() else held_out[:, stand_ins]
    steps, innovations = (held_out.reshape(4, width, -1)[c][:, usual] for c in (STEP, INNOVATION))
    step, quantum = _resolution(steps)
    floor = np.maximum(step / 4, quantum)[:, None] + 1e-3

    def describe(values: Floats) -> Floats:
        starts = np.cumsum([len(run) - shape.depth + 1 for run in runs])[:-1]
        each = [parts.every(run, hop) for run in np.split(values, starts, axis=1)]
        features = np.concatenate(each, axis=-1)
        features[SPREAD] = np.log(np.maximum(features[SPREAD], floor))
        return features

    features = describe(held_out)
    clean = features if usual.all() else describe(without_outliers)
    found = habits(features, clean, parts, hop, healthy.period)
    levels = clean[LEVEL] - found.centre[LEVEL, ..., None]

    watched = np.setdiff1d(np.arange(width), context)
    shift = innovations.std(axis=1) + 1e-4
    by_chance = shift_tolerance(
        innovations[watched], levels[INNOVATION, watched], parts.rows, healthy.period
    )
    shift[watched] = np.maximum(shift[watched], by_chance)
    weights = 1 / _tolerances(found, shift, quantum)
    gains = channels.gains()
    weights[:, context] = gains[:, context] = 0
    return channels, Normal(
        floor,
        found.centre[..., None],
        found.scatter[LEVEL, :INNOVATION, :, None],
        weights[..., None],
        np.maximum(found.seen[LEVEL, VALUE], 0.4 * quantum + 1e-3)[:, None],
        (found.drift[LEVEL, VALUE] / 2 * drifting)[:, None],
        gains,
        *operating_points(levels[VALUE], parts, hop),
        np.array(context, np.int64),
    )


def _tolerances(found: Habits, shift: Floats, quantum: Floats) -> Floats:
    """(9, q), in the order of the detector's views. Changes too small to matter are let pass."""
    noise = np.exp(found.centre[SPREAD, :INNOVATION])
    next_quantum = np.where(quantum > 0, found.seen[LEVEL, :INNOVATION] + 1.2 * quantum, 0)
    sudden, lasting = np.maximum(
        [found.sudden[LEVEL, :INNOVATION], found.lasting[LEVEL, :INNOVATION]], next_quantum
    )
    # A relation is held tighter than the level only as far as it explains the signal.
    unexplained = np.clip((noise / noise[VALUE]) ** 2, 0.4, 1)
    least = np.log(LEAST_NOISE_CHANGE)
    spreads = np.maximum(found.lasting[SPREAD], least)
    spreads[RELATION] *= MARGIN  # the noise of other signals leaks in
    jitter = np.maximum(found.sudden[SPREAD, STEP], least)
    return np.vstack(
        [
            np.maximum(sudden, noise),
            shift,
            jitter,
            np.maximum(lasting, noise * unexplained),
            spreads[RELATION:],
        ]
    )


def _resolution(steps: Floats) -> tuple[Floats, Floats]:
    """(q, n) -> each signal's usual step, and its quantum if it often stands still, else 0."""
    sizes = np.abs(steps - np.median(steps, axis=1, keepdims=True))
    usual = np.sqrt(np.mean(tame(sizes, 0.02) ** 2, axis=1))
    moves = (size[size > 0.05 * step + 1e-9] for size, step in zip(sizes, usual, strict=True))
    quantum = [np.median(move) if 0 < len(move) < 0.85 * steps.shape[1] else 0 for move in moves]
    return usual, np.array(quantum)
