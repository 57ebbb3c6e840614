"""An API server in memory. Bound pods run and deleted ones stop, unless a `Kubelet` objects."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from datetime import timedelta
from itertools import count
from typing import Any, TypeVar
from uuid import UUID

import msgspec

from kubesched.framework import log
from kubesched.framework.api import ApiError, Event
from kubesched.framework.clock import Clock
from kubesched.objects import Kind, Node, Object, Pod
from kubesched.objects import patch as patches
from kubesched.simulate.pod_updates import refusal_of_spec

T = TypeVar("T", bound=Object)

Subscriber = Callable[[Any, Any], None]

# Above any version in a dump, so that what is written here counts as later.
_VERSION_DIGITS = 16
_FIRST_VERSION = 10 ** (_VERSION_DIGITS - 1)
# Pending pods are retried throughout any wait, so one of years would take too long.
MAX_WAIT_SECONDS = 7 * 24 * 3600


class MemoryApi:
    def __init__(self, loop: asyncio.AbstractEventLoop, clock: Clock) -> None:
        self._loop = loop
        self.clock = clock
        self._objects: dict[type[Object], dict[tuple[str, str], Any]] = {}
        self._subscribers: dict[type[Object], tuple[Subscriber, ...]] = {}
        self._classes: dict[Kind, list[type[Object]]] = {}
        self._versions = count(_FIRST_VERSION)
        self.earlier_writes = 0
        """Not 0 if what was restored is the end state of another simulation."""
        self._stopping: set[str] = set()
        self.timers: dict[object, float] = {}
        """The calls from `later` that are still to come, and when."""
        self.starting: Callable[[Pod], Pod] = lambda pod: pod
        """Gives a pod that is being bound the status with which it is stored."""
        self.stop: Callable[[Pod], None] = self.remove
        """Called when a pod's grace period ends."""
        self.event_listeners: list[Callable[[Event], None]] = []

    # For controllers, scenarios and tests. These writes are not validated.

    def objects(self, cls: type[T]) -> Collection[T]:
        return self._of(cls).values()

    def find(self, cls: type[T], name: str, namespace: str = "") -> T | None:
        return self._of(cls).get((namespace if cls.KIND.namespaced else "", name))

    def current(self, obj: T) -> T | None:
        """The latest version of this very object; None if it has gone or been replaced."""
        found: T | None = self._of(type(obj)).get(_key(obj))
        return found if found is not None and found.metadata.uid == obj.metadata.uid else None

    def subscribe(self, cls: type[Object], changed: Subscriber) -> None:
        """`changed(old, new)` is called inside each later write, once however often it is given."""
        self._of(cls)
        if changed not in self._subscribers[cls]:
            self._subscribers[cls] += (changed,)

    def index(
        self, cls: type[T], groups_of: Callable[[T], Collection[Hashable]]
    ) -> dict[Any, dict[str, T]]:
        """The objects of each group, by their keys. It is brought up to date before any subscriber
        hears of a write, and so makes each write dearer: ask for it only once it is needed."""
        index: defaultdict[Hashable, dict[str, T]] = defaultdict(dict)

        def changed(old: Any, new: Any) -> None:
            groups = groups_of(new) if new else ()
            for group in groups_of(old) if old else ():
                if group not in groups:
                    index[group].pop(old.key, None)
            for group in groups:
                index[group][new.key] = new

        for obj in self.objects(cls):
            changed(None, obj)
        self._subscribers[cls] = (changed, *self._subscribers[cls])
        return index

    def restore(self, obj: Object) -> None:
        """Take an object exactly as it is, as from a dump."""
        version = obj.metadata.resource_version
        if len(version) == _VERSION_DIGITS and version.isdecimal():
            self.earlier_writes = max(self.earlier_writes, int(version) - _FIRST_VERSION + 1)
            self._versions = count(_FIRST_VERSION + self.earlier_writes)
        self._of(type(obj))
        self._store(type(obj), _key(obj), obj)

    def add(self, obj: T) -> T:
        raw = obj.raw
        metadata = self.stamp(raw)
        metadata["uid"] = obj.uid or str(UUID(int=int(metadata["resourceVersion"])))
        return self.write(obj.from_dict(raw))

    def stamp(self, raw: dict[str, Any]) -> dict[str, Any]:
        """Give a new object its version and its time of creation. Returns its metadata."""
        metadata: dict[str, Any] = raw.setdefault("metadata", {})
        metadata["resourceVersion"] = str(next(self._versions))
        metadata["creationTimestamp"] = metadata.get("creationTimestamp") or self.clock.timestamp()
        return metadata

    def write(self, obj: T) -> T:
        """A plugin may read a kind through a class of its own, which must see the change too."""
        own, key = type(obj), _key(obj)
        self._of(own)
        for cls in self._classes[obj.KIND]:
            self._store(cls, key, obj if cls is own else cls.from_json(obj.to_json()))
        return obj

    def put(self, obj: T) -> T:
        return self.change(obj, {})

    def change(self, obj: T, fields: dict[str, Any]) -> T:
        metadata = fields.get("metadata", {}) | {"resourceVersion": str(next(self._versions))}
        return self.write(obj.patched(fields | {"metadata": metadata}))

    def remove(self, obj: Object) -> None:
        self._stopping.discard(obj.uid)
        for cls in self._classes.get(obj.KIND, ()):
            stored = self._objects[cls].get(_key(obj))
            if stored is not None and stored.uid == obj.uid:
                self._store(cls, _key(obj), None)

    def terminate(self, pod: Pod, disruption: str = "") -> None:
        """A running pod keeps its room for its whole grace period. See `mark_disrupted`."""
        current = self.current(pod)
        if current is None or pod.uid in self._stopping:
            return
        grace = current.spec.termination_grace_period_seconds
        if grace <= 0 or current.finished or not current.spec.node_name:
            if disruption and not current.finished:
                self.mark_disrupted(current, disruption)
            self.remove(current)
            return
        if grace > MAX_WAIT_SECONDS:
            log.warning("Cutting a pod's grace period to a week", pod=pod.key, seconds=grace)
            grace = MAX_WAIT_SECONDS
        self._stopping.add(pod.uid)
        self.later(grace, lambda: self.stop(pod))
        if not current.terminating:
            deadline = self.clock.wall().replace(microsecond=0) + timedelta(seconds=grace)
            stamps = {"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace}
            self.change(current, {"metadata": stamps} | _disrupted(disruption))

    def mark_disrupted(self, pod: Pod, reason: str) -> None:
        """Give a pod that is about to be deleted the condition that Jobs' failure rules read."""
        if (current := self.current(pod)) is not None:
            self.change(current, _disrupted(reason))

    def later(self, seconds: float, work: Callable[[], object]) -> Callable[[], None]:
        """The simulation does not end before this has run. Returns what calls it off."""

        def cancel() -> None:
            self.timers.pop(run, None)
            timer.cancel()

        def run() -> None:
            self.timers.pop(run, None)
            work()

        timer = self._loop.call_later(seconds, run)
        self.timers[run] = self._loop.time() + seconds
        return cancel

    # For the scheduler.

    async def bind(self, pod: Pod, node_name: str) -> None:
        current = self._current(pod)
        if assigned := current.spec.node_name:
            raise ApiError(409, f'pod {pod.name} is already assigned to node "{assigned}"')
        self.assign(current, node_name)

    def assign(self, pod: Pod, node_name: str) -> None:
        now = self.clock.wall().replace(microsecond=0)
        self.write(self.starting(pod._started_on(node_name, now, str(next(self._versions)))))

    async def binding_outcome(self, pod: Pod, node_name: str) -> bool:
        current = self.current(pod)
        return current is not None and current.spec.node_name == node_name

    async def get(self, kind: type[T], name: str, namespace: str = "") -> T:
        if (found := self.find(kind, name, namespace)) is None:
            raise ApiError(404, f'{kind.KIND.plural} "{name}" not found')
        return found

    async def create(self, obj: T) -> T:
        raw = obj.raw
        metadata = raw.setdefault("metadata", {})
        metadata |= {"uid": None, "creationTimestamp": None}
        if obj.KIND.namespaced:
            metadata["namespace"] = obj.namespace or "default"
        if not obj.name:
            if not metadata.get("generateName"):
                raise ApiError(422, f"a {obj.KIND.name} needs metadata.name or generateName")
            metadata["name"] = f"{metadata['generateName']}{next(self._versions) % 16**5:05x}"
        if obj.KIND != Node.KIND:
            raw["status"] = {"phase": "Pending"} if obj.KIND == Pod.KIND else None
        new = obj.from_dict(patches.without_nulls(raw))
        if self.find(type(new), new.name, new.namespace) is not None:
            raise ApiError(409, f'{new.KIND.plural} "{new.name}" already exists')
        return self.add(new)

    async def patch(self, obj: T, merge_patch: dict[str, Any]) -> T:
        current = self._current(obj)
        merged = patches.merge_patch(current.raw, merge_patch, strategic=False)
        return self._replace(current, merged)

    async def patch_status(self, target: T, status: dict[str, Any]) -> T:
        return self.change(self._current(target), {"status": status})

    async def update(self, changed: T, *, subresource: str = "") -> T:
        return self._replace(self._current(changed), changed.raw, subresource)

    def _replace(self, current: T, raw: dict[str, Any], subresource: str = "") -> T:
        """Write the status if that is the subresource, and otherwise everything else."""
        about = f'{current.KIND.plural} "{current.name}"'
        before = current.raw
        keeps_status, keeps_rest = (raw, before) if subresource else (before, raw)
        after = {key: value for key, value in keeps_rest.items() if key != "status"}
        if "status" in keeps_status:
            after["status"] = keeps_status["status"]
        version = raw.get("metadata", {}).get("resourceVersion")
        if version and version != current.metadata.resource_version:
            conflict = f"Operation cannot be fulfilled on {about}: the object has been modified"
            raise ApiError(409, conflict)
        try:
            changed = current.from_dict(after)
        except msgspec.ValidationError as error:
            raise ApiError(422, f"{about} is invalid: {error}") from error
        if _key(changed) != _key(current):
            raise ApiError(400, f"{about}: the name and the namespace cannot be changed")
        if current.KIND == Pod.KIND and (why := refusal_of_spec(before, after)):
            raise ApiError(422, f"{about} is invalid: {why}")
        if after == before:
            return current
        return self.change(changed, {"metadata": {"uid": current.uid}})

    async def delete(self, target: Object) -> None:
        current = self._current(target)
        if isinstance(current, Pod):
            self.terminate(current)
        else:
            self.remove(current)

    def record_event(self, event: Event) -> None:
        for listener in self.event_listeners:
            listener(event)

    def _current(self, target: T) -> T:
        current: T | None = self._of(type(target)).get(_key(target))
        if current is None:
            raise ApiError(404, f'{target.KIND.plural} "{target.name}" not found')
        if current.metadata.uid != target.metadata.uid:
            raise ApiError.replaced(target)
        return current

    def _of(self, cls: type[Object]) -> dict[tuple[str, str], Any]:
        if cls not in self._objects:
            self._objects[cls], self._subscribers[cls] = {}, ()
            self._classes.setdefault(cls.KIND, []).append(cls)
        return self._objects[cls]

    def _store(self, cls: type[Object], key: tuple[str, str], new: Object | None) -> None:
        objects = self._objects[cls]
        old = objects.get(key)
        if new is None:
            del objects[key]
        else:
            objects[key] = new
        for changed in self._subscribers[cls]:
            changed(old, new)


def _disrupted(reason: str) -> dict[str, Any]:
    condition = {"type": "DisruptionTarget", "status": "True", "reason": reason}
    return {"status": {"conditions": [condition]}} if reason else {}


def _key(obj: Object) -> tuple[str, str]:
    return obj.metadata.namespace if obj.KIND.namespaced else "", obj.metadata.name
