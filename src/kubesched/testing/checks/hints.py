"""Changes a small cluster under the hint audit, to find a pod that fits but is not woken."""

from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from kubesched.framework.hints import Action, ClusterEvent, EventType, Whose
from kubesched.framework.status import Code
from kubesched.objects import Node, Object, Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Decision
from kubesched.scheduler.decide import place
from kubesched.simulate.audit import HintAudit, MissedEvent, Opening
from kubesched.testing.checks.changes import ChangeMaker
from kubesched.testing.checks.harness import FaultInjector, Harness, PluginUnderTest
from kubesched.testing.checks.inputs import Inputs
from kubesched.testing.checks.reads import profiled
from kubesched.testing.checks.report import CheckResult

_STEPS_PER_POD = 30
_MOST_STEPS = 300
_REPEATS = 20
_CLUSTER = "kubesched.cluster"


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


def hints(subject: PluginUnderTest, inputs: Inputs) -> CheckResult:
    if not subject.has("pre_enqueue", "pre_filter", "filter", "filter_node", "reserve", "permit"):
        return CheckResult("n/a", "it filters no nodes")
    if not subject.has("events_to_register"):
        return CheckResult("n/a", "it has no events_to_register(), so every event wakes its pods")
    dependencies = _dependencies(subject, inputs)
    with Harness(subject, [*inputs.others, inputs.nodes[0], *inputs.pods], alone=True) as harness:
        audit, changes = _PluginAudit(harness, inputs), ChangeMaker(harness, inputs)

        def every_change() -> Iterator[str]:
            if _PLACED_PODS in dependencies or subject.has("reserve", "permit"):
                yield from changes.fill_and_empty(inputs.nodes, inputs.pods, most=8)
                if not audit.covers(_POD_DELETIONS):
                    yield from changes.fill_and_empty(inputs.resource_mixes(), inputs.pods, most=8)
                if not audit.covers(_POD_DELETIONS):
                    yield from changes.fill_and_empty(inputs.nodes[:1], inputs.pods[:4], most=128)
            for _ in range(min(_MOST_STEPS, _STEPS_PER_POD * len(inputs.pods))):
                yield changes.at_random()

        for change in every_change():
            if (failure := audit.check(change)) is not None:
                return failure
    if not audit.rejected_any:
        return CheckResult("untested", "it rejected no pod. Give samples that it rejects.")
    if not audit.woken_by:
        return CheckResult("untested", "no change let a rejected pod fit. Give samples that would.")
    if untested := ", ".join(each.name for each in dependencies if not audit.covers(each)):
        summary = f"it depends on {untested}, but no change there let a rejected pod fit."
        return CheckResult("untested", f"{summary} Give samples for which one would.")
    return CheckResult(
        "passed", f"pods that came to fit were woken by {', '.join(sorted(audit.woken_by))}"
    )


def _dependencies(subject: PluginUnderTest, inputs: Inputs) -> list[_Dependency]:
    """What the plugin's own code asks of the cluster on the way to Permit."""
    called: set[str] = set()

    def note(frame: FrameType, event: str, argument: object) -> None:
        is_own = frame.f_back is not None and frame.f_back.f_code in subject.internals.code
        if event == "call" and is_own and frame.f_globals["__name__"].startswith(_CLUSTER):
            called.add(frame.f_code.co_name)

    with profiled(note), Harness(subject, inputs.everything, alone=True) as harness:
        for pod in inputs.pods:
            harness.attempt(pod, "fail at Permit")
    kinds = [kind for kind in harness.scheduler.kinds if kind not in (Pod, Node)]
    return [
        *(each for each, methods in _READ_BY.items() if called.intersection(methods.split())),
        *(_Dependency(kind.KIND.plural, kind) for kind in kinds),
    ]


class _PluginAudit(HintAudit):
    """Also audits pods that are gated, or were rejected at Reserve or Permit.

    The injector fails each pod that the plugin lets through, so the same pods can wait again.
    """

    def __init__(self, harness: Harness, inputs: Inputs) -> None:
        super().__init__(harness.scheduler)
        self._harness, self._inputs = harness, inputs
        self._hints = harness.framework.requeueing.hints[harness.instance.name]
        self._keys = {pod.key for pod in inputs.pods}
        # The node of each pod's last attempt; empty if Filter left it none.
        self._chosen: dict[QueuedPod, str] = {}
        # The pods that the plugin kept waiting before the change, as they were, and why.
        self._rejections: dict[QueuedPod, tuple[Pod, str]] = {}
        self._wake_causes: dict[QueuedPod, str] = {}
        self._events: list[EventType] = []
        self._helpful_events: set[EventType] = set()
        self._is_erratic: dict[QueuedPod, bool] = {}
        self._gated: list[QueuedPod] = []
        self._nodes: list[Node] = []
        self.rejected_any = False
        self.woken_by: set[str] = set()
        harness.scheduler.observers.append(self)
        for pod in inputs.pods:
            harness.attempt(pod, "fail at Permit")
        self._prepare()

    def covers(self, dependency: _Dependency) -> bool:
        """Whether such a change has let a pod fit, or has a hint that cannot skip it."""
        heard = [(event.kind, event.action) for event in self._helpful_events]
        for hint in self._hints:
            if hint.worth_retrying is None:
                # Hearing of new pods does not make up for missing those that leave.
                mask = Action.DELETE if hint.kind is Pod else Action.ALL
                heard.append((hint.kind, hint.actions & mask))
        return any(kind is dependency.kind and dependency.actions & each for kind, each in heard)

    def check(self, change: str) -> CheckResult | None:
        """Runs the scheduler on the change that was just made, which `change` describes."""
        self._harness.run()
        for queued in self._rejections:
            if queued in self._overdue and self._always(queued, has_opening=True):
                return self._failure(queued, self._overdue[queued], change)
            passed = FaultInjector.name in queued.rejected.plugins or (
                queued in self._gated and queued.place is not Place.GATED
            )
            if passed and queued in self._wake_causes:
                self.woken_by.add(self._wake_causes[queued])
                self._helpful_events.update(self._events)
        self._prepare()
        return None

    def saw(self, event: ClusterEvent) -> None:
        super().saw(event)
        if event.type.whose is not Whose.PENDING:
            self._events.append(event.type)

    def decided(self, queued: QueuedPod, decision: Decision) -> None:
        super().decided(queued, decision)
        self._chosen[queued] = decision.node

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        super().moved(queued, before, cause)
        self._wake_causes.setdefault(queued, cause)

    def _prepare(self) -> None:
        """Has the pods tried that are not known to be rejected, and notes those that are."""
        self._nodes = self._harness.all(Node)
        names = {"", *(node.name for node in self._nodes)}
        for queued in self._queued():
            lost_its_node = self._chosen.get(queued, "") not in names
            if lost_its_node or queued in self._overdue or queued not in self._waiting():
                self._scheduler.activate(queued.pod)
        self._harness.run()
        rejected = list(filter(self._is_rejected, self._queued()))
        self.rejected_any |= bool(rejected)
        for queued in rejected:
            if queued not in self._is_erratic:
                self._is_erratic[queued] = not self._always(queued, has_opening=False)
        # An injected failure can make an opening too, and the next change is not its cause.
        self._rejections = {
            queued: (queued.pod, self._describe(queued))
            for queued in rejected
            if not self._is_erratic[queued] and self._always(queued, has_opening=False, times=1)
        }
        self._gated = [queued for queued in rejected if queued.place is Place.GATED]
        self._wake_causes.clear()
        self._events.clear()

    def _queued(self) -> list[QueuedPod]:
        return [queued for queued in self._scheduler.queue if queued.pod.key in self._keys]

    def _is_rejected(self, queued: QueuedPod) -> bool:
        is_waiting = queued.place in (Place.POOL, Place.GATED)
        return is_waiting and self._harness.instance.name in queued.rejected.plugins

    def _waiting(self) -> list[QueuedPod]:
        return list(filter(self._is_rejected, self._rejections))

    async def _find_opening(self, queued: QueuedPod) -> Opening | None:
        framework, pod, plugins = queued.framework, queued.pod, (self._harness.instance.name,)
        if framework.requeueing.gate(pod) is not None:
            return None
        if queued.place is Place.GATED:
            return Opening("", plugins)
        if not (node := self._chosen.get(queued)):
            return await super()._find_opening(queued)
        injector = self._harness.injector
        async with self._scheduler.cluster.transaction():
            injector.preferred_node = node
            decision = await place(framework, pod)
            injector.preferred_node = ""
            if decision.node != node:
                return None
            assumed = self._scheduler.cluster.placed(pod) or pod
            status = await framework.permit(decision.state, assumed, node)
        passes = status.code is not Code.ERROR and status.plugin not in plugins
        return Opening(node, plugins) if passes else None

    def _always(self, queued: QueuedPod, *, has_opening: bool, times: int = _REPEATS) -> bool:
        """No hint can foresee an answer that changes by itself, so it is asked for many times."""

        async def repeat() -> bool:
            openings = [await self._find_opening(queued) for _ in range(times)]
            return all((each is not None) == has_opening for each in openings)

        return self._harness.between_cycles(repeat)

    def _describe(self, queued: QueuedPod) -> str:
        if queued.place is Place.GATED:
            return f'is gated ("{queued.message}").'
        node = self._chosen[queued]
        where = f"on {node} at Reserve or Permit" if node else "on every node"
        return f'is rejected {where} ("{", ".join(sorted(queued.rejected.reasons))}").'

    def _failure(self, queued: QueuedPod, missed: MissedEvent, change: str) -> CheckResult:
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
        pod, rejection = self._rejections[queued]
        outcome = f"can get {node}" if node else "is not gated"
        steps = (
            f"The nodes are {' and '.join(map(describe, self._nodes))}.",
            f"{describe(pod)} {rejection}",
            change,
            f"Now {pod.name} {outcome}, but nothing wakes it.",
        )
        return CheckResult("failed", summary, steps, fix)
