"""Generates pods and nodes that a plugin tells apart, to go with the author's own samples."""

import re
from collections.abc import Hashable, Iterable, Sequence
from random import Random
from typing import Any, NamedTuple

import msgspec

from kubesched.framework.api import O
from kubesched.objects import Node, Object, Pod
from kubesched.objects.node import HOSTNAME_LABEL, ZONE_LABEL
from kubesched.testing import builders
from kubesched.testing.checks.harness import Harness, PluginAnswers, PluginUnderTest, Setup
from kubesched.testing.checks.introspection import Reads, lines_run, profiled

_ROUNDS = 8
_MOST_KEYS = 16
_MOST_SAMPLES = 24
_PODS, _NODES = 8, 6
_WORD = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?")
_QUALIFIED = re.compile(rf"[a-z0-9.-]+\.[a-z]+/{_WORD.pattern}")
_NUMBER = re.compile(r"\d+(\.\d+)?")


class Field(NamedTuple):
    kind: type[Object]
    name: str
    path: tuple[str | int, ...]
    values: tuple[Any, ...]
    """None stands for leaving the field out."""
    mutable: bool = True
    """Whether the API server lets it change."""
    likely: tuple[str, ...] = ()
    """Those of the values that the plugin's code or the samples have."""

    def draw(self, random: Random) -> Any:
        likely = [each for each in self.likely if each in self.values]
        if None in self.values and random.random() < 0.2:
            return None
        return random.choice(likely if likely and random.random() < 0.5 else self.values)

    def of(self, obj: Object) -> Any:
        value: Any = obj.raw
        try:
            for step in self.path:
                value = value[step]
        except LookupError:
            return None
        return value

    def set(self, obj: O, value: Any) -> O:
        raw = obj.raw
        self.write(raw, value)
        return obj.from_dict(raw)

    def write(self, raw: Any, value: Any) -> None:
        for step in self.path[:-1]:
            raw = raw[step] if isinstance(step, int) else raw.setdefault(step, {})
        if value is None:
            raw.pop(self.path[-1], None)
        else:
            raw[self.path[-1]] = value

    def show(self, value: Any) -> str:
        if value is None:
            return f"no {self.name}"
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        return f"{self.name}={text}"


def _keyed(kind: type[Object], part: str, key: str, values: Iterable[str]) -> Field:
    """`part` is labels or annotations."""
    return Field(kind, f"{part.removesuffix('s')} {key}", ("metadata", part, key), (None, *values))


def _resource(name: str) -> list[Field]:
    wanted, offered = {
        "cpu": ((None, "100m", "1", "3"), ("2", "8", "64")),
        "memory": ((None, "128Mi", "1Gi", "4Gi"), ("4Gi", "16Gi", "256Gi")),
    }.get(name, ((None, "1", "2"), (None, "2", "8")))
    return [
        Field(Pod, name, (*_CONTAINER, "resources", "requests", name), wanted, mutable=False),
        Field(Node, name, ("status", "allocatable", name), offered),
    ]


def _spec(name: str, *values: Any, mutable: bool = False) -> Field:
    return Field(Pod, name, ("spec", *name.split(".")), (None, *values), mutable)


_CONTAINER = ("spec", "containers", 0)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_TAINTS = "taints tolerations tolerates tolerated_by untolerated"
_SELECTORS = "node_selector nodeSelector node_affinity required_nodes selects"
_NEIGHBOURS = "pod_affinity pod_anti_affinity topology_spread_constraints"
_ZONES = ("zone-a", "zone-b")
_IMAGES = ("registry.example/app:1", "other.example/tool:latest")
_IN_ZONE = {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": ["zone-b"]}]}
_NEEDS_ZONE = {_REQUIRED: {"nodeSelectorTerms": [_IN_ZONE]}}
_PREFERS_ZONE = {_PREFERRED: [{"weight": 50, "preference": _IN_ZONE}]}
_TERM = {"topologyKey": ZONE_LABEL, "labelSelector": {"matchLabels": {"app": "a"}}}
_NEAR = ({_REQUIRED: [_TERM]}, {_PREFERRED: [{"weight": 50, "podAffinityTerm": _TERM}]})
_SPREADS = [
    [_TERM | {"maxSkew": 1, "whenUnsatisfiable": rule}]
    for rule in ("DoNotSchedule", "ScheduleAnyway")
]
_TAINTED = [[{"key": "special", "effect": each}] for each in ("NoSchedule", "PreferNoSchedule")]
_OWNERS = [
    [{"apiVersion": version, "kind": kind, "name": "owner", "uid": kind, "controller": True}]
    for version, kind in (("example.com/v1", "Workload"), ("apps/v1", "DaemonSet"))
]
_OWNED = Field(Pod, "ownerReferences", ("metadata", "ownerReferences"), (None, *_OWNERS), False)
_CONDITIONS = [[{"type": "Ready", "status": status}] for status in ("True", "False")]
_HELD_IMAGES = [[{"names": [name], "sizeBytes": 2**29}] for name in _IMAGES]

# Each typed field, after the names in a plugin's code that go with it.
_BY_WORDS: list[tuple[str, Field]] = [
    ("namespace", Field(Pod, "namespace", ("metadata", "namespace"), ("default", "other"), False)),
    ("priority pods_below", _spec("priority", 10, 1000)),
    ("priority_class_name priorityClassName", _spec("priorityClassName", "high")),
    ("preemption_policy preemptionPolicy", _spec("preemptionPolicy", "Never")),
    ("serviceAccountName", _spec("serviceAccountName", "a", "b")),
    ("runtimeClassName", _spec("runtimeClassName", "a", "b")),
    ("hostNetwork", _spec("hostNetwork", True)),
    ("scheduling_gates schedulingGates", _spec("schedulingGates", [{"name": "a"}], mutable=True)),
    (_TAINTS, _spec("tolerations", [{"operator": "Exists"}], mutable=True)),
    (_TAINTS, Field(Node, "taints", ("spec", "taints"), (None, *_TAINTED))),
    (_SELECTORS, _spec("nodeSelector", *({ZONE_LABEL: zone} for zone in _ZONES))),
    (_SELECTORS, _spec("affinity.nodeAffinity", _NEEDS_ZONE, _PREFERS_ZONE)),
    (f"{_SELECTORS} {_NEIGHBOURS}", _keyed(Node, "labels", ZONE_LABEL, _ZONES)),
    (_NEIGHBOURS, _keyed(Pod, "labels", "app", ("a", "b"))),
    ("pod_affinity", _spec("affinity.podAffinity", *_NEAR)),
    ("pod_anti_affinity", _spec("affinity.podAntiAffinity", *_NEAR)),
    ("topology_spread_constraints", _spec("topologySpreadConstraints", *_SPREADS)),
    ("ports", Field(Pod, "ports", (*_CONTAINER, "ports"), (None, [{"hostPort": 80}]), False)),
    ("image", Field(Pod, "image", (*_CONTAINER, "image"), _IMAGES)),
    ("images", Field(Node, "images", ("status", "images"), (None, *_HELD_IMAGES), False)),
    ("spec.unschedulable", Field(Node, "unschedulable", ("spec", "unschedulable"), (None, True))),
    ("conditions", Field(Node, "conditions", ("status", "conditions"), tuple(_CONDITIONS))),
    ("controller owner_references", _OWNED),
]


class Inputs(NamedTuple):
    subject: PluginUnderTest
    nodes: list[Node]
    pods: list[Pod]
    """Pending ones."""
    placed: list[Pod]
    others: list[Object]
    fields: list[Field]

    def harness(self, *more: Object, setup: Setup = "usual") -> Harness:
        objects = [*self.others, *self.nodes, *self.placed, *self.pods, *more]
        return Harness(self.subject, objects, setup)

    def answers(self, *pods: Pod) -> dict[Pod, PluginAnswers]:
        """Of a plugin that has just been set up."""
        with self.harness() as harness:
            return dict(zip(pods, harness.answers(*pods), strict=True))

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
        if not isinstance(obj, Pod | Node):
            return f"{obj.KIND.name} {obj.key}"
        values = ((field, field.of(obj)) for field in self.fields_of(type(obj)))
        shown = [field.show(value) for field, value in values if value not in (None, "default")]
        return f"{obj.name} ({', '.join(shown)})" if shown else obj.name


def renamed(obj: O, name: str) -> O:
    labels = {HOSTNAME_LABEL: name} if HOSTNAME_LABEL in obj.labels else {}
    uid = f"uid-{obj.namespace}-{name}"
    return obj.patched({"metadata": {"name": name, "uid": uid, "labels": labels}})


class InputGenerator:
    """Varies what the plugin is seen to read, until it reads nothing new and takes every value."""

    def __init__(self, subject: PluginUnderTest, samples: Sequence[Object]) -> None:
        self._subject, self._samples, self._reads = subject, samples, Reads()
        pods = [each for each in samples if isinstance(each, Pod) and not each.finished]
        self._own_nodes = [each for each in samples if isinstance(each, Node)][:_MOST_SAMPLES]
        names = {node.name for node in self._own_nodes}
        pending = [pod for pod in pods if not pod.spec.node_name][:_MOST_SAMPLES]
        self.plain = Inputs(
            subject,
            self._own_nodes or [builders.node("plain-node")],
            [_with_identity(pod) for pod in (*pending, builders.pod("plain-pod"))],
            [_with_identity(pod) for pod in pods if pod.spec.node_name in names],
            [each for each in samples if not isinstance(each, Pod | Node)],
            [],
        )
        """The samples, with a pod and a node that have nothing special about them."""
        defaults = [each.default for each in msgspec.structs.fields(subject.plugin.Args)]
        self._constants = [*subject.constants, *_leaves([subject.args, *defaults])]
        self._unusable: set[tuple[tuple[str | int, ...], Any]] = set()

    def generate(self) -> Inputs:
        for _ in range(_ROUNDS):
            generated = self._draw(self._fields())
            answers = self._watch(generated)
            if self._fields() == generated.fields:
                break
        return self._narrowed(generated, dict(zip(generated.pods, answers, strict=True)))

    def _watch(self, inputs: Inputs) -> list[PluginAnswers]:
        reads = self._reads
        with inputs.harness() as harness:
            answers = harness.answers(*inputs.pods)
            # The in-memory server would decode them anew, so these go to the scheduler itself.
            pods = [reads.recording(harness.get(Pod, pod.key)) for pod in inputs.pods[::5]]
            rest = [harness.get(type(obj), obj.key) for obj in (*inputs.nodes, *inputs.placed)]
            for obj in (*map(reads.recording, rest), *pods):
                harness.scheduler.notify(obj)
            with profiled(reads.note_call):
                harness.run().answers(*pods)
                for pod in pods:
                    harness.attempt(pod)
        self._drop_unusable_values(inputs.fields, [error for _, error in self._subject.crashes])
        return answers

    def _drop_unusable_values(self, known: list[Field], errors: list[BaseException]) -> None:
        """Drops generated values that the plugin cannot parse, since they hide its later code."""
        texts = {str(error) for error in errors if isinstance(error, ValueError)}
        for field in known:
            words = [value for value in field.values if isinstance(value, str)]
            refused = [word for word in words if any(repr(word) in text for text in texts)]
            if refused and field.path[0] == "metadata" and self._fails_on(field, refused[0], known):
                numeric = any("int" in text or "float" in text for text in texts)
                refused += (word for word in words if numeric and not _NUMBER.fullmatch(word))
                self._unusable.update((field.path, word) for word in refused)
            if any(isinstance(e, KeyError) and e.args == field.path[-1:] for e in errors):
                self._unusable.add((field.path, None))

    def _fails_on(self, field: Field, value: str, known: list[Field]) -> bool:
        """Whether the plugin fails on this value here, while all other keys hold a number."""
        objects: dict[type, Any] = {Node: self.plain.nodes[0], Pod: self.plain.pods[-1]}
        for each in known:
            if each.path[0] == "metadata" and len(each.path) == 3:
                objects[each.kind] = each.set(objects[each.kind], value if each is field else "1")
        with Harness(self._subject, [*self.plain.others, *objects.values()]) as harness:
            harness.answers(objects[Pod])
            harness.attempt(objects[Pod])
        return any(repr(value) in str(error) for _, error in self._subject.crashes)

    def _fields(self) -> list[Field]:
        strings = [each for each in self._constants if isinstance(each, str)]
        names = self._subject.names.union(strings)
        found = [field for words, field in _BY_WORDS if names.intersection(words.split())]
        found += (*_resource("cpu"), *_resource("memory"))
        reads, seen = list(self._reads), {key for _, _, key in self._reads}
        # A key that is compared, or read through `raw`, shows only as a constant.
        unseen = [key for key in strings if _QUALIFIED.fullmatch(key) and key not in seen]
        parts = sorted(names & {"labels", "annotations"})
        reads += ((kind, part, key) for key in unseen for kind in (Pod, Node) for part in parts)
        keys = {"cpu", "memory", "pods", *seen, *unseen}
        words = [each for each in strings if _WORD.fullmatch(each) and each not in keys][:8]
        for kind, part, key in reads[:_MOST_KEYS]:
            if part == "resources":
                found += [] if key == "pods" else _resource(key)
            elif key != HOSTNAME_LABEL:
                maps = (getattr(each, part) for each in self._samples)
                likely = (*[each[key] for each in maps if key in each][:4], *words)
                values = dict.fromkeys([*likely, *self._usual_values()])
                found.append(_keyed(kind, part, key, values)._replace(likely=likely))
        distinct: dict[Hashable, Field] = {}
        for field in found:
            unusable = [value for path, value in self._unusable if path == field.path]
            usable = tuple(each for each in field.values if each not in unusable)
            distinct.setdefault((field.kind, field.path), field._replace(values=usable or (None,)))
        return list(distinct.values())

    def _usual_values(self) -> list[str]:
        """For labels and annotations, beside the plugin's own words."""
        # A label that holds a score is not meant to be given more than a score can be.
        most = 100 if self._subject.has("score", "score_node") else 10**6
        beyond = [str(n + 1) for n in self._constants if type(n) is int and 2 < n < most]
        named = ["node-1"] if "name" in self._subject.names else []
        return ["a", "b", "true", "0", "1", "2", "100", *beyond[:2], *named]

    def _draw(self, known: list[Field]) -> Inputs:
        random, given = Random(0), self.plain

        def made(base: O, name: str) -> O:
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
        nodes, pods = self._own_nodes + nodes, given.pods[:-1] + pods
        return given._replace(nodes=nodes, pods=pods, placed=given.placed + placed, fields=known)

    def _covering_branches(self, generated: Inputs, pods: list[Pod]) -> list[Pod]:
        """A few pods that between them take each branch of the plugin that any of them takes."""
        paths = {}
        with generated.harness() as harness:
            for pod in pods:
                with lines_run(self._subject.code) as paths[pod]:
                    harness.attempt(pod)
                harness.delete(Pod, pod.key)
                harness.run()
        chosen: list[Pod] = []
        while any(paths.values()):
            chosen.append(max(paths, key=lambda pod: len(paths[pod])))
            taken = paths[chosen[-1]]
            paths = {pod: path - taken for pod, path in paths.items()}
        return chosen

    def _narrowed(self, generated: Inputs, answers: dict[Pod, PluginAnswers]) -> Inputs:
        """The samples, and those of the generated objects that get the most varied answers."""
        pods = [pod for pod, answer in answers.items() if not answer.error] or generated.pods
        own, given = self._own_nodes, self.plain.pods[:-1]
        columns = {
            node: tuple(answers[pod].nodes.get(node.name) for pod in pods)
            for node in generated.nodes[len(own) :]
        }
        nodes = own + _varied(columns, _NODES)
        candidates = [pod for pod in pods if pod not in given]
        made_up = self._covering_branches(generated, candidates)[:_PODS]
        names = [node.name for node in nodes]
        others = (pod for pod in candidates if pod not in made_up)
        rows = {pod: (answers[pod].gate, *map(answers[pod].nodes.get, names)) for pod in others}
        made_up += _varied(rows, max(_PODS // 2, _PODS - len(made_up)))
        placed = [pod for pod in generated.placed if pod.spec.node_name in names]
        return generated._replace(nodes=nodes, pods=given + made_up, placed=placed)


def placed_copy(pod: Pod, node_name: str) -> Pod:
    patch = {"nodeName": node_name, "schedulingGates": None}
    return pod.patched({"spec": patch, "status": {"phase": "Running"}})


def _with_identity(pod: Pod) -> Pod:
    metadata = {"uid": pod.uid or f"uid-{pod.namespace}-{pod.name}"}
    return pod.patched({"metadata": metadata, "spec": {"schedulerName": None}})


def _varied(signatures: dict[O, tuple[Any, ...]], count: int) -> list[O]:
    """One of each signature first, and the most mixed signatures before the others."""
    firsts: dict[tuple[Any, ...], O] = {}
    for obj, signature in signatures.items():
        firsts.setdefault(signature, obj)
    mixed = sorted(firsts, key=lambda each: -len(set(each) - {None}))
    chosen = list(dict.fromkeys([*(firsts[each] for each in mixed), *signatures]))[:count]
    return [obj for obj in signatures if obj in chosen]


def _leaves(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in _leaves(part)]
    return [value]
