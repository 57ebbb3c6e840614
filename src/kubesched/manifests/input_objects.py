"""The objects of an input while it is loaded: what was dumped, and what is admitted over it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from kubesched.manifests.admission import Admission, ObjectRefusal, Refusal, Refused, note_unchecked
from kubesched.manifests.defaults import NAMESPACE_LABEL
from kubesched.manifests.identity import Identities
from kubesched.manifests.kinds import (
    ROLLING_KINDS,
    WORKLOAD_KINDS,
    Job,
    Json,
    ResourceQuota,
    builtin_kind,
    json_of,
    usual_class,
)
from kubesched.manifests.node_admission import refusal_by_node
from kubesched.manifests.overlay import is_edited_copy, is_recreated, lay_over
from kubesched.manifests.parser import Parser, is_dumped
from kubesched.manifests.quota import CHARGED_KINDS, count_names, usage_of
from kubesched.manifests.revisions import owner_of
from kubesched.objects import Namespace, Node, Object, Pod, ReplicaSet
from kubesched.objects.devices import ResourceClaim
from kubesched.objects.storage import PersistentVolume

ObjectKey = tuple[type[Object], str, str]
_Counted = dict[str, dict[tuple[str, str], Object]]
"""By namespace, and then by kind and name."""

_POLICY_KINDS = ("LimitRange", "ResourceQuota")
# The control plane puts these into every namespace.
_IN_EVERY_NAMESPACE = (("ConfigMap", "kube-root-ca.crt"), ("ServiceAccount", "default"))


class _GivenVersion(NamedTuple):
    obj: Object
    dumped: bool
    place: str


class InputObjects:
    def __init__(self) -> None:
        self.objects: dict[ObjectKey, Object] = {}
        self.new: set[ObjectKey] = set()
        self.replaced: dict[ObjectKey, Object] = {}
        self.workloads: dict[ObjectKey, str] = {}
        """The file of each."""
        self._versions: dict[ObjectKey, list[_GivenVersion]] = {}
        """Of the objects that are given more than once."""
        self.from_rules: set[ObjectKey] = set()
        """Workloads that only stand for an operator's, and so may differ from the real ones."""
        self.refused: list[Refusal] = []

    def add(self, key: ObjectKey, obj: Object, dumped: bool, place: str) -> None:
        if key not in self.objects:
            self.put(key, obj, dumped, place)
            return
        first = _GivenVersion(self.objects[key], key not in self.new, self.workloads.get(key, ""))
        self._versions.setdefault(key, [first]).append(_GivenVersion(obj, dumped, place))

    def put(self, key: ObjectKey, obj: Object, dumped: bool, place: str) -> None:
        self.objects[key] = obj
        (self.new.discard if dumped else self.new.add)(key)
        if builtin_kind(obj) in WORKLOAD_KINDS:
            self.workloads[key] = place

    def remove(self, key: ObjectKey) -> None:
        del self.objects[key]
        self.new.discard(key)
        self.workloads.pop(key, None)

    def refuse(self, key: ObjectKey, reason: str, stays: Object | None = None) -> None:
        """`stays` is the dumped version that the object would have changed."""
        self.refused.append(ObjectRefusal(key[0].KIND.name, self.objects[key].key, reason))
        if stays:
            self.put(key, stays, True, self.workloads.get(key, ""))
            del self.replaced[key]
        else:
            self.remove(key)

    def lay_over_dumps(self, dumps: set[str]) -> None:
        """Manifests and edited copies lie over what was dumped, wherever they stand."""
        for key, versions in self._versions.items():
            latest = max(each.obj.metadata.generation for each in versions)
            copies = {each for each in versions if each.obj.metadata.generation in (0, latest)}
            copies = {each for each in copies if key in self.workloads and each.place not in dumps}
            first, *later = sorted(versions, key=lambda each: (not each.dumped, each in copies))
            self.put(key, *first)
            for version in later:
                self.lay_over(key, *version)

    def lay_over(self, key: ObjectKey, obj: Object, dumped: bool, place: str) -> None:
        old = self.objects.get(key)
        stored = self.replaced.get(key) if key in self.new else old
        if dumped and stored and is_edited_copy(stored, obj):
            obj, dumped = obj.patched({"status": None}), False
        if old and stored and not dumped:
            try:
                if (merged := lay_over(old, obj, validate=key not in self.from_rules)) is None:
                    return
            except Refused as refused:
                self.refused.append(ObjectRefusal(obj.KIND.name, obj.key, str(refused)))
                return
            if key[0].KIND.name in ROLLING_KINDS and is_recreated(old, obj):
                self._delete_dependents(old)
                stored = None
            obj = obj.from_dict(merged)
            dumped = isinstance(obj, Pod) and bool(obj.metadata.resource_version)
        if stored:
            self.replaced[key] = stored
        self.put(key, obj, dumped, place)

    def _delete_dependents(self, workload: Object) -> None:
        for key, obj in list(self.objects.items()):
            dependent = key[1] == workload.namespace and isinstance(obj, Pod | ReplicaSet)
            if dependent and owner_of(obj) == (workload.KIND.name, workload.name):
                self.remove(key)

    def assign_uids(self, identities: Identities) -> None:
        """Replace the UIDs that scrubbing left blank or all alike, and fix references by name."""
        uses = Counter(obj.metadata.uid for obj in self.objects.values())
        new_uids = {
            (cls.KIND.name, namespace, name): identities.uid(cls.KIND.name, namespace, name)
            for (cls, namespace, name), obj in self.objects.items()
            if not obj.metadata.uid or uses[obj.metadata.uid] > 1
        }
        for key, obj in self.objects.items() if new_uids else ():
            uid = new_uids.get((obj.KIND.name, *key[1:]))
            owners = [(each.kind, key[1], each.name) for each in obj.metadata.owner_references]
            refers = key[0] in (PersistentVolume, ResourceClaim)
            if uid and not (owners or refers):
                self.objects[key] = obj._with_uid(uid)
            elif uid or refers or new_uids.keys() & owners:
                raw = obj.raw
                raw["metadata"]["uid"] = uid or obj.uid
                for kind, namespace, reference in _references(obj, raw):
                    name = str(reference.get("name"))
                    found = new_uids.get((kind, namespace, name)) or new_uids.get((kind, "", name))
                    reference.update({"uid": found} if found else {})
                self.objects[key] = obj.from_dict(raw)


def _references(obj: Object, raw: Json) -> Iterator[tuple[str, str, Json]]:
    for owner in filter(None, raw["metadata"].get("ownerReferences") or ()):
        yield owner.get("kind"), obj.namespace, owner
    if isinstance(obj, PersistentVolume) and (claim := obj.spec.claim_ref):
        # With no UID, the volume is only set aside for a claim of that name.
        if claim.uid or obj.status.phase == "Bound":
            yield "PersistentVolumeClaim", claim.namespace, raw["spec"]["claimRef"]
    elif isinstance(obj, ResourceClaim) and obj.status.reserved_for:
        for consumer in filter(None, raw["status"]["reservedFor"]):
            yield "Pod", obj.namespace, consumer


def admit_objects(given: InputObjects, admission: Admission) -> None:
    """Policies hold wherever they stand in the input, so what they apply to goes last."""
    waiting = []
    for key, obj in given.objects.items():
        if key in given.new and obj.KIND.namespaced and builtin_kind(obj):
            if key in given.replaced and not isinstance(obj, Pod):
                admission.observe(None, _updated_by(given, key))
            waiting.append((key, True))
        elif key not in given.new and not _lacks_defaults(obj):
            admission.observe(None, obj)
        elif isinstance(obj, Pod):
            waiting.append((key, False))
        else:
            given.objects[key] = admission.admit(key[0], json_of(obj), enforce=False)
            admission.observe(None, given.objects[key])
    waiting.sort(key=lambda each: (each[1], each[0][0].KIND.name not in _POLICY_KINDS))
    for key, enforce in waiting:
        try:
            obj = admission.admit(key[0], json_of(given.objects[key]), enforce=enforce)
            admission.observe(None, obj)
            given.objects[key] = obj
        except Refused as refused:
            given.refuse(key, str(refused), _updated_by(given, key))


def admit_to_nodes(given: InputObjects) -> None:
    """A new pod that names its node comes after the dumped ones, in the order of the input."""
    nodes = {obj.name: obj for obj in given.objects.values() if isinstance(obj, Node)}
    pods = [(key, obj) for key, obj in given.objects.items() if isinstance(obj, Pod)]
    if not (nodes and any(key in given.new and pod.spec.node_name for key, pod in pods)):
        return
    on_node: defaultdict[str, list[Pod]] = defaultdict(list)
    for key, pod in sorted(pods, key=lambda each: each[0] in given.new):
        is_pinned = (name := pod.spec.node_name) and key in given.new
        if is_pinned and (reason := refusal_by_node(pod, nodes.get(name), on_node[name])):
            given.refuse(key, reason)
        else:
            on_node[name].append(pod)


def count_objects(given: InputObjects, parser: Parser, admission: Admission) -> None:
    """Applies quotas to the kinds that no simulation holds, such as ConfigMaps. Only what the
    input shows is counted, so what is refused here a cluster refuses too."""
    quotas = [obj for obj in given.objects.values() if isinstance(obj, ResourceQuota)]
    if not quotas:
        return
    dumped, new = _counted_objects(parser, quotas)
    added: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for key in given.new - given.replaced.keys():
        if key[0].KIND.name not in CHARGED_KINDS:
            added[key[1]].update(usage_of(given.objects[key]))
    for namespace in dict.fromkeys(quota.namespace for quota in quotas):
        usages = admission.quota_usages(namespace)
        for usage, obj in product(usages, dumped[namespace].values()):
            usage.record(None, obj)
        for obj in (obj for key, obj in new[namespace].items() if key not in dumped[namespace]):
            if reason := next(filter(None, (each.refusal(obj) for each in usages)), None):
                name = f"{namespace}/{obj.name}"
                given.refused.append(ObjectRefusal(obj.KIND.name, name, reason))
                continue
            added[namespace].update(usage_of(obj))
            for usage in usages:
                usage.record(None, obj)
        for usage in usages:
            for name in usage.undecided(added[namespace]):
                detail = f"A quota on {name} refuses the manifests, unless they exist already."
                fix = "Add the namespace's objects of that kind to the dump."
                note_unchecked(usage.quota, "admission", detail, fix)


def _counted_objects(parser: Parser, quotas: list[ResourceQuota]) -> tuple[_Counted, _Counted]:
    """Of the skipped objects that a quota limits, those that were dumped and the others."""
    limited = {name for quota in quotas for name in quota.spec.hard}
    always = {key: usual_class("v1", key[0])() for key in _IN_EVERY_NAMESPACE}
    dumped: _Counted = defaultdict(lambda: dict(always))
    new: _Counted = defaultdict(dict)
    for index, each in enumerate(parser.undecoded):
        cls = usual_class(each.api_version, each.kind)
        if limited.intersection(count_names(cls.KIND)) and (obj := each.read_as(cls)):
            held = (dumped if is_dumped(obj) else new)[obj.namespace or parser.namespace]
            held[each.kind, obj.name or str(index)] = obj
    return dumped, new


def _updated_by(given: InputObjects, key: ObjectKey) -> Object | None:
    """The dumped object that a manifest changes in place, with the UID that it has here."""
    old, uid = given.replaced.get(key), given.objects[key].uid
    if old is None or key[0] is Pod or (key[0] is Job and is_recreated(old, given.objects[key])):
        return None
    return old if old.uid == uid else old.patched({"metadata": {"uid": uid}})


def _lacks_defaults(obj: Object) -> bool:
    """Whether an object that looks dumped was written by hand, so that no server defaulted it."""
    if isinstance(obj, Pod):
        return not (obj.metadata.resource_version or obj.spec.dns_policy)
    if isinstance(obj, Node):
        return not obj.status.allocatable
    if isinstance(obj, Namespace):
        return NAMESPACE_LABEL not in obj.labels
    return not obj.metadata.resource_version and builtin_kind(obj) != "PersistentVolumeClaim"
