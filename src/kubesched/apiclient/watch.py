"""Keeps a sink up to date with the server, through broken connections and restarts.

Each kind is listed, then watched from the list's version. A watch that ends is resumed; one
that cannot be resumed starts over with a list, and the sink works out what was missed.
"""

import asyncio
import math
import random
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Protocol

import msgspec

from kubesched.apiclient import resources
from kubesched.apiclient.client import Backoff, Client, FailureStatus
from kubesched.apiclient.resources import UNREADABLE, Forbidden, NotServed, decode_with_repair
from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.manifests.typos import warn_of_unknown_fields
from kubesched.objects import Node, Object, Pod

WATCH_SECONDS = 300
# TCP's keepalives find a peer that is gone, but not a proxy that has stopped forwarding. So a
# silent watch is resumed on a new connection: when the server's bookmark, which comes each minute,
# is overdue, and sooner for the kinds that every decision rests on.
SILENCE_SECONDS = 75.0
POD_AND_NODE_SILENCE_SECONDS = 30.0
_HEALTHY_SECONDS = 10.0
NOT_SERVED_RETRY_SECONDS = 15.0


class CannotSync(Exception):
    """Listing a kind has kept failing for longer than the caller allows."""


class Sink(Protocol):
    def notify(self, obj: Object, deleted: bool = False) -> None: ...

    def replace(
        self, cls: type[Object], objects: Sequence[Object], unreadable: Collection[str] = (), /
    ) -> None:
        """`unreadable` are the keys of objects that could not be decoded. They do not change."""


class _WatchEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_decode_events = msgspec.json.Decoder(_WatchEvent).decode_lines


class Watch:
    """One kind."""

    def __init__(self, client: Client, cls: type[Object], sink: Sink) -> None:
        self.cls = cls
        self.name = f"{cls.KIND.plural}.{cls.KIND.group}".rstrip(".")
        """As RBAC and kubectl write it."""
        self.current_as_of = -math.inf
        """The sink has been given all that was written before this `time.monotonic()`."""
        self.forbidden = False
        self.failing: tuple[float, ApiError] | None = None
        """When the current run of failures began, and the latest error."""
        self._kind = cls.KIND
        self._unknown_fields: set[tuple[str, str]] = set()
        self._client = client
        self._sink = sink
        self._selector = resources.UNFINISHED_PODS if cls is Pod else ""
        self._version = ""
        self._partial_line = b""
        self._listed_at = -math.inf
        self._served = True
        self._answered = False

    async def run(self) -> None:
        self._version = ""
        backoff = Backoff()
        while True:
            started = time.monotonic()
            try:
                if not self._version:
                    await self._list()
                await self._watch()
            except NotServed:
                self._mark_not_served(started)
                await asyncio.sleep(NOT_SERVED_RETRY_SECONDS)
                continue
            except ApiError as error:
                self._note_failure(error)
            if time.monotonic() - started > _HEALTHY_SECONDS:
                backoff = Backoff()
            else:
                await backoff.sleep()

    async def _list(self) -> None:
        started = time.monotonic()
        objects: list[Object] = []

        def add(obj: Object) -> None:
            objects.append(obj)
            warn_of_unknown_fields(obj, self._unknown_fields)

        self._kind = await resources.newest_served(self._client, self.cls.KIND)
        version, unreadable = await resources.list_objects(
            self._client, self.cls, self._kind, add, "", self._selector
        )
        self._sink.replace(self.cls, objects, unreadable)
        self._version, self._listed_at, self._served = version, started, True
        log.info("Listed", v=2, kind=self.cls.KIND.name, count=len(objects))

    async def _watch(self) -> None:
        path = resources.with_query(
            resources.collection_path(self._kind),
            watch="true",
            resourceVersion=self._version,
            allowWatchBookmarks="true",
            timeoutSeconds=random.randint(WATCH_SECONDS, 2 * WATCH_SECONDS),
            fieldSelector=self._selector,
        )
        self._partial_line, self._answered = b"", False
        silence = POD_AND_NODE_SILENCE_SECONDS if self.cls in (Pod, Node) else SILENCE_SECONDS
        try:
            await self._client.request("GET", path, seconds=silence, stream=self._receive)
        except ApiError as error:
            if self._answered and isinstance(error.__cause__, TimeoutError):
                return
            if error.code == 404 and self._kind.older_versions:
                raise ApiError(410, "the kind may have moved to another version") from None
            raise await resources.classified(self._client, self._kind, error) from None

    def _receive(self, piece: bytes) -> None:
        # The list counts only once the watch answers, so a role that may not watch fails at once.
        self.current_as_of, self.forbidden, self.failing = self._listed_at, False, None
        self._answered = True
        lines, _, self._partial_line = (self._partial_line + piece).rpartition(b"\n")
        try:
            for event in decode_with_repair(_decode_events, lines):
                if event.type == "ERROR":
                    status = msgspec.json.decode(event.object, type=FailureStatus)
                    # The server will not go on from our version, whatever its reason.
                    self._version = ""
                    raise ApiError(status.code, status.message)
                self._version = self._apply(event) or self._version
        except UNREADABLE as error:
            self._version = ""
            raise ApiError(502, f"the watch sent something that is no event: {error}") from None

    def _apply(self, event: _WatchEvent) -> str:
        data = bytes(event.object)
        ids = resources.identify(data)
        if event.type != "BOOKMARK":
            deleted = event.type == "DELETED"
            obj = resources.decode_object(self.cls, data, ids)
            if obj is None and deleted:
                metadata = {"name": ids.name, "namespace": ids.namespace, "uid": ids.uid}
                obj = self.cls.from_dict({"metadata": metadata})
            if obj is not None:
                self._sink.notify(obj, deleted=deleted)
                # Most events are changes to pods, whose spec gains no such field later.
                if event.type == "ADDED" or (not deleted and type(obj) is not Pod):
                    warn_of_unknown_fields(obj, self._unknown_fields)
        return ids.resource_version

    def _mark_not_served(self, as_of: float) -> None:
        if self._served:
            # A kind that is still changing versions is off in most clusters.
            say = log.info if self.cls.KIND.older_versions else log.warning
            message = "The server does not serve this kind; going on without it until it appears"
            say(message, kind=self.cls.KIND.name, apiVersion=self.cls.KIND.api_version)
            self._sink.replace(self.cls, [])
        self._version, self._served, self.current_as_of = "", False, as_of

    def _note_failure(self, error: ApiError) -> None:
        self.failing = self.failing[0] if self.failing else time.monotonic(), error
        self.forbidden |= isinstance(error, Forbidden)
        # 504 is also the answer to a version from the future, as after etcd was restored.
        if error.code in (410, 504):
            self._version = ""
        if error.code == 410:
            log.info("The watch expired; listing again", kind=self.cls.KIND.name)
        else:
            log.warning("Failed to watch; will try again", kind=self.cls.KIND.name, err=str(error))


class Watches:
    """All kinds. Tasks run in `group`, so that a fault in one of them ends the process."""

    def __init__(
        self, client: Client, kinds: Iterable[type[Object]], sink: Sink, group: asyncio.TaskGroup
    ) -> None:
        self._group = group
        watches = [Watch(client, cls, sink) for cls in kinds]
        self._tasks = {watch: group.create_task(watch.run()) for watch in watches}

    async def first_sync(self, give_up_after: float = math.inf) -> list[str]:
        """Wait until each kind is either current or forbidden, and name the forbidden."""
        await self._wait(lambda w: w.current_as_of == -math.inf and not w.forbidden, give_up_after)
        return [watch.name for watch in self._tasks if watch.forbidden]

    async def catch_up(self, since: float, give_up_after: float = math.inf) -> None:
        """Return once the sink has all that was written before `since`.

        A watch cannot tell how far behind it is, so this takes a new list.
        """
        for watch, task in self._tasks.items():
            if watch.current_as_of < since:
                task.cancel()
                watch.failing = None
                self._tasks[watch] = self._group.create_task(watch.run())
        await self._wait(lambda watch: watch.current_as_of < since, give_up_after)

    async def _wait(self, is_late: Callable[[Watch], bool], seconds: float) -> None:
        while late := list(filter(is_late, self._tasks)):
            for watch in late:
                if watch.failing and time.monotonic() - watch.failing[0] > seconds:
                    name, error = watch.name, watch.failing[1]
                    raise CannotSync(f"{name} could not be listed for {seconds:g} s: {error}")
            await asyncio.sleep(0.01)
