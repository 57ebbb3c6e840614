"""Makes up pods and nodes that a plugin tells apart, to go with the author's own samples."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any, TypeVar

import msgspec

from kubesched.objects import Node, Object, Pod
from kubesched.objects.node import HOSTNAME_LABEL
from kubesched.testing import builders
from kubesched.testing.checks import traits
from kubesched.testing.checks.reads import Read, Reads, lines_run, profiled
from kubesched.testing.checks.rig import PluginAnswers, PluginUnderTest, Rig
from kubesched.testing.checks.traits import Trait

T = TypeVar("T", bound=Object)

_ROUNDS = 8
_MOST_KEYS = 16
_MOST_SAMPLES = 24
_PODS, _NODES = 8, 6
_WORD = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?")
_QUALIFIED = re.compile(rf"[a-z0-9.-]+\.[a-z]+/{_WORD.pattern}")
_NUMBER = re.compile(r"\d+(\.\d+)?")


@dataclass(frozen=True)
class Scene:
    nodes: list[Node]
    pods: list[Pod]
    """Pending ones."""
    residents: list[Pod]
    others: list[Object]
    traits: list[Trait]

    @property
    def setting(self) -> list[Object]:
        return [*self.others, *self.nodes, *self.residents]

    @property
    def everything(self) -> list[Object]:
        return [*self.setting, *self.pods]

    def traits_of(self, kind: type[Object]) -> list[Trait]:
        return [trait for trait in self.traits if trait.kind is kind]

    def describe(self, obj: Object) -> str:
        """Such as "pod-1 (label team=a, cpu=2)"."""
        values = ((trait, trait.of(obj)) for trait in self.traits_of(type(obj)))
        shown = [trait.show(value) for trait, value in values if value not in (None, "default")]
        return f"{obj.name} ({', '.join(shown)})" if shown else obj.name


def renamed(obj: T, name: str) -> T:
    labels = {HOSTNAME_LABEL: name} if HOSTNAME_LABEL in obj.labels else {}
    uid = f"uid-{obj.namespace}-{name}"
    return obj.patched({"metadata": {"name": name, "uid": uid, "labels": labels}})


def plain_scene(samples: Sequence[Object]) -> Scene:
    """The samples, with a pod and a node that have nothing special about them."""
    pods = [each for each in samples if isinstance(each, Pod) and not each.finished]
    nodes = [each for each in samples if isinstance(each, Node)][:_MOST_SAMPLES]
    nodes = nodes or [builders.node("plain-node")]
    names = {node.name for node in nodes}
    pending = [_served(pod) for pod in pods if not pod.spec.node_name][:_MOST_SAMPLES]
    return Scene(
        nodes,
        [*pending, _served(builders.pod("plain-pod"))],
        [_served(pod) for pod in pods if pod.spec.node_name in names],
        [each for each in samples if not isinstance(each, Pod | Node)],
        [],
    )


class SceneBuilder:
    """Varies what the plugin is seen to read, until it reads nothing new and takes every value."""

    def __init__(self, subject: PluginUnderTest, samples: Sequence[Object]) -> None:
        self._subject = subject
        self._samples = samples
        self._given = plain_scene(samples)
        self._reads = Reads()
        self._unfit: set[tuple[tuple[str | int, ...], Any]] = set()

    def scene(self) -> Scene:
        for _ in range(_ROUNDS):
            known = self._traits()
            wide = self._draw(known)
            verdicts = self._watch(wide)
            if self._traits() == known:
                break
        pods = [pod for pod, verdict in zip(wide.pods, verdicts, strict=True) if not verdict.error]
        return self._narrowed(wide, dict(zip(wide.pods, verdicts, strict=True)), pods or wide.pods)

    def _watch(self, scene: Scene) -> list[PluginAnswers]:
        crashes, reads = self._subject.crashes, self._reads
        crashes.clear()
        with Rig(self._subject, scene.everything) as rig:
            verdicts = rig.look(*scene.pods)
            # The in-memory server would decode them anew, so these go to the scheduler itself.
            for obj in (*scene.nodes, *scene.residents):
                rig.scheduler.notify(reads.tapped(rig.get(type(obj), obj.key)))
            pods = [reads.tapped(rig.get(Pod, pod.key)) for pod in scene.pods[::5]]
            for pod in pods:
                rig.scheduler.notify(pod)
            with profiled(reads.note_call):
                rig.run().look(*pods)
                for pod in pods:
                    rig.cue(pod)
        self._learn_from(scene.traits, [crash.error for crash in crashes])
        return verdicts

    def _learn_from(self, known: list[Trait], errors: list[BaseException]) -> None:
        """A value that the plugin cannot parse is our mistake, and hides all that comes after."""
        texts = {str(error) for error in errors if isinstance(error, ValueError)}
        for trait in known:
            words = [value for value in trait.values if isinstance(value, str)]
            refused = [word for word in words if any(repr(word) in text for text in texts)]
            if refused and trait.path[0] == "metadata" and self._culprit(trait, refused, known):
                numeric = any("int" in text or "float" in text for text in texts)
                refused += (word for word in words if numeric and not _NUMBER.fullmatch(word))
                self._unfit.update((trait.path, word) for word in refused)
            if any(isinstance(e, KeyError) and e.args == trait.path[-1:] for e in errors):
                self._unfit.add((trait.path, None))

    def _culprit(self, trait: Trait, values: list[str], known: list[Trait]) -> bool:
        """Whether the plugin fails on these values here, while all other keys hold a number."""
        node, pod = self._given.nodes[0], self._given.pods[-1]
        for each in known:
            if each.path[0] == "metadata" and len(each.path) == 3:
                value = values[0] if each is trait else "1"
                node = each.set(node, value) if each.kind is Node else node
                pod = each.set(pod, value) if each.kind is Pod else pod
        crashes = self._subject.crashes
        crashes.clear()
        with Rig(self._subject, [*self._given.others, node, pod]) as rig:
            rig.look(pod)
            rig.cue(pod)
        return any(repr(values[0]) in str(crash.error) for crash in crashes)

    def _traits(self) -> list[Trait]:
        anatomy = self._subject.anatomy
        constants = [*anatomy.constants, *_leaves(self._arguments())]
        strings = [each for each in constants if isinstance(each, str)]
        found = traits.stock(anatomy.names | set(strings))
        found += (*traits.resource("cpu"), *traits.resource("memory"))
        reads = list(self._reads.seen)
        # A key that is compared, or read through `raw`, shows only as a constant.
        for key in strings:
            if _QUALIFIED.fullmatch(key) and all(read.key != key for read in self._reads.seen):
                parts = anatomy.names.union(strings) & {"labels", "annotations"}
                reads += (Read(kind, part, key) for kind in (Pod, Node) for part in sorted(parts))
        words, values = self._values(constants, {read.key for read in reads})
        for kind, part, key in reads[:_MOST_KEYS]:
            if part == "resources":
                found += [] if key == "pods" else traits.resource(key)
            elif key != HOSTNAME_LABEL:
                given = [
                    getattr(each, part)[key] for each in self._samples if key in getattr(each, part)
                ]
                make = traits.label if part == "labels" else traits.annotation
                likely = (*given[:4], *words)
                trait = make(kind, key, (None, *dict.fromkeys([*likely, *values])))
                found.append(trait._replace(likely=likely))
        distinct: dict[Hashable, Trait] = {}
        for trait in found:
            usable = [
                each
                for each in trait.values
                if not isinstance(each, str | None) or (trait.path, each) not in self._unfit
            ]
            trait = trait._replace(values=tuple(usable) or (None,))
            distinct.setdefault((trait.kind, trait.path), trait)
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
        named = ["node-1"] if "name" in self._subject.anatomy.names else []
        return words[:8], ["a", "b", "true", "0", "1", "2", "100", *beyond, *named]

    def _arguments(self) -> Any:
        defaults = msgspec.structs.fields(self._subject.plugin.Args)
        return [self._subject.args, *(each.default for each in defaults)]

    def _draw(self, known: list[Trait]) -> Scene:
        random, given = Random(0), self._given

        def made(base: T, name: str) -> T:
            raw = renamed(base, name).raw
            for trait in known:
                if trait.kind is type(base):
                    trait.write(raw, trait.draw(random))
            return base.from_dict(raw)

        nodes = [made(builders.node("node"), f"node-{n}") for n in range(1, 21)]
        pods = [made(builders.pod("pod"), f"pod-{n}") for n in range(1, 61)]
        residents = [
            resident(made(builders.pod("pod"), f"resident-{n}"), node.name)
            for n, node in enumerate(nodes[::2] + nodes[::4], 1)
        ]
        sampled = [node for node in given.nodes if node in self._samples]
        return Scene(
            [*sampled, *nodes],
            [*given.pods[:-1], *pods],
            [*(pod for pod in given.residents if sampled), *residents],
            given.others,
            known,
        )

    def _trailblazers(self, wide: Scene, pods: list[Pod]) -> list[Pod]:
        """A few pods that between them take each branch of the plugin that any of them takes."""
        paths = {}
        with Rig(self._subject, wide.everything) as rig:
            for pod in pods:
                with lines_run(self._subject.anatomy.code) as paths[pod]:
                    rig.cue(pod)
                rig.delete(Pod, pod.key)
                rig.run()
        chosen: list[Pod] = []
        while any(paths.values()):
            chosen.append(max(paths, key=lambda pod: len(paths[pod])))
            taken = paths[chosen[-1]]
            paths = {pod: path - taken for pod, path in paths.items()}
        return chosen

    def _narrowed(self, wide: Scene, verdicts: dict[Pod, PluginAnswers], pods: list[Pod]) -> Scene:
        """The samples, and those of the made-up objects that get the most varied answers."""

        def column(node: Node) -> Hashable:
            return tuple(verdicts[pod].nodes.get(node.name) for pod in pods)

        def row(pod: Pod) -> Hashable:
            verdict = verdicts[pod]
            return verdict.gate, tuple(verdict.nodes.get(node.name) for node in nodes)

        own = [node for node in wide.nodes if node in self._samples]
        nodes = own + _varied([node for node in wide.nodes if node not in own], column, _NODES)
        given = self._given.pods[:-1]
        candidates = [pod for pod in pods if pod not in given]
        made_up = self._trailblazers(wide, candidates)[:_PODS]
        others = [pod for pod in candidates if pod not in made_up]
        made_up += _varied(others, row, max(_PODS // 2, _PODS - len(made_up)))
        names = {node.name for node in nodes}
        residents = [pod for pod in wide.residents if pod.spec.node_name in names]
        return replace(wide, nodes=nodes, pods=given + made_up, residents=residents)


def resident(pod: Pod, node_name: str) -> Pod:
    patch = {"nodeName": node_name, "schedulingGates": None}
    return pod.patched({"spec": patch, "status": {"phase": "Running"}})


def _served(pod: Pod) -> Pod:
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
