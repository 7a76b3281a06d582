"""A copy of the fault history in a database that many boxes share."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import URL, inspect, text

from cmkit.contracts.episode import Event
from cmkit.errors import CmkitError
from cmkit.store import history, recovery
from cmkit.store.database import PATIENCE, create_view, sqlite_engine, transaction, upgrade
from cmkit.store.remote import MYSQL, server_engine
from cmkit.store.views import FAULT_VIEWS


class Mirror:
    def __init__(self, url: URL) -> None:
        is_file = url.get_backend_name() == "sqlite"
        self.engine = sqlite_engine(url) if is_file else server_engine(url)

    def open(self) -> None:
        """Connect, and create or upgrade the tables and views."""
        if self.engine.dialect.name not in MYSQL:
            upgrade(self.engine, on_box=False)
            return
        # MySQL commits each schema change at once, so an upgrade may have stopped before its views.
        with self._mysql_lock():
            upgrade(self.engine, on_box=False)
            with transaction(self.engine) as db:
                present = inspect(db).get_view_names()
                for view in FAULT_VIEWS:
                    if view.name not in present:
                        create_view(db, view)

    def apply(self, event: Event) -> None:
        """An event that was applied before changes nothing."""
        with transaction(self.engine, PATIENCE) as db:
            recovery.follow_restore(db, event)
            if not history.is_known(db, event):
                history.record(db, event)

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _mysql_lock(self) -> Iterator[None]:
        """Many boxes may arrive at once."""
        with self.engine.connect() as db:
            if not db.scalar(text("SELECT GET_LOCK('cmkit', 60)")):
                raise CmkitError("another box is still upgrading the database")
            try:
                yield
            finally:
                db.execute(text("SELECT RELEASE_LOCK('cmkit')"))
