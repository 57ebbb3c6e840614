"""`handle.api`: a plugin's way to the live or simulated server, and the pods that it deletes."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from kubesched.framework.api import Api, DryApi, O
from kubesched.framework.services import Services
from kubesched.objects import Object, Pod

T = TypeVar("T")


@dataclass
class Deletions:
    """The pods that PostFilter deletes for one pod, itself or in the tasks that it starts."""

    preemptor: Pod
    victims: dict[str, Pod]
    """By UID."""
    ended: bool = False
    """Whether PostFilter has returned, so that the metrics have counted the victims so far."""


_deletions: ContextVar[Deletions | None] = ContextVar("deletions", default=None)


@contextmanager
def deleting_for(preemptor: Pod, victims: Iterable[Pod] = ()) -> Iterator[Deletions]:
    deletions = Deletions(preemptor, {victim.uid: victim for victim in victims})
    token = _deletions.set(deletions)
    try:
        yield deletions
    finally:
        deletions.ended = True
        _deletions.reset(token)


class PluginApi:
    """Every method raises `ApiError` on failure. What a write changes comes back by the watch.

    In a transaction a write seems to succeed, and is sent only if the transaction is kept.
    """

    def __init__(self, services: Services) -> None:
        self._services = services
        self._api = services.api
        self._dry = DryApi(services.cluster)
        self._transactions = services.cluster.transactions
        self._in_order = asyncio.Lock()

    async def get(self, kind: type[O], name: str, namespace: str = "") -> O:
        """Read from the server, not from the cache."""
        return await self._api.get(kind, name, namespace)

    async def bind(self, pod: Pod, node_name: str) -> None:
        await self._write(lambda api: api.bind(pod, node_name))

    async def create(self, obj: O) -> O:
        return await self._write(lambda api: api.create(obj))

    async def patch(self, obj: O, merge_patch: dict[str, Any]) -> O:
        """A JSON merge patch, if the object still has its UID."""
        return await self._write(lambda api: api.patch(obj, merge_patch))

    async def patch_status(self, target: O, status: dict[str, Any]) -> O:
        """Merge fields into the status (conditions by type), if the object still has its UID."""
        return await self._write(lambda api: api.patch_status(target, status))

    async def update(self, changed: O, *, subresource: str = "") -> O:
        """Replace an object. Fails with 409 if its resourceVersion is out of date."""
        if isinstance(changed, Pod) and self._has_assumed_node(changed):
            changed = changed.patched({"spec": {"nodeName": None}})
        return await self._write(lambda api: api.update(changed, subresource=subresource))

    async def delete(self, target: Object) -> None:
        """With the default grace period. Deleting a pod that has a node counts as evicting it."""
        deletions = _deletions.get()
        await self._delete(target, None if deletions is None else deletions.preemptor)

    async def _delete(self, target: Object, preemptor: Pod | None) -> None:
        victim = self._services.cluster.placed(target) if target.KIND == Pod.KIND else None  # type: ignore[arg-type]
        deletions, counted = _deletions.get(), False
        if victim is not None and deletions is not None:
            counted = not deletions.ended or victim.uid in deletions.victims
            deletions.victims[victim.uid] = victim

        async def delete(api: Api) -> None:
            await api.delete(target)
            if victim is not None and api is self._api:
                self._services.evicted(victim, preemptor, counted=counted)

        await self._write(delete)

    def _has_assumed_node(self, pod: Pod) -> bool:
        """From Reserve on, a plugin's pod names its node. The server takes that only in a bind."""
        cluster = self._services.cluster
        known, placed = cluster.current(pod), cluster.placed(pod)
        if known is None or placed is None or known.spec.node_name:
            return False
        return placed.spec.node_name == pod.spec.node_name

    def _write(self, request: Callable[[Api], Awaitable[T]]) -> Awaitable[T]:
        if self._transactions.current is None:
            return request(self._api)
        self._transactions.on_keep(lambda: self._services.spawn(self._send_late(request)))
        return request(self._dry)

    async def _send_late(self, request: Callable[[Api], Awaitable[object]]) -> None:
        async with self._in_order:
            await request(self._api)
