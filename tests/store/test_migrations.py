"""Databases of the first release, on a box and in the office."""

import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import create_engine

from cmkit import now
from cmkit.store import Batch, Mirror, Store
from support.history import escalation, event, level, sql
from support.postgres import query

ROOT = Path(__file__).parents[2]


def test_a_limits_episode_becomes_a_danger_and_a_shelving_goes_on(tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/1.zip", tmp_path)
    with closing(sqlite3.connect(tmp_path / "state/cmkit.db")) as db, db:
        old = [name for _, name, *_ in db.execute("PRAGMA table_info(fault_history)")]
        seen = db.execute("SELECT signal, actual, expected FROM cmkit_evidence").fetchone()
        db.execute("UPDATE cmkit_evidence SET aspect = 'low' WHERE place = 1")
        until = f"{now() + timedelta(hours=1):%Y-%m-%dT%H:%M:%S.%fZ}"
        db.execute("UPDATE cmkit_episodes SET shelved_until = ?", (until,))
    with Store(tmp_path / "state") as store:
        repeat, other = level(*seen), level("another", *seen[1:])
        about = {"asset": "pump", "box": "stored"}
        store.write(
            Batch(
                events=[event(2, 5, evidence=repeat, **about), event(3, 6, evidence=other, **about)]
            )
        )
        found = sql(store, "SELECT severity, muted FROM fault_history ORDER BY id")
        assert found == [("danger", 0), ("warning", 1), ("warning", 0)]
        columns = [name for _, name, *_ in sql(store, "PRAGMA table_info(fault_history)")]
        assert columns[: len(old)] == old


def test_a_central_database_keeps_its_grants_and_the_views_built_on_ours(postgres):
    url = postgres.new_database()
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as db:
        config = Config(attributes={"connection": db, "on_box": False})
        config.set_main_option("script_location", str(ROOT / "cmkit/store/migrations"))
        command.upgrade(config, "0001")
    engine.dispose()
    query(url, "CREATE VIEW fault_history AS SELECT id, uid, box FROM cmkit_episodes")
    query(url, "CREATE VIEW weekly AS SELECT box FROM fault_history")
    query(url, "GRANT SELECT ON fault_history TO PUBLIC")
    with closing(Mirror(engine.url.render_as_string(hide_password=False))) as mirror:
        mirror.open()
        mirror.apply(event(1, 10))
        mirror.apply(escalation(1, 10, 20, severity="danger"))
    assert query(url, "SELECT box FROM weekly") == [("box",)]
    granted = "has_table_privilege('public', 'fault_history', 'SELECT')"
    assert query(url, f"SELECT severity, {granted} FROM fault_history") == [("danger", True)]
