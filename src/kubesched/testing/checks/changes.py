"""The changes that the check of hints makes to its cluster. Each comes with its description."""

from collections.abc import Callable, Iterator
from itertools import count
from random import Random
from typing import Any

from kubesched.objects import Node, Object, Pod
from kubesched.testing.checks.harness import Harness
from kubesched.testing.checks.inputs import Inputs, placed_copy, renamed

_MOST_PLACED = 3


class ChangeMaker:
    def __init__(self, harness: Harness, inputs: Inputs) -> None:
        self._harness, self._inputs, self._random = harness, inputs, Random(0)
        self._numbers = count(1)

    def fill_and_empty(self, nodes: list[Node], pods: list[Pod], *, most: int) -> Iterator[str]:
        """On each node alone: schedules copies of each pod until one is rejected, and deletes them.

        Random changes seldom use up a limit. Copies pass Reserve, so ledgers count them too.
        """
        harness = self._harness
        for node in nodes:
            if others := [each for each in harness.all(Node) if each.name != node.name]:
                harness.add(node)
                yield f"{self._inputs.describe(node)} is added."
                yield self._remove(others[0])
            for pod in pods:
                copies = []
                for _ in range(most):
                    harness.add(copy := renamed(pod, f"neighbour-{next(self._numbers)}"))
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
        changes: list[Callable[[], str]] = [self._node_edit] * 3 + [self._pod_edit] * 2
        changes += [self._node_comes_or_goes, self._placed_pod_comes_or_goes] * 2
        changes += [self._placed_pod_edit]
        changes += [self._other_object] * (5 if self._inputs.others else 0)
        while not (description := self._random.choice(changes)()):
            pass
        return description

    def _edit(self, obj: Object, like: list[Any]) -> str:
        fields = [field for field in self._inputs.fields_of(type(obj)) if field.mutable]
        if not fields:
            return ""
        field = self._random.choice(fields)
        # The inputs were chosen because their values matter.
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
        return self._edit(self._random.choice(self._pending()), self._inputs.pods)

    def _pending(self) -> list[Pod]:
        return [self._harness.get(Pod, pod.key) for pod in self._inputs.pods]

    def _placed(self) -> list[Pod]:
        return [pod for pod in self._harness.all(Pod) if pod.spec.node_name]

    def _placed_pod_edit(self) -> str:
        placed = self._placed()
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
        leaving = [pod for pod in self._placed() if pod.spec.node_name == node.name]
        return self._remove(leaving[0] if leaving else node)

    def _placed_pod_comes_or_goes(self) -> str:
        placed, inputs = self._placed(), self._inputs
        if self._random.randint(1, _MOST_PLACED) <= len(placed):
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

    def _other_object(self) -> str:
        sample = self._random.choice(self._inputs.others)
        name = f"{sample.KIND.name} {sample.key}"
        current = [each for each in self._harness.all(type(sample)) if each.key == sample.key]
        if not current:
            self._harness.add(sample)
            return f"{name} is created."
        is_builtin = type(sample).__module__.startswith("kubesched.objects")
        # The API server lets few fields of its own kinds change.
        patches = [] if is_builtin else list(_other_values(sample.raw, ()))
        if not patches or self._random.random() < 0.3:
            self._harness.delete(type(sample), sample.key)
            return f"{name} is deleted."
        path, value = self._random.choice(patches)
        patch = value
        for step in reversed(path):
            patch = {step: patch}
        if (changed := current[0].patched(patch)).raw == current[0].raw:
            return ""
        self._harness.add(changed)
        return f"{name} gets {'.'.join(path)} = {value!r}."


def _other_values(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Other values for each field of a custom object, its own among them."""
    if path in (("metadata",), ("apiVersion",), ("kind",)):
        return
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _other_values(item, (*path, key))
    elif isinstance(value, bool):
        yield from ((path, True), (path, False))
    elif isinstance(value, int | float):
        yield from ((path, each) for each in (value, value * 0, value * 10 + 1))
    elif isinstance(value, list):
        yield from ((path, value), (path, []))
    elif isinstance(value, str):
        yield from ((path, value), (path, None))
