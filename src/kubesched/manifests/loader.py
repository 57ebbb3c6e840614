"""Loads files into the objects that a cluster would hold once they had been applied."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kubesched.framework import unchecked
from kubesched.framework.unchecked import Unchecked
from kubesched.manifests import limits, warnings
from kubesched.manifests.admission import Admission, ObjectRefusal, Refusal, Refused
from kubesched.manifests.defaults import NAMESPACE_LABEL
from kubesched.manifests.documents import DocumentEntry, read_entries, too_many_objects
from kubesched.manifests.helm_hooks import unrun_hook
from kubesched.manifests.identity import Identities
from kubesched.manifests.immutable import (
    is_recreated,
    is_rerun_hook,
    may_be_replaced,
    refusal_of_change,
)
from kubesched.manifests.kinds import (
    WORKLOAD_KINDS,
    DaemonSet,
    Job,
    Json,
    PriorityClass,
    ResourceQuota,
    as_workload,
    builtin_kind,
    extra_spec,
    json_of,
    known_classes,
    resized,
)
from kubesched.manifests.listing import Listing, has_form_of_early_snapshot, read_listing
from kubesched.manifests.node_admission import refusal_by_node
from kubesched.manifests.object_counts import ObjectCounts
from kubesched.manifests.operators.applying import Operators
from kubesched.manifests.operators.resources import Bounds, CustomResource, ObjectId
from kubesched.manifests.operators.rules import WorkloadRules
from kubesched.manifests.overlay import is_edited_copy, lay_over, with_replicas_of
from kubesched.manifests.parser import Parser, Undecoded, Unexpanded
from kubesched.manifests.revisions import made_from, owner_of, template_of
from kubesched.manifests.running_templates import before_edit, before_release, recorded_templates
from kubesched.manifests.sources import IN_MEMORY, Given, Source, find_sources
from kubesched.objects import InputError, Namespace, Node, Object, Pod, ReplicaSet
from kubesched.objects.storage import PersistentVolumeClaim
from kubesched.objects.workloads import PodDisruptionBudget

_Key = tuple[type[Object], str, str]
_POLICY_KINDS = ("LimitRange", "ResourceQuota")
_ROLLING_KINDS = ("Deployment", "StatefulSet", "DaemonSet")


class _Version(NamedTuple):
    obj: Object
    dumped: bool
    source: Source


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

    @property
    def unrelated_pending_uids(self) -> frozenset[str]:
        """Those of `pending_uids` whose workloads the release does not name."""
        named = {
            (obj.namespace, (obj.KIND.name, obj.name)) for obj in self.objects if self.is_new(obj)
        }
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

    def with_kinds(self, kinds: Iterable[type[Object]]) -> "Manifests":
        """With the objects of more classes, such as those that plugins watch."""
        kinds = list(kinds)
        wanted = {(cls.KIND.api_version, cls.KIND.name) for cls in kinds}
        parser = Parser(namespace=self.namespace, kinds=kinds)
        loader, rest = _Loader(parser), []
        for each in self.undecoded:
            if (each.api_version, each.kind) in wanted:
                loader.add_entry(each.entry, Source(each.place, None))
            else:
                rest.append(each)
        more = loader.finish(self.paths, self.extended_resource_toleration)
        namespaces = {obj.name for obj in self.objects if type(obj) is Namespace}
        added = [
            obj for obj in more.objects if type(obj) is not Namespace or obj.name not in namespaces
        ]
        return replace(
            self,
            objects=[*added, *self.objects, *_as_other_classes(self.objects, kinds)],
            warnings=list(dict.fromkeys([*self.warnings, *more.warnings])),
            undecoded=rest,
            new_uids=self.new_uids | more.new_uids,
            replaced={**self.replaced, **more.replaced},
        )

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


class _Loader:
    def __init__(self, parser: Parser) -> None:
        self._parser = parser
        self._identities = Identities("input")
        self._objects: dict[_Key, Object] = {}
        self._new: set[_Key] = set()
        self._replaced: dict[_Key, Object] = {}
        self._workload_sources: dict[_Key, Source] = {}
        self._versions: dict[_Key, list[_Version]] = {}
        """Of the objects that are given more than once."""
        self._from_rules: set[_Key] = set()
        """Workloads that only stand for an operator's, and so may differ from the real ones."""
        self._refused: list[Refusal] = []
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
        self._listing.add(read_listing(whole, source.name))
        # Every server has this class, and a list that was written by hand does not.
        from_server = (PriorityClass, "", "system-node-critical") in self._objects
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
        self._refused += mistyped
        # A node or a dumped object is there, whatever becomes of the change to it.
        if parsed and (not mistyped or parsed[1] or isinstance(parsed[0], Node)):
            self._add(*parsed, source)

    def _add(self, obj: Object, dumped: bool, source: Source) -> None:
        cls, namespace = type(obj), obj.namespace
        if not obj.name:
            name = self._identities.name(
                namespace,
                obj.raw["metadata"]["generateName"],
                lambda name: (cls, namespace, name) in self._objects,
            )
            obj = obj.patched({"metadata": {"name": name}})
        key = (cls, namespace, obj.name)
        if key not in self._objects:
            self._put(key, _Version(obj, dumped, source))
        elif key in self._versions:
            self._versions[key].append(_Version(obj, dumped, source))
        else:
            first = (
                self._objects[key],
                key not in self._new,
                self._workload_sources.get(key, source),
            )
            self._versions[key] = [_Version(*first), _Version(obj, dumped, source)]
        if len(self._objects) > limits.MAX_OBJECTS:
            raise too_many_objects(source)
        if cls is Pod:
            if dumped:
                self._dumps.add(source)
        elif cls is PodDisruptionBudget:
            self._sources_with_budgets.add(source)
            if dumped:
                self._dumps.add(source)

    def _put(self, key: _Key, version: _Version) -> None:
        self._objects[key] = version.obj
        (self._new.discard if version.dumped else self._new.add)(key)
        if builtin_kind(version.obj) in WORKLOAD_KINDS:
            self._workload_sources[key] = version.source

    def _lay_over_dumps(self) -> None:
        """Manifests and edited copies lie over what was dumped, wherever they stand."""
        for key, versions in self._versions.items():
            latest = max(each.obj.metadata.generation for each in versions)
            first, *later = sorted(
                versions,
                key=lambda each: (
                    not each.dumped,
                    key in self._workload_sources
                    and each.source not in self._dumps
                    and each.obj.metadata.generation in (0, latest),
                ),
            )
            self._put(key, first)
            for version in later:
                self._lay_over(key, *version)

    def _lay_over(self, key: _Key, obj: Object, dumped: bool, source: Source) -> None:
        old = self._objects[key]
        stored = self._replaced.get(key) if key in self._new else old
        if dumped and stored is not None and is_edited_copy(stored, obj):
            obj, dumped = obj.patched({"status": None}), False
        if stored is not None and not dumped:
            try:
                if (merged := lay_over(old, obj, validate=key not in self._from_rules)) is None:
                    return
            except Refused as refused:
                self._refused.append(ObjectRefusal(obj.KIND.name, obj.key, str(refused)))
                return
            if is_recreated(old, obj) and key[0].KIND.name in _ROLLING_KINDS:
                self._delete_dependents(old)
                stored = None
            obj = obj.from_dict(merged)
            dumped = isinstance(obj, Pod) and bool(obj.metadata.resource_version)
        if stored is not None:
            self._replaced[key] = stored
        self._put(key, _Version(obj, dumped, source))

    def _delete_dependents(self, workload: Object) -> None:
        for key, obj in list(self._objects.items()):
            dependent = key[1] == workload.namespace and isinstance(obj, Pod | ReplicaSet)
            if dependent and owner_of(obj) == (workload.KIND.name, workload.name):
                del self._objects[key]
                self._workload_sources.pop(key, None)

    def _match_dumped_pods(self) -> dict[_Key, list[Pod]]:
        """The dumped pods of each workload that was given only once."""
        unmatched = [key for key in self._workload_sources if key not in self._replaced]
        owned = defaultdict(list)
        for key, obj in self._objects.items() if unmatched else ():
            if isinstance(obj, Pod) and not (key in self._new or obj.terminating):
                owner = owner_of(obj)
                if owner and (owner[0] == "Job" or not obj.finished):
                    owned[obj.namespace, *owner].append(obj)
        matched = {
            key: pods
            for key in unmatched
            if (pods := owned.get((key[1], key[0].KIND.name, key[2])))
        }
        for key in [key for key in matched if key in self._new]:
            workload, pods = self._objects[key], matched[key]
            self._objects[key] = with_replicas_of(pods, workload)
            changes_job = (
                key[0] is Job
                and key not in self._from_rules
                and not made_from(pods[0], template_of(workload))
            )
            if changes_job and not (is_rerun_hook(workload) or may_be_replaced(workload)):
                reason = refusal_of_change("spec.template")
                self._refused.append(ObjectRefusal("Job", workload.key, reason))
                self._new.remove(key)
                del self._objects[key], self._workload_sources[key]
        return matched

    def _find_changed_templates(self, matched: dict[_Key, list[Pod]], admission: Admission) -> None:
        """Give a workload whose template differs from the one that runs its earlier version."""
        recorded = recorded_templates(self._parser.undecoded)
        for key, pods in matched.items():
            kind, obj = key[0].KIND.name, self._objects.get(key)
            if obj is None or kind not in _ROLLING_KINDS or self._has_replica_set(pods[0]):
                continue
            workload = as_workload(obj)
            if key in self._from_rules or not workload.spec.template.spec.containers:
                continue
            if key in self._new:
                earlier = before_release(workload, pods, admission)
            else:
                earlier = before_edit(workload, pods, recorded.get((kind, *key[1:])))
            if earlier is not None:
                raw = obj.raw
                raw["spec"]["template"] = earlier
                self._replaced[key] = obj.from_dict(raw)
                self._new.add(key)

    def _admit_to_nodes(self) -> None:
        """A new pod that names its node comes after the dumped ones, in the order of the input."""
        pods = [(key, obj) for key, obj in self._objects.items() if isinstance(obj, Pod)]
        pinned = [(key, pod) for key, pod in pods if pod.spec.node_name and key in self._new]
        nodes = {obj.name: obj for obj in self._objects.values() if isinstance(obj, Node)}
        if not pinned or not nodes:
            return
        on_node = defaultdict(list)
        for key, pod in pods:
            if key not in self._new:
                on_node[pod.spec.node_name].append(pod)
        for key, pod in pinned:
            name = pod.spec.node_name
            if reason := refusal_by_node(pod, nodes.get(name), on_node[name]):
                self._refused.append(ObjectRefusal("Pod", pod.key, reason))
                self._new.remove(key)
                del self._objects[key]
            else:
                on_node[name].append(pod)

    def _has_replica_set(self, pod: Pod) -> bool:
        """An edit to a dumped Deployment rolls out only if its ReplicaSet is there to compare."""
        owner = pod.controller
        return owner is not None and (ReplicaSet, pod.namespace, owner.name) in self._objects

    def _check_replicas(self) -> None:
        nodes = sum(cls is Node for cls, _, _ in self._objects)
        pods = size = 0
        for key, source in self._workload_sources.items():
            workload = as_workload(self._objects[key])
            if workload.controller and workload.controller.kind == "Deployment":
                continue
            # A dumped DaemonSet has its pods already.
            count = nodes * (key in self._new) if key[0] is DaemonSet else workload.size
            pods += count
            size += count * len(workload.to_json()) * (key in self._new)
            if pods > limits.MAX_REPLICAS or size > limits.MAX_REPLICA_BYTES:
                raise InputError(
                    f"{source.name}: {workload.KIND.name} {workload.key}: brings the pods that "
                    f"workloads ask for past the limit of {limits.MAX_REPLICAS:,}, or of "
                    f"{limits.size_text(limits.MAX_REPLICA_BYTES)}. Ask for fewer replicas."
                )

    def _run_operators(self) -> Operators:
        operators = Operators(self._parser, self._objects.values(), self._replaced.values())
        workloads = list(operators.workloads())
        for (_, kind, namespace, name), obj in operators.inventory.changes.items():
            if obj is None:
                del self._objects[known_classes()[kind], namespace, name]
                self._workload_sources.pop((known_classes()[kind], namespace, name), None)
            else:
                self._objects[type(obj), namespace, name] = obj
        for workload, resource in workloads:
            key = type(workload), workload.namespace, workload.name
            version = _Version(workload, False, Source(resource.place, None))
            self._from_rules.add(key)
            if resource.dumped:
                self._objects[key] = workload
            elif key in self._objects:
                self._lay_over(key, *version)
            else:
                self._put(key, version)
        return operators

    def _keep_within(self, bounds: Mapping[ObjectId, Bounds]) -> None:
        for key, source in list(self._workload_sources.items()) if bounds else ():
            if own := bounds.get(ObjectId.of(workload := self._objects[key])):
                has = as_workload(workload).size
                if (size := own.choose(has)) != has:
                    self._lay_over(key, resized(workload, size), False, source)

    def finish(self, paths: tuple[str, ...], tolerate_extended: bool) -> Manifests:
        self._lay_over_dumps()
        operators = self._run_operators()
        matched = self._match_dumped_pods()
        self._keep_within(operators.bounds)
        self._check_replicas()
        self._assign_uids()
        admission = Admission(extended_resource_toleration=tolerate_extended, salt="input")
        self._admit(admission)
        self._admit_to_nodes()
        self._find_changed_templates(matched, admission)
        self._count_objects()
        objects = list(self._objects.values())
        dumped = [obj for key, obj in self._objects.items() if key not in self._new]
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
            refused=self._refused,
            new_uids=frozenset(self._objects[key].uid for key in self._new),
            pending_uids=frozenset(
                obj.uid
                for obj in dumped
                if isinstance(obj, Pod) and not obj.spec.node_name and not obj.finished
            ),
            replaced={
                self._objects[key].uid: old
                for key, old in self._replaced.items()
                if key in self._objects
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
                    claim = self._objects.get(key)
                    if not isinstance(claim, PersistentVolumeClaim) or (
                        key in self._new and not (key in self._replaced or claim.spec.volume_name)
                    ):
                        yield key[1:]

    def _assign_uids(self) -> None:
        """Replace the UIDs that scrubbing left blank or all alike, and fix references by name."""
        uses = Counter(obj.uid for obj in self._objects.values())
        new_uids = {
            (cls.KIND.name, namespace, name): self._identities.uid(cls.KIND.name, namespace, name)
            for (cls, namespace, name), obj in self._objects.items()
            if not obj.uid or uses[obj.uid] > 1
        }
        for key, obj in self._objects.items() if new_uids else ():
            uid = new_uids.get((obj.KIND.name, *key[1:]))
            if uid is None and not _may_refer(obj, new_uids):
                continue
            raw = obj.raw
            raw["metadata"]["uid"] = uid or obj.uid
            for kind, namespace, reference in _references(obj, raw):
                name = str(reference.get("name"))
                if target := new_uids.get((kind, namespace, name)) or new_uids.get(
                    (kind, "", name)
                ):
                    reference["uid"] = target
            self._objects[key] = obj.from_dict(raw)

    def _admit(self, admission: Admission) -> None:
        """Policies hold wherever they stand in the input, so what they apply to goes last."""
        waiting = []
        for key, obj in self._objects.items():
            if key in self._new and obj.KIND.namespaced and builtin_kind(obj):
                if key in self._replaced and not isinstance(obj, Pod):
                    admission.observe(None, self._updated_by(key))
                waiting.append((key, True))
                continue
            if key in self._new or _lacks_defaults(obj):
                if isinstance(obj, Pod):
                    waiting.append((key, False))
                    continue
                obj = self._objects[key] = admission.admit(key[0], json_of(obj), enforce=False)
            admission.observe(None, obj)
        waiting.sort(key=lambda each: (each[1], each[0][0].KIND.name not in _POLICY_KINDS))
        for key, enforce in waiting:
            obj = self._objects[key]
            try:
                self._objects[key] = admission.admit(key[0], json_of(obj), enforce=enforce)
            except Refused as refused:
                self._refused.append(ObjectRefusal(obj.KIND.name, obj.key, str(refused)))
                self._new.remove(key)
                if old := self._updated_by(key):
                    self._objects[key] = old
                    del self._replaced[key]
                else:
                    del self._objects[key]
            else:
                admission.observe(None, self._objects[key])

    def _updated_by(self, key: _Key) -> Object | None:
        """The dumped object that a manifest changes in place, with the UID that it has here."""
        old, uid = self._replaced.get(key), self._objects[key].uid
        if (
            old is None
            or key[0] is Pod
            or (key[0] is Job and is_recreated(old, self._objects[key]))
        ):
            return None
        return old if old.uid == uid else old.patched({"metadata": {"uid": uid}})

    def _count_objects(self) -> None:
        quotas = [obj for obj in self._objects.values() if isinstance(obj, ResourceQuota)]
        if not quotas:
            return
        counts, parser = ObjectCounts(quotas), self._parser
        self._refused += counts.refusals(parser.undecoded, parser.namespace)
        created = self._new - self._replaced.keys()
        counts.note_undecided(
            (obj for key, obj in self._objects.items() if key not in created),
            (self._objects[key] for key in created),
        )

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
            for name in sorted({namespace for _, namespace, _ in self._objects} - {""})
            if (Namespace, "", name) not in self._objects
        ]


def _lacks_defaults(obj: Object) -> bool:
    """Whether an object that looks dumped was written by hand, so that no server defaulted it."""
    if isinstance(obj, Pod):
        return not obj.metadata.resource_version and extra_spec(obj).dns_policy is None
    if isinstance(obj, Node):
        return not obj.status.allocatable
    if isinstance(obj, Namespace):
        return NAMESPACE_LABEL not in obj.labels
    return not obj.metadata.resource_version and builtin_kind(obj) != "PersistentVolumeClaim"


def _may_refer(obj: Object, new_uids: Mapping[tuple[str, str, str], str]) -> bool:
    return builtin_kind(obj) in ("PersistentVolume", "ResourceClaim") or any(
        (owner.kind, obj.namespace, owner.name) in new_uids
        for owner in obj.metadata.owner_references
    )


def _references(obj: Object, raw: Json) -> Iterator[tuple[str, str, Json]]:
    for owner in filter(None, raw["metadata"].get("ownerReferences") or ()):
        yield owner.get("kind"), obj.namespace, owner
    kind = builtin_kind(obj)
    if kind == "PersistentVolume":
        claim = (raw.get("spec") or {}).get("claimRef")
        # With no UID, the volume is only set aside for a claim of that name.
        if claim and (claim.get("uid") or (raw.get("status") or {}).get("phase") == "Bound"):
            yield "PersistentVolumeClaim", claim.get("namespace"), claim
    elif kind == "ResourceClaim":
        for consumer in filter(None, (raw.get("status") or {}).get("reservedFor") or ()):
            yield "Pod", obj.namespace, consumer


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
