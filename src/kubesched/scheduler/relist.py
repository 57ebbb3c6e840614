"""Turns a fresh list of objects into the changes that no watch reported.

A fresh list of pods is applied in slices, so that scheduling goes on beside a large one. Between
two slices, no room may appear that is not there. So pods that take room come first, and deletions
after them. Pending pods come last, so that none preempts for room that is free.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from kubesched.objects import Object, Pod
from kubesched.scheduler.context import Context

SLICE_STEPS = 250


class Relister:
    def __init__(self, context: Context, apply: Callable[..., None]) -> None:
        self._cluster, self._inbox, self._apply = context.cluster, context.inbox, apply
        self.steps: deque[Iterator[None]] = deque()
        """Those that are left of lists of pods, and of the reports that wait behind them."""

    def replace_pods(self, listed: Iterable[Pod], unreadable: Collection[str]) -> None:
        if not self.steps:
            # Queued twice, to go behind the lists of other kinds that have come by then.
            # Each of their objects would wake the gated pods.
            self._inbox.put(self._inbox.put, self._next_slice)
        self.steps.append(self._steps_of(list(listed), set(unreadable)))

    def apply_slice(self) -> None:
        for _ in range(SLICE_STEPS):
            if self.steps and not [*islice(self.steps[0], 1)]:
                self.steps.popleft()

    def _next_slice(self) -> None:
        self.apply_slice()
        if self.steps:
            # By way of the loop, or the inbox would never be empty for a cycle to start.
            asyncio.get_running_loop().call_soon(self._inbox.put, self._next_slice)

    def _steps_of(self, listed: list[Pod], present: set[str]) -> Iterator[None]:
        pods = self._cluster.objects(Pod)
        changed, replacing, pending = list[Pod](), list[Pod](), list[Pod]()
        for pod in _consumed(listed):
            present.add(pod.key)
            known = pods.observed(pod.name, pod.namespace)
            if not _is_news(pod, known):
                pass
            elif not pod.spec.node_name:
                pending.append(pod)
            elif known is None or not known.spec.node_name:
                self._apply(pod)
            else:
                (changed if known.uid == pod.uid else replacing).append(pod)
            yield
        # Each of these frees room that another of them may take.
        for pod in replacing:
            self._apply(pod)
        yield from map(self._apply, changed)
        for pod in _consumed(pods.copy()):
            if pod.key not in present:
                self._apply(pod, True)
            yield
        yield from map(self._apply, pending)

    def replace(
        self, kind: type[Object], listed: Iterable[Object], unreadable: Collection[str]
    ) -> None:
        """A list of any other kind: what is not in it was deleted while nobody was watching."""
        by_key = {each.key: each for each in listed}
        store = self._cluster.objects(kind)
        for gone in self._cluster.missing_from(kind, by_key.values(), unreadable):
            self._apply(gone, True)
        for each in by_key.values():
            if _is_news(each, store.observed(each.name, each.namespace)):
                self._apply(each)


def _consumed(pods: list[Pod]) -> Iterator[Pod]:
    """Lets go of each in turn, since freeing all of them at the end would be a pause too."""
    pods.reverse()
    while pods:
        yield pods.pop()


def _is_news(listed: Object, known: Object | None) -> bool:
    version = listed.metadata.resource_version
    return known is None or not version or known.metadata.resource_version != version
