"""What a node's state does to its pods: the node lifecycle and taint eviction controllers, and
the collection of pods whose node has gone."""

from collections.abc import Callable, Hashable
from functools import partial

from kubesched.framework import unchecked
from kubesched.manifests.kinds import values_at
from kubesched.objects import Node, Pod
from kubesched.objects.base import Time
from kubesched.objects.node import Taint
from kubesched.objects.podspec import Toleration
from kubesched.simulate.controllers.context import ControllerContext, read_as
from kubesched.simulate.kubelet import UNREACHABLE, PodProblem, is_unreachable, ready_status
from kubesched.simulate.memory import MAX_WAIT_SECONDS
from kubesched.simulate.readiness import belongs_to_its_node, is_active

_TAINT_BY_STATUS = {"Unknown": UNREACHABLE, "False": "node.kubernetes.io/not-ready"}


class _TimedToleration(Toleration, frozen=True):
    toleration_seconds: int | None = None


class _TimedTaint(Taint, frozen=True):
    time_added: Time | None = None


class NodeController:
    def __init__(self, context: ControllerContext) -> None:
        self._context, self._api = context, context.api
        self.removed: list[PodProblem] = []
        """The active pods that a taint evicted, or that went with their node."""
        self.added: list[str] = []
        """The names of the nodes that were made from a shape."""
        self.gone: dict[str, None] = {}
        """The names of the nodes that were deleted, or that failed."""
        self._cycling: dict[str, PodProblem] = {}
        """By UID, pods that a cluster would evict and put back on a tainted node for ever."""
        self._unreachable_in_dump: set[str] = set()
        """The UIDs of dumped pods whose node could not be reached even then."""
        self._taints: dict[str, list[_TimedTaint]] = {}
        """The NoExecute taints of the nodes that have any."""
        self._cancels: dict[str, Callable[[], object]] = {}
        """By the UID of a pod that is to be evicted."""
        self._returning: set[Hashable] = set()
        """Owners that have lost a pod to a taint which was there before the pod."""
        for node in self._api.objects(Node):
            if is_unreachable(node) or _no_execute(node):
                context.soon(self._sync_node, node.name, context.is_dumped(node))
            if is_unreachable(node) and context.is_dumped(node):
                pods = filter(context.is_dumped, context.kubelet.pods_on(node.name))
                self._unreachable_in_dump.update(pod.uid for pod in pods)
        for pod in self._api.objects(Pod):
            if pod.spec.node_name and not context.is_dumped(pod):
                context.soon(context.kubelet.start_pinned, pod)
        self._api.subscribe(Node, self._node_changed)
        self._api.subscribe(Pod, self._pod_changed)

    def unready(self) -> list[PodProblem]:
        """Pods with a node that will never be ready, though the input did not have them so.

        A DaemonSet's pod serves only its node, so nobody misses it on an unreachable one.
        """
        kubelet = self._context.kubelet
        return [
            PodProblem(pod, reason)
            for pod, reason in (self._cycling | kubelet.held).values()
            if pod.uid not in self._unreachable_in_dump and is_active(self._api.current(pod))
            if not (belongs_to_its_node(pod) and pod.spec.node_name in kubelet.unreachable)
        ]

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node is not None
        if old and new and ready_status(old) != ready_status(new):
            self._context.soon(self._taint_by_condition, node.name)
        if new is None or is_unreachable(old) or is_unreachable(new) or _no_execute(old, new):
            self._context.soon(self._sync_node, node.name, False)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        needs_node = new is not None and not new.spec.node_name
        if needs_node or (old and not (self._taints or self._cancels or self._cycling)):
            return
        if new is not None and is_active(new):
            if old is None:
                self._context.soon(self._context.kubelet.start_pinned, new)
            if new.spec.node_name in self._taints:
                self._context.soon(self._sync_pod, new, old is None or not old.spec.node_name)
        elif old is not None:
            self._cancel(old)

    def _taint_by_condition(self, name: str) -> None:
        if (node := self._api.find(Node, name)) is None:
            return
        given = values_at(node.raw, "spec.taints")
        taints = [each for each in given if each.get("key") not in _TAINT_BY_STATUS.values()]
        if key := _TAINT_BY_STATUS.get(ready_status(node)):
            taints += ({"key": key, "effect": effect} for effect in ("NoSchedule", "NoExecute"))
        self._api.change(node, {"spec": {"taints": taints}})

    def _sync_node(self, name: str, dumped: bool) -> None:
        kubelet, node = self._context.kubelet, self._api.find(Node, name)
        self._taints.pop(name, None)
        if node is None:
            self.gone[name] = None
            for pod in kubelet.pods_on(name):
                if is_active(pod):
                    self.removed.append(PodProblem(pod, "its node is gone"))
                    self._api.mark_disrupted(pod, "DeletionByPodGC")
                self._api.remove(pod)
            return
        if _no_execute(node):
            taints = read_as(list[_TimedTaint], node.raw["spec"]["taints"], node)
            self._taints[name] = [each for each in taints if each.effect == "NoExecute"]
        kubelet.sync_node(name)
        for pod in kubelet.pods_on(name):
            self._sync_pod(pod, False, dumped and self._context.is_dumped(pod))

    def _sync_pod(self, given: Pod, arrived: bool, dumped: bool = False) -> None:
        """A pod's eviction, once planned, is only ever called off, and never moved."""
        pod = self._api.current(given)
        if pod is None or not is_active(pod):
            return
        if (deadline := _deadline(pod, self._taints.get(pod.spec.node_name, []))) is None:
            self._cancel(pod)
            return
        seconds, taint = deadline
        if seconds > 0 and (pod.uid in self._cancels or pod.uid in self._cycling):
            return
        returned = arrived and (pod.namespace, pod.controller) in self._returning
        if returned or pod.uid in self._cycling:
            reason = f"the taint {taint} evicts it, and its successors are put back under it"
            self._cycling[pod.uid] = PodProblem(pod, reason)
            return
        if dumped and taint.time_added:
            since = max(taint.time_added, pod.status.start_time or taint.time_added)
            seconds -= max(0, (self._api.clock.wall() - since).total_seconds())
        evict = partial(self._evict, pod, taint, arrived)
        if seconds > MAX_WAIT_SECONDS:
            detail = "A taint evicts pods after more than a week, which is not played."
            fix = "Shorten tolerationSeconds, or remove it if the pods are meant to stay."
            unchecked.add("unfinished", detail, fix, [f"Pod {pod.key}"], kind="Pod")
        elif seconds <= 0:
            evict()
        else:
            self._cancels[pod.uid] = self._api.later(seconds, evict)

    def _evict(self, pod: Pod, taint: Taint, arrived: bool) -> None:
        if arrived and pod.controller:
            self._returning.add((pod.namespace, pod.controller))
        self.removed.append(PodProblem(pod, f"it does not tolerate the taint {taint}"))
        self._api.terminate(pod, "DeletionByTaintManager")

    def _cancel(self, pod: Pod) -> None:
        self._cycling.pop(pod.uid, None)
        if cancel := self._cancels.pop(pod.uid, None):
            cancel()


def _no_execute(*nodes: Node | None) -> bool:
    return any(each.effect == "NoExecute" for node in nodes if node for each in node.spec.taints)


def _deadline(pod: Pod, taints: list[_TimedTaint]) -> tuple[float, _TimedTaint] | None:
    """How long the pod may stay. For each taint, only the first toleration that matches counts."""
    given = values_at(pod.raw, "spec.tolerations") if taints else ()
    tolerations = read_as(list[_TimedToleration], given, pod) if given else ()
    deadlines = []
    for taint in taints:
        seconds = next((t.toleration_seconds for t in tolerations if t.tolerates(taint)), 0)
        if seconds is not None:
            deadlines.append((seconds, taint))
    return min(deadlines, key=lambda each: each[0], default=None)
