"""How well taught faults are named, on public data and on the simulated pump.

    python benchmarks/naming.py DATA [tep] [cwru] [skab] [pump] [measures] [speed]

All but `measures` go through the whole pipeline with its defaults, and count the rows in alarm.
"""

import argparse
import time
from collections import defaultdict
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import cmkit
from cmkit import subspace
from cmkit.engine.modes.teaching import with_cases
from cmkit_plugins.simulator.plant import PRESETS, Fault, Pump

TEP_ONSET = 160
CWRU_SHAPE = {"window": 2048, "stride": 2048}
CWRU_FAULTS = [(kind, size) for kind in ("inner", "ball", "outer") for size in (7, 14, 21)]
SKAB_TYPES = {
    "inlet valve": [f"valve1/{run}" for run in range(16)],
    "outlet valve": [f"valve2/{run}" for run in range(4)],
    "leak": [f"other/{run}" for run in range(1, 5)],
    "imbalance": [f"other/{run}" for run in range(5, 10)],
    "more water": ["other/10", "other/11"],
    "cavitation": ["other/12", "other/13"],
}
PUMP_FAULTS = PRESETS | {
    "pressure reads low": (Fault(sensor="pressure", bias=-0.4),),
    "flow gain": (Fault(sensor="flow", gain=0.9),),
    "noisy current": (Fault(sensor="current", noise=0.8),),
    "noisy vibration": (Fault(sensor="vibration", noise=0.3),),
    "poor cooling": (Fault(actuator="cooling", gain=0.6),),
}


def frame(values, period=1.0):
    values = np.reshape(values, (len(values), -1)).astype(float)
    times = pd.to_datetime(np.rint(np.arange(len(values)) * period * 1e9).astype(int), utc=True)
    return pd.DataFrame(values, times, [f"s{column}" for column in range(values.shape[1])])


def taught(model, recordings):
    for name, recording in recordings:
        model = cmkit.teach(model, name, recording)
    return model


def names(model, recording, first_row=0):
    """The name given to each window in alarm."""
    scores = cmkit.score(model, recording).scores
    return scores.loc[scores.alarm & (scores.index >= recording.index[first_row]), "mode"]


def report(title, found):
    """found: (true name, names given). The true name of a stranger is "unknown"."""
    given = np.concatenate([each for _, each in found])
    right = np.concatenate([each == name for name, each in found])
    if not len(given):
        print(f"  {title}: never in alarm")
        return right
    wrong = ~right & (given != "unknown")
    shares = f"right {right.mean():.1%}, unknown {(given == 'unknown').mean():.1%}"
    print(f"  {title}: {shares}, wrong name {wrong.mean():.1%} of {len(given)}", flush=True)
    return right


def tep_runs(data):
    def run(name):
        values = np.loadtxt(data / f"tep/{name}.dat.gz")
        return frame(values.T if name == "d00" else values, 180)

    lessons, tests = ({f"m{k}": run(f"d{k:02}{end}") for k in range(1, 22)} for end in ("", "_te"))
    return cmkit.train([run("d00"), run("d00_te")]), list(lessons.items()), list(tests.items())


def tep(data):
    model, lessons, tests = tep_runs(data)
    model = taught(model, lessons[::2])
    report(
        "odd taught, even met", [("unknown", names(model, t, TEP_ONSET)) for _, t in tests[1::2]]
    )
    model = taught(model, lessons[1::2])
    right = report("all taught", [(name, names(model, test, TEP_ONSET)) for name, test in tests])
    print(f"  right among all faulty rows: {right.sum() / (21 * 800):.1%}")


def cwru_runs(data):
    def wave(name):
        return frame(np.load(data / f"cwru/{name}.npy")[:40960], 1 / 12000)

    waves = {
        load: [(f"{kind} {size}", wave(f"{kind}_{size:03}_{load}hp")) for kind, size in CWRU_FAULTS]
        for load in (1, 2, 3)
    }
    return cmkit.train(wave("normal_0hp"), **CWRU_SHAPE), waves


def cwru(data):
    blank, waves = cwru_runs(data)
    found = defaultdict(list)

    def meet(title, lessons, tests):
        model = taught(blank, lessons)
        found[title] += [(name, names(model, wave, 5 * 2048 - 1)) for name, wave in tests]

    for own, other in permutations(waves, 2):
        meet("another load", waves[own], waves[other])
    for held, (_, wave) in enumerate(waves[2]):
        rest = waves[1][:held] + waves[1][held + 1 :]
        meet("stranger among eight taught", rest, [("unknown", wave)])
        strangers = [("unknown", wave) for i, (_, wave) in enumerate(waves[2]) if i != held]
        meet("stranger beside one taught", [waves[1][held]], strangers)
    kinds = [(name.split(), wave) for load in waves.values() for name, wave in load]
    for held in ("7", "14", "21"):
        lessons = [(kind, wave) for (kind, size), wave in kinds if size != held]
        meet("size held out", lessons, [(k, wave) for (k, size), wave in kinds if size == held])
    for title, each in found.items():
        report(title, each)


def skab(data):
    """Each run learns its own first 400 rows, and shares a library with all other runs."""
    runs = []
    for kind, files in SKAB_TYPES.items():
        for file in files:
            table = pd.read_csv(data / f"skab/{file}.csv", sep=";", index_col=0, parse_dates=True)
            signals, faulty = table.iloc[:, :8].tz_localize("UTC"), np.flatnonzero(table["anomaly"])
            first, model = max(400, faulty[0]), cmkit.train(signals[:400])
            teacher = cmkit.teach(model, kind, signals[first : faulty[-1] + 1])
            runs.append((kind, model, teacher, signals[400 : faulty[-1] + 1], first - 400))
    found, listed = defaultdict(list), []
    for kind, model, own, test, first in runs:
        for _, _, teacher, _, _ in runs:
            if teacher is not own:
                model = with_cases(model, teacher.modes.cases, teacher)
        given = names(model, test, first)
        found[kind].append((kind, given))
        guesses = pd.Series("", given.index)
        for episode in cmkit.score(model, test).episodes:
            if episode.guess:
                guesses[episode.started_at : episode.ended_at] = episode.guess
        listed += [sentence_says(kind, guess) for guess in guesses]
    for kind, each in found.items():
        report(f"{kind}, {len(each)} runs", each)
    report("all", [one for each in found.values() for one in each])
    shares = pd.Series(listed).value_counts(normalize=True).items()
    print("  by the episodes' sentences:", ", ".join(f"{k} {share:.1%}" for k, share in shares))


def sentence_says(truth, guess):
    if truth not in guess:
        return "only wrong names" if guess else "no name"
    return "the right one among several" if " or " in guess else "the right name"


def pump(_):
    """Ten faults, taught once at full load and severity 1."""

    def recording(seed, faults, severity=1.0, load=1.0):
        plant = Pump(seed, load)
        scaled = [
            fault.model_copy(
                update={
                    "gain": 1 + (fault.gain - 1) * severity,
                    "bias": fault.bias * severity,
                    "noise": fault.noise * severity,
                }
            )
            for fault in faults
        ]
        return frame(np.vstack([plant.run(100, load), plant.run(400, load, scaled)]))

    blank = cmkit.train(
        [frame(Pump(seed, load).run(3000, load)) for seed, load in enumerate((1, 0.8))]
    )
    lessons = [(name, recording(10 + i, f)) for i, (name, f) in enumerate(PUMP_FAULTS.items())]
    model = taught(blank, lessons)
    for severity, load in ((1, 1), (0.5, 1), (2, 1), (1, 0.8)):
        tests = [
            (name, recording(30 + i, faults, severity, load))
            for i, (name, faults) in enumerate(PUMP_FAULTS.items())
        ]
        report(f"severity {severity}, load {load}", [(n, names(model, t, 100)) for n, t in tests])
    process = [(name, test) for name, test in tests if PUMP_FAULTS[name][0].actuator]
    out = [(n, names(model, t.assign(**{lost: np.nan}), 100)) for n, t in process for lost in t]
    report("actuator faults, each sensor out in turn", out)
    strangers = [
        ("unknown", names(taught(blank, lessons[:i] + lessons[i + 1 :]), test, 100))
        for i, (_, test) in enumerate(tests)
    ]
    report("stranger among nine taught", strangers)


def measures(data):
    """The nearest mode by each measure, on the same faulty stretches, with no "unknown"."""
    model, lessons, tests = tep_runs(data)
    compare("Tennessee Eastman", model, [(lessons, [(n, t[TEP_ONSET:]) for n, t in tests])])
    model, waves = cwru_runs(data)
    compare("CWRU", model, [(waves[a], waves[b]) for a, b in permutations(waves, 2)])


def compare(title, blank, splits):
    right = defaultdict(list)
    for lessons, tests in splits:
        library = taught(blank, lessons).modes
        reference, length = library.reference, library.length

        def directions(series, whitened, reference=reference):
            columns = subspace.hankel(series, reference.depth)
            if whitened:
                columns = reference.whitener @ (columns - reference.mean[:, None])
            return subspace.spectrum(columns @ columns.T)[1]

        known = [blank.standardise(recording.to_numpy()) for _, recording in lessons]
        bases = {w: np.array([directions(series, w) for series in known]) for w in (False, True)}
        for truth, (name, recording) in enumerate(tests):
            series = blank.standardise(recording.to_numpy())
            for stretch in np.split(series, range(length, len(series), length))[
                : len(series) // length
            ]:
                right["signature", ""].append(library.rank(stretch)[0].mode == name)
                for whitened, taught_bases in bases.items():
                    own = directions(stretch, whitened)
                    for rank in (1, 2, 4, 8, 16):
                        angles = subspace.principal_angles(taught_bases[..., :rank], own[:, :rank])
                        for measure in (subspace.smallest_angle, subspace.gap, subspace.chordal):
                            key = measure.__name__ + ", whitened" * whitened, f"rank {rank}"
                            right[key].append(measure(angles).argmin() == truth)
    shares = pd.Series({key: np.mean(hits) for key, hits in right.items()})
    for measure, each in shares.groupby(level=0):
        print(f"  {title}, {measure}: {each.max():.1%} {each.idxmax()[1]}")


def speed(_):
    """Sixteen channels at 25.6 kHz, always in alarm, with and without ten modes to choose from."""
    random, rate, seconds = np.random.default_rng(0), 25600, 10

    def waves(length, pole=0.0):
        noise = random.normal(size=(2, length * rate, 16))
        return frame(
            noise[0] + pole * 3 * lfilter([1], [1, -pole, 0.8], noise[1], axis=0), 1 / rate
        )

    blank = cmkit.train(waves(4))
    model = taught(blank, [(f"m{i}", waves(1, 0.15 * (i + 1))) for i in range(10)])
    test, costs = waves(seconds, 0.6), []
    times, values = test.index.to_numpy("M8[ns]"), np.ascontiguousarray(test)
    for each in (blank, model):
        stream, began = cmkit.Stream(each), time.process_time()
        for start in range(0, len(times), rate // 10):
            stream.push(times[start : start + rate // 10], values[start : start + rate // 10])
        costs.append((time.process_time() - began) / seconds)
    print(f"  share of a core: {costs[0]:.1%} to detect, {costs[1] - costs[0]:.1%} more to name")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tep, cwru, skab, pump, measures, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(name)
        parts[name](arguments.data)
