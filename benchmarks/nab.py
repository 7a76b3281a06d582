"""`--adapt` on the 58 series of the Numenta Anomaly Benchmark, by its standard profile.

    python benchmarks/nab.py NAB_CHECKOUT [--jobs N] [--sensitivity S ...]

Each series learns NAB's probationary rows, and the start of each alarm is one detection.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

from cmkit import Healthy, Shape, Windows
from cmkit.evaluation import Recording, evaluate
from cmkit.files import nab_windows
from cmkit.times import to_ns
from cmkit_plugins.nearest.detector import NearestDetector
from cmkit_plugins.simulator.plant import Pump

FALSE_ALARM_COST = 0.11


def worth(position):
    """NAB's curve, on which a window runs from -1 to 0: near 1 early in it, -1 long after it."""
    return np.where(position > 3, -1.0, -np.tanh(2.5 * position))


def points(detections, windows):
    """For one series, in rows. A missed window costs 1, and only its first detection earns."""
    total = 0.0
    costs = np.full(len(detections), -FALSE_ALARM_COST)
    for first, last in windows:
        width = last - first + 1
        inside, after = (first <= detections) & (detections <= last), detections > last
        earned = worth((detections[inside] - last - 1) / width) / worth(-1)
        total += earned.max(initial=-1)
        costs[inside] = 0
        costs[after] = FALSE_ALARM_COST * worth((detections[after] - last) / (width - 1))
    return total + costs.sum()


def row_times(path):
    return pd.to_datetime(pd.read_csv(path)["timestamp"]).to_numpy("M8[ns]").astype(np.int64)


def results(checkout, sensitivities=(1.0,), jobs=1):
    """One row for each series and sensitivity."""
    labels = nab_windows(checkout)
    times = {name: row_times(checkout / "data" / name) for name in labels}
    recordings = [
        Recording(checkout / "data" / name, windows, min(int(0.15 * len(times[name])), 750), name)
        for name, windows in labels.items()
    ]
    settings = {f"{s:g}": {"adapt": True, "sensitivity": s} for s in sensitivities}
    rows = []
    for name, sensitivity, grade, episodes in evaluate(recordings, settings, jobs=jobs).runs:
        if sensitivity in settings:
            find = np.maximum.accumulate(times[name]).searchsorted
            onsets = find([to_ns(e.started_at) for e in episodes if e.kind == "machine"])
            windows = [find(window) for window in labels[name]]
            caught = sum(((a <= onsets) & (onsets <= b)).any() for a, b in windows)
            inside = sum(((a <= onsets) & (onsets <= b)).sum() for a, b in windows)
            rows.append(
                {
                    "sensitivity": sensitivity,
                    "folder": name.split("/")[0],
                    "half": ("first, third, ...", "second, fourth, ...")[[*labels].index(name) % 2],
                    "points": points(onsets, windows),
                    "windows": len(windows),
                    "caught": caught,
                    "false": len(onsets) - inside,
                    "rows": grade.faulty_rows + grade.healthy_rows,
                }
            )
    return pd.DataFrame(rows)


def summary(found, by):
    """The standard score runs from 0 for no detections to 100 for perfect ones."""
    sums = found.groupby(by, sort=False)[["points", "windows", "caught", "false", "rows"]].sum()
    windows = sums["windows"].where(sums["windows"] > 0)
    return sums.assign(score=50 * (sums["points"] / windows + 1)).drop(columns="points").round(1)


def cost(signals, block, rows=16384):
    """CPU microseconds a row, and the checkpoint's kilobytes, for the detector alone."""
    values = Pump(0).run(2 * rows)[:, :signals]
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    detector = NearestDetector()
    detector.shape = Shape(1, 1, 1)
    detector.fit(Healthy([values[:rows]], adapt=True))
    started = time.process_time()
    for start in range(rows, 2 * rows, block):
        detector.score_and_learn(Windows(values[start : start + block], 1))
    spent = time.process_time() - started
    return 1e6 * spent / rows, sum(array.nbytes for array in detector.state().values()) / 1e3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--sensitivity", type=float, nargs="+", default=[1.0])
    given = parser.parse_args()
    found = results(given.checkout, given.sensitivity, given.jobs)
    first = found[found["sensitivity"] == found["sensitivity"][0]]
    for table in (summary(found, "sensitivity"), summary(first, "half"), summary(first, "folder")):
        print(table.to_string(), end="\n\n")
    for signals, block in ((1, 64), (8, 64), (8, 1)):
        spent, size = cost(signals, block)
        print(f"{signals} signals in blocks of {block}: {spent:.0f} us a row, {size:.0f} kB")


if __name__ == "__main__":
    main()
