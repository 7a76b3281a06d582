"""What the benchmarks share: simulated data, and what a process costs."""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cmkit.files import CsvWriter
from cmkit.times import SECOND
from cmkit_plugins.simulator.plant import SIGNALS, Pump

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))  # for the servers in tests/support

CMKIT = [sys.executable, "-m", "cmkit"]
START = 1_700_000_000 * SECOND


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float

    def __str__(self):
        return f"{self.wall:.2f} s, {self.megabytes:.0f} MB"


def cost_of(*command, repeat=1):
    """The quickest of some runs. GNU time is the parent, so that our own memory is not counted."""
    costs = []
    for _ in range(repeat):
        began = time.perf_counter()
        timed = ["/usr/bin/time", "--format", "%U %S %M", *map(str, command)]
        done = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        assert done.returncode == 0, done.stderr
        user, system, peak = map(float, done.stderr.split()[-3:])
        costs.append(Cost(time.perf_counter() - began, user + system, peak / 1024))
    return min(costs)


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid, which="VmHWM"):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(which)) / 1024


def pump_frame(rows, seed=0):
    times = pd.to_datetime(START + SECOND * np.arange(rows), utc=True)
    return pd.DataFrame(Pump(seed).run(rows), times, SIGNALS)


def write_pump(path, rows, seed=0):
    pump = Pump(seed)
    with path.open("wb") as file:
        writer = CsvWriter(file, ["time", *SIGNALS])
        for first in range(0, rows, 100_000):
            count = min(100_000, rows - first)
            times = START + SECOND * np.arange(first, first + count)
            writer.write([times, *np.ascontiguousarray(pump.run(count).round(4).T)])
    return path


def machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.split(": ")[1] for line in lines if "model name" in line), platform.machine())
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"
