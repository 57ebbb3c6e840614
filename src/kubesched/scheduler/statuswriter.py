"""Writes the PodScheduled condition and the nominated node, in the background."""

import asyncio
from collections import OrderedDict
from typing import Any, NamedTuple

from kubesched.framework import log
from kubesched.framework.api import ApiError
from kubesched.framework.services import Services
from kubesched.objects import Pod

_MAX_WRITERS = 8


class _ScheduledCondition(NamedTuple):
    reason: str
    message: str
    generation: int


class _SchedulingStatus(NamedTuple):
    """What a pod's status says."""

    condition: _ScheduledCondition | None
    nominated_node: str


class StatusWriter:
    """A few writes at a time. Those of one pod stay in order, and the latest one wins."""

    def __init__(self, services: Services) -> None:
        self._cluster, self._api, self._clock = services.cluster, services.api, services.clock
        self._observes_generation = services.features.conditions_observe_generation
        # A plain dict would step over every entry that has been taken from its front.
        self._waiting: OrderedDict[str, Pod] = OrderedDict()
        self._conditions: dict[str, _ScheduledCondition] = {}
        # The watch may lag behind a write, so this is what to compare with once there is one.
        self._written: dict[str, _SchedulingStatus] = {}
        self._under_way: dict[str, asyncio.Task[None]] = {}

    def __len__(self) -> int:
        return len(self._waiting) + len(self._conditions) + len(self._written)

    def report_failure(self, pod: Pod, reason: str, message: str) -> None:
        generation = pod.metadata.generation if self._observes_generation else 0
        self._conditions[pod.uid] = _ScheduledCondition(reason, message, generation)
        self.sync(pod)

    def sync(self, pod: Pod) -> None:
        """Bring the pod's status in line with its last failure and its nomination.

        A pod that is assumed on a node is nominated for that.
        """
        self._waiting[pod.uid] = pod
        self._start_writes()

    def drop(self, pod: Pod) -> None:
        """The pod has a node now, so what was still to be written is out of date."""
        self._waiting.pop(pod.metadata.uid, None)

    def forget(self, pod: Pod) -> None:
        for by_uid in (self._waiting, self._conditions, self._written):
            by_uid.pop(pod.metadata.uid, None)

    def under_way(self, pod: Pod) -> asyncio.Task[None] | None:
        """A write that must end before the pod is bound, or it would mark a bound pod."""
        return self._under_way.get(pod.metadata.uid)

    async def drain(self) -> None:
        while self._under_way:
            await asyncio.wait(list(self._under_way.values()))

    def cancel(self) -> None:
        self._waiting.clear()
        for task in self._under_way.values():
            task.cancel()

    def _start_writes(self) -> None:
        while len(self._under_way) < _MAX_WRITERS:
            uid = next((uid for uid in self._waiting if uid not in self._under_way), None)
            if uid is None:
                return
            pod = self._cluster.current(self._waiting.pop(uid))
            if pod is None or pod.spec.node_name:
                continue
            before = self._written.get(uid) or _status_of(pod)
            if (assumed := self._cluster.placed(pod)) is not None:
                wanted = before._replace(nominated_node=assumed.spec.node_name)
            else:
                condition = self._conditions.get(uid, before.condition)
                wanted = _SchedulingStatus(condition, self._cluster.nominated_node(pod))
            if wanted != before:
                self._written[uid] = wanted
                # Its end starts the next writes, which must not go by the state of a transaction.
                write = self._patch(pod, before, wanted)
                self._under_way[uid] = self._cluster.transactions.start_excluded(write)

    async def _patch(self, pod: Pod, before: _SchedulingStatus, wanted: _SchedulingStatus) -> None:
        patch: dict[str, Any] = {}
        if wanted.condition is not None and wanted.condition != before.condition:
            condition = {
                "type": "PodScheduled",
                "status": "False",
                "reason": wanted.condition.reason,
                "message": wanted.condition.message,
                "observedGeneration": wanted.condition.generation or None,
            }
            if before.condition is None:
                condition["lastTransitionTime"] = self._clock.timestamp()
            patch["conditions"] = [condition]
        if wanted.nominated_node != before.nominated_node:
            patch["nominatedNodeName"] = wanted.nominated_node or None
        try:
            await self._api.patch_status(pod, patch)
        except ApiError as error:
            self._written.pop(pod.uid, None)
            if self._cluster.current(pod) is not None and error.code != 404:
                log.error("Could not update the pod's status", pod=pod.key, err=str(error))
        finally:
            del self._under_way[pod.uid]
            self._start_writes()


def _status_of(pod: Pod) -> _SchedulingStatus:
    found, condition = pod.condition("PodScheduled"), None
    if found is not None and found.status == "False":
        condition = _ScheduledCondition(found.reason, found.message, found.observed_generation)
    return _SchedulingStatus(condition, pod.status.nominated_node_name)
