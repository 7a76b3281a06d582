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
    """(k, q): operating points."""
    radius: Floats
    """(q,): healthy levels stay this near to one of them."""
    context: NDArray[np.int64]


def learn(healthy: Healthy, shape: Shape) -> tuple[Channels, Normal]:
    runs = [windows.series for windows in healthy.windows(shape)]
    parts, context, width = Parts.of(shape), list(healthy.context), runs[0].shape[1]
    thinned = np.concatenate([run[:: 1 + healthy.rows // 4096] for run in runs])
    drifting = independent_samples(thinned.T) < DRIFTING
    channels, held_out, usual = fit_channels(runs, shape.depth, context, drifting)

    # Parts overlap, unless there are plenty.
    hop = max(1, parts.rows // (8 if len(usual) < 512 * parts.rows else 2))
    starts = np.cumsum([len(run) - shape.depth + 1 for run in runs])[:-1]

    def describe() -> Floats:
        each = [parts.every(run, hop) for run in np.split(held_out, starts, axis=1)]
        return np.concatenate(each, axis=-1)

    features = describe()
    last_usual = np.maximum.accumulate(np.where(usual, np.arange(len(usual)), usual.argmax()))
    held_out[:, ~usual] = held_out[:, last_usual[~usual]]
    clean = describe()
    values = held_out.reshape(4, width, -1)
    step, quantum = _resolution(values[STEP][:, usual])
    floor = np.maximum(step / 4, quantum)[:, None] + 1e-3
    for spreads in features[SPREAD], clean[SPREAD]:
        np.log(np.maximum(spreads, floor), out=spreads)

    found = habits(features, clean, parts, hop, healthy.period)
    levels = clean[LEVEL] - found.centre[LEVEL, ..., None]
    watched = np.setdiff1d(np.arange(width), context)
    shift = np.ones(width)
    shift[watched] = shift_tolerance(
        values[INNOVATION, watched][:, usual], levels[INNOVATION, watched], parts, healthy.period
    )
    inverse_tolerance, gains = 1 / _tolerances(found, shift, quantum), channels.gains()
    inverse_tolerance[:, context] = gains[:, context] = 0
    points, radius = operating_points(levels[VALUE], parts, hop)
    return channels, Normal(
        floor=floor,
        centre=found.centre[..., None],
        scatter=found.scatter[LEVEL, :INNOVATION, :, None],
        inverse_tolerance=inverse_tolerance[..., None],
        seen=np.maximum(found.seen[LEVEL, VALUE], 0.4 * quantum + 1e-3)[:, None],
        drift=(found.drift[LEVEL, VALUE] / 2 * drifting)[:, None],
        gains=gains,
        points=points,
        radius=radius,
        context=np.array(context, np.int64),
    )


def _tolerances(found: Habits, shift: Floats, quantum: Floats) -> Floats:
    """(9, q), in the order of the detector's views. Changes too small to matter are let pass."""
    levels = np.s_[LEVEL, :INNOVATION]
    noise = np.exp(found.centre[SPREAD, :INNOVATION])
    next_quantum = np.where(quantum > 0, found.seen[levels] + 1.2 * quantum, 0)
    sudden = np.max([found.sudden[levels], next_quantum, noise], axis=0)
    # A relation is held tighter than the level only as far as it explains the signal.
    unexplained = np.clip((noise / noise[VALUE]) ** 2, 0.4, 1)
    lasting = np.max([found.lasting[levels], next_quantum, noise * unexplained], axis=0)

    # The floor hides how much the steps of a coarse signal vary by chance.
    coarseness = quantum / np.exp(found.centre[SPREAD, STEP])
    jitter = np.maximum(found.sudden[SPREAD, STEP], np.log(LEAST_NOISE_CHANGE + 1.5 * coarseness))
    spreads = np.maximum(found.lasting[SPREAD], np.log(LEAST_NOISE_CHANGE))
    spreads[RELATION] *= MARGIN  # the noise of other signals leaks in
    return np.vstack([sudden, shift, jitter, lasting, spreads[RELATION:]])


def _resolution(steps: Floats) -> tuple[Floats, Floats]:
    """(q, n) -> each signal's usual step, and its quantum if it often stands still, else 0."""
    sizes = np.abs(steps - np.median(steps, axis=1, keepdims=True))
    usual = np.sqrt(np.mean(tame(sizes, 0.02) ** 2, axis=1))
    moves = (size[size > 0.05 * step + 1e-9] for size, step in zip(sizes, usual, strict=True))
    quantum = [np.median(move) if 0 < len(move) < 0.85 * steps.shape[1] else 0 for move in moves]
    return usual, np.array(quantum)
