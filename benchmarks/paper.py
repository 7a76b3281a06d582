"""The paper's experiments: Table 2, the SPA loss at several weights, and equation 11.

    python benchmarks/paper.py table2|losses|isolation|skab|field DATA [--seeds N] [--cache FOLDER]

Table 2 goes through the product. Verdicts are per window, without the alarm's delays, as in the
paper. `--cache` keeps the other experiments' networks.
"""

import argparse
import hashlib
import json
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import cmkit
import detection
from cmkit import Healthy, Shape, Windows, subspace
from cmkit.engine.learn.calibration import standardisation
from cmkit.evaluation import Recording, evaluate
from cmkit.registry import Registry

create = Registry.installed().create
NETWORKS = ("dense-ae", "lstm-ae")
ENTRANTS = {name: {"detector": name} for name in ("pca", *NETWORKS)}
SCORERS = {"mae": ("mae", {}), "spa": ("spa", {})}
ANGLES = {f"spa {name}": ("spa", {"measure": name}) for name in ("smallest", "gap", "chordal")}
PCA_SCORERS = {"T² and Q": (None, {}), "mahalanobis": ("mahalanobis", {})}


def fit_detector(name, loss, healthy, shape, cache, **options):
    detector = create("detector", name, {"loss": loss, **options})
    detector.shape = shape
    rows = np.concatenate(healthy.runs).tobytes()
    key = repr((name, detector.config, shape, healthy.seed, list(healthy.modes))).encode()
    file = cache / f"{hashlib.sha256(key + rows).hexdigest()[:16]}.npz"
    if not file.exists():
        detector.fit(healthy)
        np.savez(file, **detector.state())
    detector.restore(dict(np.load(file)))
    return detector


def trials(seeds):
    """-> seed, detector, and the scorer's label and choice. PCA runs once."""
    for label, scorer in (PCA_SCORERS | SCORERS | ANGLES).items():
        yield 0, "pca", label, scorer
    for seed, name, label in product(range(seeds), NETWORKS, SCORERS):
        yield seed, name, label, SCORERS[label]


def jump_series(data):
    """-> the healthy rows, the test rows, and which test windows each labelling calls faulty."""

    def read(name):
        return pd.read_csv(data / "nab/data" / name, index_col=0, parse_dates=True)

    faulty = "artificialWithAnomaly/art_daily_jumpsup.csv"
    learn, test = read("artificialNoAnomaly/art_daily_small_noise.csv"), read(faulty)
    (wide,) = json.loads((data / "nab/labels/combined_windows.json").read_text())[faulty]
    spans = {"jump": ("2014-04-11 09:00", "2014-04-11 17:55"), "NAB": wide}
    rows = {name: test.index.to_series().between(*span).to_numpy() for name, span in spans.items()}
    return learn, test, {n: Windows(r[:, None], 288).view.any(axis=(1, 2)) for n, r in rows.items()}


def tep_runs(data):
    """-> the healthy runs, the 21 faulty training runs and the 21 test runs, standardised."""

    def read(name):
        rows = np.loadtxt(data / f"tep/{name}.dat.gz")
        return np.ascontiguousarray(rows.T) if name == "d00" else rows

    normal = [read("d00"), read("d00_te")]
    centre, spread = standardisation(np.concatenate(normal))
    faulty = ([read(f"d{fault:02}{end}") for fault in range(1, 22)] for end in ("", "_te"))
    return ([(rows - centre) / spread for rows in runs] for runs in (normal, *faulty))


def table2(data, seeds, _):
    learn, test, labels = jump_series(data)

    def figures(over):
        for name, fault in labels.items():
            yield f"{name}: accuracy", 100 * np.mean(over == fault)
            yield f"{name}: balanced", 50 * (over[fault].mean() + (~over[~fault]).mean())

    found = defaultdict(list)
    found["always normal", ""] = [dict(figures(np.zeros(len(test) - 287, bool)))]
    for seed, name, label, (kind, options) in trials(seeds):
        scorer = {"type": kind, **options} if kind else None
        try:
            model = cmkit.train(learn, detector=name, scorer=scorer, window=288, seed=seed)
        except cmkit.CmkitError as refusal:
            print(f"{name} with {label}: {refusal}")
            continue
        scores = cmkit.score(model, test).scores[287:]
        found[name, label].append(dict(figures((scores.score > scores.limit).to_numpy())))
        print(name, label, seed, found[name, label][-1], file=sys.stderr)
    show(found, ["detector", "scorer"])


def skab(data, *_):
    """The leaderboard's protocol, and the healthy run."""
    print(detection.skab(data, ENTRANTS).round(3).to_string())


def field(data, *_):
    """Two real machines as recorded, after a year of learning with their context."""
    wind = ["Grd_Prod_Pwr_Avg", "Gen_RPM_Avg", "Amb_Temp_Avg", "Amb_WindSpeed_Avg"]
    machines = {
        "edp_T11": ("2017-01-01", None, [*wind, "Nac_Direction_Avg"], []),
        # Its air filter and its emissions really change.
        "gas_turbine": ("2012-01-01", "2013", ["AT", "AP", "AH", "TEY"], ["AFDP", "CO", "NOX"]),
    }
    for machine, (learn, last, context, changing) in machines.items():
        rows = pd.read_csv(data / f"field/{machine}.csv.gz", index_col=0, parse_dates=True)
        recording = Recording(rows[:last].drop(columns=changing), learn=learn)
        entrants = {name: keys | {"context": context} for name, keys in ENTRANTS.items()}
        for name, grade in evaluate([recording], entrants).totals.items():
            print(f"{machine}, {name}: {grade.false_episodes} episodes, {grade.alarm_rate:.1%}")


def losses(data, seeds, cache):
    """With no calibration: the faulty windows that score above 99% of the healthy test windows."""
    learn, test, labels = jump_series(data)
    centre, spread = standardisation(learn.values)
    jump = [((rows.values - centre) / spread) for rows in (learn, test)]
    normal, _, tests = tep_runs(data)
    tasks = {
        "Jump": (jump[:1], jump[1:], 288, labels["jump"]),
        "Tennessee Eastman": (normal, tests, 16, np.tile(np.arange(15, 960) >= 160, 21)),
    }

    def figures(name, seed, loss, options):
        for title, (runs, met, window, fault) in tasks.items():
            healthy, shape = Healthy(runs, seed=seed), Shape(window, window // 4, 1)
            detector = fit_detector(name, loss, healthy, shape, cache, **options)
            rebuilt = [(w := Windows(rows, window), detector.rebuild(w)) for rows in met]
            for label, choice in SCORERS.items():
                scorer = create("scorer", *choice)
                scorer.shape = shape
                scorer.fit(healthy, detector.rebuild)
                scores = np.concatenate([scorer.score(*pair).score for pair in rebuilt])
                limit = np.quantile(scores[~fault], 0.99)
                yield f"{title}, {label}", 100 * np.mean(scores[fault] > limit)

    found = defaultdict(list)
    for name, seed in product(NETWORKS, range(seeds)):
        found[name, "none", ""].append(dict(figures(name, seed, "mae", {})))
        for measure, weight in product(("smallest", "chordal"), (0.1, 1, 10)):
            options = {"spa_measure": measure, "spa_weight": weight}
            found[name, measure, str(weight)].append(dict(figures(name, seed, "spa", options)))
    show(found, ["detector", "term", "weight"])


def isolation(data, seeds, cache, stretch=80):
    """Tennessee Eastman: name each stretch of 21 faulty test runs by the nearest code subspace."""
    normal, taught, tests = tep_runs(data)
    tests = [rows[160:] for rows in tests]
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
    terms = [("", 1), ("chordal", 1), *product(["gap"], (0.1, 1, 10))]
    for name, seed, (term, weight) in product(NETWORKS, range(seeds), terms):
        healthy = Healthy(normal, seed=seed, modes=modes if term else {})
        options = {"mode_measure": term, "mode_weight": weight} if term else {}
        detector = fit_detector(name, "mae", healthy, shape, cache, **options)
        training = f"MAE + {weight} {term}" if term else "MAE"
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
    experiments = {run.__name__: run for run in (table2, losses, isolation, skab, field)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--cache", type=Path, help="keep the networks here, to resume a long run")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = given.cache or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        experiments[given.experiment](given.data, given.seeds, folder)
