"""Whatever rebuilds and whatever scores, a plain fault stands far above health."""

from functools import cache

import numpy as np
import pytest

from cmkit import Healthy, Windows
from cmkit_plugins.simulator.plant import Pump
from support.rebuilding import SHAPE, created, fitted_detector

RECORDINGS = {
    "white noise": np.random.default_rng(0).normal(size=(3300, 2)),
    "pump": Pump(0).run(3300),
}


@cache
def learned(name, recording):
    rows = RECORDINGS[recording]
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    healthy = Healthy([rows[:3000]], scorer="spa")
    options = {} if name == "pca" else {"steps": 100}
    return fitted_detector(name, healthy, **options), healthy, rows[3000:]


@pytest.mark.parametrize("recording", RECORDINGS)
@pytest.mark.parametrize("measure", ["mae", "spa", "mahalanobis"])
@pytest.mark.parametrize("name", ["pca", "dense-ae", "lstm-ae"])
def test_a_shift_or_noise_in_any_signal_is_seen(name, measure, recording):
    if name != "pca":
        pytest.importorskip("torch")
    detector, healthy, later = learned(name, recording)
    scorer = created("scorer", measure)
    scorer.fit(healthy, detector.rebuild)

    def scores(rows):
        windows = Windows(rows, SHAPE.window, 4)
        return scorer.score(windows, detector.rebuild(windows)).score

    highest = scores(later).max()
    noise = np.random.default_rng(1).normal(size=(len(later), 1))
    for signal in np.eye(later.shape[1]):
        assert scores(later + 9 * signal).min() > 1.3 * highest
        assert np.median(scores(later + 9 * noise * signal)) > 1.3 * highest
