"""Changes a small cluster under the hint audit, to find a pod that fits but is not woken."""

from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple

from kubesched.framework.hints import Action, EventType, Whose
from kubesched.objects import Node, Object, Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Decision
from kubesched.scheduler.decide import decide
from kubesched.simulate.audit import HintAudit, MissedEvent, Opening
from kubesched.testing.checks.changes import ChangeMaker
from kubesched.testing.checks.harness import Harness
from kubesched.testing.checks.inputs import Inputs
from kubesched.testing.checks.reads import profiled
from kubesched.testing.checks.report import CheckResult, Mistake, not_applicable, passed, untested

_STEPS_PER_POD = 30
_MOST_STEPS = 300
_REPEATS = 20
_CLUSTER = "kubesched.cluster"
_REJECTING_METHODS = ("pre_enqueue", "pre_filter", "filter", "filter_node", "reserve", "permit")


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
    if not inputs.subject.has(*_REJECTING_METHODS):
        return not_applicable("it filters no nodes")
    if not inputs.subject.has("events_to_register"):
        return not_applicable("it has no events_to_register(), so every event wakes its pods")
    dependencies = _dependencies(inputs)
    with inputs._replace(nodes=inputs.nodes[:1], placed=[]).harness(setup="alone") as harness:
        audit, changes = _PluginAudit(harness, inputs), ChangeMaker(harness, inputs)
        if _PLACED_PODS in dependencies or inputs.subject.has("reserve", "permit"):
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
        if event == "call" and is_own and frame.f_globals["__name__"].startswith(_CLUSTER):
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
            if hint.worth_retrying is None:
                # Hearing of new pods does not make up for missing those that leave.
                mask = Action.DELETE if hint.kind is Pod else Action.ALL
                heard.append((hint.kind, hint.actions & mask))
        return any(kind is dependency.kind and dependency.actions & each for kind, each in heard)

    def check(self, changes: Iterable[str]) -> None:
        """Runs the scheduler after each change, which is made as its description is drawn."""
        for change in changes:
            self._harness.run()
            for queued in self._rejections:
                if queued in self._overdue and self._always(queued, has_opening=True):
                    raise self._mistake(queued, self._overdue[queued], change)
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

        async def openings() -> list[Opening | None]:
            return [await self._find_opening(queued) for queued in unsettled]

        for queued, opening in zip(unsettled, harness.between_cycles(openings), strict=True):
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
                self.is_erratic[queued] = not self._always(queued, has_opening=False)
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
        plugins, node = (harness.instance.name,), self._chosen.get(queued, "") if was else ""
        if harness.gate(pod) is not None:
            return None
        if was is Place.GATED:
            return Opening("", plugins)
        async with self._scheduler.cluster.transaction():
            if (was and not node) or not harness.subject.has("reserve", "permit"):
                node = (await decide(harness.framework, pod, pick=False, preview=False)).node
            else:
                node = await harness.permitted_node(pod, node)
        return Opening(node, plugins) if node else None

    def _always(self, queued: QueuedPod, *, has_opening: bool) -> bool:
        """No hint can foresee an answer that changes by itself, so it is asked for many times."""

        async def repeat() -> bool:
            openings = [await self._find_opening(queued) for _ in range(_REPEATS)]
            return all((each is not None) == has_opening for each in openings)

        return self._harness.between_cycles(repeat)

    def _describe(self, queued: QueuedPod) -> str:
        pod, node = self._inputs.describe(queued.pod), self._chosen.get(queued)
        if queued.place is Place.GATED:
            return f'{pod} is gated ("{queued.message}").'
        where = f"on {node} at Reserve or Permit" if node else "on every node"
        return f'{pod} is rejected {where} ("{", ".join(sorted(queued.rejected.reasons))}").'

    def _mistake(self, queued: QueuedPod, missed: MissedEvent, change: str) -> Mistake:
        event, describe, node = missed.event, self._inputs.describe, missed.opening.node
        if missed.subject == missed.pod and event.kind is Pod:
            event = event._replace(whose=Whose.OWN)
        action = str(event.action.name).removesuffix("_OTHER")
        pending = ", pending=True" if event.whose is Whose.PENDING else ""
        call = f"Hint({event.kind.__name__}, Action.{action}{pending})"
        if any(map(event.concerns, self._hints)):
            summary = f"a hint skips the {event.label} that lets a pod fit"
            fix = f"Have the function of {call} return True for this change."
        else:
            summary = f"no hint hears of the {event.label} that lets a pod fit"
            fix = f"Add {call} to events_to_register()."
        _, rejection = self._rejections[queued]
        outcome = f"can get {node}" if node else "is not gated"
        nodes = f"The nodes are {' and '.join(map(describe, self._nodes))}."
        end = f"Now {queued.pod.name} {outcome}, but nothing wakes it."
        return Mistake(summary, nodes, rejection, change, end, fix=fix)
