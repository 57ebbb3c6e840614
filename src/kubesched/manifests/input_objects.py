"""The objects of an input while it is loaded: what was dumped, and what lies over it."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from kubesched.manifests.admission import ObjectRefusal, Refusal, Refused
from kubesched.manifests.identity import Identities
from kubesched.manifests.kinds import ROLLING_KINDS, WORKLOAD_KINDS, Json, builtin_kind
from kubesched.manifests.overlay import is_edited_copy, is_recreated, lay_over
from kubesched.manifests.revisions import owner_of
from kubesched.objects import Object, Pod, ReplicaSet
from kubesched.objects.devices import ResourceClaim
from kubesched.objects.storage import PersistentVolume

ObjectKey = tuple[type[Object], str, str]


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
            owners = ((each.kind, key[1], each.name) for each in obj.metadata.owner_references)
            if uid or key[0] in (PersistentVolume, ResourceClaim) or new_uids.keys() & owners:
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
