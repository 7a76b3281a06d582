"""A plugin for the benchmark: sixteen vibration channels in real time, with a failing bearing."""

import time

import numpy as np

import cmkit
from cmkit_plugins.simulator.bearing import Accelerometer

RATE, CHANNELS = 25_600, tuple(f"ch{number}" for number in range(16))
RPM = 1480.0


def vibration(rows, seed, damage=None):
    """(rows, 16) in g. The `damage` shows in the first four."""
    sensors = [Accelerometer(RATE, 100 * seed + number) for number in range(len(CHANNELS))]
    speed = np.full(rows, RPM)
    return np.transpose([s.record(speed, damage if n < 4 else None) for n, s in enumerate(sensors)])


class Replayed(cmkit.Options):
    path: cmkit.ConfigPath


class Waves(cmkit.Source):
    """Loops a recording in blocks of 0.1 s."""

    config: Replayed

    def open(self):
        self.waves, self.start, self.row = np.load(self.config.path), time.time_ns(), 0

    def read(self, timeout):
        rows = self.row + np.arange(RATE // 10)
        times = self.start + np.rint(rows * (1e9 / RATE)).astype(np.int64)
        time.sleep(max(0, (times[-1] - time.time_ns()) / 1e9))
        self.row += len(rows)
        return [cmkit.Block(CHANNELS, times, self.waves[rows % len(self.waves)])]


@cmkit.hookimpl
def cmkit_sources():
    return {"waves": Waves}
