"""A loopback proxy in front of a real API server, which records requests and injects faults.

    proxy.inject(Fault.THROTTLE, method="POST", path="/binding", times=3)
    ...run a client with proxy.kubeconfig...
    assert proxy.seen(method="POST", path="/binding")

It serves HTTPS with the plane's certificate and passes credentials through untouched.
"""

import asyncio
import enum
import math
import random
import re
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

_HOP_BY_HOP = {"host", "connection", "content-length", "transfer-encoding", "keep-alive"}


class Fault(enum.Enum):
    THROTTLE = "answer 429 with a Retry-After of `seconds`"
    ERROR = "answer `status`"
    PRETEND = "report success without forwarding"
    RESET = "reset the connection without forwarding"
    STALL = "wait `seconds`, then forward, even if the client has left"
    SILENCE = "neither forward nor answer, and keep the connection open"
    LOSE_REPLY = "forward, then reset the connection in place of the reply"
    HOLD_REPLY = "forward, then wait `seconds` before the reply"


@dataclass
class Request:
    time: float  # on the monotonic clock
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    fault: Fault | None = None
    status: int | None = None  # the real server's answer; None if it gave none

    @property
    def is_watch(self):
        return self.query.get("watch", "").lower() in ("true", "1")

    def matches(self, method, path, watch):
        """`method` and `path` are regular expressions; `path` may match any part."""
        return bool(
            re.fullmatch(method, self.method)
            and re.search(path, self.path)
            and watch in (None, self.is_watch)
        )


@dataclass(eq=False)
class Rule:
    fault: Fault
    method: str
    path: str
    watch: bool | None
    times: float
    rate: float
    seconds: float
    status: int
    hits: int = 0


@dataclass(eq=False)
class _Watch:
    record: Request
    request: web.BaseRequest
    silent: bool = False


class FaultProxy:
    """Runs on a thread of its own for the length of a `with` block."""

    def __init__(self, plane, *, token=None, seed=0):
        self.requests = []
        self._plane = plane
        self._token = token
        self._random = random.Random(seed)
        self._rules = []
        self._watches = set()
        self._handlers = set()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = f"https://127.0.0.1:{self._call(self._start())}"
        self.kubeconfig = self._plane.write_kubeconfig(token=self._token, server=self.url)
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def inject(
        self,
        fault,
        *,
        method=".*",
        path="",
        watch=None,
        times=math.inf,
        rate=1.0,
        seconds=1,
        status=500,
    ):
        """Hits a share `rate` of the matching requests, `times` at most. The oldest rule wins."""
        rule = Rule(fault, method, path, watch, times, rate, seconds, status)
        self._rules = [*self._rules, rule]
        return rule

    def heal(self):
        """Drops all rules. Connections that have gone silent stay so."""
        self._rules = []

    def seen(self, *, method=".*", path="", watch=None):
        return [record for record in list(self.requests) if record.matches(method, path, watch)]

    def writes(self):
        return self.seen(method="POST|PUT|PATCH|DELETE")

    def cut_watches(self, path=""):
        """Resets the open watches, and returns how many there were."""
        return self._call(self._each_watch(path, lambda watch: _reset(watch.request)))

    def silence_watches(self, path=""):
        """Keeps the open watches open but sends them nothing more; returns how many."""
        return self._call(self._each_watch(path, lambda watch: setattr(watch, "silent", True)))

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    async def _each_watch(self, path, action):
        watches = [watch for watch in self._watches if re.search(path, watch.record.path)]
        for watch in watches:
            action(watch)
        return len(watches)

    async def _start(self):
        trust = ssl.create_default_context(cafile=self._plane.certificate)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=0),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._plane.certificate, self._plane.key)
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._listener = await self._loop.create_server(self._server, "127.0.0.1", 0, ssl=tls)
        return self._listener.sockets[0].getsockname()[1]

    async def _stop(self):
        self._listener.close()
        for connection in self._server.connections:
            if connection.transport:
                connection.transport.abort()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await self._session.close()

    async def _handle(self, request):
        body = await request.content.read()
        query, headers = dict(request.query), dict(request.headers)
        record = Request(time.monotonic(), request.method, request.path, query, headers, body)
        self.requests.append(record)
        rule = self._rule_for(record)
        match record.fault:
            case Fault.THROTTLE:
                return _failure(429, {"Retry-After": str(math.ceil(rule.seconds))})
            case Fault.ERROR:
                return _failure(rule.status)
            case Fault.PRETEND:
                return web.json_response(
                    {"kind": "Status", "apiVersion": "v1", "status": "Success"}
                )
            case Fault.RESET:
                return _reset(request)
            case Fault.SILENCE:
                await asyncio.Event().wait()
        answer = self._answer(request, record, rule)
        if record.method == "GET":
            return await answer
        # A write that is on its way lands whether or not its sender waits for it.
        task = asyncio.create_task(answer)
        self._handlers.add(task)
        task.add_done_callback(self._handlers.discard)
        return await asyncio.shield(task)

    def _rule_for(self, record):
        for rule in self._rules:
            applies = rule.hits < rule.times and record.matches(rule.method, rule.path, rule.watch)
            if applies and self._random.random() < rule.rate:
                rule.hits += 1
                record.fault = rule.fault
                return rule
        return None

    async def _answer(self, request, record, rule):
        if record.fault is Fault.STALL:
            await asyncio.sleep(rule.seconds)
        with suppress(aiohttp.ClientError, ConnectionError):
            async with self._session.request(
                record.method,
                URL(self._plane.url + request.raw_path, encoded=True),
                headers=_end_to_end(request.headers),
                data=record.body or None,
            ) as upstream:
                record.status = upstream.status
                if record.fault is Fault.HOLD_REPLY:
                    await asyncio.sleep(rule.seconds)
                if record.fault is not Fault.LOSE_REPLY:
                    return await self._relay(request, record, upstream)
        return _reset(request)

    async def _relay(self, request, record, upstream):
        headers = _end_to_end(upstream.headers)
        if not record.is_watch:
            return web.Response(status=upstream.status, headers=headers, body=await upstream.read())
        watch = _Watch(record, request)
        self._watches.add(watch)
        try:
            response = web.StreamResponse(status=upstream.status, headers=headers)
            await response.prepare(request)
            async for chunk in upstream.content.iter_any():
                if watch.silent:
                    break
                await response.write(chunk)
            if watch.silent:
                upstream.close()
                await asyncio.Event().wait()
            return response
        finally:
            self._watches.discard(watch)


def _end_to_end(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP]


def _failure(code, headers=None):
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code}
    return web.json_response(status | {"message": "injected fault"}, status=code, headers=headers)


def _reset(request):
    """Sends a TCP reset. The response that it returns, for the handler, reaches nobody."""
    if transport := request.transport:
        with suppress(OSError, AttributeError):
            no_linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, no_linger
            )
        transport.abort()
    return web.Response(status=502)
