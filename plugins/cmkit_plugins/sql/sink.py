"""Keeps the fault views up to date in another database, which many boxes may share."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import SecretStr, ValidationInfo, field_validator
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from cmkit import CmkitError, Event, Options, Sink
from cmkit.store import Mirror, StoreUnavailableError


class SqlOptions(Options):
    url: SecretStr
    """Any SQLAlchemy URL, as in "postgresql://cmkit:${DB_PASSWORD}@db/maintenance".
    PostgreSQL on another host needs a valid certificate, unless the URL sets `sslmode`."""

    @field_validator("url")
    @classmethod
    def _is_usable(cls, secret: SecretStr, info: ValidationInfo) -> SecretStr:
        try:
            url = make_url(secret.get_secret_value())
            url.get_dialect().import_dbapi()
        except ImportError as error:
            extra = "cmkit[postgres]" if "psycopg" in str(error) else error.name
            raise ValueError(f"its driver is missing; pip install '{extra}'") from None
        except (ArgumentError, ValueError):  # their messages quote the URL
            raise ValueError(
                'write a database URL, as in "postgresql://user:password@host/database"'
            ) from None
        if url.get_backend_name() != "sqlite":
            return secret
        if url.database in (None, "", ":memory:"):
            raise ValueError('name a file, as in "sqlite:///faults.db"')
        folder = (info.context or {}).get("folder")
        return SecretStr(f"sqlite:///{folder / url.database}") if folder else secret


class SqlSink(Sink):
    """Copies the fault history to a central database."""

    config: SqlOptions
    mirrors = True
    _mirror: Mirror | None = None

    def open(self) -> None:
        self._mirror = Mirror(self.config.url.get_secret_value())
        with _plain_errors():
            self._mirror.open()

    def send(self, event: Event) -> None:
        assert self._mirror
        if event.type != "test":  # connecting was the test; the history stays true
            with _plain_errors():
                self._mirror.apply(event)

    def close(self) -> None:
        if self._mirror:
            self._mirror.close()


@contextmanager
def _plain_errors() -> Iterator[None]:
    """The database's own words, without the statement and its values."""
    try:
        yield
    except (DBAPIError, StoreUnavailableError) as error:
        cause = " ".join(str(getattr(error, "orig", error)).split())
        if "SSL" in cause or "certificate" in cause:
            cause += (
                "; end the URL with ?sslrootcert=FILE to trust your own authority, "
                "or with ?sslmode=disable to go without TLS"
            )
        raise CmkitError(cause) from error
