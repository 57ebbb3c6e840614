"""What the API server will not change in an object, and the tools that delete it first."""

from typing import Any

import msgspec

from kubesched.manifests.checksum import parameters_checksum
from kubesched.manifests.defaults import containers_of
from kubesched.manifests.kinds import Json, as_workload, builtin_kind
from kubesched.manifests.revisions import made_from, template_hash, template_of, without_defaults
from kubesched.objects import Object, Pod
from kubesched.objects.devices import ResourceClaimSpec
from kubesched.objects.patch import without_nulls
from kubesched.objects.quantity import parse_amount
from kubesched.objects.storage import PersistentVolumeClaim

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
_UNTIL_STARTED = ("nodeSelector", "tolerations", "schedulingGates")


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
    kind, before, after = builtin_kind(new), without_nulls(old.raw), without_nulls(new.raw)
    for path, default in _FIELDS.get(kind, {}).items():
        was, now = (_at(each, path, default) for each in (before, after))
        if None not in (was, now) and was != now and not _may_change(path, was, after):
            return path
    if isinstance(old, Pod):
        return "" if made_from(old, _fixed_part(new, bool(old.spec.scheduling_gates))) else "spec"
    if kind == "Job":
        job, given = as_workload(old), as_workload(new).spec
        if job.spec.pod_failure_policy != given.pod_failure_policy:
            return "spec.podFailurePolicy"
        if job.spec.success_policy != given.success_policy:
            return "spec.successPolicy"
        unstarted = job.spec.suspend and not job.status.start_time
        was, now = (_unsteered(each) if unstarted else template_of(each) for each in (old, new))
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
    if kind in ("ResourceClaim", "ResourceClaimTemplate"):
        was, now = (_device_requests(each) for each in (before, after))
        return "spec" if was != now else ""
    return ""


def refusal_of_change(field: str) -> str:
    return (
        f"{field} cannot be changed in this way once the object exists. Give the object another "
        "name, or have your tool delete it first."
    )


def _at(raw: Json, path: str, default: Any) -> Any:
    value: Any = raw
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return default if value in (None, "") and default is not None else without_defaults(value)


def _may_change(path: str, was: Any, after: Json) -> bool:
    if path == "spec.completions":
        spec = after["spec"]
        elastic = spec["completions"] == spec.get("parallelism", 1)
        return bool(elastic and spec.get("completionMode") == "Indexed")
    return path == "spec.volumeName" and "" in (was, after["spec"]["volumeName"])


def _fixed_part(pod: Object, gated: bool) -> Json:
    spec = template_of(pod)["spec"]
    for field in ("tolerations", "activeDeadlineSeconds", *("nodeSelector", "affinity") * gated):
        spec.pop(field, None)
    for container in containers_of(spec):
        container.pop("image", None)
        container.pop("imagePullPolicy", None)
    return {"metadata": {"labels": {}, "annotations": {}}, "spec": spec}


def _unsteered(job: Object) -> Json:
    """A Job that has never run may still be told where to."""
    spec = template_of(job)["spec"]
    for field in _UNTIL_STARTED:
        spec.pop(field, None)
    spec.get("affinity", {}).pop("nodeAffinity", None)
    return {"metadata": {"labels": {}, "annotations": {}}, "spec": spec}


def _claim_templates(stateful_set: Object) -> list[object]:
    claims = as_workload(stateful_set).spec.volume_claim_templates
    return [
        (each.metadata.name, each.metadata.labels, without_defaults(msgspec.to_builtins(each.spec)))
        for each in claims
    ]


def _device_requests(raw: Json) -> object:
    spec = raw.get("spec", {})
    return msgspec.convert(spec.get("spec", spec), ResourceClaimSpec).devices.requests
