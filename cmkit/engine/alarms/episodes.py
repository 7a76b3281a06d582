"""Starts, revises and ends one asset's episodes, and collects those changes for the caller."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from cmkit.contracts.episode import EndReason, Episode, Kind
from cmkit.engine.alarms.explain import sentence
from cmkit.engine.checkpoint import Checkpointable, Snapshot
from cmkit.times import to_datetime

ChangeType = Literal["raised", "escalated", "updated", "named", "cleared"]


class Change(NamedTuple):
    type: ChangeType
    time: int
    episode: Episode


def snapshot_of(episodes: Iterable[Episode]) -> Snapshot:
    """What `Episodes.restore` takes to have these open."""
    return {"open": {e.subject or f"since {e.started_at}": e for e in episodes}}


class Episodes(Checkpointable):
    """An open episode is known by its subject, or by a `key` where several can share one."""

    checkpointed = ("open",)
    restores_partly = True

    def __init__(self, asset: str) -> None:
        self.asset = asset
        self.open: dict[str, Episode] = {}
        self.changes: list[Change] = []

    def start(
        self, kind: Kind, subject: str, time: int, *, key: str | None = None, **facts: Any
    ) -> None:
        facts.setdefault("message", sentence(self.asset, facts.get("evidence", ())))
        started = to_datetime(time)
        episode = Episode(asset=self.asset, kind=kind, subject=subject, started_at=started, **facts)
        self.open[key or subject] = episode
        self.changes.append(Change("raised", time, episode))

    def revise(self, key: str, type: ChangeType, time: int, **facts: Any) -> None:
        self.open[key] = episode = self.open[key].model_copy(update=facts)
        self.changes.append(Change(type, time, episode))

    def end(self, key: str, time: int, reason: EndReason = "recovered") -> None:
        ended = max(to_datetime(time), self.open[key].started_at)  # a clock may step back
        self.revise(key, "cleared", time, ended_at=ended, end_reason=reason)
        del self.open[key]

    def take_changes(self) -> list[Change]:
        changes, self.changes = self.changes, []
        latest: dict[object, int] = {}

        def order(change: Change) -> int:
            """By time, but never before the episode's earlier changes, as time may step back."""
            own = change.episode.subject, change.episode.started_at
            latest[own] = max(change.time, latest.get(own, change.time))
            return latest[own]

        return sorted(changes, key=order) if changes else changes
