"""Reduces live samples to one row a period, of the same make as the history's rows.

It is no engine stage: when a row comes depends on when its samples did. The rows are stored.
"""

import numpy as np

from cmkit.contracts.source import Floats, Times
from cmkit.contracts.states import is_state_code
from cmkit.engine.align.averaging import Averaging
from cmkit.engine.checkpoint import Checkpointable
from cmkit.engine.derive.codes import is_listed
from cmkit.engine.gate.stops import gate_margin
from cmkit.engine.learn.model import Model
from cmkit.engine.spec import LIMIT_ON_ROWS, AssetSpec, lateness_of
from cmkit.engine.streaks import Flags, fill_forward
from cmkit.times import SECOND

_FASTER = 2.5
"""Live data is reduced if it has this many samples to a period."""
_LATENESS = 5.0
_EARLIEST = 0.45
"""How far before its beat, in periods, a row can be dated and still fall into that cell."""


class Reducer(Checkpointable):
    """A row stands for the period around its time, which is a beat of the history's rhythm.

    A level is averaged if the history was. Any other signal takes the sample nearest to the beat.
    A signal that stayed beyond a limit takes its worst value instead, and its row comes at once.
    Samples are not checkpointed: after a restart, a period that is mostly missing gets no row.
    """

    checkpointed = ("beat", "fast", "averaging", "breached")

    def __init__(self, spec: AssetSpec, beat: int = 0) -> None:
        """beat: the time of the history's last row."""
        self.spec, self._period = spec, round(spec.period * SECOND)
        self.beat = beat
        """Of the latest row."""
        self.fast: bool | None = None
        """Whether samples come faster than rows. None until that has been seen."""
        self.averaging = Averaging(len(spec.signals))
        self.breached: list[str] = []
        """The limits that the latest row was beyond."""
        self._times, self._values = np.empty(0, np.int64), np.empty((0, len(spec.signals)))
        self._searched = 0
        """The time up to which breaches have gone into a row."""
        lateness = lateness_of(spec.settings, 0.0)
        lateness = _LATENESS if lateness is None else lateness
        self._grace = min(round(lateness * SECOND), self._period // 2)

    @property
    def newest(self) -> int | None:
        return int(self._times[-1]) if len(self._times) and self.fast is not False else None

    def learn(self, times: Times, values: Floats) -> None:
        """The history's last rows: times (n,) in order, values (n, q)."""
        if len(times):
            firsts = np.unique((times - times[0] + self._period // 2) // self._period, True)[1]
            rows = self._held(values)[firsts]
            runs = self._runs(values)[firsts]
            self._learn(np.diff(rows, axis=0)[runs[1:] & runs[:-1]])

    def learn_from(self, model: Model) -> None:
        """For a model that was learned from files, whose rows are not stored."""
        own = np.concatenate([np.diff(run, axis=0) for run in model.load_sample().runs])
        steps = np.full((len(own), len(self.spec.signals)), np.nan)
        steps[:, self.spec.columns(model.about.columns.modelled)] = own
        self._learn(steps)

    def _learn(self, steps: Floats) -> None:
        levels = np.where(self._levels(), steps, np.nan)
        self.averaging.learn(self.spec.computed.blanked(levels, np.nan))

    def push(self, times: Times, values: Floats) -> tuple[Times, Floats]:
        """times (n,) in order, values (n, q) -> the rows that are due."""
        if self.fast is False:
            return times, values
        self._add(times, values)
        if self.fast is None and (step := self._step()):
            self.fast = step * _FASTER < self._period
            if not self.fast:
                return self._times, self._values
        rows = []
        while self.fast and (row := self._next_row()):
            rows += [row] if np.isfinite(row[1]).any() else []
        keep = self._times >= self.beat - self._period
        self._times, self._values = self._times[keep], self._values[keep]
        made = np.array([row for _, row in rows]).reshape(-1, len(self.spec.signals))
        return np.array([time for time, _ in rows], np.int64), made

    def _add(self, times: Times, values: Floats) -> None:
        if times[-1] < self.beat - 2 * self._period:
            self._times, self._values = self._times[:0], self._values[:0]  # the time went back
            back = (self.beat - int(times[0])) // self._period + 2
            self.beat, self._searched = self.beat - back * self._period, 0
        times, values = np.append(self._times, times), np.vstack([self._values, values])
        order = np.argsort(times, kind="stable")
        self._times, self._values = times[order], values[order]

    def _step(self) -> int | None:
        """The fastest signal's time between samples."""
        steps = (np.diff(np.unique(self._times[~np.isnan(one)])) for one in self._values.T)
        return min((int(np.sort(own)[len(own) // 2]) for own in steps if len(own)), default=None)

    def _next_row(self) -> tuple[int, Floats] | None:
        period, times = self._period, self._times
        if not len(ahead := times[times >= self.beat + period // 2]):
            return None
        beat = self.beat + max(1, int(ahead[0] - self.beat + period // 2) // period) * period
        start, end, newest = beat - period // 2, beat + period // 2, int(times[-1])
        breaches = self._breaches(min(end, newest + 1))
        if newest < end + self._grace:
            if not breaches.keys() - set(self.breached):
                return None
            end = min(end, newest + 1)
            start = end - period
        row = self._reduce(start, end, (start + end) // 2, any_share=bool(breaches))
        for columns, worst in breaches.values():
            row[columns] = worst
        self.beat, self.breached, self._searched = beat, list(breaches), end
        return max(min(beat, end), beat - round(_EARLIEST * period)), row

    def _reduce(self, start: int, end: int, middle: int, any_share: bool) -> Floats:
        """-> (q,), from the samples of that time. All NaN if they cover too little of it."""
        first, last = np.searchsorted(self._times, [start, end])
        times, values = self._times[first:last], self._values[first:last]
        if not any_share and np.ptp(times) < self._period / 2 - (self._step() or 0):
            return np.full(len(self.spec.signals), np.nan)
        if not self.averaging.settled:
            self._compare(first, last)
        good = self._readings(self._values)[first:last]
        # A code is passed on only if it lasts, and the stages then take it for a sensor's fault.
        usable = (good | ~good.any(axis=0) | is_state_code(values)) & ~np.isnan(values)
        distance = np.where(usable, np.abs(times - middle)[:, None], np.inf)
        nearest = values[distance.argmin(axis=0), np.arange(values.shape[1])]
        means = np.where(good, values, 0).sum(axis=0) / np.maximum(good.sum(axis=0), 1)
        averaged = self._levels() & self.averaging.averaged & good.any(axis=0)
        return np.asarray(np.where(averaged, means, nearest))

    def _compare(self, first: int, last: int) -> None:
        times, held = self._times, self._held(self._values)
        earlier = np.searchsorted(times, times[first:last] - self._period, "right") - 1
        near = (earlier >= 0) & (times[first:last] - times[earlier] < 1.25 * self._period)
        if near.mean() > 0.5 and self._runs(self._values[:last]).all():
            self.averaging.observe((held[first:last] - held[earlier])[near])

    def _breaches(self, end: int) -> dict[str, tuple[list[int], Floats]]:
        """For each limit that was exceeded: the measured columns, and their values at the worst."""
        spec, found = self.spec, {}
        if not spec.has_limits:
            return {}
        count = np.searchsorted(self._times, end)
        times, sent = self._times[:count], self._values[:count]
        held = spec.computed.filled(self._held(sent))
        runs = self._runs(sent)
        for aspect, bounds in spec.limits.items():
            for column in np.flatnonzero(np.isfinite(bounds)).tolist():
                inputs, upper = spec.computed.inputs.get(column, [column]), "high" in aspect
                own = np.flatnonzero(~np.isnan(sent[:, inputs[0]]))
                excess = (held[own, column] - bounds[column]) * (1 if upper else -1)
                beyond = _lasting(times[own], (excess > 0) & runs[own], self._delay(upper))
                if (beyond := beyond & (times[own] >= self._searched)).any():
                    worst = own[np.where(beyond, excess, -np.inf).argmax()]
                    found[f"{aspect} {column}"] = inputs, held[worst, inputs]
        return found

    def _delay(self, upper: bool) -> int | None:
        """How long a breach must last. Every stop passes through the lower limits."""
        given = self.spec.settings.on_delay
        least = 0 if upper or not self.spec.running else self._period // 2
        if given is None:
            return least or None
        return max(least, min(round(given * SECOND), self._period // 2))

    def _readings(self, values: Floats) -> Flags:
        """(n, q): values that may go into an average. One error code would swamp it."""
        spec = self.spec
        good: Flags = (values >= spec.least) & (values <= spec.most) & ~is_state_code(values)
        listed = is_listed(values)
        for column in np.flatnonzero((listed | (values == 0)).any(axis=0)):
            seen, own = spec.traits.readings.get(spec.signals[column]), values[:, column]
            if seen and np.isinf(spec.least[column]):
                span = seen.high - seen.low
                code = listed[:, column] & ((own < seen.low - span) | (own > seen.high + span))
                lasting_too = seen.zero_is_code and column != spec.gate_column
                dropout = (own == 0) if lasting_too else _single_zeros(own) & (seen.low > span)
                good[:, column] &= ~(code | dropout)
        return good

    def _held(self, values: Floats) -> Floats:
        return fill_forward(values, self._readings(values), np.full(values.shape[1], np.nan))

    def _runs(self, values: Floats) -> Flags:
        """values (n, q), as sent -> (n,): False where the gate says that the machine stands."""
        if not (running := self.spec.running):
            return np.ones(len(values), np.bool_)
        held = fill_forward(values, ~np.isnan(values), np.full(values.shape[1], np.nan))
        gate = self.spec.computed.filled(held)[:, self.spec.gate_column]
        return ~(gate_margin(running, gate) <= 0)

    def _levels(self) -> Flags:
        spec, given = self.spec, self.spec.settings.signals
        kinds = (
            (name in given and given[name].kind) or spec.traits.kind(name) for name in spec.signals
        )
        return np.array([kind == "level" for kind in kinds])


def _lasting(times: Times, beyond: Flags, delay: int | None) -> Flags:
    """(n,): the samples of each stretch that has lasted `delay`, or else a limit's usual count."""
    stretch = np.cumsum(~beyond)
    lasting = np.zeros(len(times), np.bool_)
    for number in np.unique(stretch[beyond]):
        own = np.flatnonzero(beyond & (stretch == number))
        lasted = len(own) >= LIMIT_ON_ROWS if delay is None else np.ptp(times[own]) >= delay
        lasting[own] = lasted
    return lasting


def _single_zeros(values: Floats) -> Flags:
    """values (n,) -> zeros between other samples. One at either end may belong to a stop."""
    places = np.flatnonzero(~np.isnan(values))
    zero, single = values[places] == 0, np.zeros(len(values), np.bool_)
    single[places[1:-1]] = zero[1:-1] & ~zero[:-2] & ~zero[2:]
    return single
