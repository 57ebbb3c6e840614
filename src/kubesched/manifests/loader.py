"""Loads files into the objects that a cluster would hold once they had been applied."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec

from kubesched.framework import unchecked
from kubesched.framework.unchecked import Unchecked
from kubesched.manifests import limits
from kubesched.manifests.admission import Admission, Refusal
from kubesched.manifests.documents import DocumentEntry, decode, read_entries, too_many_objects
from kubesched.manifests.dumped_pods import find_changed_templates, match_dumped_pods
from kubesched.manifests.identity import Identities
from kubesched.manifests.input_objects import (
    InputObjects,
    admit_objects,
    admit_to_nodes,
    count_objects,
)
from kubesched.manifests.kinds import Json, as_map, as_workload, known_classes, resized
from kubesched.manifests.operators.applying import Operators
from kubesched.manifests.operators.resources import Bounds, CustomResource, ObjectId
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.manifests.parser import Parser, Undecoded, Unexpanded, check_namespace, was_stored
from kubesched.manifests.revisions import owner_of
from kubesched.manifests.sources import IN_MEMORY, Given, Source, find_sources, is_path
from kubesched.objects import InputError, Namespace, Node, Object, Pod
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.objects.workloads import PodDisruptionBudget

LISTING_KEY = "kubesched"
"""Where a snapshot's List keeps its `Listing`."""
_HOOK = "helm.sh/hook"
_RUN_BY_A_RELEASE = {"pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"}


@dataclass
class Listing:
    listed: set[str] = field(default_factory=set)
    """The names of the kinds that were listed in every namespace, or that are not served."""
    forbidden: set[str] = field(default_factory=set)
    everything: bool = False
    """For a cluster that was written by hand and then simulated, so that it only looks dumped."""
    version: str = ""
    """The API server's, if it was asked."""
    unchecked: list[Unchecked] = field(default_factory=list)
    """What was open about the input that a snapshot was made from, and that it does not show."""

    def has(self, kind: str) -> bool:
        return self.everything or kind in self.listed

    def to_json(self) -> Json:
        kinds = {"listed": sorted(self.listed), "forbidden": sorted(self.forbidden)}
        others = {"version": self.version, "unchecked": self.unchecked}
        return kinds | {key: value for key, value in others.items() if value}

    def add(self, other: "Listing") -> None:
        self.version = other.version or self.version
        self.listed |= other.listed
        self.forbidden = (self.forbidden | other.forbidden) - self.listed


@dataclass(frozen=True)
class Manifests:
    objects: list[Object]
    """In input order, defaulted and admitted. Namespaces that were only named come last."""
    warnings: list[str] = field(default_factory=list)
    undecoded: Sequence[Undecoded] = ()
    namespace: str = "default"
    """For objects that name none."""
    unexpanded: list[Unexpanded] = field(default_factory=list)
    refused: list[Refusal] = field(default_factory=list)
    """What the API server would not create or change. `objects` is as it would be left."""
    new_uids: frozenset[str] = frozenset()
    """Of the objects that no server has seen in this form."""
    pending_uids: frozenset[str] = frozenset()
    """Of the pods that were already waiting for a node in a dump."""
    replaced: Mapping[str, Object] = field(default_factory=dict)
    """By UID, the dumped version of each object that a later file changed."""
    paths: tuple[str, ...] = ()
    extended_resource_toleration: bool = False
    namespace_chosen: bool = False
    absent_claims: frozenset[tuple[str, str]] = frozenset()
    """By namespace and name, those that running pods use and that the input lacks."""
    rules: WorkloadRules = field(default_factory=WorkloadRules)
    resources: Sequence[CustomResource] = ()
    """The objects that a rule covers. They are among `undecoded` too."""
    listing: Listing = field(default_factory=Listing)
    unchecked: Sequence[Unchecked] = ()
    """What was added to the collector while loading. Every answer from this input lists it."""

    def is_new(self, obj: Object) -> bool:
        return obj.uid in self.new_uids

    @cached_property
    def nodes_beside_dump(self) -> list[Node]:
        """Those given as manifests where others are dumped. The dump's DaemonSets are due there."""
        nodes = [obj for obj in self.objects if isinstance(obj, Node)]
        return [] if all(map(self.is_new, nodes)) else list(filter(self.is_new, nodes))

    @cached_property
    def unrelated_pending_uids(self) -> frozenset[str]:
        """Those of `pending_uids` whose workloads the release does not name."""
        new = filter(self.is_new, self.objects)
        named = {(obj.namespace, (obj.KIND.name, obj.name)) for obj in new}
        pending = (obj for obj in self.objects if obj.uid in self.pending_uids)
        return frozenset(pod.uid for pod in pending if (pod.namespace, owner_of(pod)) not in named)

    @property
    def unseen_claims(self) -> frozenset[tuple[str, str]]:
        """Those of `absent_claims` that the cluster is likely to have."""
        return frozenset() if self.listing.has("PersistentVolumeClaim") else self.absent_claims

    @property
    def skipped(self) -> Counter[str]:
        kinds = (each.kind for each in self.undecoded if not self.rules.find(*each[:2]))
        return Counter(kind for kind in kinds if kind != "ControllerRevision")

    def require_nodes(self) -> None:
        if not any(isinstance(obj, Node) for obj in self.objects):
            raise InputError(
                f"{', '.join(self.paths)}: the input has no nodes to schedule on. Add a file of "
                "Node objects with -f, such as the output of `kubesched snapshot` or of "
                "`kubectl get nodes -o yaml`."
            )


def load(
    given: Iterable[Given],
    *,
    namespace: str | None = None,
    extended_resource_toleration: bool = False,
    rules: WorkloadRules | None = None,
) -> Manifests:
    """Needs no plugin: other kinds stay as JSON until `with_kinds`. Raises `InputError`."""
    given = list(given)
    check_namespace(namespace or "default")
    loader = _Loader(Parser(namespace=namespace or "default", rules=rules))
    names = (os.fspath(each) if is_path(each) else IN_MEMORY for each in given)
    paths = tuple("standard input" if name == "-" else name for name in dict.fromkeys(names))
    with unchecked.collecting() as found:
        for source in find_sources(given):
            loader.read(source)
        loaded = loader.finish(extended_resource_toleration)
    return replace(loaded, paths=paths, unchecked=found.entries, namespace_chosen=bool(namespace))


def with_kinds(manifests: Manifests, kinds: Iterable[type[Object]]) -> Manifests:
    """With the objects of more classes, such as those that plugins watch."""
    kinds = list(kinds)
    wanted = {(version, cls.KIND.name) for cls in kinds for version in cls.KIND.api_versions}
    loader, rest = _Loader(Parser(namespace=manifests.namespace, kinds=kinds)), []
    for each in manifests.undecoded:
        if (each.api_version, each.kind) in wanted:
            loader.add_entry(each.entry, each.place)
        else:
            rest.append(each)
    more = loader.finish(manifests.extended_resource_toleration)
    held = {obj.name for obj in manifests.objects if type(obj) is Namespace}
    added = [obj for obj in more.objects if type(obj) is not Namespace or obj.name not in held]
    return replace(
        manifests,
        objects=[*added, *manifests.objects, *_as_other_classes(manifests.objects, kinds)],
        warnings=list(dict.fromkeys([*manifests.warnings, *more.warnings])),
        undecoded=rest,
        new_uids=manifests.new_uids | more.new_uids,
        replaced={**manifests.replaced, **more.replaced},
    )


class _Loader:
    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._identities = Identities("input")
        self._given = InputObjects()
        self._listing = Listing()
        self._dumps: set[str] = set()
        self._files_with_budgets: set[str] = set()

    def read(self, source: Source) -> None:
        warn = self._parser.warnings.append
        for entry in read_entries(source):
            if isinstance(entry, dict):
                self._end_list(source, entry)
            elif source.in_folder and not entry.kind and not entry.api_version:
                warn(f"{source.name}: line {entry.line}: is left out, because it has no kind.")
            elif hook := _unrun_hook(entry, source.name):
                warn(f"{source.name}: {hook} is left out: no install or upgrade runs that hook.")
            else:
                self.add_entry(entry, source.name)

    def _end_list(self, source: Source, whole: Json) -> None:
        try:
            listing = msgspec.convert(whole.get(LISTING_KEY, {}), Listing)
        except msgspec.ValidationError as error:
            problem = f"{source.name}: {LISTING_KEY}: {error}."
            raise InputError(f"{problem} Save the snapshot again.") from error
        self._listing.add(listing)
        unchecked.extend(listing.unchecked)
        # Every server has this class, and a list that was written by hand does not.
        critical = known_classes()["PriorityClass"], "", "system-node-critical"
        # The first snapshots have no listing. Unlike kubectl's lists, they have no `metadata`.
        is_early = list(whole) == ["apiVersion", "items", "kind"] and whole["kind"] == "List"
        if is_early and critical in self._given.objects:
            self._listing.add(Listing(set(known_classes())))
        if as_map(whole.get("metadata")).get("continue"):
            detail = f"A list in {source.name} is only one page of a longer one."
            unchecked.add("kinds", detail, "Save it whole, or use `kubesched snapshot`.")
        elif whole.get("kind") == "PodDisruptionBudgetList":
            self._listing.add(Listing({"PodDisruptionBudget"}))

    def add_entry(self, entry: DocumentEntry, place: str) -> None:
        if not (parsed := self._parser.parse_entry(entry, place)):
            return
        obj, dumped = parsed
        cls, namespace, objects = type(obj), obj.metadata.namespace, self._given.objects
        if mistyped := self._parser.take_refusals():
            self._given.refused += mistyped
            # A node or a dumped object is there, whatever becomes of the change to it.
            if not (dumped or cls is Node):
                return
        if not (name := obj.metadata.name):
            prefix = obj.raw["metadata"]["generateName"]
            names = self._identities.names(namespace, prefix)
            name = next(each for each in names if (cls, namespace, each) not in objects)
            obj = obj.patched({"metadata": {"name": name}})
        self._given.add((cls, namespace, name), obj, dumped, place)
        if len(objects) > limits.MAX_OBJECTS:
            raise too_many_objects(place)
        if dumped and cls in (Pod, PodDisruptionBudget):
            self._dumps.add(place)
        if cls is PodDisruptionBudget:
            self._files_with_budgets.add(place)

    def _check_replicas(self) -> None:
        nodes = sum(cls is Node for cls, _, _ in self._given.objects)
        pods = size = 0
        for key, place in self._given.workloads.items():
            if (owner := self._given.objects[key].controller) and owner.kind == "Deployment":
                continue
            workload, is_new = as_workload(self._given.objects[key]), key in self._given.new
            # A dumped DaemonSet has its pods already.
            count = nodes * is_new if workload.KIND.name == "DaemonSet" else workload.size
            pods += count
            size += count * len(workload.to_json()) * is_new
            limits.check_pods(pods, size, f"{place}: {workload.KIND.name} {workload.key}")

    def _keep_within(self, bounds: Mapping[ObjectId, Bounds]) -> None:
        for key, place in list(self._given.workloads.items()) if bounds else ():
            if own := bounds.get(ObjectId.of(workload := self._given.objects[key])):
                has = as_workload(workload).size
                if (size := own.choose(has)) != has:
                    self._given.lay_over(key, resized(workload, size), False, place)

    def finish(self, tolerate_extended: bool) -> Manifests:
        given, parser = self._given, self._parser
        given.lay_over_dumps(self._dumps)
        operators = Operators(parser, given)
        operators.apply()
        matched = match_dumped_pods(given)
        self._keep_within(operators.bounds)
        self._check_replicas()
        given.assign_uids(self._identities)
        admission = Admission(extended_resource_toleration=tolerate_extended, salt="input")
        admit_objects(given, admission)
        admit_to_nodes(given)
        find_changed_templates(given, parser.undecoded, matched, admission)
        count_objects(given, parser, admission)
        objects = list(given.objects.values())
        new_uids = frozenset(given.objects[key].uid for key in given.new)
        pods = [obj for obj in objects if isinstance(obj, Pod) and obj.uid not in new_uids]
        # A release's own budgets say nothing about those of the cluster.
        if self._dumps & self._files_with_budgets:
            self._listing.add(Listing({"PodDisruptionBudget"}))
        live = [pod for pod in pods if not pod.finished]
        changed = [key for key in given.replaced if key in given.objects]
        named = sorted({namespace for _, namespace, _ in given.objects} - {""})
        implied = ({"name": name} for name in named if (Namespace, "", name) not in given.objects)
        return Manifests(
            objects=objects + [admission.admit(Namespace, {"metadata": each}) for each in implied],
            warnings=list(dict.fromkeys([*parser.warnings, *self._warnings(objects, pods)])),
            rules=parser.rules,
            resources=operators.resources,
            listing=self._listing,
            absent_claims=frozenset(self._absent_claims(live)),
            undecoded=parser.undecoded,
            namespace=parser.namespace,
            unexpanded=list(parser.unexpanded.values()),
            refused=given.refused,
            new_uids=new_uids,
            pending_uids=frozenset(pod.uid for pod in live if not pod.spec.node_name),
            replaced={given.objects[key].uid: given.replaced[key] for key in changed},
            extended_resource_toleration=tolerate_extended,
        )

    def _absent_claims(self, dumped: list[Pod]) -> Iterator[tuple[str, str]]:
        """A release's claim of the same name does not say where the volume is."""
        for pod in (each for each in dumped if each.spec.node_name):
            for volume in pod.spec.volumes:
                if used := volume.persistent_volume_claim:
                    key = PersistentVolumeClaim, pod.namespace, used.claim_name
                    claim = self._given.objects.get(key)
                    is_added = key in self._given.new and key not in self._given.replaced
                    is_bound = isinstance(claim, PersistentVolumeClaim) and claim.spec.volume_name
                    if claim is None or (is_added and not is_bound):
                        yield key[1:]

    def _warnings(self, objects: list[Object], dumped: list[Pod]) -> Iterator[str]:
        """Of input that is valid, but is unlikely to be simulated as its author expects."""
        kinds = {obj.KIND.name for obj in objects}
        owners = {owner.kind for pod in dumped if (owner := pod.controller)}
        for kind in ("ReplicaSet", "StatefulSet"):
            # That changes scores only, so it is no reason to fail the gate.
            if kind in owners and kind not in kinds and not self._listing.has(kind):
                yield (
                    f"The dump has no {kind}s, so their pods are not spread by default. "
                    "`kubesched snapshot` saves all that is needed."
                )
        nodes = (obj for obj in objects if isinstance(obj, Node))
        if names := [node.name for node in nodes if "pods" not in node.status.allocatable]:
            yield (
                f"{len(names)} node(s), such as {names[0]}, have no `pods` in status.allocatable "
                "or status.capacity, so no pod fits there. Add `pods: 110`."
            )


def _as_other_classes(objects: list[Object], kinds: list[type[Object]]) -> Iterator[Object]:
    """A plugin may have a class of its own for a kind that is also known here."""
    for cls in dict.fromkeys(kinds):
        known = known_classes().get(cls.KIND.name, cls)
        if known is not cls and known.KIND.api_version == cls.KIND.api_version:
            yield from (cls.from_json(obj.to_json()) for obj in objects if type(obj) is known)


def _unrun_hook(entry: DocumentEntry, place: str) -> str | None:
    """`helm template` prints every hook, though an install or an upgrade runs only some. Gives the
    object's kind, name and hooks, if it is new and no release would create it."""
    if _HOOK.encode() not in entry.data:
        return None
    meta = as_map(decode(entry.data, place).get("metadata"))
    hooks = str(as_map(meta.get("annotations")).get(_HOOK) or "")
    is_run = _RUN_BY_A_RELEASE.intersection(hook.strip().lower() for hook in hooks.split(","))
    if not hooks or is_run or was_stored(meta):
        return None
    return f"{entry.kind} {meta.get('name', '')} ({_HOOK}: {hooks})"
