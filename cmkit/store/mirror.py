"""A copy of the fault history in a database that many boxes share."""

import os
import re
import ssl

from sqlalchemy import URL, create_engine, make_url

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


def _verified(address: URL) -> dict[str, str]:
    """By default, libpq would hand the password to whoever answers at the address."""
    host = str(address.query.get("host") or address.host or os.environ.get("PGHOST", ""))
    local = re.fullmatch(r"|/.*|localhost|::1|127\.[\d.]+", host)
    if local or "sslmode" in address.query or "PGSSLMODE" in os.environ:
        return {}
    authorities = os.environ.get("PGSSLROOTCERT") or ssl.get_default_verify_paths().cafile
    return {"sslmode": "verify-full", "sslrootcert": authorities or "system"}


class Mirror:
    def __init__(self, url: str) -> None:
        address = make_url(url)
        if address.get_driver_name().startswith("psycopg"):
            address = address.set(query={**_LIBPQ, **_verified(address), **address.query})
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
