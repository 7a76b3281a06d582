import numpy as np
import pytest
from sklearn.decomposition import TruncatedSVD

from cmkit import CmkitError, Healthy, Shape, Windows
from support.rebuilding import fitted_detector, plant, restored


def test_rebuild_matches_scikit_learn():
    learned, met = (Windows(plant(800, seed), 24) for seed in (0, 1))
    peer = TruncatedSVD(2, algorithm="arpack", random_state=0).fit(learned.view.reshape(-1, 96))
    reach = np.abs(peer.transform(learned.view.reshape(-1, 96))).max(axis=0)
    expected = peer.inverse_transform(peer.transform(met.view.reshape(-1, 96)).clip(-reach, reach))
    assert np.allclose(fitted_detector("pca").rebuild(met).reshape(-1, 96), expected)


def test_score_is_the_mean_of_t2_and_q():
    rows, met = plant(800, 0), np.random.default_rng(1).normal(size=(50, 4))
    detector = fitted_detector("pca", Healthy([rows]), Shape(1, 1, 1), rank=2)
    variances, directions = np.linalg.eigh(rows.T @ rows / 800)
    code = met @ directions
    t2, q = (code[:, 2:] ** 2 / variances[2:]).sum(axis=1), (code[:, :2] ** 2).sum(axis=1)
    scores = detector.score(Windows(met, 1))
    assert np.allclose(scores.score, (t2 / 2 + q / variances[:2].sum()) / 2)
    assert np.allclose(scores.blame.sum(axis=1), scores.score)


def test_a_swing_along_the_components_raises_t2_and_is_not_rebuilt():
    detector = fitted_detector("pca", Healthy([plant(800, 0)]))
    clean = np.sqrt(2) * np.sin(0.4 * np.arange(24)[:, None] + [0.0, 0.8, 1.9, 2.5])
    swing = Windows(10 * clean, 24)
    assert detector.score(swing).score > 20 * detector.score(Windows(plant(24, 1), 24)).score
    assert np.abs(detector.rebuild(swing)).max() < 3


def test_a_window_wider_than_the_data_allows_is_rebuilt_in_pieces():
    detector = fitted_detector("pca", Healthy([plant(140, 0)], scorer="mae"))
    met = Windows(plant(90, 1), 24, stride=5)
    assert 24 % detector.span
    assert np.abs(detector.rebuild(met) - met.view).mean() < 0.06
    assert np.array_equal(restored(detector).rebuild(met), detector.rebuild(met))


def test_context_explains_the_others_and_never_raises_the_score():
    def loaded(seed, scale):
        random = np.random.default_rng(seed)
        load = scale * random.normal(size=(3000, 1))
        return np.hstack([load, plant(3000, seed) + 0.5 * load])

    detector = fitted_detector("pca", Healthy([loaded(0, 1)], context=(0,)))
    usual, heavy = (detector.score(Windows(loaded(1, scale), 24)) for scale in (1, 4))
    assert heavy.score.mean() < 1.5 * usual.score.mean()
    assert np.allclose(heavy.blame[:, 0], 0)
    unexplained = loaded(1, 1) * [0, 1, 1, 1, 1]
    assert detector.score(Windows(unexplained, 24)).score.mean() > 10 * usual.score.mean()


def test_one_value_in_a_window_still_scores():
    rows = np.random.default_rng(0).normal(size=(200, 1))
    detector = fitted_detector("pca", Healthy([rows]), Shape(1, 1, 1))
    near, far = detector.score(Windows(np.array([[0.5], [9.0]]), 1)).score
    assert far > 100 * near > 0


def test_a_rank_that_would_rebuild_everything_is_refused():
    with pytest.raises(CmkitError, match="below 96"):
        fitted_detector("pca", rank=96)
