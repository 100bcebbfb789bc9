"""What `serve` and `review` share: the socket, who may call, and how a refusal is answered."""

import ipaddress
import os
import secrets
import socket
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, Request
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ltood.errors import LtoodError
from ltood.system.signals import when_told_to_stop

SECONDS_TO_FINISH = 60


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes any free one."""
    try:
        family, _, _, _, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(place, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        cause = (
            os.strerror(error.errno) if type(error) is OSError and error.errno else getattr(error, "strerror", error)
        )
        raise LtoodError(f"cannot listen on {host} port {port}: {cause}; choose another --port or address") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for its head
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=SECONDS_TO_FINISH)
    return uvicorn.Server(config)


def run(app: FastAPI, listener: socket.socket, ready: Callable[[str], None]) -> None:
    """Give `ready` the address, answer until Ctrl-C or SIGTERM, then finish the requests in flight and return."""
    server = server_for(app)
    # uvicorn raises the signal again once it has finished, which would make a clean stop look like a kill.
    with when_told_to_stop(server.handle_exit):
        ready(address_of(listener))
        server.run([listener])


def guard(
    app: FastAPI, token: str | None = None, public: Collection[str] = (), headers: Mapping[str, str] = {}
) -> None:
    """Admit callers that have the token, which `public` paths do not need; with no token, those on this machine.

    Every answer gets the `headers` that it lacks.
    """
    app.add_middleware(_Guard, token=token, public=public, headers=headers)
    app.add_exception_handler(LtoodError, _refused)


def _refused(request: Request, error: Exception) -> Response:
    return _refusal(400, str(error))


def _refusal(status: int, cause: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": cause.encode(errors="backslashreplace").decode()}, status, headers)


class _Guard:
    def __init__(self, app: ASGIApp, token: str | None, public: Collection[str], headers: Mapping[str, str]) -> None:
        self.app, self.token, self.public, self.headers = app, token, public, headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in self.headers.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        refusal = None
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            refusal = self._without_token(scope["path"], headers) if self.token else _from_elsewhere(headers)
        await (refusal or self.app)(scope, receive, send_with_headers)

    def _without_token(self, path: str, headers: Headers) -> Response | None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        valid = scheme.lower() == "bearer" and secrets.compare_digest(
            given.strip().encode("latin-1"), os.fsencode(self.token or "")
        )
        if valid or any(fnmatchcase(path, pattern) for pattern in self.public):
            return None
        cause = "send the server's LTOOD_TOKEN in the header 'Authorization: Bearer TOKEN'"
        return _refusal(401, cause, {"WWW-Authenticate": "Bearer"})


def _from_elsewhere(headers: Headers) -> Response | None:
    """A browser lets any page send requests to this machine, but it says truly which host and which page."""
    host = headers.get("host", "")
    try:
        local = is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        local = False
    if not local:
        return _refusal(403, "this server answers only as localhost or 127.0.0.1")
    embedded = (
        headers.get("sec-fetch-site") in ("cross-site", "same-site") and headers.get("sec-fetch-dest") != "document"
    )
    if embedded or headers.get("origin") not in (None, f"http://{host}"):
        return _refusal(403, "this server does not answer other web pages")
    return None
