"""Changes a small cluster under the hint audit, to find a pod that fits but is not woken."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from random import Random
from types import FrameType
from typing import Any, NamedTuple

from kubesched.framework.hints import Action, ClusterEvent, EventType, Whose
from kubesched.objects import Node, Object, Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Decision
from kubesched.scheduler.decide import decide
from kubesched.simulate.audit import HintAudit, Opening
from kubesched.testing.checks.harness import Harness
from kubesched.testing.checks.inputs import Inputs, placed_copy, renamed
from kubesched.testing.checks.introspection import profiled
from kubesched.testing.checks.report import CheckResult, Mistake, not_applicable, passed, untested

_STEPS_PER_POD = 30
_MOST_STEPS = 300
# No hint can foresee an answer that changes by itself, so it is asked for many times.
_REPEATS = 20

_MOST_PLACED = 3


class _Dependency(NamedTuple):
    """Something that a plugin may read, and the events that tell of a change in it."""

    name: str
    kind: type[Object]
    actions: Action = Action.ALL


_PLACED_PODS = _Dependency("the pods on nodes", Pod, Action.ADD | Action.DELETE)
_POD_DELETIONS = _PLACED_PODS._replace(actions=Action.DELETE)
_READ_BY = {
    _PLACED_PODS: "pods pods_in count placed_pods pods_below requested requested_by free short_of "
    "shortfalls copies_that_fit memo subscribe_to_placements tally",
    _Dependency("node labels", Node, Action.UPDATE_NODE_LABEL): "label labels matching",
    _Dependency("node annotations", Node, Action.UPDATE_NODE_ANNOTATION): "annotations",
    _Dependency("taints", Node, Action.UPDATE_NODE_TAINT): "taints tolerated_by",
    _Dependency("what nodes offer", Node, Action.UPDATE_NODE_ALLOCATABLE): "allocatable free "
    "short_of shortfalls copies_that_fit",
}


def hints(inputs: Inputs) -> CheckResult:
    has = inputs.subject.has
    if not has("pre_enqueue", "pre_filter", "filter", "filter_node", "reserve", "permit"):
        return not_applicable("it filters no nodes")
    if not has("events_to_register"):
        return not_applicable("it has no events_to_register(), so every event wakes its pods")
    dependencies = _dependencies(inputs)
    with inputs._replace(nodes=inputs.nodes[:1], placed=[]).harness(setup="alone") as harness:
        audit, changes = _PluginAudit(harness, inputs), _ChangeMaker(harness, inputs)
        if _PLACED_PODS in dependencies or has("reserve", "permit"):
            audit.check(changes.fill_and_empty(inputs.nodes, inputs.pods, most=8))
            if not audit.covers(_POD_DELETIONS):
                audit.check(changes.fill_and_empty(inputs.resource_mixes(), inputs.pods, most=8))
            if not audit.covers(_POD_DELETIONS):
                audit.check(changes.fill_and_empty(inputs.nodes[:1], inputs.pods[:4], most=128))
        steps = min(_MOST_STEPS, _STEPS_PER_POD * len(inputs.pods))
        audit.check(changes.at_random() for _ in range(steps))
    if not audit.is_erratic:
        return untested("it rejected no pod. Give samples that it rejects.")
    if not audit.helpful_events:
        return untested("no change let a rejected pod fit. Give samples that would.")
    if unmet := ", ".join(each.name for each in dependencies if not audit.covers(each)):
        summary = f"it depends on {unmet}, but no change there let a rejected pod fit."
        return untested(f"{summary} Give samples for which one would.")
    labels = ", ".join(sorted({event.label for event in audit.helpful_events}))
    return passed(f"pods that came to fit were woken by {labels}")


def _dependencies(inputs: Inputs) -> list[_Dependency]:
    """What the plugin's own code asks of the cluster on the way to Permit."""
    called: set[str] = set()

    def note(frame: FrameType, event: str, argument: object) -> None:
        is_own = frame.f_back is not None and frame.f_back.f_code in inputs.subject.code
        if event == "call" and is_own and "kubesched.cluster" in frame.f_globals["__name__"]:
            called.add(frame.f_code.co_name)

    with profiled(note), inputs.harness(setup="alone") as harness:
        for pod in inputs.pods:
            harness.attempt(pod, "fail at Permit")
    read = [each for each, methods in _READ_BY.items() if called.intersection(methods.split())]
    kinds = [kind for kind in harness.scheduler.kinds if kind not in (Pod, Node)]
    return read + [_Dependency(kind.KIND.plural, kind) for kind in kinds]


class _PluginAudit(HintAudit):
    """Also audits pods that are gated, or were rejected at Reserve or Permit.

    The injector gates a pod as soon as it is woken, so that no attempt adds events to the change's.
    """

    def __init__(self, harness: Harness, inputs: Inputs) -> None:
        super().__init__(harness.scheduler)
        self._harness, self._inputs = harness, inputs
        self._hints = harness.framework.requeueing.hints[harness.instance.name]
        self._queued = list(harness.scheduler.queue)
        # The node of each pod's last attempt; empty if Filter left it none.
        self._chosen: dict[QueuedPod, str] = {}
        # The pods that the plugin keeps waiting: where each was before the change, and why.
        self._rejections: dict[QueuedPod, tuple[Place, str]] = {}
        self._wakers: dict[QueuedPod, EventType] = {}
        self.is_erratic: dict[QueuedPod, bool] = {}
        """For each pod that was ever rejected, whether its answer changes by itself."""
        self.helpful_events: set[EventType] = set()
        """Those that have woken a pod which then fit."""
        harness.scheduler.observers.append(self)
        self._prepare()

    def covers(self, dependency: _Dependency) -> bool:
        """Whether such a change has let a pod fit, or has a hint that cannot skip it."""
        helpful = (each for each in self.helpful_events if each.whose is not Whose.PENDING)
        heard = [(event.kind, event.action) for event in helpful]
        for hint in self._hints:
            if hint.worth_retrying is None and hint.names is None:
                # Hearing of new pods does not make up for missing those that leave.
                mask = Action.DELETE if hint.kind is Pod else Action.ALL
                heard.append((hint.kind, hint.actions & mask))
        return any(kind is dependency.kind and dependency.actions & each for kind, each in heard)

    def check(self, changes: Iterable[str]) -> None:
        """Runs the scheduler after each change, which is made as its description is drawn."""
        for change in changes:
            self._harness.run()
            for queued in self._rejections:
                if queued in self._overdue and all(self._openings([queued] * _REPEATS)):
                    raise self._mistake(queued, *self._overdue[queued], change)
            self._prepare()

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        self._overdue.pop(queued, None)
        self._chosen[queued] = decision.node

    async def after_change(self) -> None:
        if self._event is not None:
            for queued in self._rejections.keys() - self._waiting():
                self._wakers.setdefault(queued, self._event.type)
        await super().after_change()

    def _prepare(self) -> None:
        """Has each pod rejected that the plugin would reject now, unless it is waiting already."""
        harness, self._nodes = self._harness, self._harness.all(Node)
        names = {"", *(node.name for node in self._nodes)}
        settled = {each for each in self._waiting() if self._chosen.get(each, "") in names}
        unsettled = [each for each in self._queued if each in self._overdue or each not in settled]
        for queued, opening in zip(unsettled, self._openings(unsettled), strict=True):
            self._rejections.pop(queued, None)
            self._chosen.pop(queued, None)
            if opening is None:
                harness.attempt(queued.pod, "fail at Permit")
            elif queued in self._wakers:
                self.helpful_events.add(self._wakers[queued])
        self._rejections = {
            queued: (queued.place, self._describe(queued))
            for queued in filter(self._is_rejected, self._queued)
            if queued.place is Place.GATED or queued in self._chosen
        }
        for queued in list(self._rejections):
            if queued not in self.is_erratic:
                self.is_erratic[queued] = any(self._openings([queued] * _REPEATS))
            # Another pod's attempt can make an opening too, and the next change is not its cause.
            if self.is_erratic[queued] or queued in self._overdue:
                del self._rejections[queued]
        self._wakers.clear()

    def _is_rejected(self, queued: QueuedPod) -> bool:
        is_waiting = queued.place in (Place.POOL, Place.GATED)
        return is_waiting and self._harness.instance.name in queued.rejected.plugins

    def _waiting(self) -> list[QueuedPod]:
        unmoved = (each for each, (place, _) in self._rejections.items() if each.place is place)
        return list(filter(self._is_rejected, unmoved))

    async def _find_opening(self, queued: QueuedPod) -> Opening | None:
        """For a rejected pod, past the point that rejected it; for another, past every point."""
        harness, pod = self._harness, queued.pod
        was, _ = self._rejections.get(queued, (None, ""))
        plugins, node = [harness.instance.name], self._chosen.get(queued, "") if was else ""
        if harness.gate(pod) is not None:
            return None
        if was is Place.GATED:
            return "", plugins, False
        async with self._scheduler.cluster.transaction():
            if (was and not node) or not harness.subject.has("reserve", "permit"):
                node = (await decide(harness.framework, pod, pick=False, preview=False)).node
            else:
                node = await harness.permitted_node(pod, node)
        return (node, plugins, False) if node else None

    def _openings(self, pods: list[QueuedPod]) -> list[Opening | None]:
        async def each() -> list[Opening | None]:
            return [await self._find_opening(queued) for queued in pods]

        return self._harness.between_cycles(each)

    def _describe(self, queued: QueuedPod) -> str:
        pod, node = self._inputs.describe(queued.pod), self._chosen.get(queued)
        if queued.place is Place.GATED:
            return f'{pod} is gated ("{queued.message}").'
        where = f"on {node} at Reserve or Permit" if node else "on every node"
        return f'{pod} is rejected {where} ("{", ".join(sorted(queued.rejected.reasons))}").'

    def _mistake(self, queued: QueuedPod, missed: ClusterEvent, node: str, change: str) -> Mistake:
        event, describe = missed.type, self._inputs.describe
        if missed.subject.key == queued.pod.key and event.kind is Pod:
            event = event._replace(whose=Whose.OWN)
        action = str(event.action.name).removesuffix("_OTHER")
        pending = ", pending=True" if event.whose is Whose.PENDING else ""
        call = f"Hint({event.kind.__name__}, Action.{action}{pending})"
        if hints := list(filter(event.concerns, self._hints)):
            summary = f"a hint skips the {event.label} that lets a pod fit"
            fix = f"Have the function of {call} return True for this change."
            if all(hint.names for hint in hints):
                fix = f"Have the names of {call} include {missed.subject.name!r}, "
                fix += "and its function, if it has one, return True."
        else:
            summary = f"no hint hears of the {event.label} that lets a pod fit"
            fix = f"Add {call} to events_to_register()."
        outcome = f"can get {node}" if node else "is not gated"
        nodes = f"The nodes are {' and '.join(map(describe, self._nodes))}."
        end = f"Now {queued.pod.name} {outcome}, but nothing wakes it."
        return Mistake(summary, nodes, self._rejections[queued][1], change, end, fix=fix)


class _ChangeMaker:
    """Each change comes with its description."""

    def __init__(self, harness: Harness, inputs: Inputs) -> None:
        self._harness, self._inputs, self._random = harness, inputs, Random(0)
        self._names = (f"neighbour-{number}" for number in count(1))

    def fill_and_empty(self, nodes: list[Node], pods: list[Pod], *, most: int) -> Iterator[str]:
        """On each node alone: schedules copies of each pod until one is rejected, and deletes them.

        Random changes seldom use up a limit. Copies pass Reserve, so ledgers count them too.
        """
        harness = self._harness
        for node in nodes:
            if others := [each for each in harness.all(Node) if each.name != node.name]:
                yield self._add(node)
                yield self._remove(others[0])
            for pod in pods:
                copies = []
                for _ in range(most):
                    harness.add(copy := renamed(pod, next(self._names)))
                    harness.attempt(copy)
                    if not harness.placed_on(copy):
                        harness.delete(Pod, copy.key)
                        break
                    copies.append(copy)
                if copies:
                    like = f"{len(copies)} pod(s) like {self._inputs.describe(pod)} on {node.name}"
                    yield f"There are now {like}."
                    harness.delete(Pod, copies.pop().key)
                    yield f"Of the {like}, one is deleted."
                    for copy in copies:
                        harness.delete(Pod, copy.key)
                    yield f"Of the {like}, the rest are deleted."

    def at_random(self) -> str:
        harness, inputs = self._harness, self._inputs
        nodes, pending = harness.all(Node), [harness.get(Pod, pod.key) for pod in inputs.pods]
        placed = [pod for pod in harness.all(Pod) if pod.spec.node_name]
        changes: list[Callable[[], str]] = [partial(self._edit, nodes, inputs.nodes)] * 3
        changes += [partial(self._edit, pending, inputs.pods)] * 2
        comings_and_goings = self._node_comes_or_goes, self._placed_pod_comes_or_goes
        changes += [partial(each, nodes, placed) for each in comings_and_goings] * 2
        changes += [partial(self._edit, placed, inputs.pods)]
        changes += [self._other_object] * (5 if inputs.others else 0)
        while not (description := self._random.choice(changes)()):
            pass
        return description

    def _edit(self, objects: Sequence[Object], like: Sequence[Object]) -> str:
        fields = [field for field in self._inputs.fields_of(type(like[0])) if field.mutable]
        if not objects or not fields:
            return ""
        obj, field = self._random.choice(objects), self._random.choice(fields)
        # The inputs were chosen because their values matter.
        values = field.values if self._random.random() < 0.3 else [field.of(each) for each in like]
        old, new = field.of(obj), self._random.choice(values)
        only_one_way = {"tolerations": new is None, "schedulingGates": new is not None}
        if old == new or only_one_way.get(field.name):
            return ""
        self._harness.add(field.set(obj, new))
        return f"{obj.name} changes from {field.show(old)} to {field.show(new)}."

    def _node_comes_or_goes(self, nodes: list[Node], placed: list[Pod]) -> str:
        if len(nodes) == 1:
            node = self._random.choice(self._inputs.nodes)
            return "" if node.name == nodes[0].name else self._add(node)
        node = self._random.choice(nodes)
        # One change at a time, so its pods go first.
        leaving = [pod for pod in placed if pod.spec.node_name == node.name]
        return self._remove(leaving[0] if leaving else node)

    def _placed_pod_comes_or_goes(self, nodes: list[Node], placed: list[Pod]) -> str:
        if self._random.randint(1, _MOST_PLACED) <= len(placed):
            return self._remove(self._random.choice(placed))
        model = self._random.choice([*self._inputs.pods, *self._inputs.placed])
        node = self._random.choice(nodes).name
        return self._add(placed_copy(renamed(model, next(self._names)), node), f"starts on {node}")

    def _add(self, obj: Object, how: str = "is added") -> str:
        self._harness.add(obj)
        return f"{self._inputs.describe(obj)} {how}."

    def _remove(self, obj: Object) -> str:
        self._harness.delete(type(obj), obj.key)
        where = f" from {obj.spec.node_name}" if isinstance(obj, Pod) else ""
        return f"{self._inputs.describe(obj)} is deleted{where}."

    def _other_object(self) -> str:
        sample = self._random.choice(self._inputs.others)
        current = [each for each in self._harness.all(type(sample)) if each.key == sample.key]
        if not current:
            return self._add(sample, "is created")
        is_builtin = type(sample).__module__.startswith("kubesched.objects")
        # The API server lets few fields of its own kinds change.
        content = {
            k: v for k, v in sample.raw.items() if k not in ("apiVersion", "kind", "metadata")
        }
        patches = [] if is_builtin else _other_values(content)
        if not patches or self._random.random() < 0.3:
            return self._remove(sample)
        patch = self._random.choice(patches)
        if (changed := current[0].patched(patch)).raw == current[0].raw:
            return ""
        return self._add(changed, f"is patched with {patch}")


def _other_values(value: Any) -> list[Any]:
    """Its own is among them. Those for a dict are patches that each set one field."""
    if isinstance(value, dict):
        return [{key: other} for key, item in value.items() for other in _other_values(item)]
    if isinstance(value, bool):
        return [True, False]
    if isinstance(value, int | float):
        return [value, 0, value * 10 + 1]
    return [value, [] if isinstance(value, list) else None]
