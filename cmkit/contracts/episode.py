"""An episode is one fault from start to end; an event is one thing that happened to it."""

import hashlib
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, computed_field

Kind = Literal["machine", "sensor", "connection", "trend"]
Severity = Literal["advisory", "warning", "danger"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""Least severe first."""
EndReason = Literal["recovered", "removed", "restored"]
AssetState = Literal["learning", "normal", "alarm", "stopped", "no-data"]
Verdict = Literal["confirmed", "false-alarm", "planned-work"]
LimitAspect = Literal["high", "low", "warn_high", "warn_low"]
Aspect = Literal[
    "level",
    "spread",
    "pattern",
    LimitAspect,
    "diagnosed",
    "frozen",
    "missing",
    "range",
    "rate",
    "state",
    "cycle",
    "duty",
    "on-time",
    "code",
    "stuck",
    "unlearned",
    "period",
]
EventType = Literal[
    "raised",
    "escalated",
    "updated",
    "cleared",
    "acknowledged",
    "shelved",
    "unshelved",
    "out-of-service",
    "in-service",
    "closed",
    "named",
    "noted",
    "learned",
    "work-order",
    "restored",
    "summary",
    "test",
]
UNKNOWN = "unknown"
LOOKS_LIKE, NAMED = ". Looks like ", ". Named "
"""In a message, they lead to cmkit's guess at the fault and to a person's name for it."""
ESCALATING_GROWTH = 3.0
"""A deviation that is this many times what people were told is news again."""
LEAST_EXCESS = 0.1
"""A limit is first crossed by next to nothing, so growth counts from this share of it."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Evidence(Record):
    """One signal's part in an episode, in the user's names and units."""

    signal: str
    unit: str = ""
    aspect: Aspect
    """What `actual` and `expected` measure: a mean (`level`), a standard deviation (`spread`), the
    sample that the model missed most (`pattern`), a value and the limit that it crossed, a
    counter's change per hour (`rate`), a share of time (`duty`), or seconds (`cycle`, `on-time`,
    `period`), or a fault's lines in dB over the floor (`diagnosed`)."""
    actual: float | None = None
    expected: float | None = None
    share: float = 1.0

    @property
    def deviation(self) -> float | None:
        """Actual less expected, in the signal's unit."""
        if self.actual is None or self.expected is None:
            return None
        return self.actual - self.expected

    @property
    def is_limit(self) -> bool:
        return self.aspect in (*get_args(LimitAspect), "diagnosed")

    def outgrows(self, earlier: float | None) -> bool:
        """Whether the deviation is severalfold an earlier one."""
        if earlier is None or self.deviation is None:
            return False
        least = LEAST_EXCESS * abs(self.expected or 0) if self.is_limit else 0
        return abs(self.deviation) >= ESCALATING_GROWTH * max(abs(earlier), least) and bool(
            self.deviation
        )


class Candidate(Record):
    """How near a known fault mode is."""

    mode: str
    distance: float
    """From 0 (the same behaviour) to 1 (nothing alike)."""
    angles: tuple[float, ...] = ()
    """Principal angles in degrees, smallest first."""


class Forecast(Record):
    """A signal's trend, and when it reaches a limit. Values hold at the usual load."""

    signal: str
    unit: str = ""
    made_at: datetime
    since: datetime
    """From when the drift is clear."""
    per_month: float
    """The present change in 30 days."""
    level: float
    """Where the trend stands now."""
    expected: float
    limit_value: float
    """The next limit on its way, or the last one if it is past them all."""
    limit_kind: Literal[LimitAspect, "tolerance"]
    """`tolerance`, for a signal without a limit on that side, is where the model alarms."""
    earliest_at: datetime | None = None
    """With `latest_at`, a range that holds the true time in four cases out of five."""
    reaches_limit_at: datetime | None = None
    """None, like the range, if it is past the limit or the data supports no date."""
    latest_at: datetime | None = None

    @property
    def is_past(self) -> bool:
        return (self.level - self.limit_value) * self.per_month >= 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def days_left(self) -> float | None:
        """From `made_at` to `earliest_at`; 0 past the limit."""
        if self.earliest_at:
            return (self.earliest_at - self.made_at) / timedelta(days=1)
        return 0.0 if self.is_past else None


class Episode(Record):
    """What the pipeline knows of a fault."""

    asset: str
    """For a connection episode, the source's name."""
    kind: Kind
    subject: str = ""
    """The signal of a sensor episode; with asset, kind and start it identifies the episode."""
    started_at: datetime
    ended_at: datetime | None = None
    end_reason: EndReason | None = None
    """`removed` if its asset, signal or source left the config, which is no recovery."""
    severity: Severity = "warning"
    """The worst that it has reached."""
    escalated_at: datetime | None = None
    """When it last became markedly worse."""
    message: str
    """One plain sentence: "pump-101: vibration 4.8 mm/s, expected 2.3"."""
    peak_score: float | None = None
    limit: float | None = None
    evidence: tuple[Evidence, ...] = ()
    """Most to blame first."""
    mode: str | None = None
    """A taught name or "unknown", also where several fit; None unless the kind is machine."""
    candidates: tuple[Candidate, ...] = ()
    """The nearest known modes, best first."""
    model: str | None = None
    """The id of the model that raised it."""
    forecasts: tuple[Forecast, ...] = ()
    """Of a trend episode, the latest for each of its signals."""

    @property
    def top_signal(self) -> str | None:
        return self.evidence[0].signal if self.evidence else None

    @property
    def chief_evidence(self) -> tuple[Evidence, ...]:
        """The part that the message names."""
        return chief(self.evidence)

    @property
    def guess(self) -> str:
        """What the message says that it looks like, such as "leak or inlet valve"."""
        return self.message.partition(LOOKS_LIKE)[2]

    def named(self, name: str | None) -> "Episode":
        """With a person's name in place of the guess. Without a name, the mode is back."""
        if not name and NAMED not in self.message:
            return self
        message = self.message.partition(NAMED)[0].partition(LOOKS_LIKE)[0]
        if name:
            message += NAMED + name
        elif self.mode not in (None, UNKNOWN):
            message += f"{LOOKS_LIKE}{self.mode}"
        return self.model_copy(update={"message": message})


class Review(Record):
    """What people have said of an episode."""

    acknowledged_at: datetime | None = None
    acknowledged_by: str | None = None
    shelved_until: datetime | None = None
    closed_at: datetime | None = None
    verdict: Verdict | None = None
    fault_name: str | None = None
    note: str | None = None
    work_order: str | None = None


class Event(Record):
    """Carries the whole episode as it then stood, so a receiver needs no memory."""

    id: str
    """The same on every delivery, so that receivers can drop repeats."""
    type: EventType
    time: datetime
    box: str
    """The installation that sent it."""
    episode_id: int | None = None
    """The number that `cmkit ack` takes on that box."""
    episode_uid: str | None = None
    """Unique among all boxes."""
    asset: str
    episode: Episode | None = None
    """None for an event about a whole asset, such as taking it out of service."""
    review: Review = Review()
    actor: str | None = None
    message: str
    muted: bool = False
    """The episode is shelved or its asset is out of service."""
    html: str | None = None
    """Of a `summary`: the printable page. Its `asset` is the box, and its `message` has lines."""


def chief(evidence: Sequence[Evidence], also: str | None = None) -> tuple[Evidence, ...]:
    """The first signal, and up to two more that carry at least half as much of the blame."""
    return tuple(
        e
        for place, e in enumerate(evidence)
        if e.signal == also or (place < 3 and e.share >= evidence[0].share / 2)
    )


def at_least(severity: Severity) -> tuple[Severity, ...]:
    return SEVERITIES[SEVERITIES.index(severity) :]


def stable_id(*parts: object) -> str:
    """The same parts give the same id, on any machine and after any restart."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()
