"""Connections to a user's database: with timeouts, and verified TLS to any other host."""

import os
import re
import ssl
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError

MYSQL = ("mysql", "mariadb")
_EXTRAS = {"psycopg": "cmkit[postgres]", "pymysql": "cmkit[mysql]"}
# Without these, a server that vanishes would hold its thread for as long as TCP allows.
_LIBPQ = {
    "connect_timeout": "10",
    "tcp_user_timeout": "30000",
    "keepalives_idle": "30",
    "application_name": "cmkit",
}
_PYMYSQL = {"connect_timeout": "10", "read_timeout": "300", "write_timeout": "30"}


def database_url(text: str, folder: Path | None = None) -> URL:
    """Raises ValueError without quoting the text. A SQLite file's path starts at `folder`."""
    try:
        url = make_url(text)
        if url.drivername in MYSQL and not find_spec("MySQLdb"):
            url = url.set(drivername=f"{url.drivername}+pymysql")
        url.get_dialect().import_dbapi()
    except ImportError as error:
        package = _EXTRAS.get(error.name or "", error.name)
        raise ValueError(f"its driver is missing; pip install '{package}'") from None
    except (ArgumentError, ValueError):
        raise ValueError(
            'write a database URL, as in "postgresql://user:password@host/database"'
        ) from None
    if url.get_backend_name() != "sqlite":
        return url
    if url.database in (None, "", ":memory:"):
        raise ValueError('name a file, as in "sqlite:///plant.db"')
    return url.set(database=str(folder / url.database)) if folder else url


def server_engine(url: URL) -> Engine:
    arguments: dict[str, Any] = {}
    if url.get_driver_name().startswith("psycopg"):
        url = url.set(query={**_LIBPQ, **_libpq_tls(url), **url.query})
    elif url.get_driver_name() == "pymysql":
        url = url.set(query={**_PYMYSQL, **url.query})
        chosen = any(key.startswith("ssl") or key == "unix_socket" for key in url.query)
        if not chosen and not is_local(url.host or ""):  # the driver would trust any certificate
            arguments["ssl"] = ssl.create_default_context()
    return create_engine(url, pool_pre_ping=True, connect_args=arguments)


def is_local(host: str) -> bool:
    return bool(re.fullmatch(r"|/.*|localhost|::1|127\.[\d.]+", host))


def database_problem(url: URL, error: Exception) -> str:
    """The database's own words, without the statement and its values."""
    cause = " ".join(str(getattr(error, "orig", error)).split())
    if "SSL" not in cause and "certificate" not in cause:
        return cause
    if url.get_driver_name() == "pymysql":
        trust, plain = "ssl_ca", "ssl_disabled=true"
    elif url.get_driver_name().startswith("psycopg"):
        trust, plain = "sslrootcert", "sslmode=disable"
    else:
        return cause
    return (
        f"{cause}; end the URL with ?{trust}=FILE to trust your own authority, "
        f"or with ?{plain} to go without TLS"
    )


def _libpq_tls(url: URL) -> dict[str, str]:
    """By default, libpq would hand the password to whoever answers at the address."""
    host = str(url.query.get("host") or url.host or os.environ.get("PGHOST", ""))
    if is_local(host) or "sslmode" in url.query or "PGSSLMODE" in os.environ:
        return {}
    authorities = os.environ.get("PGSSLROOTCERT") or ssl.get_default_verify_paths().cafile
    return {"sslmode": "verify-full", "sslrootcert": authorities or "system"}
