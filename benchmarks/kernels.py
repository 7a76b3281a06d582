"""The scoring kernels beside their peers, in CPU time per window on one thread.

python benchmarks/kernels.py
"""

import time

import numpy as np
import scipy.linalg
import torch
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

from cmkit import Healthy, Shape, Windows, subspace
from cmkit.engine.learn.model import Fitted
from cmkit.registry import Registry
from cmkit_plugins.autoencoder.training import train
from cmkit_plugins.simulator.plant import Pump

ROWS = Pump(0).run(8000)
ROWS = (ROWS - ROWS.mean(axis=0)) / ROWS.std(axis=0)
LEARNED = 4000


def microseconds(work, windows=1):
    """The best of five, since a shared machine only ever adds time."""
    times = []
    for _ in range(5):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return 1e6 * min(times) / windows


def prepare(kind, name, shape, **options):
    plugin = Registry.installed().create(kind, name, options)
    plugin.shape = shape
    return plugin


def pca_with(scorer_name, shape, signals, **options):
    healthy = Healthy([ROWS[:LEARNED, :signals]], scorer=scorer_name)
    detector = prepare("detector", "pca", shape)
    scorer = prepare("scorer", scorer_name, shape, **options)
    detector.fit(healthy)
    scorer.fit(healthy, detector.rebuild)
    return Fitted(detector, scorer), Windows(ROWS[LEARNED:, :signals].copy(), shape.window)


def spa(window, signals, **options):
    shape = Shape(window, window // 4, 1)
    fitted, windows = pca_with("spa", shape, signals, **options)
    windows = windows._replace(series=windows.series[: 1000 + window])
    scorer, rebuilt = fitted.scorer, fitted.detector.rebuild(windows)

    def strongest(rows):
        matrix = subspace.hankel(rows, shape.depth)
        return np.linalg.svd(matrix, full_matrices=False)[0][:, : scorer.rank]

    def peer():
        for actual, copy in zip(windows.view[:100], rebuilt, strict=False):
            scipy.linalg.subspace_angles(strongest(actual), strongest(copy))

    rank = f", rank {scorer.rank}" if options else ""
    return (
        f"SPA {scorer.config.measure}{rank}, {window} x {signals}",
        microseconds(lambda: scorer.score(windows, rebuilt), windows.size),
        microseconds(peer, 100),
    )


def pca_and_mae(window=32, signals=8):
    fitted, windows = pca_with("mae", Shape(window, window // 4, 1), signals)
    model = PCA(fitted.detector.components.shape[1])
    model.fit(Windows(ROWS[:LEARNED], window).view.reshape(-1, window * signals))

    def peer():
        flat = windows.view.reshape(windows.size, -1)
        np.abs(flat - model.inverse_transform(model.transform(flat))).mean(axis=1)

    return (
        f"PCA and MAE, {window} x {signals}",
        microseconds(lambda: fitted(windows), windows.size),
        microseconds(peer, windows.size),
    )


def lstm(window, signals):
    shape = Shape(window, window // 4, 1)
    healthy = Healthy([ROWS[:LEARNED, :signals]])
    detector = prepare("detector", "lstm-ae", shape, steps=1, device="cpu")
    detector.fit(healthy)
    network = train("lstm", healthy, shape, detector.config)
    one = Windows(ROWS[:window, :signals].copy(), window)

    @torch.inference_mode()
    def peer():
        for _ in range(200):
            network(torch.tensor(one.series[None], dtype=torch.float32))[0].numpy()

    return (
        f"LSTM, one window, {window} x {signals}",
        microseconds(lambda: [detector.rebuild(one) for _ in range(200)], 200),
        microseconds(peer, 200),
    )


def measurements():
    """Yields (work, microseconds in cmkit, microseconds in the peer)."""
    with threadpool_limits(1):
        for size in ((32, 8), (64, 8), (288, 1)):
            yield spa(*size)
        for rank in (1, 4):
            yield spa(32, 8, measure="gap", rank=rank)
        yield pca_and_mae()
        yield lstm(32, 8)
        yield lstm(288, 1)


if __name__ == "__main__":
    print("| Work, rows x signals | cmkit, µs | Peer, µs | Ratio |\n|---|---|---|---|")
    for work, ours, theirs in measurements():
        print(f"| {work} | {ours:.1f} | {theirs:.1f} | {theirs / ours:.1f} |", flush=True)
