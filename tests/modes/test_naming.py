import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

import cmkit
from cmkit.engine.modes import teaching
from cmkit_plugins.simulator.plant import PRESETS, SIGNALS, Fault
from support.pipeline import Play, clock, frame
from support.pump import faulty, healthy, named


@pytest.fixture(scope="module")
def blank():
    return cmkit.train([healthy(0, 1.0), healthy(1, 0.8)])


@pytest.fixture(scope="module")
def model(blank):
    for seed, name in enumerate(PRESETS):
        blank = cmkit.teach(blank, name, faulty(name, 10 + seed))
    return blank


@pytest.mark.parametrize("load", [1.0, 0.8])
@pytest.mark.parametrize("name", PRESETS)
def test_a_fault_is_recognised_when_it_returns_at_any_load(model, name, load):
    assert named(model, faulty(name, 20, load)) == name


@pytest.mark.parametrize("gain", [0.9, 0.4])
def test_a_fault_is_recognised_at_another_severity(model, gain):
    assert named(model, faulty([Fault(actuator="valve", gain=gain)])) == "blocked-valve"


@pytest.mark.parametrize("name", [name for name in PRESETS if name != "cavitation"])
def test_a_stranger_is_unknown_even_beside_a_single_mode(blank, name):
    assert named(cmkit.teach(blank, "cavitation", faulty("cavitation")), faulty(name)) == "unknown"


def test_reading_low_is_not_reading_high(model):
    assert named(model, faulty([Fault(sensor="pressure", bias=-0.4)])) == "unknown"


@pytest.mark.parametrize("seed", [2, 4, 20])
def test_a_noisy_fault_with_faint_side_effects_is_one_episode(blank, seed):
    assert len(cmkit.score(blank, faulty("cavitation", seed)).episodes) == 1


def test_an_episode_keeps_the_runner_up_and_the_angles_and_says_when(model):
    (episode,) = cmkit.score(model, faulty("cavitation", 20)).episodes
    best, runner_up, _ = episode.candidates
    assert best.mode == episode.mode == "cavitation"
    assert 0 <= best.distance < 0.5 < runner_up.distance <= 1
    assert best.angles == tuple(sorted(best.angles))
    assert "cavitation, as on 14 November" in episode.message


def test_healthy_time_in_a_recording_is_not_taught(blank):
    long = [healthy(5, 0.8, 900), healthy(6), faulty("belt-slip", rows=60), healthy(7)]
    model = cmkit.teach(blank, "belt-slip", frame(np.vstack(long[1:]), SIGNALS))
    assert named(model, faulty("belt-slip", 2, rows=60)) == "belt-slip"
    assert model.modes.rank(model.standardise(long[0].to_numpy()))[0].distance > 0.8


@pytest.fixture(scope="module")
def changing(model):
    values = np.vstack([faulty("cavitation", 3, rows=150), faulty("belt-slip", 4)[100:]])
    return values, Play(SIGNALS, model).push(values).flush().verdicts.mode


def test_the_name_follows_a_fault_that_changes_within_one_alarm(changing):
    _, names = changing
    assert (names[200], names[-1]) == ("cavitation", "belt-slip")


@settings(max_examples=10)
@given(st.lists(st.integers(1, 549), max_size=40), st.integers(110, 550))
def test_names_depend_neither_on_blocks_nor_on_later_rows(model, changing, cuts, end):
    values, whole = changing
    play = Play(SIGNALS, model).push(values[:end], clock(end), [cut for cut in cuts if cut < end])
    assert play.flush().verdicts.mode == whole[: len(whole) - len(values) + end]


@pytest.mark.parametrize(
    "choice",
    [{"detector": "pca"}, {"scorer": "spa"}, {"detector": "nearest"}, {"adapt": True}],
    ids=str,
)
def test_naming_works_beside_any_detector(choice):
    model = cmkit.train(healthy(rows=800), **choice)
    for name in ("cavitation", "belt-slip"):
        model = cmkit.teach(model, name, faulty(name))
    assert named(model, faulty("cavitation", 2)) == "cavitation"


def test_a_resonance_is_named_at_any_strength_and_another_is_unknown():
    random = np.random.default_rng(0)

    def wave(strength=0.0, pole=0.0, rows=30000):
        noise, knocks = random.normal(size=(2, rows))
        values = noise + strength * lfilter([1], [1, -pole, 0.9], knocks)
        return pd.DataFrame({"a": values}, pd.to_datetime(np.arange(rows) * 100_000, utc=True))

    model = cmkit.teach(cmkit.train(wave(rows=80000)), "bearing", wave(3, 1.2))
    assert [named(model, wave(strength, 1.2)) for strength in (1, 3, 20)] == ["bearing"] * 3
    assert named(model, wave(3, -0.5)) == "unknown"


def test_modes_survive_the_model_file_and_leave_the_scores_alone(blank, model, tmp_path):
    cmkit.save_model(model, tmp_path / "pump.cmk")
    loaded, test = cmkit.load_model(tmp_path / "pump.cmk"), faulty("belt-slip", 20)
    assert loaded.id == blank.id
    assert cmkit.score(loaded, test).scores.equals(cmkit.score(model, test).scores)
    assert cmkit.score(loaded, test).scores.score.equals(cmkit.score(blank, test).scores.score)


def test_another_machine_uses_the_modes_against_its_own_baseline(model):
    def bigger(recording):
        return (recording * np.linspace(1.2, 3, 8) + 7).drop(columns="motor_temp").iloc[:, ::-1]

    own = cmkit.train([bigger(healthy(8, 1.0)), bigger(healthy(9, 0.8))])
    own = teaching.with_cases(own, model.modes.cases, model)
    assert [named(own, bigger(faulty(name, 20))) for name in PRESETS] == list(PRESETS)


def test_a_library_past_its_size_limit_is_refused(blank, monkeypatch):
    monkeypatch.setattr(teaching, "MOST_BYTES", 1000)
    with pytest.raises(cmkit.CmkitError, match="remove some first"):
        cmkit.teach(blank, "cavitation", faulty("cavitation"))


def test_a_model_of_constant_signals_says_why_it_cannot_be_taught():
    model = cmkit.train(frame(np.ones((200, 3))))
    with pytest.raises(cmkit.CmkitError, match="constant"):
        cmkit.teach(model, "open", frame(np.zeros((200, 3))))


def test_where_two_modes_fit_both_are_said(blank):
    model = cmkit.teach(blank, "cavitation", faulty("cavitation", 1))
    assert named(model, faulty("cavitation", 2)) == "cavitation"
    model = cmkit.teach(model, "air in the inlet", faulty("cavitation", 1))
    assert named(model, faulty("cavitation", 2)) == "unknown"
    (episode,) = cmkit.score(model, faulty("cavitation", 2)).episodes
    assert episode.mode == "unknown"
    assert episode.message.endswith(". Looks like air in the inlet or cavitation")


def fitting(model, recording):
    """The modes that fit its last rows."""
    series = model.standardise(recording.to_numpy())
    return model.modes.fitting(series, np.array([len(series)]), np.array([100]))[0]


def test_more_cases_narrow_a_mode(blank):
    """A noisy vibration sensor is the stranger that comes nearest to cavitation."""
    strangers = [faulty([Fault(sensor="vibration", noise=0.3)], seed) for seed in range(50, 56)]
    strangers += [faulty(name, 50) for name in PRESETS if name != "cavitation"]
    model = cmkit.teach(blank, "cavitation", *(faulty("cavitation", seed) for seed in range(20)))
    assert [fitting(model, stranger) for stranger in strangers] == [()] * len(strangers)
    assert named(model, faulty("cavitation", 50, load=0.8)) == "cavitation"


def test_the_mode_with_the_most_cases_does_not_win_over_its_twin(blank):
    model = cmkit.teach(blank, "inlet", *(faulty("blocked-valve", seed) for seed in range(8)))
    model = cmkit.teach(model, "outlet", faulty("blocked-valve", 8))
    model = cmkit.teach(model, "belt-slip", faulty("belt-slip"))
    for seed in range(20, 25):
        assert set(fitting(model, faulty("blocked-valve", seed))) == {"inlet", "outlet"}
    assert fitting(model, faulty("belt-slip", 20)) == ("belt-slip",)


@pytest.mark.parametrize("lost", ["flow", "current", "motor_temp"])
def test_a_fault_is_recognised_without_one_sensor(model, lost):
    for name in PRESETS:
        assert fitting(model, faulty(name, 20).assign(**{lost: np.nan})) == (name,)


@pytest.mark.parametrize("reading", [np.nan, 38.0], ids=["missing", "frozen"])
def test_an_episode_is_named_while_a_sensor_is_out(model, reading):
    found = cmkit.score(model, faulty("cavitation", 20).assign(current=reading)).episodes
    assert {(episode.kind, episode.mode) for episode in found} >= {
        ("sensor", None),
        ("machine", "cavitation"),
    }


def test_a_mode_that_showed_only_on_the_lost_sensor_names_nothing(model):
    assert fitting(model, healthy(20, rows=400).assign(pressure=np.nan)) == ()
