"""cmkit beside its peers, on the same work in the same run.

python benchmarks/speed.py [CASE ...]      all cases take about half an hour on a quiet machine
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import json
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from measure import (
    CMKIT,
    HERE,
    START,
    cost_of,
    cpu_seconds,
    machine,
    megabytes,
    pump_frame,
    write_pump,
)
from wave_source import CHANNELS, RATE, RPM, vibration

import cmkit
from cmkit.times import SECOND
from cmkit_plugins.simulator.bearing import BEARING
from cmkit_plugins.simulator.plant import PRESETS, SIGNALS, Pump
from support.daemon import Box
from support.mosquitto import Mosquitto


def startup(folder):
    """The commands that people wait for."""
    cost_of(*CMKIT, "demo", "--keep", folder / "demo")
    small = write_pump(folder / "small.csv", 2000)
    config = folder / "demo" / "cmkit.toml"
    for command in (["--help"], ["faults", config], ["inspect", small], ["scan", small], ["demo"]):
        yield f"cmkit {command[0]}: {cost_of(*CMKIT, *command, repeat=5)}"


def stream(folder):
    """The Python API, 8 signals, beside River's HalfSpaceTrees as it comes."""
    from river import anomaly

    healthy, later = pump_frame(20_000), pump_frame(200_000, seed=1)
    model = cmkit.train(healthy)
    trees = anomaly.HalfSpaceTrees(
        limits={s: (healthy[s].min(), healthy[s].max()) for s in SIGNALS}
    )
    for row in healthy[:2000].to_dict("records"):
        trees.learn_one(row)
    rows = later[:50_000].to_dict("records")
    began = time.process_time()
    for row in rows:
        trees.score_one(row)
    peer = (time.process_time() - began) / len(rows) * 1e6
    yield f"River, scoring only: {peer:.1f} us a sample"
    times, values = START + SECOND * np.arange(len(later)), np.ascontiguousarray(later)
    for block, count in ((1, 20_000), (64, 200_000), (4096, 200_000)):
        pipeline, began = cmkit.Stream(model), time.process_time()
        for start in range(0, count, block):
            pipeline.push(times[start : start + block], values[start : start + block])
        ours = (time.process_time() - began) / count * 1e6
        yield f"cmkit, blocks of {block}: {ours:.2f} us a sample, {peer / ours:.2f}x"


def score(folder):
    """`cmkit score`, 8 signals, PCA and MAE, window 32, beside pandas and scikit-learn."""
    healthy, ours, theirs = (
        write_pump(folder / "healthy.csv", 20_000),
        folder / "m.cmk",
        folder / "m",
    )
    script = [sys.executable, HERE / "peer_score.py"]
    flags = ("--detector", "pca:rank=16", "--scorer", "mae", "--window", 32, "--stride", 1)
    cost_of(*CMKIT, "train", healthy, "-o", ours, *flags)
    cost_of(*script, "train", healthy, theirs, 16)
    for rows in (10_000, 1_000_000, 10_000_000):
        data = write_pump(folder / "data.csv", rows, seed=1)
        cost = cost_of(*CMKIT, "score", ours, data, repeat=1 if rows > 10**6 else 3)
        if rows > 10**6:  # the script would need some 60 GB
            yield f"{rows:,} rows: cmkit {cost}"
        else:
            peer = cost_of(*script, "score", data, theirs, repeat=2)
            yield f"{rows:,} rows: cmkit {cost}; script {peer}; {peer.wall / cost.wall:.1f}x"


def train(folder):
    """`cmkit train` on 8 signals, start-up and reading included."""
    small, large = (write_pump(folder / f"{rows}.csv", rows) for rows in (20_000, 1_000_000))
    for detector in ("innovation", "pca", "nearest", "dense-ae", "lstm-ae"):
        command = (*CMKIT, "train", "-o", folder / "m.cmk", "--detector", detector)
        costs = [cost_of(*command, data) for data in (small, large)]
        yield f"{detector}: 20,000 rows {costs[0]}; a million rows {costs[1]}"


def plant(folder):
    """Trained assets with 8 signals at 1 Hz, each with a model and an MQTT topic of its own."""
    for assets in (100, 1000, 2000):
        yield f"{assets} assets: {_plant(folder / str(assets), assets)}"


def _plant(folder, assets, warm_up=120, seconds=60):
    folder.mkdir()
    model = cmkit.train(pump_frame(5000))
    for number in range(assets):  # told apart, so that the daemon cannot share them in memory
        about = model.about.model_copy(update={"learned_rows": 5000 + number})
        cmkit.save_model(replace(model, about=about), folder / f"p{number}.cmk")
    data = np.stack([Pump(seed).run(warm_up + seconds) for seed in range(50)])
    cavitating = Pump(50).run(warm_up + seconds, faults=PRESETS["cavitation"])
    fails_at = {n: warm_up + n * (seconds - 20) // assets for n in range(0, assets, assets // 100)}
    tags = ", ".join(f'{signal} = "plant/{{asset}}/{signal}"' for signal in SIGNALS)
    with Mosquitto(folder) as broker:
        config = f"""
        sources.broker = {{ type = "mqtt", url = "{broker.url}", topics = ["plant/#"] }}
        templates.pump = {{ source = "broker", model = "{{asset}}.cmk", signals = {{ {tags} }} }}
        """ + "".join(f'assets.p{n}.template = "pump"\n' for n in range(assets))
        with Box(folder, config) as box, broker.client() as client:
            box.until("SELECT 1 FROM asset_status", 300)
            time.sleep(3)
            delays, done = [], threading.Event()
            threading.Thread(target=_note_delays, args=(box, delays, done)).start()
            began = time.time()
            for step in range((warm_up + seconds) * assets):
                second, number = divmod(step, assets)
                if step == warm_up * assets:
                    cpu, wall = cpu_seconds(box.process.pid), time.time()
                due = began + step / assets
                if step % 10 == 0:
                    time.sleep(max(0, due - time.time()))
                row = (
                    cavitating[second]
                    if second >= fails_at.get(number, 1e9)
                    else data[number % 50, second]
                )
                fields = dict(zip(SIGNALS, row.round(4).tolist(), strict=True))
                client.publish(f"plant/p{number}", json.dumps(fields | {"timestamp": due}), 1)
            load = (cpu_seconds(box.process.pid) - cpu) / (time.time() - wall)
            time.sleep(2)
            done.set()
            return (
                f"{load:.0%} of a core, {megabytes(box.process.pid):.0f} MB; {len(delays)} alarms "
                f"for {len(fails_at)} faults, 99% stored within {np.quantile(delays, 0.99):.2f} s"
            )


def _note_delays(box, delays, done):
    while not done.wait(0.02):
        query = f"SELECT started_at FROM fault_history WHERE id > {len(delays)}"
        delays += [time.time() - datetime.fromisoformat(at).timestamp() for (at,) in box.sql(query)]


def waveforms(folder):
    """16 channels at 25.6 kHz through the daemon in real time: features, judged and diagnosed."""
    machine = {"speed": RPM, "bearing": BEARING}
    times = START + np.rint(np.arange(40 * RATE) * (SECOND / RATE)).astype(np.int64)
    healthy = pd.DataFrame(vibration(len(times), 0), pd.to_datetime(times), CHANNELS)
    units = {channel: {"unit": "g"} for channel in CHANNELS}
    cmkit.save_model(cmkit.train(healthy, signals=units, **machine), folder / "m.cmk")
    tags = ", ".join(f'{channel} = "{channel}"' for channel in CHANNELS)
    for state, damage in (("healthy", {}), ("in alarm", {"inner-race": 1})):
        box = Box(folder / state, "")
        np.save(box.folder / "waves.npy", vibration(15 * RATE, 1, damage))
        box.config.write_text(f"""
        plugins = ["{HERE}/wave_source.py"]
        sources.daq = {{ type = "waves", path = "waves.npy" }}
        [assets]
        gearbox = {{ source = "daq", model = "../m.cmk", signals = {{ {tags} }} }}
        """)
        with box:
            box.until("SELECT 1 FROM score_history")
            cpu, wall = cpu_seconds(box.process.pid), time.time()
            time.sleep(50)
            load = (cpu_seconds(box.process.pid) - cpu) / (time.time() - wall)
            named = [mode for (mode,) in box.sql("SELECT mode FROM fault_history")]
            peak = megabytes(box.process.pid)
            yield f"{state}: {load:.0%} of a core, {peak:.0f} MB; faults {named}"


def script(name):
    def case(folder):
        yield from subprocess.check_output([sys.executable, HERE / name], text=True).splitlines()

    case.__doc__ = f"See {name}."
    return case


CASES = {case.__name__: case for case in (startup, stream, score, train, plant, waveforms)}
CASES |= {name: script(f"{name}.py") for name in ("transports", "kernels", "reading", "review")}

if __name__ == "__main__":
    if set(sys.argv[1:]) - set(CASES):
        sys.exit(f"cases: {' '.join(CASES)}")
    print(machine())
    for name in sys.argv[1:] or CASES:
        print(f"\n{name}: {CASES[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            for line in CASES[name](Path(scratch)):
                print(f"  {line}", flush=True)
