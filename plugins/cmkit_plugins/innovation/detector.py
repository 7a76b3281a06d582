"""The default detector: each signal's level and noise, alone and against the other signals."""

import numpy as np
from numpy.typing import NDArray

from cmkit import Detector, Floats, Healthy, Scores, Shape, State, Windows

from .channels import INNOVATION, RELATION, STEP, VALUE, Channels
from .normal import Normal, learn
from .parts import (
    LEVEL,
    MOST_PARTS,
    PART_ROWS,
    SPREAD,
    SPREAD_PARTS,
    Parts,
    lasting_level,
    lasting_spread,
)
from .points import CURVATURE, curvature, shared_way, way_from
from .tolerance import LEEWAY, MARGIN

WAVEFORM_PERIOD = 1e-3
WAVEFORM_WINDOW = 2048
_RELATION_LEVELS = np.s_[1:6:4]


class InnovationDetector(Detector):
    """Finds shifted levels, broken relations, and changed noise or dynamics, with no tuning."""

    default_scorer = None
    folds = 0
    hysteresis = 0.5

    _overlap: tuple[bytes, Floats] | None = None
    """The rows at the end of the latest block of windows, and the features of their parts."""

    def plan(self, healthy: Healthy, window: int | None, depth: int | None) -> Shape:
        lengths, width = np.array([len(run) for run in healthy.runs]), healthy.runs[0].shape[1]
        usual_run = int(lengths @ lengths / healthy.rows)
        if healthy.period < WAVEFORM_PERIOD:
            window = window or max(
                depth or 1, min(WAVEFORM_WINDOW, usual_run // 2, healthy.rows // 8)
            )
            depth = depth or max(2, min(16, 64 // width, window // 16))
            return Shape(window, min(depth, window), window)
        parts = min(max(healthy.rows // 200, SPREAD_PARTS), MOST_PARTS)
        rows = window or max(1, min(parts * PART_ROWS, usual_run // 2, healthy.rows // 3))
        depth = depth or max(2, min(4, 128 // width, rows // 12))
        window = window or rows + depth - 1
        return Shape(window, min(depth, window), 1)

    def fit(self, healthy: Healthy) -> None:
        self._use(*learn(healthy, self.shape))

    def score(self, windows: Windows) -> Scores:
        views = self.views(windows)
        blame = np.maximum(views.max(axis=0), 0) ** 2
        score = blame.max(axis=0)
        if score.max() > self.hysteresis:
            # One faulty signal breaks the relations of several, and not always its own the most.
            worst = views[_RELATION_LEVELS].max(axis=(0, 1))
            if len(broken := np.flatnonzero(worst > np.sqrt(self.hysteresis))):
                views[_RELATION_LEVELS, :, broken] = worst[broken] * self._suspicion(
                    windows, broken
                )
                blame = np.maximum(views.max(axis=0), 0) ** 2
        return Scores(score, blame.T)

    def views(self, windows: Windows) -> Floats:
        """(9, q, m): each deviation as a share of its tolerance.

        Of the newest part: the level of VALUE, RELATION and INNOVATION, and the spread of STEP.
        Lasting: the level of VALUE and RELATION, and the spread of RELATION, INNOVATION and STEP.
        """
        normal, features = self._normal, self._features(windows)
        levels, spreads = features[LEVEL], features[SPREAD]

        newest = np.abs(levels[:STEP, :, -1])
        # A signal on its way to another level has uneven steps without being noisy.
        moved = np.abs(levels[VALUE, :, -1] - levels[VALUE, :, 0])
        jitter = spreads[STEP:, :, -1] - np.log1p(moved / self._usual_step)
        lasting = (
            lasting_level(levels[:INNOVATION], normal.scatter),
            lasting_spread(spreads[RELATION:]),
        )
        views = np.concatenate([newest, jitter, *lasting]) * normal.inverse_tolerance
        # A move to a level that was seen in learning is no fault, however sudden.
        np.minimum(views[INNOVATION], newest[VALUE] / self._well_beyond, out=views[INNOVATION])
        return views

    def _suspicion(self, windows: Windows, chosen: NDArray[np.intp]) -> Floats:
        """(q, chosen), 1 for the likeliest cause of a broken relation: its own is far out, in its
        healthy deviations, and it alone has left the nearest operating point."""
        normal, parts = self._normal, self._parts
        first, last = windows.length + windows.stride * chosen[[0, -1]]
        newest = windows.series[first + 1 - parts.rows - self.shape.depth : last]
        levels = parts.every(self._channels(newest), windows.stride)[LEVEL]
        levels = levels[..., chosen - chosen[0]] - normal.centre[LEVEL]
        usual = np.hypot(np.exp(normal.centre[SPREAD, RELATION]), normal.scatter[RELATION])
        way = way_from(normal.points, levels[VALUE])
        astray = way / (np.maximum(normal.radius, shared_way(way)[:, None]) + 0.01)
        suspicion: Floats = np.abs(levels[RELATION]) / usual * np.maximum(astray.T, 1) + 1e-12
        suspicion[normal.context] = 0
        suspicion /= suspicion.max(axis=0)
        return suspicion

    def _features(self, windows: Windows) -> Floats:
        """(2, 4, q, parts, m)"""
        parts, count, stride = self._parts, windows.size, windows.stride
        end = (count - 1) * stride + windows.length
        shared = parts.number * parts.rows + self.shape.depth - 2
        series = windows.series[windows.length - 1 - shared : end]
        overlap, self._overlap = self._overlap, None
        if stride > 1 or count <= parts.rows:
            each = parts.of_windows(self._channels(series), count, stride)
            return parts.by_window(self._deviations(each), count)

        # Each part belongs to several windows, also of the next block, and is summarised once.
        known = (parts.number - 1) * parts.rows
        if overlap and overlap[0] == series[:shared].tobytes():
            new = self._deviations(parts.every(self._channels(series[known:]), 1))
            features = np.concatenate([overlap[1], new], axis=-1)
        else:
            features = self._deviations(parts.every(self._channels(series), 1))
        self._overlap = series[count:].tobytes(), features[..., count:].copy()
        return parts.by_window(features, parts.rows)

    def _deviations(self, features: Floats) -> Floats:
        """Levels and spreads (2, 4, q, m) -> how far each is from normal, in place."""
        spreads = features[SPREAD]
        np.log(np.maximum(spreads, self._normal.floor), out=spreads)
        features -= self._normal.centre
        self._excuse(features[LEVEL])
        return features

    def _excuse(self, levels: Floats) -> None:
        """Take from the levels (4, q, m) what a linear model cannot know away from its data."""
        normal = self._normal
        way = way_from(normal.points, levels[VALUE]) - normal.radius
        if way.max() <= 0 and (np.abs(levels[VALUE]) <= self._reach).all():
            return
        excuse: Floats | float = 0.0
        if normal.context.size:
            furthest = way[:, normal.context].max(axis=1)
            excuse = curvature(furthest) + CURVATURE * np.maximum(furthest - 1, 0)
            _shrink(levels[VALUE], excuse)
        excuse = np.maximum(excuse, curvature(shared_way(way)))
        beyond = np.maximum(np.abs(levels[VALUE]) - self._reach, 0)
        _shrink(levels[RELATION], excuse + normal.gains @ beyond + np.minimum(beyond, normal.drift))

    def expect(self, window: Floats) -> Floats:
        """What the other signals suggest, kept within the levels that were seen in learning."""
        normal = self._normal
        padded = np.pad(window, ((self.shape.depth - 1, 0), (0, 0)), "edge")
        channels = self._channels(padded).reshape(4, window.shape[1], -1) - normal.centre[LEVEL]
        suggested = np.clip(channels[VALUE] - channels[RELATION], -normal.seen, normal.seen)
        expected: Floats = window + (suggested - channels[VALUE]).T
        expected[:, normal.context] = window[:, normal.context]
        return expected

    def state(self) -> State:
        return self._channels._asdict() | self._normal._asdict()

    def restore(self, state: State) -> None:
        self._use(
            Channels(*(state[name] for name in Channels._fields)),
            Normal(*(state[name] for name in Normal._fields)),
        )

    def _use(self, channels: Channels, normal: Normal) -> None:
        self._channels, self._normal, self._overlap = channels, normal, None
        self._parts = Parts.of(self.shape)
        self._usual_step = np.exp(normal.centre[SPREAD, STEP])
        self._reach, self._well_beyond = LEEWAY * normal.seen, MARGIN * normal.seen


def _shrink(values: Floats, by: Floats) -> None:
    values -= np.minimum(np.maximum(values, -by), by)
