"""Tells whether two pod templates are the same, though a server has filled in only one."""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from kubesched.manifests.allow_list import fields_read, pruned
from kubesched.manifests.checksum import EXACT, checksum_of_rest, take_commands
from kubesched.manifests.identity import digest, encode_suffix
from kubesched.manifests.kinds import Json
from kubesched.objects import Object, Pod, parse_quantity
from kubesched.objects.omitted import ALLOW_LISTED, OMITTED_ANNOTATION, OMITTED_VALUE
from kubesched.objects.patch import without_nulls

TEMPLATE_HASH_LABEL = "pod-template-hash"
REVISION_LABEL = "controller-revision-hash"
JOB_NAME_LABELS = ("batch.kubernetes.io/job-name", "job-name")
JOB_UID_LABELS = ("batch.kubernetes.io/controller-uid", "controller-uid")

_ADDED_LABELS = (TEMPLATE_HASH_LABEL, *JOB_NAME_LABELS, *JOB_UID_LABELS)
# `kubectl rollout restart` sets this, and applying a manifest that lacks it leaves it in place.
RESTARTED_ANNOTATION = "kubectl.kubernetes.io/restartedAt"
RESOURCE_ANNOTATION = "kubesched.io/resource"
"""On a pod that a rule makes: its resource, as NAMESPACE/KIND/NAME."""
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes")
_QUANTITY_MAPS = ("requests", "limits", "overhead")
_QUANTITIES = ("sizeLimit", "divisor")
_NESTED = (dict, list)
_EMPTY: tuple[Any, ...] = ("", [], {})
# Values that mean the same as an absent field.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "apiVersion": ("v1",),
    "defaultMode": (0o644,),
    "divisor": (0,),
    "dnsPolicy": ("ClusterFirst",),
    "expirationSeconds": (3600,),
    "failureThreshold": (0, 3),
    "hostPort": (0,),
    "initialDelaySeconds": (0,),
    "iscsiInterface": ("default",),
    "path": ("/",),
    "periodSeconds": (0, 10),
    "protocol": ("TCP",),
    "schedulerName": ("default-scheduler",),
    "scheme": ("HTTP",),
    "successThreshold": (0, 1),
    "terminationGracePeriodSeconds": (30,),
    "terminationMessagePath": ("/dev/termination-log",),
    "terminationMessagePolicy": ("File",),
    "timeoutSeconds": (0, 1),
    "volumeMode": ("Filesystem",),
} | dict.fromkeys(
    ("hostNetwork", "hostPID", "hostIPC", "readOnly", "stdin", "stdinOnce", "tty"), (False,)
)


def owner_of(pod: Object) -> tuple[str, str] | None:
    """The kind and name of the workload that people know the pod by."""
    if (owner := pod.controller) is None:
        return None
    suffix = f"-{pod.labels.get(TEMPLATE_HASH_LABEL)}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return "Deployment", owner.name.removesuffix(suffix)
    return owner.kind, owner.name


def owner_name(pod: Pod) -> str:
    """Spelled as commands take it. A pod with no owner stands for itself."""
    if resource := pod.annotations.get(RESOURCE_ANNOTATION):
        return resource
    owner = owner_of(pod)
    return pod.key if owner is None else f"{pod.namespace}/{owner[0].lower()}/{owner[1]}"


def template_of(workload: Object) -> Json:
    """A fresh copy of a workload's pod template, or of what a pod has of one."""
    raw = workload.raw
    template = without_nulls(
        raw if isinstance(workload, Pod) else (raw.get("spec") or {}).get("template") or {}
    )
    meta = template.get("metadata", {})
    return {
        "metadata": {field: meta.get(field, {}) for field in ("labels", "annotations")},
        "spec": template.get("spec", {}),
    }


def template_hash(template: Json) -> str:
    """Equal for a manifest, the server's copy of it, and the copy in a snapshot."""
    normal, checksum = _summed(template)
    exact = {part: _normalized("", value) for part, value in pruned(normal, EXACT).items()}
    exact["omitted"] = f"{checksum:04x}" if checksum else ""
    return encode_suffix(digest(json.dumps(exact, sort_keys=True)), 10)


def template_checksum(template: Json) -> int:
    return _summed(template)[1]


def _summed(template: Json) -> tuple[Json, int]:
    mark = str(template["metadata"]["annotations"].get(OMITTED_ANNOTATION))
    stored = re.match(rf"(?:{ALLOW_LISTED}:)?([0-9a-f]{{4}})", mark)
    template = _copy(template)
    checksum = take_commands(template["spec"]) ^ (int(stored[1], 16) if stored else 0)
    normal = _normalized_template(template)
    return normal, checksum ^ checksum_of_rest(normal)


def made_from(pod: Pod, template: Json) -> bool:
    """Whether the pod has all that the template says. Admission may have added to it.

    What a snapshot has left out of the pod counts as equal.
    """
    have, wanted = template_of(pod), _copy(template)
    mark = pod.annotations.get(OMITTED_ANNOTATION)
    if mark is not None and not mark.startswith(ALLOW_LISTED):
        take_commands(wanted["spec"])
    elif mark is not None and OMITTED_ANNOTATION not in wanted["metadata"]["annotations"]:
        wanted = pruned(wanted, fields_read(Pod))
    have, wanted = _normalized_template(have), _normalized_template(wanted)
    if (owner := pod.controller) and owner.kind == "DaemonSet":
        # Its controller replaces this by the name of the pod's node.
        wanted["spec"].get("affinity", {}).pop("nodeAffinity", None)
        # It also makes its pods tolerate a failed node for ever.
        for toleration in wanted["spec"].get("tolerations", ()):
            if toleration.get("key", "").startswith("node.kubernetes.io/"):
                toleration.pop("tolerationSeconds", None)
    return _contains(have, wanted)


def _copy(template: Json) -> Json:
    return msgspec.json.decode(msgspec.json.encode(template), type=Json)


def _normalized_template(template: Json) -> Json:
    """Uses up its argument."""
    meta, spec = template["metadata"], template["spec"]
    meta["annotations"].pop(OMITTED_ANNOTATION, None)
    meta["annotations"].pop(RESOURCE_ANNOTATION, None)
    for label in _ADDED_LABELS:
        meta["labels"].pop(label, None)
    if spec.get("restartPolicy") == "Always":
        del spec["restartPolicy"]
    account = spec.pop("serviceAccount", "")
    spec["serviceAccountName"] = spec.get("serviceAccountName") or account
    return {"metadata": _normalized("", meta), "spec": _normalized("", spec)}


def _normalized(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_normalized("", item) for item in value]
    if key in _QUANTITIES:
        return _amount(value)
    if not isinstance(value, dict) or key in _TEXT_MAPS:
        return value
    if key in _QUANTITY_MAPS:
        return {resource: _amount(quantity) for resource, quantity in value.items()}
    normal = {}
    for name, item in value.items():
        if isinstance(item, _NESTED) or name in _QUANTITIES:
            item = _normalized(name, item)
        # An empty label selector matches everything, and an absent one nothing.
        empty = item in _EMPTY and name not in ("labelSelector", "namespaceSelector")
        if not empty and item not in _DEFAULTS.get(name, ()):
            normal[name] = item
    for source, policy in (("image", "imagePullPolicy"), ("reference", "pullPolicy")):
        if policy in normal and normal[policy] == _default_pull_policy(str(normal.get(source))):
            del normal[policy]
    return normal


def without_defaults(value: Any) -> Any:
    """Any part of an object, in a form that is equal before and after a server has stored it."""
    return _normalized("", value)


def _amount(quantity: Any) -> Any:
    with suppress(ValueError):
        # The server rounds up to thousandths.
        return -(-parse_quantity(str(quantity)) // 10**6)
    return quantity


def _default_pull_policy(image: str) -> str:
    name, _, pinned = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or pinned) else "IfNotPresent"


def _contains(have: Any, wanted: Any) -> bool:
    if isinstance(have, dict) and isinstance(wanted, dict):
        return all(key in have and _contains(have[key], item) for key, item in wanted.items())
    if isinstance(have, list) and isinstance(wanted, list):
        return all(any(_contains(mine, item) for mine in have) for item in wanted)
    return have == wanted or OMITTED_VALUE in (have, wanted)
