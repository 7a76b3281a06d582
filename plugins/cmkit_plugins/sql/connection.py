"""What the source and the sink share: the URL, and errors in the database's own words."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import SecretStr, ValidationInfo, field_validator
from sqlalchemy import URL
from sqlalchemy.exc import DBAPIError

from cmkit import CmkitError, Options
from cmkit.store import StoreUnavailableError, database_problem, database_url


class DatabaseOptions(Options):
    url: SecretStr
    """Any SQLAlchemy URL, as in "postgresql://cmkit:${DB_PASSWORD}@db/maintenance". PostgreSQL
    or MySQL on another host needs a valid certificate, unless the URL has its own TLS options."""

    @field_validator("url")
    @classmethod
    def _is_usable(cls, secret: SecretStr, info: ValidationInfo) -> SecretStr:
        url = database_url(secret.get_secret_value(), (info.context or {}).get("folder"))
        return SecretStr(url.render_as_string(hide_password=False))

    @property
    def address(self) -> URL:
        return database_url(self.url.get_secret_value())

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, StoreUnavailableError) as error:
            raise CmkitError(database_problem(self.address, error)) from error
