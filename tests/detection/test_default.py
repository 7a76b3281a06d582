"""The default detector on simulated plants, through the whole pipeline."""

import numpy as np
import pytest
from scipy.signal import lfilter

import cmkit
from cmkit_plugins.simulator.plant import PRESETS, SIGNALS, Pump
from support.pipeline import frame, second

LEARN, ONSET, END, ROWS = 2000, 2500, 3000, 3500
FAULT = slice(ONSET, END)
LOADS = (1, 0.85, 0.7, 1, 0.7, 0.8, 0.95, 0.75, 1)


@pytest.fixture(params=[101, 102, 103])
def seed(request):
    return request.param


@pytest.fixture
def random(seed):
    return np.random.default_rng(seed)


def scan(values, learn=LEARN, **settings):
    names = [f"s{column}" for column in range(values.shape[1])]
    return cmkit.scan(frame(values, names), learn, **settings).episodes


def blamed(episodes, onset=ONSET, end=END):
    """The column blamed by the only episode, which must cover the fault."""
    (episode,) = episodes
    assert episode.kind == "machine"
    assert onset <= second(episode.started_at) < onset + 200
    assert end - 50 < second(episode.ended_at) < end + 250
    return int(episode.top_signal[1:])


def blamed_in_turn(episodes):
    """For a fault that swings through the normal level, whose alarm may clear for a moment."""
    assert 1 <= len(episodes) <= 4 and {e.kind for e in episodes} == {"machine"}
    assert ONSET <= second(episodes[0].started_at) < ONSET + 250
    assert END - 50 < max(second(e.ended_at) for e in episodes) < END + 250
    return int(episodes[0].top_signal[1:])


def smooth(random, shape, pole):
    """Unit variance, whatever the pole."""
    rows, width = shape
    noise = random.normal(size=(rows + 500, width))
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], noise, axis=0)[500:]


def white(random, rows=ROWS):
    return random.normal(size=(rows, 4))


def single(random, rows=ROWS):
    return smooth(random, (rows, 1), 0.9)


def coupled(random, rows=ROWS):
    mix = [[1, 0.8, -0.6, 0.3, 0.7], [0.2, 0.6, 0.8, 1, -0.7]]
    return smooth(random, (rows, 2), 0.95) @ mix + 0.1 * random.normal(size=(rows, 5))


def cyclic(random, rows=ROWS):
    angle = 2 * np.pi * np.arange(rows) / 50
    waves = np.c_[np.sin(angle), np.cos(angle + 0.4), np.sin(2 * angle)]
    return waves + 0.05 * random.normal(size=waves.shape)


def fan(random, speeds, rows):
    """Speed, flow, pressure and power, by the affinity laws."""
    speed = np.repeat(speeds, rows)
    return np.c_[speed, speed, speed**2, speed**3] + 0.005 * random.normal(size=(len(speed), 4))


PLANTS = [white, single, coupled, cyclic]


@pytest.mark.parametrize(("plant", "shift"), [(white, 3), (single, 6), (coupled, 1)])
def test_a_level_shift_is_one_episode(random, plant, shift):
    values = plant(random)
    values[FAULT, 0] += shift
    assert blamed(scan(values)) == 0


@pytest.mark.parametrize(("gain", "shift"), [(1, 2), (0.2, 0), (4, 0)])
def test_a_fault_in_a_signal_that_drives_another_is_found(random, gain, shift):
    values = cyclic(random)
    values[FAULT, 0] = gain * values[FAULT, 0] + shift
    # The third wave is a curve of the other two, and may get the blame for their fault.
    assert blamed_in_turn(scan(values)) in (0, 2)


@pytest.mark.parametrize("factor", [0.2, 4])
@pytest.mark.parametrize("plant", [white, single, coupled])
def test_more_or_less_variance_is_found(random, plant, factor):
    values = plant(random)
    values[FAULT, 0] *= factor
    assert blamed_in_turn(scan(values)) == 0


@pytest.mark.parametrize(("before", "after"), [(0, 0.95), (0.95, 0)])
def test_changed_dynamics_are_found_at_equal_variance(random, before, after):
    values = smooth(random, (ROWS, 4), before)
    values[FAULT, 2:3] = smooth(random, (END - ONSET, 1), after)
    assert blamed_in_turn(scan(values)) == 2


def test_a_changed_frequency_is_found(random):
    speed = np.full(ROWS, 2 * np.pi / 20)
    speed[FAULT] *= 3
    values = np.sin(speed.cumsum())[:, None] + 0.05 * random.normal(size=(ROWS, 1))
    assert blamed(scan(values)) == 0


def test_a_broken_relation_is_found_while_every_signal_looks_as_ever(random):
    values = coupled(random)
    values[FAULT, 1] = coupled(random)[FAULT, 1]
    assert blamed_in_turn(scan(values)) == 1


@pytest.mark.parametrize(
    ("preset", "culprits"),
    [
        ("cavitation", {"vibration"}),
        ("bearing-wear", {"current", "vibration", "bearing_temp"}),
        ("blocked-valve", {"flow", "pressure", "current", "motor_temp"}),
        ("sensor-offset", {"pressure"}),
    ],
)
@pytest.mark.parametrize(
    ("load", "within"), [(1, 20), (0.85, 105)], ids=["at once at a learned load", "between two"]
)
def test_pump_faults_are_found_and_blamed(seed, preset, culprits, load, within):
    pump = Pump(seed)
    model = cmkit.train(frame(np.vstack([pump.run(1000, u) for u in (1, 0.7, 1, 0.7)]), SIGNALS))
    pump = Pump(seed + 10, load)
    values = np.vstack([pump.run(300, load), pump.run(300, load, PRESETS[preset])])
    (episode,) = cmkit.score(model, frame(values, SIGNALS)).episodes
    assert 300 <= second(episode.started_at) < 300 + within
    assert episode.top_signal in culprits


def test_a_gross_fault_of_many_signals_at_the_end_of_learning_is_left_out(seed):
    pump = Pump(seed)
    values = np.vstack([pump.run(1765), pump.run(75, faults=PRESETS["cavitation"])])
    result = cmkit.scan(frame(values, SIGNALS)[["flow", "suction", "current", "vibration"]], 1800)
    assert any("vibration was abnormal" in note for note in result.notes)
    assert [episode.top_signal for episode in result.episodes] == ["vibration"]


def test_the_explanation_gives_the_healthy_value(seed):
    pump = Pump(seed)
    values = np.vstack([pump.run(ONSET), pump.run(300, faults=PRESETS["cavitation"])])
    (episode,) = cmkit.scan(frame(values, SIGNALS), LEARN).episodes
    evidence = episode.evidence[0]
    assert (evidence.signal, evidence.aspect) == ("vibration", "level")
    assert evidence.actual == pytest.approx(4.8, abs=0.8)
    assert evidence.expected == pytest.approx(2.3, abs=0.1)


@pytest.mark.parametrize("plant", PLANTS)
def test_glitches_and_held_samples_raise_nothing(random, plant):
    values = plant(random, 20_000)
    rows = np.arange(LEARN + 100, 8000, 97)
    sizes = random.choice([-1, 1], len(rows)) * 10 ** random.uniform(1, 5, len(rows))
    values[rows, random.integers(values.shape[1], size=len(rows))] += sizes
    held = np.arange(9000, 14_000, 31)
    values[held] = values[held - 1]
    assert scan(values) == []


def test_a_steady_pump_stays_quiet_for_days_at_1_hz(seed):
    assert scan(Pump(seed).run(300_000), 20_000) == []


@pytest.mark.parametrize("slowness", [200, 600, 2000])
def test_warming_up_raises_nothing(random, slowness):
    warmth = 1 - np.exp(-np.arange(10_000)[:, None] / (slowness * np.array([1, 2, 1, 1])))
    assert scan(white(random, 10_000) * [0.1, 0.1, 1, 1] + warmth * [30, 20, 3, 0]) == []


def test_wandering_signals_raise_nothing_and_hide_nothing(random):
    values = np.c_[white(random), white(random).cumsum(axis=0)]
    values[FAULT, 0] += 3
    assert blamed(scan(values)) == 0


def test_quantised_and_on_off_signals_raise_nothing(random):
    rows = 12_000
    switch = (random.random(rows) < 0.01).cumsum() % 2
    follower = lfilter([0.2], [1, -0.8], switch) + 0.02 * random.normal(size=rows)
    pulse = np.arange(rows) % 600 < 10
    counts = np.round(np.c_[white(random, rows) / 2, single(random, rows)] + random.random(5))
    episodes = scan(np.c_[switch, follower, pulse, counts])
    assert [episode for episode in episodes if episode.kind == "machine"] == []


@pytest.mark.parametrize("rounded", [np.s_[:LEARN], np.s_[LEARN:]], ids=["finer", "coarser"])
def test_a_change_of_rounding_breaks_no_exact_relation(random, rounded):
    values = coupled(random, 7000)
    values = np.c_[values, values[:, 0] + values[:, 1]]
    values[rounded] = values[rounded].round(1)
    assert scan(values) == []


@pytest.mark.parametrize("context", [(), ("s0",)])
def test_operating_points_seen_or_between_raise_nothing(seed, random, context):
    pump = Pump(seed)
    runs = [pump.run(1000, load) for load in (1, 0.7, 1, 0.7)]
    runs += [pump.run(700, load) for load in LOADS]
    assert scan(np.vstack(runs), 4000, context=context) == []
    curved = np.vstack([fan(random, (1, 0.6, 1, 0.6), 600), fan(random, LOADS, 400)])
    assert scan(curved, 2400, context=context) == []


def test_context_explains_the_others_and_is_never_blamed(random):
    ambient = smooth(random, (ROWS, 1), 0.95)
    ambient[LEARN:, 0] += np.repeat([0, 12], [END + 200 - LEARN, ROWS - END - 200])
    values = ambient * [1, 2, -1] + 0.1 * random.normal(size=(ROWS, 3))
    assert scan(values) != []
    assert scan(values, context=["s0"]) == []
    values[FAULT, 1] += 5
    assert blamed(scan(values, context=["s0"])) == 1


@pytest.mark.parametrize(("count", "length"), [(10, 1), (6, 3), (3, 8), (1, 50)])
def test_outliers_in_learning_do_not_blind_it(random, count, length):
    values = np.c_[white(random), coupled(random)]
    for start in random.integers(LEARN - length, size=count):
        values[start : start + length, [0, 5]] += 100
    values[FAULT, 0] += 3
    assert blamed(scan(values)) == 0


@pytest.mark.parametrize("width", [1, 8, 60])
def test_a_hundred_rows_are_enough_for_a_plain_fault(random, width):
    causes = smooth(random, (1000, 6), 0.5) @ random.normal(size=(6, width))
    values = causes + 0.5 * random.normal(size=causes.shape)
    values[500:700, 0] += 10 * values[:, 0].std()
    assert blamed(scan(values, 100), 500, 700) == 0


def test_sensitivity_moves_the_trade_off(random):
    values = white(random)
    values[FAULT, 0] += 1.8
    assert scan(values, sensitivity=0.5) == []
    assert any(ONSET < second(e.started_at) < END for e in scan(values, sensitivity=2))
    assert scan(white(random, 10_000), sensitivity=1.3) == []


@pytest.mark.parametrize("duty", ["steps", "daily"])
def test_a_fan_on_a_changing_duty_is_quiet_for_a_month_and_its_wear_is_found(random, duty):
    day, rows = 1440, 37 * 1440
    cycle = np.sin(2 * np.pi * np.arange(rows) / day)
    steps = np.repeat(random.uniform(0.5, 1, rows // 180), 180)
    speed = steps if duty == "steps" else 0.75 + 0.2 * cycle
    heat = lfilter([0.03], [1, -0.97], speed**2 - speed[0] ** 2) + cycle / 7
    values = np.c_[speed, speed**2, speed**3, heat, 1 + speed]
    values += random.normal(size=values.shape) * [0.002, 0.007, 0.008, 0.004, 0.04]
    assert scan(values, 7 * day) == []
    values[20 * day :, 4] *= np.linspace(1, 2, 17 * day)
    episodes = scan(values, 7 * day)
    # As the load moves, the blame for the wear can stray to another signal for some hours.
    strays = [episode for episode in episodes if episode.top_signal != "s4"]
    assert len(strays) <= 2 and all(e.ended_at for e in strays)
    wear = [episode for episode in episodes if episode not in strays][-1]
    assert second(wear.started_at) < 22 * day and wear.ended_at is None


@pytest.mark.parametrize("faulty", range(4))
@pytest.mark.parametrize("gain", [0.8, 1.2])
def test_on_a_changing_duty_the_signal_that_broke_the_relations_is_blamed(random, faulty, gain):
    values = fan(random, [*random.uniform(0.5, 1, 50), *[0.75] * 5], 180)
    values[9300:9600, faulty] *= gain
    assert blamed(scan(values, 9000), 9300, 9600) == faulty


def test_learned_stops_do_not_hide_a_doubled_level(random):
    running = np.arange(9000) % 1500 < 1300
    values = (2.3 * running + 0.05 * random.normal(size=9000))[:, None]
    values[7800:8200] *= 2
    assert blamed(scan(values, 6000), 7800, 8200) == 0
