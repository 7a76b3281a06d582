"""A library of fault modes, each a few signatures, and the naming of alarms from it.

It needs only standardised series (n, q), so it works beside any detector.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cmkit.contracts.detector import Healthy, Shape, State
from cmkit.contracts.episode import UNKNOWN, Candidate
from cmkit.contracts.source import Floats
from cmkit.engine.signature import Healthiness, Signature, angles_between, distance
from cmkit.times import to_datetime

FITS = 0.8
"""A mode further away than this is not the fault at hand."""
ALIKE = 0.3
"""Signatures nearer than this differ no more than two stretches of one recording."""
MOST_DIRECTIONS = 160
MOST_EXAMPLES = 24
LONGEST_NAME = 100


class Mode(NamedTuple):
    name: str
    examples: NDArray[np.float32]
    """(k, d + 1, d + 1): signatures of the fault as it began and as it went on."""
    taught_at: int
    """The data time of the latest recording, in nanoseconds."""

    def cosines(self, matrix: Floats) -> Floats:
        flat = self.examples.reshape(len(self.examples), -1)
        return (flat @ matrix.astype(np.float32).ravel()).astype(np.float64)


@dataclass(frozen=True)
class ModeLibrary:
    shape: Shape
    modes: tuple[Mode, ...] = ()
    healthiness: Healthiness | None = None
    """Found when the first mode is taught."""
    _latest: dict[bytes, str] = field(default_factory=dict, init=False, compare=False, repr=False)

    @classmethod
    def empty(cls, healthy: Healthy, shape: Shape) -> Self:
        return cls(shape)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(mode.name for mode in self.modes)

    @property
    def length(self) -> int:
        """The rows in a full stretch."""
        return max(128, 4 * self.shape.window)

    @property
    def span(self) -> int:
        """The rows of history that `name` may read."""
        return self.length + self.length // 2

    def taught_at(self, name: str) -> datetime | None:
        return next((to_datetime(m.taught_at) for m in self.modes if m.name == name), None)

    def name(self, series: Floats, ends: NDArray[np.int64], onsets: NDArray[np.int64]) -> list[str]:
        """Name each window that ends before row `ends[i]`, in an alarm begun at `onsets[i]`.

        An onset before the series is negative. A name is reviewed each time the alarm has grown
        by a quarter, or by half a stretch, since neighbouring stretches share most of their rows.
        """
        names = []
        for end, onset in zip(ends.tolist(), onsets.tolist(), strict=True):
            age = end - onset - self.shape.window
            step = 1 << max(0, min(age // 4, self.length // 2).bit_length() - 1)
            stop = end - age % step
            names.append(self._name(series[max(0, onset, stop - self.length) : stop]))
        return names

    def _name(self, stretch: Floats) -> str:
        key = stretch.tobytes()
        if (name := self._latest.get(key)) is None:
            nearest = self._distances(self._signature(stretch))[:1]
            name = next((mode.name for far, mode in nearest if far < FITS), UNKNOWN)
            self._latest.clear()
            self._latest[key] = name
        return name

    def rank(self, series: Floats) -> list[Candidate]:
        """The three modes nearest to the end of `series`, best first."""
        signature = self._signature(series[-self.length :])
        if signature is None:
            return []
        candidates = []
        for far, mode in self._distances(signature)[:3]:
            example = mode.examples[mode.cosines(signature.matrix).argmax()]
            angles = angles_between(signature.matrix, example.astype(np.float64)).round(1)
            candidates.append(Candidate(mode=mode.name, distance=far, angles=tuple(angles)))
        return candidates

    def _signature(self, stretch: Floats) -> Signature | None:
        if self.healthiness is None or len(stretch) < self.healthiness.depth:
            return None
        return self.healthiness.signature(stretch)

    def _distances(self, signature: Signature | None) -> list[tuple[float, Mode]]:
        if signature is None:
            return []
        cosines = np.array([mode.cosines(signature.matrix).max() for mode in self.modes])
        distances = distance(cosines, signature.breadth)
        return [(float(distances[i]), self.modes[i]) for i in np.argsort(-cosines, kind="stable")]

    def teach(self, name: str, runs: Sequence[Floats], healthy: Healthy, time: int) -> Self:
        """Add to the mode `name` the unbroken `runs`, each starting where the fault does."""
        signals = healthy.runs[0].shape[1]
        depth = max(1, min(MOST_DIRECTIONS // signals, self.length // 16, 128))
        healthiness = self.healthiness or Healthiness.fit(healthy.runs, depth)
        found = [healthiness.signature(s).matrix for run in runs for s in self._stretches(run)]
        mode = Mode(name, np.array(found, dtype=np.float32), time)
        return replace(self, modes=(*self.modes, mode), healthiness=healthiness)

    def _stretches(self, run: Floats) -> Iterator[Floats]:
        yield run
        yield from (run[: self.length // part] for part in (8, 4, 2))
        for end in range(self.length, len(run) + self.length // 2, self.length // 2):
            yield run[:end][-self.length :]

    def state(self) -> State:
        state: State = {"shape": np.array(self.shape)}
        if self.healthiness:
            state |= {key: np.asarray(value) for key, value in self.healthiness._asdict().items()}
            labels = json.dumps([(mode.name, mode.taught_at) for mode in self.modes])
            state["labels"] = np.frombuffer(labels.encode(), dtype=np.uint8)
            state |= {f"examples{i}": mode.examples for i, mode in enumerate(self.modes)}
        return state

    @classmethod
    def restore(cls, state: State) -> Self:
        shape = Shape(*state["shape"].tolist())
        if "labels" not in state:
            return cls(shape)
        labels = enumerate(json.loads(state["labels"].tobytes()))
        modes = tuple(Mode(name, state[f"examples{i}"], time) for i, (name, time) in labels)
        return cls(shape, modes, Healthiness(int(state["depth"]), state["mean"], state["whitener"]))
