"""The listening socket, and Uvicorn on it with a time limit for connections that do nothing."""

import asyncio
import errno
import socket
import sys
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from dhaa_jax.errors import DhaaError

IDLE_SECONDS = 15


def listen(host: str, port: int) -> socket.socket:
    """A socket that listens on the address, or an error that says what to try."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:  # a name that cannot be encoded is a TypeError
        code = getattr(error, "errno", None)
        if code == errno.EADDRINUSE:
            airplay = sys.platform == "darwin" and port in (5000, 7000)
            holder = "macOS's AirPlay Receiver or another program" if airplay else "another program"
            problem = f"{holder} is using port {port}; give another --port, or 0 for any free one"
        elif code == errno.EACCES:
            problem = f"port {port} is reserved; give another --port, or 0 for any free one"
        else:
            problem = f"--host {host} is not an address of this machine; try 127.0.0.1 or 0.0.0.0"
        raise DhaaError(problem) from None
    # Nagle's algorithm would delay small answers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Connection(H11Protocol):
    """A connection that is dropped if its client neither completes a request nor reads its answer.

    Uvicorn's own limit covers only the silence after an answer. Without this one, a client could
    hold a connection for ever, and one that leaves an answer unread would block a shutdown.
    """

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._schedule_check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _progress(self) -> tuple[object, bool, int]:
        """The latest request, whether it is still being handled, and the bytes not yet sent."""
        busy = self.cycle is not None and not self.cycle.response_complete
        return self.cycle, busy, self.transport.get_write_buffer_size()

    def _schedule_check(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(IDLE_SECONDS, self._check, self._progress())

    def _check(self, before: tuple[object, bool, int]) -> None:
        _, busy, unsent = now = self._progress()
        if now == before and (unsent or not busy):
            self.transport.abort()
        else:
            self._schedule_check()


def make_server(app: ASGIApp) -> uvicorn.Server:
    """A server for the application. It has no access log, since a query may hold a user's text."""
    config = uvicorn.Config(
        app, http=_Connection, ws="none", access_log=False, log_level="error", server_header=False
    )
    return uvicorn.Server(config)
