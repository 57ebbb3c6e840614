"""Writes events in the background, folding repeats into series as client-go does.

The first occurrence creates the event and the second patches in a series. Later ones are only
counted, and written when the series has gone idle or has not been written for a long time. A
series is about one version of its object. So once a pod has changed or gone, its series cannot go
on, and ends without waiting to go idle.
"""

import asyncio
import socket
import time
import uuid
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import msgspec

from kubesched.apiclient.client import MERGE_PATCH, Backoff, Client, suppress_status
from kubesched.apiclient.resources import collection_path, object_path
from kubesched.framework import log
from kubesched.framework.api import ApiError, Event
from kubesched.objects import Kind, Object, Pod

EVENTS = Kind("events.k8s.io/v1", "Event", "events")

IDLE_SECONDS = 6 * 60.0
REFRESH_SECONDS = 30 * 60.0
SWEEP_SECONDS = 30.0
MAX_DELAY_SECONDS = 10.0
MAX_QUEUED = 10_000
MAX_REMEMBERED = 8_192
MAX_NOTE_BYTES = 1024
MAX_TRIES = 12
WRITERS = 8


class _ObjectReference(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    kind: str
    api_version: str
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Key(msgspec.Struct, frozen=True, rename="camel", gc=False):
    """The fields of an event that its repeats share."""

    type: str
    reason: str
    action: str
    reporting_controller: str
    regarding: _ObjectReference
    related: _ObjectReference | None


@dataclass(slots=True)
class _RepeatedEvent:
    key: _Key
    note: str
    first: float
    last: float
    queued_at: float = 0.0
    queued: bool = False
    name: str = ""
    count: int = 1
    written: int = 0


class EventRecorder:
    """`busy` says that more urgent writes are under way; events wait for them, up to a limit."""

    def __init__(
        self, client: Client, busy: Callable[[], bool], clock: Callable[[], float] = time.time
    ) -> None:
        self.find_pod: Callable[[str, str], Pod | None] | None = None
        """Looks a pod up by name and namespace, to tell whether its series can go on."""
        self._send = partial(client.request, background=True)
        self._busy = busy
        self._clock = clock
        self._host = socket.gethostname()
        self._recent: OrderedDict[_Key, _RepeatedEvent] = OrderedDict()
        self._queue: deque[_RepeatedEvent] = deque()
        self._writers: set[asyncio.Task[None]] = set()
        self._dropped = 0

    def record(self, event: Event) -> None:
        regarding = _reference(event.regarding)
        related = None if event.related is None else _reference(event.related)
        key = _Key(event.type, event.reason, event.action, event.controller, regarding, related)
        now = self._clock()
        series = self._recent.get(key)
        if series is None:
            series = _RepeatedEvent(key, _truncated(event.note), now, now)
            # A pod is bound once, so there is no repeat to wait for.
            if event.action != "Binding":
                self._recent[key] = series
            if len(self._recent) > MAX_REMEMBERED:
                self._enqueue(self._recent.popitem(last=False)[1])
        else:
            series.count += 1
            series.last = now
            self._recent.move_to_end(key)
        if series.count <= 2:
            self._enqueue(series)

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(SWEEP_SECONDS)
                self.sweep()
        finally:
            self._queue.clear()
            for writer in self._writers:
                writer.cancel()

    def sweep(self) -> None:
        now = self._clock()
        for series in list(self._recent.values()):
            over = now - series.last >= IDLE_SECONDS or self._is_outdated(series.key.regarding)
            if over:
                del self._recent[series.key]
            if over or now - series.queued_at >= REFRESH_SECONDS:
                self._enqueue(series)
        if self._dropped:
            log.warning("Dropped events; raise the rate limit to keep up", count=self._dropped)
            self._dropped = 0

    async def flush(self, seconds: float) -> None:
        if self._writers:
            await asyncio.wait(self._writers, timeout=seconds)

    def sizes(self) -> dict[str, int]:
        return {"queued_events": len(self._queue), "event_series": len(self._recent)}

    def _is_outdated(self, subject: _ObjectReference) -> bool:
        if self.find_pod is None or subject.kind != Pod.KIND.name:
            return False
        pod = self.find_pod(subject.name, subject.namespace)
        return pod is None or _reference(pod) != subject

    def _enqueue(self, series: _RepeatedEvent) -> None:
        if series.queued or series.written == series.count:
            return
        if len(self._queue) >= MAX_QUEUED:
            self._dropped += 1
            return
        series.queued, series.queued_at = True, self._clock()
        self._queue.append(series)
        if len(self._writers) < WRITERS:
            self._writers.add(asyncio.create_task(self._drain()))

    async def _drain(self) -> None:
        try:
            while self._queue:
                if self._should_wait():
                    await asyncio.sleep(0.1)
                    continue
                series = self._queue.popleft()
                count, backoff = series.count, Backoff(first=0.5, longest=10)
                try:
                    await backoff.retry(partial(self._write, series), MAX_TRIES)
                except ApiError as error:
                    log.warning("Cannot write an event", event=series.name, err=str(error))
                series.written, series.queued = count, False
                # Repeats during the write wait for a sweep, unless the series is new or has ended.
                if count == 1 or self._recent.get(series.key) is not series:
                    self._enqueue(series)
        finally:
            # A done-callback would run later, and an event recorded before it would get no writer.
            self._writers.discard(asyncio.current_task())

    def _should_wait(self) -> bool:
        waited = self._clock() - self._queue[0].queued_at
        return self._busy() and waited < MAX_DELAY_SECONDS and len(self._queue) < MAX_QUEUED * 0.75

    async def _write(self, series: _RepeatedEvent) -> None:
        key = series.key
        namespace = key.regarding.namespace or "default"
        if series.name and series.count > 1:
            path = object_path(EVENTS, series.name, namespace)
            with suppress_status(404):
                await self._send("PATCH", path, _progress(series), content_type=MERGE_PATCH)
                return
        name = series.name or f"{key.regarding.name}.{time.time_ns():x}"
        series.name = name if len(name) <= 253 else str(uuid.uuid4())
        event = msgspec.to_builtins(key) | {
            "apiVersion": EVENTS.api_version,
            "kind": EVENTS.name,
            "metadata": {"name": series.name},
            "eventTime": micro_time(series.first),
            "reportingInstance": f"{key.reporting_controller}-{self._host}"[:128],
            "note": series.note,
        }
        # An earlier try may have got through, and its answer have been lost.
        with suppress_status(409):
            await self._send("POST", collection_path(EVENTS, namespace), event | _progress(series))


def micro_time(timestamp: float) -> str:
    """The server insists on exactly six decimals."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def _reference(obj: Object) -> _ObjectReference:
    kind, meta = obj.KIND, obj.metadata
    return _ObjectReference(
        kind.name, kind.api_version, meta.name, meta.namespace, meta.uid, meta.resource_version
    )


def _progress(series: _RepeatedEvent) -> dict[str, object]:
    if series.count == 1:
        return {}
    return {"series": {"count": series.count, "lastObservedTime": micro_time(series.last)}}


def _truncated(note: str) -> str:
    data = note.encode(errors="replace")
    if len(data) > MAX_NOTE_BYTES:
        data = data[: MAX_NOTE_BYTES - 4] + b" ..."
    return data.decode(errors="ignore")
