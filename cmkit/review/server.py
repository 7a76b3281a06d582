"""Serves the review page from a thread, for the daemon, `cmkit review` and the demo."""

import contextlib
import ipaddress
import socket
import threading
from collections.abc import Callable
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from cmkit.config import Config
from cmkit.errors import CmkitError
from cmkit.review.guard import Guard
from cmkit.review.pages import Pages
from cmkit.review.render import STATIC
from cmkit.store import Store

Health = Callable[[], tuple[bool, dict[str, Any]]]


class Server:
    def __init__(self, app: Starlette, listener: socket.socket) -> None:
        host, port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
        settings = uvicorn.Config(
            app,
            log_config=None,
            log_level="error",  # a scanner's junk must not fill the log
            access_log=False,
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            limit_concurrency=200,
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(settings)
        self._thread = threading.Thread(
            target=self._server.run, args=([listener],), name="review", daemon=True
        )
        self._thread.start()

    def wait(self) -> None:
        """Until Ctrl-C."""
        with contextlib.suppress(KeyboardInterrupt):
            self._thread.join()
        self.stop()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(5)


def serve(
    store: Store,
    address: str,
    password: str | None = None,
    health: Health | None = None,
    metrics: Callable[[], bytes] | None = None,
    config: Callable[[], Config] = Config,
) -> Server:
    """`config` gives the current config: naming a fault teaches it to that config's asset."""
    host, listener = _listen(address, password)
    pages = Pages(store, config)
    routes: list[Route | Mount] = [*pages.routes(), Mount("/static", StaticFiles(directory=STATIC))]
    if health:
        routes.append(Route("/healthz", lambda request: _healthz(request, health)))
    if metrics:
        prometheus = "text/plain; version=0.0.4"
        routes.append(Route("/metrics", lambda _: Response(metrics(), media_type=prometheus)))
    guard = Middleware(Guard, password, lambda: (host, *config().http_names))
    app = Starlette(routes=routes, middleware=[guard], exception_handlers=pages.error_handlers())
    return Server(app, listener)


def _healthz(request: Request, health: Health) -> Response:
    ok, report = health()
    return JSONResponse(report if request.state.trusted else {"ok": ok}, 200 if ok else 503)


def _listen(address: str, password: str | None) -> tuple[str, socket.socket]:
    host, _, port = address.rpartition(":")
    if not (host := host.strip("[]")) or not port.isdecimal() or int(port) > 65535:
        raise CmkitError(f'{address!r}: write the address and the port, as in "127.0.0.1:8765"')
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, place = min(found)  # IPv4 first
        if not password and not ipaddress.ip_address(place[0]).is_loopback:
            raise CmkitError(
                f"{address} can be reached from other machines, so the page needs a password: "
                'put password = "${CMKIT_PASSWORD}" in the config'
            )
        return host, socket.create_server(place, family=family)
    except (OSError, UnicodeError) as error:
        raise CmkitError(f"cannot serve the page at {address}: {error}") from error
