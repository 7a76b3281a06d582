"""Healthy rows as unbroken runs, each with what came before it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from cmkit.contracts.detector import State
from cmkit.contracts.source import Floats
from cmkit.engine.streaks import Counts, Flags, stretches
from cmkit.times import SECOND


class Origin(NamedTuple):
    time: int = 0
    """Of the run's first row."""
    idle: float = 0.0
    """For how many rows the machine stood still before it."""
    lead_in: Floats | None = None
    """(lags, 1 + q), if earlier rows were not kept: the state of `Lags`, less its first row."""
    period: int = 0
    """0 for the first baseline, and then which growth added it."""
    accepted: bool = False
    """A person has said that it is healthy."""

    def later(self, rows: int, idle: float, seconds: float) -> Self:
        """For the run's part from row `rows` on, after a stop of `idle` rows `seconds` apart."""
        if not rows:
            return self
        time = self.time + round(rows * seconds * SECOND)
        return self._replace(time=time, idle=idle, lead_in=None)


class Sample(NamedTuple):
    rows: Floats
    """(n, q), with NaN where a value is missing."""
    lengths: Counts
    """Of the runs."""
    origins: Sequence[Origin]

    @classmethod
    def of(cls, runs: Sequence[Floats], origins: Sequence[Origin] = ()) -> Self:
        """Leaves out the runs without rows."""
        kept = [
            (r, o) for r, o in zip(runs, origins or [Origin()] * len(runs), strict=True) if len(r)
        ]
        return cls(np.concatenate(runs), np.array([len(r) for r, _ in kept]), [o for _, o in kept])

    @property
    def runs(self) -> list[Floats]:
        return np.split(self.rows, np.cumsum(self.lengths)[:-1])

    @property
    def periods(self) -> Counts:
        return np.repeat([origin.period for origin in self.origins], self.lengths)

    @property
    def accepted(self) -> Flags:
        return np.repeat([origin.accepted for origin in self.origins], self.lengths)

    def times(self, seconds: float) -> Counts:
        """(n,), for rows that are `seconds` apart."""
        within = np.arange(len(self.rows)) - np.repeat(
            self.lengths.cumsum() - self.lengths, self.lengths
        )
        starts = np.repeat([origin.time for origin in self.origins], self.lengths)
        times: Counts = starts + np.rint(within * seconds * SECOND).astype(np.int64)
        return times

    def state(self) -> State:
        times, idle, lead_ins, periods, accepted = zip(*self.origins, strict=True)
        led = [place for place, lead_in in enumerate(lead_ins) if lead_in is not None]
        arrays: dict[str, Any] = {
            "times": times,
            "idle": idle,
            "periods": periods,
            "accepted": accepted,
        }
        arrays |= {"rows": self.rows, "lengths": self.lengths}
        arrays |= {"led": led, "lead_ins": [lead_ins[place] for place in led]}
        return {name: np.asarray(array) for name, array in arrays.items()}

    @classmethod
    def restore(cls, state: State) -> Self:
        rows, lengths = state["rows"], state["lengths"]
        if "times" not in state:  # format 1
            return cls(rows, lengths, [Origin()] * len(lengths))
        lead_ins = dict(zip(state["led"].tolist(), state["lead_ins"], strict=True))
        each = (state[name].tolist() for name in ("times", "idle", "periods", "accepted"))
        origins = [
            Origin(time, idle, lead_ins.get(place), period, accepted)
            for place, (time, idle, period, accepted) in enumerate(zip(*each, strict=True))
        ]
        return cls(rows, lengths, origins)

    def where(self, kept: Flags, seconds: float) -> Self:
        """Only the rows `kept` (n,), which are `seconds` apart."""
        if kept.all():
            return self
        runs, origins = [], []
        flags = np.split(kept, np.cumsum(self.lengths)[:-1])
        for run, origin, own in zip(self.runs, self.origins, flags, strict=True):
            for start, stop in stretches(own):
                if own[start]:
                    runs.append(run[start:stop])
                    origins.append(origin.later(start, 0, seconds))
        return self.of(runs, origins)

    def with_columns(self, columns: Sequence[int]) -> Self:
        """A column of -1 is one without values."""
        places = np.array(columns, np.int64)
        rows = np.column_stack([self.rows, np.full(len(self.rows), np.nan)])[:, places]
        known, taken = np.append(True, places >= 0), np.append(0, 1 + places)
        origins = [
            o if o.lead_in is None else o._replace(lead_in=o.lead_in[:, taken] * known)
            for o in self.origins
        ]
        return self._replace(rows=rows, origins=origins)

    def scaled(self, rows: Floats, spread: Floats) -> Self:
        """With other `rows`, which are these shifted and divided by `spread` (q,)."""
        origins = [
            o if o.lead_in is None else o._replace(lead_in=o.lead_in / np.append(1, spread))
            for o in self.origins
        ]
        return self._replace(rows=rows, origins=origins)
