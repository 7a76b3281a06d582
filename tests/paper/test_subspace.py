import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st

from cmkit import subspace


def test_hankel_is_a_view_of_stacked_rows():
    series = np.arange(60.0).reshape(2, 10, 3)
    matrix = subspace.hankel(series, 4)
    assert matrix.shape == (2, 12, 7)
    assert np.shares_memory(matrix, series)
    for column in range(7):
        assert np.array_equal(matrix[1, :, column], series[1, column : column + 4].ravel())


def test_spectrum_matches_the_singular_values():
    series = np.asfortranarray(np.random.default_rng(0).normal(size=(40, 3)))
    columns = np.array([series[start : start + 5].ravel() for start in range(36)])
    assert np.array_equal(subspace.hankel(series, 5), columns.T)
    covariance = columns.T @ columns / 36
    variances, directions = subspace.spectrum(covariance)
    assert np.allclose(variances, scipy.linalg.svdvals(columns) ** 2 / 36)
    assert np.allclose(directions * variances @ directions.T, covariance)


@given(st.integers(0, 999), st.integers(1, 5), st.integers(1, 5))
def test_angles_match_scipy(seed, left, right):
    random = np.random.default_rng(seed)
    first, second = random.normal(size=(3, 12, left)), random.normal(size=(12, right))
    found = subspace.principal_angles(subspace.basis(first), subspace.basis(second))
    for angles, matrix in zip(found, first, strict=True):
        expected = scipy.linalg.subspace_angles(matrix, second)[::-1]
        assert np.allclose(angles[: len(expected)], expected, atol=1e-9)
        assert np.allclose(angles[len(expected) :], np.pi / 2)


@pytest.mark.parametrize("tiny", [1e-5, 1e-9, 1e-12])
def test_tiny_angles_survive_beside_large_ones(tiny):
    axes = scipy.linalg.orth(np.random.default_rng(1).normal(size=(9, 6)))
    angles = np.array([tiny, 0.3, np.pi / 2 - tiny])
    turned = axes[:, :3] * np.cos(angles) + axes[:, 3:] * np.sin(angles)
    found = subspace.principal_angles(axes[:, :3], turned)
    assert np.allclose(found, angles, rtol=0, atol=1e-14)
    assert subspace.smallest_angle(found) == pytest.approx(tiny, rel=1e-2)
    assert subspace.gap(found) == pytest.approx(1)
    assert subspace.chordal(found) == pytest.approx(1 + np.sin(0.3) ** 2)


def test_rank_deficient_windows_have_only_their_own_dimensions():
    time = np.arange(50.0)[:, None]
    windows = np.array([np.sin(0.3 * time), np.sin(0.4 * time), np.ones_like(time), 0 * time])
    bases = subspace.hankel_basis(windows, 8, rank=4)
    assert bases.any(axis=1).sum(axis=1).tolist() == [2, 2, 1, 0]

    same, other, flat, empty = subspace.principal_angles(bases[0], bases)
    matrices = subspace.hankel(windows, 8)
    assert np.allclose(same, [0, 0, np.nan, np.nan], equal_nan=True)
    assert np.allclose(other[:2], scipy.linalg.subspace_angles(matrices[0], matrices[1])[::-1])
    assert np.allclose(flat[:2], [*scipy.linalg.subspace_angles(*matrices[::2]), np.pi / 2])
    assert subspace.chordal(empty) == pytest.approx(2)
    assert np.allclose(subspace.principal_angles(bases[2], bases[0]), flat, equal_nan=True)

    nothing = subspace.principal_angles(bases[3], bases[3])
    assert subspace.smallest_angle(nothing) == subspace.gap(nothing) == 0
    assert subspace.chordal(nothing) == 0


def test_one_plant_gives_one_subspace_whatever_its_initial_state():
    random = np.random.default_rng(2)
    dynamics, sensors = 0.98 * scipy.linalg.orth(random.normal(size=(4, 4))), np.eye(4)[:2]
    powers = np.array([np.linalg.matrix_power(dynamics, step) for step in range(40)])
    runs = np.array([sensors @ powers @ random.normal(size=4) for _ in range(2)])
    assert subspace.gap(subspace.principal_angles(*subspace.hankel_basis(runs, 6, 4))) < 1e-9


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 3))
def test_join_undoes_split(length, span, count):
    windows = np.random.default_rng(0).normal(size=(count, length, 2))
    span = min(span, length)
    pieces = subspace.split(windows, span)
    assert np.array_equal(pieces[:, -1], windows[:, -span:].reshape(count, 2 * span))
    assert np.array_equal(subspace.join(pieces, length, span), windows)


def test_sampled_windows_are_in_order_and_never_span_two_runs():
    runs = [np.arange(start, stop)[:, None] for start, stop in [(0, 30), (40, 42), (50, 80)]]
    assert len(subspace.sample_windows(runs, 5, 999, seed=0)) == 52
    sample = subspace.sample_windows(runs, 5, 20, seed=0)[..., 0]
    assert sample.shape == (20, 5)
    assert (np.diff(sample) == 1).all()
    assert (np.diff(sample[:, 0]) > 0).all()


@given(st.integers(0, 999), st.integers(1, 3), st.integers(5, 25), st.integers(1, 4))
def test_leading_basis_keeps_its_error_bound(seed, signals, depth, rank):
    random = np.random.default_rng(seed)
    noise = 10.0 ** random.uniform(-7, 1, size=(30, 1, 1))
    wave = np.sin(random.uniform(0, 3, size=(30, 1, signals)) * np.arange(32)[:, None])
    windows = wave + noise * random.normal(size=wave.shape)
    windows[0], windows[1] = 0, 3
    strengths = np.linalg.svdvals(subspace.hankel(windows, depth))
    defined = strengths[:, rank] < 0.99 * strengths[:, rank - 1]
    defined[:2] = True
    fast = subspace.leading_basis(windows, depth, rank)
    error = subspace.gap(
        subspace.principal_angles(fast, subspace.hankel_basis(windows, depth, rank))
    )
    assert np.isfinite(fast).all()
    assert error[defined].max() < 1e-6


def test_leading_basis_keeps_a_tied_pair_together():
    windows = np.sin(np.pi / 4 * np.arange(23.0))[None, :, None]
    bases = subspace.leading_basis(windows, 8, 2), subspace.hankel_basis(windows, 8, 2)
    assert subspace.gap(subspace.principal_angles(*bases)) < 1e-9


@given(st.integers(1, 3), st.integers(1, 20), st.sampled_from([0, 1e-9, 1e-4, 1, 1e3]))
def test_weighted_chordal_weighs_each_cosine_by_its_energy(signals, depth, apart):
    first, change = np.random.default_rng(depth).normal(size=(2, 3, 20, signals))
    second = first + apart * change
    found = subspace.weighted_chordal(first, second, depth)
    for distance, *windows in zip(found, first, second, strict=True):
        matrices = [subspace.hankel(window, depth) for window in windows]
        (u, a, _), (v, b, _) = (scipy.linalg.svd(h, full_matrices=False) for h in matrices)
        size = max(np.sum(a**4), np.sum(b**4))
        by_angles = np.sum(a**4) + np.sum(b**4) - 2 * a**2 @ (u.T @ v) ** 2 @ b**2
        assert distance**2 == pytest.approx(by_angles, abs=1e-12 * size)
        left, right = (h @ h.T for h in matrices)
        assert distance == pytest.approx(np.linalg.norm(left - right), abs=1e-7 * np.sqrt(size))
