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


def bursts(damages, every=60, seconds=0.25, rpm=RPM):
    """A burst for each entry of `damages`, in the column `accel`."""
    speeds = np.resize(rpm, len(damages))
    parts = [
        recorded(d, seconds, s, seed=n)
        for n, (d, s) in enumerate(zip(damages, speeds, strict=True))
    ]
    number, sample = np.divmod(np.arange(sum(map(len, parts))), len(parts[0]))
    times = np.rint((number * every + sample / RATE) * 1e9)
    return pd.DataFrame({"accel": np.concatenate(parts)}, pd.to_datetime(times, utc=True))
