"""What has happened to an episode or an asset, as (time, sentence), oldest first."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, select

from cmkit.store.lifecycle import title
from cmkit.store.tables import events

Log = list[tuple[datetime, str]]
_ENDS = {"removed": "ended, since it left the config; no recovery was seen"}


def of_asset(db: Connection, asset: str) -> Log:
    """When it was taken out of service, and returned."""
    query = select(events).filter_by(episode_id=None, asset=asset).order_by(events.c.time)
    return [(event.time, event.message.removeprefix(f"{asset}: ")) for event in db.execute(query)]


def of_episode(db: Connection, row: Row[Any]) -> Log:
    log = []
    query = select(events).filter_by(episode_id=row.id).where(events.c.message.is_not(None))
    for event in db.execute(query):
        text = event.message.removeprefix(f"{title(row)} ").removeprefix(f"{row.asset}: ")
        log.append((event.time, f"escalated: {text}" if event.action == "escalated" else text))
    service = of_asset(db, row.asset)
    # The latest change before it began says why it was not announced.
    before = [entry for entry in service if entry[0] < row.started_at][-1:]
    during = [e for e in service if row.started_at <= e[0] <= (row.ended_at or e[0])]
    reason = [entry for entry in before if entry[1].startswith("taken out")]
    log += [(time, f"the asset was {text}") for time, text in (*reason, *during)]
    log.append((row.started_at, "raised" + f" by model {row.model}" * bool(row.model)))
    if row.ended_at:
        log.append((row.ended_at, _ENDS.get(row.end_reason, "cleared")))
    return sorted(log, key=lambda entry: entry[0])
