"""Simulates a change to a workload, with the rollout that it starts."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any

from kubesched.framework import unchecked
from kubesched.manifests import Manifests
from kubesched.manifests.kinds import WORKLOAD_KINDS, Workload, as_workload
from kubesched.manifests.revisions import owner_of
from kubesched.objects import InputError, Object, Pod, ReplicaSet
from kubesched.questions.explain.advice import Advice, Rollout
from kubesched.questions.explain.view import View
from kubesched.questions.question import Question, run_question
from kubesched.questions.warnings import collecting_warnings
from kubesched.simulate.drain import cordoned
from kubesched.simulate.readiness import is_active, is_ready
from kubesched.simulate.simulation import Simulation

# The limits are for one whole answer. Work is counted in objects loaded, so it needs no clock.
_MOST_RUNS = 60
_MOST_WORK = 400_000
_WORK_TO_SCHEDULE = 20

Start = Callable[[], AbstractContextManager[Simulation]]


class NotSimulated(Exception):
    """Its text is the reason, as a clause."""


class Rollouts:
    def __init__(self, view: View, start: Start) -> None:
        self._view, self._start = view, start
        self._results: dict[object, Rollout] = {}
        self._runs_left, self._work_left = _MOST_RUNS, _MOST_WORK

    def limit_work(self, most: int) -> None:
        self._work_left = min(self._work_left, most)

    def owner(self, pod: Pod) -> tuple[str, str] | None:
        """The kind and name of the workload that people would change."""
        return _owner(pod, lambda name: self._view.find("ReplicaSet", name, pod.namespace))

    def pods_of(self, workload: Object) -> list[Pod]:
        return self._pods[workload.namespace, (workload.KIND.name, workload.name)]

    def run(self, workload: Workload, advice: Advice, *, more: bool) -> Rollout:
        """`more`: with one more replica. Raises `NotSimulated`."""
        changed = advice.changed_workload(workload)
        key = changed.to_json(), advice.uncordon, advice.delete, more
        if key not in self._results:
            work = self._work_to_load + _WORK_TO_SCHEDULE * self._size(workload)
            if not self._runs_left or work > self._work_left:
                raise NotSimulated("the limit on simulations for one answer is reached")
            self._runs_left, self._work_left = self._runs_left - 1, self._work_left - work
            scalings = [(changed, changed.size + 1)] * more
            question = Question(self._input(workload, changed, advice), scalings=scalings)
            try:
                # What a run says of the whole cluster is no part of this answer.
                with collecting_warnings(), unchecked.collecting(), self._start() as simulation:
                    run_question(simulation, question)
                    self._results[key] = _result(simulation, changed, more)
            except InputError as error:
                raise NotSimulated(str(error).rstrip(".")) from error
        return self._results[key]

    def _input(self, workload: Workload, changed: Workload, advice: Advice) -> Manifests:
        """As if a later file held the changed workload."""
        view, given = self._view, self._view.manifests or Manifests(self._view.objects)
        edits: dict[tuple[Any, str], Any] = {(Pod.KIND, key): None for key in advice.delete}
        # To start the other Deployments' controllers would take nearly half of a run's time.
        edits |= {(e.KIND, e.key): None for e in view.all("Deployment") if not given.is_new(e)}
        edits[workload.KIND, workload.key] = changed
        if node := view.find("Node", advice.uncordon):
            edits[node.KIND, node.key] = cordoned(node, False)
        objects = []
        for obj in given.objects:
            if (edit := edits.get((obj.KIND, obj.key), obj)) is not None:
                objects.append(obj if edit is obj else type(obj).from_json(edit.to_json()))
        dumped = {} if given.is_new(workload) else {workload.uid: workload}
        return replace(
            given,
            objects=objects,
            new_uids=given.new_uids | {workload.uid},
            replaced={**given.replaced, **dumped},
            extended_resource_toleration=view.extended_resource_toleration,
        )

    def _size(self, workload: Workload) -> int:
        is_daemon_set = workload.KIND.name == "DaemonSet"
        return len(self._view.all("Node")) if is_daemon_set else workload.size

    @cached_property
    def _pods(self) -> dict[object, list[Pod]]:
        pods: dict[object, list[Pod]] = defaultdict(list)
        for pod in self._view.all("Pod"):
            pods[pod.namespace, self.owner(pod)].append(pod)
        return pods

    @cached_property
    def _work_to_load(self) -> int:
        view = self._view
        workloads = (each for kind in WORKLOAD_KINDS for each in view.all(kind))
        new = sum(self._size(as_workload(each)) for each in workloads if each.uid in view.new_uids)
        pending = sum(not pod.spec.node_name for pod in view.all("Pod"))
        return len(view.objects) + _WORK_TO_SCHEDULE * (new + pending)


def _owner(pod: Pod, replica_set: Callable[[str], Object | None]) -> tuple[str, str] | None:
    owner = owner_of(pod)
    found = replica_set(owner[1]) if owner and owner[0] == "ReplicaSet" else None
    above = found and found.controller
    return (above.kind, above.name) if above and above.kind == "Deployment" else owner


def _result(simulation: Simulation, workload: Workload, more: bool) -> Rollout:
    api, kind, namespace = simulation.api, workload.KIND.name, workload.namespace

    def is_own(pod: Pod | None) -> bool:
        if pod is None or pod.namespace != namespace:
            return False
        owner = _owner(pod, lambda name: api.find(ReplicaSet, name, namespace))
        return owner == (kind, workload.name)

    def first_reason(findings: list[Any]) -> str:
        own = (each for each in findings if (each.kind, each.name) == (kind, workload.key))
        return next((each.reason for each in own), "")

    pods = [pod for pod in api.objects(Pod) if is_own(pod) and is_active(pod)]
    return Rollout(
        replicas=len(pods) if kind == "DaemonSet" else workload.size + more,
        ready=sum(map(is_ready, pods)),
        pending=sum(not pod.spec.node_name for pod in pods),
        preempted=sum(is_own(each.by) for each in simulation.outcomes.evictions.values()),
        stalled=first_reason(simulation.controllers.workloads.stalls()),
        refused=first_reason(simulation.controllers.refusals()),
    )
