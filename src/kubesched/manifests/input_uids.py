"""Gives each object of an input a UID of its own."""

from collections import Counter
from collections.abc import Iterator, Mapping

from kubesched.manifests.identity import Identities
from kubesched.manifests.input_objects import InputObjects
from kubesched.manifests.kinds import (
    Json,
    builtin_kind,
)
from kubesched.objects import Object


def assign_uids(given: InputObjects, identities: Identities) -> None:
    """Replace the UIDs that scrubbing left blank or all alike, and fix references by name."""
    uses = Counter(obj.uid for obj in given.objects.values())
    new_uids = {
        (cls.KIND.name, namespace, name): identities.uid(cls.KIND.name, namespace, name)
        for (cls, namespace, name), obj in given.objects.items()
        if not obj.uid or uses[obj.uid] > 1
    }
    for key, obj in given.objects.items() if new_uids else ():
        uid = new_uids.get((obj.KIND.name, *key[1:]))
        if uid is None and not _may_refer(obj, new_uids):
            continue
        raw = obj.raw
        raw["metadata"]["uid"] = uid or obj.uid
        for kind, namespace, reference in _references(obj, raw):
            name = str(reference.get("name"))
            if target := new_uids.get((kind, namespace, name)) or new_uids.get((kind, "", name)):
                reference["uid"] = target
        given.objects[key] = obj.from_dict(raw)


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
