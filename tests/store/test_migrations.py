"""Databases of the first release, on a box and in the office."""

import io
import re
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine

from cmkit import now
from cmkit.store import Batch, Mirror, Store, database_url
from cmkit.store.views import FAULT_VIEWS
from support.history import at, escalation, event, level, sql
from support.postgres import query

ROOT = Path(__file__).parents[2]
SCRIPTS = str(ROOT / "cmkit/store/migrations")


def make_first_schema(url):
    engine = create_engine(database_url(url))
    with engine.begin() as db:
        config = Config(attributes={"connection": db, "on_box": False})
        config.set_main_option("script_location", SCRIPTS)
        command.upgrade(config, "0001")
    engine.dispose()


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
    make_first_schema(url)
    query(url, "CREATE VIEW fault_history AS SELECT id, uid, box FROM cmkit_episodes")
    query(url, "CREATE VIEW weekly AS SELECT box FROM fault_history")
    query(url, "GRANT SELECT ON fault_history TO PUBLIC")
    with closing(Mirror(database_url(url))) as mirror:
        mirror.open()
        mirror.apply(event(1, 10))
        mirror.apply(escalation(1, 10, 20, severity="danger"))
    assert query(url, "SELECT box FROM weekly") == [("box",)]
    granted = "has_table_privilege('public', 'fault_history', 'SELECT')"
    assert query(url, f"SELECT severity, {granted} FROM fault_history") == [("danger", True)]


def test_mariadb_keeps_its_rows_and_gains_unicode_and_fractions_of_a_second(mariadb):
    make_first_schema(url := mariadb.new_database())
    mariadb.query(url, "ALTER TABLE cmkit_out_of_service MODIFY since DATETIME NOT NULL")
    old = "('Süd', 'box', '2026-03-02', NULL, NULL)"
    mariadb.query(url, f"INSERT INTO cmkit_out_of_service VALUES {old}")
    with closing(Mirror(database_url(url))) as mirror:
        mirror.open()
        for asset in ("süd", "泵"):
            change = {"type": "out-of-service", "episode": None}
            mirror.apply(event(1, 0.25, asset=asset).model_copy(update=change))
        mariadb.query(url, "DROP VIEW fault_history")  # as if the upgrade had stopped there
        mirror.open()
    found = mariadb.query(url, "SELECT asset, since FROM cmkit_out_of_service")
    assert sorted(found) == [("Süd", at(0)), ("süd", at(0.25)), ("泵", at(0.25))]
    assert mariadb.query(url, "SELECT count(*) FROM fault_history") == [(0,)]


def test_sql_server_gets_unicode_names_and_a_clock_with_an_offset():
    options = {"as_sql": True, "output_buffer": (script := io.StringIO())}
    context = MigrationContext.configure(dialect_name="mssql", opts=options)
    with Operations.context(context):
        ScriptDirectory(SCRIPTS).get_revision("0002").module._sql_server_columns()
    names = re.findall(r"\b(?:box|asset) (\w+)\(200\) NOT NULL", script.getvalue())
    assert names == ["NVARCHAR"] * 6
    assert "since DATETIMEOFFSET" in script.getvalue()
    history = str(FAULT_VIEWS[0].query.compile(dialect=context.dialect))
    assert "shelved_until > SYSDATETIMEOFFSET()" in history
