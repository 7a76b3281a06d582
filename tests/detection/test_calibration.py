import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmkit import CmkitError, Healthy, Scores, Shape, TooLittleDataError, Windows
from cmkit.engine.learn.calibration import calibrate, standardisation

SHAPE = Shape(16, 4, 1)


def energy(windows):
    blame = (windows.view**2).mean(axis=1)
    return Scores(np.sqrt(blame.mean(axis=1)), blame)


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, 3))


def limit_of(values, **options):
    return calibrate(lambda _: energy, Healthy([values]), SHAPE, 5, **options)[1]


@given(st.lists(st.integers(1, 120), min_size=1, max_size=12), st.integers(1, 6))
def test_no_fit_sees_the_rows_that_it_is_judged_on(lengths, folds):
    numbered = np.arange(sum(lengths), dtype=float)[:, None]
    runs, fits, judged, progress = np.split(numbered, np.cumsum(lengths)[:-1]), [], [], []

    def fit(healthy):
        seen = set(np.concatenate(healthy.runs).ravel())
        assert healthy.windows(SHAPE)
        assert all((np.diff(run, axis=0) == 1).all() for run in healthy.runs)
        fits.append(seen)
        healthy.progress(1)

        def judge(windows):
            judged.append(seen & set(windows.series.ravel()))
            return energy(windows)

        return judge

    healthy = Healthy(runs, progress=progress.append)
    if sum(length for length in lengths if length >= 16) < 64:
        with pytest.raises(TooLittleDataError, match="at least 64 healthy rows"):
            calibrate(fit, healthy, SHAPE, folds)
        return
    calibrate(fit, healthy, SHAPE, folds)
    assert judged and not any(judged)
    assert len(fits) == 1 if folds == 1 else len(fits) <= folds + 1
    assert progress == sorted(progress) and progress[-1] == 1


def test_the_limit_is_beyond_chance_and_within_reach():
    limit = limit_of(noise(3000))
    assert energy(Windows(noise(200_000, seed=1), 16)).score.max() < limit < 2


@pytest.mark.parametrize("rows", [np.s_[100::400], np.s_[700:760]], ids=["spikes", "a fault"])
def test_unhealthy_moments_in_learning_hardly_move_the_limit(rows):
    values = noise(3000)
    values[rows, 0] += 100
    assert limit_of(values) < 1.15 * limit_of(noise(3000))


def test_the_limit_is_positive_and_finite_or_refused():
    assert limit_of(np.zeros((200, 3))) > 0

    def broken(windows):
        return Scores(np.full(windows.size, np.nan), energy(windows).blame)

    with pytest.raises(CmkitError, match="not finite"):
        calibrate(lambda _: broken, Healthy([noise(200)]), SHAPE, 5)


def test_a_detector_with_its_own_tolerances_is_fitted_once():
    fits = []
    _, limit = calibrate(fits.append, Healthy([noise(200)]), SHAPE, 0)
    assert (len(fits), fits[0].rows, limit) == (1, 200, 1)


def test_standardisation_ignores_outliers_and_keeps_rare_switches():
    values = np.c_[noise(1000)[:, 0], np.arange(1000) == 7, np.ones(1000)]
    values[::100, 0] = 1e6
    centre, spread = standardisation(values)
    assert (centre[0], spread[0]) == pytest.approx((0, 1), abs=0.1)
    assert spread[1] > 0 and spread[2] == 0
