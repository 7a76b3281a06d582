"""Plays the simulated pump to a schedule of loads, stops and faults."""

import time
from datetime import UTC, datetime
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from cmkit import Block, EndOfData, Options, Seconds, Source, Tag, now
from cmkit.times import SECOND, to_ns

from .plant import GAUGES, PRESETS, SIGNALS, Fault, Preset, Pump

BLOCK_ROWS = 4096
REPLAY_START = datetime(2024, 1, 1, tzinfo=UTC)


class Span(Options):
    at: Seconds
    """When it begins, counted from the first row."""
    lasts: Seconds | None = None
    """How long it goes on. For ever when absent."""


class ScheduledFault(Span, Fault):
    preset: Preset | None = None
    """A ready-made fault, in place of `actuator` or `sensor`."""

    @model_validator(mode="after")
    def _one_part(self) -> Self:
        if [self.preset, self.actuator, self.sensor].count(None) != 2:
            raise ValueError("name one of preset, actuator and sensor")
        if self.preset and self.model_fields_set & {"gain", "bias", "noise"}:
            raise ValueError("a preset takes no gain, bias or noise")
        return self


class SimulatorConfig(Options):
    seed: int = Field(0, ge=0)
    """The same seed and schedule give the same values."""
    period: Seconds = Field(1.0, ge=1e-6)
    """Time between rows."""
    duration: Seconds | None = None
    """How much to simulate. Endless when absent."""
    realtime: bool = False
    """Hand over no row before its time. Otherwise rows come as fast as they are taken."""
    start: datetime | None = None
    """The first row's time. When absent: now if `realtime`, else the start of 2024.
    In real time, rows that are already due come at once."""
    loads: tuple[Annotated[float, Field(gt=0, le=2)], ...] = Field((1.0,), min_length=1)
    """Operating points, as shares of the rated speed. The pump goes through them in turn."""
    dwell: Seconds = Field(1800.0, gt=0)
    """Time at each operating point."""
    stops: tuple[Span, ...] = ()
    """When the pump stands still, as in `[{at = "1h", lasts = "10min"}]`."""
    faults: tuple[ScheduledFault, ...] = ()
    """What goes wrong and when, as in `[{preset = "cavitation", at = "2h", lasts = "10min"}]`."""


class SimulatorSource(Source):
    """A simulated pump with eight signals, for trying cmkit without a plant."""

    config: SimulatorConfig
    live = False

    def open(self) -> None:
        config = self.config
        self._pump = Pump(config.seed, config.loads[0])
        self._start = to_ns(config.start or (now() if config.realtime else REPLAY_START))
        self._step = round(config.period * SECOND)
        self._row = 0
        self.context.units.update({name: gauge.unit for name, gauge in GAUGES.items()})

    def read(self, timeout: float) -> list[Block]:
        config, first = self.config, self._row
        end = self._next_change()
        if config.duration is not None:
            if first >= self._rows(config.duration):
                raise EndOfData
            end = min(end, self._rows(config.duration))
        if config.realtime:
            wait = (self._start + first * self._step - to_ns(now())) / SECOND
            time.sleep(min(max(wait, 0), timeout))
            end = min(end, (to_ns(now()) - self._start) // self._step + 1)
            if end <= first:
                return []

        values = self._pump.run(end - first, self._load(), self._faults())
        times = self._start + self._step * np.arange(first, end)
        self._row = end
        new = times >= to_ns(self.context.since) if self.context.since else slice(None)
        return [Block(SIGNALS, times[new], values[new])] if times[new].size else []

    def browse(self) -> list[Tag]:
        return [Tag(name, name, gauge.unit) for name, gauge in GAUGES.items()]

    def _rows(self, seconds: float) -> int:
        return round(seconds / self.config.period)

    def _edges(self, span: Span) -> tuple[int, ...]:
        ends = () if span.lasts is None else (self._rows(span.at + span.lasts),)
        return (self._rows(span.at), *ends)

    def _is_on(self, span: Span) -> bool:
        return sum(edge <= self._row for edge in self._edges(span)) == 1

    def _turn(self) -> tuple[int, int]:
        """How many operating points have gone by, and the row at which this one ends."""
        dwell = max(1, self._rows(self.config.dwell))
        turn = self._row // dwell
        return turn, (turn + 1) * dwell

    def _next_change(self) -> int:
        spans = (*self.config.stops, *self.config.faults)
        edges = [edge for span in spans for edge in self._edges(span) if edge > self._row]
        return min(self._row + BLOCK_ROWS, self._turn()[1], *edges)

    def _load(self) -> float:
        if any(map(self._is_on, self.config.stops)):
            return 0.0
        return self.config.loads[self._turn()[0] % len(self.config.loads)]

    def _faults(self) -> list[Fault]:
        active = filter(self._is_on, self.config.faults)
        return [part for one in active for part in (PRESETS[one.preset] if one.preset else (one,))]
