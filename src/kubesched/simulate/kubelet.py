"""The kubelets of a simulation: which pods start, and which never finish terminating."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from kubesched.objects import Node, Pod
from kubesched.simulate.memory import MemoryApi
from kubesched.simulate.readiness import is_active, is_ready

UNREACHABLE = "node.kubernetes.io/unreachable"
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_JOB_FINALIZER = "batch.kubernetes.io/job-tracking"


class PodProblem(NamedTuple):
    pod: Pod
    reason: str

    def to_json(self) -> dict[str, str]:
        return {"pod": self.pod.key, "node": self.pod.spec.node_name, "reason": self.reason}

    def __str__(self) -> str:
        return f"{self.pod.key} on {self.pod.spec.node_name}: {self.reason}"


def ready_status(node: Node | None) -> str:
    """`True`, `False` or `Unknown`; empty if the node does not say."""
    conditions = node.status.conditions if node else ()
    return next((each.status for each in conditions if each.type == "Ready"), "")


def is_unreachable(node: Node | None) -> bool:
    """A scenario may say so by the taint alone."""
    return node is not None and (ready_status(node) == "Unknown" or _has_taint(node, UNREACHABLE))


class Kubelet:
    """A pod is ready as soon as it has a node, unless that is unreachable or a check objects."""

    def __init__(self, api: MemoryApi) -> None:
        self._api = api
        self._started_at = api.clock.wall().timestamp()
        self.start_checks: list[Callable[[Pod], str]] = []
        """Each is given a pod with its node, and returns why it cannot start there, or nothing.
        A check may not write. Its owner calls `retry` when the reason may have ended."""
        self.held: dict[str, PodProblem] = {}
        """By UID, the pods that were made or kept unready here. Some may have gone since."""
        self._overdue: set[str] = set()
        """Pods that were still there when their grace period ended."""
        self.unreachable = api.index(Node, lambda node: [is_unreachable(node)])[True]
        api.starting, api.stop = self._starting, self._stop

    def pods_on(self, node_name: str) -> list[Pod]:
        return list(self._by_node[node_name].values())

    def start_pinned(self, pod: Pod) -> None:
        """For a new pod that names its own node, and so is never bound."""
        current = self._api.current(pod)
        if current and is_ready(current) and (started := self._starting(current)) is not current:
            self._api.put(started)

    def retry(self, pod: Pod) -> None:
        """Make a held pod ready, if nothing objects any longer. Not from inside a write."""
        current = self._api.current(pod)
        if pod.uid not in self.held or current is None or not is_active(current):
            return
        if reason := self._objection(current):
            self.held[pod.uid] = PodProblem(current, reason)
        else:
            del self.held[pod.uid]
            self._api.put(self._with_readiness(current))

    def sync_node(self, name: str) -> None:
        """Bring the pods in line with whether the node can be reached."""
        for pod in self.pods_on(name):
            if pod.uid in self._overdue:
                self._stop(pod)
            elif pod.terminating:
                # One that a dump had terminating has no timer yet.
                self._api.terminate(pod)
            elif name in self.unreachable and is_ready(pod):
                self._api.put(self._with_readiness(pod, self._objection(pod)))
            else:
                self.retry(pod)

    def why_stuck(self, pod: Pod) -> str:
        """Why a terminating pod will never go; nothing if it will."""
        deadline = pod.metadata.deletion_timestamp
        if deadline is None:
            return ""
        finalizers = [each for each in pod.metadata.finalizers if each != _JOB_FINALIZER]
        if finalizers and deadline.timestamp() < self._started_at:
            return f"it was overdue in the input, held by its finalizer {finalizers[0]}"
        node = self.unreachable.get(pod.spec.node_name)
        if node is not None and not _has_taint(node, _OUT_OF_SERVICE):
            return f"node {node.name} is unreachable"
        return ""

    def _starting(self, pod: Pod) -> Pod:
        if reason := self._objection(pod):
            return self._with_readiness(pod, reason, "Pending")
        return pod if is_ready(pod) else self._with_readiness(pod)

    def _objection(self, pod: Pod) -> str:
        if pod.spec.node_name in self.unreachable:
            return "its node is unreachable"
        for check in self.start_checks:
            if reason := check(pod):
                return reason
        return ""

    def _with_readiness(self, pod: Pod, objection: str = "", phase: str = "Running") -> Pod:
        if objection:
            self.held[pod.uid] = PodProblem(pod, objection)
        condition = {
            "type": "Ready",
            "status": str(not objection),
            "message": objection or None,
            "lastTransitionTime": self._api.clock.timestamp(),
        }
        return pod.patched({"status": {"phase": phase, "conditions": [condition]}})

    def _stop(self, pod: Pod) -> None:
        if (current := self._api.current(pod)) is not None and self.why_stuck(current):
            self._overdue.add(pod.uid)
        else:
            self._api.remove(pod)

    @cached_property
    def _by_node(self) -> dict[str, dict[str, Pod]]:
        """Most simulations never ask, so it is built on demand."""
        return self._api.index(Pod, lambda pod: [pod.spec.node_name] if pod.spec.node_name else [])


def _has_taint(node: Node, key: str) -> bool:
    return any(taint.key == key for taint in node.spec.taints)
