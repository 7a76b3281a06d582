"""One mode of a linear plant is one subspace, and only the outputs can tell modes apart."""

import numpy as np
import pytest

import cmkit
from cmkit.engine.modes.teaching import lookalikes
from cmkit.subspace import gap, hankel_basis, principal_angles
from cmkit_plugins.simulator.plant import ACTUATORS, SIGNALS, A, B, C, D, Fault
from support.pump import faulty, healthy, named

DEPTH = 4
SCALE = np.abs(np.hstack([C, D])).max(axis=1)


def subspace(seed, sensor=None, actuator=None, driven=False):
    """Of a noise-free run from a random state, with one part at half its gain.

    Driven, the plant gets random commands, and those are recorded beside the outputs.
    """
    random = np.random.default_rng(seed)
    state, rows = random.normal(size=len(A)), []
    sensors = np.where(np.array(SIGNALS) == sensor, 0.5, 1)
    actuators = np.where(np.array(ACTUATORS) == actuator, 0.5, 1)
    for command in random.normal(size=(200, len(ACTUATORS))) * driven:
        outputs = sensors * (C @ state + D @ (actuators * command))
        rows.append([*outputs / SCALE, *command])
        state = A @ state + B @ (actuators * command)
    return hankel_basis(np.array(rows), DEPTH, len(A) + driven * DEPTH * len(ACTUATORS))


def apart(first, second):
    return gap(principal_angles(first, second))


@pytest.mark.parametrize("driven", [False, True])
@pytest.mark.parametrize("mode", [{}, {"sensor": "flow"}, {"actuator": "valve"}])
def test_one_mode_is_one_subspace_from_any_initial_state(mode, driven):
    assert apart(subspace(1, driven=driven, **mode), subspace(2, driven=driven, **mode)) < 1e-6


def test_a_driven_plant_shows_actuator_and_sensor_faults_as_different_subspaces():
    well = subspace(1, driven=True)
    sensor = subspace(2, sensor="flow", driven=True)
    actuator = subspace(3, actuator="valve", driven=True)
    assert min(apart(well, sensor), apart(well, actuator), apart(sensor, actuator)) > 0.05


def test_a_plant_left_to_itself_shows_a_sensor_fault_but_no_actuator_fault():
    assert apart(subspace(1), subspace(2, sensor="flow")) > 0.05
    assert apart(subspace(1), subspace(2, actuator="valve")) < 1e-6


SLOW_DRIVE = [Fault(actuator="drive", gain=0.95)]
LOW_TACHOMETER = [Fault(sensor="speed", gain=0.95)]


def taught_both(signals):
    model = cmkit.train(healthy()[signals])
    model = cmkit.teach(model, "drive", faulty(SLOW_DRIVE, 1)[signals][130:])
    return cmkit.teach(model, "tachometer", faulty(LOW_TACHOMETER, 2)[signals][130:])


def test_the_other_signals_tell_a_slow_drive_from_a_tachometer_that_reads_low():
    model = taught_both(list(SIGNALS))
    assert lookalikes(model) == []
    assert named(model, faulty(SLOW_DRIVE, 3)[130:]) == "drive"
    assert named(model, faulty(LOW_TACHOMETER, 4)[130:]) == "tachometer"


def test_with_the_speed_alone_they_are_reported_as_indistinguishable():
    (warning,) = lookalikes(taught_both(["speed"]))
    assert '"drive" and "tachometer" cannot be told apart' in warning
