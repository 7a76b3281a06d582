"""The versions of each asset's model. Their files lie in the state folder's `models/`."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, select
from sqlalchemy.dialects.sqlite import insert

from cmkit.errors import CmkitError
from cmkit.store.tables import models
from cmkit.times import now


class ModelRecord(NamedTuple):
    asset: str
    id: str
    role: str
    file: str
    created_at: datetime
    activated_at: datetime | None
    activated_by: str | None
    summary: dict[str, Any]


def add(db: Connection, asset: str, model_id: str, file: str, summary: dict[str, Any]) -> None:
    content = {"file": file, "summary": summary}
    new = insert(models).values(asset=asset, id=model_id, role="candidate", created_at=now())
    db.execute(new.values(content).on_conflict_do_update(set_=content))


def activate(db: Connection, asset: str, model_id: str, actor: str) -> None:
    own = models.update().filter_by(asset=asset)
    db.execute(own.filter_by(role="active").values(role="retired"))
    active = {"role": "active", "activated_at": now(), "activated_by": actor}
    if not db.execute(own.filter_by(id=model_id).values(active)).rowcount:
        raise CmkitError(f"{asset} has no model {model_id}")


def of(db: Connection, asset: str) -> list[ModelRecord]:
    query = select(models).filter_by(asset=asset).order_by("created_at")
    return [ModelRecord(*row) for row in db.execute(query)]


def mode_names(db: Connection, asset: str) -> list[str]:
    """Those that the active model knows."""
    summary = db.scalar(select(models.c.summary).filter_by(asset=asset, role="active"))
    return list((summary or {}).get("modes", ()))


def active_files(db: Connection) -> dict[str, str]:
    return dict(db.execute(select(models.c.asset, models.c.file).filter_by(role="active")).all())
