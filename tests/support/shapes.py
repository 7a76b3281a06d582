"""Machines with a row a minute, to put ordinary signal shapes into."""

import numpy as np
import pandas as pd

import cmkit

ROWS, LEARN, LATE = 2400, 900, 1800
START = pd.Timestamp("2026-01-01", tz="UTC")


def noise(seed, rows=ROWS):
    return np.random.default_rng(seed).normal(size=rows)


def pump(rows=ROWS):
    load = np.convolve(noise(0, rows + 8), np.ones(9) / 3, "valid")
    return pd.DataFrame(
        {
            "current": 38 + load + 0.2 * noise(1, rows),
            "vibration": 2.3 + 0.04 * load + 0.05 * noise(2, rows),
            "bearing": 61 + 0.3 * load + 0.2 * noise(3, rows),
        }
    )


def rhythm(rows, on, off):
    """(rows,): 1 while on. Each time on and off varies by a tenth."""
    count = 2 * (rows // (on + off) + 9)
    lengths = np.resize([on, off], count) * np.random.default_rng(on).uniform(0.9, 1.1, count)
    return np.repeat(1 - np.arange(count) % 2, lengths.round().astype(int))[:rows]


def compressor(on):
    rows = len(on)
    return pd.DataFrame(
        {
            "current": on * (12 + 0.2 * noise(1, rows)),
            "pressure": 8 + 10 * on + 0.2 * noise(2, rows),
        }
    )


def scan(data, step="1min", learn=LEARN, **settings):
    timed = data.set_axis(pd.date_range(START, periods=len(data), freq=step))
    return cmkit.scan(timed, learn=learn, **settings)


def log(result, step="1min"):
    """(kind, top signal, first row) of each episode."""
    return [
        (e.kind, e.top_signal, (e.started_at - START) // pd.Timedelta(step))
        for e in result.episodes
    ]


def only(result, kind, signal, first, last, step="1min"):
    """-> the sentence of the one episode, which must be as described."""
    assert len(result.episodes) == 1, [(e.started_at, e.message) for e in result.episodes]
    ((found_kind, found_signal, row),) = log(result, step)
    assert (found_kind, found_signal) == (kind, signal) and first <= row <= last
    return result.episodes[0].message.split(": ", 1)[1]
