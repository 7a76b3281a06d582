"""A linear plant with actuator and sensor faults, dressed as a centrifugal pump.

    x' = A x + B (Ga u + fa) + w        y = Gs (C x + D (Ga u + fa)) + fs + v

The diagonal gains Ga and Gs are 1 when healthy and 0 for a failed part; fa and fs are additive
faults. One step is one row. Inputs and states are shares of their rated values.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from cmkit import Floats, Options

Actuator = Literal["drive", "valve", "inlet", "friction", "cooling"]
Sensor = Literal[
    "speed", "flow", "pressure", "suction", "current", "vibration", "bearing_temp", "motor_temp"
]
ACTUATORS: tuple[str, ...] = get_args(Actuator)
SIGNALS: tuple[str, ...] = get_args(Sensor)
STATES = ("shaft", "water", "surge", "bearing", "winding")


class Gauge(NamedTuple):
    unit: str
    at_rest: float
    noise: float
    terms: Mapping[str, float]
    """This signal's row of C and D."""


GAUGES = {
    "speed": Gauge("rpm", 0, 2, {"shaft": 1480}),
    "flow": Gauge("m3/h", 0, 0.5, {"water": 120}),
    "pressure": Gauge("bar", 0, 0.02, {"shaft": 7.5, "water": -2.5, "surge": 1, "inlet": 1}),
    "suction": Gauge("bar", 0, 0.01, {"inlet": 1.5, "water": -0.3}),
    "current": Gauge("A", 0, 0.15, {"shaft": 18, "water": 20, "friction": 4}),
    "vibration": Gauge("mm/s", 0, 0.05, {"shaft": 1.3, "friction": 1, "surge": 2}),
    "bearing_temp": Gauge("°C", 20, 0.1, {"bearing": 35}),
    "motor_temp": Gauge("°C", 20, 0.1, {"winding": 45}),
}

# Each state's row of A and B.
DYNAMICS: dict[str, Mapping[str, float]] = {
    "shaft": {"shaft": 0.7, "drive": 0.3},
    "water": {"water": 0.7, "shaft": 0.18, "valve": 0.12, "surge": 0.15},
    "surge": {"surge": 0.8, "water": -0.3, "shaft": 0.18, "valve": 0.12},
    "bearing": {"bearing": 0.98, "shaft": 0.014, "friction": 0.006},
    "winding": {"winding": 0.99, "shaft": 0.008, "water": 0.007, "cooling": -0.005},
}
DISTURBANCE = np.array([0.002, 0.003, 0.003, 0.0003, 0.0002])


class Fault(Options):
    """What is wrong with one actuator or one sensor."""

    actuator: Actuator | None = None
    """The input that misbehaves. Its `bias` and `noise` are shares of the rated value."""
    sensor: Sensor | None = None
    """The signal that reads wrongly. Its `bias` and `noise` are in the signal's unit."""
    gain: float = Field(1.0, allow_inf_nan=False)
    """A multiplicative fault: 1 is healthy and 0 has failed."""
    bias: float = Field(0.0, allow_inf_nan=False)
    """An additive fault."""
    noise: float = Field(0.0, ge=0, allow_inf_nan=False)
    """The standard deviation of added noise."""
    drift: float = Field(0.0, allow_inf_nan=False)
    """How much the `bias` grows in a day, or the `size` of vibration damage."""

    @model_validator(mode="after")
    def _one_part(self) -> Self:
        if (self.actuator is None) == (self.sensor is None):
            raise ValueError("name either an actuator or a sensor")
        return self


Preset = Literal["cavitation", "bearing-wear", "blocked-valve", "belt-slip", "sensor-offset"]
PRESETS: dict[str, tuple[Fault, ...]] = {
    "cavitation": (
        Fault(actuator="inlet", gain=0.9, noise=0.04),
        Fault(actuator="valve", gain=0.95),
        Fault(sensor="vibration", bias=2.5, noise=0.4),
    ),
    "bearing-wear": (Fault(actuator="friction", gain=1.6, noise=0.1),),
    "blocked-valve": (Fault(actuator="valve", gain=0.7),),
    "belt-slip": (Fault(actuator="drive", gain=0.9, noise=0.03),),
    "sensor-offset": (Fault(sensor="pressure", bias=0.4),),
}


def _matrices(rows: Sequence[Mapping[str, float]]) -> list[Floats]:
    """The rows' weights on the states and on the inputs."""
    return [
        np.array([[row.get(name, 0.0) for name in names] for row in rows])
        for names in (STATES, ACTUATORS)
    ]


A, B = _matrices([DYNAMICS[name] for name in STATES])
C, D = _matrices([GAUGES[name].terms for name in SIGNALS])
AT_REST = np.array([GAUGES[name].at_rest for name in SIGNALS], dtype=np.float64)
NOISE = np.array([GAUGES[name].noise for name in SIGNALS])


class Pump:
    """`Pump(seed).run(3600)` is an hour at 1 Hz; each call goes on where the last one ended."""

    def __init__(self, seed: int = 0, load: float = 1.0) -> None:
        """The pump starts warm, settled at `load`."""
        self._random = np.random.default_rng(seed)
        self._state = np.linalg.solve(np.eye(len(A)) - A, B @ _commands(load))

    def run(
        self,
        rows: int,
        load: float = 1.0,
        faults: Sequence[Fault] = (),
        ages: Sequence[Floats] | None = None,
    ) -> Floats:
        """(rows, 8) in the order of `SIGNALS`. A `load` of 0 is a stop.

        `ages`: for each fault, the days (rows,) for which it has drifted.
        """
        aged = list(zip(faults, ages or [np.zeros(rows)] * len(faults), strict=True))
        widths = [len(STATES), len(ACTUATORS), len(SIGNALS), len(SIGNALS)]
        draws = self._random.standard_normal((rows, sum(widths)))
        shocks, input_noise, fault_noise, sensor_noise = np.hsplit(draws, np.cumsum(widths[:-1]))

        inputs = np.tile(_commands(load), (rows, 1))
        for fault, days in aged:
            if fault.actuator:
                _spoil(inputs, ACTUATORS.index(fault.actuator), fault, days, input_noise)
        states = self._advance(inputs @ B.T + shocks * DISTURBANCE * load)
        values: Floats = AT_REST + states @ C.T + inputs @ D.T + sensor_noise * NOISE
        for fault, days in aged:
            if fault.sensor:
                _spoil(values, SIGNALS.index(fault.sensor), fault, days, fault_noise)
        return values

    def _advance(self, pushes: Floats) -> Floats:
        """Solve x[t] = A x[t-1] + pushes[t] by doubling the reach, without a loop over rows."""
        states = np.vstack([self._state, pushes])
        reach, power = 1, A
        while reach < len(states):
            states[reach:] += states[:-reach] @ power.T
            reach, power = 2 * reach, power @ power
        self._state = states[-1]
        return states[1:]


def _commands(load: float) -> Floats:
    """The inlet pressure is there whether or not the pump runs."""
    return np.array([1.0 if name == "inlet" else load for name in ACTUATORS])


def _spoil(values: Floats, column: int, fault: Fault, days: Floats, noise: Floats) -> None:
    bias = fault.bias + fault.drift * days
    values[:, column] = fault.gain * values[:, column] + bias + fault.noise * noise[:, column]
