"""Connections, transactions and schema upgrades."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.exc import DatabaseError, OperationalError

from cmkit.errors import CmkitError
from cmkit.store.views import BOX_VIEWS, FAULT_VIEWS, View

REVISION = "0002"
VERSION_TABLE = "cmkit_version"
PATIENCE = 15.0  # seconds that a person's command waits for the daemon's transaction

_PRAGMAS = (
    "synchronous = FULL",  # sources acknowledge their data once it is committed
    "secure_delete = OFF",  # some builds would write zeros over every page that is freed
    "journal_size_limit = 16000000",  # give back what the log grew by during a long read
    "temp_store = MEMORY",  # a service may have no writable temporary folder
)


class StoreUnavailableError(CmkitError):
    """The database is locked, full or unreadable. Nothing of the transaction was written."""


def sqlite_engine(url: URL) -> Engine:
    # The driver's own transactions leave out schema changes, and take the write lock too late.
    engine = create_engine(url, connect_args={"isolation_level": None}, max_overflow=-1)

    @event.listens_for(engine, "connect")
    def prepare(driver: sqlite3.Connection, _: object) -> None:
        if not driver.execute("PRAGMA page_count").fetchone()[0]:
            driver.execute("PRAGMA auto_vacuum = INCREMENTAL")
        for pragma in ("journal_mode = WAL", *_PRAGMAS):
            driver.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(db: Connection) -> None:
        patience = db.get_execution_options().get("write_within")
        driver(db).execute(f"PRAGMA busy_timeout = {round((patience or PATIENCE) * 1000)}")
        db.exec_driver_sql("BEGIN IMMEDIATE" if patience else "BEGIN")

    return engine


def driver(db: Connection) -> sqlite3.Connection:
    """The bare connection inside the same transaction, for paths that run per sample."""
    return db.connection.driver_connection  # type: ignore[return-value]


@contextmanager
def transaction(engine: Engine, write_within: float | None = None) -> Iterator[Connection]:
    """A consistent read; with `write_within`, a write that waits that long for the lock."""
    try:
        with engine.connect().execution_options(write_within=write_within) as db, db.begin():
            yield db
    except (DatabaseError, sqlite3.DatabaseError) as error:
        cause = getattr(error, "orig", error)
        unavailable = isinstance(error, OperationalError | sqlite3.OperationalError)
        if unavailable or type(cause) is sqlite3.DatabaseError:  # the latter: a damaged file
            raise StoreUnavailableError(f"{engine.url.database}: {cause}") from cause
        raise


def upgrade(engine: Engine, *, on_box: bool) -> None:
    """Bring the schema up to date, all or nothing. A central database gets the fault part only."""
    with transaction(engine) as db:
        if _revision(db) == REVISION:
            return
    with transaction(engine, PATIENCE) as db:
        if db.dialect.name == "postgresql":  # many boxes may arrive at once
            db.execute(text("SELECT pg_advisory_xact_lock(hashtext('cmkit'))"))
        if (found := _revision(db)) != REVISION:
            _migrate(db, found, on_box)


def _revision(db: Connection) -> str | None:
    if not inspect(db).has_table(VERSION_TABLE):
        return None
    found: str | None = db.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if found and found > REVISION:
        raise CmkitError(
            f"{db.engine.url.database} was written by a newer cmkit (schema {found}; this one "
            f"knows {REVISION}). Upgrade cmkit."
        )
    return found


def _migrate(db: Connection, found: str | None, on_box: bool) -> None:
    from alembic import command
    from alembic.config import Config

    views = (*FAULT_VIEWS, *BOX_VIEWS) if on_box else FAULT_VIEWS
    # Dropping a view in PostgreSQL loses its grants, and fails if a user's view builds on it.
    in_place = bool(found) and db.dialect.name == "postgresql"
    # On a first run, a view of that name is someone else's.
    for view in views if found and not in_place else ():
        db.execute(text(f"DROP VIEW IF EXISTS {view.name}"))
    config = Config(attributes={"connection": db, "on_box": on_box})
    scripts = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    command.upgrade(config, "head")
    for view in views:
        create_view(db, view, in_place)


def create_view(db: Connection, view: View, replace: bool = False) -> None:
    query = view.query.compile(db, compile_kwargs={"literal_binds": True})
    db.exec_driver_sql(f"CREATE {'OR REPLACE ' * replace}VIEW {view.name} AS {query}")
