"""Serves from a thread and a loop of its own, so that it answers while a plugin blocks."""

import asyncio
import ipaddress
import logging
import os
import socket
import threading
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Self

from aiohttp import web
from aiohttp.http import HttpProcessingError

from kubesched.endpoint.auth import AccessControl
from kubesched.endpoint.routes import Route, respond
from kubesched.endpoint.tls import Tls
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.objects import InputError

# Anyone can connect, and each connection takes a quarter of a megabyte and a file descriptor.
MAX_CONNECTIONS = 64
RELOAD_SECONDS = 60.0
_RETRY_SECONDS = 5.0
_HANDSHAKE_SECONDS = 10.0
_IDLE_SECONDS = 90.0


class Endpoint:
    """Takes the port at once, or raises `InputError`; serves inside a `with` block."""

    def __init__(self, port: int, tls: Tls, auth: AccessControl, routes: dict[str, Route]) -> None:
        self._tls, self._auth, self._routes = tls, auth, routes
        self._listener = _listen(tls.bind_address, port)
        self.port: int = self._listener.getsockname()[1]
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="endpoint", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        log.info("Serving securely", address=self._listener.getsockname()[0], port=self.port)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed already.
            self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(timeout=2)

    def _run(self) -> None:
        with self._listener, asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        logger = logging.getLogger("aiohttp.server.endpoint")
        logger.addFilter(_is_safe_to_log)
        server = web.Server(
            partial(respond, self._routes, self._auth),
            handler_cancellation=True,
            access_log=None,
            logger=logger,
            keepalive_timeout=_IDLE_SECONDS,
            auto_decompress=False,
        )
        async with asyncio.TaskGroup() as group:
            tasks = group.create_task(self._accept(server)), group.create_task(self._renew())
            await self._stop.wait()
            for task in tasks:
                task.cancel()
        for handler in server.connections:
            if handler.transport is not None:
                handler.transport.abort()
        await self._auth.close()

    async def _accept(self, server: web.Server) -> None:
        """Past the limit the oldest connection goes, so that idle ones cannot keep a probe out."""
        connections: deque[socket.socket] = deque()
        handshakes: set[asyncio.Task[None]] = set()
        while True:
            try:
                connection, _ = await self._loop.sock_accept(self._listener)
            except OSError as error:
                log.error("Cannot accept a connection", err=str(error))
                await asyncio.sleep(1)
                continue
            connections = deque(each for each in connections if each.fileno() >= 0)
            connections.append(connection)
            if len(connections) > MAX_CONNECTIONS:
                with suppress(OSError):
                    connections.popleft().shutdown(socket.SHUT_RDWR)
            handshake = asyncio.create_task(self._handshake(server, connection))
            handshakes.add(handshake)
            handshake.add_done_callback(handshakes.discard)
            await asyncio.sleep(0)

    async def _handshake(self, server: web.Server, connection: socket.socket) -> None:
        try:
            await self._loop.connect_accepted_socket(
                server, connection, ssl=self._tls.context, ssl_handshake_timeout=_HANDSHAKE_SECONDS
            )
        except OSError as error:
            log.info("TLS handshake failed", v=2, err=str(error) or type(error).__name__)

    async def _renew(self) -> None:
        cluster_ca, reported = "", ""
        while True:
            faults = []
            try:
                cluster_ca = "" if self._tls.client_ca_file else await self._auth.cluster_ca()
            except ApiError as error:
                faults.append(f"cannot look up the cluster's authority for clients: {error}")
            try:
                self._tls.reload(cluster_ca)
            except InputError as error:
                faults.append(str(error))
            if (problem := "; ".join(faults)) not in ("", reported):
                log.warning("Keeping the endpoint's certificates as they are", err=problem)
            reported = problem
            await asyncio.sleep(min(RELOAD_SECONDS, _RETRY_SECONDS) if faults else RELOAD_SECONDS)


def _listen(address: str, port: int) -> socket.socket:
    parsed = ipaddress.ip_address(address)
    try:
        if parsed.is_unspecified and socket.has_dualstack_ipv6():
            listener = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        else:
            family = socket.AF_INET if parsed.version == 4 else socket.AF_INET6
            listener = socket.create_server((address, port), family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on port {port} of {address}: {os.strerror(error.errno or 0)}. "
            "Choose another --secure-port or --bind-address, or --secure-port=0 for no endpoint."
        ) from error
    listener.setblocking(False)
    return listener


def _is_safe_to_log(record: logging.LogRecord) -> bool:
    """The library reports a malformed request by quoting it, and that can be a token."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
