"""What the default detector finds, and how often it is wrong, through the whole pipeline.

    python benchmarks/detection.py DATA [skab] [tep] [steady] [speed]

DATA holds `skab/` (SKAB's `data` folder) and `tep/` (the Braatz group's `.dat` files, gzipped).
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import cmkit
from cmkit.evaluation import Recording, evaluate
from cmkit.files import ReadOptions
from cmkit_plugins.innovation.detector import InnovationDetector
from cmkit_plugins.simulator.plant import SIGNALS, Pump

ENTRANTS = {
    "default": {},
    "sensitivity 0.5": {"sensitivity": 0.5},
    "sensitivity 2": {"sensitivity": 2},
    "pca": {"detector": "pca"},
    "pca, mahalanobis": {"detector": "pca", "scorer": "mahalanobis"},
}
QUARTER = 91 * 86400


def timed(values, step, columns=None):
    times = pd.date_range("2020-01-01", periods=len(values), freq=step, tz="UTC")
    return pd.DataFrame(values, times, columns or [f"s{j + 1}" for j in range(values.shape[1])])


def skab(data, entrants=ENTRANTS):
    """Learn the first 400 rows of each faulty run, and the first 3,000 of the healthy one."""
    runs = [path for path in sorted(data.glob("skab/*/*.csv")) if "free" not in path.name]
    faulty = evaluate(
        [Recording(path, "anomaly", 400) for path in runs],
        entrants,
        reading=ReadOptions(ignore=("changepoint",)),
    ).totals
    free = evaluate([Recording(data / "skab/anomaly-free/anomaly-free.csv", (), 3000)], entrants)
    rows = {
        name: (grade.f1, 100 * grade.false_rate, 100 * free.totals[name].false_rate)
        for name, grade in faulty.items()
    }
    return pd.DataFrame(rows, ["F1", "false-alarm rows %", "healthy run in alarm %"]).T


def tep(data, entrants=ENTRANTS):
    """Learn both healthy runs. Each of the 21 test runs is faulty after row 160."""

    def run(name):
        values = np.loadtxt(data / f"tep/{name}.dat.gz")
        return timed(values.T if name == "d00" else values, "3min")

    healthy = [run("d00"), run("d00_te")]
    models = {name: {"model": cmkit.train(healthy, **keys)} for name, keys in entrants.items()}
    tests = {str(fault): run(f"d{fault:02}_te") for fault in range(1, 22)}
    found = evaluate(
        [Recording(test, [test.index[[160, -1]]], name=fault) for fault, test in tests.items()],
        models,
    )
    rows = {}
    for name in models:
        each = {run.recording: run.grade for run in found.runs if run.detector == name}
        missed = [
            f"{n}: {grade.found_rate:.0%}" for n, grade in each.items() if grade.found_rate < 0.85
        ]
        total = found.totals[name]
        rows[name] = (100 * total.found_rate, 100 * total.false_rate, ", ".join(missed))
    columns = ["faulty rows in alarm %", "false-alarm rows %", "faults under 85%"]
    return pd.DataFrame.from_dict(rows, "index", columns=columns)


def steady(_, seeds=4, chunk=100_000):
    """False episodes of the healthy simulated pump at 1 Hz. Each seed runs for 23 days."""
    rows = {}
    for learn in (1_000, 3_600, 20_000):
        episodes = 0
        for seed in range(100, 100 + seeds):
            pump = Pump(seed)
            stream = cmkit.Stream(cmkit.train(timed(pump.run(learn), "1s", SIGNALS)))
            alarm = [np.zeros(1, bool)]
            for start in range(0, QUARTER // 4, chunk):
                times = np.arange(start, start + chunk).astype("M8[s]")
                alarm += [part.alarm for part in stream.push(times, pump.run(chunk)).parts]
            episodes += np.count_nonzero(np.diff(np.concatenate(alarm).astype(np.int8)) == 1)
        rows[f"learned {learn} rows"] = episodes / (seeds / 4)
    return pd.Series(rows, name="false episodes per quarter").to_frame()


def speed(_):
    """CPU time of the detector alone."""

    def least(work, repeat):
        def once():
            began = time.process_time()
            for _ in range(repeat):
                work()
            return (time.process_time() - began) / repeat

        return min(once() for _ in range(5))

    def prepared(values, period):
        healthy = cmkit.Healthy([(values - values.mean(axis=0)) / values.std(axis=0)], period)
        detector = InnovationDetector()
        detector.shape = window, _, stride = detector.plan(healthy, None, None)

        def scoring(count, repeat):
            windows = cmkit.Windows(
                healthy.runs[0][: window + (count - 1) * stride], window, stride
            )
            return least(lambda: detector.score(windows), repeat) / count

        return least(lambda: detector.fit(healthy), 1), scoring, detector

    fit, scoring, detector = prepared(Pump().run(20_000), 1.0)
    wave_fit, wave_scoring, _ = prepared(
        np.random.default_rng(0).normal(size=(200_000, 16)), 1 / 25600
    )
    figures = {
        "8 signals: fit on 20,000 rows, s": fit,
        "8 signals: fitted state, kB": sum(a.nbytes for a in detector.state().values()) / 1000,
        "8 signals: one window, us": 1e6 * scoring(1, 200),
        "8 signals: blocks of 64, us a row": 1e6 * scoring(64, 50),
        "8 signals: blocks of 4,096, us a row": 1e6 * scoring(4096, 2),
        "16 x 25.6 kHz: fit on 200,000 rows, s": wave_fit,
        "16 x 25.6 kHz: % of a core": 100 * wave_scoring(1, 20) / (2048 / 25600),
    }
    return pd.Series(figures, name="").to_frame()


if __name__ == "__main__":
    cases = {case.__name__: case for case in (skab, tep, steady, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="*", help=", ".join(cases))
    arguments = parser.parse_args()
    for name in arguments.cases or cases:
        print(f"{name}\n{cases[name](arguments.data).round(3).to_string()}\n", flush=True)
