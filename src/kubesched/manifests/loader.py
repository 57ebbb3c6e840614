"""Loads files into the objects that a cluster would hold once they had been applied."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import msgspec

from kubesched.framework import unchecked
from kubesched.manifests import limits
from kubesched.manifests.admission import Admission
from kubesched.manifests.defaults import NAMESPACE_LABEL
from kubesched.manifests.documents import DocumentEntry, read_entries, too_many_objects
from kubesched.manifests.dumped_pods import find_changed_templates, match_dumped_pods
from kubesched.manifests.identity import Identities
from kubesched.manifests.input_admission import admit_objects, admit_to_nodes, count_objects
from kubesched.manifests.input_objects import InputObjects
from kubesched.manifests.kinds import (
    DaemonSet,
    Json,
    PriorityClass,
    as_workload,
    known_classes,
    resized,
)
from kubesched.manifests.listing import Listing, has_form_of_early_snapshot, read_listing
from kubesched.manifests.loaded import Manifests
from kubesched.manifests.operators.applying import Operators
from kubesched.manifests.operators.resources import Bounds, ObjectId
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.manifests.parser import Parser, check_namespace
from kubesched.manifests.sources import IN_MEMORY, Given, Source, find_sources
from kubesched.objects import InputError, Namespace, Node, Object, Pod
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.objects.workloads import PodDisruptionBudget

_HOOK = "helm.sh/hook"
_RUN_BY_A_RELEASE = {"pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"}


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
    names = (
        os.fspath(each) if isinstance(each, str | os.PathLike) else IN_MEMORY for each in given
    )
    paths = tuple("standard input" if name == "-" else name for name in dict.fromkeys(names))
    with unchecked.collecting() as found:
        for source in find_sources(given):
            loader.read(source)
        manifests = loader.finish(paths, extended_resource_toleration)
    return replace(manifests, unchecked=found.entries, namespace_chosen=bool(namespace))


def with_kinds(manifests: Manifests, kinds: Iterable[type[Object]]) -> Manifests:
    """With the objects of more classes, such as those that plugins watch."""
    kinds = list(kinds)
    wanted = {(version, cls.KIND.name) for cls in kinds for version in cls.KIND.api_versions}
    parser = Parser(namespace=manifests.namespace, kinds=kinds)
    loader, rest = _Loader(parser), []
    for each in manifests.undecoded:
        if (each.api_version, each.kind) in wanted:
            loader.add_entry(each.entry, each.place)
        else:
            rest.append(each)
    more = loader.finish(manifests.paths, manifests.extended_resource_toleration)
    namespaces = {obj.name for obj in manifests.objects if type(obj) is Namespace}
    added = [
        obj for obj in more.objects if type(obj) is not Namespace or obj.name not in namespaces
    ]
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
        for entry in read_entries(source, self._end_list):
            if source.in_folder and not entry.kind and not entry.api_version:
                warn(f"{source.name}: line {entry.line}: is left out, because it has no kind.")
            elif hook := _unrun_hook(entry):
                warn(f"{source.name}: {hook} is left out: no install or upgrade runs that hook.")
            else:
                self.add_entry(entry, source.name)

    def _end_list(self, source: Source, whole: Json) -> None:
        self._listing.add(listing := read_listing(whole, source.name))
        unchecked.extend(listing.unchecked)
        # Every server has this class, and a list that was written by hand does not.
        from_server = (PriorityClass, "", "system-node-critical") in self._given.objects
        if from_server and has_form_of_early_snapshot(whole):
            self._listing.add(Listing(set(known_classes())))
        if isinstance(metadata := whole.get("metadata"), dict) and metadata.get("continue"):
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
            name = self._identities.name(
                namespace, prefix, lambda n: (cls, namespace, n) in objects
            )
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
            workload = as_workload(self._given.objects[key])
            # A dumped DaemonSet has its pods already.
            count = nodes * (key in self._given.new) if key[0] is DaemonSet else workload.size
            pods += count
            size += count * len(workload.to_json()) * (key in self._given.new)
            if pods > limits.MAX_REPLICAS or size > limits.MAX_REPLICA_BYTES:
                raise InputError(
                    f"{place}: {workload.KIND.name} {workload.key}: brings the pods that "
                    f"workloads ask for past the limit of {limits.MAX_REPLICAS:,}, or of "
                    f"{limits.size_text(limits.MAX_REPLICA_BYTES)}. Ask for fewer replicas."
                )

    def _run_operators(self) -> Operators:
        operators = Operators(
            self._parser, self._given.objects.values(), self._given.replaced.values()
        )
        workloads = list(operators.workloads())
        for (_, kind, namespace, name), obj in operators.inventory.changes.items():
            if obj is None:
                self._given.remove((known_classes()[kind], namespace, name))
            else:
                self._given.objects[type(obj), namespace, name] = obj
        for workload, resource in workloads:
            key = type(workload), workload.namespace, workload.name
            self._given.from_rules.add(key)
            if resource.dumped:
                self._given.objects[key] = workload
            else:
                self._given.lay_over(key, workload, False, resource.place)
        return operators

    def _keep_within(self, bounds: Mapping[ObjectId, Bounds]) -> None:
        for key, place in list(self._given.workloads.items()) if bounds else ():
            if own := bounds.get(ObjectId.of(workload := self._given.objects[key])):
                has = as_workload(workload).size
                if (size := own.choose(has)) != has:
                    self._given.lay_over(key, resized(workload, size), False, place)

    def finish(self, paths: tuple[str, ...], tolerate_extended: bool) -> Manifests:
        self._given.lay_over_dumps(self._dumps)
        operators = self._run_operators()
        matched = match_dumped_pods(self._given)
        self._keep_within(operators.bounds)
        self._check_replicas()
        self._given.assign_uids(self._identities)
        admission = Admission(extended_resource_toleration=tolerate_extended, salt="input")
        admit_objects(self._given, admission)
        admit_to_nodes(self._given)
        find_changed_templates(self._given, self._parser.undecoded, matched, admission)
        count_objects(self._given, self._parser)
        objects = list(self._given.objects.values())
        new_uids = frozenset(self._given.objects[key].uid for key in self._given.new)
        pods = [obj for obj in objects if isinstance(obj, Pod) and obj.uid not in new_uids]
        # A release's own budgets say nothing about those of the cluster.
        if self._dumps & self._files_with_budgets:
            self._listing.add(Listing({"PodDisruptionBudget"}))
        notices = [*self._parser.warnings, *self._warnings(objects, pods)]
        objects += self._implied_namespaces()
        return Manifests(
            objects=objects,
            warnings=list(dict.fromkeys(notices)),
            rules=self._parser.rules,
            resources=operators.resources,
            listing=self._listing,
            absent_claims=frozenset(self._absent_claims(pods)),
            undecoded=self._parser.undecoded,
            namespace=self._parser.namespace,
            unexpanded=list(self._parser.unexpanded.values()),
            refused=self._given.refused,
            new_uids=new_uids,
            pending_uids=frozenset(
                pod.uid for pod in pods if not (pod.spec.node_name or pod.finished)
            ),
            replaced={
                self._given.objects[key].uid: old
                for key, old in self._given.replaced.items()
                if key in self._given.objects
            },
            paths=paths,
            extended_resource_toleration=tolerate_extended,
        )

    def _absent_claims(self, dumped: list[Pod]) -> Iterator[tuple[str, str]]:
        """A release's claim of the same name does not say where the volume is."""
        for pod in (each for each in dumped if each.spec.node_name):
            for volume in pod.spec.volumes:
                if (used := volume.persistent_volume_claim) and not pod.finished:
                    key = PersistentVolumeClaim, pod.namespace, used.claim_name
                    claim = self._given.objects.get(key)
                    if not isinstance(claim, PersistentVolumeClaim) or (
                        key in self._given.new
                        and not (key in self._given.replaced or claim.spec.volume_name)
                    ):
                        yield key[1:]

    def _implied_namespaces(self) -> Iterator[Namespace]:
        for name in sorted({namespace for _, namespace, _ in self._given.objects} - {""}):
            if (Namespace, "", name) not in self._given.objects:
                uid = self._identities.uid("Namespace", "", name)
                meta = {"name": name, "uid": uid, "labels": {NAMESPACE_LABEL: name}}
                yield Namespace.from_dict({"metadata": meta})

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


def _unrun_hook(entry: DocumentEntry) -> str | None:
    """`helm template` prints every hook, though an install or an upgrade runs only some. Gives the
    object's kind, name and hooks, if it is new and no release would create it."""
    if _HOOK.encode() not in entry.data:
        return None
    try:
        meta = Object.from_json(entry.data).metadata
    except msgspec.DecodeError:
        return None
    hooks = meta.annotations.get(_HOOK)
    if not hooks or meta.resource_version or meta.uid or meta.creation_timestamp:
        return None
    if _RUN_BY_A_RELEASE.intersection(hook.strip().lower() for hook in hooks.split(",")):
        return None
    return f"{entry.kind} {meta.name} ({_HOOK}: {hooks})"
