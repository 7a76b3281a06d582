"""Every detector judges residuals, and shares the default's drift, limits and blame."""

import numpy as np
import pandas as pd
import pytest

import cmkit
from cmkit import CmkitError, Windows
from cmkit.engine.detect.levelling import GLITCH, levelled, levelled_run
from cmkit.registry import Registry

PLUGIN = """
from cmkit import Detector, Scores, hookimpl

class Energy(Detector):
    default_scorer = None
    def fit(self, healthy): ...
    def score(self, windows):
        blame = abs(windows.view).mean(axis=1)
        return Scores(blame.sum(axis=1), blame)

@hookimpl
def cmkit_detectors():
    return {"energy": Energy}
"""
CHOICES = {
    "pca": {"detector": "pca"},
    "pca+mae": {"detector": "pca", "scorer": "mae"},
    "pca+mahalanobis": {"detector": "pca", "scorer": "mahalanobis"},
    "dense-ae": {"detector": {"type": "dense-ae", "steps": 100}},
    "third party": {"detector": "energy"},
}


def machine(rows=4000, step="min"):
    """A winding that follows the cube of the load, a wandering temperature, and steady signals."""
    random = np.random.default_rng(0)
    load = 1 + 0.3 * np.sin(np.arange(rows) / 40) + 0.1 * random.normal(size=rows)
    data = pd.DataFrame(random.normal(size=(rows, 6)), columns=[f"s{j}" for j in range(6)])
    data["load"], data["winding"] = load, 40 + 20 * load**3 + 0.3 * random.normal(size=rows)
    data["room"] = 20 + np.cumsum(0.02 * random.normal(size=rows)) + 0.02 * random.normal(size=rows)
    return data.set_index(pd.date_range("2024-03-01", periods=rows, freq=step))


@pytest.fixture(scope="module", params=CHOICES)
def model(request, tmp_path_factory):
    if request.param == "dense-ae":
        pytest.importorskip("torch")
    if request.param == "third party":
        (file := tmp_path_factory.mktemp("plugin") / "energy.py").write_text(PLUGIN)
        Registry.installed().add_file(file)
    return cmkit.train(machine()[:3000], context=["load"], **CHOICES[request.param])


def blamed(model, data):
    return [episode.top_signal for episode in cmkit.score(model, data[3000:]).episodes]


def test_load_drift_and_glitches_raise_nothing(model):
    data = machine()
    data.loc[data.index[3100::150], "s2"] += 100
    assert blamed(model, data) == []


def test_a_winding_that_is_hot_for_its_load_is_blamed(model):
    data = machine()
    data.loc[data.index[3500:], "winding"] += 15
    assert blamed(model, data) == ["winding"]


def test_the_detector_itself_finds_one_noisy_signal_among_many(model):
    data = machine()
    data.loc[data.index[3500:], "s3"] = 3.5 * (-1.0) ** np.arange(500) + data["s3"][3500:] / 4
    assert blamed(model, data) == ["s3"]


def test_a_networks_baseline_grows_without_training_it_again(monkeypatch):
    pytest.importorskip("torch")
    data = machine(6000, "10min")
    model = cmkit.train(data[:1500], context=["load"], **CHOICES["dense-ae"])
    monkeypatch.setattr(type(model.fitted.detector), "fit", None)
    grown = cmkit.score(model, data[1500:]).model
    assert grown.about.growths
    assert grown.fitted.detector is model.fitted.detector


def test_only_the_tolerated_part_of_a_level_is_taken_off():
    series = np.tile([1.0, -3.0], (40, 1))
    series[20, 0] += 50
    view = levelled(Windows(series, 32, 8), np.array([2.0, 2.0])).view
    assert view.shape == (2, 32, 2)
    assert np.median(view, axis=1) == pytest.approx(np.tile([0, -1], (2, 1)), abs=0.2)
    assert view.max() == GLITCH
    ramp = levelled_run(np.arange(100.0)[:, None] / 10, 9)
    assert ramp[10:-10] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("period", ["1s", "100us"], ids=["residuals", "waveform"])
@pytest.mark.parametrize("measure", ["smallest", "gap", "chordal"])
def test_a_bounded_measure_gets_a_limit_within_its_range_or_is_refused(measure, period):
    def tone(pitch, noise):
        values = np.sin(pitch * np.arange(1500)) + noise * random.normal(size=1500)
        return pd.DataFrame({"a": values}, pd.date_range("2024", periods=1500, freq=period))

    random = np.random.default_rng(0)
    keys = {"scorer": {"type": "spa", "measure": measure, "rank": 1}, "window": 48}
    model = cmkit.train(tone(0.5, 0.3), **keys | {"scorer": keys["scorer"] | {"rank": 2}})
    assert not model.out_of_reach
    assert cmkit.score(model, tone(1.9, 0.3)).episodes
    if measure == "gap":
        with pytest.raises(CmkitError, match=r"sensitivity 0.01 .* never alarm"):
            model.with_sensitivity(0.01)
    with pytest.raises(CmkitError, match="never alarm; choose"):
        cmkit.train(tone(0, 1), **keys)
