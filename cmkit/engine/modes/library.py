"""A library of fault modes, and the naming of alarms from it.

It needs only standardised series (n, q), so it works beside any detector.
"""

import hashlib
import json
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self
from weakref import WeakValueDictionary

import numpy as np

from cmkit.contracts.detector import Shape, State
from cmkit.contracts.episode import UNKNOWN, Candidate
from cmkit.contracts.source import Floats
from cmkit.engine.modes.signature import Reference, Signature, Stored, angles_between, distance
from cmkit.engine.streaks import Counts
from cmkit.times import to_datetime

FITS = 0.8
"""A mode at this distance or more is not the fault at hand."""
TIE = 0.97
"""The nearest mode must be within this share of the runner-up's distance, or chance decides."""
ALIKE = 0.5
"""Two recordings of one fault may lie this far apart."""

_loaded: WeakValueDictionary[bytes, Stored] = WeakValueDictionary()


class Case(NamedTuple):
    """What one recording or episode showed of a mode."""

    mode: str
    source: str
    """Teaching from the same source again replaces the case."""
    time: int
    """When the fault happened, in nanoseconds."""
    signatures: Stored
    """(k, d + 1, d + 1): of the whole fault, then of stretches as it began and went on."""
    strictness: Floats
    """(k,)"""

    @property
    def whole(self) -> Signature:
        return Signature(self.signatures[0].astype(np.float64), self.strictness[0])

    def distances(self, signature: Signature) -> Floats:
        flat = self.signatures.reshape(len(self.signatures), -1)
        cosines = flat @ signature.matrix.astype(np.float32).ravel()
        return distance(
            cosines.astype(np.float64), np.minimum(self.strictness, signature.strictness)
        )


class Match(NamedTuple):
    mode: str
    distance: float
    example: Stored

    def candidate(self, signature: Signature) -> Candidate:
        angles = angles_between(signature.matrix, self.example.astype(np.float64))
        bounded = round(min(self.distance, 1), 3)
        return Candidate(mode=self.mode, distance=bounded, angles=tuple(angles.round(1)))


@dataclass(frozen=True)
class ModeLibrary:
    shape: Shape
    cases: tuple[Case, ...] = ()
    reference: Reference | None = None
    """Found when the first mode is taught."""
    _latest: dict[bytes, str] = field(default_factory=dict, init=False, compare=False, repr=False)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(case.mode for case in self.cases))

    @property
    def length(self) -> int:
        """The rows in a full stretch."""
        return max(128, self.shape.window, 4 * self.lead)

    @property
    def lead(self) -> int:
        """The rows up to an alarm's start that count as the fault's; older ones may be healthy."""
        return min(self.shape.window, max(32, self.shape.stride))

    @property
    def span(self) -> int:
        """The rows of history that `name` may read."""
        return self.length + self.length // 2

    def cases_of(self, name: str) -> list[Case]:
        return [case for case in self.cases if case.mode == name]

    def taught_at(self, name: str) -> datetime | None:
        times = [case.time for case in self.cases_of(name)]
        return to_datetime(max(times)) if times else None

    def name(self, series: Floats, ends: Counts, onsets: Counts) -> list[str]:
        """Name each window that ends before row `ends[i]`, for a fault begun at `onsets[i]`.

        An onset before the series is negative. Neighbouring stretches share most of their rows, so
        a name is reviewed less often as the alarm grows older, and at least every half stretch.
        """
        lead, stride = self.lead, self.shape.stride
        names, reviewed, name = [], None, UNKNOWN
        for end, onset in zip(ends.tolist(), onsets.tolist(), strict=True):
            age = max(0, end - onset - lead) // stride
            step = 1 << max(0, min(age // 2, self.length // 2 // stride).bit_length() - 1)
            stop = end - age % step * stride
            rows = slice(max(0, onset, stop - self.length), stop)
            if rows != reviewed:
                reviewed, name = rows, self._name(series[rows])
            names.append(name)
        return names

    def rank(self, series: Floats) -> list[Candidate]:
        """The three modes nearest to the end of `series`, best first."""
        signature = self._signature(series[-self.length :])
        return [m.candidate(signature) for m in self._matches(signature)[:3]] if signature else []

    def pairs(self) -> list[tuple[str, Candidate]]:
        """Each two modes, nearest first, by the two of their cases that are most alike."""
        pairs = []
        for first, second in combinations(self.names, 2):
            meetings = [
                (Match(second, own.whole.distance_to(other.whole), other.signatures[0]), own.whole)
                for own in self.cases_of(first)
                for other in self.cases_of(second)
            ]
            match, signature = min(meetings, key=lambda meeting: meeting[0].distance)
            pairs.append((first, match.candidate(signature)))
        return sorted(pairs, key=lambda pair: pair[1].distance)

    def _name(self, stretch: Floats) -> str:
        key = stretch.tobytes()  # live data asks about one stretch in many calls
        if (name := self._latest.get(key)) is None:
            signature = self._signature(stretch)
            name = _choice(self._matches(signature)) if signature else UNKNOWN
            self._latest.clear()
            self._latest[key] = name
        return name

    def _signature(self, stretch: Floats) -> Signature | None:
        if self.reference is None or len(stretch) < self.reference.depth:
            return None
        return self.reference.signature(stretch)

    def _matches(self, signature: Signature) -> list[Match]:
        """The nearest example of each mode, nearest first."""
        matches = []
        for case in self.cases:
            distances = case.distances(signature)
            matches.append(Match(case.mode, distances.min(), case.signatures[distances.argmin()]))
        nearest: dict[str, Match] = {}
        for match in sorted(matches, key=lambda match: match.distance):
            nearest.setdefault(match.mode, match)
        return list(nearest.values())

    def state(self) -> State:
        state: State = {"shape": np.array(self.shape)}
        if self.reference and self.cases:
            state |= {key: np.asarray(value) for key, value in self.reference._asdict().items()}
            labels = json.dumps([(case.mode, case.source, case.time) for case in self.cases])
            state["labels"] = np.frombuffer(labels.encode(), np.uint8)
            for i, case in enumerate(self.cases):
                state |= {f"signatures{i}": case.signatures, f"strictness{i}": case.strictness}
        return state

    @classmethod
    def restore(cls, state: State) -> Self:
        shape = Shape(*state["shape"].tolist())
        if "labels" not in state:
            return cls(shape)
        cases = tuple(
            Case(mode, source, time, _shared(state[f"signatures{i}"]), state[f"strictness{i}"])
            for i, (mode, source, time) in enumerate(json.loads(state["labels"].tobytes()))
        )
        arrays = (state[name] for name in Reference._fields[1:])
        return cls(shape, cases, Reference(int(state["depth"]), *arrays))


def _choice(matches: list[Match]) -> str:
    if not matches or matches[0].distance >= FITS:
        return UNKNOWN
    best, *others = matches
    return UNKNOWN if others and best.distance >= TIE * others[0].distance else best.mode


def _shared(signatures: Stored) -> Stored:
    """The assets of one library hold one copy in memory between them."""
    return _loaded.setdefault(hashlib.blake2b(signatures.tobytes()).digest(), signatures)
