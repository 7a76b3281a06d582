import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmkit.engine.modes.signature import Reference, moments, projected, rearranged

RANDOM = np.random.default_rng(0)
HEALTHY, STRETCH = RANDOM.normal(size=(5000, 3)), RANDOM.normal(size=(300, 3))


@given(st.integers(1, 6), st.lists(st.integers(0, 20), min_size=1, max_size=3), st.floats(0, 1e6))
def test_moments_are_those_of_plain_hankel_columns(depth, extra_rows, shift):
    runs = [
        HEALTHY[100 * i : 100 * i + depth + extra] + shift for i, extra in enumerate(extra_rows)
    ]
    columns = [run[j : j + depth].ravel() for run in runs for j in range(len(run) - depth + 1)]
    mean, covariance = moments(runs, depth)
    assert mean == pytest.approx(np.mean(columns, axis=0))
    assert covariance == pytest.approx(np.cov(columns, rowvar=False, bias=True), abs=1e-8)


def distance(first, second):
    reference = Reference.fit([HEALTHY], 4)
    return reference.signature(first).distance_to(reference.signature(second))


@pytest.mark.parametrize(
    ("mild", "severe"),
    [
        (STRETCH + np.array([2, 0, 0]), STRETCH + np.array([50, 0, 0])),
        (STRETCH * [1, 2, 1], STRETCH * [1, 30, 1]),
        (STRETCH * [1, 1, 0.5], STRETCH * [1, 1, 0]),
    ],
    ids=["level", "louder", "quieter"],
)
def test_severity_hardly_moves_a_signature(mild, severe):
    assert distance(mild, severe) < 0.35


def test_opposite_changes_have_nothing_in_common():
    assert distance(STRETCH + 5, STRETCH - 5) >= 1
    assert distance(STRETCH * [3, 1, 1], STRETCH * [0.3, 1, 1]) >= 1


def test_a_signature_is_projected_onto_fewer_signals():
    mixing = np.array([[1, 0.9, 0.9], [0, 0.3, 0.1], [0, 0, 0.3]])
    reference, fewer = (
        Reference.fit([HEALTHY @ mixing], 4),
        Reference.fit([HEALTHY @ mixing[:, 1:]], 4),
    )
    assert reference.of_signals([1, 2]).whitener == pytest.approx(fewer.whitener, abs=1e-6)

    def left(fault):
        return projected(reference.signature(fault).matrix[None], reference.projection([1, 2]))[0]

    fault = STRETCH @ mixing + [0, 2, 0]
    assert np.vdot(left(fault), fewer.signature(fault[:, 1:]).matrix) > 0.95
    assert not left(STRETCH @ mixing + [1, 0, 0]).any()


def test_knocks_differ_from_noise_of_the_same_spectrum():
    noise, other, knocks = RANDOM.normal(size=(3, 4000, 3))
    knocks *= 5 * (RANDOM.uniform(size=(4000, 1)) < 0.04)
    assert distance(HEALTHY[:4000] + 4 * noise, HEALTHY[:4000] + 4 * other) < 0.3
    assert distance(HEALTHY[:4000] + 4 * noise, HEALTHY[:4000] + 4 * knocks) > 0.8


def test_rearranging_gives_the_signature_of_the_rearranged_signals():
    fault, order = STRETCH * [4, 1, 1] + [0, 0, 3], [2, 0, 1]
    own = Reference.fit([HEALTHY], 4).signature(fault).matrix
    expected = Reference.fit([HEALTHY[:, order]], 4).signature(fault[:, order]).matrix
    assert rearranged(own[None], order, 3, 4)[0] == pytest.approx(expected, abs=1e-6)
    for depth in (3, 5):
        fewer = Reference.fit([HEALTHY[:, [1, 2, 0]]], depth).signature(fault[:, [1, 2, 0]]).matrix
        assert np.vdot(rearranged(own[None], [-1, 2, 0], 3, depth)[0], fewer) > 0.8
