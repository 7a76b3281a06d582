"""The paper's experiments: Table 2, the SPA loss on SKAB, and equation 11 at isolation.

    python benchmarks/paper.py table2|skab|isolation DATA [--seeds N] [--cache FOLDER]

Limits come from the product's own calibration. Each network is trained once and then judged by
every scorer. Verdicts are per window, without the alarm's delays, as in the paper.
"""

import argparse
import hashlib
import json
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from cmkit import Healthy, Windows, subspace
from cmkit.engine.learn.calibration import calibrate, standardisation
from cmkit.engine.learn.model import Fitted
from cmkit.registry import Registry

create = Registry.installed().create
NETWORKS = list(product(("dense-ae", "lstm-ae"), ("mae", "spa")))
SCORERS = {"mae": ("mae", {}), "spa": ("spa", {})}
ANGLES = {f"spa {name}": ("spa", {"measure": name}) for name in ("smallest", "gap", "chordal")}
PCA_SCORERS = {"T² and Q": (None, {}), "mahalanobis": ("mahalanobis", {})}


def fit_detector(name, loss, healthy, shape, cache):
    detector = create("detector", name, {"loss": loss} if loss else {})
    detector.shape = shape
    if not loss:
        detector.fit(healthy)
        return detector
    rows = np.concatenate(healthy.runs).tobytes()
    key = repr((name, detector.config, shape, healthy.seed, list(healthy.modes))).encode()
    file = cache / f"{hashlib.sha256(key + rows).hexdigest()[:16]}.npz"
    if not file.exists():
        detector.fit(healthy)
        np.savez(file, **detector.state())
    detector.restore(dict(np.load(file)))
    return detector


def relative_scores(name, loss, scorer, learn, test, window, seed, cache):
    """The score of each window of `test` (n, q), in limits."""
    centre, spread = standardisation(learn)
    spread = np.where(spread > 0, spread, 1)
    healthy = Healthy([(learn - centre) / spread], seed=seed, scorer=scorer[0])
    planner = create("detector", name, {})
    shape = planner.plan(healthy, window, None)

    def fit(part):
        detector = fit_detector(name, loss, part, shape, cache)
        if not scorer[0]:
            return Fitted(detector, None)
        measure = create("scorer", *scorer)
        measure.shape = shape
        measure.fit(part, detector.rebuild)
        return Fitted(detector, measure)

    judge, limit = calibrate(fit, healthy, shape, planner.folds)
    series = np.ascontiguousarray((test - centre) / spread)
    return judge(Windows(series, shape.window)).score / limit


def trials(seeds):
    """PCA runs once. The other angle measures judge the networks that had the SPA loss."""
    for label, scorer in (PCA_SCORERS | SCORERS | ANGLES).items():
        yield 0, "pca", "", label, scorer
    for seed, (name, loss) in product(range(seeds), NETWORKS):
        for label, scorer in (SCORERS | ANGLES if loss == "spa" else SCORERS).items():
            yield seed, name, loss, label, scorer


def table2(data, seeds, cache):
    def read(name):
        return pd.read_csv(data / "nab/data" / name, index_col=0, parse_dates=True)

    faulty = "artificialWithAnomaly/art_daily_jumpsup.csv"
    learn, test = read("artificialNoAnomaly/art_daily_small_noise.csv"), read(faulty)
    (wide,) = json.loads((data / "nab/labels/combined_windows.json").read_text())[faulty]
    spans = {"jump": ("2014-04-11 09:00", "2014-04-11 17:55"), "NAB": wide}
    labels = {
        name: Windows(test.index.to_series().between(*span).to_numpy()[:, None], 288).view.any(1)
        for name, span in spans.items()
    }

    def figures(over):
        for name, fault in labels.items():
            fault = fault[:, 0]
            yield f"{name}: accuracy", 100 * np.mean(over == fault)
            yield f"{name}: balanced", 50 * (over[fault].mean() + (~over[~fault]).mean())

    found = defaultdict(list)
    found["always normal", "", ""] = [dict(figures(np.zeros(len(test) - 287, bool)))]
    for seed, name, loss, label, scorer in trials(seeds):
        scores = relative_scores(name, loss, scorer, learn.values, test.values, 288, seed, cache)
        found[name, loss, label].append(dict(figures(scores > 1)))
    show(found, ["detector", "loss", "scorer"])


def skab(data, seeds, cache):
    """Learn each run's first 400 rows and pool the rest. The AUC is the mean over the runs."""
    files = [file for file in sorted(data.glob("skab/*/*.csv")) if "free" not in file.name]
    runs = [pd.read_csv(file, sep=";", index_col=0) for file in files]
    faults = [run["anomaly"].to_numpy()[400:] == 1 for run in runs]
    fault = np.concatenate(faults)
    found = defaultdict(list)
    for seed, name, loss, label, scorer in trials(seeds):
        scores = [
            relative_scores(name, loss, scorer, rows[:400], rows, None, seed, cache)[
                400 - len(rows) :
            ]
            for rows in (run.to_numpy()[:, :8] for run in runs)
        ]
        over = np.concatenate(scores) > 1
        figures = {
            "AUC %": 100 * np.mean(list(map(roc_auc_score, faults, scores))),
            "F1 %": 200 * (over & fault).sum() / (over.sum() + fault.sum()),
            "false-alarm rows %": 100 * over[~fault].mean(),
        }
        found[name, loss, label].append(figures)
    show(found, ["detector", "loss", "scorer"])


def isolation(data, seeds, cache, stretch=80):
    """Tennessee Eastman: name each stretch of 21 faulty test runs by the nearest code subspace."""

    def read(name):
        rows = np.loadtxt(data / f"tep/{name}.dat.gz")
        return np.ascontiguousarray(rows.T) if name == "d00" else rows

    normal = [read("d00"), read("d00_te")]
    centre, spread = standardisation(np.concatenate(normal))
    normal, taught, tests = (
        [(rows - centre) / spread for rows in runs]
        for runs in (
            normal,
            [read(f"d{fault:02}") for fault in range(1, 22)],
            [read(f"d{fault:02}_te")[160:] for fault in range(1, 22)],
        )
    )
    stretches = np.concatenate([rows.reshape(-1, stretch, rows.shape[1]) for rows in tests])
    truth = np.repeat(np.arange(21), 800 // stretch)
    shape = create("detector", "dense-ae", {}).plan(Healthy(normal), 8, None)

    def named_right(encode):
        known, met = (
            np.array([subspace.basis(encode(Windows(rows, shape.window)).T, 4) for rows in runs])
            for runs in (taught, stretches)
        )
        figures = {}
        for rank in (2, 4):
            angles = subspace.principal_angles(met[:, None, :, :rank], known[None, :, :, :rank])
            for measure in (subspace.smallest_angle, subspace.gap, subspace.chordal):
                nearest = measure(angles).argmin(axis=1)
                figures[f"{measure.__name__}, rank {rank}"] = 100 * np.mean(nearest == truth)
        return figures

    found = defaultdict(list)
    found["Hankel columns", ""] = [named_right(lambda w: w.view.reshape(w.size, -1))]
    modes = {str(fault): [rows] for fault, rows in enumerate(taught)}
    trainings = {"MAE": Healthy(normal), "MAE + equation 11": Healthy(normal, modes=modes)}
    for seed, name, training in product(range(seeds), ("dense-ae", "lstm-ae"), trainings):
        healthy = replace(trainings[training], seed=seed)
        detector = fit_detector(name, "mae", healthy, shape, cache)
        found[name, training].append(named_right(detector.encode))
    show(found, ["code", "training"])


def show(found, headings):
    """A Markdown table of means, with the standard deviation over the seeds where they differ."""
    columns = [*headings, *next(iter(found.values()))[0]]
    print("|", " | ".join(columns), "|\n|" + "---|" * len(columns))
    for row, results in found.items():
        values = pd.DataFrame(results)
        cells = [
            f"{mean:.1f} ± {spread:.1f}" if spread > 1e-9 else f"{mean:.1f}"
            for mean, spread in zip(values.mean(), values.std(), strict=True)
        ]
        print("|", " | ".join([*row, *cells]), "|")


if __name__ == "__main__":
    experiments = {run.__name__: run for run in (table2, skab, isolation)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cache", type=Path, help="keep the networks here, to resume a long run")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = given.cache or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        experiments[given.experiment](given.data, given.seeds, folder)
