"""What is left when an object is given twice: the later one, as if it had been applied.

The API server will not change some fields, but some tools delete the object first.
"""

import re
from typing import Any

import msgspec

from kubesched.manifests.admission import Admission, Refused, note_unchecked
from kubesched.manifests.defaults import add_once, containers_of
from kubesched.manifests.kinds import (
    ROLLING_KINDS,
    WORKLOAD_KINDS,
    Json,
    ResourceClaimTemplate,
    as_map,
    as_workload,
    builtin_kind,
    json_of,
    values_at,
)
from kubesched.manifests.limit_ranges import LIMIT_RANGER_ANNOTATION
from kubesched.manifests.revisions import (
    RESTARTED_ANNOTATION,
    made_from,
    parameters_checksum,
    surplus_fields,
    template_hash,
    template_of,
    without_defaults,
)
from kubesched.objects import Object, Pod
from kubesched.objects.devices import ResourceClaim
from kubesched.objects.omitted import OMITTED_ANNOTATION
from kubesched.objects.patch import merge_patch
from kubesched.objects.quantity import parse_amount
from kubesched.objects.storage import PersistentVolumeClaim

# Servers and controllers write much of these, and a manifest leaves that in place.
_MERGED_KINDS = ("PersistentVolumeClaim", "PersistentVolume", "ResourceClaim", "Namespace")
# By kind, each field with its default. With None, it is compared only if both versions give it:
# a server may have filled it in, and a snapshot may have left it out.
_SELECTOR: Json = {"spec.selector": None}
_FIELDS: dict[str, Json] = {
    **dict.fromkeys(("Deployment", "ReplicaSet", "DaemonSet"), _SELECTOR),
    "StatefulSet": _SELECTOR | {"spec.serviceName": "", "spec.podManagementPolicy": "OrderedReady"},
    "Job": {
        "spec.selector": None,
        "spec.completions": None,
        "spec.completionMode": "NonIndexed",
        "spec.backoffLimitPerIndex": -1,
        "spec.managedBy": "",
    },
    "PersistentVolumeClaim": {
        "spec.accessModes": None,
        "spec.selector": None,
        "spec.storageClassName": None,
        "spec.volumeMode": None,
        "spec.volumeName": None,
    },
    "PersistentVolume": {"spec.nodeAffinity": None, "spec.volumeMode": None},
    "StorageClass": {"provisioner": None, "reclaimPolicy": None, "volumeBindingMode": "Immediate"},
    "PriorityClass": {"value": 0, "preemptionPolicy": "PreemptLowerPriority"},
    "RuntimeClass": {"handler": None},
    "ResourceQuota": {"spec.scopes": []},
}
_HOOK_POLICIES = {
    "helm.sh/hook": ("helm.sh/hook-delete-policy", "before-hook-creation"),
    "argocd.argoproj.io/hook": ("argocd.argoproj.io/hook-delete-policy", "BeforeHookCreation"),
}
_FORCED = {
    "argocd.argoproj.io/sync-options": "replace=true",
    "kustomize.toolkit.fluxcd.io/force": "enabled",
    "kapp.k14s.io/update-strategy": "replace",
}
RECREATION_ANNOTATIONS = (*_FORCED, *_HOOK_POLICIES, *(key for key, _ in _HOOK_POLICIES.values()))
# Admission gives the others by a class that is not at hand, or a server lets them be removed.
_FIXED_IN_A_POD = re.compile(r"spec\.(?!priority|preemptionPolicy|schedulingGates)")
_FREE_IN_A_POD = """
    tolerations activeDeadlineSeconds containers.image containers.imagePullPolicy
    initContainers.image initContainers.imagePullPolicy"""
# A Job that has never run may still be told where to.
_STEERING = "nodeSelector tolerations schedulingGates affinity.nodeAffinity"


def lay_over(old: Object, new: Object, *, validate: bool = True) -> Json | None:
    """The JSON that results, or None if `old` stays as it is.

    It has the UID of `old`, unless the object is deleted and made again. Raises `Refused`.
    """
    kind = builtin_kind(new)
    before, after = json_of(old), json_of(new)
    if is_recreated(old, new):
        after["metadata"].pop("uid", None)
        return after
    if validate and (fixed := immutable_change(old, new)):
        raise Refused(refusal_of_change(fixed))
    if isinstance(old, Pod):
        _note_unseen_changes(old, json_of(new))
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


def _note_unseen_changes(pod: Pod, manifest: Json) -> None:
    """For a bare pod that is given again. A server lets no field of its spec be removed."""
    limited = LIMIT_RANGER_ANNOTATION in pod.annotations
    fixed = filter(_FIXED_IN_A_POD.match, surplus_fields(pod, Admission().defaulted_pod(manifest)))
    if field := next((each for each in fixed if not (limited and ".resources." in each)), None):
        detail = (
            f"Running pods have {field}, which their manifests do not. A server refuses to "
            "remove that, but admission may have added it."
        )
        fix = "Put the field in the manifest, or give the pod another name."
        note_unchecked(pod, "admission", detail, fix)
    if OMITTED_ANNOTATION in pod.annotations:
        detail = (
            "A snapshot lacks the commands and environment of these pods, and a server refuses "
            "a manifest that changes those."
        )
        fix = "Add the output of `kubectl get pod NAME -o yaml` after the snapshot."
        note_unchecked(pod, "fields", detail, fix)


def _changed_in_place(old: Pod, before: Json, after: Json) -> Json | None:
    """A pod that has a node keeps it, and takes the few changes that a server allows."""
    if made_from(old, after):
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
    if builtin_kind(new) not in (*ROLLING_KINDS, "Job") or new.uid not in ("", old.uid):
        return False
    observed = as_map(new.raw.get("status")).get("observedGeneration")
    if isinstance(observed, int) and observed > old.metadata.generation > 0:
        # Its controller has acted on the change, so this is only a later dump.
        return False
    return template_hash(template_of(old)) != template_hash(template_of(new))


def _keep_unmanaged(before: Json, after: Json) -> None:
    if "replicas" in before:
        after.setdefault("replicas", before["replicas"])
    annotations = before["template"].get("metadata", {}).get("annotations", {})
    if RESTARTED_ANNOTATION in annotations:
        kept = after["template"].setdefault("metadata", {}).setdefault("annotations", {})
        kept.setdefault(RESTARTED_ANNOTATION, annotations[RESTARTED_ANNOTATION])


def is_rerun_hook(obj: Object) -> bool:
    """Whether each release deletes the object and makes it again, changed or not."""
    given = obj.annotations
    return any(
        given.get(hook, "Skip") != "Skip" and default in given.get(policy, default)
        for hook, (policy, default) in _HOOK_POLICIES.items()
    )


def may_be_replaced(obj: Object) -> bool:
    return any(word in obj.annotations.get(key, "").lower() for key, word in _FORCED.items())


def is_recreated(old: Object, new: Object) -> bool:
    return is_rerun_hook(new) or (may_be_replaced(new) and bool(immutable_change(old, new)))


def immutable_change(old: Object, new: Object) -> str:
    """A field that `new` changes and may not, or nothing."""
    kind, before, after = builtin_kind(new), json_of(old), json_of(new)
    for path, default in _FIELDS.get(kind, {}).items():
        was, now = (_at(each, path, default) for each in (before, after))
        if None not in (was, now) and was != now and not _may_change(path, was, after):
            return path
    if isinstance(old, Pod):
        free = _FREE_IN_A_POD + (" nodeSelector affinity" if old.spec.scheduling_gates else "")
        return "" if made_from(old, _spec_without(free, new)) else "spec"
    if kind == "Job":
        job, given = as_workload(old), as_workload(new).spec
        if job.spec.pod_failure_policy != given.pod_failure_policy:
            return "spec.podFailurePolicy"
        if job.spec.success_policy != given.success_policy:
            return "spec.successPolicy"
        was, now = template_of(old), template_of(new)
        if job.spec.suspend and not job.status.start_time:
            was, now = _spec_without(_STEERING, old), _spec_without(_STEERING, new)
        return "spec.template" if template_hash(was) != template_hash(now) else ""
    if kind == "StorageClass" and parameters_checksum(old) != parameters_checksum(new):
        return "parameters"
    if kind == "StatefulSet" and _claim_templates(old) != _claim_templates(new):
        return "spec.volumeClaimTemplates"
    if isinstance(old, PersistentVolumeClaim) and isinstance(new, PersistentVolumeClaim):
        # Only a bound claim may grow, and none may shrink below what it has.
        has = (before.get("status", {}).get("capacity") or {}).get("storage")
        least = parse_amount("storage", has) if has else old.size
        if new.size not in (0, old.size) and (new.size <= least or not old.spec.volume_name):
            return "spec.resources.requests.storage"
    return "spec" if _device_requests(old) != _device_requests(new) else ""


def refusal_of_change(field: str) -> str:
    return (
        f"{field} cannot be changed in this way once the object exists. Give the object another "
        "name, or have your tool delete it first."
    )


def _at(raw: Json, path: str, default: Any) -> Any:
    value: Any = raw
    for key in path.split("."):
        value = as_map(value).get(key)
    return default if value in (None, "") and default is not None else without_defaults(value)


def _may_change(path: str, was: Any, after: Json) -> bool:
    if path == "spec.completions":
        spec = after["spec"]
        elastic = spec["completions"] == spec.get("parallelism", 1)
        return bool(elastic and spec.get("completionMode") == "Indexed")
    return path == "spec.volumeName" and "" in (was, after["spec"]["volumeName"])


def _spec_without(paths: str, obj: Object) -> Json:
    spec = template_of(obj)["spec"]
    for within, _, field in (path.rpartition(".") for path in paths.split()):
        for holder in values_at(spec, within):
            holder.pop(field, None)
    return {"spec": spec}


def _claim_templates(stateful_set: Object) -> list[object]:
    claims = as_workload(stateful_set).spec.volume_claim_templates
    return [
        (each.metadata.name, each.metadata.labels, without_defaults(msgspec.to_builtins(each.spec)))
        for each in claims
    ]


def _device_requests(obj: Object) -> object:
    if isinstance(obj, ResourceClaimTemplate):
        return obj.spec.spec.devices.requests
    return obj.spec.devices.requests if isinstance(obj, ResourceClaim) else None
