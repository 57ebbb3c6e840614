"""A what-if question: an input, the changes to try on it, and how they are run."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from kubesched.manifests import Manifests
from kubesched.manifests.kinds import as_workload, resized, size_patch
from kubesched.manifests.revisions import RESTARTED_ANNOTATION
from kubesched.objects import Node, Object, Pod
from kubesched.simulate.readiness import belongs_to_its_node
from kubesched.simulate.scenario import Reference, ScenarioEvent, ScenarioRunner
from kubesched.simulate.shapes import Shape
from kubesched.simulate.simulation import Simulation

Step = tuple[float, Callable[[], None]]


@dataclass(frozen=True)
class Question:
    manifests: Manifests
    additions: Sequence[tuple[Shape, int]] = ()
    scalings: Sequence[tuple[Object, int]] = ()
    drained: Sequence[Node] = ()
    failed: Sequence[Node] = ()
    restarts: Sequence[Object] = ()
    """The workloads to roll out again."""
    events: Sequence[ScenarioEvent] = ()
    until: float | None = None
    settle: bool = False

    @property
    def has_changes(self) -> bool:
        of_nodes = self.additions or self.drained or self.failed
        return bool(of_nodes or self.scalings or self.restarts or self.events)

    @property
    def span(self) -> float:
        """Until the last event, or until the last pod would end if it did not have to wait."""
        return max((event.at + (event.run_for or 0) for event in self.events), default=0)


def run_question(
    simulation: Simulation, question: Question, samplers: Iterable[Step] = (), brief: bool = False
) -> None:
    """All changes are made at the start. `samplers` are called at their times, which must rise.

    `brief` leaves out what costs as much as the cluster is large, and cannot change `Findings`.
    """
    if not simulation.loaded and (question.settle or _would_test_nothing(question)):
        simulation.settle(question.manifests)
    # The new nodes' DaemonSets take their share before other pods see the room.
    daemons_only = simulation.intercepting_pods(lambda p: p if belongs_to_its_node(p) else None)
    has_new_nodes = not simulation.loaded and bool(question.manifests.nodes_beside_dump)
    with daemons_only if question.additions or has_new_nodes else nullcontext():
        if not simulation.loaded:
            simulation.load(question.manifests)
        simulation.running_before = [] if brief else simulation.pods_on_nodes()
        for shape, number in question.additions:
            shape.add_to(simulation.controllers, number)
        simulation.controllers.fail(question.failed)
        if question.drained:
            simulation.drain.start(question.drained)
        if simulation.controllers.nodes.added or has_new_nodes:
            simulation.run(simulation.clock.now())
    for workload, replicas in question.scalings:
        scale(simulation, workload, replicas)
    for workload in question.restarts:
        _restart(simulation, workload)
    start = simulation.started_at = simulation.clock.now()
    end = math.inf if question.until is None else question.until
    steps = samplers
    if question.events:
        runner = ScenarioRunner(simulation)
        runner.check_size(question.events)
        events = ((event.at, partial(runner.run, event)) for event in question.events)
        steps = heapq.merge(events, samplers, key=lambda step: step[0])
    for time, work in takewhile(lambda step: step[0] <= end, steps):
        if (at := round(start + time, 6)) > simulation.clock.now():
            simulation.run(at)
        work()
    # The built-in plugins' hints miss nothing, so a flush would change nothing for the dump's pods.
    trusted = brief and all(each.all_built_in for each in simulation.scheduler.frameworks.values())
    resting = question.manifests.unrelated_pending_uids if trusted else ()
    simulation.run(None if question.until is None else round(start + end, 6), resting)
    if not brief:
        simulation.controllers.workloads.write_statuses()


def scale(simulation: Simulation, workload: Object, replicas: int) -> None:
    """A workload that a rule makes only for this change is created."""
    if current := simulation.api.find(type(workload), workload.name, workload.namespace):
        simulation.api.change(current, size_patch(current, replicas))
    else:
        simulation.controllers.apply(resized(workload, replicas))
    simulation.controllers.settle()


def _would_test_nothing(question: Question) -> bool:
    """Whether running pods are to be moved or replaced at the start, in an input that has none."""
    objects = question.manifests.objects
    at_once = takewhile(lambda event: not event.at, question.events)
    if not (question.drained or question.failed or any(map(_moves_pods, at_once))):
        return False
    return not any(isinstance(p, Pod) and p.spec.node_name and not p.finished for p in objects)


def _moves_pods(event: ScenarioEvent) -> bool:
    is_node = isinstance(event.subject, Reference) and event.subject.cls is Node
    match event.patch:
        case {"spec": {"template": _}} | {"status": {"conditions": _}}:
            return True
        case {"spec": {"taints": [*taints]}}:
            return any(isinstance(t, dict) and t.get("effect") == "NoExecute" for t in taints)
    return event.action in ("drain", "fail") or (event.action == "delete" and is_node)


def _restart(simulation: Simulation, workload: Object) -> None:
    current = simulation.api.find(type(workload), workload.name, workload.namespace)
    if current is None:
        return
    # Virtual time may not have moved since the last restart, and an equal stamp changes nothing.
    stamp = simulation.clock.timestamp()
    if as_workload(current).spec.template.metadata.annotations.get(RESTARTED_ANNOTATION) == stamp:
        stamp = stamp.replace("Z", "+00:00")
    template = {"metadata": {"annotations": {RESTARTED_ANNOTATION: stamp}}}
    if workload.KIND.name == "Job":
        # A Job's template cannot change, so its operator makes the Job again.
        anew = {"metadata": {"uid": None}, "spec": {"template": template}, "status": None}
        simulation.api.remove(current)
        simulation.controllers.settle()
        simulation.controllers.apply(current.patched(anew))
    else:
        simulation.api.change(current, {"spec": {"template": template}})
    simulation.controllers.settle()
