"""Loads files into the objects that a cluster would hold once they had been applied."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from kubesched.framework import unchecked
from kubesched.manifests import limits, warnings
from kubesched.manifests.admission import Admission
from kubesched.manifests.defaults import NAMESPACE_LABEL
from kubesched.manifests.documents import DocumentEntry, read_entries, too_many_objects
from kubesched.manifests.dumped_pods import find_changed_templates, match_dumped_pods
from kubesched.manifests.helm_hooks import unrun_hook
from kubesched.manifests.identity import Identities
from kubesched.manifests.input_admission import admit_objects, admit_to_nodes, count_objects
from kubesched.manifests.input_objects import GivenVersion, InputObjects
from kubesched.manifests.input_uids import assign_uids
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
            loader.add_entry(each.entry, Source(each.place, None))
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
        self._dumps: set[Source] = set()
        self._sources_with_budgets: set[Source] = set()

    def read(self, source: Source) -> None:
        warn = self._parser.warnings.append
        for entry in read_entries(source, self._end_list):
            if source.in_folder and not entry.kind and not entry.api_version:
                warn(f"{source.name}: line {entry.line}: is left out, because it has no kind.")
            elif hook := unrun_hook(entry):
                warn(f"{source.name}: {hook} is left out: no install or upgrade runs that hook.")
            else:
                self.add_entry(entry, source)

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

    def add_entry(self, entry: DocumentEntry, source: Source) -> None:
        parsed = self._parser.parse_entry(entry, source.name)
        mistyped = self._parser.take_refusals()
        self._given.refused += mistyped
        # A node or a dumped object is there, whatever becomes of the change to it.
        if parsed and (not mistyped or parsed[1] or isinstance(parsed[0], Node)):
            self._add(*parsed, source)

    def _add(self, obj: Object, dumped: bool, source: Source) -> None:
        cls, namespace = type(obj), obj.namespace
        if not obj.name:
            name = self._identities.name(
                namespace,
                obj.raw["metadata"]["generateName"],
                lambda name: (cls, namespace, name) in self._given.objects,
            )
            obj = obj.patched({"metadata": {"name": name}})
        key = (cls, namespace, obj.name)
        self._given.add(key, obj, dumped, source)
        if len(self._given.objects) > limits.MAX_OBJECTS:
            raise too_many_objects(source)
        if cls is Pod:
            if dumped:
                self._dumps.add(source)
        elif cls is PodDisruptionBudget:
            self._sources_with_budgets.add(source)
            if dumped:
                self._dumps.add(source)

    def _check_replicas(self) -> None:
        nodes = sum(cls is Node for cls, _, _ in self._given.objects)
        pods = size = 0
        for key, source in self._given.workload_sources.items():
            workload = as_workload(self._given.objects[key])
            if workload.controller and workload.controller.kind == "Deployment":
                continue
            # A dumped DaemonSet has its pods already.
            count = nodes * (key in self._given.new) if key[0] is DaemonSet else workload.size
            pods += count
            size += count * len(workload.to_json()) * (key in self._given.new)
            if pods > limits.MAX_REPLICAS or size > limits.MAX_REPLICA_BYTES:
                raise InputError(
                    f"{source.name}: {workload.KIND.name} {workload.key}: brings the pods that "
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
                del self._given.objects[known_classes()[kind], namespace, name]
                self._given.workload_sources.pop((known_classes()[kind], namespace, name), None)
            else:
                self._given.objects[type(obj), namespace, name] = obj
        for workload, resource in workloads:
            key = type(workload), workload.namespace, workload.name
            version = GivenVersion(workload, False, Source(resource.place, None))
            self._given.from_rules.add(key)
            if resource.dumped:
                self._given.objects[key] = workload
            elif key in self._given.objects:
                self._given.lay_over(key, *version)
            else:
                self._given.put(key, version)
        return operators

    def _keep_within(self, bounds: Mapping[ObjectId, Bounds]) -> None:
        for key, source in list(self._given.workload_sources.items()) if bounds else ():
            if own := bounds.get(ObjectId.of(workload := self._given.objects[key])):
                has = as_workload(workload).size
                if (size := own.choose(has)) != has:
                    self._given.lay_over(key, resized(workload, size), False, source)

    def finish(self, paths: tuple[str, ...], tolerate_extended: bool) -> Manifests:
        self._given.lay_over_dumps(self._dumps)
        operators = self._run_operators()
        matched = match_dumped_pods(self._given)
        self._keep_within(operators.bounds)
        self._check_replicas()
        assign_uids(self._given, self._identities)
        admission = Admission(extended_resource_toleration=tolerate_extended, salt="input")
        admit_objects(self._given, admission)
        admit_to_nodes(self._given)
        find_changed_templates(self._given, self._parser.undecoded, matched, admission)
        count_objects(self._given, self._parser)
        objects = list(self._given.objects.values())
        dumped = [obj for key, obj in self._given.objects.items() if key not in self._given.new]
        # A release's own budgets say nothing about those of the cluster.
        if self._dumps & self._sources_with_budgets:
            self._listing.add(Listing({"PodDisruptionBudget"}))
        notices = [*self._parser.warnings, *warnings.absent_owners(objects, dumped, self._listing)]
        notices += warnings.nodes_without_room(objects)
        objects += self._implied_namespaces()
        return Manifests(
            objects=objects,
            warnings=list(dict.fromkeys(notices)),
            rules=self._parser.rules,
            resources=operators.resources,
            listing=self._listing,
            absent_claims=frozenset(self._absent_claims(dumped)),
            undecoded=self._parser.undecoded,
            namespace=self._parser.namespace,
            unexpanded=list(self._parser.unexpanded.values()),
            refused=self._given.refused,
            new_uids=frozenset(self._given.objects[key].uid for key in self._given.new),
            pending_uids=frozenset(
                obj.uid
                for obj in dumped
                if isinstance(obj, Pod) and not obj.spec.node_name and not obj.finished
            ),
            replaced={
                self._given.objects[key].uid: old
                for key, old in self._given.replaced.items()
                if key in self._given.objects
            },
            paths=paths,
            extended_resource_toleration=tolerate_extended,
        )

    def _absent_claims(self, dumped: list[Object]) -> Iterator[tuple[str, str]]:
        """A release's claim of the same name does not say where the volume is."""
        for pod in (each for each in dumped if isinstance(each, Pod) and each.spec.node_name):
            for volume in pod.spec.volumes:
                if (used := volume.persistent_volume_claim) and not pod.finished:
                    key = PersistentVolumeClaim, pod.namespace, used.claim_name
                    claim = self._given.objects.get(key)
                    if not isinstance(claim, PersistentVolumeClaim) or (
                        key in self._given.new
                        and not (key in self._given.replaced or claim.spec.volume_name)
                    ):
                        yield key[1:]

    def _implied_namespaces(self) -> list[Namespace]:
        return [
            Namespace.from_dict(
                {
                    "metadata": {
                        "name": name,
                        "uid": self._identities.uid("Namespace", "", name),
                        "labels": {NAMESPACE_LABEL: name},
                    }
                }
            )
            for name in sorted({namespace for _, namespace, _ in self._given.objects} - {""})
            if (Namespace, "", name) not in self._given.objects
        ]


def _as_other_classes(objects: list[Object], kinds: list[type[Object]]) -> list[Object]:
    """A plugin may have a class of its own for a kind that is also known here."""
    others = [
        (cls, known)
        for cls in dict.fromkeys(kinds)
        if (known := known_classes().get(cls.KIND.name)) and known is not cls
        if known.KIND.api_version == cls.KIND.api_version
    ]
    return [
        cls.from_json(obj.to_json())
        for cls, known in others
        for obj in objects
        if type(obj) is known
    ]
