"""What the daemon last reported, read from the store by another process."""

from datetime import datetime
from typing import Any

from sqlalchemy import text

from cmkit.config import Config
from cmkit.daemon.system import daemon_is_running
from cmkit.store import Store
from cmkit.times import now

_ASSETS = """
SELECT asset, state, last_data_at, score / score_limit AS ratio, progress, model, note
FROM asset_status ORDER BY asset
"""


def read_status(config: Config) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    if not (config.state / "cmkit.db").exists():
        return {"status": "never run"}, []
    with Store(config.state) as store:
        health = store.health() or {"status": "starting"}
        with store.reading() as db:
            assets = [dict(row) for row in db.execute(text(_ASSETS)).mappings()]
    if not daemon_is_running(config.state):
        health |= {"status": "not running", "problems": []}
        return health, [asset | {"state": "no-data"} for asset in assets]
    if "time" in health and (now() - datetime.fromisoformat(health["time"])).total_seconds() > 30:
        problem = f"it has not reported since {health['time']}: it hangs, or cannot write its store"
        health |= {"status": "degraded", "problems": [problem]}
    return health, assets
