"""The changes that the check of hints makes to its cluster. Each comes with its description."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from random import Random
from typing import Any

from kubesched.objects import Node, Object, Pod
from kubesched.testing.checks.harness import Harness
from kubesched.testing.checks.inputs import Inputs, placed_copy, renamed

_MOST_PLACED = 3
_HEADER = ("apiVersion", "kind", "metadata")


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
                yield self._add(node)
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
        node = self._random.choice(nodes)
        pod = placed_copy(renamed(model, f"neighbour-{next(self._numbers)}"), node.name)
        return self._add(pod, f"starts on {node.name}")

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
        content = {k: v for k, v in sample.raw.items() if k not in _HEADER}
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
