"""Twelve simulated pumps: their past as one-minute averages in history.db, then live over MQTT.

To save waiting, the live data starts some hours ago and catches up at 60 times the speed.
"""

import argparse
import json
import sqlite3
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import paho.mqtt.client as paho

from cmkit_plugins.simulator.plant import PRESETS, SIGNALS, Pump

STEP, MINUTE, HALF_HOUR = 5, 12, 360  # seconds to a sample, and samples to these
NAMES = ("speed", "flow", "pressure", "current", "vibration")
COLUMNS = [SIGNALS.index(name) for name in NAMES]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=1883)
parser.add_argument("--days", type=int, default=4, help="of history")
arguments = parser.parse_args()

pumps = {number: Pump(seed=number) for number in range(101, 113)}
clock = (int(time.time()) // 1800 - 24) * 1800


def load(number, at):
    """It changes every half hour."""
    return (0.8, 1.0, 0.9, 0.85, 0.95)[(at // 1800 + number) % 5]


Path("history.db").unlink(missing_ok=True)
with closing(sqlite3.connect("history.db")) as db, db:
    db.execute("CREATE TABLE samples (time INTEGER, tag TEXT, value REAL)")
    for start in range(clock - arguments.days * 86400, clock, 1800):
        for number, pump in pumps.items():
            samples = pump.run(HALF_HOUR, load(number, start))[:, COLUMNS]
            averages = samples.reshape(-1, MINUTE, len(NAMES)).mean(axis=1)
            rows = (
                (start + 60 * minute, f"P{number}.{name.upper()}", value)
                for minute, values in enumerate(averages.tolist())
                for name, value in zip(NAMES, values, strict=True)
            )
            db.executemany("INSERT INTO samples VALUES (?, ?, ?)", rows)
    db.execute("CREATE INDEX by_time ON samples (time)")

client = paho.Client(paho.CallbackAPIVersion.VERSION2)
client.connect("127.0.0.1", arguments.port)
client.loop_start()
cavitating = threading.Event()
threading.Thread(target=lambda: sys.stdin.readline() and cavitating.set(), daemon=True).start()
print("Wrote history.db, and publishing. Press Enter to make p107 cavitate.", flush=True)
while True:
    count = int(np.clip((time.time() - clock) // STEP, 0, MINUTE))
    for number, pump in pumps.items() if count else ():
        faults = PRESETS["cavitation"] if number == 107 and cavitating.is_set() else ()
        samples = pump.run(count, load(number, clock), faults)[:, COLUMNS].round(4).tolist()
        records = [
            {"timestamp": clock + STEP * i, **dict(zip(NAMES, values, strict=True))}
            for i, values in enumerate(samples)
        ]
        client.publish(f"plant/p{number}", json.dumps(records), qos=1)
    clock += STEP * count
    time.sleep(1)
