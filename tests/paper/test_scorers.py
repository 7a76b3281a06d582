import numpy as np
import pytest
import scipy.linalg

from cmkit import CmkitError, Healthy, Shape, Windows, subspace
from support.rebuilding import SHAPE, created, fitted_detector, plant, restored

SCORERS = [
    ("mae", {}),
    ("mahalanobis", {}),
    ("spa", {}),
    ("spa", {"measure": "gap"}),
    ("spa", {"measure": "chordal"}),
]


@pytest.fixture(scope="module")
def rebuild():
    return fitted_detector("pca").rebuild


def fitted(name, rebuild, context=(), shape=SHAPE, **options):
    scorer = created("scorer", name, shape, **options)
    scorer.fit(Healthy([plant(800, 0)], context=context), rebuild)
    return scorer


def judge(scorer, rebuild, series):
    windows = Windows(series, scorer.shape.window)
    return scorer.score(windows, rebuild(windows))


@pytest.mark.parametrize(("name", "options"), SCORERS)
def test_a_weak_sensor_is_found_and_blamed(name, options, rebuild):
    scorer = fitted(name, rebuild, **options)
    healthy = judge(scorer, rebuild, plant(200, 1))
    faulty = judge(scorer, rebuild, plant(200, 1) * [1, 1, 0.5, 1])
    assert faulty.score.min() > 2 * healthy.score.max()
    assert (faulty.blame.argmax(axis=1) == 2).all()


@pytest.mark.parametrize(("name", "options"), SCORERS)
def test_context_never_raises_the_score(name, options, rebuild):
    scorer, series = fitted(name, rebuild, context=(1,), **options), plant(60, 1)
    rebuilt = rebuild(Windows(series, 24))
    calm, wild = (scorer.score(Windows(series * [1, k, 1, 1], 24), rebuilt) for k in (1, 50))
    assert np.array_equal(calm.score, wild.score)
    assert not wild.blame[:, 1].any()


@pytest.mark.parametrize(("name", "options"), [*SCORERS, ("spa", {"measure": "smallest"})])
def test_a_score_depends_on_its_window_alone(name, options, rebuild):
    scorer, series = fitted(name, rebuild, **options), plant(400, 1)
    series[100:140], series[200], series[300:340] = 0, 1e6, 2
    together = judge(scorer, rebuild, series)
    alone = [judge(restored(scorer), rebuild, series[at : at + 24]) for at in range(0, 377, 4)]
    assert np.isfinite(together.score).all()
    assert (together.blame >= 0).all()
    assert np.allclose(together.score[::4], [one.score[0] for one in alone], 1e-6, 1e-7)


def test_mae_is_the_mean_absolute_error(rebuild):
    windows = Windows(plant(60, 1), 24)
    expected = np.abs(windows.view - rebuild(windows)).mean(axis=(1, 2))
    assert np.allclose(judge(fitted("mae", rebuild), rebuild, windows.series).score, expected)


def test_mahalanobis_matches_its_definition(rebuild):
    def errors(series):
        windows = Windows(series, 24)
        return (windows.view - rebuild(windows)).reshape(-1, 4, 24)

    covariance = np.cov(np.concatenate(errors(plant(800, 0))).T, bias=True)
    met = errors(plant(30, 1))
    expected = [np.sqrt(np.mean(e * np.linalg.solve(covariance, e.T).T)) for e in met]
    found = judge(fitted("mahalanobis", rebuild, floor=1e-9), rebuild, plant(30, 1))
    assert np.allclose(found.score, expected, rtol=1e-2)


def test_mahalanobis_floor_forgives_rounding_of_an_exact_relation():
    def with_sum(seed):
        pair = np.random.default_rng(seed).normal(size=(800, 2))
        return np.column_stack([pair, pair.sum(axis=1)])

    def nothing(windows):
        return np.zeros(windows.view.shape)

    scorer = created("scorer", "mahalanobis")
    scorer.fit(Healthy([with_sum(0)]), nothing)
    exact, rounded = (judge(scorer, nothing, s).score for s in (with_sum(1), with_sum(1).round(1)))
    assert rounded.mean() < 1.1 * exact.mean()


@pytest.mark.parametrize("shape", [SHAPE, Shape(24, 3, 1)])
@pytest.mark.parametrize(
    ("measure", "of_angles"),
    [
        ("smallest", np.min),
        ("gap", lambda angles: np.sin(angles.max())),
        ("chordal", lambda angles: np.sum(np.sin(angles) ** 2)),
    ],
)
def test_spa_matches_an_svd_and_scipy_per_window(measure, of_angles, shape, rebuild):
    windows = Windows(plant(80, 1, frequency=0.5), 24)
    scorer = fitted("spa", rebuild, shape=shape, measure=measure)
    assert scorer.rank == 2

    def plain(*pair):
        bases = [np.linalg.svd(subspace.hankel(side, shape.depth))[0][:, :2] for side in pair]
        return of_angles(scipy.linalg.subspace_angles(*bases))

    expected = list(map(plain, windows.view, rebuild(windows)))
    assert np.allclose(judge(scorer, rebuild, windows.series).score, expected, rtol=0, atol=1e-6)


def test_spa_refuses_what_could_never_alarm(rebuild):
    with pytest.raises(CmkitError, match="no room for a subspace of rank 4"):
        fitted("spa", rebuild, shape=Shape(24, 1, 1), measure="gap", rank=4)
    with pytest.raises(CmkitError, match="rank needs the measure"):
        created("scorer", "spa", rank=2)
