"""Who may see the page and act on it."""

import base64
import ipaddress
import secrets
import socket
import time
from collections.abc import Callable, Collection
from urllib.parse import urlsplit

from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp

MOST_BYTES = 65536
_GUESSES_A_MINUTE = 10
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class Guard(BaseHTTPMiddleware):
    def __init__(
        self, app: ASGIApp, password: str | None, names: Callable[[], Collection[str]]
    ) -> None:
        super().__init__(app)
        self._password, self._names = password, names
        self._minute = 0.0
        self._guesses: dict[str, set[int]] = {}
        """The different wrong passwords of each address: an open tab repeats its old one."""

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        refusal = self._check_host(request) or _check_site(request) or self._check_login(request)
        response = refusal or await call_next(request)
        response.headers.update(_HEADERS)
        return response

    def _check_host(self, request: Request) -> Response | None:
        """Another site can point its own name at this address, and would then count as ours."""
        host = _host_name(request.headers.get("host", ""))
        known = {"localhost", *(name.lower() for name in self._names())}
        if self._password:
            machine = socket.gethostname().lower()
            known |= {machine, f"{machine}.local"}
        try:
            ours = ipaddress.ip_address(host).is_loopback or bool(self._password)
        except ValueError:
            ours = host in known
        if ours:
            return None
        return PlainTextResponse("Unknown host name. Add it to http_names in the config.", 400)

    def _check_login(self, request: Request) -> Response | None:
        request.state.trusted = True
        if not self._password:
            return None
        client = request.client.host if request.client else ""
        if time.monotonic() - self._minute > 60:
            self._minute, self._guesses = time.monotonic(), {}
        advice = "Sign in with any name and the page's password."
        if given := request.headers.get("authorization"):
            password, guesses = _password_in(given), self._guesses.setdefault(client, set())
            if len(guesses) >= _GUESSES_A_MINUTE:
                return PlainTextResponse("Too many wrong passwords. Wait a minute.", 429)
            if secrets.compare_digest(password, self._password.encode()):
                return None
            advice, is_new = (
                "The password is wrong. Reload to sign in again.",
                hash(password) not in guesses,
            )
            guesses.add(hash(password))
            # A browser answers 401 with the same prompt again, and never shows the reason.
            if is_new and "text/html" in request.headers.get("accept", ""):
                return PlainTextResponse(advice, 403)
        elif request.url.path == "/healthz":  # for probes, which get no details
            request.state.trusted = False
            return None
        challenge = {"WWW-Authenticate": 'Basic realm="cmkit", charset="UTF-8"'}
        return PlainTextResponse(advice, 401, challenge)


def _check_site(request: Request) -> Response | None:
    """A browser sends JSON to another site only after asking it, and this one never agrees."""
    if request.method in ("GET", "HEAD"):
        return None
    headers = request.headers
    origin = headers.get("origin")
    if (
        headers.get("sec-fetch-site", "same-origin") != "same-origin"
        or (origin is not None and origin.partition("://")[2] != headers["host"])
        or headers.get("content-type", "").partition(";")[0] != "application/json"
    ):
        return PlainTextResponse("Only this page's own forms may act.", 403)
    length = headers.get("content-length", "")
    if not length.isdecimal() or int(length) > MOST_BYTES or "transfer-encoding" in headers:
        return PlainTextResponse(f"A request may have at most {MOST_BYTES} bytes.", 413)
    return None


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def _password_in(header: str) -> bytes:
    try:
        return base64.b64decode(header.partition(" ")[2]).partition(b":")[2]
    except ValueError:
        return b""
