"""What is left when an object is given twice: the later one, as if it had been applied."""

from collections.abc import Sequence

from kubesched.framework import unchecked
from kubesched.manifests.admission import Refused
from kubesched.manifests.defaults import add_once, containers_of
from kubesched.manifests.immutable import immutable_change, is_recreated, refusal_of_change
from kubesched.manifests.kinds import WORKLOAD_KINDS, Json, builtin_kind
from kubesched.manifests.revisions import (
    RESTARTED_ANNOTATION,
    TEMPLATE_HASH_LABEL,
    made_from,
    template_hash,
    template_of,
)
from kubesched.manifests.running_templates import note_removed_fields
from kubesched.objects import Object, Pod
from kubesched.objects.patch import merge_patch, without_nulls

# Servers and controllers write much of these, and a manifest leaves that in place.
_MERGED_KINDS = ("PersistentVolumeClaim", "PersistentVolume", "ResourceClaim", "Namespace")


def lay_over(old: Object, new: Object, *, validate: bool = True) -> Json | None:
    """The JSON that results, or None if `old` stays as it is.

    It has the UID of `old`, unless the object is deleted and made again. Raises `Refused`.
    """
    kind = builtin_kind(new)
    before: Json = without_nulls(old.raw)
    after: Json = without_nulls(new.raw)
    if is_recreated(old, new):
        after["metadata"].pop("uid", None)
        return after
    if validate and (fixed := immutable_change(old, new)):
        raise Refused(refusal_of_change(fixed))
    if isinstance(old, Pod):
        note_removed_fields(old, after)
        return _changed_in_place(old, before, after) if old.spec.node_name else after
    if kind in _MERGED_KINDS:
        after.pop("status", None)
        return merge_patch(before, after)
    for field in ("uid", "creationTimestamp", "ownerReferences"):
        if field in before["metadata"]:
            after["metadata"].setdefault(field, before["metadata"][field])
    if kind in ("Node", "Job"):
        after["status"] = before.get("status", {}) | after.get("status", {})
        if "capacity" in (given := new.raw.get("status") or {}) and "allocatable" not in given:
            after["status"].pop("allocatable", None)
    if kind == "Node" and "status" not in new.raw:
        # It describes no whole node, and the kubelet's labels outlive a `kubectl apply`.
        labels = new.raw["metadata"].get("labels") or {}
        after["metadata"]["labels"] = merge_patch(dict(old.labels), labels)
    if kind in WORKLOAD_KINDS:
        _keep_unmanaged(before["spec"], after["spec"])
    return after


def _changed_in_place(old: Pod, before: Json, after: Json) -> Json | None:
    """A pod that has a node keeps it, and takes the few changes that a server allows."""
    if made_from(old, template_of(old.from_dict(after))):
        return None
    for field in ("labels", "annotations"):
        before["metadata"].setdefault(field, {}).update(after["metadata"].get(field, {}))
    images = {each.get("name"): each.get("image", "") for each in containers_of(after["spec"])}
    for container in containers_of(before["spec"]):
        container["image"] = images.get(container.get("name"), container.get("image", ""))
    for toleration in after["spec"].get("tolerations", ()):
        add_once(before["spec"].setdefault("tolerations", []), toleration)
    return before


def is_edited_copy(old: Object, new: Object) -> bool:
    """Whether a workload that looks dumped changes the template of one that was dumped before."""
    status = new.raw.get("status") if builtin_kind(new) in WORKLOAD_KINDS else None
    observed = status.get("observedGeneration") if isinstance(status, dict) else None
    if isinstance(observed, int) and observed > old.metadata.generation > 0:
        # Its controller has acted on the change, so this is only a later dump.
        return False
    return (
        builtin_kind(new) in ("Deployment", "StatefulSet", "DaemonSet", "Job")
        and new.uid in ("", old.uid)
        and template_hash(template_of(old)) != template_hash(template_of(new))
    )


def with_replicas_of(pods: Sequence[Pod], workload: Object) -> Object:
    """Absent `replicas` keeps what runs, also where a dump has the pods but not their owner."""
    given = workload.raw["spec"].get("replicas") is not None
    if given or not pods or workload.KIND.name in ("DaemonSet", "Job"):
        return workload
    replicas = len(pods)
    if len({pod.labels.get(TEMPLATE_HASH_LABEL) for pod in pods}) > 1:
        replicas = max(1, sum(bool(pod.spec.node_name) for pod in pods))
        unchecked.add(
            "kinds",
            "These are in a rollout and give no replicas, so running pods are taken for them.",
            "Add the dump's Deployments.",
            [f"{workload.KIND.name} {workload.key}"],
            kind="Deployment",
        )
    return workload.patched({"spec": {"replicas": replicas}})


def _keep_unmanaged(before: Json, after: Json) -> None:
    if "replicas" in before:
        after.setdefault("replicas", before["replicas"])
    annotations = before["template"].get("metadata", {}).get("annotations", {})
    if RESTARTED_ANNOTATION in annotations:
        kept = after["template"].setdefault("metadata", {}).setdefault("annotations", {})
        kept.setdefault(RESTARTED_ANNOTATION, annotations[RESTARTED_ANNOTATION])
