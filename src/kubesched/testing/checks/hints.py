"""Changes a small cluster at random, and looks for a pod that fits but is left asleep."""

from collections.abc import Callable, Iterator
from itertools import count
from random import Random
from typing import Any

from kubesched.framework.hints import ClusterEvent
from kubesched.objects import Node, Object, Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Observer
from kubesched.testing.checks.harness import Harness, PluginAnswers, PluginUnderTest
from kubesched.testing.checks.inputs import Inputs, placed_copy, renamed
from kubesched.testing.checks.report import CheckResult

_STEPS_PER_POD = 30
_MOST_STEPS = 300
_MOST_RESIDENTS = 3


def hints(subject: PluginUnderTest, inputs: Inputs) -> CheckResult:
    if not subject.has("pre_enqueue", "pre_filter", "filter", "filter_node"):
        return CheckResult("n/a", "it filters no nodes")
    if not subject.has("events_to_register"):
        return CheckResult("n/a", "it has no events_to_register(), so every event wakes its pods")
    with Harness(subject, [*inputs.others, inputs.nodes[0], *inputs.pods]) as harness:
        walk = _Walk(harness, inputs)
        for _ in range(min(_MOST_STEPS, _STEPS_PER_POD * len(inputs.pods))):
            if (found := walk.step()) is not None:
                return found
    if not walk.rejected:
        return CheckResult("untested", "it rejected no pod. Give samples that it rejects.")
    if not walk.woken_by:
        return CheckResult("untested", "no change let a rejected pod fit. Give samples that would.")
    return CheckResult(
        "passed", f"pods that came to fit were woken by {', '.join(sorted(walk.woken_by))}"
    )


class _Walk(Observer):
    """The injector fails every attempt, so that the same pods can wait again and again."""

    def __init__(self, harness: Harness, inputs: Inputs) -> None:
        self._harness, self._inputs, self._random = harness, inputs, Random(0)
        self._numbers = count(1)
        self._events: list[ClusterEvent] = []
        self._woken: dict[str, str] = {}
        self.rejected = False
        self.woken_by: set[str] = set()
        harness.scheduler.observers.append(self)
        for pod in inputs.pods:
            harness.attempt(pod, "fail at Filter")
        self._verdicts = self._look()

    def saw(self, event: ClusterEvent) -> None:
        self._events.append(event)

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        self._woken.setdefault(queued.pod.key, cause)

    def step(self) -> CheckResult | None:
        asleep, before = self._asleep(), self._verdicts
        nodes = self._harness.all(Node)
        known = {node.name for node in nodes}
        self._events.clear()
        self._woken.clear()
        story = self._change()
        self._harness.run()
        self._verdicts = self._look()
        for pod in asleep:
            was, now = before[pod.key], self._verdicts[pod.key]
            # Where it was only room that was lacking, the change is not this plugin's business.
            opened = [name for name in now.feasible if name in was.nodes or name not in known]
            if now.gate is not None or (was.gate is None and not opened):
                continue
            if pod.key in self._woken:
                self.woken_by.add(self._woken[pod.key])
            elif self._is_steady(pod):
                return self._failure_report(pod, nodes, was, story, now)
        return None

    def _pods(self) -> list[Pod]:
        return [self._harness.get(Pod, pod.key) for pod in self._inputs.pods]

    def _look(self) -> dict[str, PluginAnswers]:
        pods = self._pods()
        answers = self._harness.answers(*pods, scores=False)
        return {pod.key: answer for pod, answer in zip(pods, answers, strict=True)}

    def _asleep(self) -> list[Pod]:
        """The pods that the plugin keeps waiting, once the queue knows that it does."""
        harness = self._harness

        def blames_it(pod: Pod, answer: PluginAnswers) -> bool:
            queued = harness.scheduler.queue.get(pod)
            place = Place.POOL if answer.gate is None else Place.GATED
            is_there = queued is not None and queued.place is place
            return (
                is_there and queued is not None and harness.instance.name in queued.rejected.plugins
            )

        pairs = [(pod, self._verdicts[pod.key]) for pod in self._pods()]
        refused = [(pod, v) for pod, v in pairs if not v.fits and (v.nodes or v.gate is not None)]
        for pod, answer in refused:
            if not blames_it(pod, answer):
                harness.scheduler.activate(pod)
        harness.run()
        self.rejected |= bool(refused)
        return [pod for pod, answer in refused if blames_it(pod, answer)]

    def _is_steady(self, pod: Pod) -> bool:
        """No hint can foresee an answer that changes by itself."""
        again = self._harness.answers(*[self._harness.get(Pod, pod.key)] * 20, scores=False)
        return all(answer == self._verdicts[pod.key] for answer in again)

    def _failure_report(
        self, pod: Pod, nodes: list[Node], was: PluginAnswers, story: str, now: PluginAnswers
    ) -> CheckResult:
        inputs, requeueing = self._inputs, self._harness.framework.requeueing
        event = self._events[-1].type if self._events else None
        node = next(iter(now.feasible), "")
        outcome = f"Now {pod.name} {now.on(node)}" if node else f"Now {pod.name} is not gated"
        if event is None:
            summary, fix = "it depends on a change that makes no event", "Read only what does."
        else:
            action = str(event.action.name).removesuffix("_OTHER")
            call = f"Hint({event.kind.__name__}, Action.{action})"
            own = requeueing.hints[self._harness.instance.name]
            if any(hint.kind is event.kind and hint.actions & event.action for hint in own):
                summary = f"a hint skips the {event.label} that lets a pod fit"
                fix = f"Have the function of {call} return True for this change."
            else:
                summary = f"no hint hears of the {event.label} that lets a pod fit"
                fix = f"Add {call} to events_to_register()."
        steps = (
            f"The nodes are {' and '.join(map(inputs.describe, nodes))}.",
            f"{inputs.describe(pod)} {was.on(next(iter(was.nodes), ''))}, and waits.",
            story,
            f"{outcome}, but nothing wakes it.",
        )
        return CheckResult("failed", summary, steps, fix)

    def _change(self) -> str:
        """Makes one change, and tells it."""
        changes: list[Callable[[], str]] = [self._node_edit] * 3 + [self._pod_edit] * 2
        changes += [self._node_comes_or_goes, self._resident_comes_or_goes] * 2
        changes += [self._resident_edit] + [self._other] * (5 if self._inputs.others else 0)
        while not (story := self._random.choice(changes)()):
            pass
        return story

    def _edit(self, obj: Object, like: list[Any]) -> str:
        fields = [field for field in self._inputs.fields_of(type(obj)) if field.mutable]
        if not fields:
            return ""
        field = self._random.choice(fields)
        # The inputs's objects were chosen because their values matter.
        values = field.values if self._random.random() < 0.3 else [field.of(each) for each in like]
        old, new = field.of(obj), self._random.choice(values)
        only_one_way = {"tolerations": new is None, "schedulingGates": new is not None}
        if old == new or only_one_way.get(field.name):
            return ""
        self._harness.add(field.set(obj, new))
        return f"{obj.name} changes from {field.show(old)} to {field.show(new)}."

    def _node_edit(self) -> str:
        return self._edit(self._random.choice(self._harness.all(Node)), self._inputs.nodes)

    def _pod_edit(self) -> str:
        return self._edit(self._random.choice(self._pods()), self._inputs.pods)

    def _residents(self) -> list[Pod]:
        return [pod for pod in self._harness.all(Pod) if pod.spec.node_name]

    def _resident_edit(self) -> str:
        placed = self._residents()
        return self._edit(self._random.choice(placed), self._inputs.pods) if placed else ""

    def _node_comes_or_goes(self) -> str:
        nodes = self._harness.all(Node)
        if len(nodes) == 1:
            node = self._random.choice(self._inputs.nodes)
            if node.name == nodes[0].name:
                return ""
            self._harness.add(node)
            return f"{self._inputs.describe(node)} is added."
        node = self._random.choice(nodes)
        # One change at a time, so its pods go first.
        leaving = [pod for pod in self._residents() if pod.spec.node_name == node.name]
        return self._remove(leaving[0] if leaving else node)

    def _resident_comes_or_goes(self) -> str:
        placed, inputs = self._residents(), self._inputs
        if self._random.randint(1, _MOST_RESIDENTS) <= len(placed):
            return self._remove(self._random.choice(placed))
        model = self._random.choice([*inputs.pods, *inputs.placed])
        node = self._random.choice(self._harness.all(Node))
        pod = placed_copy(renamed(model, f"neighbour-{next(self._numbers)}"), node.name)
        self._harness.add(pod)
        return f"{inputs.describe(pod)} starts on {node.name}."

    def _remove(self, obj: Object) -> str:
        self._harness.delete(type(obj), obj.key)
        where = f" from {obj.spec.node_name}" if isinstance(obj, Pod) else ""
        return f"{self._inputs.describe(obj)} is deleted{where}."

    def _other(self) -> str:
        sample = self._random.choice(self._inputs.others)
        name = f"{sample.KIND.name} {sample.key}"
        current = [each for each in self._harness.all(type(sample)) if each.key == sample.key]
        if not current:
            self._harness.add(sample)
            return f"{name} is created."
        is_builtin = type(sample).__module__.startswith("kubesched.objects")
        # The API server lets few fields of its own kinds change.
        patches = [] if is_builtin else list(_tweaks(sample.raw, ()))
        if not patches or self._random.random() < 0.3:
            self._harness.delete(type(sample), sample.key)
            return f"{name} is deleted."
        path, value = self._random.choice(patches)
        patch = value
        for step in reversed(path):
            patch = {step: patch}
        self._harness.add(current[0].patched(patch))
        return f"{name} gets {'.'.join(path)} = {value!r}."


def _tweaks(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Other values for each field of a custom object, its own among them."""
    if path in (("metadata",), ("apiVersion",), ("kind",)):
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _tweaks(item, (*path, key))
    elif isinstance(value, bool):
        yield from ((path, True), (path, False))
    elif isinstance(value, int | float):
        yield from ((path, each) for each in (value, value * 0, value * 10 + 1))
    elif isinstance(value, list):
        yield from ((path, value), (path, []))
    elif isinstance(value, str):
        yield from ((path, value), (path, None))
