"""The units of vibration sensors, and how each converts to velocity in mm/s."""

import re
from typing import NamedTuple

import numpy as np

from cmkit.contracts.source import Floats

_G = 9806.65


class Sensor(NamedTuple):
    millimetres: float
    """In one of its units."""
    derivative: int
    """2 for acceleration, 1 for velocity and 0 for displacement."""

    def to_velocity(self, hertz: Floats) -> Floats:
        """The factor from a line's amplitude to mm/s, at each frequency above 0."""
        return np.asarray(self.millimetres * (2 * np.pi * hertz) ** (1.0 - self.derivative))


SENSORS = {
    "g": Sensor(_G, 2),
    "mg": Sensor(_G / 1000, 2),
    "m/s2": Sensor(1000, 2),
    "mm/s2": Sensor(1, 2),
    "in/s2": Sensor(25.4, 2),
    "mm/s": Sensor(1, 1),
    "m/s": Sensor(1000, 1),
    "in/s": Sensor(25.4, 1),
    "ips": Sensor(25.4, 1),
    "um": Sensor(0.001, 0),
    "mil": Sensor(0.0254, 0),
}


def sensor_of(unit: str) -> Sensor | None:
    plain = unit.casefold().translate(str.maketrans("²μ", "2u")).replace("sec", "s")
    return SENSORS.get(re.sub(r"[\s^*]", "", plain).replace("s/s", "s2"))
