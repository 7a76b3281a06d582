"""The fast numerics behind expected values and levels, against plain versions of them."""

import numpy as np
import pytest

from cmkit.engine.detect.levels import block_means, running_median
from cmkit.engine.expect.expectation import Expectation
from cmkit.engine.expect.lags import Lags, low_pass

CONSTANTS = (2.0, 32.0, 2048.0)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def with_holes(random, shape, share):
    return np.where(random.random(shape) < share, np.nan, random.normal(size=shape))


@pytest.mark.parametrize("rows", [1, 63, 64, 65, 300])
def test_low_pass_is_a_first_order_lag(random, rows):
    values, start = random.normal(size=(rows, 4)), random.normal(size=(3, 4))
    found = low_pass(values, CONSTANTS, start)
    for constant, state, own in zip(CONSTANTS, start, found, strict=True):
        for row, result in zip(values, own, strict=True):
            state = state + (1 - np.exp(-1 / constant)) * (row - state)
            assert result == pytest.approx(state)


def test_skipping_rows_leaves_the_lags_as_stepping_does(random):
    stepped, skipped = Lags(CONSTANTS, 2), Lags(CONSTANTS, 2)
    for rows, idle in [(1, 0), (200, 0), (7, 50), (90, 5000)]:
        values = with_holes(random, (rows, 2), 0.2)
        stepped.rest(idle)
        skipped.rest(idle)
        for row in values:
            stepped.step(row[None])
        skipped.skip(values)
        assert skipped.state == pytest.approx(stepped.state)
    assert skipped.age == stepped.age == 298


@pytest.mark.parametrize("missing", [0, 0.3])
def test_the_running_median_needs_three_of_five(random, missing):
    blocks = with_holes(random, (200, 2, 3), missing).round(1)
    found = running_median(blocks)
    assert found.shape == (196, 2, 3)
    for row, view, column in np.ndindex(found.shape):
        five = [value for value in blocks[row : row + 5, view, column] if not np.isnan(value)]
        median = np.median(five) if len(five) >= 3 else np.nan
        assert found[row, view, column] == pytest.approx(median, nan_ok=True)


def test_a_block_mean_is_bounded_and_needs_two_of_four(random):
    blocks, tolerance = with_holes(random, (200, 3), 0.4), np.array([0.5, 1.0, np.inf])
    found = block_means(blocks, tolerance)
    assert found.shape == (50, 3)
    for row, column in np.ndindex(found.shape):
        four = [value for value in blocks[4 * row : 4 * row + 4, column] if not np.isnan(value)]
        bounded = np.clip(four, -tolerance[column], tolerance[column])
        mean = bounded.mean() if len(four) >= 2 else np.nan
        assert found[row, column] == pytest.approx(mean, nan_ok=True)


def test_ignoring_signals_equals_a_regression_without_them(random):
    mixing = random.normal(size=(5, 8))
    covariance = mixing @ mixing.T
    precision, values = np.linalg.inv(covariance), random.normal(size=(60, 5))
    expectation = Expectation(**dict.fromkeys(Expectation._fields) | {"precision": precision})
    ignored = random.random((60, 5)) < 0.35
    residual, factor = expectation.without(values @ precision / precision.diagonal(), ignored)
    for row, j in np.ndindex(values.shape):
        known = [k for k in range(5) if k != j and not ignored[row, k]]
        weights = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known, j])
        variance = covariance[j, j] - weights @ covariance[known, j]
        assert residual[row, j] == pytest.approx(values[row, j] - weights @ values[row, known])
        assert factor[row, j] == pytest.approx((variance * precision[j, j]) ** -0.5)
