import json
import logging
import re
import urllib.request
from base64 import b64encode
from http.client import HTTPException, HTTPResponse, responses
from typing import Annotated
from urllib.error import HTTPError
from urllib.parse import unquote_to_bytes, urlsplit

from pydantic import Field, HttpUrl, JsonValue, Secret, SecretStr, field_validator

from cmkit import (
    CmkitError,
    ConfigPath,
    Event,
    Options,
    RefusedError,
    Seconds,
    Sink,
    WorkOrder,
    tls_context,
)
from cmkit_plugins.webhook import body

log = logging.getLogger(__name__)

_ABOUT_THE_BODY = (400, 413, 422)  # any other answer would meet every event alike
_LONGEST_ANSWER = 1_000_000  # bytes


class WebhookConfig(Options):
    url: Secret[HttpUrl]
    """Where to POST. Only its host is ever shown, as the rest is often a token."""
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], SecretStr] = Field({})
    """Further headers, such as { Authorization = "Bearer ${TOKEN}" }."""
    ca: ConfigPath | None = None
    """The PEM certificate that signed the server's; the system's authorities when absent."""
    timeout: Annotated[Seconds, Field(gt=0)] = 10
    """How long to wait for an answer."""
    body: JsonValue = Field(None, repr=False)
    """A table or JSON text to send in place of the event, with fields such as "{message}"."""
    work_order: Annotated[str, Field(min_length=1)] | None = None
    """Where the JSON answer has the number of the order that it opened, as in "data.id"."""

    @field_validator("body")
    @classmethod
    def _is_a_template(cls, given: JsonValue) -> JsonValue:
        template: JsonValue = json.loads(given) if isinstance(given, str) else given
        body.check(template)
        return template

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

    def __init__(self, config: WebhookConfig) -> None:
        super().__init__(config)
        self.opens_work_orders = config.work_order is not None

    def open(self) -> None:
        handlers = urllib.request.HTTPSHandler(context=tls_context(self.config.ca)), _NoRedirect()
        self._opener = urllib.request.build_opener(*handlers)

    def send(self, event: Event) -> WorkOrder | None:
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
        request = urllib.request.Request(target, self._body(event).encode(), headers)
        try:
            answer = self._opener.open(request, timeout=self.config.timeout)
        except HTTPError as error:
            error.close()
            phrase = responses.get(error.code, "")  # the server's own may quote the url
            kind = RefusedError if error.code in _ABOUT_THE_BODY else CmkitError
            raise kind(f"{host} answered {error.code} {phrase}") from None
        except (OSError, HTTPException) as error:
            raise CmkitError(f"{host}: {getattr(error, 'reason', error)}") from None
        with answer:
            if not (path := self.config.work_order):
                return None
            if order := _work_order(answer, path):
                return order
        problem = f"{host} took the event, but its answer has no work order at {path!r}"
        if event.type == "test":
            raise CmkitError(problem)
        log.warning("%s: %s", event.asset, problem)  # sending again would open a second order
        return None

    def _body(self, event: Event) -> str:
        if self.config.body is None:
            return event.model_dump_json()
        return json.dumps(body.fill(self.config.body, event))


def _work_order(answer: HTTPResponse, path: str) -> WorkOrder | None:
    try:
        number = body.pick(json.loads(answer.read(_LONGEST_ANSWER)), path)
    except (OSError, HTTPException, ValueError, RecursionError):
        return None
    text = str(number).strip() if type(number) in (str, int) else ""
    return WorkOrder(text) if text else None
