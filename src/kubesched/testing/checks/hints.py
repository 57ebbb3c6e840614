"""Changes a small cluster at random, and looks for a pod that fits but is left asleep."""

from collections.abc import Callable, Iterator
from itertools import count
from random import Random
from typing import Any

from kubesched.framework.hints import ClusterEvent
from kubesched.objects import Node, Object, Pod
from kubesched.queue import Place, QueuedPod
from kubesched.scheduler import Observer
from kubesched.testing.checks.report import CheckResult
from kubesched.testing.checks.rig import PluginAnswers, PluginUnderTest, Rig
from kubesched.testing.checks.scene import Scene, renamed, resident

_STEPS_PER_POD = 30
_MOST_STEPS = 300
_MOST_RESIDENTS = 3


def hints(subject: PluginUnderTest, scene: Scene) -> CheckResult:
    if not subject.has("pre_enqueue", "pre_filter", "filter", "filter_node"):
        return CheckResult("n/a", "it filters no nodes")
    if not subject.has("events_to_register"):
        return CheckResult("n/a", "it has no events_to_register(), so every event wakes its pods")
    with Rig(subject, [*scene.others, scene.nodes[0], *scene.pods]) as rig:
        walk = _Walk(rig, scene)
        for _ in range(min(_MOST_STEPS, _STEPS_PER_POD * len(scene.pods))):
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
    """The stagehand fails every attempt, so that the same pods can wait again and again."""

    def __init__(self, rig: Rig, scene: Scene) -> None:
        self._rig, self._scene, self._random = rig, scene, Random(0)
        self._numbers = count(1)
        self._events: list[ClusterEvent] = []
        self._woken: dict[str, str] = {}
        self.rejected = False
        self.woken_by: set[str] = set()
        rig.scheduler.observers.append(self)
        for pod in scene.pods:
            rig.cue(pod, "fail at Filter")
        self._verdicts = self._look()

    def saw(self, event: ClusterEvent) -> None:
        self._events.append(event)

    def moved(self, queued: QueuedPod, before: Place, cause: str) -> None:
        self._woken.setdefault(queued.pod.key, cause)

    def step(self) -> CheckResult | None:
        asleep, before = self._asleep(), self._verdicts
        nodes = self._rig.all(Node)
        known = {node.name for node in nodes}
        self._events.clear()
        self._woken.clear()
        story = self._change()
        self._rig.run()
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
                return self._guilty(pod, nodes, was, story, now)
        return None

    def _pods(self) -> list[Pod]:
        return [self._rig.get(Pod, pod.key) for pod in self._scene.pods]

    def _look(self) -> dict[str, PluginAnswers]:
        pods = self._pods()
        verdicts = self._rig.look(*pods, scores=False)
        return {pod.key: verdict for pod, verdict in zip(pods, verdicts, strict=True)}

    def _asleep(self) -> list[Pod]:
        """The pods that the plugin keeps waiting, once the queue knows that it does."""
        rig = self._rig

        def blames_it(pod: Pod, verdict: PluginAnswers) -> bool:
            queued = rig.scheduler.queue.get(pod)
            place = Place.POOL if verdict.gate is None else Place.GATED
            is_there = queued is not None and queued.place is place
            return is_there and queued is not None and rig.instance.name in queued.rejected.plugins

        pairs = [(pod, self._verdicts[pod.key]) for pod in self._pods()]
        refused = [(pod, v) for pod, v in pairs if not v.fits and (v.nodes or v.gate is not None)]
        for pod, verdict in refused:
            if not blames_it(pod, verdict):
                rig.scheduler.activate(pod)
        rig.run()
        self.rejected |= bool(refused)
        return [pod for pod, verdict in refused if blames_it(pod, verdict)]

    def _is_steady(self, pod: Pod) -> bool:
        """No hint can foresee an answer that changes by itself."""
        again = self._rig.look(*[self._rig.get(Pod, pod.key)] * 20, scores=False)
        return all(verdict == self._verdicts[pod.key] for verdict in again)

    def _guilty(
        self, pod: Pod, nodes: list[Node], was: PluginAnswers, story: str, now: PluginAnswers
    ) -> CheckResult:
        scene, requeueing = self._scene, self._rig.framework.requeueing
        event = self._events[-1].type if self._events else None
        node = next(iter(now.feasible), "")
        outcome = f"Now {pod.name} {now.on(node)}" if node else f"Now {pod.name} is not gated"
        if event is None:
            summary, fix = "it depends on a change that makes no event", "Read only what does."
        else:
            action = str(event.action.name).removesuffix("_OTHER")
            call = f"Hint({event.kind.__name__}, Action.{action})"
            own = requeueing.hints[self._rig.instance.name]
            if any(hint.kind is event.kind and hint.actions & event.action for hint in own):
                summary = f"a hint skips the {event.label} that lets a pod fit"
                fix = f"Have the function of {call} return True for this change."
            else:
                summary = f"no hint hears of the {event.label} that lets a pod fit"
                fix = f"Add {call} to events_to_register()."
        steps = (
            f"The nodes are {' and '.join(map(scene.describe, nodes))}.",
            f"{scene.describe(pod)} {was.on(next(iter(was.nodes), ''))}, and waits.",
            story,
            f"{outcome}, but nothing wakes it.",
        )
        return CheckResult("failed", summary, steps, fix)

    def _change(self) -> str:
        """Makes one change, and tells it."""
        changes: list[Callable[[], str]] = [self._node_edit] * 3 + [self._pod_edit] * 2
        changes += [self._node_comes_or_goes, self._resident_comes_or_goes] * 2
        changes += [self._resident_edit] + [self._other] * (5 if self._scene.others else 0)
        while not (story := self._random.choice(changes)()):
            pass
        return story

    def _edit(self, obj: Object, like: list[Any]) -> str:
        traits = [trait for trait in self._scene.traits_of(type(obj)) if trait.mutable]
        if not traits:
            return ""
        trait = self._random.choice(traits)
        # The scene's objects were chosen because their values matter.
        values = trait.values if self._random.random() < 0.3 else [trait.of(each) for each in like]
        old, new = trait.of(obj), self._random.choice(values)
        only_one_way = {"tolerations": new is None, "schedulingGates": new is not None}
        if old == new or only_one_way.get(trait.name):
            return ""
        self._rig.add(trait.set(obj, new))
        return f"{obj.name} changes from {trait.show(old)} to {trait.show(new)}."

    def _node_edit(self) -> str:
        return self._edit(self._random.choice(self._rig.all(Node)), self._scene.nodes)

    def _pod_edit(self) -> str:
        return self._edit(self._random.choice(self._pods()), self._scene.pods)

    def _residents(self) -> list[Pod]:
        return [pod for pod in self._rig.all(Pod) if pod.spec.node_name]

    def _resident_edit(self) -> str:
        residents = self._residents()
        return self._edit(self._random.choice(residents), self._scene.pods) if residents else ""

    def _node_comes_or_goes(self) -> str:
        nodes = self._rig.all(Node)
        if len(nodes) == 1:
            node = self._random.choice(self._scene.nodes)
            if node.name == nodes[0].name:
                return ""
            self._rig.add(node)
            return f"{self._scene.describe(node)} is added."
        node = self._random.choice(nodes)
        # One change at a time, so its pods go first.
        leaving = [pod for pod in self._residents() if pod.spec.node_name == node.name]
        return self._remove(leaving[0] if leaving else node)

    def _resident_comes_or_goes(self) -> str:
        residents, scene = self._residents(), self._scene
        if self._random.randint(1, _MOST_RESIDENTS) <= len(residents):
            return self._remove(self._random.choice(residents))
        model = self._random.choice([*scene.pods, *scene.residents])
        node = self._random.choice(self._rig.all(Node))
        pod = resident(renamed(model, f"neighbour-{next(self._numbers)}"), node.name)
        self._rig.add(pod)
        return f"{scene.describe(pod)} starts on {node.name}."

    def _remove(self, obj: Object) -> str:
        self._rig.delete(type(obj), obj.key)
        where = f" from {obj.spec.node_name}" if isinstance(obj, Pod) else ""
        return f"{self._scene.describe(obj)} is deleted{where}."

    def _other(self) -> str:
        sample = self._random.choice(self._scene.others)
        name = f"{sample.KIND.name} {sample.key}"
        current = [each for each in self._rig.all(type(sample)) if each.key == sample.key]
        if not current:
            self._rig.add(sample)
            return f"{name} is created."
        is_builtin = type(sample).__module__.startswith("kubesched.objects")
        # The API server lets few fields of its own kinds change.
        patches = [] if is_builtin else list(_tweaks(sample.raw, ()))
        if not patches or self._random.random() < 0.3:
            self._rig.delete(type(sample), sample.key)
            return f"{name} is deleted."
        path, value = self._random.choice(patches)
        patch = value
        for step in reversed(path):
            patch = {step: patch}
        self._rig.add(current[0].patched(patch))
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
