"""A library of fault modes, and the naming of alarms from it.

It needs only standardised series (n, q), so it works beside any detector. A signal with a NaN in
a stretch is left out of the comparison.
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
from cmkit.engine.modes.cases import Case, Modes
from cmkit.engine.modes.signature import Reference, Signature, Stored, angles_between, projected
from cmkit.engine.streaks import Counts, Flags
from cmkit.times import to_datetime

Names = tuple[str, ...]
"""The modes that fit, nearest first."""
_loaded: WeakValueDictionary[bytes, Stored] = WeakValueDictionary()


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
    healthy: Case | None = None
    """Stretches of healthy running. Like `reference`, found when the first mode is taught."""
    _latest: dict[bytes, Names] = field(default_factory=dict, init=False, compare=False, repr=False)
    _reduced: dict[bytes, "ModeLibrary"] = field(
        default_factory=dict, init=False, compare=False, repr=False
    )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(case.mode for case in self.cases))

    @cached_property
    def _modes(self) -> Modes:
        return Modes(self.cases, self.healthy)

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
        """The rows of history that `fitting` may read."""
        return self.length + self.length // 2

    def cases_of(self, name: str) -> list[Case]:
        return [case for case in self.cases if case.mode == name]

    def taught_at(self, name: str) -> datetime | None:
        times = [case.time for case in self.cases_of(name)]
        return to_datetime(max(times)) if times else None

    def fitting(self, series: Floats, ends: Counts, onsets: Counts) -> list[Names]:
        """The modes of each window that ends before row `ends[i]`, of a fault begun at `onsets[i]`.

        An onset before the series is negative. Neighbouring stretches share most of their rows, so
        a name is reviewed less often as the alarm grows older, and at least every half stretch.
        """
        lead, stride = self.lead, self.shape.stride
        found: list[Names] = []
        reviewed = None
        for end, onset in zip(ends.tolist(), onsets.tolist(), strict=True):
            age = max(0, end - onset - lead) // stride
            step = 1 << max(0, min(age // 2, self.length // 2 // stride).bit_length() - 1)
            stop = end - age % step * stride
            rows = slice(max(0, onset, stop - self.length), stop)
            found.append(found[-1] if rows == reviewed else self._fitting(series[rows]))
            reviewed = rows
        return found

    def rank(self, series: Floats) -> list[Candidate]:
        """The three modes nearest to the end of `series`, best first."""
        library, signature = self._signature(series[-self.length :])
        if not signature:
            return []
        return [match.candidate(signature) for match in library._matches(signature)[:3]]

    def pairs(self) -> list[tuple[str, Candidate]]:
        """Each two modes, nearest first, by the two of their cases that are most alike."""
        pairs = []
        for own, others in combinations(self._modes.members if self.cases else (), 2):
            apart = self._modes.apart[np.ix_(own, others)]
            row, column = np.unravel_index(apart.argmin(), apart.shape)
            first, second = self.cases[own[row]], self.cases[others[column]]
            match = Match(second.mode, apart.min(), second.signatures[0])
            pairs.append((first.mode, match.candidate(first.whole)))
        return sorted(pairs, key=lambda pair: pair[1].distance)

    def _fitting(self, stretch: Floats) -> Names:
        key = stretch.tobytes()  # live data asks about one stretch in many calls
        if key not in self._latest:
            library, signature = self._signature(stretch)
            self._latest.clear()
            self._latest[key] = library._modes.fitting(signature) if signature else ()
        return self._latest[key]

    def _signature(self, stretch: Floats) -> tuple["ModeLibrary", Signature | None]:
        """-> the library for the signals that the stretch has, and its signature there."""
        present = np.isnan(stretch).sum(axis=0) == 0
        if not self.cases or 2 * present.sum() <= len(present):
            return self, None
        library = self if present.all() else self._of_signals(present)
        assert library.reference
        if len(stretch) < library.reference.depth:
            return library, None
        return library, library.reference.signature(stretch[:, present])

    def _of_signals(self, present: Flags) -> "ModeLibrary":
        assert self.reference
        if (key := present.tobytes()) not in self._reduced:
            columns = np.flatnonzero(present).tolist()
            projection = self.reference.projection(columns)

            def reduced(case: Case) -> Case:
                return case._replace(signatures=projected(case.signatures, projection))

            self._reduced.clear()
            self._reduced[key] = ModeLibrary(
                self.shape,
                tuple(map(reduced, self.cases)),
                self.reference.of_signals(columns),
                self.healthy and reduced(self.healthy),
            )
        return self._reduced[key]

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
            cases = [*self.cases, *([self.healthy] if self.healthy else [])]
            labels = json.dumps([(case.mode, case.source, case.time) for case in cases])
            state["labels"] = np.frombuffer(labels.encode(), np.uint8)
            state["impulsiveness"] = np.array([case.impulsiveness for case in cases])
            for i, case in enumerate(cases):
                state |= {f"signatures{i}": case.signatures, f"strictness{i}": case.strictness}
        return state

    @classmethod
    def restore(cls, state: State) -> Self:
        shape = Shape(*state["shape"].tolist())
        if "labels" not in state:
            return cls(shape)
        labels = json.loads(state["labels"].tobytes())
        impulses = state.get("impulsiveness", np.full((len(labels), 2), np.nan))  # not in format 1
        cases = tuple(
            Case(mode, source, time, _shared(state[f"signatures{i}"]), state[f"strictness{i}"], own)
            for i, ((mode, source, time), own) in enumerate(zip(labels, impulses, strict=True))
        )
        arrays = (state[name] for name in Reference._fields[1:])
        taught = tuple(case for case in cases if case.mode != UNKNOWN)
        healthy = next((case for case in cases if case.mode == UNKNOWN), None)
        return cls(shape, taught, Reference(int(state["depth"]), *arrays), healthy)


def _shared(signatures: Stored) -> Stored:
    """The assets of one library hold one copy in memory between them."""
    return _loaded.setdefault(hashlib.blake2b(signatures.tobytes()).digest(), signatures)
