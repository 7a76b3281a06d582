"""`nearest` without `adapt`."""

import numpy as np
import pandas as pd
import pytest

import cmkit
from cmkit import Healthy, Shape, Windows
from cmkit_plugins.nearest.detector import NearestDetector, NearestOptions

RECIPES = np.array([[0, 0], [0, 10], [10, 0], [10, 10], [5, 10]])


def fitted(runs, window, **options):
    detector = NearestDetector(NearestOptions(**options))
    detector.shape = Shape(window, 1, 1)
    detector.fit(Healthy(runs))
    return detector


def batch(setting, seed, rows=400):
    values = setting + 0.2 * np.random.default_rng(seed).normal(size=(rows, 2))
    return pd.DataFrame(values, pd.date_range("2024", periods=rows, freq="s"), ["heat", "speed"])


def test_a_window_is_rebuilt_as_the_mean_of_its_nearest_healthy_ones():
    first, second, new = np.random.default_rng(0).normal(size=(3, 60, 2))
    examples = [run[i : i + 5] for run in (first, second) for i in range(56)]
    rebuilt = fitted([first, second], 5, neighbours=3).rebuild(Windows(new, 5))
    for i, window in enumerate(rebuilt):
        ranked = sorted(examples, key=lambda example: ((example - new[i : i + 5]) ** 2).sum())
        np.testing.assert_allclose(window, np.mean(ranked[:3], axis=0), atol=2e-4)


def test_ties_fall_the_same_way_alone_and_in_a_batch():
    healthy, new = np.random.default_rng(1).integers(3, size=(2, 300, 2)) * 0.1
    detector = fitted([healthy], 4)
    alone = [detector.rebuild(Windows(new[i : i + 4], 4))[0] for i in range(297)]
    np.testing.assert_array_equal(detector.rebuild(Windows(new, 4)), alone)


def test_the_memory_is_bounded():
    healthy = np.random.default_rng(2).normal(size=(5000, 2))
    assert fitted([healthy], 4, examples=100).state()["examples"].shape == (100, 8)


@pytest.mark.parametrize("scorer", ["mae", "mahalanobis", "spa"])
def test_it_knows_each_recipe_and_no_other(scorer):
    healthy = [batch(RECIPES[n % 5], n) for n in range(15)]
    model = cmkit.train(healthy, detector="nearest", scorer=scorer)
    for n, recipe in enumerate(RECIPES):
        assert not cmkit.score(model, batch(recipe, 100 + n)).episodes
    # Both values are within their healthy ranges, and the mix lies between known recipes.
    stranger = cmkit.score(model, batch(np.array([2, 6]), 200))
    assert stranger.verdicts.alarm.mean() > 0.9
