"""The order in which a ReplicaSet gives up its pods, kept between the steps of a rollout."""

import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from copy import copy
from datetime import datetime
from functools import cached_property
from itertools import count

from kubesched.manifests.kinds import Json, json_of, values_at
from kubesched.objects import Pod
from kubesched.simulate.readiness import is_active, is_ready, phase_of, ready_since

_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
_COST = re.compile(r"-[0-9]{1,10}|[1-9][0-9]{0,9}")
_PHASES = {"Unknown": 1, "Running": 2}


class _RankedPod:
    """One version of a pod. The lesser of two is deleted first, if all else is equal."""

    def __init__(self, pod: Pod, arrival: int) -> None:
        self.pod, self.arrival = pod, arrival
        ready, phase = is_ready(pod), _PHASES.get(phase_of(pod), 0)
        self.ready_at = ready_since(pod) if ready else None
        self.created_at = pod.metadata.creation_timestamp
        self.standing = bool(pod.spec.node_name), phase, ready, _deletion_cost(pod)
        self.ready_rank = self.age_rank = 0

    def rank_times(self, now: float) -> float:
        """Returns when a rank next changes."""
        self.ready_rank, ready_until = _logarithmic_rank(self.ready_at, now)
        self.age_rank, age_until = _logarithmic_rank(self.created_at, now)
        return min(ready_until, age_until)

    @cached_property
    def restarts(self) -> tuple[int, int]:
        """The most of any container, and of any sidecar."""
        pod = self.pod
        if not (pod.status.container_statuses or pod.status.init_container_statuses):
            return 0, 0
        status = json_of(pod)["status"]
        names = {each.name for each in pod.spec.init_containers if each.always_restarts}
        sidecars = [e for e in status.get("initContainerStatuses", ()) if e.get("name") in names]
        return _most_restarts(status.get("containerStatuses", [])), _most_restarts(sidecars)

    def __lt__(self, other: "_RankedPod") -> bool:
        """Times that differ and have the same rank leave it to the UIDs."""
        if self.ready_rank != other.ready_rank or self.ready_at != other.ready_at:
            return (self.ready_rank, self.pod.uid) < (other.ready_rank, other.pod.uid)
        if self.restarts != other.restarts:
            return self.restarts > other.restarts
        if self.age_rank != other.age_rank or self.created_at != other.created_at:
            return (self.age_rank, self.pod.uid) < (other.age_rank, other.pod.uid)
        return self.arrival > other.arrival


class DeletionOrder:
    """First a pod with no node, then by phase, readiness and deletion cost, then one on a node
    with more related pods, and then by `_RankedPod`. A pod is sorted again only when its own
    place changes, so a step of a rollout does not cost as much as the whole set."""

    def __init__(self, own: Iterable[Pod], related: Iterable[Pod]) -> None:
        """`related` are the pods of all ReplicaSets that have this one's owner."""
        self._arrivals = count()
        self._candidates: dict[str, _RankedPod] = {}
        self._on_node: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._related = Counter(pod.spec.node_name for pod in related if is_active(pod))
        self._stale: dict[str, None] = {}
        self._stale_nodes: dict[str, None] = {}
        self._heap: list[tuple[object, int, _RankedPod]] = []
        self._rank_changes: list[tuple[float, str]] = []
        for pod in own:
            self.own_changed(None, pod)

    def own_changed(self, old: Pod | None, new: Pod | None) -> None:
        before = self._candidates.pop(old.uid, None) if old else None
        if before is not None:
            del self._on_node[before.pod.spec.node_name][before.pod.uid]
        if new is not None and is_active(new):
            arrival = before.arrival if before else next(self._arrivals)
            self._candidates[new.uid] = _RankedPod(new, arrival)
            self._on_node[new.spec.node_name][new.uid] = self._stale[new.uid] = None

    def related_changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod, change in ((old, -1), (new, 1)):
            if pod is not None and pod.spec.node_name and is_active(pod):
                self._related[pod.spec.node_name] += change
                self._stale_nodes[pod.spec.node_name] = None

    def take(self, number: int, now: datetime) -> list[Pod]:
        """All are ranked before any goes, so a scale-down may empty the fullest node."""
        self._sort_stale(now.timestamp())
        taken: list[Pod] = []
        while len(taken) < number:
            _, crowding, candidate = heapq.heappop(self._heap)
            pod = candidate.pod
            if self._candidates.get(pod.uid) is candidate and crowding == self._crowding(pod):
                self.own_changed(pod, None)
                taken.append(pod)
        return taken

    def _crowding(self, pod: Pod) -> int:
        """Negative, so that the fullest node comes first."""
        return -self._related[pod.spec.node_name] if pod.spec.node_name else 0

    def _sort_stale(self, now: float) -> None:
        """Old entries stay in the heap, and are passed over when they come up."""
        stale, self._stale = self._stale, {}
        while self._rank_changes and self._rank_changes[0][0] <= now:
            stale[heapq.heappop(self._rank_changes)[1]] = None
        for uid in stale:
            if before := self._candidates.get(uid):
                candidate = self._candidates[uid] = copy(before)
                heapq.heappush(self._rank_changes, (candidate.rank_times(now), uid))
        while self._stale_nodes:
            stale |= self._on_node.get(self._stale_nodes.popitem()[0], {})
        if len(self._heap) > 4 * len(self._candidates):
            stale, self._heap = dict.fromkeys(self._candidates), []
        for each in filter(None, map(self._candidates.get, stale)):
            heapq.heappush(self._heap, (each.standing, self._crowding(each.pod), each))


def _most_restarts(statuses: list[Json]) -> int:
    return max((n for n in values_at(statuses, "restartCount") if isinstance(n, int)), default=0)


def _logarithmic_rank(time: datetime | None, now: float) -> tuple[int, float]:
    """The binary logarithm of an age in nanoseconds, and the time at which it next grows."""
    if time is None:
        return -2, math.inf
    if (since := time.timestamp()) >= now:
        return -1, math.nextafter(since, math.inf)
    rank = int(math.log2((now - since) * 1e9))
    return rank, since + 2 ** (rank + 1) / 1e9


def _deletion_cost(pod: Pod) -> int:
    text = pod.annotations.get(_DELETION_COST, "")
    return int(text) if _COST.fullmatch(text) and -(2**31) <= int(text) < 2**31 else 0
