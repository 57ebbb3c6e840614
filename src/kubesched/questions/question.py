"""A what-if question: an input, the changes to try on it, and how they are run."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from kubesched.manifests import Manifests, limits
from kubesched.manifests.kinds import as_workload, known_classes, resized, size_patch
from kubesched.manifests.revisions import RESTARTED_ANNOTATION
from kubesched.objects import InputError, Node, Object, Pod
from kubesched.questions.explain.subjects import ObjectName
from kubesched.scheduler.strict import suggestion
from kubesched.simulate.drain import Drain, fail_nodes, pick_nodes
from kubesched.simulate.scenario import Delete, DrainNodes, FailNodes, Scenario
from kubesched.simulate.scenario_runner import ScenarioRunner
from kubesched.simulate.shapes import Shape
from kubesched.simulate.simulation import Simulation
from kubesched.simulate.usage import belongs_to_its_node

Step = tuple[float, Callable[[], None]]


class Scaling(NamedTuple):
    workload: Object
    replicas: int


@dataclass(frozen=True)
class Question:
    manifests: Manifests
    additions: Sequence[tuple[Shape, int]] = ()
    scalings: Sequence[Scaling] = ()
    drains: Sequence[str] = ()
    scenario: Scenario | None = None
    until: float | None = None
    fail: Sequence[str] = ()
    settle: bool = False
    restarts: Sequence[Object] = ()
    """The workloads to roll out again."""


class AppliedChanges(NamedTuple):
    added: list[str]
    drain: Drain
    start: float
    """The virtual time at which settling ended. A scenario's times and `until` count from it."""


def run_question(
    simulation: Simulation, question: Question, samplers: Iterable[Step] = ()
) -> AppliedChanges:
    """All changes are made at the start. `samplers` are called at their times, which must rise."""
    manifests = question.manifests
    drained = _pick_nodes(manifests, question.drains, "--drain")
    failed = _pick_nodes(manifests, question.fail, "--fail")
    drain = Drain(simulation)
    settles = question.settle or _would_test_nothing(question)
    if settles:
        simulation.load(manifests)
        simulation.run_until_placed()
    # The new nodes' DaemonSets take their share before other pods see the room.
    with simulation.intercepting_pods(_daemons_only) if question.additions else nullcontext():
        if not settles:
            simulation.load(manifests)
        added = [name for each in question.additions for name in _add_nodes(simulation, *each)]
        fail_nodes(simulation, failed)
        if drained:
            drain.start(drained)
        if added:
            simulation.run(simulation.clock.now())
    for workload, replicas in question.scalings:
        scale(simulation, workload, replicas)
    for workload in question.restarts:
        _restart(simulation, workload)
    start = simulation.clock.now()
    end = math.inf if question.until is None else question.until
    steps = heapq.merge(_events(simulation, question, drain), samplers, key=lambda step: step[0])
    for time, work in steps:
        if time > end:
            break
        if (at := round(start + time, 6)) > simulation.clock.now():
            simulation.run(at)
        work()
    simulation.run(None if question.until is None else round(start + question.until, 6))
    simulation.controllers.write_statuses()
    return AppliedChanges(added, drain, start)


def find_workload(manifests: Manifests, text: str, namespace: str | None, place: str) -> Object:
    """`text` is [NAMESPACE/][KIND/]NAME. What is left out may be anything, if one object fits."""
    target = ObjectName.parse(text)
    has_kind = text.count("/") > bool(target.namespace)
    kinds = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "Job", "DaemonSet")
    classes = {known_classes()[kind] for kind in (*kinds, "Pod")}
    named = [obj for obj in manifests.objects if obj.name == target.name and type(obj) in classes]
    found = [
        obj
        for obj in named
        if (target.namespace or namespace) in (None, obj.namespace)
        if not has_kind or obj.KIND.name == target.kind
    ]
    if len(found) == 1:
        return found[0]
    candidates = " or ".join(qualified_name(obj) for obj in (found or named)[:3])
    if found:
        raise InputError(f"{place}: {text!r} could be {candidates}. Write one of those.")
    names = [obj.name for obj in manifests.objects if obj.KIND.name in kinds]
    fix = f"Did you mean {candidates}?" if named else suggestion(target.name, names)
    if not fix.startswith("Did"):
        fix = "Add its manifest with -f, and name it as KIND/NAME."
    raise InputError(f"{place}: there is no workload {text!r} in the input. {fix}")


def qualified_name(obj: Object) -> str:
    return f"{obj.namespace}/{obj.KIND.name.lower()}/{obj.name}"


def scaling(workload: Object, amount: str, place: str, earlier: Sequence[Scaling]) -> Scaling:
    """`amount` is a whole number; with a sign, it is added to what the workload has by then."""
    check_scalable(workload, place)
    has = dict(earlier).get(workload, as_workload(workload).size)
    return Scaling(workload, new_replicas(has, amount, place))


def new_replicas(has: int, amount: str, place: str) -> int:
    replicas = int(amount) + (has if amount[0] in "+-" else 0)
    if not 0 <= replicas <= limits.MAX_REPLICAS:
        raise InputError(
            f"{place}: that is {replicas:,} replicas. Ask for 0 to {limits.MAX_REPLICAS:,}."
        )
    return replicas


def check_scalable(workload: Object, place: str) -> None:
    kind, owner = workload.KIND.name, workload.controller
    if kind in ("Pod", "DaemonSet"):
        raise InputError(
            f"{place}: a {kind} has no replicas. Name a Deployment, StatefulSet, ReplicaSet or Job."
        )
    if owner is not None and owner.kind == "Deployment":
        raise InputError(f"{place}: its Deployment would undo that. Name deployment/{owner.name}.")


def scale(simulation: Simulation, workload: Object, replicas: int) -> None:
    """A workload that a rule makes only for this change is created."""
    if current := simulation.api.find(type(workload), workload.name, workload.namespace):
        simulation.api.change(current, size_patch(current, replicas))
    else:
        simulation.controllers.apply(resized(workload, replicas))
    simulation.controllers.settle()


def _would_test_nothing(question: Question) -> bool:
    """Whether nodes are taken away at the start, from an input that has no running pod."""
    events = question.scenario.events if question.scenario else ()
    at_once = (each.action for each in takewhile(lambda each: not each.at, events))
    in_scenario = any(
        each.target.cls is Node
        if isinstance(each, Delete)
        else isinstance(each, DrainNodes | FailNodes)
        for each in at_once
    )
    if not (question.drains or question.fail or in_scenario):
        return False
    pods = (obj for obj in question.manifests.objects if isinstance(obj, Pod))
    return not any(pod.spec.node_name and not pod.finished for pod in pods)


def _pick_nodes(manifests: Manifests, texts: Sequence[str], option: str) -> list[Node]:
    """Of the input's own nodes, so that a selector does not take added ones too."""
    nodes = [obj for obj in manifests.objects if isinstance(obj, Node)] if texts else []
    return [node for text in texts for node in pick_nodes(nodes, text, option)]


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


def _daemons_only(pod: Pod) -> Pod | None:
    return pod if belongs_to_its_node(pod) else None


def _add_nodes(simulation: Simulation, shape: Shape, number: int) -> list[str]:
    names = shape.names(number, {node.name for node in simulation.api.objects(Node)})
    for name in names:
        for obj in shape.named(name):
            simulation.controllers.apply(obj)
    return names


def _events(simulation: Simulation, question: Question, drain: Drain) -> Iterator[Step]:
    if question.scenario is not None:
        runner = ScenarioRunner(simulation, question.manifests, drain)
        runner.check_size(question.scenario.events)
        for event in question.scenario.events:
            yield event.at, partial(runner.run, event)
