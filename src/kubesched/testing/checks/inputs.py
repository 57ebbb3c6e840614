"""Generates pods and nodes that a plugin tells apart, to go with the author's own samples."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, TypeVar

import msgspec

from kubesched.objects import Node, Object, Pod
from kubesched.objects.node import HOSTNAME_LABEL
from kubesched.testing import builders
from kubesched.testing.checks import fields
from kubesched.testing.checks.fields import Field
from kubesched.testing.checks.harness import Harness, PluginAnswers, PluginUnderTest
from kubesched.testing.checks.reads import Read, Reads, lines_run, profiled

T = TypeVar("T", bound=Object)

_ROUNDS = 8
_MOST_KEYS = 16
_MOST_SAMPLES = 24
_PODS, _NODES = 8, 6
_WORD = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?")
_QUALIFIED = re.compile(rf"[a-z0-9.-]+\.[a-z]+/{_WORD.pattern}")
_NUMBER = re.compile(r"\d+(\.\d+)?")


@dataclass(frozen=True)
class Inputs:
    nodes: list[Node]
    pods: list[Pod]
    """Pending ones."""
    placed: list[Pod]
    others: list[Object]
    fields: list[Field]

    @property
    def everything(self) -> list[Object]:
        return [*self.others, *self.nodes, *self.placed, *self.pods]

    def fields_of(self, kind: type[Object]) -> list[Field]:
        return [field for field in self.fields if field.kind is kind]

    def resource_mixes(self) -> list[Node]:
        """Copies of the first node that offer the extended resources in other proportions."""
        offers = [each for each in self.fields_of(Node) if "allocatable" in each.path]
        extended = [each for each in offers if None in each.values][:3]
        nodes = self.nodes[:1] if extended else []
        for field in extended:
            nodes = [field.set(node, value) for node in nodes for value in field.values if value]
        return [renamed(node, f"{node.name}-mix-{n}") for n, node in enumerate(nodes, 1)]

    def describe(self, obj: Object) -> str:
        """Such as "pod-1 (label team=a, cpu=2)"."""
        values = ((field, field.of(obj)) for field in self.fields_of(type(obj)))
        shown = [field.show(value) for field, value in values if value not in (None, "default")]
        return f"{obj.name} ({', '.join(shown)})" if shown else obj.name


def renamed(obj: T, name: str) -> T:
    labels = {HOSTNAME_LABEL: name} if HOSTNAME_LABEL in obj.labels else {}
    uid = f"uid-{obj.namespace}-{name}"
    return obj.patched({"metadata": {"name": name, "uid": uid, "labels": labels}})


def plain_inputs(samples: Sequence[Object]) -> Inputs:
    """The samples, with a pod and a node that have nothing special about them."""
    pods = [each for each in samples if isinstance(each, Pod) and not each.finished]
    nodes = [each for each in samples if isinstance(each, Node)][:_MOST_SAMPLES]
    nodes = nodes or [builders.node("plain-node")]
    names = {node.name for node in nodes}
    pending = [_with_identity(pod) for pod in pods if not pod.spec.node_name][:_MOST_SAMPLES]
    return Inputs(
        nodes,
        [*pending, _with_identity(builders.pod("plain-pod"))],
        [_with_identity(pod) for pod in pods if pod.spec.node_name in names],
        [each for each in samples if not isinstance(each, Pod | Node)],
        [],
    )


class InputGenerator:
    """Varies what the plugin is seen to read, until it reads nothing new and takes every value."""

    def __init__(self, subject: PluginUnderTest, samples: Sequence[Object]) -> None:
        self._subject = subject
        self._samples = samples
        self._given = plain_inputs(samples)
        self._reads = Reads()
        self._unusable: set[tuple[tuple[str | int, ...], Any]] = set()

    def generate(self) -> Inputs:
        for _ in range(_ROUNDS):
            known = self._fields()
            generated = self._draw(known)
            answers = self._watch(generated)
            if self._fields() == known:
                break
        pods = [
            pod for pod, answer in zip(generated.pods, answers, strict=True) if not answer.error
        ]
        return self._narrowed(
            generated, dict(zip(generated.pods, answers, strict=True)), pods or generated.pods
        )

    def _watch(self, inputs: Inputs) -> list[PluginAnswers]:
        crashes, reads = self._subject.crashes, self._reads
        crashes.clear()
        with Harness(self._subject, inputs.everything) as harness:
            answers = harness.answers(*inputs.pods)
            # The in-memory server would decode them anew, so these go to the scheduler itself.
            for obj in (*inputs.nodes, *inputs.placed):
                harness.scheduler.notify(reads.recording(harness.get(type(obj), obj.key)))
            pods = [reads.recording(harness.get(Pod, pod.key)) for pod in inputs.pods[::5]]
            for pod in pods:
                harness.scheduler.notify(pod)
            with profiled(reads.note_call):
                harness.run().answers(*pods)
                for pod in pods:
                    harness.attempt(pod)
        self._drop_unusable_values(inputs.fields, [crash.error for crash in crashes])
        return answers

    def _drop_unusable_values(self, known: list[Field], errors: list[BaseException]) -> None:
        """Drops generated values that the plugin cannot parse, since they hide its later code."""
        texts = {str(error) for error in errors if isinstance(error, ValueError)}
        for field in known:
            words = [value for value in field.values if isinstance(value, str)]
            refused = [word for word in words if any(repr(word) in text for text in texts)]
            if refused and field.path[0] == "metadata" and self._fails_on(field, refused, known):
                numeric = any("int" in text or "float" in text for text in texts)
                refused += (word for word in words if numeric and not _NUMBER.fullmatch(word))
                self._unusable.update((field.path, word) for word in refused)
            if any(isinstance(e, KeyError) and e.args == field.path[-1:] for e in errors):
                self._unusable.add((field.path, None))

    def _fails_on(self, field: Field, values: list[str], known: list[Field]) -> bool:
        """Whether the plugin fails on these values here, while all other keys hold a number."""
        node, pod = self._given.nodes[0], self._given.pods[-1]
        for each in known:
            if each.path[0] == "metadata" and len(each.path) == 3:
                value = values[0] if each is field else "1"
                node = each.set(node, value) if each.kind is Node else node
                pod = each.set(pod, value) if each.kind is Pod else pod
        crashes = self._subject.crashes
        crashes.clear()
        with Harness(self._subject, [*self._given.others, node, pod]) as harness:
            harness.answers(pod)
            harness.attempt(pod)
        return any(repr(values[0]) in str(crash.error) for crash in crashes)

    def _fields(self) -> list[Field]:
        internals = self._subject.internals
        constants = [*internals.constants, *_leaves(self._arguments())]
        strings = [each for each in constants if isinstance(each, str)]
        found = fields.named_in(internals.names | set(strings))
        found += (*fields.resource("cpu"), *fields.resource("memory"))
        reads = list(self._reads.seen)
        # A key that is compared, or read through `raw`, shows only as a constant.
        for key in strings:
            if _QUALIFIED.fullmatch(key) and all(read.key != key for read in self._reads.seen):
                parts = internals.names.union(strings) & {"labels", "annotations"}
                reads += (Read(kind, part, key) for kind in (Pod, Node) for part in sorted(parts))
        words, values = self._values(constants, {read.key for read in reads})
        for kind, part, key in reads[:_MOST_KEYS]:
            if part == "resources":
                found += [] if key == "pods" else fields.resource(key)
            elif key != HOSTNAME_LABEL:
                given = [
                    getattr(each, part)[key] for each in self._samples if key in getattr(each, part)
                ]
                make = fields.label if part == "labels" else fields.annotation
                likely = (*given[:4], *words)
                field = make(kind, key, (None, *dict.fromkeys([*likely, *values])))
                found.append(field._replace(likely=likely))
        distinct: dict[Hashable, Field] = {}
        for field in found:
            usable = [
                each
                for each in field.values
                if not isinstance(each, str | None) or (field.path, each) not in self._unusable
            ]
            field = field._replace(values=tuple(usable) or (None,))
            distinct.setdefault((field.kind, field.path), field)
        return list(distinct.values())

    def _values(self, constants: list[Any], keys: set[str]) -> tuple[list[str], list[str]]:
        """For labels and annotations: the plugin's own words, and some others."""
        words = [each for each in constants if isinstance(each, str) and _WORD.fullmatch(each)]
        words = [word for word in words if word not in keys | {"cpu", "memory", "pods"}]
        limits = [each for each in constants if type(each) is int and 2 < each < 10**6]
        if self._subject.has("score", "score_node"):
            # A label that holds a score is not meant to be given more than a score can be.
            limits = [each for each in limits if each < 100]
        beyond = [str(each + 1) for each in limits[:2]]
        named = ["node-1"] if "name" in self._subject.internals.names else []
        return words[:8], ["a", "b", "true", "0", "1", "2", "100", *beyond, *named]

    def _arguments(self) -> Any:
        defaults = msgspec.structs.fields(self._subject.plugin.Args)
        return [self._subject.args, *(each.default for each in defaults)]

    def _draw(self, known: list[Field]) -> Inputs:
        random, given = Random(0), self._given

        def made(base: T, name: str) -> T:
            raw = renamed(base, name).raw
            for field in known:
                if field.kind is type(base):
                    field.write(raw, field.draw(random))
            return base.from_dict(raw)

        nodes = [made(builders.node("node"), f"node-{n}") for n in range(1, 21)]
        pods = [made(builders.pod("pod"), f"pod-{n}") for n in range(1, 61)]
        placed = [
            placed_copy(made(builders.pod("pod"), f"placed-{n}"), node.name)
            for n, node in enumerate(nodes[::2] + nodes[::4], 1)
        ]
        sampled = [node for node in given.nodes if node in self._samples]
        return Inputs(
            [*sampled, *nodes],
            [*given.pods[:-1], *pods],
            [*(pod for pod in given.placed if sampled), *placed],
            given.others,
            known,
        )

    def _covering_branches(self, generated: Inputs, pods: list[Pod]) -> list[Pod]:
        """A few pods that between them take each branch of the plugin that any of them takes."""
        paths = {}
        with Harness(self._subject, generated.everything) as harness:
            for pod in pods:
                with lines_run(self._subject.internals.code) as paths[pod]:
                    harness.attempt(pod)
                harness.delete(Pod, pod.key)
                harness.run()
        chosen: list[Pod] = []
        while any(paths.values()):
            chosen.append(max(paths, key=lambda pod: len(paths[pod])))
            taken = paths[chosen[-1]]
            paths = {pod: path - taken for pod, path in paths.items()}
        return chosen

    def _narrowed(
        self, generated: Inputs, answers: dict[Pod, PluginAnswers], pods: list[Pod]
    ) -> Inputs:
        """The samples, and those of the generated objects that get the most varied answers."""

        def column(node: Node) -> Hashable:
            return tuple(answers[pod].nodes.get(node.name) for pod in pods)

        def row(pod: Pod) -> Hashable:
            answer = answers[pod]
            return answer.gate, tuple(answer.nodes.get(node.name) for node in nodes)

        own = [node for node in generated.nodes if node in self._samples]
        nodes = own + _varied([node for node in generated.nodes if node not in own], column, _NODES)
        given = self._given.pods[:-1]
        candidates = [pod for pod in pods if pod not in given]
        made_up = self._covering_branches(generated, candidates)[:_PODS]
        others = [pod for pod in candidates if pod not in made_up]
        made_up += _varied(others, row, max(_PODS // 2, _PODS - len(made_up)))
        names = {node.name for node in nodes}
        placed = [pod for pod in generated.placed if pod.spec.node_name in names]
        return replace(generated, nodes=nodes, pods=given + made_up, placed=placed)


def placed_copy(pod: Pod, node_name: str) -> Pod:
    patch = {"nodeName": node_name, "schedulingGates": None}
    return pod.patched({"spec": patch, "status": {"phase": "Running"}})


def _with_identity(pod: Pod) -> Pod:
    namespace = pod.namespace or "default"
    metadata = {"namespace": namespace, "uid": pod.uid or f"uid-{namespace}-{pod.name}"}
    return pod.patched({"metadata": metadata, "spec": {"schedulerName": None}})


def _varied(objects: list[T], signature: Callable[[T], Hashable], count: int) -> list[T]:
    """One of each signature first, and the most mixed signatures before the others."""
    firsts: dict[Hashable, T] = {}
    for obj in objects:
        firsts.setdefault(signature(obj), obj)
    mixed = sorted(firsts, key=lambda each: -len(set(_leaves(each)) - {None}))
    chosen = list(dict.fromkeys([*(firsts[each] for each in mixed), *objects]))[:count]
    return [obj for obj in objects if obj in chosen]


def _leaves(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in _leaves(part)]
    return [value]
