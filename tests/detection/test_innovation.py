"""The detector's numerics, against plain versions of them."""

import numpy as np
import pytest
from scipy import signal, stats

from cmkit import Healthy, Shape, Windows
from cmkit.testing import check_detector
from cmkit_plugins.innovation import channels, tolerance
from cmkit_plugins.innovation.detector import InnovationDetector
from cmkit_plugins.innovation.parts import LEVEL, SPREAD, Parts
from cmkit_plugins.simulator.plant import Pump


def standard(rows, seed=0):
    values = Pump(seed).run(rows)
    return (values - values.mean(axis=0)) / values.std(axis=0)


def fitted(healthy, window=None, depth=None):
    detector = InnovationDetector()
    detector.shape = detector.plan(healthy, window, depth)
    detector.fit(healthy)
    return detector


def test_it_passes_the_exam_for_detectors():
    check_detector(InnovationDetector())


@pytest.mark.parametrize("context", [[], [0, 3]])
def test_channels_are_regression_residuals(context):
    values = standard(3000)
    fit, held_out, _ = channels.fit_channels([values], 2, context, np.zeros(8, bool))
    old, new = values[:-1], values[1:]

    def residual(*regressors):
        design = np.column_stack([np.ones(len(new)), *regressors])
        return new[:, 2] - design @ np.linalg.lstsq(design, new[:, 2])[0]

    found = fit(values).reshape(4, 8, -1)[:, 2]
    others = [0, 1, 3, 4, 5, 6, 7]
    assert found[channels.VALUE] == pytest.approx(
        residual(old[:, context], new[:, context]), abs=0.01
    )
    assert found[channels.RELATION] == pytest.approx(
        residual(old[:, others], new[:, others]), abs=0.01
    )
    if not context:
        assert found[channels.INNOVATION] == pytest.approx(residual(old[:, 2]), abs=0.01)
        assert found[channels.STEP] == pytest.approx(np.diff(values[:, 2]), abs=0.01)
    assert held_out.reshape(4, 8, -1)[channels.RELATION, 2].std() > found[channels.RELATION].std()


def test_a_part_gives_a_trimmed_mean_and_a_deviation():
    values = np.random.default_rng(0).normal(5, 2, (4, 16_000))
    summary = Parts(4, 16).every(values, 16)[:, :, 0]
    pieces = values.reshape(4, -1, 16)
    assert summary[LEVEL, channels.VALUE] == pytest.approx(stats.trim_mean(pieces[0], 2 / 16, 1))
    assert summary[LEVEL, channels.INNOVATION] == pytest.approx(pieces[2].mean(axis=1))
    assert summary[SPREAD].mean() == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize("pole", [0, 0.9])
def test_independent_samples_follow_the_theory(pole):
    values = signal.lfilter([1], [1, -pole], np.random.default_rng(0).normal(size=(1, 50_000)))
    expected = 50_000 * (1 - pole) / (1 + pole)
    assert tolerance.independent_samples(values) == pytest.approx([expected], rel=0.2)


@pytest.mark.parametrize("stride", [1, 7, 300])
@pytest.mark.parametrize("window", [None, 1, 2, 5, 13, 31, 288])
def test_a_window_scores_the_same_alone_and_in_a_batch(window, stride):
    detector = fitted(Healthy([standard(1500)], context=(1,)), window)
    series = standard(1000, seed=1)
    series[500:, 2] += 4
    windows = Windows(series, detector.shape.window, stride)
    together = detector.score(windows)
    for index in range(0, windows.size, 41):
        alone = detector.score(Windows(windows.view[index], windows.length))
        assert alone.score[0] == pytest.approx(together.score[index], abs=1e-9)
        assert alone.blame[0] == pytest.approx(together.blame[index], abs=1e-9)
    assert np.isfinite(together.score).all() and not together.blame[:, 1].any()


def test_blocks_that_follow_each_other_score_like_one():
    detector, series = fitted(Healthy([standard(1500)])), standard(1000, seed=1)
    series[500:, 2] += 4
    window = detector.shape.window
    whole = detector.score(Windows(series, window)).blame
    for start in [*range(0, 800, 40), 100, 100, 0]:
        block = detector.score(Windows(series[start : start + window + 39], window))
        assert block.blame == pytest.approx(whole[start : start + 40], abs=1e-9)


@pytest.mark.parametrize(
    ("runs", "rows", "period", "shape"),
    [
        (1, 100, 1, Shape(34, 2, 1)),
        (1, 400, 1, Shape(67, 4, 1)),
        (40, 512, 1, Shape(99, 4, 1)),
        (100, 40, 1, Shape(21, 2, 1)),
        (1, 100_000, 1 / 12_000, Shape(2048, 8, 2048)),
        (30, 2560, 1 / 25_600, Shape(1280, 8, 1280)),
    ],
)
def test_the_plan_fits_the_data(runs, rows, period, shape):
    healthy = Healthy(np.split(standard(runs * rows), runs), period)
    assert fitted(healthy).shape == shape


def test_impacts_in_a_waveform_are_found_and_blamed():
    random = np.random.default_rng(0)
    hum = np.sin(np.arange(120_000) * 0.02)[:, None]
    wave = hum + 0.3 * random.normal(size=(120_000, 3))
    impacts = 2.5 * (np.arange(20_480) % 200 == 0)
    wave[-20_480:, 1] += signal.lfilter([1], [1, 1.2, 0.95], impacts)
    detector = fitted(Healthy([wave[:50_000]], 1 / 25_600))
    assert detector.score(Windows(wave[50_000:-20_480], 2048, 2048)).score.max() < 0.5
    scores = detector.score(Windows(wave[-20_480:], 2048, 2048))
    assert scores.score.min() > 1 and set(scores.blame.argmax(axis=1)) == {1}
