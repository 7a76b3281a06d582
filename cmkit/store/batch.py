"""What the daemon hands to the store in one transaction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cmkit.contracts.episode import AssetState, Event, Forecast
from cmkit.contracts.source import Block, Floats, Times
from cmkit.contracts.spectra import Spectra


@dataclass
class AssetStatus:
    state: AssetState
    last_data: int | None = None
    """The time of the newest sample, in nanoseconds."""
    score: float | None = None
    limit: float | None = None
    progress: float | None = None
    """How far learning has come, from 0 to 1."""
    model: str | None = None
    signals: Sequence[str] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    period: float | None = None
    """In seconds."""
    note: str = ""


class WaveformSnapshot(NamedTuple):
    asset: str
    signal: str
    time: int
    """Of the first sample."""
    episode_id: int | None
    rate: float
    samples: Floats
    spectra: Spectra | None


class ConditionHours(NamedTuple):
    """Means of h hours. Arrays are (h, q)."""

    asset: str
    signals: Sequence[str]
    starts: Times
    actual: Floats
    expected: Floats
    seconds: Floats
    """For which each signal was judged."""


class ConditionDay(NamedTuple):
    asset: str
    signals: Sequence[str]
    start: int
    deviations: Floats
    """(q,), with NaN for a signal that was not judged."""
    expected: Floats
    baseline: str
    forecasts: Sequence[Forecast]


@dataclass
class Batch:
    samples: list[tuple[str, int, Block]] = field(default_factory=list)
    """(asset, position, rows). The position counts the asset's rows that were stored earlier."""
    scores: list[tuple[str, Times, Floats, float | Floats]] = field(default_factory=list)
    """(asset, times (m,), scores (m,), limit). A time that is already stored is skipped."""
    events: list[Event] = field(default_factory=list)
    """An id that is already stored is skipped. The store fills in `review` and `muted`."""
    states: list[tuple[str, int, AssetState]] = field(default_factory=list)
    """(asset, time in nanoseconds, the state from then on)."""
    went_back: dict[str, int] = field(default_factory=dict)
    """For each asset, a time from which its stored states are void. Applied before `states`."""
    renames: dict[str, Mapping[str, str]] = field(default_factory=dict)
    """For each asset, new names for the signals of its stored samples. Applied first."""
    status: dict[str, AssetStatus] = field(default_factory=dict)
    checkpoints: dict[str, tuple[int, bytes]] = field(default_factory=dict)
    waveforms: list[WaveformSnapshot] = field(default_factory=list)
    condition: list[ConditionHours] = field(default_factory=list)
    trends: list[ConditionDay] = field(default_factory=list)
    health: dict[str, Any] | None = None
    cursors: dict[str, int] = field(default_factory=dict)
    """For each sink, the last outbox entry that it has delivered."""
