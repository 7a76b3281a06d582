"""Every asset's state, worst first."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, false, func, select

from cmkit.review.faults import HISTORY
from cmkit.store import tables as t
from cmkit.store.views import VIEWS
from cmkit.times import now

WORST_FIRST = ("alarm", "no-data", "learning", "stopped", "normal", "out-of-service")


@dataclass
class Asset:
    status: Row[Any]
    """A row of `asset_status`."""
    episodes: list[Row[Any]]
    """Those that have not ended."""
    waiting: int
    """Episodes that nobody has acknowledged."""

    @property
    def state(self) -> str:
        return "out-of-service" if self.status.out_of_service_since else str(self.status.state)

    @property
    def ratio(self) -> float | None:
        score, limit = self.status.score, self.status.score_limit
        judged = self.status.state in ("normal", "alarm") and score is not None and limit
        return score / limit if judged else None

    def rank(self) -> tuple[Any, ...]:
        place: float = WORST_FIRST.index(self.state)
        if (self.episodes or self.waiting) and self.state != "out-of-service":
            place = min(place, WORST_FIRST.index("learning") - 0.5)
        new = any(episode.state == "unacknowledged" for episode in self.episodes)
        # Not by the score itself, or healthy rows would change places at every refresh.
        return place, not new, not self.episodes, not self.waiting, self.status.asset


def assets(db: Connection, name: str | None = None) -> list[Asset]:
    view, e = VIEWS["asset_status"], t.episodes.c
    only = {} if name is None else {"asset": name}
    lasting: dict[str, list[Row[Any]]] = {}
    for row in db.execute(select(HISTORY).filter_by(ended_at=None, **only)):
        lasting.setdefault(row.asset, []).append(row)
    unseen = select(e.asset, func.count()).filter_by(acknowledged_at=None, muted=false(), **only)
    waiting = Counter(dict(db.execute(unseen.group_by(e.asset)).all()))
    shelved = select(e.asset, e.acknowledged_at, e.muted).where(e.shelved_until > now())
    waiting.subtract(asset for asset, seen, muted in db.execute(shelved) if not (seen or muted))
    found = [
        Asset(row, lasting.get(row.asset, []), waiting[row.asset])
        for row in db.execute(select(view).filter_by(**only))
    ]
    return sorted(found, key=Asset.rank)
