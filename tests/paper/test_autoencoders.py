import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.linalg

from cmkit import CmkitError, Healthy, Shape, Windows, subspace
from support.common import cmkit
from support.rebuilding import SHAPE, fitted_detector, plant, restored

torch = pytest.importorskip("torch")

from cmkit_plugins.autoencoder.losses import chordal, mode_gap, mode_overlap, smallest_angle  # noqa: E402
from cmkit_plugins.autoencoder.options import AutoencoderOptions  # noqa: E402
from cmkit_plugins.autoencoder.training import train  # noqa: E402

HEALTHY = Healthy([plant(500, 0)], scorer="mae")
MET = Windows(plant(330, 1), 24)
both = pytest.mark.parametrize("name", ["dense-ae", "lstm-ae"])


@both
@pytest.mark.parametrize("loss", ["mae", "spa"])
def test_it_rebuilds_health_but_not_a_fault(name, loss):
    detector = fitted_detector(name, HEALTHY, loss=loss, steps=400)
    faulty = Windows(plant(100, 1, frequency=0.7), 24)
    healthy, fault = (np.abs(detector.rebuild(w) - w.view).mean(axis=(1, 2)) for w in (MET, faulty))
    assert healthy.max() < 0.2
    assert fault.min() > 0.5


@both
def test_the_export_agrees_with_torch_in_any_batch(name):
    shape, met = Shape(25, 6, 1), Windows(MET.series, 25)  # 25 rows do not fill the LSTM's blocks
    detector = restored(fitted_detector(name, HEALTHY, shape, steps=20))
    network = train(detector.kind, HEALTHY, shape, detector.config)
    with torch.no_grad():
        rebuilt, code = network(torch.tensor(met.view).float())
    assert np.allclose(detector.rebuild(met), rebuilt, atol=1e-5)
    assert np.allclose(detector.encode(met), code, atol=1e-5)
    assert np.allclose(detector.rebuild(Windows(met.series[7:32], 25)), rebuilt[7], atol=1e-5)


def test_the_seed_decides_and_the_loss_follows_the_scorer():
    def rebuilt(loss=None, **changes):
        healthy = replace(HEALTHY, **changes)
        return fitted_detector("dense-ae", healthy, loss=loss, steps=5).rebuild(MET)

    assert np.array_equal(rebuilt(), rebuilt("mae", scorer="spa"))
    assert np.array_equal(rebuilt("spa"), rebuilt(scorer="spa"))
    assert not np.allclose(rebuilt(), rebuilt("spa"))
    assert not np.allclose(rebuilt(), rebuilt(seed=1))


def test_training_stops_early_on_noise_and_reports_progress():
    done = []
    noise = Healthy([np.random.default_rng(0).normal(size=(150, 4))], progress=done.append)
    train("dense", noise, SHAPE, AutoencoderOptions(steps=5000))
    assert done == sorted(done)
    assert done[-2] < 0.2
    assert done[-1] == 1


def test_context_comes_back_unchanged():
    detector = fitted_detector("dense-ae", replace(HEALTHY, context=(2,), scorer="spa"), steps=2)
    assert np.array_equal(restored(detector).rebuild(MET)[..., 2], MET.view[..., 2])


def test_the_spa_loss_is_the_chordal_distance():
    time = np.arange(40.0)[:, None]
    first, second = np.sin(0.4 * time + [0, 1]), np.sin(0.55 * time + [0, 2])
    angles = scipy.linalg.subspace_angles(subspace.hankel(first, 8), subspace.hankel(second, 8))
    found = chordal(torch.tensor(first[None]), torch.tensor(second[None]), 8, softness=1e-9)
    assert found.item() == pytest.approx(np.sum(np.sin(angles) ** 2), rel=1e-5)


@pytest.mark.parametrize(
    "window",
    [np.zeros(23), np.ones(23), np.sin(np.pi / 4 * np.arange(23)), np.eye(23)[11]],
    ids=["zero", "flat", "two equal singular values", "all equal"],
)
def test_the_spa_loss_has_finite_and_right_gradients(window):
    target = torch.tensor(plant(23, 0)[None, :, :1])
    rebuilt = torch.tensor(window[None, :, None], requires_grad=True)
    assert torch.autograd.gradcheck(lambda rows: chordal(target, rows, 8), rebuilt)
    single = (1e3 * rebuilt).detach().float().requires_grad_()
    chordal(single.detach(), single, 8).backward()
    assert single.grad.abs().max() < 1e-4
    for scale in (1, 1e3):
        single = (scale * rebuilt).detach().float().requires_grad_()
        (
            smallest_angle(target.float(), single, 8, 2)
            + smallest_angle(single.detach(), single, 8, 1)
        ).backward()
        assert single.grad.isfinite().all()


def test_the_papers_terms_are_the_smallest_angle_and_the_gap():
    time = np.arange(30.0)[:, None]
    noise = 0.05 * np.random.default_rng(0).normal(size=(2, 30, 2))
    pair = np.array([np.sin(0.4 * time + [0, 1]), np.sin(0.55 * time + [0, 2])]) + noise
    angles = scipy.linalg.subspace_angles(*subspace.hankel_basis(pair, 8, rank=2))
    first, second = torch.tensor(pair[:1]), torch.tensor(pair[1:], requires_grad=True)
    codes = torch.tensor(subspace.hankel(pair, 8).mT.copy(), requires_grad=True)
    assert smallest_angle(first, second, 8, 2).item() == pytest.approx(angles.min(), rel=1e-4)
    assert mode_gap(codes, 2).item() == pytest.approx(np.sin(angles.max()), rel=1e-4)
    assert torch.autograd.gradcheck(lambda rows: smallest_angle(first, rows, 8, 2), second)
    assert torch.autograd.gradcheck(lambda rows: mode_gap(rows, 2), codes)


def test_a_heavy_smallest_angle_term_closes_that_angle():
    def angle(**options):
        rebuilt = fitted_detector("lstm-ae", HEALTHY, steps=40, **options).rebuild(MET)
        return smallest_angle(torch.tensor(MET.view), torch.tensor(rebuilt), SHAPE.depth, 2)

    assert angle(loss="spa", spa_measure="smallest", spa_weight=10) < 0.8 * angle(loss="mae")


def test_equation_11_parts_the_modes_and_leaves_them_detectable():
    modes = {"weak": [plant(200, 2) * [1, 1, 0.5, 1]], "offset": [plant(200, 3) + np.eye(4)[0]]}
    runs = [Windows(run[:100], 24) for (run,) in (HEALTHY.runs, *modes.values())]
    plain, parted = (
        fitted_detector("dense-ae", replace(HEALTHY, modes=given), steps=150)
        for given in ({}, modes)
    )

    def overlap(detector):
        return mode_overlap(torch.tensor(np.array([detector.encode(run) for run in runs])))

    assert overlap(parted) < 0.5 * overlap(plain)
    healthy, *faults = (np.abs(parted.rebuild(run) - run.view).mean() for run in runs)
    assert min(faults) > 1.5 * healthy


def test_the_gap_of_equation_11_is_maximised():
    modes = {"weak": [plant(200, 2) * [1, 1, 0.5, 1]]}
    runs = [Windows(run[:100], 24) for (run,) in (HEALTHY.runs, *modes.values())]

    def gap(healthy):
        detector = fitted_detector("dense-ae", healthy, steps=100, mode_measure="gap")
        return mode_gap(torch.tensor(np.array([detector.encode(run) for run in runs])), 2)

    assert gap(HEALTHY) < 0.6 < 0.9 < gap(replace(HEALTHY, modes=modes))


def test_a_mode_shorter_than_a_window_is_refused():
    with pytest.raises(CmkitError, match="mode 'brief' needs at least 24"):
        fitted_detector("dense-ae", replace(HEALTHY, modes={"brief": [plant(9, 0)]}))


def test_without_torch_a_model_scores_and_training_says_what_to_install(tmp_path):
    def without_torch(*args):
        code = "import sys; sys.modules['torch'] = None; from cmkit.cli import main; main()"
        return subprocess.run([sys.executable, "-c", code, *args], capture_output=True, text=True)

    file, model = tmp_path / "pump.csv", tmp_path / "pump.cmk"
    noise = np.random.default_rng(0).normal(size=(200, 2))
    times = pd.date_range("2024-01-01", periods=200, freq="s", name="time")
    pd.DataFrame(noise, times, ["flow", "current"]).to_csv(file)
    training = ("train", file, "-o", model, "--detector", "lstm-ae")

    refused = without_torch(*training)
    assert refused.returncode
    assert 'pip install ".[torch]"' in refused.stderr
    assert "Traceback" not in refused.stderr

    cmkit(*training)
    scored = without_torch("score", model, file)
    assert len(scored.stdout.splitlines()) > 150, scored.stderr
