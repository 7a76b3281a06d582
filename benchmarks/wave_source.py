"""A plugin for the benchmark: sixteen vibration channels in real time, with a failing bearing."""

import time

import numpy as np

import cmkit

RATE, CHANNELS = 25_600, tuple(f"ch{number}" for number in range(16))


def vibration(rows, seed, knocks_hz=0):
    """(rows, 16): noise through a resonance, and a defect's knocks ringing at another."""
    from scipy.signal import lfilter  # not in the daemon, whose memory is measured

    random = np.random.default_rng(seed)
    waves = lfilter([1], [1, -1.2, 0.7], random.normal(size=(rows, len(CHANNELS))), axis=0)
    if knocks_hz:
        knocks = np.zeros(rows)
        knocks[:: RATE // knocks_hz] = 40
        waves[:, :4] += lfilter([1], [1, 1 - knocks_hz / 100, 0.9], knocks)[:, None]
    return waves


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
