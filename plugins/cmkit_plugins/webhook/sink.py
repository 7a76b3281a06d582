import re
import ssl
import urllib.request
from base64 import b64encode
from http.client import HTTPException, responses
from typing import Annotated
from urllib.error import HTTPError
from urllib.parse import unquote_to_bytes, urlsplit

from pydantic import Field, HttpUrl, Secret, SecretStr, field_validator

from cmkit import CmkitError, ConfigPath, Event, Options, Seconds, Sink


class WebhookConfig(Options):
    url: Secret[HttpUrl]
    """Where to POST. Only its host is ever shown, as the rest is often a token."""
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], SecretStr] = Field({})
    """Further headers, such as { Authorization = "Bearer ${TOKEN}" }."""
    ca: ConfigPath | None = None
    """The PEM certificate that signed the server's; the system's authorities when absent."""
    timeout: Annotated[Seconds, Field(gt=0)] = 10
    """How long to wait for an answer."""

    @field_validator("headers")
    @classmethod
    def _are_plain(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch("[ -~]*", value.get_secret_value()):
                raise ValueError(f"{name} must be one line of ASCII")
        return headers


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """Following one would drop the body, and show the headers to another host."""

    def redirect_request(self, *arguments: object) -> None:
        return None


class WebhookSink(Sink):
    """POSTs each event as JSON. Only a 2xx answer counts as delivered."""

    config: WebhookConfig

    def open(self) -> None:
        try:
            tls = ssl.create_default_context(cafile=self.config.ca)
        except OSError as error:
            raise CmkitError(f"{self.config.ca}: {error}") from error
        handlers = urllib.request.HTTPSHandler(context=tls), _NoRedirect()
        self._opener = urllib.request.build_opener(*handlers)

    def send(self, event: Event) -> None:
        url = urlsplit(str(self.config.url.get_secret_value()))
        login, _, host = url.netloc.rpartition("@")
        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": event.id,
            "User-Agent": "cmkit",
        }
        if login:
            pair = unquote_to_bytes(f"{url.username}:{url.password or ''}")
            headers["Authorization"] = f"Basic {b64encode(pair).decode()}"
        headers |= {name: value.get_secret_value() for name, value in self.config.headers.items()}
        target = url._replace(netloc=host).geturl()
        request = urllib.request.Request(target, event.model_dump_json().encode(), headers)
        try:
            self._opener.open(request, timeout=self.config.timeout).close()
        except HTTPError as error:
            error.close()
            phrase = responses.get(error.code, "")  # the server's own may quote the url
            raise CmkitError(f"{host} answered {error.code} {phrase}") from None
        except (OSError, HTTPException) as error:
            raise CmkitError(f"{host}: {getattr(error, 'reason', error)}") from None
