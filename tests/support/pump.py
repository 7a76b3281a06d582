"""Recordings of the simulated pump, and the names that a model gives to them."""

from collections import Counter

import numpy as np

import cmkit
from cmkit_plugins.simulator.plant import PRESETS, SIGNALS, Pump
from support.pipeline import frame


def healthy(seed=0, load=1.0, rows=2000):
    return frame(Pump(seed, load).run(rows, load), SIGNALS)


def faulty(faults, seed=1, load=1.0, rows=300):
    """100 healthy rows, then a preset's name or some `Fault`s."""
    pump, faults = Pump(seed, load), PRESETS[faults] if isinstance(faults, str) else faults
    return frame(np.vstack([pump.run(100, load), pump.run(rows, load, faults)]), SIGNALS)


def named(model, recording):
    """The name of nine in ten windows in alarm, or else the counts of all names."""
    counts = Counter(mode for mode in cmkit.score(model, recording).verdicts.mode if mode)
    return next((name for name, n in counts.items() if n >= 0.9 * counts.total()), counts)
