"""The operating points seen in learning. Between them, a linear relation is trusted less."""

import numpy as np

from cmkit import Floats

from .parts import Parts
from .tolerance import LEEWAY

POINTS = 32
CURVATURE = 0.27
"""In standard deviations, how far a straight line misses half way between two operating points.
It covers the cube law of a pump or fan."""


def operating_points(levels: Floats, parts: Parts, hop: int) -> tuple[Floats, Floats]:
    """levels (q, m) -> points (k, q), and each signal's (q,) furthest healthy way from them."""
    windows = parts.by_window(levels, parts.rows // hop)
    moves = np.ptp(windows, axis=1).max(axis=0)
    # The way from one point to another is no operating point.
    calm = windows[:, parts.number // 2, moves <= np.quantile(moves, 0.75)]
    chosen, distance = [0], np.full(calm.shape[1], np.inf)
    while len(chosen) < POINTS:
        distance = np.minimum(distance, np.abs(calm - calm[:, chosen[-1:]]).max(axis=0))
        chosen.append(int(distance.argmax()))
    points = calm[:, chosen].T.copy()
    return points, LEEWAY * way_from(points, calm).max(axis=0)


def way_from(points: Floats, levels: Floats) -> Floats:
    """(q, m) -> (m, q): each signal's distance from the nearest operating point."""
    nearest = (levels.T @ points.T - np.vecdot(points, points) / 2).argmax(axis=1)
    way: Floats = np.abs(levels.T - points.take(nearest, axis=0))
    return way


def shared_way(way: Floats) -> Floats:
    """(m, q) -> (m,). Another operating point moves two signals; one alone is a fault."""
    return np.sort(way)[:, -min(2, way.shape[1])]


def curvature(way: Floats) -> Floats:
    """How wrong a linear relation may be so far from the nearest point."""
    way = np.minimum(np.maximum(way, 0), 1)
    return CURVATURE * way * (2 - way)
