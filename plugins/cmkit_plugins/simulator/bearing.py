"""An accelerometer on the pump's drive-end bearing, a deep-groove ball bearing of size 6205.

Each strike of a defect rings the housing. Strikes follow the cage, which slips at random, and are
harder inside the load zone.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import scipy  # loads its submodules on first use

from cmkit import Floats

Damage = Literal[
    "outer-race", "inner-race", "rolling-element", "cage", "unbalance", "misalignment", "looseness"
]
BEARING = {"bpfo": 3.585, "bpfi": 5.415, "bsf": 2.357, "ftf": 0.398}
NOISE = 0.05
"""g RMS at the rated speed."""
RATED_RPM = 1480
_G = 9806.65
_SLIP = 0.003
"""The spread of the cage's lag, in turns, after one turn of the shaft."""
_RINGING_HZ, _QUALITY = 3400.0, 8.0
_STRIKE = 20 * NOISE
# mm/s RMS at each order
_SOUND: dict[float, float] = {1: 1.0, 2: 0.3, 3: 0.1, 6: 0.4}
_SHAFT: dict[str, dict[float, float]] = {
    "unbalance": {1: 7.0},
    "misalignment": {1: 2.0, 2: 6.0, 3: 1.0},
    "looseness": {0.5: 1.5, 1.5: 1.2} | {order: 4 / order**0.5 for order in range(1, 9)},
}


class Accelerometer:
    """Each call of `record` goes on where the last one ended."""

    def __init__(self, rate: float, seed: int = 0) -> None:
        self.rate = rate
        self._random = np.random.default_rng(seed)
        self._turns = self._lag = 0.0
        self._ringing = np.zeros(2)

    def record(self, rpm: Floats, damage: Mapping[Damage, float] | None = None) -> Floats:
        """rpm (n,) at each sample -> (n,) in g. A `damage` of 1 is plain to see."""
        damage, share = damage or {}, rpm / RATED_RPM
        steps = np.append(0, rpm / 60 / self.rate)
        turns = self._turns + np.cumsum(steps)
        lag = self._lag + np.cumsum(self._random.normal(0, _SLIP * np.sqrt(steps)))
        self._turns, self._lag = turns[-1], lag[-1]

        values = self._random.normal(0, NOISE * np.maximum(share, 0.05))
        patterns = [
            (_SOUND, 1.0),
            *((_SHAFT[n], size) for n, size in damage.items() if n in _SHAFT),
        ]
        for pattern, size in patterns:
            for order, velocity in pattern.items():
                peak = size * velocity * share * np.sqrt(2) * 2 * np.pi * order * rpm / 60 / _G
                values += peak * np.sin(2 * np.pi * order * turns[1:] + order)

        rolled, cage = turns + lag, BEARING["ftf"] * (turns + lag)
        # How often each part is struck, and its angle to the load, both in turns
        strikes = {
            "outer-race": (BEARING["bpfo"] * rolled, 0 * turns),
            "inner-race": (BEARING["bpfi"] * turns - BEARING["bpfo"] * lag, turns),
            "rolling-element": (2 * BEARING["bsf"] * rolled, cage),
            "cage": (cage, 0 * turns),
        }
        force = np.zeros(len(rpm))
        for name in sorted(damage.keys() & strikes.keys()):
            count, angle = strikes[name]
            at = np.flatnonzero(np.diff(np.floor(np.maximum.accumulate(count))))
            load = 0.6 + 0.4 * np.cos(2 * np.pi * angle[at])
            force[at] += damage[name] * load * share[at] * self._random.normal(1, 0.1, len(at))
        return values + _STRIKE * self._ring(force)

    def _ring(self, force: Floats) -> Floats:
        step = 2 * np.pi * min(_RINGING_HZ / self.rate, 0.3)
        decay = np.exp(-step / (2 * _QUALITY))
        poles = [1, -2 * decay * np.cos(step), decay**2]
        rung, self._ringing = scipy.signal.lfilter([np.sin(step)], poles, force, zi=self._ringing)
        return np.asarray(rung)
