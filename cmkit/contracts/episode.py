"""An episode is one fault from start to end; an event is one thing that happened to it."""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal["machine", "sensor", "connection"]
AssetState = Literal["learning", "normal", "alarm", "stopped", "no-data"]
Verdict = Literal["confirmed", "false-alarm", "planned-work"]
Aspect = Literal["level", "spread", "pattern", "high", "low", "frozen", "missing", "range"]
EventType = Literal[
    "raised",
    "updated",
    "cleared",
    "acknowledged",
    "shelved",
    "unshelved",
    "out-of-service",
    "in-service",
    "closed",
    "named",
    "test",
]
UNKNOWN = "unknown"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Evidence(Record):
    """One signal's part in an episode, in the user's names and units."""

    signal: str
    unit: str = ""
    aspect: Aspect
    """What `actual` and `expected` measure: a mean (`level`), a standard deviation (`spread`), the
    sample that the model missed most (`pattern`), or a value and the limit that it crossed."""
    actual: float | None = None
    expected: float | None = None
    share: float = 1.0


class Candidate(Record):
    """How near a known fault mode is."""

    mode: str
    distance: float
    """From 0 (the same behaviour) to 1 (nothing alike)."""
    angles: tuple[float, ...] = ()
    """Principal angles in degrees, smallest first."""


class Episode(Record):
    """What the pipeline knows of a fault."""

    asset: str
    """For a connection episode, the source's name."""
    kind: Kind
    subject: str = ""
    """The signal of a sensor episode; with asset, kind and start it identifies the episode."""
    started_at: datetime
    ended_at: datetime | None = None
    message: str
    """One plain sentence: "pump-101: vibration 4.8 mm/s, expected 2.3"."""
    peak_score: float | None = None
    limit: float | None = None
    evidence: tuple[Evidence, ...] = ()
    """Most to blame first."""
    mode: str | None = None
    """A taught name or "unknown"; None unless the kind is machine."""
    candidates: tuple[Candidate, ...] = ()
    """The nearest known modes, best first."""
    model: str | None = None
    """The id of the model that raised it."""

    @property
    def top_signal(self) -> str | None:
        return self.evidence[0].signal if self.evidence else None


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


def stable_id(*parts: object) -> str:
    """The same parts give the same id, on any machine and after any restart."""
    return hashlib.blake2b(repr(parts).encode(), digest_size=12).hexdigest()
