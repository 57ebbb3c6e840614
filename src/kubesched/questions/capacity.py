"""How many more pods of a workload fit, and how many more nodes the pending pods need.

Both are answered by scheduling, and neither counts capacity that only preemption would make.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from kubesched.framework.filtering import no_nodes_message
from kubesched.manifests import pod_templates
from kubesched.manifests.kinds import as_workload
from kubesched.manifests.operators.resources import CustomResource
from kubesched.manifests.revisions import owner_of
from kubesched.objects import InputError, Object, Pod
from kubesched.questions.changes import check_scalable, find_workload, qualified_name
from kubesched.questions.outcome import Outcome
from kubesched.questions.pending import PendingGroup, by_cause
from kubesched.questions.question import Question, run_question, scale
from kubesched.questions.resources import Resources
from kubesched.simulate.readiness import belongs_to_its_node, is_active
from kubesched.simulate.shapes import Shape
from kubesched.simulate.simulation import Simulation
from kubesched.simulate.usage import occupied_nodes

Start = Callable[[str], AbstractContextManager[Simulation]]
"""Gives a fresh simulation; the argument says what it is for."""

_FIRST_BATCH = 8
_LARGEST_BATCH = 1024


@dataclass(frozen=True)
class PodCapacity:
    workload: str
    running: int
    """Its pods that had a node before any was added."""
    waiting: int
    """Its pods that were already pending."""
    more: int
    outcome: Outcome
    """Once the search has ended."""
    stopped_by: str | None
    """None if the search reached its bound."""
    message: str | None = None

    @property
    def other_failures(self) -> dict[str, int]:
        """Without those that the search brings about on purpose."""
        return self.outcome.other_failures(("pending", "unexpanded", "refused", "stalled"))

    def to_json(self) -> dict[str, Any]:
        return {
            "workload": self.workload,
            "running": self.running,
            "pending": self.waiting,
            "more": self.more,
            "bounded": self.stopped_by is None,
            "stoppedBy": self.stopped_by,
            "message": self.message,
            "otherFailures": self.other_failures,
        }


@dataclass(frozen=True)
class NodeCapacity:
    shape: str
    pending: int
    """How many pods are pending with no node added."""
    nodes: int
    left: list[PendingGroup]
    """Still pending with the nodes added."""
    bounded: bool
    """Whether more nodes than the bound might place more."""
    later_pods: int
    """Pods that are made only once those are placed, as an ordered StatefulSet's are."""
    outcome: Outcome
    """With the nodes added."""

    @property
    def left_count(self) -> int:
        return sum(len(group.pod_outcomes) for group in self.left)

    def to_json(self) -> dict[str, Any]:
        return {
            "shape": self.shape,
            "pending": self.pending,
            "nodes": self.nodes,
            "bounded": self.bounded,
            "stillPending": [
                {"cause": group.cause, "pods": sorted(each.pod.key for each in group.pod_outcomes)}
                for group in self.left
            ],
            "otherFailures": self.outcome.other_failures(),
        }


def pods_that_fit(
    start: Start, question: Question, name: str, namespace: str | None, bound: int
) -> PodCapacity:
    resources = Resources(question.manifests)
    resource = resources.find(name, namespace, "WORKLOAD")
    if resource is None:
        workload = find_workload(question.manifests, name, namespace, "WORKLOAD")
        name = qualified_name(workload)
        _check_can_grow(workload)
    else:
        name = resource.qualified_name
        has = resources.replicas(resource, name)
    with (
        start("filling the cluster") as simulation,
        simulation.intercepting_pods(_never_preempting),
    ):
        run_question(simulation, question)
        if resource is None:
            copies = _Copies(simulation, [workload])
        else:
            copies = _Replicas(simulation, resources, resource, has)
        running, waiting = copies.running(), len(copies.waiting())
        added, batch, step = 0, _FIRST_BATCH, copies.pods_at_once
        while (stop := copies.obstacle(running + added)) is None and added < bound:
            # Replicas of several pods come one by one, or parts of many would take the room.
            copies.add(number := step if step > 1 else min(batch, bound - added))
            added, batch = added + number, min(2 * batch, _LARGEST_BATCH)
            simulation.run()
        more = max(0, copies.running() - running) // step * step
        outcome = Outcome(simulation, question)
        return PodCapacity(name, running, waiting, more, outcome, *(stop or (None, None)))


def nodes_needed(start: Start, question: Question, shape: Shape, bound: int) -> NodeCapacity:
    trials: dict[int, _CapacityTrial] = {}

    def attempt(number: int, *, explained: bool = False) -> _CapacityTrial:
        known = trials.get(number)
        if known is None or (explained and known.pending and not known.left):
            with start(f"trying {number:,} more nodes") as simulation:
                trials[number] = _CapacityTrial(simulation, question, shape, number, explained)
        return trials[number]

    high = 0
    while (best := attempt(high)).wants_more and high < bound:
        more = min(max(1, 2 * high), bound)
        # Other pods may use up a few new nodes. If one for every pod is no better, none is.
        plenty = min(max(more, best.placed + best.pending), bound)
        some = attempt(more, explained=more == plenty)
        is_no_better = some.wants_more and best.matches(some)
        if is_no_better and best.matches(attempt(plenty, explained=True)):
            best = attempt(plenty)
            best.wants_more = False
            break
        high = more
    low = -1
    while high - low > 1:
        middle = (low + high) // 2
        if attempt(middle).matches(best):
            high = middle
        else:
            low = middle
    first, last = attempt(0), attempt(high)
    # Only a trial with a node to spare shows why one more would not help.
    left = best.left if best.pending == last.pending else attempt(high, explained=True).left
    later_pods = max(0, last.placed + last.pending - first.placed - first.pending)
    return NodeCapacity(
        shape.node.name, first.pending, high, left, best.wants_more, later_pods, last.outcome
    )


def _check_can_grow(obj: Object) -> None:
    if isinstance(obj, Pod):
        return
    if obj.KIND.name == "DaemonSet":
        raise InputError(f"{qualified_name(obj)} runs one pod on each node. Name another workload.")
    check_scalable(obj, qualified_name(obj))
    workload = as_workload(obj)
    if node := workload.spec.template.spec.node_name:
        raise InputError(
            f"{qualified_name(workload)}: spec.template.spec.nodeName puts its pods on {node} "
            "with no scheduler. Select the node by its kubernetes.io/hostname label instead."
        )
    if workload.spec.suspend or workload.has_condition("Complete", "Failed"):
        raise InputError(
            f"{qualified_name(workload)} has ended or is suspended, so it makes no pods. "
            "Name one of its pods, or give its manifest under another name."
        )


class _CapacityTrial:
    """The question, run with some nodes added.

    Finding causes is costly, so a trial that wants more nodes finds them only if `explained`.
    """

    def __init__(
        self, simulation: Simulation, question: Question, shape: Shape, more: int, explained: bool
    ) -> None:
        enlarged = replace(question, additions=[*question.additions, (shape, more)])
        with simulation.intercepting_pods(_never_preempting):
            run_question(simulation, enlarged)
        outcome = self.outcome = Outcome(simulation, enlarged)
        pod_outcomes = [each for each in outcome.pod_outcomes if not belongs_to_its_node(each.pod)]
        pending = [each for each in pod_outcomes if each.pending]
        # What will not go on one empty node of this shape will not go on another.
        all_used = occupied_nodes(simulation).issuperset(outcome.added[len(outcome.added) - more :])
        self.pending, self.wants_more = len(pending), bool(pending) and all_used
        self.placed = sum(each.placed and not each.deleted for each in pod_outcomes)
        self.left = by_cause(simulation, pending) if explained or not self.wants_more else []

    def matches(self, other: "_CapacityTrial") -> bool:
        return self.placed >= other.placed and self.pending <= other.pending


def _never_preempting(pod: Pod) -> Pod:
    return structs.replace(pod, spec=structs.replace(pod.spec, preemption_policy="Never"))


class _Copies:
    """The pods of a workload, or a pod and its copies."""

    pods_at_once = 1

    def __init__(self, simulation: Simulation, workloads: list[Object]) -> None:
        self._simulation, self._workloads = simulation, workloads
        self._uids = {each.uid for each in workloads}
        self._refused_before = set(simulation.controllers.refusals())

    def running(self) -> int:
        return sum(bool(pod.spec.node_name) for pod in self._pods())

    def waiting(self) -> list[Pod]:
        return [pod for pod in self._pods() if not pod.spec.node_name]

    def add(self, number: int) -> None:
        simulation, [workload] = self._simulation, self._workloads
        if not isinstance(workload, Pod):
            current = simulation.api.find(type(workload), workload.name, workload.namespace)
            scale(simulation, workload, as_workload(current or workload).size + number)
            return
        raw = pod_templates.copy_of(workload, keep_name=False)
        # An owner would take the copies for its own, and delete them.
        raw["metadata"]["ownerReferences"] = []
        for _ in range(number):
            if (copy := simulation.controllers.apply(Pod.from_dict(raw))) is None:
                return
            self._uids.add(copy.uid)

    def obstacle(self, expected: int) -> tuple[str, str | None] | None:
        """Why fewer run than are expected: the cause, and the scheduler's message if it has one."""
        simulation, keys = self._simulation, {each.key for each in self._workloads}
        if waiting := self.waiting():
            [pod_outcome] = (e for e in simulation.pod_outcomes() if e.pod.uid == waiting[0].uid)
            [group] = by_cause(simulation, [pod_outcome])
            if not group.reason_counts:
                return group.cause, pod_outcome.message
            # The scheduler's whole message goes on about preemption, which is switched off.
            counts = no_nodes_message(len(simulation.scheduler.cluster.nodes), group.reason_counts)
            return group.cause, counts.removesuffix(".")
        if self.running() >= expected:
            return None
        refused = simulation.controllers.refusals()
        stalled = simulation.controllers.workloads.stalls()
        reasons = [each.reason for each in refused if each not in self._refused_before]
        reasons += [each.reason for each in refused if each.name in keys]
        reasons += [each.reason for each in stalled if each.name in keys]
        return reasons[0] if reasons else "its controller makes no more pods", None

    def _pods(self) -> list[Pod]:
        owners = {(each.KIND.name, each.name) for each in self._workloads}
        namespaces = {each.namespace for each in self._workloads}
        return [
            pod
            for pod in self._simulation.api.objects(Pod)
            if pod.namespace in namespaces and is_active(pod)
            if pod.uid in self._uids or owner_of(pod) in owners
        ]


class _Replicas(_Copies):
    """The pods of a resource's replicas. Those that it has only once, such as a head, start too."""

    def __init__(
        self, simulation: Simulation, resources: Resources, resource: CustomResource, has: int
    ) -> None:
        self._resources, self._resource = resources, resource
        self._replicas = 0 if resource.rule.scheduled and resource.scaled_to is None else has
        for workload, size in resources.sizes(resource, self._replicas).items():
            if not simulation.api.find(type(workload), workload.name, workload.namespace):
                scale(simulation, workload, size)
        simulation.run()
        super().__init__(simulation, list(resources.sizes(resource, self._replicas)))
        two, three = (sum(part.size for part in resource.parts(n)) for n in (2, 3))
        self.pods_at_once = max(1, three - two)

    def add(self, number: int) -> None:
        before = self._replicas
        self._replicas += number // self.pods_at_once
        sizes = self._resources.sizes(self._resource, self._replicas, before)
        self._workloads = list(dict.fromkeys([*self._workloads, *sizes]))
        for workload, size in sizes.items():
            scale(self._simulation, workload, size)
