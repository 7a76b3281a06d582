from datetime import timedelta

import numpy as np
import pytest
from pydantic import ValidationError

from cmkit import EndOfData, SourceContext, now
from cmkit.testing import check_source
from cmkit.times import SECOND, to_datetime, to_ns
from cmkit_plugins.simulator import plant
from cmkit_plugins.simulator.plant import SIGNALS, Fault, Pump
from cmkit_plugins.simulator.source import SimulatorConfig, SimulatorSource


def play(since=None, **options):
    source, blocks = SimulatorSource(SimulatorConfig(**options), SourceContext(since=since)), []
    source.open()
    with pytest.raises(EndOfData):
        while True:
            blocks += source.read(0.1)
    return np.concatenate([b.times for b in blocks]), np.vstack([b.values for b in blocks])


def test_it_passes_the_exam_for_sources():
    check_source(SimulatorSource(SimulatorConfig(duration="1min")))


def test_the_plant_follows_its_equations(monkeypatch):
    monkeypatch.setattr(plant, "DISTURBANCE", 0)
    monkeypatch.setattr(plant, "NOISE", 0)
    faults = [Fault(actuator="valve", gain=0.5, bias=0.1), Fault(sensor="flow", gain=0.9, bias=3)]
    inputs = np.array([0.8, 0.5 * 0.8 + 0.1, 1, 0.8, 0.8])
    state, rows = np.ones(5) * [1, 1, 0, 1, 1], []
    for _ in range(300):
        state = plant.A @ state + plant.B @ inputs
        rows.append(plant.AT_REST + plant.C @ state + plant.D @ inputs)
        rows[-1][1] = 0.9 * rows[-1][1] + 3
    assert Pump().run(300, 0.8, faults) == pytest.approx(np.array(rows))


def test_values_depend_on_the_seed_and_not_on_the_calls():
    pump = Pump(3)
    assert np.vstack([pump.run(n) for n in (1, 70, 429)]) == pytest.approx(Pump(3).run(500))
    assert not np.allclose(Pump(3).run(500), Pump(4).run(500))


def test_the_schedule_is_kept():
    times, values = play(
        period="2s",
        duration="100min",
        loads=[1, 0.5],
        dwell="50min",
        stops=[{"at": "10min", "lasts": "5min"}],
        faults=[
            {"preset": "cavitation", "at": "20min", "lasts": "2min"},
            {"sensor": "flow", "gain": 0, "at": "90min"},
        ],
    )
    speed, flow, vibration = (values[:, SIGNALS.index(n)] for n in ("speed", "flow", "vibration"))
    assert len(times) == 3000 and set(np.diff(times)) == {2 * SECOND}
    assert speed[[299, 449, 1499, 2999]] == pytest.approx([1480, 0, 1480, 740], abs=20)
    assert np.flatnonzero(vibration > 3.3)[[0, -1]].tolist() == [600, 659]
    assert np.flatnonzero(flow == 0).tolist() == list(range(2700, 3000))


def test_it_resumes_with_the_same_values():
    times, values = play(duration="3h")
    later_times, later = play(to_datetime(times[9000]), duration="3h")
    assert (later_times == times[9000:]).all() and (later == values[9000:]).all()


def test_in_real_time_it_catches_up_and_never_runs_ahead():
    times, _ = play(realtime=True, start=now() - timedelta(seconds=60), period=0.05, duration=60.5)
    assert len(times) == 1210 and times[-1] <= to_ns(now())


@pytest.mark.parametrize(
    "fault",
    [{}, {"preset": "cavitation", "sensor": "flow"}, {"preset": "cavitation", "gain": 2}],
)
def test_an_unclear_fault_is_refused(fault):
    with pytest.raises(ValidationError, match="preset"):
        SimulatorConfig(faults=[{"at": 0, **fault}])


def test_a_drift_grows_by_the_day():
    plan = {"period": "1h", "duration": "10d", "dwell": "3d"}
    _, sound = play(**plan)
    _, worn = play(**plan, faults=[{"sensor": "suction", "drift": -0.02, "at": "2d"}])
    days = np.maximum(np.arange(240) / 24 - 2, 0)
    assert (worn - sound)[:, SIGNALS.index("suction")] == pytest.approx(-0.02 * days)


def test_the_accelerometer_records_a_burst_before_each_row_and_damage_grows():
    damage = {"damage": "outer-race", "at": "1d", "size": 0, "drift": 1}
    recording = {"rate": 10000, "burst": 0.2}
    config = SimulatorConfig(period="1d", duration="4d", accelerometer=recording, faults=[damage])
    source = SimulatorSource(config)
    source.open()
    blocks = [block for _ in range(4) for block in source.read(0)]
    for burst, row in zip(blocks[::2], blocks[1::2], strict=True):
        assert (burst.tags, len(burst.times), burst.times[-1]) == (("accel",), 2000, row.times[0])
    sound, begun, worn, worse = (burst.values.std() for burst in blocks[::2])
    assert begun == pytest.approx(sound, rel=0.1) and 1.3 * sound < worn < worse / 1.3
    with pytest.raises(ValidationError, match="needs an accelerometer"):
        SimulatorConfig(faults=[damage])
