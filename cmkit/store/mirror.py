"""A copy of the fault history in a database that many boxes share."""

from sqlalchemy import create_engine, make_url

from cmkit.contracts.episode import Event
from cmkit.store import history
from cmkit.store.database import PATIENCE, sqlite_engine, transaction, upgrade

# Without these, a server that vanishes would hold the sink for as long as TCP allows.
_LIBPQ = {
    "connect_timeout": "10",
    "tcp_user_timeout": "30000",
    "keepalives_idle": "30",
    "application_name": "cmkit",
}


class Mirror:
    def __init__(self, url: str) -> None:
        address = make_url(url)
        if address.get_driver_name().startswith("psycopg"):
            address = address.set(query={**_LIBPQ, **address.query})
        if address.get_backend_name() == "sqlite":
            self.engine = sqlite_engine(address)
        else:
            self.engine = create_engine(address, pool_pre_ping=True)

    def open(self) -> None:
        """Connect, and create or upgrade the tables and views."""
        upgrade(self.engine, on_box=False)

    def apply(self, event: Event) -> None:
        """An event that was applied before changes nothing."""
        with transaction(self.engine, PATIENCE) as db:
            if not history.is_known(db, event):
                history.record(db, event)

    def close(self) -> None:
        self.engine.dispose()
