import numpy as np
import pandas as pd

from cmkit_plugins.simulator.bearing import BEARING, Accelerometer

RATE = 12800
RPM = 1480
FLAG = ",".join(f"{key}={order}" for key, order in BEARING.items())


def recorded(damage=None, seconds=2.0, rpm=RPM, rate=RATE, seed=0):
    """A simulated waveform in g. `rpm` is a number, or one for each sample."""
    return Accelerometer(rate, seed).record(np.resize(rpm * 1.0, round(seconds * rate)), damage)


def timed(rate=RATE, **columns):
    frame = pd.DataFrame(columns)
    return frame.set_index(pd.to_datetime(np.rint(np.arange(len(frame)) * 1e9 / rate), utc=True))
