"""Warning times on the six FEMTO bearings that were run to failure.

    python benchmarks/femto.py FOLDER

FOLDER holds one `.npy` per bearing, with a row of 2,560 samples per burst, and an `index.csv` with
the columns file, sample_rate, first_snapshot_s, step_s and life_s. The first fifth of each
bearing's bursts is learned.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import cmkit


def warning(folder, bearing):
    bursts = np.load(folder / bearing.file).astype(float)
    starts = bearing.first_snapshot_s + bearing.step_s * np.arange(len(bursts))
    seconds = starts[:, None] + np.arange(bursts.shape[1]) / bearing.sample_rate
    times = pd.to_datetime(np.rint(seconds.ravel() * 1e9).astype(np.int64), utc=True)
    signal = pd.DataFrame({"vibration": bursts.ravel()}, times)
    result = cmkit.scan(signal, len(bursts) // 5 * bursts.shape[1])
    episodes = [episode for episode in result.episodes if episode.kind == "machine"]
    last = next((episode for episode in episodes if episode.ended_at is None), None)
    return {
        "life min": bearing.life_s / 60,
        "warning min": (bearing.life_s - last.started_at.timestamp()) / 60 if last else np.nan,
        "episodes that cleared": len(episodes) - bool(last),
        "message": last.message if last else "",
    }


def warnings(folder):
    bearings = pd.read_csv(folder / "index.csv").itertuples()
    return pd.DataFrame.from_dict({b.file: warning(folder, b) for b in bearings}, "index")


if __name__ == "__main__":
    print(warnings(Path(sys.argv[1])).round(1).to_string())
