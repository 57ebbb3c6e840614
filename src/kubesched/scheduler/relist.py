"""Applies a fresh list of pods in slices, so that scheduling goes on beside a large one.

Between two slices, no room may appear that is not there. So pods that take room come first, and
deletions after them. Pending pods come last, so that none preempts for room that is free.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from kubesched.cluster import ClusterState
from kubesched.objects import Object, Pod
from kubesched.scheduler.host import Inbox

SLICE_STEPS = 250


class PodLists:
    """True while a list is under way. Reports of pods must then wait behind it."""

    def __init__(
        self, cluster: ClusterState, inbox: Inbox, apply: Callable[[Object, bool], None]
    ) -> None:
        self._pods = cluster.objects(Pod)
        self._inbox = inbox
        self._apply = apply
        self._work: deque[Iterator[None]] = deque()

    def __bool__(self) -> bool:
        return bool(self._work)

    def add_list(self, listed: Iterable[Pod], unreadable: Collection[str]) -> None:
        if not self._work:
            self._inbox.put(self._next_slice)
        self._work.append(self._steps(list(listed), set(unreadable)))

    def add_report(self, pod: Pod, deleted: bool) -> None:
        self._work.append(map(self._apply, [pod], [deleted]))

    def apply_slice(self) -> None:
        for _ in range(SLICE_STEPS):
            if self._work and not [*islice(self._work[0], 1)]:
                self._work.popleft()

    def _next_slice(self) -> None:
        self.apply_slice()
        if self._work:
            # By way of the loop, or the inbox would never be empty for a cycle to start.
            asyncio.get_running_loop().call_soon(self._inbox.put, self._next_slice)

    def _steps(self, listed: list[Pod], present: set[str]) -> Iterator[None]:
        changed, replacing, pending = list[Pod](), list[Pod](), list[Pod]()
        for pod in _consumed(listed):
            present.add(pod.key)
            known = self._pods.observed(pod.name, pod.namespace)
            if not is_news(pod, known):
                pass
            elif not pod.spec.node_name:
                pending.append(pod)
            elif known is None or not known.spec.node_name:
                self._apply(pod, False)
            else:
                (changed if known.uid == pod.uid else replacing).append(pod)
            yield
        # Each of these frees room that another of them may take.
        for pod in replacing:
            self._apply(pod, False)
        for pod in changed:
            yield self._apply(pod, False)
        for pod in _consumed(self._pods.copy()):
            yield None if pod.key in present else self._apply(pod, True)
        for pod in pending:
            yield self._apply(pod, False)


def _consumed(pods: list[Pod]) -> Iterator[Pod]:
    """Lets go of each in turn, since freeing all of them at the end would be a pause too."""
    pods.reverse()
    while pods:
        yield pods.pop()


def is_news(listed: Object, known: Object | None) -> bool:
    version = listed.metadata.resource_version
    return known is None or not version or known.metadata.resource_version != version
