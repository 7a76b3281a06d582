"""A small plant, and a short way to fit detectors and scorers without the engine."""

import numpy as np

from cmkit import Healthy, Shape
from cmkit.registry import Registry

SHAPE = Shape(window=24, depth=6, stride=1)


def plant(rows, seed, frequency=0.4):
    """(rows, 4): four sensors that see one oscillation, with a little noise."""
    random = np.random.default_rng(seed)
    phase = frequency * np.arange(rows)[:, None] + random.uniform(0, 7) + [0.0, 0.8, 1.9, 2.5]
    return np.sqrt(2) * np.sin(phase) + 0.05 * random.normal(size=(rows, 4))


def created(kind, name, shape=SHAPE, **options):
    plugin = Registry.installed().create(kind, name, options)
    plugin.shape = shape
    return plugin


def fitted_detector(name, healthy=None, shape=SHAPE, **options):
    detector = created("detector", name, shape, **options)
    detector.fit(healthy or Healthy([plant(800, 0)], scorer="mae"))
    return detector


def restored(plugin):
    fresh = type(plugin)(plugin.config)
    fresh.shape = plugin.shape
    fresh.restore({key: array.copy() for key, array in plugin.state().items()})
    return fresh
